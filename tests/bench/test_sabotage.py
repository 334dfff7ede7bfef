"""The whole fault run fails when the relays break a guarantee. `.ci/run` runs it without sabotage."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import faults
from faults import job_checker
from faults.checker import ALTERED, FALSE_STATUS, KINDS, LOST, TWICE

ALL_KINDS = (*KINDS, *job_checker.KINDS)

pytestmark = [pytest.mark.long, pytest.mark.skipif(sys.platform != "linux", reason="the fault run needs Linux")]


@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    ("ways", "kinds"),
    [
        ("lose", {LOST}),
        ("lie", {FALSE_STATUS}),
        ("double alter", {TWICE, ALTERED}),
        ("forget misname boast hurry", set(job_checker.KINDS)),
    ],
)
def test_the_run_names_the_guarantee_that_was_broken(ways, kinds):
    # Mail that is lost or misreported never ends as it should, so the run waits for as long as its patience lasts.
    flags = ["--seed=1", "--messages=2000", "--patience=15", "--sabotage", *ways.split()]
    done = subprocess.run([sys.executable, Path(faults.__file__).parent, *flags], capture_output=True, text=True)
    assert (done.returncode, "FAILED" in done.stdout) == (1, True), done.stdout + done.stderr
    counts = {name: int(re.search(f"^{name}: (.*)", done.stdout, re.M)[1].replace(",", "")) for name in ALL_KINDS}
    assert {name for name, count in counts.items() if count} == kinds, done.stdout
    # One message in ten is tampered with.
    assert all(count < 1000 for count in counts.values()), done.stdout
