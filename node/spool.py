"""The SQLite file, and the only two ways into it: a snapshot to read, and a durable transaction to write.

Writers take turns through a lock on a separate file. Checkpoints happen inside a commit or a close, so they take
their turn too, which rules out the corruption that SQLite before 3.51.3 risks when one overlaps a write.
Never open the spool's own file by other means: closing it would drop this process's SQLite locks.
"""

import contextlib
import os
import sqlite3
import threading
import time
from collections.abc import Callable, Hashable, Iterator
from typing import Any

from agent_comm.node import doorbell, migrations
from agent_comm.node.home import Home
from agent_comm.node.locks import FairLock
from agent_comm.node.settings import Settings
from agent_comm.node.troubles import Troubles
from agent_comm.node.views import Row, Snapshot, Transaction

__all__ = ["Row", "Snapshot", "Spool", "Transaction"]


class Spool:
    """Safe to share between threads. Reading never waits for a writer."""

    def __init__(self, home: Home, settings: Settings, clock: Callable[[], float] = time.time) -> None:
        self.home = home
        self.settings = settings
        self.clock = clock
        self.bells = home.beside_spool("-bells")
        # Lets a limit on an inbox be checked without counting it at every send; see ledger.check_room.
        self.inbox_counts: dict[str, tuple[int, int]] = {}
        self.memo: tuple[str | None, dict[Hashable, Any]] = None, {}
        self.posted = "", 0.0
        """Who in this process last sent to another node, and when."""
        self.commit_seconds = 0.0
        """How long the disk has lately taken."""
        self.spare_bells = doorbell.Spares(self.bells)
        self._ringer = doorbell.Ringer(self.bells)
        self._reading = threading.RLock()
        self._writing = threading.Lock()
        self._troubles = Troubles(home.spool, settings.lock_seconds)
        with self._troubles, contextlib.ExitStack() as undo:
            current = self._is_current()
            self._lock = FairLock(home.beside_spool("-lock"))
            undo.callback(self._lock.close)
            if not current:
                self._migrate()
            self._writer = undo.enter_context(contextlib.closing(self._connect()))
            self._writer.execute("PRAGMA busy_timeout = 0")
            self._reader = undo.enter_context(contextlib.closing(self._connect()))
            self._reader.execute("PRAGMA query_only = ON")
            undo.pop_all()

    def close(self) -> None:
        with self._writing, self._reading:
            if self._troubles.closed:
                return
            self._troubles.closed = True
            # Only the very last connection checkpoints on closing, so going on without the lock is safe too.
            self._lock.acquire(1)
            self._reader.close()
            self._writer.close()
            self._lock.close()
            self._ringer.close()
            self.spare_bells.close()

    def doorbell(self, topic: str) -> doorbell.Doorbell:
        return doorbell.Doorbell(self.bells, topic)

    @contextlib.contextmanager
    def read(self) -> Iterator[Snapshot]:
        reader = self._reader
        with self._reading, self._troubles:
            if reader.in_transaction:
                yield Snapshot(self, reader)
                return
            reader.execute("BEGIN")
            try:
                self._check_version(reader)
                yield Snapshot(self, reader)
            finally:
                reader.rollback()

    @contextlib.contextmanager
    def write(self, *, patient: bool = True) -> Iterator[Transaction]:
        """All of the block is on disk when it ends, and none of it if it raises.

        Unless it is `patient`, it raises Busy at once if another writer is at work.
        """
        writer = self._writer
        with self._troubles:
            deadline = self._take_turn(self.settings.lock_seconds if patient else 0)
            transaction = None
            try:
                self._begin(deadline)
                # Servers outlive upgrades, so the file may have moved on since it was opened.
                self._check_version(writer)
                yield (transaction := Transaction(self, writer))
                transaction.flush()
                began = time.monotonic()
                writer.execute("COMMIT")
                self.commit_seconds += (time.monotonic() - began - self.commit_seconds) / 4
            finally:
                try:
                    writer.rollback()
                    if transaction and transaction.lasting:
                        self._run_lasting(transaction.lasting)
                finally:
                    self._end_turn()
        if transaction.topics:
            self._ringer.ring(transaction.topics)

    def _begin(self, deadline: float) -> None:
        """A program that knows nothing of our lock, such as the sqlite3 shell, may still hold SQLite's."""
        while True:
            try:
                self._writer.execute("BEGIN IMMEDIATE")
                return
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() >= deadline:
                    raise
            time.sleep(0.005)

    def _run_lasting(self, statements: list[tuple[str, tuple[Any, ...]]]) -> None:
        """Its failure must not hide the block's own outcome."""
        with contextlib.suppress(sqlite3.OperationalError), self._writer:
            self._writer.execute("BEGIN IMMEDIATE")
            for sql, parameters in dict.fromkeys(statements):
                self._writer.execute(sql, parameters)

    def _take_turn(self, seconds: float) -> float:
        deadline = time.monotonic() + seconds
        if not self._writing.acquire(timeout=min(seconds, threading.TIMEOUT_MAX)):
            raise self._troubles.busy()
        try:
            if not self._lock.acquire(deadline - time.monotonic()):
                raise self._troubles.busy()
        except BaseException:
            self._writing.release()
            raise
        return deadline

    def _end_turn(self) -> None:
        try:
            self._lock.release()
        finally:
            self._writing.release()

    def _connect(self, mode: str = "rw") -> sqlite3.Connection:
        connection = sqlite3.connect(
            f"{self.home.spool.as_uri()}?mode={mode}",
            uri=True,
            timeout=min(self.settings.lock_seconds, 3600),
            isolation_level=None,
            check_same_thread=False,
        )
        connection.row_factory = Row
        if mode == "rw":
            for pragma in (
                "synchronous = FULL",
                "fullfsync = ON",
                "foreign_keys = ON",
                "temp_store = MEMORY",
                "cache_size = -16000",
                # 14 MB. A checkpoint costs two syncs, and writes a page once however often it has changed.
                "wal_autocheckpoint = 3500",
                # A burst or a long reader makes the WAL grow, and without this it would stay that large.
                "journal_size_limit = 16777216",
            ):
                connection.execute(f"PRAGMA {pragma}")
        return connection

    def _is_current(self) -> bool:
        """Looks without the means to write, so that a file that is refused stays as it was."""
        try:
            with contextlib.closing(self._connect("ro")) as connection:
                return self._version(connection) == migrations.VERSION
        except sqlite3.OperationalError:
            return False

    def _migrate(self) -> None:
        self._take_turn(self.settings.lock_seconds)
        try:
            with contextlib.suppress(FileExistsError):
                os.close(os.open(self.home.spool, os.O_CREAT | os.O_EXCL, 0o600))
            with contextlib.closing(self._connect()) as connection:
                version = self._version(connection)
                if connection.execute("PRAGMA journal_mode = WAL").fetchone()[0] != "wal":
                    raise self._troubles.error(
                        "spool_unusable", "is on a disk without shared memory. Use a local disk."
                    )
                with connection:
                    connection.execute("BEGIN IMMEDIATE")
                    migrations.apply(connection, version)
        finally:
            self._end_turn()

    def _version(self, connection: sqlite3.Connection) -> int:
        try:
            application, version, tables = connection.execute(
                "SELECT (SELECT * FROM pragma_application_id), (SELECT * FROM pragma_user_version),"
                " (SELECT group_concat(name, ' ') FROM sqlite_master WHERE type = 'table')"
            ).fetchone()
        except UnicodeDecodeError:
            # SQLite's complaint quotes the garbled schema, and Python fails to decode it.
            raise self._troubles.damaged("malformed schema") from None
        if application == migrations.APPLICATION_ID:
            if version > migrations.VERSION:
                raise self._troubles.newer(version)
            return int(version)
        if not (application or version or tables):
            return 0
        if not application and {"messages", "deliveries"} <= set((tables or "").split()):
            folder = self.home.spool.parent
            # A spool outside its home was named by a variable, which --home would switch off.
            flag = f' --home "{folder}"' if self.home.spool == Home(self.home.path).spool else ""
            raise self._troubles.error(
                "agentspool_database",
                f'is an agentspool database. Convert it, beside a backup: agent-comm{flag} import "{folder}"',
            )
        raise self._troubles.error("spool_foreign", "is another program's database. Choose another home with --home.")

    def _check_version(self, connection: sqlite3.Connection) -> None:
        version = connection.execute("PRAGMA user_version").fetchone()[0]
        if version != migrations.VERSION:
            raise self._troubles.newer(version)
