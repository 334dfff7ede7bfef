"""The spool as one agent may see it from afar: what it sent and what it received, and no trace of the rest."""

from collections.abc import Iterator

from agent_comm.crypto.encoding import Json
from agent_comm.node.agents import registry
from agent_comm.node.agents.directory import Directory
from agent_comm.node.errors import InvalidInput, quote
from agent_comm.node.mail import messages, status, store
from agent_comm.node.mail.delivery import STATUSES
from agent_comm.node.mail.messages import Message
from agent_comm.node.spool.database import Snapshot, Spool

_SENT = "m.origin = '' AND m.sender = ?1"
_RECEIVED = "d.node = '' AND d.agent = ?1"
_OWN = f"(({_SENT}) OR ({_RECEIVED}))"
_JOINED = "deliveries d JOIN messages m ON m.seq = d.message"


def has_sent(spool: Spool, agent: str, id: str) -> bool:
    with spool.read() as db:
        name, id = registry.local_name(db, agent), messages.checked_id(id)
        return db.row(f"SELECT 1 FROM messages m WHERE {_SENT} AND m.id = ?2", name, id) is not None


def received(spool: Spool, agent: str, id: str) -> Json | None:
    """The agent's own delivery of a message, as a status shows it."""
    store.expire_due(spool)
    with spool.read() as db:
        name, id = registry.local_name(db, agent), messages.checked_id(id)
        found = store.find(db, f"{_RECEIVED} AND m.id = ?2", name, id)
        return status.delivery_report(Directory(db), id, found[0]) if found else None


def conversation(db: Snapshot, agent: str, id: str, after: str | None = None) -> Iterator[Message]:
    """Oldest first, and read only as far as it is iterated."""
    name, id, start = registry.local_name(db, agent), messages.checked_id(id, "The conversation id"), 0
    own = f"FROM {_JOINED} WHERE {_OWN}"
    if after:
        marked = f"SELECT m.seq {own} AND m.conversation_id = ?2 AND m.id = ?3"
        start = db.value(marked, name, id, messages.checked_id(after, "after"))
        if start is None:
            raise InvalidInput(f'The message {quote(after)} is not in this conversation. Pass a result\'s "next".')
    directory = Directory(db)
    later = "SELECT seq FROM conversations WHERE conversation = ?2 AND seq > ?3"
    wanted = f"SELECT min(d.id) {own} AND m.seq IN ({later}) AND NOT m.cleaned GROUP BY m.seq ORDER BY m.seq"
    for row in db.rows(wanted, name, id, start):
        yield store.load(directory, store.find(db, "d.id = ?", row[0])[0])


def stats(spool: Spool, agent: str) -> Json:
    store.expire_due(spool)
    with spool.read() as db:
        name, own = registry.local_name(db, agent), f"FROM {_JOINED} WHERE {_OWN} AND NOT m.cleaned"
        counts = db.rows(f"SELECT d.status, count(*) {own} GROUP BY d.status", name)
        return {
            "total_messages": db.value(f"SELECT count(DISTINCT m.seq) {own}", name),
            "deliveries": dict.fromkeys(STATUSES, 0) | {row[0]: row[1] for row in counts},
        }
