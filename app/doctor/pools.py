"""Checks of this node's pools: whether their tasks have workers, and what keeps a worker from them."""

from collections.abc import Iterator

from agent_comm.doctor.findings import Finding, count, first_few, ok, warning
from agent_comm.node import release
from agent_comm.node.agents.directory import Directory
from agent_comm.node.home import typed
from agent_comm.node.pools import report
from agent_comm.node.pools.workers import Workforce
from agent_comm.node.spool.database import Snapshot, SpoolReader

_MAX_NAMED = 3


def workers(spool: SpoolReader) -> Iterator[Finding]:
    with spool.read() as db:
        busy = [pool for pool in report.read(db).pools if pool.waiting or pool.running or pool.delayed]
        found = [finding for pool in busy for finding in _of_pool(db, pool)]
    yield from found


def _of_pool(db: Snapshot, pool: report.PoolReport) -> list[Finding]:
    directory, workforce, found = Directory(db), Workforce(db), []
    look = f"See why: {typed(db.home, 'pool', 'show', pool.pool)}"
    refs = [each.ref for each in workforce.of(pool.pool.partition("@")[0])]
    if pool.waiting and not pool.available:
        message = f"{pool.pool} has {count(pool.waiting, 'task')} waiting, and no worker that is available."
        remedy = f"Start one. {look}" if refs else "Start an agent that has this capability, or cancel the tasks."
        found.append(warning("pool_without_workers", message, remedy))
    if paused := [directory.full_address(*ref) for ref in refs if (ref, "") in workforce.pauses]:
        message = f"{pool.pool} gives no tasks for now to {first_few(paused, _MAX_NAMED)}, which missed one."
        found.append(warning("pool_worker_paused", message, f"It gets tasks again once it polls. {look}"))
    for worker in [each for each in pool.workers if each.refuses][:_MAX_NAMED]:
        message = f"{worker.address} refuses the tasks of {', '.join(worker.refuses)} in {pool.pool}."
        remedy = "On its node, see the rules that keep them out: agent-comm access show"
        found.append(warning("pool_worker_refuses", message, remedy))
    nodes = {ref.node for ref in refs if ref.node and not directory.peers[ref.node].supports(release.POOLS)}
    if old := sorted(map(directory.node_name, nodes)):
        message = f"The agents on {first_few(old, _MAX_NAMED)} get no tasks of {pool.pool}: their release has no pools."
        found.append(warning("pool_node_outdated", message, "Upgrade agent-comm there."))
    counts = f"{count(pool.available, 'worker')} available, and {count(pool.waiting, 'task')} waiting"
    return found or [ok(f"{pool.pool} has {counts}.")]
