"""When each member last took part in a space, and the status that it has set.

A node speaks only for its own agents, straight to the nodes of the other members and sealed like mail. Times travel
as ages, so no two clocks are compared.
"""

import json
from dataclasses import replace

from agent_comm.crypto.encoding import Fields, Json, dumps
from agent_comm.node import names, validation
from agent_comm.node.agents import registry, status
from agent_comm.node.agents.directory import AgentRef, Directory
from agent_comm.node.agents.status import Status
from agent_comm.node.mail import frames
from agent_comm.node.mesh import events
from agent_comm.node.settings import DAY
from agent_comm.node.spool.database import Snapshot, Spool, Transaction
from agent_comm.node.team import event_store, permissions
from agent_comm.node.team.event_store import Log
from agent_comm.node.team.space_state import Space

KIND = "team.presence"

IDLE_SECONDS = 15 * 60.0
STALE_SECONDS = 3600.0

_ROW = "FROM space_presence WHERE space = ? AND node = ? AND agent = ?"


def touch(tx: Transaction, space: str, party: AgentRef, age: float = 0) -> None:
    tx.execute(
        """INSERT INTO space_presence VALUES (?1, ?2, ?3, ?4, 0, NULL)
        ON CONFLICT DO UPDATE SET active_at = max(min(active_at, ?5), ?4)""",
        *(space, *party, tx.now - age, tx.now),
    )


def took_part(tx: Transaction, log: Log[Space], agent: str) -> None:
    """For what a local member does that the other members' nodes would not otherwise see."""
    if AgentRef("", agent) in log.state.members and not log.ended:
        touch(tx, log.id, AgentRef("", agent))
        _announce(tx, log, agent, {party.node for party in log.state.members})


def introduce(tx: Transaction, log: Log[Space], newcomer: AgentRef) -> None:
    if newcomer.node:
        repeat(tx, log, newcomer.node)
    else:
        took_part(tx, log, newcomer.agent)


def repeat(tx: Transaction, log: Log[Space], node: str) -> None:
    """Tells one member's node of all the members here."""
    if any(party.node == node for party in log.state.members):
        for party in log.state.members:
            if not party.node:
                _announce(tx, log, party.agent, {node})


def _announce(tx: Transaction, log: Log[Space], agent: str, nodes: set[str]) -> None:
    row = tx.row(f"SELECT active_at, revision {_ROW}", log.id, "", agent)
    if row is None:
        return
    # Tied to the clock, so that it goes on rising after a restore.
    revision, stream, directory = max(row[1] + 1, int(tx.now * 1000)), f"{log.id}/{agent}", Directory(tx)
    tx.execute(
        "UPDATE space_presence SET revision = ? WHERE space = ? AND node = '' AND agent = ?", revision, log.id, agent
    )
    data = {"space": log.id, "version": len(log.events), "agent": agent, "revision": revision}
    data["status"] = status.of(tx, agent).to_dict()
    for node in sorted(nodes):
        if node and event_store.is_admitted(directory, node):
            tx.execute("DELETE FROM outbox WHERE node = ? AND stream = ?", node, stream)
            events.post(tx, node, KIND, data, stream=stream, seconds=7 * DAY, since=row[0])


def receive(tx: Transaction, origin: str, id: str, raw: Json) -> None:
    data = Fields(raw)
    party, given = AgentRef(origin, names.canonical(data.text("agent"))), data.object("status")
    level = given.text("interruptibility", "always")
    said = _changed(
        Status(),
        *(given.text("state", ""), given.text("current_task", "")),
        level if level in status.INTERRUPTIBILITIES else None,
    )
    log = permissions.speaking_in(Directory(tx), data.text("space"), data.integer("version"), party)
    touch(tx, log.id, party, data.number("age", 0))
    tx.execute(
        """UPDATE space_presence SET revision = ?1, status = ?2
        WHERE space = ?3 AND node = ?4 AND agent = ?5 AND revision < ?1""",
        *(data.integer("revision"), dumps(said.to_dict()), log.id, *party),
    )


def of(db: Snapshot, space: str, party: AgentRef) -> Json:
    """A member whose node has not been heard from is stale."""
    row = db.row(f"SELECT active_at, status {_ROW}", space, *party)
    quiet = db.now - row[0] if row else STALE_SECONDS
    said = json.loads((row and row[1]) or "{}") if party.node else status.of(db, party.agent).to_dict()
    return {
        "presence": "active" if quiet < IDLE_SECONDS else "idle" if quiet < STALE_SECONDS else "stale",
        "last_active": row and validation.iso(row[0]),
        **Status(**said).to_dict(),
    }


def _changed(old: Status, state: str | None, task: str | None, interruptibility: str | None) -> Status:
    def line(value: str, what: str, most: int) -> str | None:
        return validation.label(value, what, most) if validation.text(value, what).strip() else None

    if state is not None:
        old = replace(old, state=line(state, "The state", frames.STATE_CHARACTERS))
    if task is not None:
        old = replace(old, current_task=line(task, "The current task", frames.TASK_CHARACTERS))
    if interruptibility is not None:
        level = validation.choice(interruptibility or "always", "The interruptibility", status.INTERRUPTIBILITIES)
        old = replace(old, interruptibility=level)
    return old


def set_status(
    spool: Spool,
    agent: str,
    state: str | None = None,
    current_task: str | None = None,
    interruptibility: str | None = None,
) -> Json:
    """What is left out stays, and empty text clears. Setting anything counts as taking part in all its spaces."""
    if state is None and current_task is None and interruptibility is None:
        with spool.read() as db:
            return {"success": True, **status.of(db, registry.local_name(db, agent)).to_dict()}
    with spool.write() as tx:
        name = registry.ensure_registered(tx, agent, implicit=True)
        new = _changed(status.of(tx, name), state, current_task, interruptibility)
        tx.execute("INSERT OR REPLACE INTO agent_statuses VALUES (?, ?, ?, ?)", name, *new.to_dict().values())
        for log in event_store.find(
            tx, Space, "id IN (SELECT space FROM space_presence WHERE node = '' AND agent = ?)", name
        ):
            took_part(tx, log, name)
        return {"success": True, **new.to_dict()}
