"""The part of a node that is not the home: it asks for moves, and keeps a copy of the log.

A copy only grows, with one exception. If it stops fitting what the home sends, as after a restore, the node fetches
the whole log, and the answer to that very fetch replaces the copy. Its own agents' moves that went missing are then
asked for again. It never offers anyone else's, since it could not prove them.
"""

from typing import Any

from agent_comm.crypto.encoding import Fields, Json, dumps
from agent_comm.crypto.errors import Refused
from agent_comm.node import names, validation
from agent_comm.node.agents.directory import AgentRef, Directory
from agent_comm.node.mesh import events
from agent_comm.node.spool.database import Transaction
from agent_comm.node.team import event_store, notices, permissions
from agent_comm.node.team.event_store import Log
from agent_comm.node.team.events import Event, not_allowed
from agent_comm.node.team.handoff_state import OVER, Handoff

REQUEST = "team.request"
FETCH = "team.fetch"

_FORGET = "DELETE FROM team_requests WHERE log = ? AND id = ?"


def request(tx: Transaction, log: Log[Any], event: Event) -> None:
    last = tx.value("SELECT max(position) FROM team_requests WHERE log = ?", log.id) or 0
    _remember(tx, log, event, max(last, len(log.events)) + 1)
    _ask(tx, log, event)


def _remember(tx: Transaction, log: Log[Any], event: Event, position: int) -> None:
    stored = dumps(event.to_wire(""))
    tx.execute("INSERT OR IGNORE INTO team_requests VALUES (?, ?, ?, NULL, ?)", log.id, event.id, position, stored)


def _ask(tx: Transaction, log: Log[Any], event: Event) -> None:
    item = events.post(tx, log.home, REQUEST, {"log": log.id, "event": event.to_wire(tx.meta("node"))}, stream=log.id)
    tx.execute("UPDATE team_requests SET item_id = ? WHERE log = ? AND id = ?", item, log.id, event.id)


def request_answered(tx: Transaction, outcome: events.Outcome) -> None:
    """A move that was taken stays pending until it comes back in the log."""
    event, log = (
        Event.from_wire(outcome.data["event"], tx.meta("node")),
        event_store.get(tx, outcome.data["log"]),
    )
    if outcome.status != events.DONE and log is not None and tx.execute(_FORGET, log.id, event.id).rowcount:
        home, reason = Directory(tx).node_name(log.home), " ".join((outcome.error or "").split())
        notices.tell(tx, log, event.by.agent, "refused", f"Your {event.move} was refused by {home}: {reason}")


def _fetch(tx: Transaction, log: Log[Any]) -> None:
    log.asked = events.post(tx, log.home, FETCH, {"log": log.id}, stream=log.id)
    tx.execute("UPDATE team_logs SET asked = ? WHERE id = ?", log.asked, log.id)


def take_log(tx: Transaction, origin: str, id: str, raw: Json) -> None:
    data = Fields(raw)
    start, log = data.integer("start", 0), event_store.get(tx, data.text("log"))
    part = [Event.from_wire(raw, tx.meta("node")) for raw in data.values("events")]
    if log is None:
        if start or not part:
            return
        log = _begin(tx, origin, data, part[0])
    elif log.home != origin:
        raise not_allowed("Only its home may send a log.")
    if not start and part and log.events and part[0].id != log.events[0].id:
        raise Refused("The log does not start as it did.")
    fits = start <= len(log.events) and (not start or log.events[start - 1].id == data.text("previous"))
    if log.asked and log.asked == data.text("answers", "") and fits:
        _replace(tx, log, start, part, last=not data.flag("more"))
        return
    fits = fits and all(ours.id == theirs.id for ours, theirs in zip(log.events[start:], part, strict=False))
    # What was queued before a restore may tell of a past that the home no longer has.
    current = tx.value("SELECT epoch FROM peers WHERE id = ?", origin) in (None, data.text("epoch", ""))
    if fits and not log.ended and (current or not log.events):
        _extend(tx, log, part[len(log.events) - start :])
    # A home starts over for a node that was restored, which may still await an answer that it has had and lost.
    awaiting = log.asked and (start or data.text("answers", ""))
    if part and not awaiting and not (fits and current and not log.ended):
        _fetch(tx, log)


def _begin(tx: Transaction, origin: str, data: Fields, first: Event) -> Log[Any]:
    kind = event_store.KINDS.get(data.text("type"))
    if kind is None or first.move != kind.FIRST or first.by.node != origin:
        raise Refused("A log starts with a space or an offer made by one of its home's own agents.")
    permissions.check_start(Directory(tx), first.by, kind.KIND)
    name = "" if kind is Handoff else names.canonical(first.name, "A space's name")
    return event_store.add(tx, kind, validation.label(data.text("log"), "A log's id", 64), origin, name)


def _extend(tx: Transaction, log: Log[Any], part: list[Event]) -> None:
    for event in part:
        asked = not event.by.node and tx.execute(_FORGET, log.id, event.id).rowcount > 0
        # The winner of a race is told too, and so is an agent in whose name the home reports a move unasked.
        raced = isinstance(log.state, Handoff) and event.move == "accept" and len(log.state.candidates) > 1
        notices.record(tx, log, event, tell_actor=raced or not asked)


def _replace(tx: Transaction, log: Log[Any], start: int, part: list[Event], *, last: bool) -> None:
    if not part:
        _end(tx, log, f"Its home, {Directory(tx).node_name(log.home)}, no longer has it, as after a restore.")
        return
    same = start
    while same < min(len(log.events), start + len(part)) and log.events[same].id == part[same - start].id:
        same += 1
    lost = log.events[same:] if last or same < start + len(part) else []
    parties = log.state.parties()
    if lost:
        _rewind(tx, log, same)
    _extend(tx, log, part[same - start :])
    if lost := [event for event in lost if event.id not in {kept.id for kept in part}]:
        directory = Directory(tx)
        undone = ", ".join(f"{event.move} by {directory.full_address(*event.by)}" for event in lost[:20])
        body = f"Its home, {directory.node_name(log.home)}, was restored and has lost: {undone}."
        notices.tell_all(tx, log, parties, "rewound", f"{body} Each node asks for its own agents' moves again.")
    if last:
        tx.execute("UPDATE team_logs SET asked = NULL, ended = NULL WHERE id = ?", log.id)
        queued = "SELECT 1 FROM team_requests r JOIN outbox o USING (item_id) WHERE r.log = ? AND r.id = ?"
        for event in event_store.pending(tx, log):
            if not tx.row(queued, log.id, event.id):
                _ask(tx, log, event)


def _rewind(tx: Transaction, log: Log[Any], length: int) -> None:
    for position, event in enumerate(log.events[length:], length + 1):
        if not event.by.node:
            _remember(tx, log, event, position)
    tx.execute("DELETE FROM team_events WHERE log = ? AND seq > ?", log.id, length)
    tx.execute("DELETE FROM handoff_outcomes WHERE log = ? AND seq > ?", log.id, length)
    del log.events[length:]
    log.state = event_store.replay(type(log.state), log.events)


def _end(tx: Transaction, log: Log[Any], reason: str) -> None:
    """The copy stays, to be read."""
    waiting: list[AgentRef] = [event.by for event in event_store.pending(tx, log)]
    finished = isinstance(log.state, Handoff) and log.state.state in OVER
    if not log.ended and not finished:
        body = f"This {log.state.KIND} has ended, and takes no more moves. {reason}"
        notices.tell_all(tx, log, log.state.parties() + waiting, "ended", body)
    tx.execute("UPDATE team_logs SET ended = ?, asked = NULL WHERE id = ?", reason, log.id)
    tx.execute("DELETE FROM team_requests WHERE log = ?", log.id)


def peer_restored(tx: Transaction, node: str) -> None:
    for log in event_store.every(tx, "home = ?", node):
        _fetch(tx, log)


def peer_gone(tx: Transaction, node: str) -> None:
    for log in event_store.every(tx, "home = ?", node):
        _end(tx, log, f"Its home, {Directory(tx).node_name(node)}, is no longer in a mesh with this node.")
