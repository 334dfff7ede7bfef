"""The SQLite file, and the only two ways into it: a snapshot to read, and a durable transaction to write.

Writers take turns through a lock on a separate file. Checkpoints happen inside a commit or a close, so they take
their turn too, which rules out the corruption that SQLite before 3.51.3 risks when one overlaps a write.
Never open the spool's own file by other means: closing it would drop this process's SQLite locks.
"""

import contextlib
import math
import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

from agent_comm.node.home import Home
from agent_comm.node.locks import FairLock
from agent_comm.node.settings import Settings
from agent_comm.node.spool import doorbell, migrating, migrations
from agent_comm.node.spool.migrating import Migration
from agent_comm.node.spool.reader import PRAGMAS, SpoolReader
from agent_comm.node.spool.transaction import Row, Snapshot, Transaction

__all__ = ["Row", "Snapshot", "Spool", "SpoolReader", "Transaction", "stall_timeout"]

_stall_seconds: ContextVar[float] = ContextVar("stall_seconds", default=math.inf)
UNWATCHED = Migration()


@contextlib.contextmanager
def stall_timeout(seconds: float) -> Iterator[None]:
    """Has the block's writes raise Busy early, once they have waited this long and nobody has written meanwhile.

    It is for a caller that has something better to do than wait for a suspended writer. A queue that moves is waited
    for as usual.
    """
    token = _stall_seconds.set(seconds)
    try:
        yield
    finally:
        _stall_seconds.reset(token)


class Spool(SpoolReader):
    """A node's database, created or migrated as it is opened. Threads may share it.

    Without a `migration`, a spool of an earlier format raises Older.
    """

    def __init__(
        self,
        home: Home,
        settings: Settings,
        clock: Callable[[], float] = time.time,
        migration: Migration | None = UNWATCHED,
    ) -> None:
        super().__init__(home, settings, clock)
        self.bells = home.beside_spool("-bells")
        self.commit_seconds = 0.0
        """A moving average of how long a commit takes."""
        self._ringer = doorbell.Ringer(self.bells)
        self._writing = threading.Lock()
        with self._errors, contextlib.ExitStack() as undo:
            version = self._stored_version()
            self._lock = FairLock(home.beside_spool("-lock"))
            undo.callback(self._lock.close)
            if (version := version or self._create()) != migrations.VERSION:
                if migration is None:
                    raise self._errors.older(version)
                self._migrate(migration)
            self._writer = undo.enter_context(contextlib.closing(self._connect("rw", *PRAGMAS)))
            self._writer.execute("PRAGMA busy_timeout = 0")
            self._idle.append(self._open_reader())
            undo.pop_all()

    def close(self) -> None:
        with self._writing:
            if self._errors.closed:
                return
            # Only the very last connection checkpoints on closing, so going on without the lock is safe too.
            self._lock.acquire(1)
            super().close()
            self._writer.close()
            self._lock.close()
            self._ringer.close()

    def hide_lock_holder(self) -> None:
        """Keeps this device's processes out of `spool_busy`, for a program whose errors reach other devices."""
        self._errors.names_holder = False

    def doorbell(self, topic: str) -> doorbell.Doorbell:
        return doorbell.Doorbell(self.bells, topic)

    @contextlib.contextmanager
    def write(self, *, blocking: bool = True) -> Iterator[Transaction]:
        """A transaction: all of the block is on disk when it ends, and none of it if it raises.

        Unless it is `blocking`, it raises Busy at once if another writer is at work.
        """
        writer = self._writer
        with self._errors:
            self._begin(self.settings.lock_seconds if blocking else 0)
            transaction = None
            try:
                # Servers outlive upgrades, so the file may have moved on since it was opened.
                self._check_version(writer)
                transaction = Transaction(writer, self.home, self.settings, self.clock(), self.uptime, self._caches)
                yield transaction
                transaction.run_deferred()
                transaction.flush()
                began = time.monotonic()
                writer.execute("COMMIT")
                self.commit_seconds += (time.monotonic() - began - self.commit_seconds) / 4
            finally:
                try:
                    writer.rollback()
                    if transaction and transaction.after_rollback:
                        self._run_after_rollback(transaction.after_rollback)
                finally:
                    self._release_lock()
        if transaction.topics:
            self._ringer.ring(transaction.topics)

    def _begin(self, seconds: float) -> None:
        """Takes the lock and starts the transaction, or raises Busy."""
        deadline, stall = time.monotonic() + seconds, _stall_seconds.get()
        left = seconds
        while not self._try_begin(min(left, stall)):
            if left <= stall or (left := deadline - time.monotonic()) <= 0:
                raise self._errors.busy(seconds, name_holder=seconds > 0)
            if abs(time.time() - self.home.beside_spool("-wal").stat().st_mtime) >= stall:
                raise self._errors.busy(stall, name_holder=False)

    def _try_begin(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        if not self._acquire_lock(seconds):
            return False
        began = False
        try:
            began = self._begin_immediate(deadline)
        finally:
            if not began:
                self._release_lock()
        return began

    def _begin_immediate(self, deadline: float) -> bool:
        """Takes SQLite's own lock. It retries, since a program such as the sqlite3 shell ignores ours."""
        while True:
            try:
                self._writer.execute("BEGIN IMMEDIATE")
                return True
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY:
                    raise
            if time.monotonic() >= deadline:
                return False
            time.sleep(0.005)

    def _run_after_rollback(self, statements: list[tuple[str, tuple[Any, ...]]]) -> None:
        """Ignores its own failure, which must not hide the outcome of the transaction before it."""
        with contextlib.suppress(sqlite3.OperationalError), self._writer:
            self._writer.execute("BEGIN IMMEDIATE")
            for sql, parameters in dict.fromkeys(statements):
                self._writer.execute(sql, parameters)

    def _acquire_lock(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        if not self._writing.acquire(timeout=min(seconds, threading.TIMEOUT_MAX)):
            return False
        acquired = False
        try:
            acquired = self._lock.acquire(deadline - time.monotonic())
        finally:
            if not acquired:
                self._writing.release()
        return acquired

    def _release_lock(self) -> None:
        try:
            self._lock.release()
        finally:
            self._writing.release()

    def _stored_version(self) -> int:
        """The file's format, or 0 if it is empty or unreadable. Opened read-only, a refused file stays as it was."""
        try:
            with contextlib.closing(self._connect("ro")) as connection:
                return self._version(connection)
        except sqlite3.OperationalError:
            return 0

    def _create(self) -> int:
        """Makes the spool, unless another process has, and returns its format."""
        with self._sole_writer() as (connection, version):
            if version:
                return version
            with connection:
                connection.execute("BEGIN IMMEDIATE")
                migrations.apply(connection, 0)
        return migrations.VERSION

    def _migrate(self, how: Migration) -> None:
        with migrating.turn(self.home, self._errors, self.settings.lock_seconds, how.progress):
            if self._stored_version() == migrations.VERSION:
                return
            with self._sole_writer() as (connection, version):
                # An earlier release migrates under the write lock alone.
                if version != migrations.VERSION:
                    migrating.migrate(self.home, self._errors, connection, version, how)

    @contextlib.contextmanager
    def _sole_writer(self) -> Iterator[tuple[sqlite3.Connection, int]]:
        """Holds the write lock, and yields a connection to the file, whatever its format, and that format."""
        if not self._acquire_lock(self.settings.lock_seconds):
            raise self._errors.busy(self.settings.lock_seconds)
        try:
            with contextlib.suppress(FileExistsError):
                os.close(os.open(self.home.spool, os.O_CREAT | os.O_EXCL, 0o600))
            with contextlib.closing(self._connect("rw", *PRAGMAS)) as connection:
                version = self._version(connection)
                if connection.execute("PRAGMA journal_mode = WAL").fetchone()[0] != "wal":
                    raise self._errors.error("spool_unusable", "is on a disk without shared memory. Use a local disk.")
                yield connection, version
        finally:
            self._release_lock()
