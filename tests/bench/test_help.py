import subprocess
import sys
from pathlib import Path

import pytest

BENCH = Path(__file__).parents[2] / "bench"


@pytest.mark.long
@pytest.mark.parametrize("script", [*sorted(BENCH.glob("[a-z]*.py")), BENCH / "faults"], ids=lambda path: path.name)
def test_every_script_answers_help_and_measures_nothing(script):
    done = subprocess.run([sys.executable, script, "--help"], capture_output=True, text=True, timeout=100)
    assert (done.returncode, done.stdout[:6], done.stderr) == (0, "usage:", "")
