"""What a recipient does: lease mail, then acknowledge it or give it back."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from agent_comm.crypto.encoding import Json
from agent_comm.node import validation
from agent_comm.node.agents import name_history, registry
from agent_comm.node.agents.directory import Directory
from agent_comm.node.errors import AgentCommError, quote
from agent_comm.node.mail import messages, retention, store
from agent_comm.node.mail.delivery import Delivery
from agent_comm.node.mail.messages import Message
from agent_comm.node.spool import doorbell
from agent_comm.node.spool.database import Snapshot, Spool, Transaction
from agent_comm.node.spool.errors import Busy

READY = "d.node = '' AND d.status = 'queued' AND d.agent = ? AND ifnull(d.available_at, 0) <= ?"
_NEXT = READY + " ORDER BY d.priority DESC, d.place, d.position LIMIT ?"
_OWN = "m.id = ? AND d.node = '' AND d.agent = ?"
# A poll's `remaining` stops here, so that a long inbox is no slower to read than a short one.
MAX_COUNTED = 10_000
ERROR_CHARACTERS = 1000


def bell(spool: Spool, agent: str) -> doorbell.Doorbell:
    return spool.doorbell(_topic(spool, agent))


def _topic(spool: Spool, agent: str) -> str:
    with spool.read() as db:
        return doorbell.inbox(registry.local_name(db, agent))


def has_mail(spool: Spool, agent: str) -> bool:
    """Whether a poll would find something. It leases nothing, but counts as a sign of life."""
    with spool.read() as db:
        name = registry.local_name(db, agent)
        if not (store.is_due(db) or registry.needs_touch(db, name)):
            return _any_ready(db, name)
    while True:
        with spool.write() as tx:
            if _attend(tx, name):
                return _any_ready(tx, name)


def _any_ready(db: Snapshot, name: str) -> bool:
    return db.row(f"SELECT 1 FROM deliveries d WHERE {READY} LIMIT 1", name, db.now) is not None


def _attend(tx: Transaction, name: str) -> bool:
    """Whether every status is now up to date."""
    if registry.needs_touch(tx, name):
        registry.touch(tx, name)
    return store.expire_some(tx)


def count_waiting(spool: Spool, agent: str, *, exactly: bool = False) -> int:
    with spool.read() as db:
        some = f"SELECT 1 FROM deliveries d WHERE {READY} LIMIT {-1 if exactly else MAX_COUNTED}"
        return int(db.value(f"SELECT count(*) FROM ({some})", registry.local_name(db, agent), db.now))


def outcome(spool: Spool, agent: str, shown: list[Json]) -> Json:
    return polled(shown, count_waiting(spool, agent))


def polled(shown: list[Json], remaining: int) -> Json:
    """A poll's result, as tools and `--json` give it."""
    return {"count": len(shown), "messages": shown, "remaining": remaining}


def lease_length(spool: Spool, seconds: float | None) -> float:
    return validation.positive(spool.settings.lease_seconds if seconds is None else seconds, "The lease in seconds")


def poll(
    spool: Spool,
    agent: str,
    limit: int = 10,
    lease_seconds: float | None = None,
    wait: float = 0,
    fits: Callable[[Message], bool] | None = None,
) -> list[Message]:
    """Leases up to `limit` messages, and stops before the first that `fits` turns down."""
    limit, seconds = validation.integer(limit, "The limit", minimum=1), lease_length(spool, lease_seconds)
    wait = validation.number(wait, "The wait in seconds")

    def look() -> list[Message]:
        try:
            with spool.write(blocking=False) as tx:
                taken = _lease(tx, agent, limit, seconds, fits)
        except Busy:
            taken = None
        # An empty inbox is not worth a place in the queue of writers.
        while taken is None and has_mail(spool, agent):
            with spool.write() as tx:
                taken = _lease(tx, agent, limit, seconds, fits)
        return taken or []

    def look_or_tidy() -> list[Message]:
        if not (found := look()):
            retention.step_when_idle(spool)
        return found

    if not wait:
        return look_or_tidy()
    with spool.spare_bells.lend(_topic(spool, agent)) as waiting:
        return waiting.until(look_or_tidy, wait)


def _lease(
    tx: Transaction, agent: str, limit: int, seconds: float, fits: Callable[[Message], bool] | None
) -> list[Message] | None:
    """None while more is due than one transaction settles."""
    name, directory, taken = registry.local_name(tx, agent), Directory(tx), []
    if not _attend(tx, name):
        return None

    def lease(delivery: Delivery) -> bool:
        return delivery.lease(tx.now, seconds)

    if fits is None:
        for delivery, columns in store.find_with(tx, store.MESSAGE_COLUMNS, _NEXT, name, tx.now, limit):
            store.change(tx, delivery, lease)
            taken.append(name_history.marked(tx, name, store.from_columns(directory, delivery, columns)))
        return taken
    # One at a time, since the bodies after the first that does not fit may be many megabytes.
    for delivery in store.find(tx, _NEXT, name, tx.now, limit):
        if not fits(message := name_history.marked(tx, name, store.load(directory, delivery))):
            break
        store.change(tx, delivery, lease)
        taken.append(replace(message, attempt=delivery.attempt))
    return taken


def ack(spool: Spool, agent: str, ids: Iterable[str]) -> None:
    """One commit: if one id is refused, none is acknowledged."""
    with spool.write() as tx:
        name = registry.local_name(tx, agent)
        checked = [messages.checked_id(id) for id in ids]
        found = store.of_messages(tx, "", checked, name)
        for id in checked:
            delivery = found.get((id, name))
            store.change(tx, delivery if delivery and delivery.attempt else _handed(tx, name, id), Delivery.ack)
        # After the acks, so that one that comes a moment late causes no notice.
        _attend(tx, name)


def nack(
    spool: Spool,
    agent: str,
    id: str,
    error: str | None = None,
    attempt: int | None = None,
    delay_seconds: float | None = None,
) -> None:
    event = nacking(error, attempt, delay_seconds)
    with spool.write() as tx:
        name = registry.local_name(tx, agent)
        store.change(tx, _handed(tx, name, id), lambda d: event(d, tx.now))
        _attend(tx, name)


def nacking(error: str | None, attempt: int | None, delay_seconds: float | None) -> Callable[[Delivery, float], bool]:
    """A nack's checked options, as an event that takes the time."""
    reason = validation.text(error, "The error")[:ERROR_CHARACTERS] if error else None
    attempt = None if attempt is None else validation.integer(attempt, "The attempt", minimum=1)
    delay = validation.number(delay_seconds or 0, "The delay in seconds")
    return lambda delivery, now: delivery.nack(now, reason, attempt, delay)


def heartbeat(spool: Spool, agent: str, id: str | None = None) -> None:
    """A sign of life, which also renews the lease on one message."""
    with spool.write() as tx:
        name = registry.heartbeat(tx, agent)
        if not id:
            return
        delivery = _handed(tx, name, id)
        if not store.change(tx, delivery, lambda d: d.renew(tx.now, tx.settings.lease_seconds)):
            raise AgentCommError(
                f"The lease on {quote(id)} has ended, and the message is {delivery.status}. An ack still counts.",
                code="not_leased",
            )


def renew(spool: Spool, agent: str, held: Iterable[Message], seconds: float | None = None) -> list[Message]:
    """Extends those leases that are still the caller's, and returns their messages."""
    length = lease_length(spool, seconds)
    return _each_held(spool, agent, held, lambda d, now, attempt: d.attempt == attempt and d.renew(now, length))


def release(spool: Spool, agent: str, held: Iterable[Message]) -> None:
    """Gives back messages that never reached their reader, at no cost in attempts."""
    _each_held(spool, agent, held, lambda d, now, attempt: d.release(attempt))


def _each_held(
    spool: Spool, agent: str, held: Iterable[Message], event: Callable[[Delivery, float, int], bool]
) -> list[Message]:
    with spool.write() as tx:
        name = registry.local_name(tx, agent)

        def apply(message: Message) -> bool:
            found = store.find(tx, _OWN, message.id, name)
            return any(store.change(tx, delivery, lambda d: event(d, tx.now, message.attempt)) for delivery in found)

        return [message for message in held if apply(message)]


def _handed(db: Snapshot, name: str, id: str) -> Delivery:
    """The agent's delivery of a message that it has been handed at least once."""
    id = messages.checked_id(id)
    deliveries = store.find(db, _OWN, id, name)
    known = bool(deliveries or db.row("SELECT 1 FROM messages WHERE id = ?", id))
    return checked_hold(deliveries, name, id, known=known)


def checked_hold(deliveries: list[Delivery], name: str, id: str, *, known: bool) -> Delivery:
    """`deliveries` are the agent's own of a message, which may be `known` without any."""
    if not deliveries:
        if not known:
            raise store.unknown_message(id)
        raise AgentCommError(
            f"The message {quote(id)} is not in the inbox of {name}. Only its recipient can ack or nack it.",
            code="wrong_agent",
        )
    if not deliveries[0].attempt:
        raise AgentCommError(f"{name} has not been handed the message {quote(id)}. Poll first.", code="not_leased")
    return deliveries[0]
