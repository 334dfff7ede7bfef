"""Checks of this node's workers: whether their mail waits for something that only their owner can mend."""

from collections.abc import Iterator

from agent_comm.doctor.findings import Finding, count, ok, warning
from agent_comm.node.agents import activity
from agent_comm.node.agents.directory import LOCAL, Directory
from agent_comm.node.home import typed
from agent_comm.node.mail import queries, steps
from agent_comm.node.spool.database import Snapshot, SpoolReader


def waiting_mail(spool: SpoolReader) -> Iterator[Finding]:
    with spool.read() as db:
        found = [finding for name in activity.workers(db) for finding in _of_worker(db, name)]
    yield from found


def _of_worker(db: Snapshot, name: str) -> Iterator[Finding]:
    shown = Directory(db).display_name(LOCAL, name)
    if not activity.has_worker(db, name):
        if waiting := queries.count_ready(db, name):
            again = typed(db.home, "service", "install", "bridge", shown)
            message = f"The worker {shown} is not running, and has {count(waiting, 'message')} waiting."
            yield warning("worker_stopped", message, f"Start its bridge again. If it is a service: {again}")
        return
    stalled = [step for step in steps.local(db) if step.agent == name and step.activity is None]
    if queries.count_ready(db, name, 1, queries.Among([step.conversation for step in stalled], inside=True)):
        step = max(stalled, key=lambda step: step.began_at)
        message = f"Mail for the worker {shown} waits: {step.text}"
        remedy = "It goes on by itself once that is mended. For the whole cause, run its bridge command with --check."
        yield warning("worker_unavailable", message, remedy)
    else:
        yield ok(f"The worker {shown} is running.")
