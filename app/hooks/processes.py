"""The processes above this one, among which is the client that started it."""

import contextlib
import os
import sys
from collections.abc import Iterator

import psutil

from agent_comm.node.wake.auto_names import Process


class Ancestry:
    def __init__(self, skip: int = 0) -> None:
        """`skip` is the number of other programs that stand between the client and this one."""
        self._parent = os.getppid()
        self._client: psutil.Process | None = None
        self.processes: list[Process] = []
        """From the client upwards."""
        with contextlib.suppress(psutil.Error):
            for process in psutil.Process().parents()[skip:]:
                if self.processes or not _only_launched_us(process):
                    self.processes.append(Process(process.pid, printable(process.name()), process.create_time()))
                    self._client = self._client or process

    @property
    def client(self) -> Process:
        return self.processes[0] if self.processes else Process(self._parent, "")

    def client_executable(self) -> str | None:
        with contextlib.suppress(psutil.Error):
            return self._client.exe() if self._client else None
        return None

    def client_command(self) -> list[str]:
        with contextlib.suppress(psutil.Error):
            return self._client.cmdline() if self._client else []
        return []

    def commands(self) -> Iterator[list[str]]:
        """The command lines that can be read, from the client upwards."""
        for process in self.processes:
            with contextlib.suppress(psutil.Error):
                yield psutil.Process(process.pid).cmdline()

    def is_intact(self) -> bool:
        """Whether the client still runs, and so does whatever it started us through."""
        return os.getppid() == self._parent and (self._client is None or self._client.is_running())


def _only_launched_us(process: psutil.Process) -> bool:
    """Whether its command line ends as ours does, like that of a shell, uvx or a virtual environment's python.exe."""
    try:
        theirs = " ".join(process.cmdline()).replace('"', "").replace("'", "")
    except psutil.AccessDenied:
        return False
    return len(sys.argv) > 1 and theirs.rstrip().endswith(" " + " ".join(sys.argv[1:][-2:]))


def is_running(pid: int) -> bool:
    try:
        return pid > 0 and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def folder(path: str) -> str:
    """A folder's path, normalised so that a server's and a hook's can be compared."""
    return printable(os.path.normcase(os.path.realpath(path)))


def printable(text: str) -> str:
    """A name from the system, without any bytes that are not text, which SQLite refuses."""
    return text.encode(errors="replace").decode()
