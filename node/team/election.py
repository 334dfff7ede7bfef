"""Which node leads a log once it has moved, and how a new leader gets the events that its own copy lacked.

- A *claim* is a term and a leader. Each change of leader raises the term, and of equal terms the higher node id wins.
- A node follows the highest claim that it hears from a member or from its leader, and answers a lower one with its own.
  So rivals that took over at once end with one leader, as soon as either hears of the other through anyone.
- A takeover waits for no other node. Each member that follows it sends its copy, and the new leader puts the events
  that it lacked before the takeover. A later event that the rules then refuse is lost, and its agent is told.
"""

from dataclasses import replace
from itertools import takewhile
from typing import TYPE_CHECKING, Any

from agent_comm.node import validation
from agent_comm.node.agents.directory import LOCAL, Directory
from agent_comm.node.errors import AgentCommError
from agent_comm.node.mesh.events import NotYet
from agent_comm.node.spool.database import Transaction
from agent_comm.node.team import context, follower, leader, notices, permissions, screening, store, transfer
from agent_comm.node.team.events import DROP, LEAD, Event, node_ref, not_allowed
from agent_comm.node.team.store import Log

if TYPE_CHECKING:
    from agent_comm.node.team import wire

# A copy's last events may be those that a full log still takes.
_MAX_MERGED = 2 * leader.MAX_EVENTS


def take_over(tx: Transaction, log: Log[Any], term: int) -> None:
    """Makes this node the leader, from the copy that it has."""
    # A second takeover in a row would have the missing events put after those that followed the first.
    again = _ends_with_own_takeover(log)
    store.set_leader(tx, log, LOCAL, term)
    if not again:
        notices.append_and_notify(tx, log, Event(LEAD, node_ref(LOCAL), take=True, time=validation.iso(tx.now)))
    leader.resume(tx, log)


def _ends_with_own_takeover(log: Log[Any]) -> bool:
    last = next((event for event in reversed(log.events) if event.action == LEAD), None)
    return last is not None and last.take and last.by.node == LOCAL


def receive_claim(tx: Transaction, origin: str, id: str, claim: "wire.Claim") -> None:
    directory, log = Directory(tx), store.get(tx, claim.log)
    if permissions.is_guest(directory, origin) and (log is None or log.leader != origin):
        raise not_allowed("A guest cannot say which node is a log's home.")
    if log is None:
        return
    node = LOCAL if claim.home == directory.id else claim.home
    theirs, ours = (claim.term, claim.home), (log.term, log.leader or directory.id)
    if theirs < ours:
        transfer.send_claim(tx, log, origin)
    elif theirs == ours:
        if node == origin:
            _catch_up(tx, log, origin, claim)
    elif node != LOCAL and node not in directory.peers:
        raise NotYet("The home is not known here yet.")
    elif not permissions.is_admitted(directory, node):
        # The origin follows a leader that is gone, and will follow this one once its term is higher.
        if log.leader == LOCAL or _ends_with_own_takeover(log):
            take_over(tx, log, claim.term + 1)
        elif origin == log.leader:
            store.set_leader(tx, log, node, claim.term)
            follower.leader_gone(tx, log)
    else:
        permissions.check_target(directory, node)
        if node != LOCAL:
            _follow(tx, log, node, origin, claim)
        elif origin == log.leader and log.events[-1].id == claim.last:
            store.set_leader(tx, log, LOCAL, claim.term)
            leader.resume(tx, log)
        else:
            # The log was handed to this node, which has lost the end of it or never got that.
            take_over(tx, log, claim.term + 1)


def _follow(tx: Transaction, log: Log[Any], node: str, origin: str, claim: "wire.Claim") -> None:
    own_followers = [other for (other,) in tx.rows(store.FOLLOWERS, log.id) if other != node]
    store.set_leader(tx, log, node, claim.term)
    for other in own_followers:
        transfer.send_claim(tx, log, other)
    _catch_up(tx, log, origin, claim)
    follower.request_all(tx, log)


def _catch_up(tx: Transaction, log: Log[Any], origin: str, claim: "wire.Claim") -> None:
    """Fetches the log. The copy goes first if it may have events that the leader lacks, so the answer has them too."""
    # Only the leader knows its latest takeover for sure.
    has_nothing = origin == log.leader and (not claim.takeover or log.has(claim.takeover))
    if not has_nothing and not permissions.is_guest(Directory(tx), LOCAL):
        tx.execute(store.DROP_QUEUED_ITEMS, log.leader, log.id, transfer.COPY)
        transfer.send_events(tx, log, log.leader, transfer.COPY, 0, len(log.events))
    follower.fetch(tx, log)
    context.share(tx, log)


def receive_copy(tx: Transaction, origin: str, id: str, part: "wire.LogPart") -> None:
    """Puts the events of a member's copy that this leader lacked when it took over before that takeover."""
    directory, log = Directory(tx), store.get(tx, part.log)
    if permissions.is_guest(directory, origin):
        raise not_allowed("A guest cannot vouch for events.")
    if log is None or log.leader != LOCAL or (takeover := log.takeover) is None:
        return
    known = {event.id for event in log.events}
    events = part.checked_events(directory.id, tx.now, from_guest=permissions.is_guest(directory, origin))
    offered = list(takewhile(lambda event: event.id != takeover.id, events))
    offered = [event for event in offered if event.action != DROP or _is_still_true(directory, event)]
    at = log.events.index(takeover)
    missing = {event.id for event in offered} - known
    if not missing or len(known) + len(missing) > _MAX_MERGED:
        return
    merged = _merge(directory, log, at, offered)
    if not missing.isdisjoint(event.id for event in merged):
        follower.rewrite(tx, log, at, merged, last=True)
        leader.resume(tx, log)


def _is_still_true(directory: Directory, drop: Event) -> bool:
    """Whether a drop is of nodes that are gone. A leader that was itself cut off has dropped everyone."""
    return not any(permissions.is_admitted(directory, ref.node) for ref in drop.whom)


def _merge(directory: Directory, log: Log[Any], at: int, earlier: list[Event]) -> list[Event]:
    """The events from `at` on, with others put first, less any that is there already or that the rules refuse."""
    draft = replace(log, events=log.events[:at], state=store.replay(type(log.state), log.events[:at]))
    seen = {event.id for event in draft.events}
    for event in earlier + log.events[at:]:
        if event.id in seen:
            continue
        try:
            permissions.check_rules(directory, draft, event)
            screening.check_event(directory, draft, event)
        except AgentCommError:
            continue
        seen.add(event.id)
        draft.events.append(event)
        draft.state.apply(event)
    return draft.events[at:]
