"""The two views of a spool: a snapshot to read, and a transaction to write. Only database.py makes them."""

import contextlib
import sqlite3
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from agent_comm.node.home import Home
from agent_comm.node.settings import Settings
from agent_comm.node.uptime import Clock

Row = sqlite3.Row

_MAX_BATCHED = 4096


@dataclass
class Caches:
    """What one process remembers about a spool between transactions. Losing it only costs time."""

    results: tuple[str | None, dict[Hashable, Any]] = field(default_factory=lambda: (None, {}))
    """The cache version, and what `@cached` functions returned under it."""
    inbox_counts: dict[str, tuple[int, int]] = field(default_factory=dict)
    """By agent: how many messages waited at the last count, and the newest delivery id at that time."""
    last_remote_send: tuple[str, float] = "", 0.0
    """The agent that last sent to another node, and when."""


class Snapshot:
    """A consistent view of the spool, at one instant of the node's clock."""

    def __init__(
        self, connection: sqlite3.Connection, home: Home, settings: Settings, now: float, uptime: Clock, caches: Caches
    ) -> None:
        self.home = home
        self.settings = settings
        self.now = now
        self.uptime = uptime
        self.caches = caches
        self.cursor = connection.execute
        self.execute_uncached = connection.execute
        """For a statement that changes none of `cache.TABLES`, and reads no row that has a batched write pending."""
        self.results: dict[Hashable, Any] | None = None
        """The cached results that are valid here, or None until the cache version has been checked."""
        self._connection = connection

    def row(self, sql: str, *parameters: Any) -> Row | None:
        rows: list[Row] = self.cursor(sql, parameters).fetchall()
        return rows[0] if rows else None

    def rows(self, sql: str, *parameters: Any) -> list[Row]:
        return self.cursor(sql, parameters).fetchall()

    def value(self, sql: str, *parameters: Any) -> Any:
        rows = self.cursor(sql, parameters).fetchall()
        return rows[0][0] if rows else None

    def meta(self, key: str) -> str:
        """The value of a key in the `meta` table, or empty text."""
        value: str | None = self.value("SELECT value FROM meta WHERE key = ?", key)
        return value or ""

    def data_version(self) -> object:
        """A value that is equal in two snapshots only if nothing was committed between them."""
        # SQLite counts for each connection by itself.
        return self._connection, self.value("PRAGMA data_version")


@dataclass(frozen=True, eq=False, slots=True)
class BatchWrite:
    """A statement that sets a row's whole state, in two forms: for one id, and for a JSON list of ids."""

    table: str
    one: str
    many: str


class Transaction(Snapshot):
    """Write with `execute`. `execute_uncached` and `batch` are faster ways for the tables of mail."""

    def __init__(
        self, connection: sqlite3.Connection, home: Home, settings: Settings, now: float, uptime: Clock, caches: Caches
    ) -> None:
        super().__init__(connection, home, settings, now, uptime, caches)
        self._deferred: dict[tuple[Callable[..., None], tuple[Hashable, ...]], None] = {}
        self._batched: dict[tuple[str, int], tuple[BatchWrite, tuple[Any, ...]]] = {}
        self.topics: set[str] = set()
        self.after_rollback: list[tuple[str, tuple[Any, ...]]] = []
        # Upper bounds on the ids in the two tables, or 0 until the message store has looked
        self.newest_message = self.newest_delivery = 0

    def execute(self, sql: str, *parameters: Any) -> sqlite3.Cursor:
        self.results = None
        return self.cursor(sql, parameters)

    def take(self, statements: tuple[str, str], *parameters: Any) -> list[Row]:
        """Runs a query and then the deletion of its rows, and returns them. SQLite 3.34 cannot do both at once."""
        select, delete = statements
        if rows := self.rows(select, *parameters):
            self.execute(delete, *parameters)
        return rows

    def execute_many(self, sql: str, rows: Sequence[Sequence[Any]]) -> None:
        self.results = None
        self.flush()
        self._connection.executemany(sql, rows)

    def execute_after_rollback(self, sql: str, *parameters: Any) -> None:
        """Runs the statement in a transaction of its own after this one, so that it lasts even if this one fails."""
        self.after_rollback.append((sql, parameters))

    def batch(self, write: BatchWrite, parameters: tuple[Any, ...], id: int) -> None:
        """Defers a write until the next statement or the commit. Equal writes then run as one, thrice as fast."""
        if not self._batched:
            self.cursor = self._flush_and_execute
        self._batched[write.table, id] = write, parameters
        if len(self._batched) >= _MAX_BATCHED:
            self.flush()

    def flush(self) -> None:
        self.cursor = self.execute_uncached
        alike: dict[tuple[BatchWrite, tuple[Any, ...]], list[int]] = {}
        for (_, id), statement in self._batched.items():
            alike.setdefault(statement, []).append(id)
        self._batched.clear()
        for (write, parameters), ids in alike.items():
            if len(ids) == 1:
                self.execute_uncached(write.one, (*parameters, ids[0]))
            else:
                self.execute_uncached(write.many, (*parameters, str(ids)))

    def _flush_and_execute(self, sql: str, parameters: Any = (), /) -> sqlite3.Cursor:
        self.flush()
        return self.execute_uncached(sql, parameters)

    def defer(self, work: Callable[..., None], *arguments: Hashable) -> None:
        """Has `work(tx, *arguments)` run before the commit, once however often it is asked for until then.

        A savepoint that is undone does not take this back, so the work must go by the stored state.
        """
        self._deferred[work, arguments] = None

    def run_deferred(self) -> None:
        while self._deferred:
            waiting, self._deferred = self._deferred, {}
            for work, arguments in waiting:
                work(self, *arguments)

    def set_meta(self, key: str, value: str) -> None:
        self.execute("INSERT OR REPLACE INTO meta VALUES (?, ?)", key, value)

    def ring(self, topic: str) -> None:
        """Rings the topic's doorbell once this transaction has committed."""
        self.topics.add(topic)

    @contextlib.contextmanager
    def savepoint(self) -> Iterator[None]:
        """Undoes the block's own changes if it raises, and keeps the rest of the transaction."""
        self.cursor("SAVEPOINT part")
        try:
            yield
        except BaseException:
            self.results, self.newest_delivery = None, 0
            self._batched.clear()
            if self._connection.in_transaction:
                self.cursor("ROLLBACK TO part")
            raise
        finally:
            if self._connection.in_transaction:
                self.cursor("RELEASE part")
