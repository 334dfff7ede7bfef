"""Applying a cancel from another node. node/mail/cancelling.py has the rules."""

from agent_comm.node.agents.directory import LOCAL, canonical_name
from agent_comm.node.federation import store
from agent_comm.node.federation.items import CancelItem, MessageItem
from agent_comm.node.mail import cancelling, outbox, pooling, queries
from agent_comm.node.mail.store import change, next_revision
from agent_comm.node.settings import DAY
from agent_comm.node.spool.database import Transaction


def _key(id: str, agent: str) -> str:
    """The id under which a cancel without a message is kept among the handled events."""
    return f"cancel {agent} {id}"


def apply(tx: Transaction, origin: str, item: CancelItem) -> None:
    agent = canonical_name(tx, LOCAL, pooling.inbox_name(item.to))
    found = [d for d in queries.deliveries_from(tx, origin, item.id, agent) if not d.node]
    if not found:
        # No copy of the message is held on the way for longer than this.
        drop_at = tx.now + (tx.settings.limits.remote_ttl_days + 1) * DAY
        tx.execute(store.NOTE_CANCELLED, origin, _key(item.id, agent), drop_at)
        if tx.execute(store.STOP_WAITING, origin, item.id, agent).rowcount:
            tx.execute(store.END_UNAWAITED, origin)
        _confirm(tx, origin, item)
        return
    delivery = found[0]
    change(tx, delivery, lambda d: d.repeated(item.generation, d.expires_at, 0, is_over=True))
    if delivery.status != "acked":
        cancelling.withdraw(tx, delivery, is_done=item.done and delivery.pool is not None)
        cancelling.close_question(tx, queries.header_by_seq(tx, delivery.message))
    outbox.queue(tx, origin, outbox.RECEIPT, delivery.id)


def drops(tx: Transaction, origin: str, message: MessageItem, agent: str) -> bool:
    """Whether a message's cancel has come before it. If so, the message gets the same receipt."""
    found = tx.execute_uncached(store.HANDLED_EVENT, (origin, _key(message.id, agent))).fetchone()
    if is_cancelled := found is not None:
        _confirm(tx, origin, message)
    return is_cancelled


def _confirm(tx: Transaction, origin: str, item: CancelItem | MessageItem) -> None:
    about = {"id": item.id, "to": item.to, "generation": item.generation, "revision": next_revision(tx, 0)}
    outbox.queue_receipt(tx, origin, {**about, "status": "cancelled", "max_attempts": 0})
