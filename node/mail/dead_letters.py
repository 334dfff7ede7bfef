"""Mail that failed, expired or is unconfirmed: listing it, and retrying it."""

from agent_comm.crypto.encoding import Json
from agent_comm.node.agents.directory import Directory
from agent_comm.node.errors import AgentCommError, quote
from agent_comm.node.mail import messages, outbox, queries, send, status, store
from agent_comm.node.mail.delivery import UNDELIVERED, Delivery
from agent_comm.node.spool.database import Spool


def retry(spool: Spool, id: str) -> int:
    """Gives each failed, expired or unconfirmed delivery of a message new attempts and a new TTL."""
    id = messages.checked_id(id)
    with spool.write() as tx:
        row = queries.header(tx, id)
        if row is None:
            raise messages.unknown_message(id)
        deliveries = store.current_deliveries(tx, id)
        peers = Directory(tx).peers
        undelivered = [d for d in deliveries if d.status in UNDELIVERED]
        former = outbox.is_from_previous_identity(tx, row["seq"])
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
            return d.retry(tx.now + send.lifetime(tx, d.node, row["ttl_hours"]), tx.settings.max_attempts)

        return sum(store.change(tx, delivery, again) for delivery in reachable)


def failed(spool: Spool) -> Json:
    """Every delivery that `retry` could act on, newest first."""
    store.expire_due(spool)
    with spool.read() as db:
        directory, found = Directory(db), []
        for delivery in queries.undelivered_between(db):
            message = queries.load(directory, delivery)
            report = status.delivery_report(directory, message.id, delivery)
            found.append({**report, "from": message.from_agent, "subject": message.subject})
    return {"count": len(found), "deliveries": found}
