"""Bringing a spool of an earlier format up to date, and waiting while another process does.

All the migrations are one transaction, so a kill at any point leaves the earlier format or the newest. The process that
migrates holds a lock of its own beside the write lock, and notes its progress in a file, from which those that wait
know that it is at work.
"""

import contextlib
import json
import sqlite3
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from agent_comm.node import locks
from agent_comm.node.home import Home, typed
from agent_comm.node.progress import Progress, no_progress
from agent_comm.node.settings import MIB
from agent_comm.node.spool import migrations, way_back
from agent_comm.node.spool.errors import StorageErrors

_NOTE_SECONDS = 0.1
# How many of SQLite's instructions pass between two reports: some milliseconds' worth
_REPORT_INSTRUCTIONS = 100_000
# The share of the spool that is kept free for the migration's WAL, which holds every page that it changes
_WAL_SHARE = 0.5


@dataclass(frozen=True, slots=True)
class Migration:
    """How a spool of an earlier format is migrated as it is opened."""

    progress: Progress = no_progress
    keeps_copy: bool = True


def _note(home: Home) -> Path:
    return home.beside_spool("-upgrade.json")


def is_under_way(home: Home) -> bool:
    return locks.is_held(home.beside_spool("-upgrade"))


@contextlib.contextmanager
def turn(home: Home, errors: StorageErrors, stall_seconds: float, progress: Progress) -> Iterator[None]:
    """Holds the right to migrate. It waits for another process as long as that makes progress, and shows it."""
    with contextlib.closing(locks.FileLock(home.beside_spool("-upgrade"))) as lock:
        last, moved_at = b"", time.monotonic()
        while not lock.acquire(_NOTE_SECONDS):
            # The note is rewritten in place, so it may be missing or half written.
            with contextlib.suppress(OSError, ValueError):
                if (note := _note(home).read_bytes()) != last:
                    last, moved_at = note, time.monotonic()
                    progress(*json.loads(note)[:3])
            if time.monotonic() - moved_at > stall_seconds:
                raise errors.busy(stall_seconds)
        try:
            yield
        finally:
            with contextlib.suppress(OSError):
                _note(home).unlink()


def migrate(home: Home, errors: StorageErrors, connection: sqlite3.Connection, version: int, how: Migration) -> None:
    """Migrates from `version`. The caller holds its `turn` and the write lock."""
    progress = _noting(home, how.progress)
    if how.keeps_copy:
        _check_space(home, errors, connection)
    # A copy from an earlier upgrade would pass for the way back from this one.
    way_back.remove(home)
    try:
        if how.keeps_copy:
            way_back.keep(home, connection, progress)
        _apply(connection, version, progress)
    except BaseException:
        # A Ctrl-C may come just after the commit.
        if connection.execute("PRAGMA user_version").fetchone()[0] == version:
            way_back.remove(home)
        raise


def _noting(home: Home, progress: Progress) -> Progress:
    noted_at = -_NOTE_SECONDS

    def report(step: str, done: int, total: int | None) -> None:
        nonlocal noted_at
        if (now := time.monotonic()) - noted_at >= _NOTE_SECONDS:
            noted_at = now
            with contextlib.suppress(OSError):
                _note(home).write_text(json.dumps([step, done, total, now]))
        progress(step, done, total)

    return report


def _check_space(home: Home, errors: StorageErrors, connection: sqlite3.Connection) -> None:
    # Imported here, since every command loads this module.
    import shutil

    (size,) = connection.execute("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size").fetchone()
    needed = size * (1 + _WAL_SHARE)
    free = shutil.disk_usage(way_back.path(home).parent).free + way_back.size(home)
    if needed > free:
        raise errors.error(
            "disk_full",
            f"must be upgraded. With the copy that is the way back, that needs {needed / MIB:,.1f} MiB, and its disk "
            f"has {free / MIB:,.1f} MiB free. It was left as it is. Free some space, or do without the copy: "
            f"{typed(home, 'upgrade', '--no-copy')}",
        )


def _apply(connection: sqlite3.Connection, version: int, progress: Progress) -> None:
    done = 0

    def report(finished: int | None = None) -> None:
        nonlocal done
        done = done if finished is None else finished - version
        progress("Upgrading the spool", done, migrations.VERSION - version)

    # A new index is sorted in temporary storage, which in memory would grow with the spool.
    connection.execute("PRAGMA temp_store = FILE")
    try:
        with connection:
            connection.execute("BEGIN IMMEDIATE")
            report()
            connection.set_progress_handler(report, _REPORT_INSTRUCTIONS)
            try:
                migrations.apply(connection, version, report)
            finally:
                connection.set_progress_handler(None, 0)
    except sqlite3.OperationalError as error:
        # SQLite swallows what its handler raises, which is how Ctrl-C arrives during a long statement.
        if error.sqlite_errorcode == sqlite3.SQLITE_INTERRUPT:
            raise KeyboardInterrupt from None
        raise
