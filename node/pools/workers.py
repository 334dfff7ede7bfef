"""Which agents may be given a pool's tasks now.

The rules:
- A worker is a live agent with the pool's capability, on a member node that knows pools. It reads from the spool.
- It holds as many of one node's tasks at a time as it has slots.
- An agent shows as live for a while after its process has died. So one that misses a task is paused until it polls
  again. In case that is not heard, the pause also ends by itself, later each time.
- A worker that refuses a task gets none from that task's author for a while.
"""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

from agent_comm.node import release
from agent_comm.node.agents import activity, capabilities, profiles, registry
from agent_comm.node.agents import store as agents_store
from agent_comm.node.agents.directory import LOCAL, AgentRef, Directory
from agent_comm.node.mail import outbox
from agent_comm.node.names import POOL
from agent_comm.node.pools import store
from agent_comm.node.settings import DAY
from agent_comm.node.spool.cache import cached
from agent_comm.node.spool.database import Snapshot, Transaction

# The kind of event by which a worker's node tells a pool's node that the worker polls again
READY = "pool.ready"

# An assignment waits this long for its worker's poll. A window must first be woken, or end its turn.
PICKUP_SECONDS = 15.0
WINDOW_PICKUP_SECONDS = 120.0

_FIRST_PAUSE_SECONDS, _MAX_PAUSE_SECONDS = 30.0, 600.0
_REFUSAL_PAUSE_SECONDS = 60.0
# With a local agent's name, the key in `meta` for the nodes whose pools have paused it
_MISSED = "missed:"
_OWN_POOLS = "-"


@dataclass(slots=True)
class Worker:
    ref: AgentRef
    slots: int
    is_working: bool
    """Whether its window is in the middle of a turn."""


class Workforce:
    """The workers as one snapshot has them."""

    def __init__(self, db: Snapshot) -> None:
        self._db = db
        self._directory = Directory(db)

    @cached_property
    def loads(self) -> Counter[AgentRef]:
        return Counter({AgentRef(node, agent): count for node, agent, count in self._db.rows(store.LOADS)})

    @cached_property
    def pauses(self) -> dict[tuple[AgentRef, str], str]:
        """The reason for each pause, by worker and author. An empty author stands for all."""
        rows = self._db.rows(store.PAUSES, self._db.now)
        return {(AgentRef(node, agent), author): reason for node, agent, author, reason in rows}

    def of(self, pool: str) -> list[capabilities.Capable]:
        return capabilities.by_capability(self._db).get(pool.removeprefix(POOL), [])

    def not_long_gone(self, pool: str) -> list[capabilities.Capable]:
        """As `of`, less those that are plainly offline. There may be thousands, and `obstacle` would query for each."""
        since = self._db.now - registry.IDLE_SECONDS
        return [each for each in self.of(pool) if each.last_seen is None or each.last_seen > since]

    def available(self, capable: capabilities.Capable) -> Worker | None:
        """The agent as a worker, free or busy, unless something keeps tasks from it."""
        ref = capable.ref
        return None if self.obstacle(ref) else Worker(ref, capable.slots, self._activity(ref) == "working")

    def obstacle(self, ref: AgentRef) -> str | None:
        """Why an agent that has the capability gets no tasks."""
        db, directory = self._db, self._directory
        if (row := agents_store.agent(db, *ref)) is None:
            return "It is offline."
        if ref.node:
            peer = directory.peers[ref.node]
            if not peer.supports(release.POOLS):
                return f"{directory.node_name(ref.node)} runs a release that knows no pools. Upgrade it."
            if not directory.may_be_online(peer):
                return "Its node cannot be reached." if directory.relay_running else "This node's relay is stopped."
        reads_files = row["transport"] == "file" or (not ref.node and db.settings.transport == "file")
        if reads_files and row["profile"] not in (profiles.BRIDGE, profiles.WORKER):
            return "It reads by the file transport, which carries no tasks. Register it with the transport sqlite."
        if row["status"] == "offline" if ref.node else not _is_present(db, ref.agent):
            return "It is offline."
        if self._activity(ref) == "blocked":
            return "It is blocked on a prompt that its user must answer."
        return self.pauses.get((ref, ""))

    def _activity(self, ref: AgentRef) -> str | None:
        """A bridge has its slots whatever one of its turns is doing, so only a window's activity counts."""
        if self._directory.profile(*ref) == profiles.WORKER:
            return None
        if not ref.node:
            return activity.of(self._db, ref.agent).activity
        details = self._db.row(agents_store.REMOTE_DETAILS, *ref)
        return details["activity"] if details else None


def _is_present(db: Snapshot, name: str) -> bool:
    row = agents_store.agent(db, LOCAL, name)
    return row is not None and registry.is_present(db, name, row["last_seen"], row["in_session"])


def pickup_left(db: Snapshot, agent: str, waited: float) -> float:
    """A window's time is given a little at a time, so that one that has closed holds up no task for long.

    An agent that is offline has none, since its pool's node may not have heard that yet.
    """
    row = agents_store.agent(db, LOCAL, agent)
    if row is None or not _is_present(db, agent):
        return 0
    is_window = row["in_session"] and profiles.of(row["profile"]).woken_by
    return min((WINDOW_PICKUP_SECONDS if is_window else PICKUP_SECONDS) - waited, PICKUP_SECONDS)


def pause(tx: Transaction, worker: AgentRef, reason: str, author: str = "") -> None:
    doubled = 2 * (tx.value(store.PAUSE_SECONDS, *worker, author) or 0)
    seconds = _REFUSAL_PAUSE_SECONDS if author else min(doubled or _FIRST_PAUSE_SECONDS, _MAX_PAUSE_SECONDS)
    tx.execute(store.DROP_OLD_PAUSES, tx.now - DAY)
    tx.execute(store.PAUSE, *worker, author, seconds, tx.now + seconds, reason)


def end_pause(tx: Transaction, worker: AgentRef) -> None:
    tx.execute_uncached(store.END_PAUSE, worker)


@cached
def missed_pools(db: Snapshot, agent: str) -> frozenset[str]:
    """The nodes whose task a local agent has missed since it last polled."""
    return frozenset(LOCAL if node == _OWN_POOLS else node for node in db.meta(_MISSED + agent).split())


def note_missed(tx: Transaction, agent: str, pool_node: str) -> None:
    if pool_node not in (nodes := missed_pools(tx, agent)):
        tx.set_meta(_MISSED + agent, " ".join(node or _OWN_POOLS for node in (*nodes, pool_node)))


def note_ready(tx: Transaction, agent: str) -> None:
    """Ends the pauses that a local agent's missed tasks have brought it, here and on other nodes."""
    if not (nodes := missed_pools(tx, agent)):
        return
    tx.execute(store.DELETE_META, _MISSED + agent)
    end_pause(tx, AgentRef(LOCAL, agent))
    for node in nodes - {LOCAL}:
        outbox.queue_event(tx, node, READY, {"agent": agent}, drop_at=tx.now + _MAX_PAUSE_SECONDS)
