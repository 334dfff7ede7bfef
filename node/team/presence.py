"""When each member was last active in a space, and the status that it has set.

A node speaks only for its own agents, straight to the nodes of the other members and sealed like mail. Times travel
as ages, so no two clocks are compared.
"""

import json
from dataclasses import replace
from typing import TYPE_CHECKING

from agent_comm.crypto.encoding import Json, dumps
from agent_comm.node import names, validation
from agent_comm.node.agents import access, registry, status
from agent_comm.node.agents.directory import LOCAL, AgentRef, Directory
from agent_comm.node.agents.status import AgentStatus
from agent_comm.node.mail import frames
from agent_comm.node.mesh.events import post
from agent_comm.node.settings import DAY
from agent_comm.node.spool.database import Snapshot, Spool, Transaction
from agent_comm.node.team import permissions, store
from agent_comm.node.team.space_state import Space
from agent_comm.node.team.store import Log

if TYPE_CHECKING:
    from agent_comm.node.team import wire

KIND = "team.presence"

IDLE_SECONDS = 15 * 60.0
STALE_SECONDS = 3600.0


def touch(tx: Transaction, space: str, member: AgentRef, age: float = 0) -> None:
    """Records that a member was active `age` seconds ago, unless it is known to have been active since."""
    tx.execute(store.SET_ACTIVE, space, *member, tx.now - age, tx.now)


def record_activity(tx: Transaction, log: Log[Space], agent: str) -> None:
    """Records that a local member is active, and tells the other members' nodes, which would not otherwise see it."""
    if AgentRef(LOCAL, agent) in log.state.members and not log.ended:
        touch(tx, log.id, AgentRef(LOCAL, agent))
        _announce(tx, log, agent, {ref.node for ref in log.state.members})


def announce_all(tx: Transaction, log: Log[Space], node: str) -> None:
    """Sends the presence of every local member to one node, if that node has a member."""
    if any(ref.node == node for ref in log.state.members):
        for ref in log.state.members:
            if ref.node == LOCAL:
                _announce(tx, log, ref.agent, {node})


def _announce(tx: Transaction, log: Log[Space], agent: str, nodes: set[str]) -> None:
    if (row := tx.row(store.PRESENCE, log.id, LOCAL, agent)) is None:
        return
    # The revision is tied to the clock, so that it goes on rising after a restore.
    revision, stream, directory = max(row["revision"] + 1, int(tx.now * 1000)), f"{log.id}/{agent}", Directory(tx)
    tx.execute(store.SET_NEWER_STATUS, revision, None, log.id, LOCAL, agent)
    data = {"space": log.id, "version": len(log.events), "agent": agent, "revision": revision}
    data["status"] = status.of(tx, agent, log.id).to_dict()
    for node in sorted(nodes - {LOCAL}):
        if permissions.is_admitted(directory, node) and not access.is_hidden(tx, AgentRef(LOCAL, agent), node):
            tx.execute(store.DROP_QUEUED_ITEMS, node, stream, KIND)
            post(tx, node, KIND, data, stream=stream, seconds=7 * DAY, since=row["active_at"])


def receive(tx: Transaction, origin: str, id: str, item: "wire.Presence") -> None:
    """Records the presence of another node's agent. The status with the highest revision counts."""
    member, given = AgentRef(origin, names.canonical(item.agent)), item.status
    level = given.interruptibility if given.interruptibility in status.INTERRUPTIBILITIES else None
    reported = _changed(AgentStatus(), given.state, given.current_task, level)
    log = permissions.check_sender(Directory(tx), item.space, item.version, member)
    touch(tx, log.id, member, item.age)
    tx.execute(store.SET_NEWER_STATUS, item.revision, dumps(reported.to_dict()), log.id, *member)


def of(db: Snapshot, space: str, member: AgentRef) -> Json:
    """A member's presence and status. One whose node has not been heard from is stale."""
    row = db.row(store.PRESENCE, space, *member)
    quiet = db.now - row["active_at"] if row else STALE_SECONDS
    presence = "active" if quiet < IDLE_SECONDS else "idle" if quiet < STALE_SECONDS else "stale"
    remote_status = AgentStatus(**json.loads((row and row["status"]) or "{}"))
    reported = status.of(db, member.agent, space) if member.node == LOCAL else remote_status
    return {"presence": presence, "last_active": row and validation.iso(row["active_at"]), **reported.to_dict()}


def _changed(old: AgentStatus, state: str | None, task: str | None, interruptibility: str | None) -> AgentStatus:
    def line(value: str, what: str, maximum: int) -> str | None:
        return validation.label(value, what, maximum) if validation.text(value, what).strip() else None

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
    """Sets and returns an agent's status, as activity in all its spaces. None keeps a field; empty text clears it."""
    if state is None and current_task is None and interruptibility is None:
        with spool.read() as db:
            return {"success": True, **status.of(db, registry.local_name(db, agent)).to_dict()}
    with spool.write() as tx:
        name = registry.ensure_registered(tx, agent, implicit=True)
        new = _changed(status.of(tx, name), state, current_task, interruptibility)
        tx.execute(store.SET_LOCAL_STATUS, name, *new.to_dict().values())
        for log in store.spaces_with_presence(tx, name):
            record_activity(tx, log, name)
        return {"success": True, **new.to_dict()}


def set_status_in(tx: Transaction, log: Log[Space], agent: str, given: dict[str, str | None]) -> None:
    """Sets fields of a local member's status in one space. Empty text returns a field to the general status."""
    checked = _changed(AgentStatus(), *given.values()).to_dict()
    own = status.set_in(tx, agent, log.id)
    fields = [own.get(name) if value is None else checked[name] if value else None for name, value in given.items()]
    tx.execute(store.SET_SPACE_STATUS, log.id, agent, *fields)
    record_activity(tx, log, agent)
