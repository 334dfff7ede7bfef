"""Finding the mail that does not move, which `doctor` reports."""

from agent_comm.node.monitor import store
from agent_comm.node.spool.database import Row, Snapshot


def unconfirmed(db: Snapshot, min_age: float) -> list[Row]:
    """For each node with such mail: the node, the count, the oldest time, how many a hub holds, and an error."""
    return db.rows(store.UNCONFIRMED, db.now - min_age)


def unread(db: Snapshot, min_age: float) -> list[Row]:
    """For each local agent with such mail: the agent, the count, and the oldest time."""
    return db.rows(store.UNREAD, db.now - min_age, db.now)


def dead_letters(db: Snapshot) -> list[Row]:
    """Each status in which mail has ended without an ack, and its count."""
    return db.rows(store.DEAD_LETTERS)


def has_remote_work(db: Snapshot) -> bool:
    """Whether the node has a peer, or anything in its outbox."""
    return db.row(store.HAS_REMOTE_WORK) is not None
