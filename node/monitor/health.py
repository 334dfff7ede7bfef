"""Queries for mail that does not move, which `doctor` reports."""

from agent_comm.node.spool.database import Snapshot
from agent_comm.node.spool.transaction import Row

_UNCONFIRMED = """SELECT node, count(*), min(created_at), sum(status = 'relayed'), max(last_error) FROM deliveries
    WHERE status IN ('outbound', 'relayed') AND created_at < ? GROUP BY node"""
_UNREAD = """SELECT agent, count(*), min(created_at) FROM deliveries
    WHERE node = '' AND status = 'queued' AND created_at < ? AND expires_at > ? GROUP BY agent"""
_DEAD_LETTERS = """SELECT status, count(*) FROM deliveries JOIN messages ON seq = message
    WHERE status IN ('failed', 'expired', 'unconfirmed') AND NOT cleaned AND NOT notice GROUP BY status"""
_HAS_REMOTE_WORK = "SELECT 1 FROM peers WHERE admitted UNION ALL SELECT 1 FROM outbox LIMIT 1"


def unconfirmed(db: Snapshot, min_age: float) -> list[Row]:
    """For each node with such mail: the node, the count, the oldest time, how many a hub holds, and an error."""
    return db.rows(_UNCONFIRMED, db.now - min_age)


def unread(db: Snapshot, min_age: float) -> list[Row]:
    """For each local agent with such mail: the agent, the count, and the oldest time."""
    return db.rows(_UNREAD, db.now - min_age, db.now)


def dead_letters(db: Snapshot) -> list[Row]:
    """Each status in which mail has ended without an ack, and its count."""
    return db.rows(_DEAD_LETTERS)


def has_remote_work(db: Snapshot) -> bool:
    """Whether the node has a peer, or anything in its outbox."""
    return db.row(_HAS_REMOTE_WORK) is not None
