"""What a recipient does: lease mail, then acknowledge it or give it back."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import islice

from agent_comm.node import times, validation
from agent_comm.node.agents import capabilities, registry
from agent_comm.node.agents.directory import LOCAL, Directory
from agent_comm.node.errors import AgentCommError, quote
from agent_comm.node.mail import earlier_sessions, messages, pooling, queries, retention, store
from agent_comm.node.mail.delivery import Delivery
from agent_comm.node.mail.messages import Message
from agent_comm.node.mail.pulse import Pulse
from agent_comm.node.mail.queries import Among
from agent_comm.node.spool import doorbell
from agent_comm.node.spool.database import Snapshot, Spool, Transaction
from agent_comm.node.spool.errors import Busy

# A poll's `remaining` stops here, so that a long inbox is no slower to read than a short one.
MAX_COUNTED = 10_000
ERROR_CHARACTERS = 1000
# A poll looks for notices to fold among this many messages. It holds the write lock meanwhile.
MAX_FOLDED = 500

# What a reader is shown, each with the deliveries that it stands for. It has the id of the last of those.
Shown = Iterator[tuple[Message, list[Delivery]]]
Fold = Callable[[Directory, list[Delivery]], Shown]


def bell(spool: Spool, agent: str) -> doorbell.Doorbell:
    """A doorbell that rings when mail enters the agent's inbox."""
    with spool.read() as db:
        return spool.doorbell(doorbell.inbox(registry.local_name(db, agent)))


def has_mail(spool: Spool, agent: str, among: Among | None = None) -> bool:
    """Whether a poll would find something. It leases nothing, but counts as a sign of life."""
    with spool.read() as db:
        name = registry.local_name(db, agent)
        if not (queries.is_due(db) or registry.needs_touch(db, name) or _pools_await(db, name)):
            return queries.count_ready(db, name, 1, among) > 0
    while True:
        with spool.write() as tx:
            if _bring_up_to_date(tx, name):
                return queries.count_ready(tx, name, 1, among) > 0


def _pools_await(db: Snapshot, name: str) -> bool:
    return capabilities.has_any(db, name) and pooling.rules().awaits(db, name)


def take_tasks(spool: Spool, agent: str) -> None:
    """Has this node's pools give out what they can, for a window that waits to be woken while no relay runs."""
    with spool.read() as db:
        if not (queries.tasks_wait(db) and capabilities.has_any(db, registry.local_name(db, agent))):
            return
    pooling.rules().give_out_if_due(spool)


def _bring_up_to_date(tx: Transaction, name: str) -> bool:
    """Notes the agent as seen, ends what has run out, and gives out tasks. False if some are left to end."""
    if registry.needs_touch(tx, name):
        registry.touch(tx, name)
    if (is_done := store.expire_some(tx)) and capabilities.has_any(tx, name):
        pooling.rules().polled(tx, name)
    return is_done


def count_waiting(spool: Spool, agent: str, *, exactly: bool = False, among: Among | None = None) -> int:
    with spool.read() as db:
        return queries.count_ready(db, registry.local_name(db, agent), -1 if exactly else MAX_COUNTED, among)


def lease_length(spool: Spool, seconds: float | None) -> float:
    return validation.positive(spool.settings.lease_seconds if seconds is None else seconds, "The lease in seconds")


def poll(
    spool: Spool,
    agent: str,
    limit: int = 10,
    lease_seconds: float | None = None,
    fits: Callable[[Message], bool] | None = None,
    among: Among | None = None,
    pulse: Pulse | None = None,
    fold: Fold | None = None,
) -> list[Message]:
    """Leases up to `limit` messages, and stops before the first that `fits` turns down. It does not wait for mail.

    A process that stays while it works on them passes its `pulse`. What `fold` makes one message counts as one.
    """
    limit, seconds = validation.integer(limit, "The limit", minimum=1), lease_length(spool, lease_seconds)
    try:
        with spool.write(blocking=False) as tx:
            taken = _lease(tx, agent, limit, seconds, fits, among, pulse, fold)
    except Busy:
        taken = None
    # Wait for the write lock only if there is something to lease.
    while taken is None and has_mail(spool, agent, among):
        with spool.write() as tx:
            taken = _lease(tx, agent, limit, seconds, fits, among, pulse, fold)
    if not taken:
        retention.step_when_idle(spool)
    return taken or []


def _lease(
    tx: Transaction,
    agent: str,
    limit: int,
    seconds: float,
    fits: Callable[[Message], bool] | None,
    among: Among | None,
    pulse: Pulse | None,
    fold: Fold | None,
) -> list[Message] | None:
    """The leased messages, or None if more leases and TTLs have run out than one transaction ends."""
    name, directory, taken = registry.local_name(tx, agent), Directory(tx), []
    if not _bring_up_to_date(tx, name):
        return None

    def event(delivery: Delivery) -> bool:
        return lease(delivery, tx.now, seconds, pulse)

    if fits is None and among is None and fold is None:
        for delivery, columns in queries.ready_with_columns(tx, name, limit):
            store.change(tx, delivery, event)
            taken.append(earlier_sessions.mark(tx, name, queries.from_columns(directory, delivery, columns)))
        return taken
    # One at a time, since the bodies after the first that does not fit may be many megabytes.
    ready = queries.ready(tx, name, limit, among)
    shown: Shown = ((queries.load(directory, delivery), [delivery]) for delivery in ready)
    if fold and any(delivery.notice for delivery in ready):
        shown = fold(directory, queries.ready(tx, name, max(limit, MAX_FOLDED), among))
    for message, deliveries in islice(shown, limit):
        message = earlier_sessions.mark(tx, name, message)
        if fits and not fits(message):
            break
        for each in deliveries:
            store.change(tx, each, event)
        taken.append(replace(message, attempt=deliveries[-1].attempt))
    return taken


def lease(delivery: Delivery, now: float, seconds: float, pulse: Pulse | None) -> bool:
    """The event by which a reader takes a delivery."""
    is_leased = delivery.lease(now, seconds)
    if pulse and delivery.pool is not None:
        pulse.begin(now, delivery)
    return is_leased


def should_stop(spool: Spool, agent: str, id: str) -> bool:
    """Whether a polled message was cancelled, or finished by another worker. It only reads."""
    with spool.read() as db:
        return _polled(db, registry.local_name(db, agent), id).cancel is not None


def ack(spool: Spool, agent: str, ids: Iterable[str]) -> None:
    """Acknowledges messages in one commit: if one id is refused, none is acknowledged."""
    with spool.write() as tx:
        acknowledge(tx, registry.local_name(tx, agent), ids)


def acknowledge(tx: Transaction, name: str, ids: Iterable[str]) -> None:
    """As `ack`, inside the caller's transaction."""
    checked = [messages.checked_id(id) for id in ids]
    found = queries.of_messages(tx, LOCAL, checked, name)
    for id in checked:
        delivery = found.get((id, name))
        store.change(tx, delivery if delivery and delivery.attempt else _polled(tx, name, id), Delivery.ack)
        if delivery and delivery.notice:
            _end_stopped_lease(tx, name, delivery)
    # After the acks, so that one that comes a moment late causes no notice.
    _bring_up_to_date(tx, name)


def _end_stopped_lease(tx: Transaction, name: str, notice: Delivery) -> None:
    """A reader that acknowledges the notice to stop has stopped, so its slot is free for another task."""
    about = queries.header_by_seq(tx, notice.message)["reply_to"]
    if about and (stopped := queries.inbox_delivery(tx, about, name)) and stopped.cancel:
        store.change(tx, stopped, lambda d: d.end_lease(tx.now))


def mark_read(spool: Spool, agent: str, ids: Iterable[str]) -> int:
    """Acknowledges an agent's waiting mail that the node's owner has read for it, and returns how much that was."""
    with spool.write() as tx:
        name = registry.local_name(tx, agent)
        found = queries.of_messages(tx, LOCAL, [messages.checked_id(id) for id in ids], name)
        return sum(store.change(tx, d, Delivery.read) for d in found.values() if d.status != "leased")


def nack(
    spool: Spool,
    agent: str,
    id: str,
    error: str | None = None,
    attempt: int | None = None,
    delay_seconds: float | None = None,
    folded: Iterable[str] = (),
) -> str | None:
    """Gives a message back, with the notices that were `folded` into it. Returns a warning if it cannot come again."""
    event, at_any_attempt = nack_event(error, attempt, delay_seconds), nack_event(error, None, delay_seconds)
    with spool.write() as tx:
        name = registry.local_name(tx, agent)
        delivery, warning = _polled(tx, name, id), None
        if store.change(tx, delivery, lambda d: event(d, tx.now)):
            warning = nack_warning(delivery, _ttl_end(tx, delivery), tx.now, delay_seconds)
            for other in folded:
                store.change(tx, _polled(tx, name, other), lambda d: at_any_attempt(d, tx.now))
        _bring_up_to_date(tx, name)
    return warning


def _ttl_end(db: Snapshot, delivery: Delivery) -> float:
    """When a message's TTL ends. An assignment from this node's own pool has only the time in which to poll it."""
    if delivery.pool != LOCAL:
        return delivery.expires_at
    tasks = (d for d in queries.deliveries_by_seq(db, delivery.message) if pooling.is_pool(d.agent))
    return next(tasks, delivery).expires_at


def nack_warning(nacked: Delivery, expires_at: float, now: float, delay_seconds: float | None) -> str | None:
    """Says why a message that was just given back will not be offered again after the delay."""
    delay, left = float(delay_seconds or 0), expires_at - now
    if nacked.cancel:
        return None
    if nacked.status == "failed":
        return "That was its last attempt, so it has failed and will not come again." if delay else None
    if left <= 0:
        return "Its TTL is over, so it has expired and will not come again."
    if delay >= left:
        return (
            f"Its TTL ends in {times.span(left)}, before the delay of {times.span(delay)} does, so it will expire and "
            "not come again. If you still mean to deal with it, tell its sender."
        )
    return None


def nack_event(
    error: str | None, attempt: int | None, delay_seconds: float | None
) -> Callable[[Delivery, float], bool]:
    """Checks a nack's options, and returns the event to apply to a delivery at a given time."""
    reason = validation.content(error, "The error")[:ERROR_CHARACTERS] if error else None
    attempt = None if attempt is None else validation.integer(attempt, "The attempt", minimum=1)
    delay = validation.number(delay_seconds or 0, "The delay in seconds")
    return lambda delivery, now: delivery.nack(now, reason, attempt, delay)


def heartbeat(spool: Spool, agent: str, id: str | None = None) -> None:
    """Notes the agent as seen, and renews its lease on one message."""
    with spool.write() as tx:
        name = registry.heartbeat(tx, agent)
        if id:
            store.change(tx, _polled(tx, name, id), lambda d: renew_or_raise(tx, d, id))


def renew_or_raise(db: Snapshot, delivery: Delivery, id: str) -> bool:
    if not delivery.renew(db.now, db.settings.lease_seconds):
        cause = f"The lease on {quote(id)} has ended, and the message is {delivery.status}. An ack still counts."
        raise AgentCommError(cause, code="not_leased")
    return True


def renew(spool: Spool, agent: str, held: Iterable[Message], seconds: float | None = None) -> list[Message]:
    """Extends those leases that are still the caller's and still wanted, and returns their messages."""
    length = lease_length(spool, seconds)

    def event(d: Delivery, now: float, attempt: int) -> bool:
        return d.attempt == attempt and not d.cancel and d.renew(now, length)

    return _each_held(spool, agent, held, event)


def release(spool: Spool, agent: str, held: Iterable[Message], why: str | None = None) -> None:
    """Gives back messages that never reached their reader, at no cost in attempts. Their senders can read `why`."""
    _each_held(spool, agent, held, lambda d, now, attempt: d.release(attempt, why and why[:ERROR_CHARACTERS]))


def _each_held(
    spool: Spool, agent: str, held: Iterable[Message], event: Callable[[Delivery, float, int], bool]
) -> list[Message]:
    with spool.write() as tx:
        name = registry.local_name(tx, agent)

        def apply(message: Message) -> bool:
            found = queries.inbox_delivery(tx, message.id, name)
            return found is not None and store.change(tx, found, lambda d: event(d, tx.now, message.attempt))

        return [message for message in held if apply(message)]


def _polled(db: Snapshot, name: str, id: str) -> Delivery:
    id = messages.checked_id(id)
    return check_polled(queries.inbox_delivery(db, id, name), name, id, known=queries.header(db, id) is not None)


def check_polled(delivery: Delivery | None, name: str, id: str, *, known: bool) -> Delivery:
    """Returns an agent's delivery if it has been polled at least once. `known` is whether the message exists at all."""
    if delivery is None:
        if not known:
            raise messages.unknown_message(id)
        cause = f"The message {quote(id)} is not in the inbox of {name}. Only its recipient can ack or nack it."
        raise AgentCommError(cause, code="wrong_agent")
    if not delivery.attempt:
        raise AgentCommError(f"{name} has not been handed the message {quote(id)}. Poll first.", code="not_leased")
    return delivery
