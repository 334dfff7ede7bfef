"""Reading the SQLite file: a pool of connections that hands out snapshots, and the check of the file's format."""

import contextlib
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator

from agent_comm.node import files, uptime
from agent_comm.node.home import Home
from agent_comm.node.settings import Settings
from agent_comm.node.spool import migrations
from agent_comm.node.spool.errors import StorageErrors
from agent_comm.node.spool.transaction import Caches, Row, Snapshot

PRAGMAS = (
    *("synchronous = FULL", "fullfsync = ON", "foreign_keys = ON", "temp_store = MEMORY", "cache_size = -16000"),
    # 14 MB. A checkpoint costs two syncs, and writes a page once however often it has changed.
    "wal_autocheckpoint = 3500",
    # A burst or a long reader makes the WAL grow, and without this it would stay that large.
    "journal_size_limit = 16777216",
)


class SpoolReader:
    """The reading half of a spool. A read waits neither for a writer nor for another thread's read."""

    _MAX_IDLE_READERS = 2

    def __init__(self, home: Home, settings: Settings, clock: Callable[[], float] = time.time) -> None:
        self.home = home
        self.settings = settings
        self.clock = clock
        self.uptime: uptime.Clock = uptime.system if clock is time.time else uptime.unknown
        self._caches = Caches()
        self._errors = StorageErrors(home, settings.lock_seconds)
        self._pool_lock = threading.Lock()
        self._idle: list[sqlite3.Connection] = []
        self._in_use: dict[int, sqlite3.Connection] = {}
        """By the id of the thread that reads through it."""

    def close(self) -> None:
        """Closes the idle connections. One that is in use is closed when its read ends."""
        with self._pool_lock:
            self._errors.closed = True
            while self._idle:
                self._idle.pop().close()

    def interrupt_reads(self) -> None:
        """Ends the queries that are running with the error `closed`, so that a program can stop at once."""
        with self._pool_lock:
            for connection in self._in_use.values():
                connection.interrupt()

    @contextlib.contextmanager
    def read(self) -> Iterator[Snapshot]:
        """A snapshot of the spool. A read inside another, in the same thread, sees the same data."""
        thread = threading.get_ident()
        with self._errors:
            if outer := self._in_use.get(thread):
                yield Snapshot(outer, self.home, self.settings, self.clock(), self.uptime, self._caches)
                return
            with self._pool_lock:
                connection = self._in_use[thread] = self._idle.pop() if self._idle else self._open_reader()
            try:
                connection.execute("BEGIN")
                self._check_version(connection)
                yield Snapshot(connection, self.home, self.settings, self.clock(), self.uptime, self._caches)
            finally:
                with self._pool_lock:
                    del self._in_use[thread]
                    if self._errors.closed or len(self._idle) >= self._MAX_IDLE_READERS:
                        connection.close()
                    else:
                        connection.rollback()
                        self._idle.append(connection)

    def _open_reader(self) -> sqlite3.Connection:
        return self._connect("rw", *PRAGMAS, "query_only = ON")

    def _connect(self, mode: str, *pragmas: str) -> sqlite3.Connection:
        connection = sqlite3.connect(
            files.sqlite_uri(self.home.spool_file, f"mode={mode}"),
            uri=True,
            timeout=min(self.settings.lock_seconds, 3600),
            isolation_level=None,
            check_same_thread=False,
        )
        connection.row_factory = Row
        for pragma in pragmas:
            connection.execute(f"PRAGMA {pragma}")
        return connection

    def _version(self, connection: sqlite3.Connection) -> int:
        """The format of the file, or 0 if it is empty. Raises if it is newer, damaged or not a spool."""
        try:
            application, version, tables = connection.execute(
                "SELECT (SELECT * FROM pragma_application_id), (SELECT * FROM pragma_user_version),"
                " (SELECT group_concat(name, ' ') FROM sqlite_master WHERE type = 'table')"
            ).fetchone()
        except UnicodeDecodeError:
            # SQLite's complaint quotes the garbled schema, and Python fails to decode it.
            raise self._errors.damaged("malformed schema") from None
        if application == migrations.APPLICATION_ID:
            if version > migrations.VERSION:
                raise self._errors.newer(version)
            return int(version)
        if not (application or version or tables):
            return 0
        if not application and {"messages", "deliveries"} <= set((tables or "").split()):
            folder = self.home.spool.parent
            # A spool outside its home was named by a variable, which --home would switch off.
            flag = f' --home "{folder}"' if self.home.spool == Home(self.home.path).spool else ""
            raise self._errors.error(
                "agentspool_database",
                f'is an agentspool database. Convert it, beside a backup: agent-comm{flag} import "{folder}"',
            )
        raise self._errors.error("spool_foreign", "is another program's database. Choose another home with --home.")

    def _check_version(self, connection: sqlite3.Connection) -> None:
        version = connection.execute("PRAGMA user_version").fetchone()[0]
        if version != migrations.VERSION:
            raise self._errors.newer(version)


class ReadOnlySpool(SpoolReader):
    """A spool that is only inspected. It is not created, migrated or locked, and no file is left beside it."""

    _MAX_IDLE_READERS = 0

    def _open_reader(self) -> sqlite3.Connection:
        # SQLite makes a WAL file for any reader, and only one that may write removes it again. Such a reader would
        # also move an existing WAL into the spool.
        return self._connect("ro" if self.home.beside_spool("-wal").exists() else "rw", "query_only = ON")

    def _check_version(self, connection: sqlite3.Connection) -> None:
        """Any format may be inspected."""

    def version(self) -> int:
        """The file's format, or 0 if it is empty or missing. It refuses the same files as Spool, in the same words."""
        if not self.home.spool.exists():
            return 0
        with self._errors, contextlib.closing(self._open_reader()) as connection:
            return self._version(connection)

    def verify(self) -> None:
        """Reads every page and index, and raises `spool_damaged` if one is wrong."""
        with self.read() as db:
            faults = [row[0] for row in db.rows("PRAGMA integrity_check(1)") if row[0] != "ok"]
            if not faults and (orphan := db.row("SELECT * FROM pragma_foreign_key_check LIMIT 1")):
                faults = [f"a row of {orphan['table']} has lost its row of {orphan['parent']}"]
            if not faults:
                present = {row[0] for row in db.rows(_NAMES)}
                faults = [f"{name} is missing" for name in _expected_names(db) if name not in present]
        if faults:
            found = " ".join(faults[0].replace("*** in database main ***", "").split())[:200]
            raise self._errors.error("spool_damaged", f"is damaged ({found}).")


_NAMES = "SELECT name FROM sqlite_master"


def _expected_names(db: Snapshot) -> list[str]:
    """The tables and indexes of a spool in the newest format. Nothing is expected of an earlier one."""
    if db.value("PRAGMA user_version") != migrations.VERSION:
        return []
    with contextlib.closing(sqlite3.connect(":memory:")) as model:
        migrations.apply(model, 0)
        return [row[0] for row in model.execute(_NAMES)]
