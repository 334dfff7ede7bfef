"""The leader of a log: it checks commands one at a time, appends each as an event, and sends those to the followers."""

import contextlib
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from agent_comm.node import names, validation
from agent_comm.node.agents import rate_limits
from agent_comm.node.agents.directory import LOCAL, Directory
from agent_comm.node.errors import AgentCommError
from agent_comm.node.mesh.events import DONE, EventReceipt, PeerNews, post
from agent_comm.node.spool.database import Transaction
from agent_comm.node.team import context, notices, permissions, screening, store, transfer
from agent_comm.node.team.events import DROP, LEAD, MAX_AGENTS, NODE_ACTIONS, REPLACE, Event, node_ref, not_allowed
from agent_comm.node.team.space_state import Space
from agent_comm.node.team.store import Log, State
from agent_comm.node.team.transfer import LOG

if TYPE_CHECKING:
    from agent_comm.node.team import wire

# Every use replays a log, so it must stay short. The commands that end something are accepted even then.
MAX_EVENTS = 2000
_ENDINGS = ("leave", "remove", "approve", "cancel", LEAD)


def start(tx: Transaction, kind: type[State], id: str, first: Event) -> Log[State]:
    """Starts a log that this node leads."""
    permissions.check_start(Directory(tx), first.by, kind.KIND)
    log = store.add(tx, kind, id, LOCAL, first.name and names.canonical(first.name))
    permissions.check_deadline(Directory(tx), log, first)
    screening.check_command(Directory(tx), log, first)
    _commit(tx, log, first)
    _turn_down_withheld(tx, log)
    return log


def decide(tx: Transaction, log: Log[Any], command: Event, *, was_pending: bool = False) -> None:
    """Appends a command to the log, or raises the reason for refusing it."""
    directory = Directory(tx)
    guest = permissions.is_guest(directory, command.by.node)
    event = replace(command, guest=guest, person="" if guest and command.by.node else command.person)
    permissions.check_command(directory, log, event)
    for ref in event.whom:
        if event.action not in ("remove", REPLACE) and not permissions.is_admitted(directory, ref.node):
            cause = f"The node of {directory.full_address(*ref)} is not in the mesh as {directory.name} knows it."
            raise AgentCommError(f"{cause} See: agent-comm peers", code="unknown_node")
    if len(log.events) >= MAX_EVENTS and event.action not in _ENDINGS:
        cause = f"This {log.state.KIND} has reached its limit of {MAX_EVENTS:,} events."
        raise AgentCommError(f"{cause} Start a new one.", code="limit_exceeded")
    if event.action == LEAD:
        _hand_over(tx, log, event)
        return
    _commit(tx, log, event, was_pending=was_pending)
    if event.action == "reopen":
        # `peer_changed` leaves a finished handoff as it is, so the nodes that left meanwhile are dropped now.
        _drop_gone(tx, log)
    if event.whom or event.action == "reopen":
        _turn_down_withheld(tx, log)


def _turn_down_withheld(tx: Transaction, log: Log[Any]) -> None:
    for command in screening.refusals(tx, log, log.state):
        # In a log that is full, the offer stays withheld and unanswered.
        with contextlib.suppress(AgentCommError):
            decide(tx, log, command)


def _hand_over(tx: Transaction, log: Log[Any], event: Event) -> None:
    """Stops leading. Only the new leader is told, so that no follower turns to a node that does not lead yet."""
    node = event.by.node
    notices.append(tx, log, replace(event, time=validation.iso(tx.now)))
    _send_new_events(tx, log, node)
    context.hand_over(tx, log, node)
    store.set_leader(tx, log, node, log.term + 1)
    transfer.send_claim(tx, log, node)


def resume(tx: Transaction, log: Log[Any]) -> None:
    """Carries on with a log that this node has begun to lead or has rewritten. Every follower is sent all of it."""
    for node in sorted(_followers(tx, log)):
        tx.execute(store.DROP_QUEUED_ITEMS, node, log.id, LOG)
        tx.execute(store.DELETE_FOLLOWER, log.id, node)
        _send_new_events(tx, log, node)
    context.take_over(tx, log)
    if not log.is_finished:
        _drop_gone(tx, log)
    waiting = store.pending(tx, log)
    tx.execute(store.DELETE_REQUESTS, log.id)
    for command in waiting:
        try:
            if not log.has(command.id):
                decide(tx, log, command, was_pending=True)
        except AgentCommError as error:
            notices.send_refusal(tx, log, command, error.message)
    _turn_down_withheld(tx, log)


def _commit(tx: Transaction, log: Log[Any], event: Event, *, was_pending: bool = False) -> None:
    """Appends an event and sends it. A node that stops following by this event still gets it, and none after it."""
    before = _followers(tx, log)
    notices.append_and_notify(tx, log, replace(event, time=validation.iso(tx.now)), was_pending=was_pending)
    for node in sorted(before | _followers(tx, log)):
        _send_new_events(tx, log, node)
    if isinstance(log.state, Space):
        context.share(tx, log, log.state.newcomer)


def _followers(tx: Transaction, log: Log[Any]) -> set[str]:
    directory, state = Directory(tx), log.state
    nodes = {ref.node for ref in state.agents()} | {log.next_leader or LOCAL}
    if isinstance(state, Space) and state.open and state.members:
        members = {peer.id for peer in directory.peers.values() if peer.member}
        nodes |= (
            {node for node in members if permissions.supports_moves(directory, node)} if log.needs_moves else members
        )
    return {node for node in nodes - {LOCAL} if permissions.is_admitted(directory, node)}


def _send_new_events(tx: Transaction, log: Log[Any], node: str) -> None:
    if (sent := tx.value(store.SENT_COUNT, log.id, node) or 0) < len(log.events):
        _send(tx, log, node, sent, len(log.events))
        tx.execute(store.SET_SENT_COUNT, log.id, node, len(log.events))


def _send(tx: Transaction, log: Log[Any], node: str, start: int, end: int) -> None:
    # The node may have a copy from an earlier leader.
    if log.term and not start:
        transfer.send_claim(tx, log, node)
    transfer.send_events(tx, log, node, LOG, start, end)


def _own_log(tx: Transaction, id: str) -> Log[Any] | None:
    return log if (log := store.get(tx, id)) and log.leader == LOCAL else None


def receive_request(tx: Transaction, origin: str, id: str, request: "wire.Request") -> None:
    """Decides on the command of a follower's agent. One that is in the log already changes nothing."""
    command, log = request.command(tx.meta("node"), tx.now), _own_log(tx, request.log)
    if command.by.node != origin or (command.is_by_node and command.action not in NODE_ACTIONS):
        raise not_allowed("A node may send commands only for its own agents.")
    if log is not None and any((known.id, known.by) == (command.id, command.by) for known in log.events):
        return
    if log is None and transfer.redirect(tx, request.log, origin):
        return
    if request.epoch not in ("", tx.meta("epoch")):
        # The command would overtake those that this node lost in its restore. The follower sends it again, after them.
        raise AgentCommError("Its home has been restored since. Run the command again.", code="conflict")
    if log is None or not _may_know(Directory(tx), log, command):
        raise not_allowed("Its home knows no such space or handoff that this agent has a part in.")
    if log.has(command.id):
        raise AgentCommError("Another event has this id.", code="conflict")
    rate_limits.check(tx, *command.by, urgent=False)
    decide(tx, log, command)


def _may_know(directory: Directory, log: Log[Any], command: Event) -> bool:
    if command.is_by_node:
        return permissions.takes_part(directory, log, command.by.node)
    return bool(log.state.visible_to(command.by, permissions.is_guest(directory, command.by.node)))


def receive_fetch(tx: Transaction, origin: str, id: str, fetch: "wire.Fetch") -> None:
    """Sends a follower again what it was once sent. An outsider gets the same answer as for an unknown log."""
    if transfer.redirect(tx, fetch.log, origin):
        return
    # The answer says all that the queued parts would, so fetching over and over cannot fill the outbox.
    tx.execute(store.DROP_QUEUED_ITEMS, origin, fetch.log, LOG)
    if (log := _own_log(tx, fetch.log)) and (sent := tx.value(store.SENT_COUNT, log.id, origin)):
        transfer.send_events(tx, log, origin, LOG, 0, sent, id)
    else:
        post(tx, origin, LOG, {"log": fetch.log, "answers": id}, stream=fetch.log)


def log_answered(tx: Transaction, outcome: EventReceipt) -> None:
    """Drops the agents of a node that refused a log: they will never hear of it, and the others must not wait."""
    if outcome.status != DONE and (log := _own_log(tx, outcome.data["log"])):
        _drop(tx, log, outcome.node, f"did not take this {log.state.KIND}: {outcome.error}")


def _drop_gone(tx: Transaction, log: Log[Any]) -> None:
    for node in sorted({ref.node for ref in log.state.agents()}):
        if not permissions.is_admitted(Directory(tx), node):
            _drop(tx, log, node)


def _drop(tx: Transaction, log: Log[Any], node: str, why: str = "is no longer in the mesh.") -> None:
    whom = tuple(ref for ref in log.state.agents() if ref.node == node)
    for start in range(0, len(whom), MAX_AGENTS):
        reason = f"{Directory(tx).node_name(node)} {why}"
        _commit(tx, log, Event(DROP, node_ref(LOCAL), whom[start : start + MAX_AGENTS], reason))
    tx.execute(store.DELETE_FOLLOWER, log.id, node)


def peer_changed(tx: Transaction, node: str, news: PeerNews) -> None:
    """Drops a node that is gone, sends a restored one its logs again, and sends a new one the open spaces."""
    if news == "gone":
        for log in store.followed_by(tx, node):
            if not log.is_finished:
                _drop(tx, log, node)
    elif news == "restored":
        for log in store.followed_by(tx, node):
            _send(tx, log, node, 0, tx.value(store.SENT_COUNT, log.id, node))
    else:
        for log in store.led_by(tx, LOCAL, Space):
            if node in _followers(tx, log):
                _send_new_events(tx, log, node)
