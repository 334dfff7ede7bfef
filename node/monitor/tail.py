"""Following the mail that passes through this node, without touching it."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from agent_comm.crypto.encoding import Json
from agent_comm.node import names
from agent_comm.node.agents import registry
from agent_comm.node.agents.directory import LOCAL, AgentRef, Directory, is_url
from agent_comm.node.mail import pooling, queries, routing, status
from agent_comm.node.mail.delivery import Delivery, shown
from agent_comm.node.mail.messages import Message
from agent_comm.node.mail.store import expire_due
from agent_comm.node.monitor import change_scan, store
from agent_comm.node.spool.database import Snapshot, Spool

_DELIVERIES_A_READ = 256


@dataclass(frozen=True, slots=True)
class StatusChange:
    """A delivery's new state, as `status` gives it."""

    sender: str
    delivery: status.DeliveryReport

    @classmethod
    def of(cls, directory: Directory, d: Delivery) -> "StatusChange":
        report = status.delivery_report(directory, queries.header_by_seq(directory.db, d.message)["id"], d)
        return cls(directory.address(d.origin, d.sender), report)

    def to_dict(self) -> Json:
        return {"event": "status", "from": self.sender, **self.delivery}


class Position(NamedTuple):
    """How far mail has been followed."""

    delivery: int
    """The id of the last delivery that was looked at."""
    message: int = 0
    """The `seq` of the last message that was reported."""


def concerns(d: Delivery, agent: AgentRef | None) -> bool:
    """Whether a delivery is from or to an agent. None stands for any. An assignment is news only to its worker."""
    if d.is_addressed and agent in (None, (d.origin, d.sender)):
        return True
    return agent == (LOCAL if is_url(d.node) else d.node, d.agent) and (d.is_addressed or agent != (d.origin, d.sender))


def steps(db: Snapshot, position: Position, agent: AgentRef | None) -> Iterator[tuple[Position, Delivery | None]]:
    """The position after each further delivery, with that delivery if it brings a message to report."""
    while new := queries.deliveries_after(db, position.delivery, _DELIVERIES_A_READ):
        for d in new:
            is_news = d.message != position.message and concerns(d, agent)
            position = Position(d.id, d.message if is_news else position.message)
            yield position, d if is_news else None


class StatusSampler:
    """Finds the deliveries whose status has changed. One that lasts less than the time between two looks is missed."""

    def __init__(self, db: Snapshot) -> None:
        self._scan = change_scan.ChangeScan()
        self._scanned: int = db.value(store.NEWEST_DELIVERY)
        # Each block's statuses are JSON text, since a million objects would take ten times the memory.
        self._states: dict[int, str] = {block: db.value(store.BLOCK_STATES, block) for block in self._scan.changed(db)}

    def look(self, db: Snapshot) -> list[Delivery]:
        """Those that have changed since the last look. During the pause that follows a slow look it finds none."""
        if not self._scan.is_due:
            return []
        found = [d for block in self._scan.changed(db) for d in self._changed(db, block)]
        self._scanned = db.value(store.NEWEST_DELIVERY)
        return found

    def _changed(self, db: Snapshot, block: int) -> Iterator[Delivery]:
        before, self._states[block] = json.loads(self._states.get(block, "{}")), db.value(store.BLOCK_STATES, block)
        for d in queries.deliveries_between(db, block * store.BLOCK, (block + 1) * store.BLOCK):
            state = f"{shown(d.status)} {d.attempt}{d.cancel or ''}{d.holder or ''}"
            initial = ("outbound 0" if d.node else "queued 0") if d.id > self._scanned else state
            if before.get(str(d.id), initial) != state:
                yield d


class Tail:
    """Reports new mail and status changes; with `agent`, only of mail from or to it. Each message comes once.

    A local `agent` is shown its own mail for later when that is due, and none that was cancelled unread.
    """

    def __init__(self, spool: Spool, agent: str | None = None, *, statuses: bool = False) -> None:
        self._spool = spool
        with spool.read() as db:
            self._agent = None if agent is None else resolve(db, agent)
            self._position = Position(db.value(store.NEWEST_DELIVERY))
            self._sampler = StatusSampler(db) if statuses else None
            self._reader = self._agent.agent if self._agent and self._agent.node == LOCAL else None
            self._held = self._held_for_reader(db)

    def _held_for_reader(self, db: Snapshot) -> set[int]:
        return {id for (id,) in db.rows(store.HELD_FOR, self._reader)} if self._reader else set()

    def _is_shown(self, db: Snapshot, d: Delivery) -> bool:
        return not (self._reader and queries.is_kept_back(db, d.message, self._reader))

    def _fallen_due(self, db: Snapshot) -> list[Delivery]:
        """The reader's mail that was passed over while it was held, and is no longer."""
        before, self._held = self._held, self._held_for_reader(db)
        found = (queries.find_delivery(db, id) for id in sorted(before - self._held) if id <= self._position.delivery)
        return [d for d in found if d and (d.origin, d.sender) != self._agent and self._is_shown(db, d)]

    def look(self) -> list[Message | StatusChange]:
        if self._sampler or self._held:
            expire_due(self._spool)
        with self._spool.read() as db:
            directory = Directory(db)
            found: list[Message | StatusChange] = [queries.load(directory, d) for d in self._fallen_due(db)]
            for position, d in steps(db, self._position, self._agent):
                self._position = position
                found += [queries.load(directory, d)] if d and self._is_shown(db, d) else []
                if len(found) >= _DELIVERIES_A_READ:
                    # A status never comes before its message.
                    return found
            changed = self._sampler.look(db) if self._sampler else []
            wanted = (d for d in changed if concerns(d, self._agent) and self._is_shown(db, d))
            return found + [StatusChange.of(directory, d) for d in wanted]


def resolve(db: Snapshot, agent: str) -> AgentRef:
    """The agent that an address names. A bare name that nobody has yet stands for a future local agent."""
    directory, agent = Directory(db), names.without_mention(agent)
    if pooling.is_pool(names.fold(agent)):
        pool = routing.resolve_pool(directory, routing.normalise(agent))
        return AgentRef(pool.node, pool.agent)
    if "@" not in agent and not any(directory.nodes_with(name := registry.inbox_name(db, agent))):
        return AgentRef(LOCAL, name)
    target = routing.resolve_one(directory, routing.normalise(agent))
    return AgentRef(target.node, target.agent)
