"""Spaces and handoffs in the spool. Only their events are stored, and their state is what those add up to."""

import contextlib
import json
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from agent_comm.crypto.encoding import dumps
from agent_comm.node.agents.directory import AgentRef, Directory
from agent_comm.node.errors import AgentCommError
from agent_comm.node.spool.database import Snapshot, Transaction
from agent_comm.node.team.events import Event, Show
from agent_comm.node.team.handoff_state import Handoff
from agent_comm.node.team.space_state import Space

State = TypeVar("State", bound=Space | Handoff)

KINDS: dict[str, type[Space | Handoff]] = {Space.KIND: Space, Handoff.KIND: Handoff}

_OPEN_TO = """ended IS NULL AND EXISTS (SELECT 1 FROM team_events WHERE log = id AND instr(event, ?))
    AND (SELECT json_extract(event, '$.move') FROM team_events WHERE log = id ORDER BY seq DESC LIMIT 1)
        NOT IN ('approve', 'cancel')"""


@dataclass
class Log(Generic[State]):
    id: str
    home: str
    ended: str | None
    asked: str | None
    events: list[Event]
    state: State


def replay(kind: type[State], events: list[Event]) -> State:
    state = kind()
    for event in events:
        state.apply(event)
    return state


def find(db: Snapshot, kind: type[State], where: str = "1", *parameters: Any) -> list[Log[State]]:
    """Oldest first."""
    found = []
    for row in db.rows(f"SELECT * FROM team_logs WHERE kind = '{kind.KIND}' AND {where} ORDER BY rowid", *parameters):
        events = _events(db, "SELECT event FROM team_events WHERE log = ? ORDER BY seq", row["id"])
        found.append(Log(row["id"], row["home"], row["ended"], row["asked"], events, replay(kind, events)))
    return found


def open_to(db: Snapshot, kind: type[State], agent: str) -> list[Log[State]]:
    """The logs that name a local agent, less those that have ended or were just closed. Only these are replayed."""
    return find(db, kind, _OPEN_TO, dumps({"node": "", "agent": agent}))


def every(db: Snapshot, where: str, *parameters: Any) -> list[Log[Any]]:
    return [log for kind in KINDS.values() for log in find(db, kind, where, *parameters)]


def get(db: Snapshot, id: str) -> Log[Any] | None:
    return next(iter(every(db, "id = ?", id)), None)


def _events(db: Snapshot, sql: str, id: str) -> list[Event]:
    return [Event.from_wire(json.loads(row[0]), "") for row in db.rows(sql, id)]


def add(tx: Transaction, kind: type[State], id: str, home: str, name: str) -> Log[State]:
    tx.execute("INSERT INTO team_logs (id, kind, name, home) VALUES (?, ?, ?, ?)", id, kind.KIND, name, home)
    return Log(id, home, None, None, [], replay(kind, []))


def append(tx: Transaction, log: Log[Any], event: Event) -> list[AgentRef]:
    """Returns who must be told."""
    log.events.append(event)
    tx.execute("INSERT INTO team_events VALUES (?, ?, ?)", log.id, len(log.events), dumps(event.to_wire("")))
    told: list[AgentRef] = log.state.apply(event)
    return told


def pending(db: Snapshot, log: Log[Any]) -> list[Event]:
    return _events(db, "SELECT event FROM team_requests WHERE log = ? ORDER BY position, rowid", log.id)


def expected(db: Snapshot, log: Log[State]) -> State:
    """The state once the home has taken this node's pending moves, so that one move can follow another offline."""
    state, directory = replay(type(log.state), log.events), Directory(db)
    for event in pending(db, log):
        with contextlib.suppress(AgentCommError):
            state.check(event, is_guest(directory, ""), full(directory))
            state.apply(event)
    return state


def full(directory: Directory) -> Show:
    return lambda party: directory.full_address(*party)


def is_guest(directory: Directory, node: str) -> bool:
    if not node:
        return directory.db.meta("role") == "guest"
    return node not in directory.peers or not directory.peers[node].member


def is_admitted(directory: Directory, node: str) -> bool:
    return not node or (node in directory.peers and directory.peers[node].admitted)
