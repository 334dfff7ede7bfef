"""A follower of a log: it sends its agents' commands to the leader, and keeps a copy of the events.

A copy only grows, with one exception. If it stops matching what the leader sends, as after a restore or a move, the
follower fetches the whole log, and the answer to that very fetch replaces the copy. It then sends again those commands
of its own agents that went missing, and after them those that were still pending.
"""

from collections.abc import Container
from typing import TYPE_CHECKING, Any

from agent_comm.crypto.encoding import dumps
from agent_comm.crypto.errors import Refused
from agent_comm.node import names, validation
from agent_comm.node.agents.directory import LOCAL, Directory
from agent_comm.node.agents.store import HEARSAY
from agent_comm.node.errors import AgentCommError
from agent_comm.node.mesh.events import DONE, EventReceipt, PeerNews, post
from agent_comm.node.mesh.store import PEER_EPOCH
from agent_comm.node.spool.database import Transaction
from agent_comm.node.team import context, note_sync, notices, permissions, screening, store, summaries, transfer
from agent_comm.node.team.events import DROP, LEAD, MOVE, Event, node_ref, not_allowed, since
from agent_comm.node.team.handoff_state import Handoff
from agent_comm.node.team.store import Log

if TYPE_CHECKING:
    from agent_comm.node.team import wire

REQUEST = "team.request"
FETCH = "team.fetch"


def request(tx: Transaction, log: Log[Any], command: Event) -> None:
    """Stores a local agent's command as pending, and queues it for the leader unless a fetch is outstanding."""
    position = max(tx.value(store.LAST_REQUEST_POSITION, log.id) or 0, len(log.events)) + 1
    tx.execute(store.ADD_REQUEST, log.id, command.id, position, dumps(command.to_json()))
    if not log.fetch_id:
        _send_request(tx, log, command)
    elif not tx.row(store.ITEM_IS_QUEUED, log.leader, log.fetch_id):
        # The command waits for the answer, which a restore of this node may have lost.
        fetch(tx, log)


def _send_request(tx: Transaction, log: Log[Any], command: Event) -> None:
    epoch = tx.value(PEER_EPOCH, log.leader) or ""
    data = {"log": log.id, "event": command.to_wire(tx.meta("node"), tx.now), "epoch": epoch}
    item = post(tx, log.leader, REQUEST, data, stream=log.id, since=since([command], tx.now))
    tx.execute(store.SET_REQUEST_ITEM, item, log.id, command.id)


def request_answered(tx: Transaction, outcome: EventReceipt) -> None:
    """Tells an agent that its command was refused. An accepted one stays pending until it comes back in the log."""
    command, log = Event.from_json(outcome.data["event"]), store.get(tx, outcome.data["log"])
    if outcome.status == DONE or log is None or outcome.node != log.leader:
        return
    if tx.execute(store.DELETE_REQUEST, log.id, command.id).rowcount:
        notices.send_refusal(tx, log, command, outcome.error or "")


def request_all(tx: Transaction, log: Log[Any]) -> None:
    """Queues every pending command for a new leader."""
    for command in store.pending(tx, log):
        _send_request(tx, log, command)


def fetch(tx: Transaction, log: Log[Any]) -> None:
    log.fetch_id = post(tx, log.leader, FETCH, {"log": log.id}, stream=log.id)
    tx.execute(store.SET_FETCH, log.fetch_id, log.id)


def receive_log(tx: Transaction, origin: str, id: str, part: "wire.LogPart") -> None:
    """Starts, extends or replaces the copy of a log with a part from its leader, or else fetches the whole log."""
    start, log = part.start, store.get(tx, part.log)
    events = part.checked_events(tx.meta("node"), tx.now, from_guest=permissions.is_guest(Directory(tx), origin))
    if log is None:
        if start or not events:
            return
        log = _start_copy(tx, origin, part, events[0])
    elif log.leader != origin and log.term and not permissions.is_guest(Directory(tx), origin):
        # A refusal would make a rival that still leads drop this node's agents.
        transfer.send_claim(tx, log, origin)
        return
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
        _react(tx, log)
    # A leader starts over for a restored follower, whose outstanding fetch may have been answered before the restore.
    awaiting = log.fetch_id and (start or part.answers)
    if events and not awaiting and (log.fetch_id or not (fits and current and not log.ended)):
        fetch(tx, log)


def _start_copy(tx: Transaction, origin: str, part: "wire.LogPart", first: Event) -> Log[Any]:
    directory, kind = Directory(tx), store.KINDS.get(part.type)
    moved = part.term > 0 and not permissions.is_guest(directory, origin)
    if kind is None or first.action != kind.FIRST or not (moved or first.by.node == origin):
        raise Refused("A log starts with a space or an offer made by one of its home's own agents.")
    if permissions.is_admitted(directory, first.by.node):
        permissions.check_start(directory, first.by, kind.KIND)
    name = "" if kind is Handoff else names.canonical(first.name, "A space's name")
    log = store.add(tx, kind, validation.label(part.log, "A log's id", 64), origin, name)
    if first.by.node == LOCAL:
        # Unless this node was restored, it has made no such offer. Access rules must not make way for it.
        tx.set_meta(HEARSAY + log.id, origin)
    if moved:
        store.set_leader(tx, log, origin, part.term)
    return log


def _extend(tx: Transaction, log: Log[Any], events: list[Event], seen: Container[str] = ()) -> None:
    """Appends events. Nobody is told again of those whose ids are in `seen`."""
    for event in events:
        requested = event.by.node == LOCAL and tx.execute(store.DELETE_REQUEST, log.id, event.id).rowcount > 0
        if event.id in seen:
            notices.append(tx, log, event)
            continue
        # An agent is told of an event in its name that it never requested.
        notices.append_and_notify(tx, log, event, notify_actor=not requested, was_pending=requested)


def _react(tx: Transaction, log: Log[Any]) -> None:
    """Turns down what access rules have refused, offers a new leader the notes, and asks to lead a log moving here."""
    directory = Directory(tx)
    context.share(tx, log)
    if tx.row(store.REFUSERS, log.id):
        for command in screening.refusals(tx, log, permissions.expected_state(directory, log)):
            request(tx, log, command)
    if log.next_leader == LOCAL and not any(command.action in (LEAD, MOVE) for command in store.pending(tx, log)):
        try:
            permissions.check_name_is_free(directory, log, LOCAL)
        except AgentCommError as error:
            request(tx, log, Event(MOVE, node_ref(LOCAL), (node_ref(log.leader),), error.message))
        else:
            request(tx, log, Event(LEAD, node_ref(LOCAL)))


def _replace(tx: Transaction, log: Log[Any], start: int, events: list[Event], *, last: bool) -> None:
    """Applies one part of the answer to a fetch."""
    if not events:
        _end(tx, log, f"Its home, {Directory(tx).node_name(log.leader)}, no longer has it, as after a restore.")
        return
    rewrite(tx, log, start, events, last=last)
    if last:
        log.ended = log.fetch_id = None
        tx.execute(store.SET_ENDED, None, log.id)
        for command in store.pending(tx, log):
            if not tx.row(store.REQUEST_IS_QUEUED, log.id, command.id):
                _send_request(tx, log, command)
        _react(tx, log)


def rewrite(tx: Transaction, log: Log[Any], start: int, events: list[Event], *, last: bool) -> None:
    """Puts events in from `start` on, cutting the log at the first that differs, and tells agents what is lost."""
    directory, same = Directory(tx), start
    while same < min(len(log.events), start + len(events)) and log.events[same].id == events[same - start].id:
        same += 1
    cut = log.events[same:] if last or same < start + len(events) else []
    agents, kept = log.state.agents(), {event.id for event in events}
    if cut:
        _rewind(tx, log, same)
    _extend(tx, log, events[same - start :], {event.id for event in cut})
    if lost := [event for event in cut if event.id not in kept and event.action != LEAD]:
        undone = ", ".join(f"{event.action} by {directory.full_address(*event.by)}" for event in lost[:20])
        how = "has taken over or was restored, and its history lacks" if log.term else "was restored and has lost"
        body = f"Its home, {directory.node_name(log.leader)}, {how}: {undone}."
        notices.send_all(tx, log, agents, "rewound", f"{body} Each node sends its own agents' commands again.")


def _rewind(tx: Transaction, log: Log[Any], length: int) -> None:
    """Cuts the copy to a length. The commands of this node and its agents that are cut become pending again."""
    # The commands that are already pending were made after those that are cut, so they must follow them.
    tx.execute(store.SHIFT_REQUESTS, len(log.events), log.id)
    for position, event in enumerate(log.events[length:], length + 1):
        if event.by.node == LOCAL and event.action not in (DROP, LEAD):
            tx.execute(store.ADD_REQUEST, log.id, event.id, position, dumps(event.to_json()))
    tx.execute(store.DELETE_EVENTS_AFTER, log.id, length)
    tx.execute(store.DELETE_OUTCOMES_AFTER, log.id, length)
    del log.events[length:]
    log.state = store.replay(type(log.state), log.events)
    if isinstance(log.state, Handoff):
        summaries.save(tx, log)


def _end(tx: Transaction, log: Log[Any], reason: str) -> None:
    """Marks a log as ended by what became of its leader, and tells local agents. The copy stays readable."""
    directory, waiting, was_live = Directory(tx), store.pending(tx, log), not log.ended
    if log.ended != permissions.CUT_OFF:
        log.ended = reason
    tx.execute(store.SET_ENDED, log.ended, log.id)
    note_sync.hand_back(tx, log, reason)
    if not (may_move := permissions.can_be_taken_over(directory, log)):
        tx.execute(store.DELETE_REQUESTS, log.id)
    if not was_live or log.is_finished:
        return
    body = f"This {log.state.KIND} has ended, and takes no more commands. {reason}"
    body += f" {permissions.remedy_for_ended(directory, log)}"
    for ref in dict.fromkeys(log.state.agents() + [command.by for command in waiting if not command.is_by_node]):
        own = ", ".join(command.action for command in waiting if command.by == ref)
        again = " They are sent again if it moves." * may_move
        notices.send_all(tx, log, [ref], "ended", body + f"\nYour unanswered commands: {own}.{again}" * bool(own))


def leader_gone(tx: Transaction, log: Log[Any]) -> None:
    _end(tx, log, f"Its home, {Directory(tx).node_name(log.leader)}, is no longer in a mesh with this node.")


def peer_changed(tx: Transaction, node: str, news: PeerNews) -> None:
    if news == "restored":
        for log in store.led_by(tx, node):
            # The fetch's answer has the queued requests sent again, after the commands that the leader has lost.
            tx.execute(store.DROP_QUEUED_ITEMS, node, log.id, REQUEST)
            fetch(tx, log)
    elif news == "gone" and (logs := store.led_by(tx, node)):
        # Imported here so that a local command loads no cryptography.
        from agent_comm.node.mesh.roster import Roster

        inside = Roster(tx).inside
        for log in logs:
            if inside:
                leader_gone(tx, log)
            else:
                _end(tx, log, permissions.CUT_OFF)
