"""Which nodes may read this node's conversations, and whose this one may read."""

from collections.abc import Iterator

from agent_comm.doctor.findings import Finding, first_few, note, ok
from agent_comm.node.home import typed
from agent_comm.node.spool.database import SpoolReader
from agent_comm.node.supervision import grants

_NAMES_SHOWN = 10


def readers(spool: SpoolReader) -> Iterator[Finding]:
    found = {key: [each["name"] for each in nodes] for key, nodes in grants.listing(spool).items()}
    if names := found["supervisors"]:
        remedy = f"To end that: {typed(spool.home, 'supervise', 'deny', names[0] if len(names) == 1 else 'NODE')}"
        yield note("supervised", f"{first_few(names, _NAMES_SHOWN)} may read this node's conversations.", remedy)
    else:
        yield ok("No other node may read this node's conversations.")
    if names := found["supervised"]:
        yield ok(f"This node may read the conversations of {first_few(names, _NAMES_SHOWN)}.")
