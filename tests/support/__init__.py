"""What the tests share: real nodes (nodes.py), and the real protocol on a network in memory (network.py)."""

import contextlib
import os
import subprocess
import sys
import time

import pytest

from agent_comm import AgentCommError

# How many times longer a test waits, where programs start slowly, before it fails
SLOWDOWN = float(os.environ.get("TEST_SLOWDOWN", 1))

windows_only = pytest.mark.skipif(sys.platform != "win32", reason="only Windows behaves so")


def wait_until(condition, seconds=30.0):
    """Returns the first true value that `condition` gives."""
    deadline = time.monotonic() + seconds * SLOWDOWN
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {seconds} s: {condition.__code__}"
        time.sleep(0.02)
    return value


@contextlib.contextmanager
def refused(code, *words):
    """The block must raise an AgentCommError with this code, whose text has all these words."""
    with pytest.raises(AgentCommError) as caught:
        yield caught
    assert caught.value.code == code, caught.value.message
    for word in words:
        assert word in caught.value.message


def bytes_in(folder):
    """All that the files in a folder hold. Another process reads them: closing a database here would drop its locks."""
    files = "filter(pathlib.Path.is_file, pathlib.Path().rglob('*'))"
    script = f"import pathlib, sys; sys.stdout.buffer.writelines(path.read_bytes() for path in {files})"
    return subprocess.run([sys.executable, "-c", script], cwd=folder, stdout=subprocess.PIPE, check=True).stdout


def first_and_long(cases):
    """Parameters of which `make test` runs the first, and `make test-long` the rest."""
    first, *rest = cases
    return [first, *(pytest.param(case, marks=pytest.mark.long) for case in rest)]


class Clock:
    """A wall clock that moves only when told to."""

    def __init__(self, now=1_800_000_000.0):
        self.now = now

    def __call__(self):
        return self.now

    def advance(self, seconds):
        self.now += seconds
