"""A follower of a log: it sends its agents' commands to the leader, and keeps a copy of the events.

A copy only grows, with one exception. If it stops matching what the leader sends, as after a restore, the follower
fetches the whole log, and the answer to that very fetch replaces the copy. It then sends again those commands of its
own agents that went missing. It never sends anyone else's, since it could not prove them.
"""

from typing import TYPE_CHECKING, Any

from agent_comm.crypto.encoding import dumps
from agent_comm.crypto.errors import Refused
from agent_comm.node import names, validation
from agent_comm.node.agents.directory import LOCAL, Directory
from agent_comm.node.mesh.events import DONE, EventReceipt, PeerNews, post
from agent_comm.node.mesh.store import PEER_EPOCH
from agent_comm.node.spool.database import Transaction
from agent_comm.node.team import notices, permissions, store
from agent_comm.node.team.events import Event, not_allowed
from agent_comm.node.team.handoff_state import FINISHED, Handoff
from agent_comm.node.team.store import Log

if TYPE_CHECKING:
    from agent_comm.node.team import wire

REQUEST = "team.request"
FETCH = "team.fetch"


def request(tx: Transaction, log: Log[Any], command: Event) -> None:
    """Stores a local agent's command as pending, and queues it for the leader."""
    position = max(tx.value(store.LAST_REQUEST_POSITION, log.id) or 0, len(log.events)) + 1
    tx.execute(store.ADD_REQUEST, log.id, command.id, position, dumps(command.to_json()))
    _send_request(tx, log, command)


def _send_request(tx: Transaction, log: Log[Any], command: Event) -> None:
    item = post(tx, log.leader, REQUEST, {"log": log.id, "event": command.to_json(tx.meta("node"))}, stream=log.id)
    tx.execute(store.SET_REQUEST_ITEM, item, log.id, command.id)


def request_answered(tx: Transaction, outcome: EventReceipt) -> None:
    """Tells an agent that its command was refused. An accepted one stays pending until it comes back in the log."""
    command, log = Event.from_json(outcome.data["event"]), store.get(tx, outcome.data["log"])
    if outcome.status != DONE and log is not None and tx.execute(store.DELETE_REQUEST, log.id, command.id).rowcount:
        leader, reason = Directory(tx).node_name(log.leader), " ".join((outcome.error or "").split())
        notices.send(tx, log, command.by.agent, "refused", f"Your {command.action} was refused by {leader}: {reason}")


def _fetch(tx: Transaction, log: Log[Any]) -> None:
    log.fetch_id = post(tx, log.leader, FETCH, {"log": log.id}, stream=log.id)
    tx.execute(store.SET_FETCH, log.fetch_id, log.id)


def receive_log(tx: Transaction, origin: str, id: str, part: "wire.LogPart") -> None:
    """Starts, extends or replaces the copy of a log with a part from its leader, or else fetches the whole log."""
    start, log, events = part.start, store.get(tx, part.log), part.checked_events(tx.meta("node"))
    if log is None:
        if start or not events:
            return
        log = _start_copy(tx, origin, part, events[0])
    elif log.leader != origin:
        raise not_allowed("Only its home may send a log.")
    if not start and events and log.events and events[0].id != log.events[0].id:
        raise Refused("The log does not start as it did.")
    fits = start <= len(log.events) and (not start or log.events[start - 1].id == part.previous)
    if log.fetch_id and log.fetch_id == part.answers and fits:
        _replace(tx, log, start, events, last=not part.more)
        return
    fits = fits and all(ours.id == theirs.id for ours, theirs in zip(log.events[start:], events, strict=False))
    # A part that was queued before the leader was restored may hold events that the leader no longer has.
    current = tx.value(PEER_EPOCH, origin) in (None, part.epoch)
    if fits and not log.ended and (current or not log.events):
        _extend(tx, log, events[len(log.events) - start :])
    # A leader starts over for a restored follower, whose outstanding fetch may have been answered before the restore.
    awaiting = log.fetch_id and (start or part.answers)
    if events and not awaiting and not (fits and current and not log.ended):
        _fetch(tx, log)


def _start_copy(tx: Transaction, origin: str, part: "wire.LogPart", first: Event) -> Log[Any]:
    kind = store.KINDS.get(part.type)
    if kind is None or first.action != kind.FIRST or first.by.node != origin:
        raise Refused("A log starts with a space or an offer made by one of its home's own agents.")
    permissions.check_start(Directory(tx), first.by, kind.KIND)
    name = "" if kind is Handoff else names.canonical(first.name, "A space's name")
    return store.add(tx, kind, validation.label(part.log, "A log's id", 64), origin, name)


def _extend(tx: Transaction, log: Log[Any], events: list[Event]) -> None:
    for event in events:
        requested = event.by.node == LOCAL and tx.execute(store.DELETE_REQUEST, log.id, event.id).rowcount > 0
        # The winner of a race is notified too, and so is an agent that never requested an event made in its name.
        raced = isinstance(log.state, Handoff) and event.action == "accept" and len(log.state.candidates) > 1
        notices.append_and_notify(tx, log, event, notify_actor=raced or not requested)


def _replace(tx: Transaction, log: Log[Any], start: int, events: list[Event], *, last: bool) -> None:
    """Applies one part of the answer to a fetch, cutting the copy at the first event that differs."""
    directory = Directory(tx)
    if not events:
        _end(tx, log, "no longer has it, as after a restore.")
        return
    same = start
    while same < min(len(log.events), start + len(events)) and log.events[same].id == events[same - start].id:
        same += 1
    lost = log.events[same:] if last or same < start + len(events) else []
    agents = log.state.agents()
    if lost:
        _rewind(tx, log, same)
    _extend(tx, log, events[same - start :])
    if lost := [event for event in lost if event.id not in {kept.id for kept in events}]:
        undone = ", ".join(f"{event.action} by {directory.full_address(*event.by)}" for event in lost[:20])
        body = f"Its home, {directory.node_name(log.leader)}, was restored and has lost: {undone}."
        notices.send_all(tx, log, agents, "rewound", f"{body} Each node sends its own agents' commands again.")
    if last:
        tx.execute(store.SET_ENDED, None, log.id)
        for command in store.pending(tx, log):
            if not tx.row(store.REQUEST_IS_QUEUED, log.id, command.id):
                _send_request(tx, log, command)


def _rewind(tx: Transaction, log: Log[Any], length: int) -> None:
    """Cuts the copy to a length. The events of local agents that are cut become pending commands again."""
    for position, event in enumerate(log.events[length:], length + 1):
        if event.by.node == LOCAL:
            tx.execute(store.ADD_REQUEST, log.id, event.id, position, dumps(event.to_json()))
    tx.execute(store.DELETE_EVENTS_AFTER, log.id, length)
    tx.execute(store.DELETE_OUTCOMES_AFTER, log.id, length)
    del log.events[length:]
    log.state = store.replay(type(log.state), log.events)


def _end(tx: Transaction, log: Log[Any], why: str) -> None:
    """Marks a log as ended by what became of its leader, and drops its pending commands. The copy stays readable."""
    reason = f"Its home, {Directory(tx).node_name(log.leader)}, {why}"
    if not log.ended and not (isinstance(log.state, Handoff) and log.state.state in FINISHED):
        body = f"This {log.state.KIND} has ended, and takes no more commands. {reason}"
        waiting = [command.by for command in store.pending(tx, log)]
        notices.send_all(tx, log, log.state.agents() + waiting, "ended", body)
    tx.execute(store.SET_ENDED, reason, log.id)
    tx.execute(store.DELETE_REQUESTS, log.id)


def peer_changed(tx: Transaction, node: str, news: PeerNews) -> None:
    if news == "restored":
        for log in store.led_by(tx, node):
            _fetch(tx, log)
    elif news == "gone":
        for log in store.led_by(tx, node):
            _end(tx, log, "is no longer in a mesh with this node.")
