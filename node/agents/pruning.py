"""Taking automatic names out of the registry once their windows are long gone."""

from agent_comm.node import liveness
from agent_comm.node.agents import registry
from agent_comm.node.settings import DAY
from agent_comm.node.spool.database import Snapshot, Spool

LISTED_SECONDS = 7 * DAY
# A name that is no longer listed stays its folder's for this long, so that a late answer reaches no other folder.
OWNED_SECONDS = 90 * DAY

_GONE = """SELECT w.agent, w.kind, a.name IS NOT NULL AS listed FROM windows w LEFT JOIN agents a ON a.name = w.agent
    WHERE (w.kind = 'headless' OR (w.kind = 'auto' AND ifnull(a.last_seen < ?1 - ?2, w.claimed_at < ?1 - ?3)))
    AND NOT EXISTS (SELECT 1 FROM aliases WHERE node = '' AND name = w.agent)
    AND NOT EXISTS (SELECT 1 FROM deliveries d WHERE d.node = '' AND d.status = 'queued' AND d.agent = w.agent)
    AND w.agent NOT IN (SELECT agent FROM deliveries WHERE due_at IS NOT NULL AND status = 'leased' AND node = '')"""


def prune(spool: Spool) -> None:
    """A name that was renamed, or has mail waiting, stays. A headless run's goes as soon as the run has ended."""
    with spool.read() as db:
        if not _gone(db):
            return
    with spool.write() as tx:
        for name, kind, listed in _gone(tx):
            if listed:
                registry.forget(tx, name)
            if listed and kind == "auto":
                tx.execute("UPDATE windows SET claimed_at = ?, pid = 0 WHERE agent = ?", tx.now, name)
                continue
            for table in ("windows", "window_history", "wakes", "agent_statuses"):
                tx.execute(f"DELETE FROM {table} WHERE agent = ?", name)


def _gone(db: Snapshot) -> list[tuple[str, str, bool]]:
    rows = db.rows(_GONE, db.now, LISTED_SECONDS, OWNED_SECONDS)
    return [(name, kind, listed) for name, kind, listed in rows if not liveness.is_live(db.home, name)]
