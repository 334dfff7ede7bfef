"""This package's SQL, and the work that needs a connection of its own instead of a spool's."""

import contextlib
import sqlite3
from pathlib import Path

from agent_comm.node import files
from agent_comm.node.progress import Progress
from agent_comm.node.spool import way_back

COUNT_MESSAGES = "SELECT count(*) FROM messages"
MANIFESTS = "SELECT seq, id, attachments FROM messages WHERE attachments IS NOT NULL"
ATTACHMENT_BYTES = """SELECT ifnull(sum(json_extract(f.value, '$.size')), 0) FROM messages, json_each(attachments) f
    WHERE attachments IS NOT NULL"""
DELETE_TRANSFERS_HELD_FOR_OTHERS = "DELETE FROM incoming WHERE destination != ''"
DELETE_UNUSED_INVITATIONS = "DELETE FROM invitations WHERE used_by IS NULL"
FORGET_WINDOW_PROCESSES = "UPDATE windows SET pid = 0, activity = NULL, reserved_until = NULL, terminals = NULL"
ANY_TOKEN = "SELECT 1 FROM mcp_tokens"
ANY_SIGNAL_SOURCE = "SELECT 1 FROM signal_sources"
ANY_SHARE = "SELECT 1 FROM state_shares"
ANY_SUPERVISOR = "SELECT 1 FROM supervisors WHERE allowed"
ANY_GRANT = """SELECT 1 FROM trust WHERE granted IS NOT NULL
    UNION ALL SELECT 1 FROM mesh_grants WHERE granter = (SELECT value FROM meta WHERE key = 'node')"""
ANY_RULE_OR_GUEST = "SELECT 1 FROM access_rules UNION ALL SELECT 1 FROM peers WHERE admitted AND role != 'member'"
ANY_NOTIFY_TARGET = "SELECT 1 FROM notify_targets"
ANY_TEAM_LOG_LED_HERE = "SELECT 1 FROM team_logs WHERE home = ''"
PEER_NAMES = "SELECT name FROM peers WHERE admitted ORDER BY name"
# What is unread here, what has yet to reach another node, and what a hub holds for others
COUNT_OPEN_MAIL = """SELECT count(CASE WHEN node = '' AND status IN ('queued', 'leased') THEN 1 END),
    count(CASE WHEN status IN ('outbound', 'relayed') THEN 1 END), (SELECT count(*) FROM held) FROM deliveries"""


def connect(path: Path, options: str, timeout: float = 5) -> contextlib.closing[sqlite3.Connection]:
    return contextlib.closing(sqlite3.connect(files.sqlite_uri(path, options), uri=True, timeout=timeout))


def begin_snapshot(source: sqlite3.Connection) -> None:
    """Fixes what a connection sees from now on. SQLite does that at a transaction's first read."""
    source.execute("BEGIN")
    source.execute("SELECT count(*) FROM meta").fetchall()


def describe(source: sqlite3.Connection) -> tuple[str, str, int]:
    """The node's id and name and the spool's format, which every format keeps in the same places."""
    meta = dict(source.execute("SELECT key, value FROM meta WHERE key IN ('node', 'name')"))
    return meta.get("node", ""), meta.get("name", ""), source.execute("PRAGMA user_version").fetchone()[0]


def copy_snapshot(source: sqlite3.Connection, copy: Path, progress: Progress) -> int:
    """Copies what a connection sees into a new file, and returns the number of its messages."""
    way_back.copy_pages(source, copy, progress)
    return int(source.execute(COUNT_MESSAGES).fetchone()[0])


def damage_in(copy: Path, progress: Progress) -> str | None:
    """What SQLite finds wrong with a spool that nobody else has open."""
    stopped: list[BaseException] = []

    def report() -> bool:
        # SQLite's own code hears no Ctrl-C, and would swallow what is raised here.
        try:
            progress("Checking the spool", 0, None)
        except BaseException as stop:
            stopped.append(stop)
        return bool(stopped)

    try:
        with connect(copy, "immutable=1") as connection:
            connection.execute("PRAGMA cache_size = -64000")
            connection.set_progress_handler(report, 10_000)
            result: str = connection.execute("PRAGMA integrity_check(1)").fetchone()[0]
    except sqlite3.DatabaseError as error:
        if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_INTERRUPT:
            raise stopped[0] if stopped else KeyboardInterrupt from None
        return str(error)
    return None if result == "ok" else result.splitlines()[-1]


def is_open_elsewhere(spool: Path) -> bool:
    """Whether SQLite's locks show that another connection has the spool open."""
    try:
        with connect(spool, "mode=rw", timeout=0) as probe:
            probe.execute("PRAGMA locking_mode = EXCLUSIVE")
            probe.execute("PRAGMA user_version")
    except sqlite3.DatabaseError as error:
        return error.sqlite_errorcode & 0xFF == sqlite3.SQLITE_BUSY
    return False
