"""Checks of the agents that this node serves over A2A."""

from collections.abc import Iterator

from agent_comm.doctor.findings import Finding, count, explained, ok
from agent_comm.node.a2a import callers
from agent_comm.node.agents import access, activity
from agent_comm.node.agents.directory import Directory
from agent_comm.node.spool.database import SpoolReader


def served(spool: SpoolReader) -> Iterator[Finding]:
    with spool.read() as db:
        directory, known = Directory(db), callers.listed(db)
        # The rules of a worker on another node are not known here.
        barred = [text for worker in activity.workers(db) for text in access.caller_warnings(directory, worker)]
    if known:
        callers.check_installed()
        found = [explained("warning", "a2a_refused", text) for text in barred]
        yield from found or [ok(f"A2A is served to {count(len(known), 'caller')}.")]
