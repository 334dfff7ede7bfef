"""Checks of the agents that this node serves over A2A."""

from collections.abc import Iterator

from agent_comm.doctor.findings import Finding, count, explained, ok
from agent_comm.node.a2a import callers
from agent_comm.node.agents import access
from agent_comm.node.agents.directory import LOCAL, AgentRef, Directory
from agent_comm.node.spool.database import SpoolReader


def served(spool: SpoolReader) -> Iterator[Finding]:
    with spool.read() as db:
        directory, known = Directory(db), callers.listed(db)
        # The rules of a worker on another node are not known here.
        local = (caller for caller in known if caller.node == LOCAL)
        barred = [access.signal_warning(directory, c.name, AgentRef(LOCAL, c.agent), "A2A calls") for c in local]
    if known:
        callers.check_installed()
        found = [explained("warning", "a2a_refused", text) for text in barred if text]
        yield from found or [ok(f"A2A is served to {count(len(known), 'caller')}.")]
