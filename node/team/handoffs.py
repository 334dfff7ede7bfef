"""What agents do with handoffs. The results are those that the tools and `--json` give."""

from typing import TYPE_CHECKING

from agent_comm.crypto.encoding import Json
from agent_comm.node import validation
from agent_comm.node.agents.directory import LOCAL, AgentRef, Directory
from agent_comm.node.errors import AgentCommError, InvalidInput, quote
from agent_comm.node.mail import messages, steps
from agent_comm.node.spool.database import Snapshot, Spool, Transaction
from agent_comm.node.team import (
    baton,
    commands,
    events,
    handoff_files,
    handoff_state,
    leader,
    permissions,
    presence,
    screening,
    store,
)
from agent_comm.node.team.events import Event
from agent_comm.node.team.handoff_state import Handoff
from agent_comm.node.team.space_state import Space
from agent_comm.node.team.store import Log

if TYPE_CHECKING:
    from agent_comm.node.attachments.staging import Staging

_SUGGESTED_AMONG = 100


def offer(
    spool: Spool,
    agent: str,
    to: commands.Whom,
    fields: Json | str | None,
    note: str | None = None,
    files: "Staging | None" = None,
    **terms: str | None,
) -> Json:
    """Offers work, which the first to accept will own. `terms` are baton fields that override those in `fields`.

    `files` come from `handoff_files.staged`, here and in `run`.
    """
    given = baton.checked(fields), baton.checked({name: text or None for name, text in terms.items()})
    whole = baton.within_limit(baton.merged(*given))
    handoff_state.check_terms(whole)
    with spool.write() as tx:
        me = commands.actor(tx, agent)
        named = commands.Addressees(Directory(tx), to, me.agent)
        if not named.agents or me in named.agents:
            raise InvalidInput("Name another agent to offer it to, such as bob, bob@desk or #space.")
        first = Event("offer", me, named.agents, events.note(note), baton=whole, space=named.space)
        first = handoff_files.with_message_id(tx, first) if files else first
        log = leader.start(tx, Handoff, events.new_id("ho"), first)
        if files:
            named.warnings += handoff_files.mail(tx, log.id, first, list(named.agents), files)
        return result(tx, log, me.agent, named.warnings)


def run(
    spool: Spool,
    action: str,
    id: str,
    agent: str,
    *,
    to: commands.Whom | None = None,
    note: str | None = None,
    proof: str | None = None,
    fields: Json | str | None = None,
    files: "Staging | None" = None,
) -> Json:
    """Runs a command on a handoff. An accept's result has the baton, so the new owner needs no other call to begin."""
    action, changes = validation.choice(action, "The command", handoff_state.COMMANDS), baton.checked(fields)
    with spool.write() as tx:
        me = commands.actor(tx, agent)
        log, named = find(tx, id, me.agent), commands.Addressees(Directory(tx), to, me.agent)
        command = Event(action, me, named.agents, events.note(note), events.note(proof, "The proof"), changes)
        if files:
            named.warnings += _run_with_files(tx, log, handoff_files.with_message_id(tx, command), files)
        else:
            commands.run(tx, log, command)
            named.warnings += handoff_files.left_behind(log, command) if command.whom else []
        outcome = result(tx, log, me.agent, named.warnings)
        if action == "accept":
            outcome["baton"] = screening.as_read_by(Directory(tx), log, me.agent).state.baton
            outcome |= _files(Directory(tx), log, me.agent)
        return outcome


def _run_with_files(tx: Transaction, log: Log[Handoff], command: Event, files: "Staging") -> list[str]:
    expected = permissions.expected_state(Directory(tx), log)
    commands.run(tx, log, command)
    expected.apply(command)
    return handoff_files.mail(tx, log.id, command, handoff_files.recipients(expected, command), files)


def _files(directory: Directory, log: Log[Handoff], viewer: str | None) -> Json:
    found = handoff_files.listing(directory, log, store.pending(directory.db, log), viewer)
    return {"files": found} if found else {}


def result(tx: Transaction, log: Log[Handoff], agent: str, warnings: list[str]) -> Json:
    """The result of a local agent's command."""
    if space := store.get(tx, log.state.space, Space):
        presence.record_activity(tx, space, agent)
    return commands.result(tx, log, agent, warnings, **_headline(Directory(tx), log))


def _headline(directory: Directory, log: Log[Handoff]) -> Json:
    owner = log.state.owner
    return {"handoff_id": log.id, "state": log.state.state, "owner": owner and directory.address(*owner)}


def _sees(db: Snapshot, log: Log[Handoff], viewer: str | None) -> bool:
    if viewer is None:
        return True
    return AgentRef(LOCAL, viewer) in log.state.agents() and not screening.is_withheld(db, log, viewer)


def find(db: Snapshot, id: str, viewer: str | None) -> Log[Handoff]:
    if (log := store.get(db, validation.label(id, "A handoff's id"), Handoff)) and _sees(db, log, viewer):
        return log
    cause = f"No handoff {quote(id)} is known to {viewer or 'this node'}."
    if messages.is_handoff_id(viewer):
        cause += " Give the handoff's id first, and then the agent."
    elif near := similar(db, id, viewer):
        cause += f" Did you mean {near}?"
    raise AgentCommError(f"{cause} See: agent-comm handoff list", code="unknown_handoff")


def similar(db: Snapshot, id: str, viewer: str | None) -> str | None:
    """The id of a recent handoff, if `id` is a part of it or a slip of the hand."""
    import difflib

    seen = [log.id for log in store.recent_handoffs(db, _SUGGESTED_AMONG) if _sees(db, log, viewer)]
    typed = id.strip().lower()
    found = [each for each in seen if typed in each] or difflib.get_close_matches(typed, seen, 1, 0.8)
    return found[0] if len(found) == 1 else None


def _summary(directory: Directory, log: Log[Handoff]) -> Json:
    offered_to = [directory.address(*ref) for ref in log.state.candidates]
    return _headline(directory, log) | {"creator": directory.address(*log.state.creator), "offered_to": offered_to}


def show(spool: Spool, id: str, agent: str | None = None) -> Json:
    """A handoff in full. An agent sees only those that it has had a part in; the node's owner sees them all."""
    with spool.read() as db:
        directory, viewer = Directory(db), commands.viewer(db, agent)
        log = screening.as_read_by(directory, find(db, id, viewer), viewer)
        about: Json = {
            "home": directory.node_name(log.leader),
            "baton": log.state.baton,
            "proof": log.state.proof or None,
        }
        about = {**about, **_step(directory, log, viewer), **_in_transit(directory, log, viewer)}
        return _summary(directory, log) | about | _files(directory, log, viewer) | commands.history(directory, log)


def _in_transit(directory: Directory, log: Log[Handoff], viewer: str | None) -> Json:
    """The nodes that have not confirmed all that this one sent of a handoff: its commands, their files, and mail."""
    rows = directory.db.rows(store.IN_TRANSIT, log.id, viewer)
    found = {directory.node_name(node): "relayed" if is_held else "outbound" for node, is_held in rows}
    return {"in_transit": found} if found else {}


def _step(directory: Directory, log: Log[Handoff], viewer: str | None) -> steps.StepReport:
    """The last step of the worker whose turn it is."""
    state = permissions.expected_state(directory, log)
    turn = state.candidates or ([state.owner] if state.owner and state.state in ("accepted", "blocked") else [])
    heard = [ref for ref in turn if not (viewer and screening.denies(directory, viewer, ref))]
    return steps.of_conversation(directory.db, heard, log.id)


def listing(spool: Spool, agent: str | None = None, state: str | None = None, *, latest: int = -1) -> Json:
    """The handoffs that an agent sees, newest first. `latest` looks only at that many, the most recently changed."""
    wanted = validation.choice(state, "The state", handoff_state.STATES) if state else None
    with spool.read() as db:
        directory, viewer = Directory(db), commands.viewer(db, agent)
        found = []
        for log in reversed(store.recent_handoffs(db, latest)):
            if _sees(db, log, viewer) and wanted in (None, log.state.state):
                objective = screening.as_read_by(directory, log, viewer).state.baton.get("objective", "")
                about = {"objective": objective, "pending": bool(store.pending(db, log))}
                found.append(_summary(directory, log) | about | commands.marks(directory, log))
        return {"count": len(found), "handoffs": found}
