"""Mail that failed, expired or is unconfirmed: listing it, retrying it, and sending it on to another node."""

from collections.abc import Iterator

from agent_comm.crypto.encoding import Json
from agent_comm.node import release
from agent_comm.node.agents import access
from agent_comm.node.agents.directory import LOCAL, AgentRef, Directory, is_url
from agent_comm.node.errors import AgentCommError, quote
from agent_comm.node.mail import cancelling, delays, messages, outbox, pooling, queries, questions, send, status, store
from agent_comm.node.mail.delivery import UNDELIVERED, Delivery, addressed, shown
from agent_comm.node.mail.routing import Destination
from agent_comm.node.spool.database import Row, Snapshot, Spool, Transaction


def retry(spool: Spool, id: str) -> int:
    """Gives each failed, expired or unconfirmed delivery of a message new attempts and a new TTL."""
    id = messages.checked_id(id)
    with spool.write() as tx:
        row = queries.header(tx, id)
        if row is None:
            raise messages.unknown_message(id)
        deliveries = addressed(store.current_deliveries(tx, id))
        directory = Directory(tx)
        undelivered = [d for d in deliveries if d.status in UNDELIVERED]
        obstacles = [obstacle(directory, d) for d in undelivered]
        why = None
        if any(d.is_cancelled for d in deliveries):
            why = "it was cancelled. Send it anew."
        elif deliveries[0].pool:
            why = f"it is a task of a pool on {directory.node_name(deliveries[0].pool)}. Retry it there."
        elif not undelivered:
            only = "Only failed, expired and unconfirmed mail can."
            why = f"it is {shown(deliveries[0].status)}. {only} See: agent-comm failed"
        elif row["cleaned"]:
            why = "a clean-up removed its text. Send it anew."
        elif questions.is_closed(tx, row["seq"]):
            why = "it is a question that has been closed. Ask it anew."
        elif all(obstacles):
            why = obstacles[0]
        if why:
            raise AgentCommError(f"The message {quote(id)} cannot be retried: {why}", code="not_retryable")

        def again(d: Delivery) -> bool:
            seconds = delays.seconds_left(tx, d) + send.lifetime(tx, d.node, row["ttl_hours"])
            return d.retry(tx.now + seconds, tx.settings.max_attempts)

        return sum(store.change(tx, d, again) for d, why in zip(undelivered, obstacles, strict=True) if not why)


def obstacle(directory: Directory, undelivered: Delivery) -> str | None:
    """Why a delivery that `failed` lists cannot be retried now, with the remedy. None if it can."""
    db, peer = directory.db, directory.peers.get(undelivered.node)
    former = peer and outbox.is_from_previous_identity(db, undelivered.message)
    if peer and (former or not peer.admitted):
        why = "its destination or this node has left the mesh since. Send it anew."
        replace = " If another node has taken that one's place, see: agent-comm peers replace --help"
        return why + replace * (not former and undelivered.status == "unconfirmed")
    if not _is_admitted(db, queries.header_by_seq(db, undelivered.message), undelivered):
        return "its recipient's access rules do not take it. See: agent-comm access show"
    return None


def _is_admitted(db: Snapshot, message: Row, delivery: Delivery) -> bool:
    """Whether the recipient's rules take the message now. Another node judges that for itself."""
    is_remote = delivery.node and not is_url(delivery.node)
    sender = AgentRef(message["origin"], message["sender"])
    ids = message["conversation_id"], message["id"]
    return bool(is_remote) or access.admits(db, delivery.agent, sender, message["reply_to"], ids)


def stranded(db: Snapshot, node: str) -> Iterator[Delivery]:
    """The deliveries to a node that is gone of which it never gave the outcome, oldest first."""
    unacked = queries.unacked_for(db, node)
    return (d for d in unacked if d.status == "unconfirmed" and d.pool is None and not d.cancel)


def send_on(tx: Transaction, delivery: Delivery, to: AgentRef, *, expired: bool = False) -> None:
    """Gives a stranded delivery another recipient, or raises why not. With `expired`, an ended TTL starts anew."""
    directory, row = Directory(tx), queries.header_by_seq(tx, delivery.message)
    sender, expires_at, why = AgentRef(LOCAL, delivery.sender), delivery.expires_at, None
    if outbox.is_from_previous_identity(tx, delivery.message):
        why = "This node has left a mesh since. Send it anew."
    elif questions.is_closed(tx, delivery.message):
        why = "It is a question that has been closed."
    elif any((d.node, d.agent) == to for d in queries.deliveries(tx, row["id"])):
        why = f"It was sent to {directory.full_address(*to)} too."
    elif expires_at <= tx.now and not expired:
        why = "Its TTL has ended. To send it all the same, add --expired."
    elif to.node == LOCAL and not access.admits(tx, to.agent, sender, row["reply_to"]):
        why = access.REFUSAL
    if why:
        raise AgentCommError(why, code="not_retryable")
    if row["is_question"]:
        send.check_supported(directory, [Destination(*to)], release.PERSON, "choices")
    if pooling.is_pool(to.agent):
        send.check_supported(directory, [Destination(*to)], release.POOLS, "tasks")
    if delay := delays.seconds_left(tx, delivery):
        send.check_supported(directory, [Destination(*to)], release.DELAYS, "delays")
    if to.node == LOCAL:
        store.check_room(tx, to.agent)
    elif access.is_hidden(tx, sender, to.node):
        raise access.hidden_error(directory, sender, to.node)
    if expires_at <= tx.now:
        expires_at = tx.now + delay + send.lifetime(tx, to.node, row["ttl_hours"])
    outbox.withdraw(tx, delivery.id)
    cancelling.note_sent_on(tx, to.node, delivery.message)
    tx.execute(store.SET_RECIPIENT, *to, delivery.id)
    store.change(tx, delivery, lambda d: d.send_on(*to, expires_at, tx.settings.max_attempts))


def failed(spool: Spool) -> Json:
    """Every undelivered delivery that is still open to `retry`, newest first, with any obstacle to that."""
    store.expire_due(spool)
    with spool.read() as db:
        directory, found = Directory(db), []
        for delivery in queries.undelivered_between(db):
            message = queries.load(directory, delivery)
            report = status.delivery_report(directory, message.id, delivery)
            barred = {"not_retryable": why[0].upper() + why[1:]} if (why := obstacle(directory, delivery)) else {}
            found.append({**report, "from": message.from_agent, "subject": message.subject, **barred})
    return {"count": len(found), "deliveries": found}
