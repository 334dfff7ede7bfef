"""The copy of a spool from before its last migration. There is at most one, and it is kept for two weeks."""

import contextlib
import os
import sqlite3
from pathlib import Path

from agent_comm.node import files
from agent_comm.node.home import Home
from agent_comm.node.progress import Progress
from agent_comm.node.settings import DAY

KEEP_SECONDS = 14 * DAY
_STEP_PAGES = 1024


def path(home: Home) -> Path:
    return home.beside_spool("-before-upgrade")


def _unfinished(home: Home) -> Path:
    return home.beside_spool("-before-upgrade.tmp")


def made_at(home: Home) -> float | None:
    try:
        return path(home).stat().st_mtime
    except FileNotFoundError:
        return None


def size(home: Home) -> int:
    """The bytes that `remove` would free."""
    return sum(file.stat().st_size for file in (path(home), _unfinished(home)) if file.exists())


def remove(home: Home) -> None:
    for file in (path(home), _unfinished(home)):
        files.remove(file)


def remove_if_old(home: Home, now: float) -> None:
    # On Windows, a file cannot be removed while a backup reads it.
    with contextlib.suppress(OSError):
        if now - path(home).stat().st_mtime > KEEP_SECONDS:
            path(home).unlink()


def keep(home: Home, source: sqlite3.Connection, progress: Progress) -> None:
    """Copies the spool. The copy has its name only once it is whole and on disk."""
    with open(_unfinished(home), "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        copy_pages(source, _unfinished(home), progress)
        os.fsync(file.fileno())
    files.move(_unfinished(home), path(home))
    files.sync_folder(path(home).parent)


def copy_pages(source: sqlite3.Connection, copy: Path, progress: Progress) -> None:
    """Copies what a connection sees into a file that nobody else uses, and does not sync that."""
    with contextlib.closing(sqlite3.connect(copy)) as destination:
        for pragma in ("locking_mode = EXCLUSIVE", "journal_mode = OFF", "synchronous = OFF"):
            destination.execute(f"PRAGMA {pragma}")
        step = "Copying the spool"
        source.backup(destination, pages=_STEP_PAGES, progress=lambda _, left, size: progress(step, size - left, size))
