"""Following the mail that passes through this node, without touching it."""

import json
from dataclasses import dataclass

from agent_comm.node import names
from agent_comm.node.agents import registry
from agent_comm.node.agents.directory import LOCAL, AgentRef, Directory, is_url
from agent_comm.node.mail import queries, routing, status
from agent_comm.node.mail.delivery import Delivery
from agent_comm.node.mail.messages import Message
from agent_comm.node.mail.store import expire_due
from agent_comm.node.monitor import change_scan, store
from agent_comm.node.spool.database import Snapshot, Spool


@dataclass(frozen=True, slots=True)
class StatusChange:
    """A delivery's new state, as `status` gives it."""

    sender: str
    delivery: status.DeliveryReport


class Tail:
    """Reports new mail and status changes; with `agent`, only of mail from or to it. Each message comes once.

    Statuses are sampled, so one that lasts less than the time between two looks may be missed.
    """

    def __init__(self, spool: Spool, agent: str | None = None, *, statuses: bool = False) -> None:
        self._spool = spool
        self._scan = change_scan.ChangeScan() if statuses else None
        self._states: dict[int, str] = {}
        """Each block's statuses as JSON text, since a million objects would take ten times the memory."""
        self._shown: int | None = None
        with spool.read() as db:
            self._agent = None if agent is None else _resolve(db, agent)
            self._seen: int = db.value(store.NEWEST_DELIVERY)
            self._scanned = self._seen
            for block in self._scan.changed(db) if self._scan else ():
                self._states[block] = db.value(store.BLOCK_STATES, block)

    def look(self) -> list[Message | StatusChange]:
        if self._scan:
            expire_due(self._spool)
        with self._spool.read() as db:
            directory = Directory(db)
            found: list[Message | StatusChange] = []
            while not found and (new := queries.deliveries_after(db, self._seen, 256)):
                self._seen = new[-1].id
                for d in new:
                    if d.message != self._shown and self._concerns(d):
                        self._shown = d.message
                        found.append(queries.load(directory, d))
            # A status never comes before its message.
            caught_up = db.value(store.NEWEST_DELIVERY) <= self._seen
            if self._scan and caught_up and self._scan.is_due:
                found += [change for block in self._scan.changed(db) for change in self._changes(directory, block)]
                self._scanned = self._seen
            return found

    def _changes(self, directory: Directory, block: int) -> list[StatusChange]:
        db, found = directory.db, []
        before, self._states[block] = json.loads(self._states.get(block, "{}")), db.value(store.BLOCK_STATES, block)
        for d in queries.deliveries_between(db, block * store.BLOCK, (block + 1) * store.BLOCK):
            state = f"{d.status} {d.attempt}"
            initial = ("outbound 0" if d.node else "queued 0") if d.id > self._scanned else state
            if before.get(str(d.id), initial) != state and self._concerns(d):
                report = status.delivery_report(directory, queries.header_by_seq(db, d.message)["id"], d)
                found.append(StatusChange(directory.address(d.origin, d.sender), report))
        return found

    def _concerns(self, d: Delivery) -> bool:
        return self._agent in (None, (d.origin, d.sender), (LOCAL if is_url(d.node) else d.node, d.agent))


def _resolve(db: Snapshot, agent: str) -> AgentRef:
    """The agent that an address names. A bare name that nobody has yet stands for a future local agent."""
    directory, agent = Directory(db), names.without_mention(agent)
    if "@" not in agent and not any(directory.nodes_with(name := registry.local_name(db, agent))):
        return AgentRef(LOCAL, name)
    target = routing.resolve_one(directory, routing.normalise(agent))
    return AgentRef(target.node, target.agent)
