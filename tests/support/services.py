"""A PATH that holds stand-ins for the service managers' programs, and nothing else."""

import contextlib
import os
import shlex
import sys
import tempfile
from pathlib import Path

import pytest

from support import stand_in_manager

ODD = "a b%h %PATH% $HOME ${X} $(Arg0) ^41 \"q\" 'r' é&<>;#\\"


@contextlib.contextmanager
def stand_ins(monkeypatch):
    """Yields the folder of their state. Its path is short, because it holds a Unix socket."""
    if not os.path.exists("/bin/ps"):
        pytest.skip("the stand-ins need /bin/ps")
    for variable in ("CLAUDE_CONFIG_DIR", "CODEX_HOME", "GEMINI_CLI_HOME", "APPDATA", "LOCALAPPDATA"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setattr("agent_comm.service.control.NATIVE", "systemd")
    with tempfile.TemporaryDirectory() as folder:
        state = Path(folder)
        for program in ("systemctl", "journalctl", "launchctl", "schtasks"):
            words = shlex.join([sys.executable, "-IS", stand_in_manager.__file__, folder, program])
            script(state / "bin" / program, f'exec {words} "$@"')
        monkeypatch.setenv("PATH", str(state / "bin"))
        try:
            yield state
        finally:
            for started in state.glob("*.pid"):
                stand_in_manager.stop(started)


def script(path, line):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{line}\n")
    path.chmod(0o755)


def files_in(*folders):
    """To show that nothing has changed. SQLite's index of its log changes with every reader."""
    found = (path for folder in folders for path in Path(folder).rglob("*") if not path.name.endswith("-shm"))
    return {path: (path.stat().st_mode, path.is_file() and path.stat().st_mtime_ns) for path in found}
