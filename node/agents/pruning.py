"""Taking automatic names out of the registry once their windows are long gone."""

from agent_comm.node import liveness
from agent_comm.node.agents import registry, store
from agent_comm.node.settings import DAY
from agent_comm.node.spool.database import Snapshot, Spool

LISTED_SECONDS = 7 * DAY
# A name that is no longer listed stays its folder's for this long, so that a late answer reaches no other folder.
OWNED_SECONDS = 90 * DAY


def prune(spool: Spool) -> None:
    """Removes stale names. A renamed one, or one with mail waiting, stays. A headless run's goes when it ends."""
    with spool.read() as db:
        if not _stale(db):
            return
    with spool.write() as tx:
        for name, kind, listed in _stale(tx):
            if listed:
                registry.forget(tx, name)
            if listed and kind == "auto":
                store.update_window(tx, name, claimed_at=tx.now, pid=0)
                continue
            for delete in (store.DELETE_WINDOW, store.DELETE_HISTORY, store.DELETE_WAKES, store.DELETE_STATUS):
                tx.execute(delete, name)
            tx.execute(store.DELETE_SPACE_STATUSES, name)


def _stale(db: Snapshot) -> list[tuple[str, str, bool]]:
    rows = db.rows(store.STALE_NAMES, db.now - LISTED_SECONDS, db.now - OWNED_SECONDS)
    return [(name, kind, listed) for name, kind, listed in rows if not liveness.is_live(db.home, name)]
