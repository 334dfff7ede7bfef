"""Giving undelivered mail another chance, and clearing away mail that has ended."""

from agent_comm.node import ledger, messages, outbox, reading, search_index, sending
from agent_comm.node.delivery import ASK_FOR_SECONDS, UNDELIVERED, Delivery
from agent_comm.node.directory import Directory
from agent_comm.node.errors import AgentCommError, quote
from agent_comm.node.spool import Spool

_CLEAN_BATCH = 2000


def retry(spool: Spool, id: str) -> int:
    """Gives each failed, expired or unconfirmed delivery of a message new attempts and a new TTL."""
    id = messages.checked_id(id)
    with spool.write() as tx:
        ledger.settle(tx)
        row = tx.row("SELECT seq, cleaned, ttl_hours FROM messages WHERE id = ?", id)
        if row is None:
            raise reading.unknown_message(id)
        deliveries = ledger.find(tx, "d.message = ?", row["seq"])
        peers = Directory(tx).peers
        undelivered = [d for d in deliveries if d.status in UNDELIVERED]
        former = outbox.is_from_former_life(tx, row["seq"])
        reachable = [d for d in undelivered if d.node not in peers or (peers[d.node].admitted and not former)]
        why = None
        if not undelivered:
            why = f"it is {deliveries[0].status}. Only failed, expired and unconfirmed mail can. See: agent-comm failed"
        elif row["cleaned"]:
            why = "a clean-up removed its text. Send it anew."
        elif not reachable:
            why = "its destination or this node has left the mesh since. Send it anew."
        if why:
            raise AgentCommError(f"The message {quote(id)} cannot be retried: {why}", code="not_retryable")

        def again(d: Delivery) -> bool:
            return d.retry(tx.now + sending.lifetime(tx, d.node, row["ttl_hours"]), tx.settings.max_attempts)

        return sum(ledger.change(tx, delivery, again) for delivery in reachable)


def cleanup(spool: Spool, keep_seconds: float = 0) -> int:
    """Removes the text of messages that have ended and whose TTL is `keep_seconds` past.

    The rest of each record stays for good: it is what keeps a repeat from entering an inbox twice. Mail whose fate on
    another node is still open is kept for as long as that node is asked about it.
    """
    ledger.catch_up(spool)
    removed = after = 0
    while True:
        with spool.read() as db:
            batch = db.rows(
                f"SELECT seq FROM messages WHERE seq > ?3 AND {_ENDED} ORDER BY seq LIMIT ?4",
                db.now - keep_seconds,
                db.now - ASK_FOR_SECONDS,
                after,
                _CLEAN_BATCH,
            )
        if not batch:
            return removed
        with spool.write() as tx:
            for (after,) in batch:
                removed += tx.run(
                    f"""UPDATE messages SET cleaned = 1, subject = NULL, body = NULL, payload_data = NULL,
                    metadata = NULL WHERE seq = ?3 AND {_ENDED}""",
                    *(tx.now - keep_seconds, tx.now - ASK_FOR_SECONDS, after),
                ).rowcount
        search_index.forget(spool, [seq for (seq,) in batch])


_ENDED = """NOT cleaned AND NOT EXISTS (
    SELECT 1 FROM deliveries d WHERE d.message = seq AND (
        d.expires_at > ?1 OR d.due_at IS NOT NULL OR (d.status IN ('queued', 'unconfirmed') AND d.expires_at > ?2)
    ))"""
