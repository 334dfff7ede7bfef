"""Following the mail that passes through this node, without touching it."""

import json
from dataclasses import dataclass

from agent_comm.node import names
from agent_comm.node.agents import registry
from agent_comm.node.agents.directory import Directory, is_url
from agent_comm.node.mail import queries, routing, status, store
from agent_comm.node.mail.delivery import Delivery
from agent_comm.node.mail.messages import Message
from agent_comm.node.monitor import change_scan
from agent_comm.node.spool.database import Snapshot, Spool


@dataclass(frozen=True, slots=True)
class Change:
    """A delivery's new state, as `status` gives it."""

    sender: str
    delivery: status.DeliveryReport


class Tail:
    """What happens from now on; with `agent`, only to mail from or to it. Each message comes once.

    Statuses are sampled, so one that lasts less than the time between two looks may be passed over.
    """

    def __init__(self, spool: Spool, agent: str | None = None, *, statuses: bool = False) -> None:
        self._spool = spool
        self._sweep = change_scan.ChangeScan() if statuses else None
        self._states: dict[int, str] = {}
        """Per block, as text, since a million objects would take ten times the memory."""
        self._shown: int | None = None
        with spool.read() as db:
            self._party = None if agent is None else _party(db, agent)
            self._seen: int = db.value("SELECT ifnull(max(id), 0) FROM deliveries")
            self._swept = self._seen
            for block in self._sweep.changed(db) if self._sweep else ():
                self._states[block] = _states(db, block)

    def look(self) -> list[Message | Change]:
        if self._sweep:
            store.expire_due(self._spool)
        with self._spool.read() as db:
            directory = Directory(db)
            found: list[Message | Change] = []
            while not found and (new := queries.deliveries_after(db, self._seen, 256)):
                self._seen = new[-1].id
                for d in new:
                    if d.message != self._shown and self._concerns(d):
                        self._shown = d.message
                        found.append(queries.load(directory, d))
            # A status never comes before its message.
            caught_up = db.row("SELECT 1 FROM deliveries WHERE id > ?", self._seen) is None
            if self._sweep and caught_up and self._sweep.is_rested:
                found += [change for block in self._sweep.changed(db) for change in self._changes(directory, block)]
                self._swept = self._seen
            return found

    def _changes(self, directory: Directory, block: int) -> list[Change]:
        db, found = directory.db, []
        before, self._states[block] = json.loads(self._states.get(block, "{}")), _states(db, block)
        for d in queries.deliveries_between(db, block * change_scan.BLOCK, (block + 1) * change_scan.BLOCK):
            state = f"{d.status} {d.attempt}"
            unsaid = ("outbound 0" if d.node else "queued 0") if d.id > self._swept else state
            if before.get(str(d.id), unsaid) != state and self._concerns(d):
                id = db.value("SELECT id FROM messages WHERE seq = ?", d.message)
                found.append(Change(directory.address(d.origin, d.sender), status.delivery_report(directory, id, d)))
        return found

    def _concerns(self, d: Delivery) -> bool:
        return self._party in (None, (d.origin, d.sender), ("" if is_url(d.node) else d.node, d.agent))


def _states(db: Snapshot, block: int) -> str:
    """Of the deliveries that can still change."""
    states: str = db.value(
        f"""SELECT json_group_object(d.id || '', d.status || ' ' || d.attempt) FROM deliveries d
        WHERE {change_scan.IN_BLOCK} AND d.status != 'acked'""",
        block,
    )
    return states


def _party(db: Snapshot, agent: str) -> tuple[str, str]:
    """A bare name that nobody has yet is a local agent that is still to come."""
    directory, agent = Directory(db), names.without_mention(agent)
    if "@" not in agent and not any(directory.nodes_with(name := registry.local_name(db, agent))):
        return "", name
    target = routing.resolve_one(directory, routing.normalise(agent))
    return target.node, target.agent
