"""What follows on this node from an event, whether it is the home or has just been sent it."""

from typing import Any

from agent_comm.crypto.encoding import Json
from agent_comm.node.agents import trust
from agent_comm.node.agents.directory import AgentRef, Directory
from agent_comm.node.mail import store
from agent_comm.node.mail.notices import Notice
from agent_comm.node.spool.database import Transaction
from agent_comm.node.team import event_store, posts, presence
from agent_comm.node.team.event_store import Log
from agent_comm.node.team.events import DROP, Event
from agent_comm.node.team.handoff_state import Handoff

_PAST = {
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
    "invite": "invited",
    "join": "joined",
    "leave": "left",
    "remove": "removed",
    "seat": "sat down",
    DROP: "dropped",
}


def record(tx: Transaction, log: Log[Any], event: Event, *, tell_actor: bool = False) -> None:
    told = event_store.append(tx, log, event) + [event.by] * tell_actor
    if isinstance(log.state, Handoff):
        _note_outcome(tx, log)
    elif event.move in ("create", "join"):
        presence.introduce(tx, log, event.by)
    quiet = bool(event.by.node) and trust.tier(tx, *event.by) == trust.GUEST
    for party in told:
        if not party.node:
            tell(tx, log, party.agent, event.move, _account(Directory(tx), log, event, party), guest=quiet)


def _note_outcome(tx: Transaction, log: Log[Handoff]) -> None:
    """The one place at which a node learns that an owner's work was approved, or that the owner abandoned it.

    A handoff counts once for each owner, however often it is reopened or copied.
    """
    if log.state.outcome is not None:
        outcome, owner = log.state.outcome
        tx.execute(
            "INSERT OR REPLACE INTO handoff_outcomes VALUES (?, ?, ?, ?, ?, ?, ?)",
            *(*owner, log.id, len(log.events), outcome, trust.is_witness(tx, log.state.creator, owner), tx.now),
        )


def _account(directory: Directory, log: Log[Any], event: Event, reader: AgentRef) -> str:
    show, state = event_store.full(directory), log.state
    whom = ", ".join("you" if party == reader else show(party) for party in event.whom)
    actor = "The home node" if event.move == DROP else show(event.by) + " (guest)" * event.guest
    deed = f"{actor} {_PAST.get(event.move, event.move)}{' for' * (event.move == 'reopen' and bool(whom))} {whom}"
    words = {"Note": event.note, "Proof": event.proof, "Changed": ", ".join(event.baton) * (log.state.length > 1)}
    advice = ""
    if isinstance(state, Handoff):
        if reader in state.candidates:
            words |= {"Objective": state.baton.get("objective", ""), "Changed": ""}
            advice = " Accept or decline it."
        elif reader == state.creator and event.move == "submit":
            advice = " Approve or reopen it."
    elif event.move == "invite":
        advice = " Join to take part."
    elif event.seat:
        advice = f" It now holds the seat {event.seat}."
    elif reader == state.owner and event.move == "leave":
        advice = " You now own the space."
    # Further lines of someone's text are indented, so that none passes for the node's own words.
    quoted = (f"\n{label}: " + "\n  ".join(text.splitlines()) for label, text in words.items() if text)
    return f"{deed.rstrip()}.{advice}{''.join(quoted)}"


def tell(tx: Transaction, log: Log[Any], agent: str, what: str, body: str, *, guest: bool = False) -> None:
    data: Json
    if isinstance(log.state, Handoff):
        subject, data = "Handoff", {"handoff_id": log.id, "event": what, "state": log.state.state}
    else:
        title = posts.title(Directory(tx), log, agent)
        subject, data = f"Space {title}", {"space": title, "event": what}
    store.notify(tx, Notice(agent, f"{subject}: {what}", body, data, conversation_id=log.id, guest=guest))


def tell_all(tx: Transaction, log: Log[Any], parties: list[AgentRef], what: str, body: str) -> None:
    for party in dict.fromkeys(parties):
        if not party.node:
            tell(tx, log, party.agent, what, body)
