"""What a person does with handoffs.

A person acts as themself on work that is offered to them. They may also approve, reopen, cancel or reassign a handoff,
or update its deadline, on behalf of the agent that offered it. That agent's node runs the command, so for one on
another node it is sent there first.
"""

from dataclasses import replace
from typing import Annotated

from msgspec import Meta, Struct

from agent_comm.crypto.encoding import Json
from agent_comm.crypto.schema import UNICODE, Integer, Number, Text, convert
from agent_comm.node import liveness, names, release, validation
from agent_comm.node.agents import access, persons
from agent_comm.node.agents.directory import LOCAL, AgentRef, Directory
from agent_comm.node.errors import AgentCommError, InvalidInput, quote
from agent_comm.node.mail import routing
from agent_comm.node.mail.notices import Notice
from agent_comm.node.mail.store import notify
from agent_comm.node.mesh.events import DONE, EventReceipt, Handler, post
from agent_comm.node.spool.database import Spool, Transaction
from agent_comm.node.team import commands, deadlines, events, handoffs, permissions, reassigning, screening
from agent_comm.node.team import store as team_store
from agent_comm.node.team.events import REASSIGN, Event, not_allowed
from agent_comm.node.team.handoff_state import Handoff
from agent_comm.node.team.store import Log

ON_BEHALF = "person.handoff"

_OWN = ("accept", "decline", "block", "submit")
FOR_CREATOR = ("approve", "reopen", "cancel")
# Whoever may cancel may also run these, which need more than a note.
WITH_TERMS = (REASSIGN, "update")
_OBJECTIVE_CHARACTERS = 160
_BETWEEN_MEMBERS = "A person acts for an agent of another node only if both nodes are members."


class _Request(Struct):
    log: Text
    move: Text
    person: Text
    note: Annotated[str, UNICODE, Meta(max_length=events.MAX_NOTE_CHARACTERS)] = ""
    seen: Integer | None = None
    to: Annotated[list[Text], Meta(max_length=events.MAX_AGENTS)] = []
    deadline: Number | None = None  # the seconds that remained as it was queued
    no_deadline: bool = False
    age: Number = 0


def moves(spool: Spool, person: str | None, id: str) -> list[str]:
    """The commands that a person can run now on a handoff that this node knows."""
    with spool.read() as db:
        directory, log = Directory(db), handoffs.find(db, id, None)
        me, state = AgentRef(LOCAL, persons.chosen(db, person)), permissions.expected_state(directory, log)
        if log.ended:
            return []
        own = [action for action in state.commands_of(me) if action in _OWN]
        if permissions.rivals(db, log, me):
            own = ["decline"]
        reaches = not state.creator.node or _why_not(directory, state.creator.node) is None
        return own + [action for action in state.commands_of(state.creator) if reaches and action in FOR_CREATOR]


def waiting(spool: Spool, person: str | None, limit: int) -> list[Json]:
    """The newest handoffs in which it is a person's turn: to approve the work, to take it, or to do it."""
    with spool.read() as db:
        directory, me, found = Directory(db), AgentRef(LOCAL, persons.chosen(db, person)), []
        for log in reversed(team_store.submitted_or_naming(db, me.agent, limit)):
            possible = moves(spool, me.agent, log.id)
            if turn := next((move for move in ("approve", "accept", "submit") if move in possible), None):
                other = log.state.owner if turn == "approve" and log.state.owner else log.state.creator
                objective = screening.as_read_by(directory, log, me.agent).state.baton.get("objective", "")
                about = {"with": directory.address(*other), "guest": permissions.is_guest(directory, other.node)}
                about |= {"objective": objective[:_OBJECTIVE_CHARACTERS], "time": log.events[-1].time}
                found.append({"handoff_id": log.id, "state": log.state.state, "turn": turn, **about})
        return found


def run(
    spool: Spool,
    person: str | None,
    action: str,
    id: str,
    *,
    note: str | None = None,
    proof: str | None = None,
    creator: str | None = None,
    seen: int | None = None,
    to: str | None = None,
    deadline: str | None = None,
) -> Json:
    """Runs a command as a person, or on behalf of the handoff's creator.

    `creator` is that agent's address, for a handoff of which this node has no copy. `seen` is how many events the
    person was shown: an approval is refused if there has been another submission since.
    """
    action = validation.choice(action, "The command", (*_OWN, *FOR_CREATOR, *WITH_TERMS))
    id, seen = validation.label(id, "A handoff's id"), None if seen is None else validation.integer(seen, "seen")
    with spool.write() as tx:
        directory, me = Directory(tx), AgentRef(LOCAL, persons.chosen(tx, person))
        request = _Request(id, action, me.agent, events.note(note), seen)
        terms = deadlines.attach(
            Event(action, me, commands.Addressees(directory, to, me.agent).agents), deadline, tx.now
        )
        request.to, request.no_deadline = [directory.full_address(*ref) for ref in terms.whom], terms.no_deadline
        request.deadline = None if terms.due_at is None else terms.due_at - tx.now
        if creator and action not in _OWN and team_store.get(tx, id, Handoff) is None:
            return _send(tx, routing.resolve_one(directory, routing.normalise(creator)).node, request)
        log = handoffs.find(tx, id, me.agent if action in _OWN else None)
        if action in _OWN:
            commands.run(tx, log, replace(terms, note=request.note, proof=events.note(proof, "The proof")))
            outcome = handoffs.result(tx, log, me.agent, [])
            return outcome | handoffs.verdict(tx, log, me) if action == "accept" else outcome
        if not log.state.creator.node:
            return handoffs.result(tx, log, log.state.creator.agent, _run_for_creator(tx, log, me, request))
        command = replace(terms, by=log.state.creator, note=request.note)
        if action == REASSIGN:
            reassigning.check(directory, log.state, command)
        elif not log.state.is_repeat(command):
            check_seen(log, request.move, request.seen)
            log.state.check(command, False, directory.full_address)
        request.seen = len(log.events) if seen is None else seen
        return handoffs.result(tx, log, me.agent, []) | _send(tx, log.state.creator.node, request)


def _why_not(directory: Directory, node: str) -> AgentCommError | None:
    """What keeps a person of this node from acting for an agent of another."""
    name = directory.node_name(node)
    if permissions.is_guest(directory, LOCAL) or permissions.is_guest(directory, node):
        return not_allowed(f"{_BETWEEN_MEMBERS} Do it on {name}.")
    if not directory.peers[node].supports(release.PERSON):
        return AgentCommError(f"{name} runs a release that takes no person's commands. Upgrade it.", code="unsupported")
    return None


def _send(tx: Transaction, node: str, request: _Request) -> Json:
    directory, me = Directory(tx), AgentRef(LOCAL, request.person)
    if not node:
        raise AgentCommError(f"No handoff {quote(request.log)} is known to this node.", code="unknown_handoff")
    if refusal := _why_not(directory, node):
        raise refusal
    if access.is_hidden(tx, me, node):
        raise access.hidden_error(directory, me, node)
    data = {name: getattr(request, name) for name in ("log", "move", "person", "note", "seen")}
    terms = {name: value for name in ("to", "deadline", "no_deadline") if (value := getattr(request, name))}
    if (terms or request.move in WITH_TERMS) and not directory.peers[node].supports(release.DEADLINES):
        cause = f"{directory.node_name(node)} runs a release in which a person cannot reassign or set a deadline."
        raise AgentCommError(f"{cause} Upgrade it, and restart its relay.", code="unsupported")
    since = tx.now if request.deadline else None
    post(tx, node, ON_BEHALF, data | terms, stream=f"{ON_BEHALF} {request.log}", since=since)
    warning = {} if directory.relay_running else {"warning": liveness.waits_for_relay(tx.home)}
    return {"success": True, "handoff_id": request.log, "pending": True, **warning}


def check_seen(log: Log[Handoff], move: str, seen: int | None) -> None:
    """Raises if a move would approve a submission that came after the first `seen` events."""
    unseen = [] if seen is None else log.events[seen:]
    if move == "approve" and any(event.action == "submit" for event in unseen):
        cause = "The work has been submitted anew since you saw it, so nothing was approved."
        raise AgentCommError(f"{cause} Read the new proof first.", code="wrong_state")


def _run_for_creator(tx: Transaction, log: Log[Handoff], person: AgentRef, request: _Request) -> list[str]:
    """Runs a person's command in the creator's name, and returns its warnings."""
    check_seen(log, request.move, request.seen)
    directory = Directory(tx)
    command = Event(
        request.move,
        log.state.creator,
        commands.Addressees(directory, request.to, log.state.creator.agent).agents,
        request.note,
        person=directory.full_address(*person),
        due_at=None if request.deadline is None else tx.now + request.deadline - request.age,
        no_deadline=request.no_deadline,
    )
    if command.action == "update" and not command.sets_deadline:
        raise InvalidInput("Give the new deadline, such as 2h or 17:30, or none to remove it.")
    if screening.would_reveal(directory, log, person):
        command = replace(command, person="A person")
    return handoffs.execute(tx, log, command)


def _receive(tx: Transaction, origin: str, _: str, data: Json) -> None:
    request, directory = convert(data, _Request), Directory(tx)
    person, log = AgentRef(origin, names.canonical(request.person)), team_store.get(tx, request.log, Handoff)
    if permissions.is_guest(directory, origin) or permissions.is_guest(directory, LOCAL):
        raise not_allowed(_BETWEEN_MEMBERS)
    request.move = validation.choice(request.move, "The command", (*FOR_CREATOR, *WITH_TERMS))
    if log is None or log.state.creator.node != LOCAL:
        raise AgentCommError("No agent of that node offered such a handoff.", code="unknown_handoff")
    if not access.admits(tx, log.state.creator.agent, person):
        raise not_allowed(access.REFUSAL)
    _run_for_creator(tx, log, person, request)


def _answered(tx: Transaction, receipt: EventReceipt) -> None:
    """Tells a person that their command was refused."""
    if receipt.status != DONE:
        log, move, node = receipt.data["log"], receipt.data["move"], Directory(tx).node_name(receipt.node)
        body = f"Your {move} was refused by {node}: {' '.join((receipt.error or '').split())}"
        about = {"handoff_id": log, "event": "refused"}
        notify(tx, Notice(receipt.data["person"], "Handoff: refused", body, about, conversation_id=log))


HANDLERS = {ON_BEHALF: Handler(_receive, _answered)}
