"""Giving undelivered mail another chance, and clearing away mail that has ended."""

from agent_comm.node import ledger, messages, outbox, reading, search_index, sending
from agent_comm.node.delivery import ASK_FOR_SECONDS, UNDELIVERED, Delivery
from agent_comm.node.directory import Directory
from agent_comm.node.errors import AgentCommError, quote
from agent_comm.node.progress import Progress, unseen
from agent_comm.node.spool import Spool

# A step of clean-up reads at most so many windows of so many messages, and cleans one window or so many bytes.
_WINDOWS = 16
_WINDOW = 500
_BATCH_BYTES = 4 * 1024 * 1024


def retry(spool: Spool, id: str) -> int:
    """Gives each failed, expired or unconfirmed delivery of a message new attempts and a new TTL."""
    id = messages.checked_id(id)
    with spool.write() as tx:
        row = tx.row("SELECT seq, cleaned, ttl_hours FROM messages WHERE id = ?", id)
        if row is None:
            raise reading.unknown_message(id)
        deliveries = ledger.settled(tx, row["seq"])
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


def cleanup(spool: Spool, keep_seconds: float = 0, progress: Progress = unseen) -> int:
    """Removes the text of messages that have ended and whose TTL is `keep_seconds` past.

    The rest of each record stays for good: it is what keeps a repeat from entering an inbox twice. Mail whose fate on
    another node is still open is kept for as long as that node is asked about it.
    """
    ledger.catch_up(spool)
    with spool.read() as db:
        oldest, newest = (db.value(f"SELECT ifnull({end}(seq), 0) FROM messages") for end in ("min", "max"))
    removed = 0
    after: int | None = 0
    while after is not None:
        progress("Cleaning", max(after - oldest, 0), newest - oldest)
        count, after = clean_some(spool, keep_seconds, after, newest + 1)
        removed += count
    return removed


def clean_some(spool: Spool, keep_seconds: float, after: int, before: int) -> tuple[int, int | None]:
    """One short step of `cleanup` between two `seq`s: how many it cleaned, and how far it came, or None at the end."""
    batch: list[int] = []
    reached: int | None = after
    for _ in range(_WINDOWS):
        # A relay's threads share one reader, so each snapshot is short however much old mail there is.
        with spool.read() as db:
            last = db.value("SELECT seq FROM messages WHERE seq > ? ORDER BY seq LIMIT 1 OFFSET ?", after, _WINDOW - 1)
            reached = last if last is not None and last < before else None
            found = db.rows(
                f"SELECT seq, size FROM messages WHERE seq > ?3 AND seq <= ?4 AND {_ENDED} ORDER BY seq",
                *(db.now - keep_seconds, db.now - ASK_FOR_SECONDS, after, reached or before - 1),
            )
        room = _BATCH_BYTES
        for seq, size in found:
            batch.append(seq)
            if (room := room - size) < 0:
                reached = seq
                break
        if batch or reached is None:
            break
        after = reached
    if not batch:
        return 0, reached
    with spool.write() as tx:
        # Setting `seq` makes SQLite delete the row and insert it anew. Only then does it join half-empty pages and free
        # the rest: a row that shrinks in place leaves room that no later message can use.
        removed = sum(
            tx.run(
                f"""UPDATE messages SET seq = seq, cleaned = 1, subject = NULL, body = NULL, payload_data = NULL,
                metadata = NULL WHERE seq = ?3 AND {_ENDED}""",
                *(tx.now - keep_seconds, tx.now - ASK_FOR_SECONDS, seq),
            ).rowcount
            for seq in batch
        )
    search_index.forget(spool, batch)
    return removed, reached


_ENDED = """NOT cleaned AND NOT EXISTS (
    SELECT 1 FROM deliveries d WHERE d.message = seq AND (
        d.expires_at > ?1 OR d.due_at IS NOT NULL OR (d.status IN ('queued', 'unconfirmed') AND d.expires_at > ?2)
    ))"""
