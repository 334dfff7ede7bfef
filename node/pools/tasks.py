"""What follows for a task from the state of its assignments. node/mail/pooling.py calls this module.

The rules:
- The first ack counts, however late. Every other worker that may still be at work is then told to stop.
- When its holder's assignment ends without an ack, the task goes back to the head of its queue. That uses one of its
  attempts if the worker had started.
- A worker that was given up for lost and turns out to be at work gets its task back, unless another has it by then.
- A cancelled task is `cancelled` once every assignment is known never to have been polled. It waits for that
  until its TTL ends.
- On its author's node, the unread replies of workers whose ack did not count are cancelled.
"""

from agent_comm.node import release
from agent_comm.node.agents.directory import LOCAL, AgentRef, Directory
from agent_comm.node.errors import LEASE_RAN_OUT
from agent_comm.node.mail import cancelling, pooling, queries
from agent_comm.node.mail.delivery import OPEN, Delivery
from agent_comm.node.mail.store import change
from agent_comm.node.pools import dispatch, store, workers
from agent_comm.node.pools.dispatch import check_room, give_out_if_due
from agent_comm.node.pools.workers import pickup_left
from agent_comm.node.spool.database import Snapshot, Transaction

__all__ = ["awaits", "check_room", "give_out_if_due", "pickup_left", "polled", "settle"]

NOT_COUNTED = "Another worker finished that task first, so this reply did not count."


def awaits(db: Snapshot, agent: str) -> bool:
    return bool(workers.missed_pools(db, agent)) or dispatch.is_due(db)


def polled(tx: Transaction, agent: str) -> None:
    tx.run_deferred()
    workers.note_ready(tx, agent)
    dispatch.give_out(tx)
    tx.run_deferred()


def settle(tx: Transaction, message: int) -> None:
    """It goes by the stored state alone, so it may be called at any time and on any node."""
    deliveries = queries.deliveries_by_seq(tx, message)
    task = next((d for d in deliveries if d.pool is None), None)
    if task and not task.node:
        _follow(tx, task, [d for d in deliveries if d.pool == LOCAL])
        tx.defer(dispatch.give_out)
    for assignment in (d for d in deliveries if d.pool and _was_missed(d)):
        workers.note_missed(tx, assignment.agent, assignment.reports_to)
    if task and not task.origin and task.status == "acked" and task.holder:
        _cancel_other_replies(tx, task, pooling.parse_ref(task.holder))


def _worker(assignment: Delivery) -> AgentRef:
    return AgentRef(assignment.node, assignment.agent)


def _was_missed(assignment: Delivery) -> bool:
    """Whether it ended because its worker was not there, and not by the worker's own word."""
    is_lost = not assignment.is_started or assignment.last_error == LEASE_RAN_OUT
    return assignment.status == "unconfirmed" or (assignment.status == "expired" and is_lost)


def _was_refused(assignment: Delivery) -> bool:
    return assignment.status == "failed" and not assignment.is_started and not assignment.is_cancelled


def _follow(tx: Transaction, task: Delivery, assignments: list[Delivery]) -> None:
    held = next((d for d in assignments if pooling.ref_text(_worker(d)) == task.holder), None)
    if winner := next((d for d in (held, *assignments) if d and d.status == "acked"), None):
        _finish(tx, task, winner)
    elif held and task.status == "leased" and held.status not in OPEN:
        _take_back(tx, task, held)
    if task.status == "queued" and (at_work := next((d for d in assignments if d.status in OPEN), None)):
        attempt = max(task.attempt, min(task.attempt + 1, at_work.max_attempts))
        change(tx, task, lambda d: d.assign(pooling.ref_text(_worker(at_work)), attempt))
        workers.end_pause(tx, _worker(at_work))
    if task.status == "acked" or task.cancel:
        # A node keeps no record of a task that it refused, and so might yet take a late copy.
        for assignment in (d for d in assignments if d.may_be_in_use or (task.cancel and d.node and _was_refused(d))):
            cancelling.withdraw(tx, assignment, is_done=task.status == "acked")
    if task.cancel == "requested":
        _decide_cancel(tx, task, assignments)


def _finish(tx: Transaction, task: Delivery, winner: Delivery) -> None:
    if change(tx, task, lambda d: d.finish(pooling.ref_text(_worker(winner)), winner.attempt)):
        tx.execute_uncached(store.COUNT, (task.agent, *_worker(winner), 1, 0, tx.now))
        workers.end_pause(tx, _worker(winner))


def _take_back(tx: Transaction, task: Delivery, held: Delivery) -> None:
    change(tx, task, lambda d: d.unassign(tx.now, held))
    if held.is_started:
        tx.execute_uncached(store.COUNT, (task.agent, *_worker(held), 0, 1, tx.now))
    if _was_missed(held):
        workers.pause(tx, _worker(held), f"It missed a task. {held.last_error}")
        if not held.node:
            workers.note_missed(tx, held.agent, LOCAL)
    elif _was_refused(held):
        workers.pause(tx, _worker(held), held.last_error or "", pooling.ref_text(AgentRef(task.origin, task.sender)))


def _decide_cancel(tx: Transaction, task: Delivery, assignments: list[Delivery]) -> None:
    # The attempt of a task that is out is counted before its worker has polled.
    if task.attempt > (task.status == "leased") or any(d.attempt for d in assignments):
        change(tx, task, lambda d: d.stop("reader_told"))
    elif task.status != "expired" and any(d.cancel == "requested" for d in assignments):
        return
    elif any(d.cancel for d in assignments) or cancelling.may_miss_readers(tx, LOCAL, task.message):
        change(tx, task, lambda d: d.stop("uncertain"))
    else:
        change(tx, task, Delivery.cancel_unread)


def _cancel_other_replies(tx: Transaction, task: Delivery, holder: AgentRef) -> None:
    for reply in queries.unread_replies(tx, task.message, task.sender):
        # An older node would not understand the receipt, and was given no task.
        is_able = not reply.origin or Directory(tx).peers[reply.origin].supports(release.POOLS)
        if is_able and (reply.origin, reply.sender) != holder:
            change(tx, reply, lambda d: d.cancel_unread(NOT_COUNTED))
