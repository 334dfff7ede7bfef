"""Appending an event, on the leader or on a follower, and the notices that local agents get of it."""

from collections.abc import Hashable, Sequence
from typing import Any

from agent_comm.crypto.encoding import Json, dumps
from agent_comm.node.agents import trust
from agent_comm.node.agents.directory import LOCAL, AgentRef, Directory
from agent_comm.node.mail.messages import Message
from agent_comm.node.mail.notices import Notice
from agent_comm.node.mail.store import notify
from agent_comm.node.spool.database import Transaction
from agent_comm.node.team import deadlines, handoff_files, posts, presence, screening, store, summaries
from agent_comm.node.team.events import DROP, LEAD, REASSIGN, RECALL, REPLACE, Event
from agent_comm.node.team.handoff_state import Handoff
from agent_comm.node.team.store import Log

_PAST_TENSE = {
    "offer": "offered it to",
    "accept": "accepted it",
    "decline": "declined it",
    "update": "updated it",
    "block": "is blocked",
    "pass": "passed it to",
    "submit": "submitted it",
    "approve": "approved it",
    "reopen": "reopened it",
    "cancel": "cancelled it",
    RECALL: "took it back, to reassign it",
    REASSIGN: "reassigned it to",
    "invite": "invited",
    "join": "joined",
    "leave": "left",
    "remove": "removed",
    "seat": "sat down",
    DROP: "dropped",
}
_MAX_NAMED = 10

_ACCEPT = " Accept or decline it."
_APPROVE = " Approve or reopen it."
_JOIN = " Join to take part."
_NOT_YOURS = " It is not yours: do no work on it."
# These events say whose turn it is, and so overtake what earlier notices have asked.
_MOVES = ("offer", "accept", "pass", "submit", "approve", "reopen", "cancel", RECALL, REASSIGN, "invite", "remove")
_FOLDED = (*_MOVES, "decline", "update", "block", "reminder")
# These need nothing of a reader whom they do not offer the work.
_NEWS = ("accept", "pass", "approve", REASSIGN)
# The details that repeat the state, and are no news of their event
_RESTATED = ("Objective: ", "Deadline: ")


def append(tx: Transaction, log: Log[Any], event: Event) -> list[AgentRef]:
    """Stores and applies an event, and returns whom it concerns."""
    log.events.append(event)
    tx.execute(store.ADD_EVENT, log.id, len(log.events), dumps(event.to_json()))
    concerned: list[AgentRef] = log.state.apply(event)
    if isinstance(log.state, Handoff):
        _record_outcome(tx, log)
        summaries.save(tx, log)
    return log.state.agents() if event.action == LEAD and event.take else concerned


def append_and_notify(
    tx: Transaction, log: Log[Any], event: Event, *, notify_actor: bool = False, was_pending: bool = False
) -> None:
    """`was_pending` says that the event is a local agent's command, which has waited for the leader's answer."""
    state = log.state if isinstance(log.state, Handoff) else None
    owner, asked = (state.owner, [*state.candidates]) if state else (None, [])
    has_raced = was_pending and event.action == "accept" and state is not None and event.by in state.raced
    directory, concerned = Directory(tx), append(tx, log, event)
    screening.screen(tx, log, event, concerned)
    if not isinstance(log.state, Handoff) and event.action in ("create", "join", REPLACE):
        newcomer = event.whom[1] if event.action == REPLACE else event.by
        if newcomer.node == LOCAL:
            if newcomer == log.state.newcomer:
                tx.execute(store.DELETE_SPACE_STATUS, log.id, newcomer.agent)
            presence.record_activity(tx, log, newcomer.agent)
        else:
            presence.announce_all(tx, log, newcomer.node)
    guest = event.by.node != LOCAL and trust.tier(tx, *event.by) == trust.GUEST
    if has_won := bool(has_raced and state and state.owner == event.by):
        body = "It is yours now: its home has confirmed your accept. Unless you have the baton, accept again to get it."
        send(tx, log, event.by.agent, "accept", body, yours=True, is_pressing=True)
    for ref in concerned + [event.by] * (not has_won and (notify_actor or bool(event.person)) and not event.is_by_node):
        if ref.node == LOCAL and not screening.denies(directory, ref.agent, event.by):
            has_lost = ref in (owner, *asked) and _takes_from(log, event, ref)
            text = _notice_text(directory, screening.as_read_by(directory, log, ref.agent), event, ref, has_lost)
            must_stop = has_lost and event.take
            send(tx, log, ref.agent, event.shown_action, text, guest=guest, is_pressing=must_stop)


def _takes_from(log: Log[Handoff], event: Event, ref: AgentRef) -> bool:
    """Whether the newest event has given to another the work that an agent had or was offered."""
    if event.shown_action == RECALL:
        return True
    return event.shown_action in ("accept", REASSIGN) and ref not in (log.state.owner, *log.state.candidates)


def _record_outcome(tx: Transaction, log: Log[Handoff]) -> None:
    """Records, as evidence for trust, that an owner's work was approved or that the owner abandoned it.

    A handoff counts once for each owner, however often it is reopened or copied.
    """
    if log.state.outcome is not None:
        outcome, owner = log.state.outcome
        counts = trust.counts_as_evidence(tx, log.state.creator, owner)
        tx.execute(store.SET_OUTCOME, *owner, log.id, len(log.events), outcome, counts, tx.now)


def _notice_text(directory: Directory, log: Log[Any], event: Event, reader: AgentRef, has_lost: bool) -> str:
    address_of, state = directory.full_address, log.state
    whom = _names(directory, event.whom, reader)
    actor = "The home node" if event.action == DROP else address_of(*event.by) + " (guest)" * event.guest
    if event.person:
        actor = f"{event.person}, on {'your behalf' if reader == event.by else f'behalf of {actor}'},"
    verb = _PAST_TENSE.get(event.shown_action, event.action) + " for" * (event.shown_action == "reopen" and bool(whom))
    if event.action == LEAD:
        actor, verb = directory.node_name(event.by.node), "is its home now, and it takes commands again"
    elif event.action == REPLACE:
        actor, verb = directory.node_name(event.by.node), "replaced"
        whom = whom.replace(", ", " with ")
    elif event.action == "leave" and event.note:
        verb = "turned down the invitation"
    details = {"Note": event.note, "Proof": event.proof, "Changed": ", ".join(event.changed) * (log.state.length > 1)}
    advice = ""
    if isinstance(state, Handoff):
        if reader in state.candidates:
            details |= {"Objective": state.baton.get("objective", ""), "Changed": ""}
            advice = _ACCEPT
        elif has_lost:
            advice = _NOT_YOURS
        elif reader == state.creator and event.action == "submit":
            advice = _APPROVE
        if event.sets_deadline or reader in state.candidates or event.action == "reopen":
            details["Deadline"] = deadlines.in_words(state.state, state.due_at, directory.db.now)
        details["Files"] = handoff_files.notice_text(directory.db, log, event, reader)
    elif event.action == "invite" or (event.action == REPLACE and reader in state.invited):
        advice = _JOIN
    elif event.seat:
        advice = f" It now holds the seat {event.seat}."
    elif reader == state.owner and event.action == "leave" and not event.note:
        advice = " You now own the space."
    # Further lines of someone's text are indented, so that none passes for the node's own words.
    quoted = (f"\n{label}: " + "\n  ".join(text.splitlines()) for label, text in details.items() if text)
    return f"{actor} {verb} {whom}".rstrip() + f".{advice}{''.join(quoted)}"


def _names(directory: Directory, agents: tuple[AgentRef, ...], reader: AgentRef) -> str:
    """The first few agents, with the reader among them if it is one, and how many more there are."""
    shown = list(agents[:_MAX_NAMED])
    if reader in agents[_MAX_NAMED:]:
        shown[-1] = reader
    names = ", ".join("you" if ref == reader else directory.full_address(*ref) for ref in shown)
    return names + f" and {len(agents) - len(shown)} more" * (len(agents) > len(shown))


def send(
    tx: Transaction,
    log: Log[Any],
    agent: str,
    what: str,
    body: str,
    *,
    guest: bool = False,
    yours: bool = False,
    is_pressing: bool = False,
    about: Json | None = None,
) -> None:
    if screening.is_withheld(tx, log, agent):
        return
    data: Json
    if isinstance(log.state, Handoff):
        subject, data = "Handoff", {"handoff_id": log.id, "event": what, "state": log.state.state}
        data |= {"yours": True} if yours else {}
    else:
        title = posts.title(Directory(tx), log, agent)
        subject, data = f"Space {title}", {"space": title, "event": what, **(about or {})}
    # High priority has a notice announced between tool calls, and not only between turns.
    priority = "high" if is_pressing else "normal"
    notify(tx, Notice(agent, f"{subject}: {what}", body, data, conversation_id=log.id, guest=guest, priority=priority))


def _event(message: Message) -> object:
    data = message.payload_data or {}
    return data.get("event") if message.notice and ("handoff_id" in data or "space" in data) else None


def cause(message: Message) -> Hashable:
    """A value that is equal for the notices of one handoff's or space's course. None for others, such as a refusal."""
    return message.conversation_id if _event(message) in _FOLDED else None


def is_news(message: Message) -> bool:
    """Whether it only tells how a handoff goes on, which its log keeps anyway, and asks nothing of its reader."""
    if _event(message) not in _NEWS or message.priority != "normal":
        return False
    # In a fold, the offer need not be the first line.
    return _ACCEPT not in message.body


def merged_text(alike: Sequence[Message]) -> str:
    """The text of one notice for several that have one `cause`, oldest first."""
    last_move = max((number for number, each in enumerate(alike) if _event(each) in _MOVES), default=0)
    kept = [*(_overtaken(each.body) for each in alike[:last_move]), *(each.body for each in alike[last_move:])]
    return "\n".join(filter(None, kept))


def _overtaken(text: str) -> str:
    """What is left of a notice that a later move has overtaken: what others wrote or changed, and a word to stop."""
    head, *details = text.split("\n")
    kept, is_restated = [], False
    for line in details:
        is_restated = is_restated if line.startswith(" ") else line.startswith(_RESTATED)
        kept += [line] * (not is_restated)
    if not (kept or head.endswith(_NOT_YOURS)):
        return ""
    return "\n".join([head.removesuffix(_ACCEPT).removesuffix(_APPROVE), *kept])


def send_refusal(tx: Transaction, log: Log[Any], command: Event, error: str) -> None:
    """Tells an agent that the leader refused its command. Of its node's own command, all local agents are told."""
    why = f"was refused by {Directory(tx).node_name(log.leader)}: {' '.join(error.split())}"
    if not command.is_by_node:
        send(tx, log, command.by.agent, "refused", f"Your {command.shown_action} {why}")
    elif command.action != LEAD:
        send_all(tx, log, log.state.agents(), "refused", f"This node's {command.action} {why}")


def send_all(tx: Transaction, log: Log[Any], agents: list[AgentRef], what: str, body: str) -> None:
    for ref in dict.fromkeys(agents):
        if ref.node == LOCAL:
            send(tx, log, ref.agent, what, body)
