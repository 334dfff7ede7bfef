"""Following the mail that passes through this node, without touching it."""

from collections.abc import Iterator

from agent_comm.node import doorbell, ledger, reading, registry
from agent_comm.node.directory import Directory
from agent_comm.node.messages import Message
from agent_comm.node.spool import Spool


def follow(spool: Spool, agent: str | None = None) -> Iterator[Message]:
    """Every message that is stored from now on, once; with `agent`, only those to or from it."""
    with spool.read() as db:
        name = registry.local_name(db, agent) if agent else None
        seen: int = db.value("SELECT ifnull(max(id), 0) FROM deliveries")
    shown = None
    with spool.doorbell(doorbell.EVERYTHING) as bell:
        while True:
            with spool.read() as db:
                directory, found = Directory(db), []
                deliveries = ledger.find(db, "d.id > ? ORDER BY d.id LIMIT 256", seen)
                for d in deliveries:
                    seen = d.id
                    sender = None if d.origin else db.value("SELECT sender FROM messages WHERE seq = ?", d.message)
                    if d.message != shown and (name is None or name == sender or (d.node, d.agent) == ("", name)):
                        shown = d.message
                        found.append(reading.message(directory, d))
            yield from found
            if not deliveries:
                bell.wait()
