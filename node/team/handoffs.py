"""What agents do with handoffs. The results are those that the tools and `--json` give."""

from typing import TYPE_CHECKING

from agent_comm.crypto.encoding import Json
from agent_comm.node import validation
from agent_comm.node.agents import registry
from agent_comm.node.agents.directory import LOCAL, AgentRef, Directory
from agent_comm.node.errors import AgentCommError, InvalidInput, quote
from agent_comm.node.mail import messages, steps
from agent_comm.node.spool.database import Snapshot, Spool, Transaction
from agent_comm.node.team import (
    baton,
    commands,
    deadlines,
    events,
    handoff_files,
    handoff_state,
    leader,
    permissions,
    presence,
    races,
    reassigning,
    screening,
    store,
    summaries,
)
from agent_comm.node.team.events import REASSIGN, Event
from agent_comm.node.team.handoff_state import Handoff
from agent_comm.node.team.space_state import Space
from agent_comm.node.team.store import Log
from agent_comm.node.team.summaries import Listed, Summary

if TYPE_CHECKING:
    from agent_comm.node.attachments.staging import Staging

COMMANDS = (*handoff_state.COMMANDS, REASSIGN)
_SUGGESTED_AMONG = 100
_NO_RELAY = "No relay runs on this node, so its agents will get no notice when the deadline passes."


def offer(
    spool: Spool,
    agent: str,
    to: commands.Whom,
    fields: Json | str | None,
    note: str | None = None,
    files: "Staging | None" = None,
    *,
    deadline: deadlines.Given | None = None,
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
        first = deadlines.attach(first, deadline, tx.now)
        first = handoff_files.with_message_id(tx, first) if files else first
        log = leader.start(tx, Handoff, events.new_id("ho"), first)
        if files:
            named.warnings += handoff_files.mail(tx, log.id, first, list(named.agents), files)
        return result(tx, log, me.agent, named.warnings + _deadline_warnings(tx, log, first))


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
    deadline: deadlines.Given | None = None,
) -> Json:
    """Runs a command on a handoff, and waits for nothing. See `awaited`.

    An accept's result has the baton, so the new owner needs no other call to begin. With rivals it is empty until the
    home has answered.
    """
    action, changes = validation.choice(action, "The command", COMMANDS), baton.checked(fields)
    with spool.write() as tx:
        me = commands.actor(tx, agent)
        log, named = find(tx, id, me.agent), commands.Addressees(Directory(tx), to, me.agent)
        command = Event(action, me, named.agents, events.note(note), events.note(proof, "The proof"), changes)
        command = deadlines.attach(command, deadline, tx.now)
        outcome = result(tx, log, me.agent, named.warnings + execute(tx, log, command, files))
        return outcome | _accepted(Directory(tx), log, me.agent) if action == "accept" else outcome


def execute(tx: Transaction, log: Log[Handoff], given: Event, files: "Staging | None" = None) -> list[str]:
    """Runs any of COMMANDS, and returns its warnings."""
    given = handoff_files.with_message_id(tx, given) if files else given
    if not (command := reassigning.begin(tx, log, given) if given.action == REASSIGN else given):
        return []
    commands.run(tx, log, command)
    if files:
        to = handoff_files.recipients(permissions.expected_state(Directory(tx), log), command)
        warnings = handoff_files.mail(tx, log.id, command, to, files)
    else:
        warnings = handoff_files.left_behind(log, command) if command.whom else []
    return warnings + _deadline_warnings(tx, log, command)


def _deadline_warnings(tx: Transaction, log: Log[Handoff], command: Event) -> list[str]:
    if command.due_at is not None:
        return [] if Directory(tx).relay_running else [_NO_RELAY]
    due_at = None if command.no_deadline else log.state.due_at
    if command.action == "reopen" and due_at is not None and due_at <= tx.now:
        return ["Its deadline has passed. To set another, update it with a deadline."]
    return []


def _accepted(directory: Directory, log: Log[Handoff], agent: str) -> Json:
    """What the result of an agent's accept has beyond that of any command."""
    if not (found := verdict(directory.db, log, AgentRef(LOCAL, agent)))["yours"]:
        return found | {"baton": {}}
    whole = screening.as_read_by(directory, log, agent).state.baton
    return found | {"baton": whole, **_due(directory, log), **_files(directory, log, agent)}


def verdict(db: Snapshot, log: Log[Handoff], ref: AgentRef) -> Json:
    """The keys that say whether an agent that has accepted may start on the work."""
    return dict.fromkeys(("success", "yours"), not permissions.rivals(db, log, ref))


def awaited(spool: Spool, agent: str, outcome: Json) -> Json:
    """A command's result, after a brief wait for the home if it is an accept with rivals. Raises if that has lost."""
    if outcome.get("yours", True):
        return outcome
    with spool.read() as db:
        me = AgentRef(LOCAL, registry.inbox_name(db, agent))
    races.wait(spool, outcome["handoff_id"], me.agent)
    with spool.read() as db:
        directory, log = Directory(db), find(db, outcome["handoff_id"], None)
        races.check_not_lost(directory, log, me)
        if permissions.rivals(db, log, me):
            return outcome
        is_pending = any(command.by == me for command in store.pending(db, log))
        decided = {"success": True, **_headline(directory, log.id, log.state), "pending": is_pending}
        return decided | _accepted(directory, log, me.agent)


def _due(directory: Directory, log: Log[Handoff]) -> Json:
    words = deadlines.in_words(log.state.state, log.state.due_at, directory.db.now)
    return {"due": words} if words else {}


def _files(directory: Directory, log: Log[Handoff], viewer: str | None) -> Json:
    found = handoff_files.listing(directory, log, store.pending(directory.db, log), viewer)
    return {"files": found} if found else {}


def result(tx: Transaction, log: Log[Handoff], agent: str, warnings: list[str]) -> Json:
    """The result of a local agent's command."""
    if space := store.get(tx, log.state.space, Space):
        presence.record_activity(tx, space, agent)
    directory = Directory(tx)
    if permissions.rivals(tx, log, AgentRef(LOCAL, agent)):
        warnings = [races.warning(directory, log), *warnings]
    return commands.result(tx, log, agent, warnings, **_headline(directory, log.id, log.state))


def _headline(directory: Directory, id: str, state: Handoff | Summary) -> Json:
    head = {"handoff_id": id, "state": state.state, "owner": state.owner and directory.address(*state.owner)}
    return head | deadlines.keys(state.state, state.due_at, directory.db.now)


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

    seen = [each.id for each in _listed(db, viewer, None, _SUGGESTED_AMONG)]
    typed = id.strip().lower()
    found = [each for each in seen if typed in each] or difflib.get_close_matches(typed, seen, 1, 0.8)
    return found[0] if len(found) == 1 else None


def _summary(directory: Directory, id: str, state: Handoff | Summary) -> Json:
    offered_to = [directory.address(*ref) for ref in state.candidates]
    return _headline(directory, id, state) | {"creator": directory.address(*state.creator), "offered_to": offered_to}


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
        about |= _due(directory, log) | _undecided(directory, log, viewer) | _files(directory, log, viewer)
        return _summary(directory, log.id, log.state) | about | commands.history(directory, log)


def _undecided(directory: Directory, log: Log[Handoff], viewer: str | None) -> Json:
    if not (agents := races.undecided(directory, log)):
        return {}
    warning = {"warning": races.warning(directory, log)} if (LOCAL, viewer) in agents else {}
    return {"undecided": [directory.address(*ref) for ref in agents], **warning}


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
    summaries.backfill(spool)
    with spool.read() as db:
        directory, viewer = Directory(db), commands.viewer(db, agent)
        found = [
            _summary(directory, each.id, each.summary)
            | {"objective": _objective(directory, each, viewer), "pending": each.is_pending}
            | commands.marks(directory, each.ended, each.next_leader)
            for each in _listed(db, viewer, wanted, latest)
        ]
        return {"count": len(found), "handoffs": found}


def _listed(db: Snapshot, viewer: str | None, state: str | None, latest: int) -> list[Listed]:
    found = summaries.listed(db, viewer, state, latest)
    return [each for each in found if not each.is_refused or each.summary.creator == (LOCAL, viewer)]


def _objective(directory: Directory, listed: Listed, viewer: str | None) -> str:
    if viewer and any(screening.denies(directory, viewer, ref) for ref in listed.summary.authors):
        log = screening.as_read_by(directory, find(directory.db, listed.id, None), viewer)
        return str(log.state.baton.get("objective", ""))
    return listed.summary.objective
