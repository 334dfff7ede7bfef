"""The home's `files` folder. Each message with files has a folder there, named after its `seq`.

A folder is filled under a temporary name, synced, and renamed in the transaction that stores its message. So a
message never lacks its files, and a crash leaves only a folder that no message has, which clean-up removes.
"""

import contextlib
import errno
import os
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path

from agent_comm.node import files, locks
from agent_comm.node.errors import AgentCommError
from agent_comm.node.home import Home
from agent_comm.node.settings import DAY, MIB

NAME = "files"

_TEMPORARY = ".tmp-"
_PIN = f"{_TEMPORARY}pin-"
# Files leave this much of the disk to mail, or a twentieth of a small one.
_RESERVE_BYTES = 64 * MIB


def root(home: Home) -> Path:
    return home.path / NAME


def of_message(home: Home, seq: int) -> Path:
    return root(home) / str(seq)


def temporary(home: Home, name: str | None = None) -> Path:
    """A path in the folder that is no message's. Unless it is given a name, nothing else has it."""
    return root(home) / f"{_TEMPORARY}{name or os.urandom(8).hex()}"


def stored(home: Home) -> list[int]:
    """The `seq`s that have a folder."""
    return [seq for seq in map(seq_of, _names(home)) if seq is not None]


def seq_of(name: str) -> int | None:
    """The `seq` that a folder of this name belongs to, if it is a message's."""
    return int(name) if name.isascii() and name.isdecimal() and len(name) < 19 else None


def _names(home: Home) -> list[str]:
    return os.listdir(root(home)) if root(home).is_dir() else []


def remove(folder: Path) -> None:
    """Removes a folder as far as it can. What is left, the next clean-up tries again."""
    if os.name == "nt":
        folder = Path(files.unlimited(str(folder)))
        # Windows does not delete a read-only file.
        for path in folder.rglob("*"):
            with contextlib.suppress(OSError):
                path.chmod(stat.S_IWRITE)
    shutil.rmtree(folder, ignore_errors=True)


def remove_abandoned(home: Home, now: float) -> None:
    """Removes the temporary folders of processes that were killed."""
    for name in _names(home):
        with contextlib.suppress(OSError):
            if name.startswith(_TEMPORARY) and (root(home) / name).stat().st_mtime < now - DAY:
                remove(root(home) / name)


@contextlib.contextmanager
def pinned(home: Home) -> Iterator[None]:
    """Keeps clean-up from removing the folder of any message that a snapshot taken inside the block has."""
    root(home).mkdir(mode=0o700, exist_ok=True)
    (pin := root(home) / f"{_PIN}{os.urandom(8).hex()}").mkdir()
    try:
        with contextlib.closing(locks.FileLock(pin / "lock")) as lock:
            # Whoever asks whether it is held takes it for an instant.
            lock.acquire(5)
            yield
    finally:
        remove(pin)


def is_pinned(home: Home) -> bool:
    return any(name.startswith(_PIN) and locks.is_held(root(home) / name / "lock") for name in _names(home))


def check_space(home: Home, size: int) -> None:
    """Raises `disk_full` unless the home's disk has room for this many bytes of files."""
    disk = shutil.disk_usage(home.path)
    if size + min(_RESERVE_BYTES, disk.total // 20) > disk.free:
        raise _disk_full(f"The files need {size:,} bytes, and the home's disk has too little room.")


def _disk_full(cause: str) -> AgentCommError:
    return AgentCommError(f"{cause} Free some space, for instance with: agent-comm cleanup", code="disk_full")


@contextlib.contextmanager
def storage_errors() -> Iterator[None]:
    """Explains a failure of the home's disk. The text names no path, since it may be sent to another node."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise _disk_full("The home's disk is full.") from None
        cause = f"The home's files cannot be used ({error.strerror}). Check its disk, and that you may write to it."
        raise AgentCommError(cause, code="spool_unusable") from None
