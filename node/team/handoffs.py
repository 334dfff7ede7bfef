"""What agents do with handoffs. Each function returns the result that tools and `--json` give."""

from agent_comm.crypto.encoding import Json
from agent_comm.node import validation
from agent_comm.node.agents import registry
from agent_comm.node.agents.directory import AgentRef, Directory
from agent_comm.node.errors import AgentCommError, InvalidInput, quote
from agent_comm.node.spool.database import Snapshot, Spool, Transaction
from agent_comm.node.team import baton, commands, event_store, events, handoff_state, leader, presence
from agent_comm.node.team.event_store import Log
from agent_comm.node.team.events import Event
from agent_comm.node.team.handoff_state import Handoff
from agent_comm.node.team.space_state import Space

_MOVED_LAST = """id IN (SELECT id FROM team_logs l WHERE kind = ?
    ORDER BY (SELECT max(rowid) FROM team_events WHERE log = l.id) DESC LIMIT ?)"""


def offer(
    spool: Spool, agent: str, to: commands.Whom, fields: Json | str | None, note: str | None = None, **terms: str | None
) -> Json:
    """`terms` are fields that were given singly, and count before those in `fields`. The first to accept owns it."""
    whole = baton.within_limit(
        baton.merged(baton.checked(fields), baton.checked({k: v or None for k, v in terms.items()}))
    )
    handoff_state.check_terms(whole)
    with spool.write() as tx:
        me = AgentRef("", registry.ensure_registered(tx, agent, implicit=True))
        named = commands.Named(Directory(tx), to, me.agent)
        if not named.parties or me in named.parties:
            raise InvalidInput("Name another agent to offer it to, such as bob, bob@desk or #space.")
        first = Event("offer", me, named.parties, events.note(note), baton=whole, space=named.space)
        return _outcome(tx, leader.start(tx, Handoff, "ho", first), me.agent, named.warnings)


def move(
    spool: Spool,
    what: str,
    id: str,
    agent: str,
    *,
    to: commands.Whom | None = None,
    note: str | None = None,
    proof: str | None = None,
    fields: Json | str | None = None,
) -> Json:
    """An accept's result carries the baton, so that the new owner needs no other call to begin."""
    what, changes = validation.choice(what, "The move", handoff_state.MOVES), baton.checked(fields)
    with spool.write() as tx:
        me = AgentRef("", registry.ensure_registered(tx, agent, implicit=True))
        log, named = _find(tx, id, me.agent), commands.Named(Directory(tx), to, me.agent)
        commands.make(
            tx, log, Event(what, me, named.parties, events.note(note), events.note(proof, "The proof"), changes)
        )
        return _outcome(tx, log, me.agent, named.warnings) | ({"baton": log.state.baton} if what == "accept" else {})


def _outcome(tx: Transaction, log: Log[Handoff], agent: str, warnings: list[str]) -> Json:
    for space in event_store.find(tx, Space, "id = ?", log.state.space):
        presence.took_part(tx, space, agent)
    return {"success": True, **_standing(Directory(tx), log), **commands.outcome(tx, log, agent, warnings)}


def _standing(directory: Directory, log: Log[Handoff]) -> Json:
    owner = log.state.owner
    return {"handoff_id": log.id, "state": log.state.state, "owner": owner and directory.address(*owner)}


def _sees(log: Log[Handoff], viewer: str | None) -> bool:
    return viewer is None or AgentRef("", viewer) in log.state.parties()


def _find(db: Snapshot, id: str, viewer: str | None) -> Log[Handoff]:
    for log in event_store.find(db, Handoff, "id = ?", validation.label(id, "A handoff's id")):
        if _sees(log, viewer):
            return log
    raise AgentCommError(
        f"No handoff {quote(id)} is known to {viewer or 'this node'}. See: agent-comm handoff list",
        code="unknown_handoff",
    )


def _summary(directory: Directory, log: Log[Handoff]) -> Json:
    return _standing(directory, log) | {
        "creator": directory.address(*log.state.creator),
        "offered_to": [directory.address(*party) for party in log.state.candidates],
    }


def show(spool: Spool, id: str, agent: str | None = None) -> Json:
    """An agent sees only the handoffs that it has had a part in; the person at the node sees them all."""
    with spool.read() as db:
        directory, log = Directory(db), _find(db, id, None if agent is None else registry.local_name(db, agent))
        about = {"home": directory.node_name(log.home), "baton": log.state.baton, "proof": log.state.proof or None}
        return _summary(directory, log) | about | commands.history(directory, log)


def listing(spool: Spool, agent: str | None = None, state: str | None = None, *, latest: int = -1) -> Json:
    """Newest first. With `latest`, only among so many that moved last."""
    wanted = validation.choice(state, "The state", handoff_state.STATES) if state else None
    with spool.read() as db:
        directory, viewer = Directory(db), None if agent is None else registry.local_name(db, agent)
        found = [
            _summary(directory, log)
            | {"objective": log.state.baton.get("objective", ""), "pending": bool(event_store.pending(db, log))}
            | ({"ended": log.ended} if log.ended else {})
            for log in reversed(event_store.find(db, Handoff, _MOVED_LAST, Handoff.KIND, latest))
            if _sees(log, viewer) and wanted in (None, log.state.state)
        ]
        return {"count": len(found), "handoffs": found}
