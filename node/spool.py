"""The SQLite file, and the only two ways into it: a snapshot to read, and a durable transaction to write.

Writers take turns through a lock on a separate file. Checkpoints happen inside a commit or a close, so they take
their turn too, which rules out the corruption that SQLite before 3.51.3 risks when one overlaps a write.
Never open the spool's own file by other means: closing it would drop this process's SQLite locks.
"""

import contextlib
import errno
import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from agent_comm.node import doorbell, migrations, names
from agent_comm.node.errors import AgentCommError
from agent_comm.node.home import Home
from agent_comm.node.locks import FairLock
from agent_comm.node.settings import Settings

Row = sqlite3.Row


class Snapshot:
    """A consistent view of the spool, at one instant of the node's clock."""

    def __init__(self, spool: "Spool", connection: sqlite3.Connection) -> None:
        self.spool = spool
        self.home = spool.home
        self.settings = spool.settings
        self.now = spool.clock()
        self.execute = connection.execute

    def row(self, sql: str, *parameters: Any) -> Row | None:
        rows = self.rows(sql, *parameters)
        return rows[0] if rows else None

    def rows(self, sql: str, *parameters: Any) -> list[Row]:
        return self.execute(sql, parameters).fetchall()

    def value(self, sql: str, *parameters: Any) -> Any:
        row = self.row(sql, *parameters)
        return None if row is None else row[0]

    def meta(self, key: str) -> str:
        value: str | None = self.value("SELECT value FROM meta WHERE key = ?", key)
        return value or ""


class Transaction(Snapshot):
    def __init__(self, spool: "Spool", connection: sqlite3.Connection) -> None:
        super().__init__(spool, connection)
        self._connection = connection
        self.topics: set[str] = set()
        self.lasting: list[tuple[str, tuple[Any, ...]]] = []

    def run(self, sql: str, *parameters: Any) -> sqlite3.Cursor:
        return self.execute(sql, parameters)

    def run_regardless(self, sql: str, *parameters: Any) -> None:
        """Runs in a transaction of its own after this one, even if a refusal undoes this one."""
        self.lasting.append((sql, parameters))

    def run_many(self, sql: str, rows: Sequence[Sequence[Any]]) -> None:
        self._connection.executemany(sql, rows)

    def set_meta(self, key: str, value: str) -> None:
        self.run("INSERT OR REPLACE INTO meta VALUES (?, ?)", key, value)

    def ring(self, topic: str) -> None:
        """Once this transaction has committed."""
        self.topics.add(topic)

    @contextlib.contextmanager
    def savepoint(self) -> Iterator[None]:
        """Undoes the block's own changes if it raises, and keeps the rest of the transaction."""
        self.execute("SAVEPOINT part")
        try:
            yield
        except BaseException:
            if self._connection.in_transaction:
                self.execute("ROLLBACK TO part")
            raise
        finally:
            if self._connection.in_transaction:
                self.execute("RELEASE part")


class Spool:
    """Safe to share between threads. Reading never waits for a writer."""

    def __init__(self, home: Home, settings: Settings, clock: Callable[[], float] = time.time) -> None:
        self.home = home
        self.settings = settings
        self.clock = clock
        self.bells = home.beside_spool("-bells")
        # Lets a limit on an inbox be checked without counting it at every send; see ledger.check_room.
        self.inbox_counts: dict[str, tuple[int, int]] = {}
        self._reading = threading.RLock()
        self._writing = threading.Lock()
        self._closed = False
        with self._explained(), contextlib.ExitStack() as undo:
            current = self._is_current()
            self._lock = FairLock(home.beside_spool("-lock"))
            undo.callback(self._lock.close)
            if not current:
                self._migrate()
            self._writer = undo.enter_context(contextlib.closing(self._connect()))
            self._reader = undo.enter_context(contextlib.closing(self._connect()))
            self._reader.execute("PRAGMA query_only = ON")
            self._reader.create_function("fold", 1, lambda text: text and names.fold(text), deterministic=True)
            undo.pop_all()

    def close(self) -> None:
        with self._writing, self._reading:
            if self._closed:
                return
            self._closed = True
            # Only the very last connection checkpoints on closing, so going on without the lock is safe too.
            self._lock.acquire(1)
            self._reader.close()
            self._writer.close()
            self._lock.close()

    def doorbell(self, topic: str) -> doorbell.Doorbell:
        return doorbell.Doorbell(self.bells, topic)

    @contextlib.contextmanager
    def read(self) -> Iterator[Snapshot]:
        with self._reading, self._explained():
            if self._reader.in_transaction:
                yield Snapshot(self, self._reader)
                return
            self._reader.execute("BEGIN")
            try:
                self._check_version(self._reader)
                yield Snapshot(self, self._reader)
            finally:
                self._reader.rollback()

    @contextlib.contextmanager
    def write(self) -> Iterator[Transaction]:
        """All of the block is on disk when it ends, and none of it if it raises."""
        with self._explained(), self._turn():
            transaction = Transaction(self, self._writer)
            try:
                with self._transaction(self._writer):
                    # Servers outlive upgrades, so the file may have moved on since it was opened.
                    self._check_version(self._writer)
                    yield transaction
            finally:
                if transaction.lasting:
                    # Its failure must not hide the block's own outcome.
                    with contextlib.suppress(sqlite3.OperationalError), self._transaction(self._writer):
                        for sql, parameters in dict.fromkeys(transaction.lasting):
                            self._writer.execute(sql, parameters)
        if transaction.topics:
            doorbell.ring(self.bells, transaction.topics)

    @contextlib.contextmanager
    def _turn(self) -> Iterator[None]:
        seconds = min(self.settings.lock_seconds, threading.TIMEOUT_MAX)
        deadline = time.monotonic() + seconds
        if not self._writing.acquire(timeout=seconds):
            raise self._busy()
        try:
            if not self._lock.acquire(deadline - time.monotonic()):
                raise self._busy()
            try:
                yield
            finally:
                self._lock.release()
        finally:
            self._writing.release()

    @staticmethod
    @contextlib.contextmanager
    def _transaction(connection: sqlite3.Connection) -> Iterator[None]:
        try:
            connection.execute("BEGIN IMMEDIATE")
            yield
            connection.execute("COMMIT")
        finally:
            connection.rollback()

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
        with self._turn():
            with contextlib.suppress(FileExistsError):
                os.close(os.open(self.home.spool, os.O_CREAT | os.O_EXCL, 0o600))
            with contextlib.closing(self._connect()) as connection:
                version = self._version(connection)
                if connection.execute("PRAGMA journal_mode = WAL").fetchone()[0] != "wal":
                    raise self._error("spool_unusable", "is on a disk without shared memory. Use a local disk.")
                with self._transaction(connection):
                    migrations.apply(connection, version)

    def _version(self, connection: sqlite3.Connection) -> int:
        application, version, tables = connection.execute(
            "SELECT (SELECT * FROM pragma_application_id), (SELECT * FROM pragma_user_version),"
            " (SELECT group_concat(name, ' ') FROM sqlite_master WHERE type = 'table')"
        ).fetchone()
        if application == migrations.APPLICATION_ID:
            if version > migrations.VERSION:
                raise self._newer(version)
            return int(version)
        if not (application or version or tables):
            return 0
        if not application and {"messages", "deliveries"} <= set((tables or "").split()):
            folder = self.home.spool.parent
            # A spool outside its home was named by a variable, which --home would switch off.
            flag = f' --home "{folder}"' if self.home.spool == Home(self.home.path).spool else ""
            raise self._error(
                "agentspool_database",
                f'is an agentspool database. Convert it, beside a backup: agent-comm{flag} import "{folder}"',
            )
        raise self._error("spool_foreign", "is another program's database. Choose another home with --home.")

    def _check_version(self, connection: sqlite3.Connection) -> None:
        version = connection.execute("PRAGMA user_version").fetchone()[0]
        if version != migrations.VERSION:
            raise self._newer(version)

    def _newer(self, version: int) -> AgentCommError:
        return self._error(
            "spool_newer",
            f"has format {version}, and this agent-comm knows format {migrations.VERSION}. Upgrade agent-comm, then "
            "restart this program.",
        )

    def _busy(self) -> AgentCommError:
        return self._error(
            "spool_busy",
            f"stayed busy for {self.settings.lock_seconds:g} s, so nothing was stored. Try again; if it lasts, look "
            "for a suspended agent-comm process.",
        )

    def _error(self, code: str, text: str) -> AgentCommError:
        return AgentCommError(f"The spool {self.home.spool} {text}", code=code)

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        if self._closed:
            raise self._error("closed", "has been closed by this program. Open a new client.")
        try:
            yield
        except (sqlite3.DatabaseError, OSError) as error:
            explained = self._explain(error)
            if explained is None:
                raise
            raise explained from error

    def _explain(self, error: sqlite3.DatabaseError | OSError) -> AgentCommError | None:
        """None for what only a fault in this program can cause."""
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code == sqlite3.SQLITE_FULL or getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
            return self._error("disk_full", "is on a full disk, so nothing was stored. Free some space and try again.")
        if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            return self._error(
                "spool_damaged",
                f"is damaged or is no database ({error}). It was left as it is. Restore a backup, or move it away to "
                "start with an empty one.",
            )
        if code == sqlite3.SQLITE_BUSY:
            return self._busy()
        unusable = (sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY, sqlite3.SQLITE_PERM)
        if code in unusable or isinstance(error, OSError):
            return self._error(
                "spool_unusable",
                f"cannot be used ({error}), so nothing was stored. Check that its disk is local and not full, and "
                "that you may write to its folder.",
            )
        return None
