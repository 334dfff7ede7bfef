"""What the pools of this node hold, and who works for them. It writes nothing, and its size is bounded."""

from collections import Counter, defaultdict
from typing import Annotated

from msgspec import Meta, Struct

from agent_comm.crypto.schema import Integer, Text
from agent_comm.node.agents.directory import LOCAL, AgentRef, Directory
from agent_comm.node.mail import pooling
from agent_comm.node.pools import store
from agent_comm.node.pools.dispatch import MAX_POOLS
from agent_comm.node.pools.workers import Workforce
from agent_comm.node.spool.database import Snapshot

STATES = ("waiting", "delayed", "running", "finished", "failed")
# The pools of one report share this many lines of workers.
MAX_WORKERS = 300

_MAX_REFUSED = 3
_REASON_CHARACTERS = 200


class WorkerReport(Struct):
    address: Text
    slots: Integer
    running: Integer
    finished: Integer
    returned: Integer
    """The tasks that it started, and gave back or lost."""
    obstacle: Text | None
    """Why it gets no tasks."""
    refuses: Annotated[list[Text], Meta(max_length=_MAX_REFUSED)]
    """Some of the authors whose tasks it has just refused."""


class PoolReport(Struct):
    pool: Text
    waiting: Integer
    delayed: Integer
    running: Integer
    finished: Integer
    failed: Integer
    available: Integer
    """How many workers, busy or free, can be given tasks."""
    worker_count: Integer
    workers: Annotated[list[WorkerReport], Meta(max_length=MAX_WORKERS)]


class Report(Struct):
    pools: Annotated[list[PoolReport], Meta(max_length=MAX_POOLS)]


def tallies(db: Snapshot) -> dict[str, Counter[str]]:
    """The number of tasks in each of STATES, for up to MAX_POOLS pools. The busiest comes first."""
    return dict(list(_all_tallies(db).items())[:MAX_POOLS])


def _all_tallies(db: Snapshot) -> dict[str, Counter[str]]:
    found: dict[str, Counter[str]] = defaultdict(Counter)
    rows = *map(db.rows, (store.WAITING, store.DELAYED, store.RUNNING, store.FINISHED)), db.rows(store.FAILED)
    for state, counts in zip(STATES, rows, strict=True):
        for pool, *_, count in counts:
            found[pool][state] += count
    return {pool: found[pool] for pool in sorted(found, key=lambda p: (-found[p]["waiting"] - found[p]["running"], p))}


def read(db: Snapshot, only: str | None = None) -> Report:
    """The pools that have or lately had tasks, or the one with the name `only`."""
    pools = {only: _all_tallies(db).get(only, Counter())} if only else tallies(db)
    work: dict[str, dict[AgentRef, Counter[str]]] = {pool: defaultdict(Counter) for pool in pools}
    for pool, node, agent, count in (row for row in db.rows(store.RUNNING) if row[0] in pools):
        work[pool][AgentRef(node, agent)].update(running=count)
    for pool, node, agent, finished, returned in (row for row in db.rows(store.COUNTS) if row[0] in pools):
        work[pool][AgentRef(node, agent)].update(finished=finished, returned=returned)
    directory, workforce, found = Directory(db), Workforce(db), []
    for pool, tally in pools.items():
        workers = _workers(directory, workforce, pool, work[pool])
        available = sum(worker.obstacle is None for worker in workers)
        counts = {state: tally[state] for state in STATES} | {"available": available, "worker_count": len(workers)}
        shown = workers[: MAX_WORKERS // len(pools)]
        found.append(PoolReport(directory.full_address(LOCAL, pool), workers=shown, **counts))
    return Report(found)


def _workers(
    directory: Directory, workforce: Workforce, pool: str, work: dict[AgentRef, Counter[str]]
) -> list[WorkerReport]:
    """Those that have the capability or have worked for the pool: the busy ones, then the others that are available."""
    slots, found = {each.ref: each.slots for each in workforce.of(pool)}, []
    refused: dict[AgentRef, list[str]] = defaultdict(list)
    for ref, author in workforce.pauses:
        refused[ref] += [directory.full_address(*pooling.parse_ref(author))] if author else []
    for ref in {*slots, *work}:
        why = workforce.obstacle(ref) if ref in slots else "It is gone, or no longer has the capability."
        counts = {state: work[ref][state] for state in ("running", "finished", "returned")}
        address, obstacle = directory.full_address(*ref), why and why[:_REASON_CHARACTERS]
        refuses = refused[ref][:_MAX_REFUSED]
        found.append(WorkerReport(address, slots.get(ref, 0), obstacle=obstacle, refuses=refuses, **counts))
    return sorted(found, key=lambda w: (not w.running, w.obstacle is not None, w.address))


def elsewhere(db: Snapshot) -> list[str]:
    """The addresses of other nodes' pools in which this node's agents have open tasks."""
    rows = db.rows(store.POOLS_ELSEWHERE, MAX_POOLS)
    return sorted(Directory(db).full_address(node, pool) for node, pool in rows)
