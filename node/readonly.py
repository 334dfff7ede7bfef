"""A spool that is only looked at. It is not created, migrated or locked, and no file is left beside it."""

import contextlib
import sqlite3
import time
from collections.abc import Iterator

from agent_comm.node import migrations
from agent_comm.node.home import Home
from agent_comm.node.settings import Settings
from agent_comm.node.spool import Snapshot, Spool
from agent_comm.node.troubles import Troubles

_NAMES = "SELECT name FROM sqlite_master"


class ReadOnlySpool(Spool):
    """For whatever needs only `read`. A file that Spool would refuse is refused in the same words."""

    def __init__(self, home: Home, settings: Settings) -> None:
        self.home = home
        self.settings = settings
        self.clock = time.time
        self.memo = None, {}
        self._troubles = Troubles(home.spool, settings.lock_seconds)

    def close(self) -> None:
        self._troubles.closed = True

    @contextlib.contextmanager
    def _looking(self) -> Iterator[sqlite3.Connection]:
        # SQLite makes a log file for any reader, and only one that may write takes it away again. Such a reader would
        # also move an existing log into the spool.
        mode = "ro" if self.home.beside_spool("-wal").exists() else "rw"
        uri = f"{self.home.spool.as_uri()}?mode={mode}"
        with self._troubles, contextlib.closing(sqlite3.connect(uri, uri=True, isolation_level=None)) as connection:
            connection.row_factory = sqlite3.Row
            connection.execute("PRAGMA query_only = ON")
            connection.execute("BEGIN")
            yield connection

    def version(self) -> int:
        """0 for a file that is empty or missing."""
        if not self.home.spool.exists():
            return 0
        with self._looking() as connection:
            return self._version(connection)

    @contextlib.contextmanager
    def read(self) -> Iterator[Snapshot]:
        with self._looking() as connection:
            yield Snapshot(self, connection)

    def verify(self) -> None:
        """Reads every page and index."""
        with self.read() as db:
            faults = [row[0] for row in db.rows("PRAGMA integrity_check(1)") if row[0] != "ok"]
            if not faults and (orphan := db.row("SELECT * FROM pragma_foreign_key_check LIMIT 1")):
                faults = [f"a row of {orphan['table']} has lost its row of {orphan['parent']}"]
            if not faults:
                present = {row[0] for row in db.rows(_NAMES)}
                faults = [f"{name} is missing" for name in _expected_names(db) if name not in present]
        if faults:
            found = " ".join(faults[0].replace("*** in database main ***", "").split())[:200]
            raise self._troubles.error("spool_damaged", f"is damaged ({found}).")


def _expected_names(db: Snapshot) -> list[str]:
    """The tables and indexes of a spool in the newest format. Nothing is expected of an earlier one."""
    if db.value("PRAGMA user_version") != migrations.VERSION:
        return []
    with contextlib.closing(sqlite3.connect(":memory:")) as model:
        migrations.apply(model, 0)
        return [row[0] for row in model.execute(_NAMES)]
