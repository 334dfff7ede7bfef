"""Cancelling: withdrawing mail that was sent.

The rules:
- Only the node that holds the inbox can tell whether a reader had the message. Until it has answered, the sender's
  delivery keeps its status and says `cancel: requested`, and the cancel travels in the message's place.
- A reader had it if a poll handed it out, or as peeks.py notes. It is told to stop, and is never offered it again.
- The outcome is `uncertain` if a node that had the message has been restored or has left the mesh, since nobody can
  then say who polled. So it is if a person may have read the message in a notification.
- A cancel that overtakes its message is remembered, and the message is dropped when it comes.
- An answer has closed its question, and a handoff's files belong to its command. Neither can be cancelled.
- A task is cancelled once each worker that it was given to has answered. node/pools/ sees to that.
"""

from collections import Counter
from collections.abc import Callable
from itertools import islice
from typing import TypedDict, TypeVar

from agent_comm.node import liveness, release, validation
from agent_comm.node.agents import bridged, persons, profiles, registry
from agent_comm.node.agents.directory import LOCAL, Directory, is_url
from agent_comm.node.errors import AgentCommError, quote
from agent_comm.node.mail import follow_ups, messages, notices, outbox, pooling, queries, routing, status, store
from agent_comm.node.mail.delivery import OPEN, Delivery, Status, addressed, overall
from agent_comm.node.progress import Progress, no_progress
from agent_comm.node.spool import doorbell
from agent_comm.node.spool.database import Row, Snapshot, Spool, Transaction

T = TypeVar("T")

# How long a person or a model is kept waiting for another node's answer
WAIT_SECONDS = 3.0
# A receipt rings no doorbell.
LOOK_SECONDS = 0.1
_TASKS_AT_ONCE = 500
# With a node's id or LOCAL, the key in `meta` for the last message of which that node may not know every reader
_RESTORED = "restored:"
_QUESTION_CANCELLED = "Its asker cancelled it."


class CancelReport(TypedDict):
    success: bool
    message_id: str
    status: Status
    outcome: str
    """`cancelled`, `requested`, `reader_told`, `uncertain` or `too_late`: the least that holds for every recipient."""
    detail: str
    deliveries: list[status.DeliveryReport]


class PoolCancelReport(TypedDict):
    success: bool
    pool: str
    count: int
    outcomes: dict[str, int]


# From the worst for the sender to the best
_OUTCOMES = {
    "too_late": "It is too late for {}, where it has been acknowledged.",
    "unsupported": "It cannot be cancelled for {}.",
    "reader_told": "A reader at {} had it already, and is told to stop. It is not offered again.",
    "uncertain": "It is not offered to {} any more, but may have been read before.",
    "requested": "It is not sent or given out any more, but it is not known yet whether a reader at {} had it.",
    "cancelled": "It is cancelled: no reader at {} had it.",
}
_MAX_NAMED = 5


def cancel(spool: Spool, id: str, agent: str | None = None) -> CancelReport:
    """Cancels a message that `agent` sent, or without one any local agent's. Repeating it is harmless."""
    id = messages.checked_id(id)
    with spool.write() as tx:
        return cancel_within(tx, id, agent)


def cancel_within(tx: Transaction, id: str, agent: str | None) -> CancelReport:
    header, directory = _own_message(tx, id, agent), Directory(tx)
    deliveries = [d for d in addressed(store.current_deliveries(tx, id)) if d.status != "acked"]
    obstacles = {d.id: why for d in deliveries if (why := _obstacle(directory, d))}
    if deliveries and len(obstacles) == len(deliveries):
        raise AgentCommError(f"{quote(id)} cannot be cancelled. {obstacles[deliveries[0].id]}", code="unsupported")
    for delivery in (d for d in deliveries if d.id not in obstacles):
        withdraw(tx, delivery)
    if deliveries:
        close_question(tx, header)
    tx.run_deferred()
    return _report(directory, id, " ".join(dict.fromkeys(obstacles.values())))


def report(spool: Spool, id: str) -> CancelReport:
    """How an earlier cancel stands now."""
    with spool.read() as db:
        return _report(Directory(db), id, "")


def is_open(found: CancelReport) -> bool:
    """Whether a node has yet to answer the cancel."""
    return any(delivery.get("cancel") == "requested" for delivery in found["deliveries"])


def await_outcome(spool: Spool, first: CancelReport, seconds: float) -> CancelReport:
    """The report of a cancel once every node has answered, or after so many seconds."""
    return _await(spool, lambda: report(spool, first["message_id"]), is_open, seconds) if is_open(first) else first


def _await(spool: Spool, look: Callable[[], T], is_pending: Callable[[T], bool], seconds: float) -> T:
    if liveness.relay_is_running(spool.home):
        doorbell.Bell(LOOK_SECONDS).until(lambda: not is_pending(look()), validation.wait_seconds(seconds))
    return look()


def cancel_waiting(
    spool: Spool, pool: str, agent: str | None = None, seconds: float = 0, progress: Progress = no_progress
) -> PoolCancelReport:
    """Cancels the tasks of `agent`, or of every local agent, that no worker is known to hold. They may be delayed."""
    with spool.read() as db:
        target = routing.resolve_pool(Directory(db), routing.normalise(pooling.as_address(pool)))
        address = Directory(db).full_address(target.node, target.agent)
        ids = queries.own_waiting_tasks(db, target.node, target.agent, agent and registry.local_name(db, agent))
    rest = iter(ids)
    for done in range(0, len(ids), _TASKS_AT_ONCE):
        progress("Cancelling", done, len(ids))
        with spool.write() as tx:
            directory = Directory(tx)
            for task in filter(None, (queries.find_delivery(tx, id) for id in islice(rest, _TASKS_AT_ONCE))):
                if not _obstacle(directory, task):
                    withdraw(tx, task)

    def outcomes() -> dict[str, int]:
        with spool.read() as db:
            return dict(Counter(_outcome(task) for id in ids if (task := queries.find_delivery(db, id))))

    found = _await(spool, outcomes, lambda counts: "requested" in counts, seconds)
    return {"success": True, "pool": address, "count": len(ids), "outcomes": found}


def is_possible(directory: Directory, deliveries: list[Delivery]) -> bool:
    """Whether a cancel would stop a message with these deliveries from reaching someone."""
    first = deliveries[0]
    if first.origin or first.notice:
        return False
    is_waiting = any(
        d.status in (*OPEN, "held") and not (d.is_cancelled or _obstacle(directory, d)) for d in deliveries
    )
    return is_waiting and not _why_final(directory, queries.header_by_seq(directory.db, first.message))


def _own_message(db: Snapshot, id: str, agent: str | None) -> Row:
    if (header := queries.header(db, id)) is None:
        if messages.is_handoff_id(id):
            raise AgentCommError(f"{quote(id)} is a handoff, not a message. {_to_end(id)}", code="unknown_message")
        raise messages.unknown_message(id)
    name = None if agent is None else registry.local_name(db, agent)
    if header["origin"] or header["notice"] or name not in (None, header["sender"]):
        sender = Directory(db).full_address(header["origin"], header["sender"])
        raise AgentCommError(f"Only its sender, {sender}, can cancel the message {quote(id)}.", code="wrong_agent")
    if why := _why_final(Directory(db), header):
        raise AgentCommError(f"{quote(id)} cannot be cancelled. {why}", code="not_allowed")
    return header


def _why_final(directory: Directory, header: Row) -> str | None:
    if header["reply_to"] and queries.is_answer(directory.db, header["seq"]):
        return "It is the answer that closed a question. To correct it, write in its conversation."
    handoff = header["conversation_id"]
    if messages.is_handoff_id(handoff) and follow_ups.is_part_of_handoff(queries.load_by_seq(directory, header["seq"])):
        return f"It carries the files of a handoff. {_to_end(handoff)}"
    return None


def _to_end(handoff: str) -> str:
    return f"To end that: agent-comm handoff cancel {handoff} AGENT"


def _obstacle(directory: Directory, d: Delivery) -> str | None:
    if not d.node or d.is_cancelled:
        return None
    if is_url(d.node):
        return f"{d.agent} collects its mail at a relay's URL, from which nothing can be withdrawn."
    node = directory.node_name(d.node)
    if not directory.peers[d.node].admitted or outbox.is_from_previous_identity(directory.db, d.message):
        return f"{node} or this node has left the mesh since it was sent."
    is_able = directory.peers[d.node].supports(release.CANCEL)
    return None if is_able else f"{node} runs a release that cannot withdraw mail. Upgrade it."


def withdraw(tx: Transaction, delivery: Delivery, *, is_done: bool = False) -> None:
    """Cancels one delivery, or asks whoever must. With `is_done`, it is a task that another worker has finished."""
    d = delivery
    if d.is_cancelled or d.status == "acked":
        return
    is_person = not d.node and d.agent in persons.reserved(tx)
    if d.pool is not None and _obstacle(Directory(tx), d):
        store.change(tx, d, lambda d: d.stop("uncertain"))
    elif d.node or pooling.is_pool(d.agent):
        store.change(tx, d, Delivery.request_cancel)
    elif d.attempt:
        if d.may_be_in_use:
            _tell_reader(tx, d, is_done)
        store.change(tx, d, lambda d: d.stop("reader_told"))
    elif may_miss_readers(tx, LOCAL, d.message) or (is_person and d.max_attempts and not d.not_before):
        store.change(tx, d, lambda d: d.stop("uncertain"))
    elif tx.row(queries.WAS_PEEKED, d.id):
        _tell_reader(tx, d, is_done)
        store.change(tx, d, lambda d: d.stop("reader_told"))
    else:
        store.change(tx, d, Delivery.cancel_unread)
    if is_person:
        store.trim_thread(tx, d.agent, d.message)


def _tell_reader(tx: Transaction, d: Delivery, is_done: bool) -> None:
    """A bridge watches the deliveries that it holds, and would take a notice for more work."""
    if bridged.profile(tx, d.agent) in (profiles.BRIDGE, profiles.WORKER):
        tx.ring(doorbell.inbox(d.agent))
    else:
        store.notify(tx, notices.about_cancel(tx, d, is_done=is_done))


def close_question(tx: Transaction, header: Row) -> None:
    """Has a cancelled question refuse answers, unless it has one."""
    if header["is_question"] and not queries.closed_question(tx, header["seq"]):
        tx.execute(store.CLOSE_QUESTION, header["seq"], None, _QUESTION_CANCELLED)


def note_restored(tx: Transaction, node: str) -> None:
    tx.set_meta(_RESTORED + node, str(tx.rows(store.SEQ_RANGE)[0][1]))


def note_sent_on(tx: Transaction, node: str, message: int) -> None:
    """A node that gets a message in place of a lost one cannot know who read it there."""
    if not may_miss_readers(tx, node, message):
        tx.set_meta(_RESTORED + node, str(message))


def may_miss_readers(db: Snapshot, node: str, message: int) -> bool:
    """Whether a message may have had a reader that this node, a peer or LOCAL, does not know of."""
    return message <= int(db.meta(_RESTORED + node) or 0)


def _outcome(d: Delivery) -> str:
    return "too_late" if d.status == "acked" else d.cancel or ("cancelled" if d.is_cancelled else "unsupported")


def _report(directory: Directory, id: str, obstacles: str) -> CancelReport:
    deliveries = addressed(queries.deliveries(directory.db, id))
    who = {word: [directory.address(d.node, d.agent) for d in deliveries if _outcome(d) == word] for word in _OUTCOMES}
    sentences = [_OUTCOMES[word].format(_listed(addresses)) for word, addresses in who.items() if addresses]
    return {
        "success": True,
        "message_id": id,
        "status": overall(d.status for d in deliveries),
        "outcome": next(word for word, addresses in who.items() if addresses),
        "detail": " ".join(filter(None, (*sentences, obstacles))),
        "deliveries": [status.delivery_report(directory, id, d) for d in deliveries],
    }


def _listed(addresses: list[str]) -> str:
    more = f" and {len(addresses) - _MAX_NAMED:,} more" if len(addresses) > _MAX_NAMED else ""
    return ", ".join(addresses[:_MAX_NAMED]) + more
