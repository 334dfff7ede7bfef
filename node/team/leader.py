"""The home's part: it takes moves one at a time, checks each, and sends the log to the nodes that may read it."""

from dataclasses import replace
from typing import Any

from agent_comm.crypto.encoding import Fields, Json, dumps
from agent_comm.node import names, validation
from agent_comm.node.agents import rate_limits
from agent_comm.node.agents.directory import AgentRef, Directory
from agent_comm.node.errors import AgentCommError
from agent_comm.node.mesh import events
from agent_comm.node.spool.database import Transaction
from agent_comm.node.team import event_store, notices, permissions
from agent_comm.node.team import events as team_events
from agent_comm.node.team.event_store import Log, State
from agent_comm.node.team.events import DROP, MAX_NAMED, Event, not_allowed
from agent_comm.node.team.handoff_state import OVER
from agent_comm.node.team.space_state import Space

LOG = "team.log"

# Every use replays a log, so it must stay short. The moves that end something are always taken.
MAX_EVENTS = 2000
_ENDINGS = ("leave", "remove", "approve", "cancel")
_PART_CHARACTERS = 64_000


def start(tx: Transaction, kind: type[State], prefix: str, first: Event) -> Log[State]:
    permissions.check_start(Directory(tx), first.by, kind.KIND)
    log = event_store.add(tx, kind, team_events.new_id(prefix), "", first.name and names.canonical(first.name))
    _commit(tx, log, first)
    return log


def decide(tx: Transaction, log: Log[Any], event: Event) -> None:
    directory = Directory(tx)
    event = replace(event, guest=event_store.is_guest(directory, event.by.node))
    log.state.check(event, event.guest, event_store.full(directory))
    for party in event.whom:
        if event.move != "remove" and not event_store.is_admitted(directory, party.node):
            raise AgentCommError(
                f"The node of {directory.full_address(*party)} is not in the mesh as {directory.name} knows it. See: "
                "agent-comm peers",
                code="unknown_node",
            )
    if len(log.events) >= MAX_EVENTS and event.move not in _ENDINGS:
        raise AgentCommError(
            f"This {log.state.KIND} has reached its limit of {MAX_EVENTS:,} events. Start a new one.",
            code="limit_exceeded",
        )
    _commit(tx, log, event)
    if event.move == "reopen":
        # A finished handoff is left as it was when a node goes.
        for node in sorted({party.node for party in log.state.parties()}):
            if not event_store.is_admitted(directory, node):
                _drop_gone(tx, log, node)


def _commit(tx: Transaction, log: Log[Any], event: Event) -> None:
    """A node that loses its place by an event is still sent that event, and none after it."""
    before = _readers(tx, log)
    notices.record(tx, log, replace(event, time=validation.iso(tx.now)))
    for node in sorted(before | _readers(tx, log)):
        _bring_up_to_date(tx, log, node)


def _readers(tx: Transaction, log: Log[Any]) -> set[str]:
    directory, state = Directory(tx), log.state
    nodes = {party.node for party in state.parties()}
    if isinstance(state, Space) and state.open and state.members:
        nodes |= {peer.id for peer in directory.peers.values() if peer.member}
    return {node for node in nodes if node and event_store.is_admitted(directory, node)}


def _sent(tx: Transaction, id: str, node: str) -> int:
    return tx.value("SELECT sent FROM team_readers WHERE log = ? AND node = ?", id, node) or 0


def _bring_up_to_date(tx: Transaction, log: Log[Any], node: str) -> None:
    if (sent := _sent(tx, log.id, node)) < len(log.events):
        _send(tx, log, node, sent, len(log.events))
        tx.execute("INSERT OR REPLACE INTO team_readers VALUES (?, ?, ?)", log.id, node, len(log.events))


def _send(tx: Transaction, log: Log[Any], node: str, start: int, end: int, answers: str | None = None) -> None:
    me = tx.meta("node")
    while start < end:
        part: list[Json] = []
        size = 0
        while start + len(part) < end and size < _PART_CHARACTERS:
            part.append(log.events[start + len(part)].to_wire(me))
            size += len(dumps(part[-1]))
        data = {"log": log.id, "type": log.state.KIND, "epoch": tx.meta("epoch"), "start": start, "events": part}
        if start:
            data["previous"] = log.events[start - 1].id
        start += len(part)
        if answers:
            data |= {"answers": answers, "more": start < end}
        events.post(tx, node, LOG, data, stream=log.id)


def _own(tx: Transaction, id: str) -> Log[Any] | None:
    return next(iter(event_store.every(tx, "id = ? AND home = ''", id)), None)


def take_request(tx: Transaction, origin: str, id: str, raw: Json) -> None:
    data = Fields(raw)
    event, log = Event.from_wire(data.object("event").raw, tx.meta("node")), _own(tx, data.text("log"))
    if event.by.node != origin or event.by.agent == names.POSTMASTER:
        raise not_allowed("A node may make moves only for its own agents.")
    if log is not None and any((known.id, known.by) == (event.id, event.by) for known in log.events):
        return
    if log is None or not log.state.visible_to(event.by, event_store.is_guest(Directory(tx), origin)):
        raise not_allowed("Its home knows no such space or handoff that this agent has a part in.")
    if any(known.id == event.id for known in log.events):
        raise AgentCommError("Another move has this id.", code="conflict")
    rate_limits.check(tx, *event.by, urgent=False)
    decide(tx, log, event)


def take_fetch(tx: Transaction, origin: str, id: str, raw: Json) -> None:
    """A node gets again what it was once sent. An outsider gets the same answer as for a log that does not exist."""
    data = Fields(raw)
    wanted = data.text("log", maximum=64)
    # The answer says all that these would, so asking over and over cannot fill the outbox.
    tx.execute("DELETE FROM outbox WHERE node = ? AND stream = ? AND kind = ?", origin, wanted, LOG)
    if (log := _own(tx, wanted)) and (sent := _sent(tx, wanted, origin)):
        _send(tx, log, origin, 0, sent, id)
    else:
        events.post(tx, origin, LOG, {"log": wanted, "answers": id}, stream=wanted)


def log_answered(tx: Transaction, outcome: events.Outcome) -> None:
    """If a node will not take a log, its agents would never hear of it, and those who wait for them must know."""
    if outcome.status != events.DONE and (log := _own(tx, outcome.data["log"])):
        reason = f"{Directory(tx).node_name(outcome.node)} did not take this {log.state.KIND}: {outcome.error}"
        _drop(tx, log, outcome.node, reason)


def _drop(tx: Transaction, log: Log[Any], node: str, reason: str) -> None:
    if whom := tuple(party for party in log.state.parties() if party.node == node):
        _commit(tx, log, Event(DROP, AgentRef("", names.POSTMASTER), whom[:MAX_NAMED], reason))
    tx.execute("DELETE FROM team_readers WHERE log = ? AND node = ?", log.id, node)


def _read_by(tx: Transaction, node: str) -> list[Log[Any]]:
    return event_store.every(tx, "id IN (SELECT log FROM team_readers WHERE node = ?)", node)


def peer_met(tx: Transaction, node: str) -> None:
    """A node that is new to the mesh learns of the open spaces."""
    for log in event_store.find(tx, Space, "home = ''"):
        if node in _readers(tx, log):
            _bring_up_to_date(tx, log, node)


def peer_restored(tx: Transaction, node: str) -> None:
    for log in _read_by(tx, node):
        _send(tx, log, node, 0, _sent(tx, log.id, node))


def peer_gone(tx: Transaction, node: str) -> None:
    for log in _read_by(tx, node):
        if isinstance(log.state, Space) or log.state.state not in OVER:
            _drop_gone(tx, log, node)


def _drop_gone(tx: Transaction, log: Log[Any], node: str) -> None:
    _drop(tx, log, node, f"{Directory(tx).node_name(node)} is no longer in the mesh.")
