"""Starting a program under a cap on memory, processor time and descriptors, as the system enforces them."""

import subprocess
import sys

MEMORY_BYTES = 512 * 1024 * 1024
PROCESSOR_SECONDS = 60
DESCRIPTORS = 256

_CAPPED = f"""
import os, resource, sys
for which, limit in (("DATA", {MEMORY_BYTES}), ("CPU", {PROCESSOR_SECONDS}), ("NOFILE", {DESCRIPTORS})):
    resource.setrlimit(getattr(resource, "RLIMIT_" + which), (limit, limit))
os.execv(sys.argv[1], sys.argv[1:])
"""

# Put it before a command.
CAPPED = [sys.executable, "-c", _CAPPED]


def capped(*command, **options):
    """Runs a command under the caps, and returns all that it printed."""
    done = subprocess.run([*CAPPED, *map(str, command)], capture_output=True, text=True, timeout=120, **options)
    assert "Traceback" not in done.stderr, done.stderr
    return done.stdout + done.stderr
