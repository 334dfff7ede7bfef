"""Comparing this node's agents with what its feeds last said of them.

Triggers make an agent's row in `own_entries` due whenever the agent may have changed, so the work follows the number
of changes and not the number of agents.
"""

import json
from collections.abc import Iterator
from typing import NamedTuple

from agent_comm.crypto.encoding import dumps
from agent_comm.node import liveness
from agent_comm.node.agents import access, profiles, registry
from agent_comm.node.agents.directory import LOCAL, AgentRef, Directory
from agent_comm.node.mesh import entries, store
from agent_comm.node.mesh.membership import MEMBER, Membership
from agent_comm.node.spool.database import Row, Snapshot, Transaction


class Listed(NamedTuple):
    """What the feeds say of an agent. Of one that is not registered, or was never compared, all is empty."""

    status: str = ""
    last_seen: int = 0
    entry: str | None = None
    """Its Entry as JSON, less the two fields above. None if the listing has no room for it."""
    details: str | None = None

    @property
    def size(self) -> int:
        return len(((self.entry or "") + (self.details or "")).encode())

    @property
    def guests(self) -> list[str]:
        return json.loads(self.details).get("guests", []) if self.details else []

    def full_entry(self) -> str:
        return f'{(self.entry or "")[:-1]},"status":"{self.status}","last_seen":{self.last_seen}}}'


class Change(NamedTuple):
    name: str
    before: Listed
    after: Listed
    due_at: float | None
    has_process: bool


class Comparison:
    """The changes to this node's agents, as one snapshot has them."""

    def __init__(self, db: Snapshot, me: str, membership: Membership) -> None:
        self._db, self._directory = db, Directory(db)
        self._guests = sorted(membership.restricted.keys() - {me})
        # A guest is on someone else's mesh, which has no business with its folders.
        self._tells_of_windows = membership.role(me) == MEMBER
        self._used: tuple[int, int] | None = None

    def changes(self, limit: int) -> Iterator[Change]:
        """Compares the agents that are due, and those whose process has ended. Some may turn out unchanged."""
        db = self._db
        ended = [row for row in db.rows(store.OWN_WITH_PROCESS) if not liveness.is_live(db.home, row["name"])]
        for row in {row["name"]: row for row in (*ended, *db.rows(store.OWN_DUE, db.now, limit))}.values():
            yield self._compare(row["name"], _listed(row))

    def _compare(self, name: str, before: Listed) -> Change:
        found = registry.find_local(self._directory, name)
        if found is None:
            return Change(name, before, Listed(), None, False)
        agent, has_process = found
        after = Listed(agent.status, max(int(agent.last_seen), 0), self._entry(agent), self._details(agent))
        if after.size > before.size and not self._take_room(before, after):
            after = after._replace(entry=None, details=None)
        due_at = registry.status_lasts_until(agent, has_process)
        return Change(name, before, after, due_at, has_process and agent.status != "offline")

    def _entry(self, agent: registry.Agent) -> str:
        aliases = [alias for (alias,) in self._db.rows(store.LOCAL_ALIASES, agent.name)]
        optional = {
            "key": agent.name if aliases else None,
            "aliases": aliases,
            "capabilities": agent.capabilities,
            "transport": agent.transport != "sqlite" and agent.transport,
            "device": agent.device,
            "metadata": agent.metadata,
            "profile": agent.profile != profiles.DEFAULT and agent.profile,
            "source": access.is_source(self._db, AgentRef(LOCAL, agent.name)),
        }
        return dumps({"name": agent.display_name} | {field: value for field, value in optional.items() if value})

    def _details(self, agent: registry.Agent) -> str | None:
        guests = [guest for guest in self._guests if access.is_reachable(self._db, agent.name, guest)]
        facts = (agent.window_facts() if self._tells_of_windows else {}) | {"guests": guests}
        known = {field: value for field, value in facts.items() if value}
        return dumps({"name": agent.name, **known}) if known else None

    def _take_room(self, before: Listed, after: Listed) -> bool:
        agents, size = self._used or self._db.rows(store.OWN_USAGE)[0]
        self._used = agents, size
        agents, size = agents + (before.entry is None), size + after.size - before.size
        if has_room := agents <= entries.MAX_AGENTS and size <= entries.MAX_BYTES:
            self._used = agents, size
        return bool(has_room)


def save(tx: Transaction, changes: list[Change]) -> None:
    for name, _, after, due_at, has_process in changes:
        if after.status:
            tx.execute(store.SAVE_OWN_ENTRY, due_at, tx.now, has_process, *after, after.size, name)
        else:
            tx.execute(store.DELETE_OWN_ENTRY, name)
    if any(change.after.size < change.before.size for change in changes):
        tx.execute(store.MAKE_OMITTED_DUE)


def listed(db: Snapshot) -> Iterator[tuple[str, Listed]]:
    return ((row["name"], _listed(row)) for row in db.cursor(store.OWN_LISTED))


def latest_first(db: Snapshot) -> Iterator[str]:
    """Each listed agent's Entry as JSON."""
    return (_listed(row).full_entry() for row in db.cursor(store.OWN_LATEST_FIRST))


def count(db: Snapshot) -> int:
    return int(db.value(store.COUNT_OWN_COMPARED))


def omitted(db: Snapshot) -> int:
    """How many agents the listing has no room for."""
    return int(db.value(store.COUNT_OWN_OMITTED))


def _listed(row: Row) -> Listed:
    return Listed(*(row[field] for field in Listed._fields))
