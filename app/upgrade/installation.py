"""The installed files, as a program that keeps running sees them: whether they were replaced, and by what.

Most modules are imported on first use, which may be days after the start. So such a program keeps their source in
memory, and never runs a module of another version beside its own.
"""

import functools
import importlib
import importlib.util
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import CodeType

from agent_comm.node import programs, release
from agent_comm.node.spool import migrations

# A restart keeps the process's id and its start time. So its own time stands in the command line, as an option that
# Python accepts and ignores.
RESTARTED_AT = "-Xrestarted="
# In a checkout, these are folders of their own. Installed, they are inside the first.
_PACKAGES = ("agent_comm", "agent_comm.crypto", "agent_comm.node", "agent_comm.relay", "agent_comm.transports")
# An installer counts as finished once no file has changed for this long.
_QUIET_SECONDS = 1.5
_TRIAL_SECONDS = 120.0
_RETRY_SECONDS = 30.0

Stamp = tuple[int, int, int]


def _stamp(path: str) -> Stamp | None:
    try:
        stat = os.stat(path)
    except OSError:
        return None
    return stat.st_ino, stat.st_mtime_ns, stat.st_size


def sources() -> dict[str, str]:
    """The file of each installed module, by the module's name."""

    def walk(package: str, folder: str) -> Iterator[tuple[str, str]]:
        for parent, folders, names in os.walk(folder):
            folders[:] = set(folders) - {"__pycache__"}
            prefix = package + parent.removeprefix(folder).replace(os.sep, ".")
            for name in names:
                # An editor's lock file has the module's name behind a prefix.
                if name.endswith(".py") and name[:-3].isidentifier():
                    yield f"{prefix}.{name[:-3]}".removesuffix(".__init__"), os.path.join(parent, name)

    return dict(each for name in _PACKAGES for each in walk(name, importlib.import_module(name).__path__[0]))


class _PinnedLoader(SourceFileLoader):
    def __init__(self, name: str, path: str) -> None:
        super().__init__(name, path)
        self._stamp = _stamp(path)
        self._source = self.get_data(path)

    def get_code(self, fullname: str) -> CodeType | None:
        """The cached bytecode while the file is as it was. That is checked afterwards, since it may change any time."""
        try:
            code = super().get_code(fullname)
        except (OSError, SyntaxError):
            code = None
        return code if code and _stamp(self.path) == self._stamp else self.source_to_code(self._source, self.path)


class Installation:
    """The version that this process runs. As an import finder, it serves the modules that were not yet imported."""

    def __init__(self) -> None:
        self._identity = self._identify()
        self._loaders = {name: _PinnedLoader(name, path) for name, path in sources().items() if name not in sys.modules}
        self._stamps: list[Stamp | None] = []
        self._trial_at = 0.0

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        loader = self._loaders.get(name)
        return importlib.util.spec_from_file_location(name, loader.path, loader=loader) if loader else None

    @staticmethod
    def _identify() -> object:
        """An installer rewrites every file. In a checkout, one of these changes with each release and each format."""
        return _stamp(release.__file__), migrations.installed_version()

    def is_replaced(self) -> bool:
        return self._identify() != self._identity

    def successor_is_ready(self) -> bool:
        """Whether another version is installed, whole, and starts. Ask about once a second; it may take as long."""
        if not self.is_replaced():
            return False
        if (stamps := _stamps()) != self._stamps:
            self._stamps, self._trial_at = stamps, time.monotonic() + _QUIET_SECONDS
        if time.monotonic() < self._trial_at:
            return False
        if _starts():
            # An installer that only paused has gone on during the trial.
            return _stamps() == stamps
        self._trial_at = time.monotonic() + _RETRY_SECONDS
        return False


def _stamps() -> list[Stamp | None]:
    return [_stamp(path) for path in sorted(sources().values())]


def _starts() -> bool:
    """Whether the installed version passes its own trial."""
    try:
        trial = subprocess.run(
            [sys.executable, "-P", "-m", "agent_comm.upgrade.trial"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_TRIAL_SECONDS,
            creationflags=programs.NO_WINDOW,
        )
    except (OSError, subprocess.TimeoutExpired):
        return False
    return trial.returncode == 0


@functools.cache
def pin() -> Installation:
    """Keeps this process on the version that is installed now. Call it at the start."""
    sys.meta_path.insert(0, installation := Installation())
    return installation
