"""Giving a pool's tasks to its workers.

The rules:
- Tasks go out as an inbox's mail does: by priority, then in order. Pools that share a worker take turns in that order.
- The worker that holds the fewest tasks comes first. A window in mid-turn, and the task's author, come last.
- A worker that has tried a task does not get it again while another, even a busy one, has not. So one broken worker
  cannot use up a task's attempts.
- A worker has one delivery of a task. If that came from a pool whose node is gone, this pool takes it over as it is.
"""

import random
from collections.abc import Iterator
from itertools import islice

from agent_comm.node.agents import access
from agent_comm.node.agents.directory import LOCAL, AgentRef
from agent_comm.node.errors import AgentCommError
from agent_comm.node.mail import pooling, queries, transfers
from agent_comm.node.mail import store as mail_store
from agent_comm.node.mail.delivery import UNDELIVERED, Delivery
from agent_comm.node.names import POOL
from agent_comm.node.pools import store, workers
from agent_comm.node.pools.workers import Worker, Workforce
from agent_comm.node.spool.database import Snapshot, Spool, Transaction

# Each is looked at whenever a worker is free.
MAX_POOLS = 100
# A free worker that may take none of this many tasks at the head of a queue waits for the queue to move.
_LOOK_AHEAD = 50
_MAX_AT_ONCE = 1000


def waiting_pools(db: Snapshot) -> list[str]:
    """The pools of this node that have a task in their queue."""
    pools = [POOL]
    while following := db.value(store.NEXT_POOL, pools[-1]):
        pools.append(following)
    return pools[1:]


def check_room(db: Snapshot, pool: str) -> None:
    if not db.row(store.FIRST_TASK, pool) and len(waiting_pools(db)) >= MAX_POOLS:
        cause = f"{db.meta('name')} already has {MAX_POOLS} pools whose tasks wait."
        remedy = "Start workers for them, or cancel their tasks. See: agent-comm pool show"
        raise AgentCommError(f"{cause} {remedy}", code="limit_exceeded")


def is_due(db: Snapshot) -> bool:
    """Whether `give_out` would give out a task."""
    return next(_matches(db), None) is not None


def give_out(tx: Transaction) -> None:
    for task, worker in list(islice(_matches(tx), _MAX_AT_ONCE)):
        _assign(tx, task, worker)


def give_out_if_due(spool: Spool) -> None:
    with spool.read() as db:
        if not is_due(db):
            return
    with spool.write() as tx:
        give_out(tx)


def _matches(db: Snapshot) -> Iterator[tuple[Delivery, AgentRef]]:
    """Pairs waiting tasks with free workers. It only reads."""
    workforce, pools = Workforce(db), waiting_pools(db)
    if len(pools) > 1:
        pools.sort(key=lambda pool: tuple(db.rows(store.FIRST_TASK, pool)[0]))
    for pool in pools:
        yield from _matches_in(db, workforce, pool)


def _matches_in(db: Snapshot, workforce: Workforce, pool: str) -> Iterator[tuple[Delivery, AgentRef]]:
    loads, capable = workforce.loads, workforce.not_long_gone(pool)
    free = [worker for each in capable if loads[each.ref] < each.slots and (worker := workforce.available(each))]
    if not free:
        return
    pauses = workforce.pauses
    refused = [author for author in {author for _, author in pauses} if all((w.ref, author) in pauses for w in free)]
    room = sum(worker.slots - loads[worker.ref] for worker in free)
    for task in queries.waiting_tasks(db, pool, refused, min(room, _MAX_AT_ONCE) + _LOOK_AHEAD):
        author = AgentRef(task.origin, task.sender)
        if choices := _may_take(db, workforce, task, free):
            worker = min(choices, key=lambda w: (w.ref == author, w.is_working, loads[w.ref], random.random()))
            yield task, worker.ref
            loads[worker.ref] += 1
            if not (free := [each for each in free if loads[each.ref] < each.slots]):
                return


def _may_take(db: Snapshot, workforce: Workforce, task: Delivery, free: list[Worker]) -> list[Worker]:
    author = pooling.ref_text(AgentRef(task.origin, task.sender))
    earlier = {AgentRef(d.node, d.agent): d for d in queries.deliveries_by_seq(db, task.message)}

    def takes(ref: AgentRef) -> bool:
        return (ref, author) not in workforce.pauses and (ref not in earlier or _can_be_used_again(db, earlier[ref]))

    choices = [worker for worker in free if takes(worker.ref)]
    tried = {ref for ref, assignment in earlier.items() if assignment.attempt}
    if untried := [worker for worker in choices if worker.ref not in tried]:
        return untried
    others = (each.ref for each in workforce.not_long_gone(task.agent) if each.ref not in tried)
    return [] if any(takes(ref) and not workforce.obstacle(ref) for ref in others) else choices


def _can_be_used_again(db: Snapshot, earlier: Delivery) -> bool:
    if earlier.is_cancelled:
        return False
    return earlier.status in UNDELIVERED if earlier.pool == LOCAL else pooling.is_orphan(db, earlier)


def _assign(tx: Transaction, task: Delivery, worker: AgentRef) -> None:
    attempt = task.attempt + 1
    mail_store.change(tx, task, lambda d: d.assign(pooling.ref_text(worker), attempt))
    # A worker's own node starts the wait for its poll, once the task has arrived.
    expires_at = task.expires_at if worker.node else tx.now + workers.PICKUP_SECONDS
    if worker.node:
        transfers.pass_on(tx, task.message)
    assignment = next((d for d in queries.deliveries_by_seq(tx, task.message) if (d.node, d.agent) == worker), None)
    if assignment:
        if assignment.pool:
            mail_store.adopt(tx, assignment, LOCAL)
        mail_store.change(tx, assignment, lambda d: d.retry(expires_at, 1))
    else:
        id = mail_store.add_delivery(tx, queries.sort_key(tx, task.message), *worker, expires_at, pool=LOCAL)
        assignment = queries.delivery(tx, id)
    mail_store.change(tx, assignment, lambda d: d.number(tx.now, attempt))
    if not worker.node and not access.admits(tx, worker.agent, AgentRef(task.origin, task.sender)):
        mail_store.change(tx, assignment, lambda d: d.refuse(access.REFUSAL))
