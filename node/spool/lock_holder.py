"""Which process keeps a spool's write lock. The system is asked after a wait has failed, so a write pays nothing.

What is found here is for this device's own user. A command line may hold mail or a secret, so only the program and
its subcommand or script are taken from it.
"""

import contextlib
import os
import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Literal

import psutil

from agent_comm.node.home import Home

StoppedBy = Literal["signal", "debugger"]

# Linux lists every lock here, with its holder.
LOCK_TABLE = Path("/proc/locks")
_HELD = re.compile(r"^\d+: \w+ +\w+ +WRITE +([1-9]\d*) (\w+):(\w+):(\d+) (\d+) (\w+)$", re.MULTILINE)
# SQLite's writer locks this byte of the -shm file, whichever program it is in.
_WRITER_BYTE = 120
_STOPPED_BY: dict[str, StoppedBy] = {psutil.STATUS_STOPPED: "signal", psutil.STATUS_TRACING_STOP: "debugger"}
_STATES = {"signal": "is suspended", "debugger": "is stopped in a debugger", None: "is not suspended"}
_MAX_NAME = 40


@dataclass(frozen=True, slots=True)
class Holder:
    pid: int
    command: str
    stopped_by: StoppedBy | None
    is_certain: bool = True
    """False if it is only a suspended process that has the spool open."""
    blocks_readers: bool = False

    @property
    def cause(self) -> str:
        who = f"Process {self.pid} ({self.command})"
        if not self.is_certain:
            return f"{who} is suspended with the spool open, so it may hold the write lock."
        return f"{who} holds the spool's write lock, and {_STATES[self.stopped_by]}."

    @property
    def remedy(self) -> str:
        if self.stopped_by is None:
            return "Let it finish if it is at work, as in an import, and otherwise end its transaction or the process."
        return how_to_resume(self.pid) if self.stopped_by == "signal" else "Let it continue there, or end it."


@dataclass(frozen=True, slots=True)
class User:
    pid: int
    command: str
    parent: str | None


def users(home: Home, among: Callable[[int], bool]) -> Iterator[User]:
    """The Python programs that have the spool open. `among` picks by process id, since listing open files is slow."""
    for process in psutil.process_iter():
        with contextlib.suppress(OSError, psutil.Error):
            is_python = process.name().lower().startswith(("python", "agent-comm"))
            if is_python and among(process.pid) and _has_open(process, home.beside_spool("")):
                parent = process.parent()
                yield User(process.pid, _command(process), _command(parent) if parent else None)


def how_to_resume(pid: int) -> str:
    if sys.platform == "win32":
        return "Resume it, or end it."
    return f"Resume it with fg in its terminal, or run: kill -CONT {pid}"


def find(home: Home) -> Holder | None:
    """The process that holds the write lock now. None if the lock is free, or the system does not tell."""
    try:
        table = LOCK_TABLE.read_text()
    except OSError:
        return next(_suspended_users(home), None)
    # SQLite's own locks come first: whoever waits for one of them holds our lock file meanwhile.
    for suffix in ("", "-shm", "-lock"):
        path = home.beside_spool(suffix)
        with contextlib.suppress(OSError, psutil.Error):
            if process := _locker(table, path, _WRITER_BYTE if suffix == "-shm" else None):
                return Holder(
                    process.pid, _command(process), _STOPPED_BY.get(process.status()), blocks_readers=not suffix
                )
    return None


def _locker(table: str, path: Path, byte: int | None) -> psutil.Process | None:
    """The process with an exclusive lock on a file, or on one byte of it. The file is not opened: see database.py."""
    file = path.stat()
    for pid, major, minor, inode, first, last in _HELD.findall(table):
        if int(inode) == file.st_ino and (byte is None or int(first) <= byte <= (byte if last == "EOF" else int(last))):
            process = psutil.Process(int(pid))
            # On Btrfs and in an overlay, the table has another device number than the file has.
            if os.makedev(int(major, 16), int(minor, 16)) == file.st_dev or _has_open(process, path):
                return process
    return None


def _suspended_users(home: Home) -> Iterator[Holder]:
    for process in psutil.process_iter():
        with contextlib.suppress(OSError, psutil.Error):
            if (stopped_by := _STOPPED_BY.get(process.status())) and _has_open(process, home.beside_spool("")):
                yield Holder(process.pid, _command(process), stopped_by, is_certain=False)


def _has_open(process: psutil.Process, path: Path) -> bool:
    """Always False on Windows, where asking for the name of a process's open pipe can wait for ever."""
    return sys.platform != "win32" and any(Path(file.path) == path for file in process.open_files())


def _command(process: psutil.Process) -> str:
    words: list[str] = []
    with contextlib.suppress(psutil.AccessDenied):
        words = process.cmdline()
    program = process.name()
    if (arguments := _our_arguments(words)) is not None:
        shown = ["agent-comm", _subcommand(arguments)]
    else:
        script = PurePath(words[1]).name if program.lower().startswith("python") and words[1:] else ""
        shown = [program, script if script.endswith(".py") and not words[1].startswith("-") else ""]
    return " ".join(re.sub(r"[^\w.+-]", "?", word[:_MAX_NAME], flags=re.ASCII) for word in shown if word)


def _our_arguments(words: list[str]) -> list[str] | None:
    """What follows the program in a command line that runs agent-comm, or None if it runs something else."""
    for index, word in enumerate(words):
        is_module = word == "agent_comm" and words[index - 1] == "-m"
        if is_module or (index < 2 and PurePath(word).name in ("agent-comm", "agent-comm.exe")):
            return words[index + 1 :]
        if index and not word.startswith("-"):
            break
    return None


def _subcommand(arguments: list[str]) -> str:
    """The first word after the global options, each of which takes a value."""
    rest = iter(arguments)
    for word in rest:
        if word == "--" or not word.startswith("-"):
            return word if re.fullmatch(r"[a-z][a-z-]*", word) else ""
        if "=" not in word:
            next(rest, None)
    return ""
