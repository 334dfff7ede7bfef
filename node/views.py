"""The two views of a spool: a snapshot to read, and a transaction to write. Only spool.py makes them."""

import contextlib
import sqlite3
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from agent_comm.node.spool import Spool

Row = sqlite3.Row


class Snapshot:
    """A consistent view of the spool, at one instant of the node's clock."""

    def __init__(self, spool: "Spool", connection: sqlite3.Connection) -> None:
        self.spool = spool
        self.home = spool.home
        self.settings = spool.settings
        self.now = spool.clock()
        self.execute = connection.execute
        self.memo: dict[Hashable, Any] | None = None

    def row(self, sql: str, *parameters: Any) -> Row | None:
        rows: list[Row] = self.execute(sql, parameters).fetchall()
        return rows[0] if rows else None

    def rows(self, sql: str, *parameters: Any) -> list[Row]:
        return self.execute(sql, parameters).fetchall()

    def value(self, sql: str, *parameters: Any) -> Any:
        rows = self.execute(sql, parameters).fetchall()
        return rows[0][0] if rows else None

    def meta(self, key: str) -> str:
        value: str | None = self.value("SELECT value FROM meta WHERE key = ?", key)
        return value or ""


@dataclass(frozen=True, eq=False, slots=True)
class Write:
    """A statement that says all there is to say about a row: for one id, and for a JSON list of them."""

    table: str
    one: str
    many: str


class Transaction(Snapshot):
    """`run` is the way to write. `directly` and `gather` are quicker ways for mail's own tables."""

    def __init__(self, spool: "Spool", connection: sqlite3.Connection) -> None:
        super().__init__(spool, connection)
        self._connection = connection
        self.directly = connection.execute
        """For a statement that changes nothing that the memo watches, and depends on nothing that is gathered."""
        self._gathered: dict[tuple[str, int], tuple[Write, tuple[Any, ...]]] = {}
        self.topics: set[str] = set()
        self.lasting: list[tuple[str, tuple[Any, ...]]] = []
        # No lower than the highest in their tables, or 0 until the ledger has looked
        self.newest_message = self.newest_delivery = 0

    def gather(self, write: Write, parameters: tuple[Any, ...], id: int) -> None:
        """Waits for the next statement or the commit, so that like writes go as one, at a third of the cost."""
        if not self._gathered:
            self.execute = self._flush_and_execute
        self._gathered[write.table, id] = write, parameters

    def flush(self) -> None:
        self.execute = self.directly
        alike: dict[tuple[Write, tuple[Any, ...]], list[int]] = {}
        for (_, id), statement in self._gathered.items():
            alike.setdefault(statement, []).append(id)
        self._gathered.clear()
        for (write, parameters), ids in alike.items():
            if len(ids) == 1:
                self.directly(write.one, (*parameters, ids[0]))
            else:
                self.directly(write.many, (*parameters, str(ids)))

    def _flush_and_execute(self, sql: str, parameters: Any = (), /) -> sqlite3.Cursor:
        self.flush()
        return self.directly(sql, parameters)

    def run(self, sql: str, *parameters: Any) -> sqlite3.Cursor:
        self.memo = None
        return self.execute(sql, parameters)

    def run_regardless(self, sql: str, *parameters: Any) -> None:
        """Runs in a transaction of its own after this one, even if a refusal undoes this one."""
        self.lasting.append((sql, parameters))

    def run_many(self, sql: str, rows: Sequence[Sequence[Any]]) -> None:
        self.memo = None
        self.flush()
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
            self.memo, self.newest_delivery = None, 0
            self._gathered.clear()
            if self._connection.in_transaction:
                self.execute("ROLLBACK TO part")
            raise
        finally:
            if self._connection.in_transaction:
                self.execute("RELEASE part")
