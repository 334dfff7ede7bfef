"""The whole fault run fails when the product breaks a guarantee. `.ci/run` runs it without sabotage."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import faults
from faults.mail.checker import ALTERED, FALSE_STATUS, FILES, LOST, RETRY, TWICE
from faults.verdict import CRASHED, DAMAGED, JUDGES

OF_OTHERS = {kind for name, judge in JUDGES.items() if name != "mail" for kind in judge.kinds}

pytestmark = [
    pytest.mark.long,
    pytest.mark.timeout(600),
    pytest.mark.skipif(sys.platform != "linux", reason="the fault run needs Linux"),
]


def run(ways, *flags):
    """The kinds that it finds, with their counts, and all that it prints."""
    # Mail that is lost or misreported never ends as it should, so the run waits for as long as its patience lasts.
    flags = ["--seed=1", "--patience=15", *flags, "--sabotage", *ways.split()]
    done = subprocess.run([sys.executable, Path(faults.__file__).parent, *flags], capture_output=True, text=True)
    if done.stderr.startswith("There can be no"):
        pytest.skip(done.stderr)
    assert (done.returncode, "FAILED" in done.stdout) == (1, True), done.stdout + done.stderr
    counts = re.findall(r"^([a-z ]+): ([1-9][\d,]*)$", done.stdout, re.M)
    return {kind: int(count.replace(",", "")) for kind, count in counts}, done.stdout


@pytest.mark.parametrize(
    ("ways", "flags", "kinds"),
    [
        ("lose", ["--messages=2000"], {LOST}),
        ("lie", ["--messages=2000"], {FALSE_STATUS}),
        ("double alter chip shirk", ["--messages=4000", "--gib=0.05", "--seconds=12"], {TWICE, ALTERED, FILES, RETRY}),
        ("forget misname boast hurry ignore garble mute flatter swallow echo sway", ["--seconds=1"], OF_OTHERS),
    ],
    ids=lambda value: value.split()[0] if isinstance(value, str) else "",
)
def test_the_run_names_the_guarantee_that_was_broken(ways, flags, kinds):
    counts, printed = run(ways, *flags)
    assert counts.keys() == kinds, printed
    # One message in ten is tampered with.
    assert all(count < 1000 for count in counts.values()), printed


def test_without_syncs_a_power_cut_loses_mail():
    counts, printed = run("nosync", "--power-cuts=6", "--interval=1")
    assert LOST in counts and counts.keys().isdisjoint((DAMAGED, CRASHED)), printed


def test_a_restore_may_lose_nothing_from_before_its_backup():
    counts, printed = run("stale", "--faults=1")
    assert LOST in counts and counts.keys().isdisjoint((DAMAGED, CRASHED)), printed
