"""The leader of a log: it checks commands one at a time, appends each as an event, and sends those to the followers."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from agent_comm.crypto.encoding import Json, dumps
from agent_comm.node import names, validation
from agent_comm.node.agents import rate_limits
from agent_comm.node.agents.directory import LOCAL, AgentRef, Directory
from agent_comm.node.errors import AgentCommError
from agent_comm.node.mesh.events import DONE, EventReceipt, PeerNews, post
from agent_comm.node.spool.database import Transaction
from agent_comm.node.team import notices, permissions, store
from agent_comm.node.team.events import DROP, MAX_AGENTS, Event, not_allowed
from agent_comm.node.team.handoff_state import FINISHED
from agent_comm.node.team.space_state import Space
from agent_comm.node.team.store import Log, State

if TYPE_CHECKING:
    from agent_comm.node.team import wire

LOG = "team.log"

# Every use replays a log, so it must stay short. The commands that end something are accepted even then.
MAX_EVENTS = 2000
_ENDINGS = ("leave", "remove", "approve", "cancel")
_PART_CHARACTERS = 64_000


def start(tx: Transaction, kind: type[State], id: str, first: Event) -> Log[State]:
    """Starts a log that this node leads."""
    permissions.check_start(Directory(tx), first.by, kind.KIND)
    log = store.add(tx, kind, id, LOCAL, first.name and names.canonical(first.name))
    _commit(tx, log, first)
    return log


def decide(tx: Transaction, log: Log[Any], command: Event) -> None:
    """Appends a command to the log, or raises the reason for refusing it."""
    directory = Directory(tx)
    event = replace(command, guest=permissions.is_guest(directory, command.by.node))
    log.state.check(event, event.guest, directory.full_address)
    for ref in event.whom:
        if event.action != "remove" and not permissions.is_admitted(directory, ref.node):
            cause = f"The node of {directory.full_address(*ref)} is not in the mesh as {directory.name} knows it."
            raise AgentCommError(f"{cause} See: agent-comm peers", code="unknown_node")
    if len(log.events) >= MAX_EVENTS and event.action not in _ENDINGS:
        cause = f"This {log.state.KIND} has reached its limit of {MAX_EVENTS:,} events."
        raise AgentCommError(f"{cause} Start a new one.", code="limit_exceeded")
    _commit(tx, log, event)
    if event.action == "reopen":
        # `peer_changed` leaves a finished handoff as it is, so the nodes that left meanwhile are dropped now.
        for node in sorted({ref.node for ref in log.state.agents()}):
            if not permissions.is_admitted(directory, node):
                _drop(tx, log, node)


def _commit(tx: Transaction, log: Log[Any], event: Event) -> None:
    """Appends an event and sends it. A node that stops following by this event still gets it, and none after it."""
    before = _followers(tx, log)
    notices.append_and_notify(tx, log, replace(event, time=validation.iso(tx.now)))
    for node in sorted(before | _followers(tx, log)):
        _send_new_events(tx, log, node)


def _followers(tx: Transaction, log: Log[Any]) -> set[str]:
    directory, state = Directory(tx), log.state
    nodes = {ref.node for ref in state.agents()}
    if isinstance(state, Space) and state.open and state.members:
        nodes |= {peer.id for peer in directory.peers.values() if peer.member}
    return {node for node in nodes - {LOCAL} if permissions.is_admitted(directory, node)}


def _send_new_events(tx: Transaction, log: Log[Any], node: str) -> None:
    if (sent := tx.value(store.SENT_COUNT, log.id, node) or 0) < len(log.events):
        _send(tx, log, node, sent, len(log.events))
        tx.execute(store.SET_SENT_COUNT, log.id, node, len(log.events))


def _send(tx: Transaction, log: Log[Any], node: str, start: int, end: int, fetch_id: str | None = None) -> None:
    """Queues a range of a log's events for a follower, in parts of limited size."""
    own_id = tx.meta("node")
    while start < end:
        part: list[Json] = []
        size = 0
        while start + len(part) < end and size < _PART_CHARACTERS:
            part.append(log.events[start + len(part)].to_json(own_id))
            size += len(dumps(part[-1]))
        data = {"log": log.id, "type": log.state.KIND, "epoch": tx.meta("epoch"), "start": start, "events": part}
        if start:
            data["previous"] = log.events[start - 1].id
        start += len(part)
        if fetch_id:
            data |= {"answers": fetch_id, "more": start < end}
        post(tx, node, LOG, data, stream=log.id)


def _own_log(tx: Transaction, id: str) -> Log[Any] | None:
    return log if (log := store.get(tx, id)) and log.leader == LOCAL else None


def receive_request(tx: Transaction, origin: str, id: str, request: "wire.Request") -> None:
    """Decides on the command of a follower's agent. One that is in the log already changes nothing."""
    command, log = request.command(tx.meta("node")), _own_log(tx, request.log)
    if command.by.node != origin or command.by.agent == names.POSTMASTER:
        raise not_allowed("A node may send commands only for its own agents.")
    if log is not None and any((known.id, known.by) == (command.id, command.by) for known in log.events):
        return
    if log is None or not log.state.visible_to(command.by, permissions.is_guest(Directory(tx), origin)):
        raise not_allowed("Its home knows no such space or handoff that this agent has a part in.")
    if any(known.id == command.id for known in log.events):
        raise AgentCommError("Another event has this id.", code="conflict")
    rate_limits.check(tx, *command.by, urgent=False)
    decide(tx, log, command)


def receive_fetch(tx: Transaction, origin: str, id: str, fetch: "wire.Fetch") -> None:
    """Sends a follower again what it was once sent. An outsider gets the same answer as for an unknown log."""
    # The answer says all that the queued parts would, so fetching over and over cannot fill the outbox.
    tx.execute(store.DROP_QUEUED_ITEMS, origin, fetch.log, LOG)
    if (log := _own_log(tx, fetch.log)) and (sent := tx.value(store.SENT_COUNT, log.id, origin)):
        _send(tx, log, origin, 0, sent, id)
    else:
        post(tx, origin, LOG, {"log": fetch.log, "answers": id}, stream=fetch.log)


def log_answered(tx: Transaction, outcome: EventReceipt) -> None:
    """Drops the agents of a node that refused a log: they will never hear of it, and the others must not wait."""
    if outcome.status != DONE and (log := _own_log(tx, outcome.data["log"])):
        _drop(tx, log, outcome.node, f"did not take this {log.state.KIND}: {outcome.error}")


def _drop(tx: Transaction, log: Log[Any], node: str, why: str = "is no longer in the mesh.") -> None:
    if whom := tuple(ref for ref in log.state.agents() if ref.node == node):
        reason = f"{Directory(tx).node_name(node)} {why}"
        _commit(tx, log, Event(DROP, AgentRef(LOCAL, names.POSTMASTER), whom[:MAX_AGENTS], reason))
    tx.execute(store.DELETE_FOLLOWER, log.id, node)


def peer_changed(tx: Transaction, node: str, news: PeerNews) -> None:
    """Drops a node that is gone, sends a restored one its logs again, and sends a new one the open spaces."""
    if news == "gone":
        for log in store.followed_by(tx, node):
            if isinstance(log.state, Space) or log.state.state not in FINISHED:
                _drop(tx, log, node)
    elif news == "restored":
        for log in store.followed_by(tx, node):
            _send(tx, log, node, 0, tx.value(store.SENT_COUNT, log.id, node))
    else:
        for log in store.led_by(tx, LOCAL, Space):
            if node in _followers(tx, log):
                _send_new_events(tx, log, node)
