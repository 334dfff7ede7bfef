"""Conversations as a person browses them: newest first, a page at a time, with long text cut."""

from agent_comm.crypto.encoding import Json, dumps
from agent_comm.node.agents.directory import Directory
from agent_comm.node.mail import conversations, messages, queries, status
from agent_comm.node.mail.delivery import overall
from agent_comm.node.monitor import store
from agent_comm.node.spool.database import Spool

PAGE = 30
MAX_CHARACTERS = 4000

_RECENT_MESSAGES = 2000
_MAX_COUNTED = 1000
_MAX_DELIVERIES = 20
_HEADING_CHARACTERS = 160


def latest(directory: Directory, limit: int) -> list[Json]:
    """The conversations that the newest mail belongs to, each by its last message."""
    db, found = directory.db, []
    for id, last in db.rows(store.LATEST_CONVERSATIONS, _RECENT_MESSAGES, limit):
        count, first = db.rows(store.CONVERSATION_SIZE, id, _MAX_COUNTED)[0]
        shown = heading(directory, last)
        subject = db.value(store.SUBJECT_START, first, _HEADING_CHARACTERS)
        found.append(shown | {"subject": subject or shown["subject"], "count": count, "more": count == _MAX_COUNTED})
    return found


def heading(directory: Directory, seq: int) -> Json:
    """A message as a list shows it. Its whole body and payload are not loaded, since each may be a megabyte."""
    db = directory.db
    row = db.rows(store.HEADING, seq, _HEADING_CHARACTERS)[0]
    first = queries.first_delivery(db, seq)
    statuses = [each[0] for each in db.rows(store.DISTINCT_STATUSES, seq)]
    return {
        **{key: row[key] for key in ("id", "conversation_id", "subject", "body")},
        "from": directory.address(first.origin, first.sender),
        "to": queries.shown_recipient(directory, row["address"], first),
        "priority": messages.PRIORITIES[row["priority"]],
        "guest": bool(row["guest"]),
        "status": overall(statuses),
        "stored_at": first.created_at,
    }


def page(spool: Spool, conversation: str, until: str | None = None, whole: str | None = None) -> Json:
    """The last messages up to the one with the id `until`, oldest first. The one with the id `whole` is not cut."""
    with spool.read() as db:
        found = conversations.page(spool, conversation, PAGE, until=until, from_end=True)
        shown = [_preview(Directory(db), m, None if m.id == whole else MAX_CHARACTERS) for m in found.messages]
        later = until and conversations.page(spool, conversation, 1, after=until).messages
    return {"messages": shown, "earlier": found.beyond, "later": bool(later)}


def _preview(directory: Directory, message: messages.Message, limit: int | None) -> Json:
    deliveries = sorted(queries.deliveries(directory.db, message.id), key=lambda d: d.status == "acked")
    payload = None if message.payload_data is None else dumps(message.payload_data)
    return message.to_dict() | {
        "body": message.body[:limit],
        "payload_data": payload and payload[:limit],
        "cut": limit is not None and max(len(message.body), len(payload or "")) > limit,
        "stored_at": deliveries[0].created_at,
        "recipients": len(deliveries),
        "deliveries": [status.delivery_report(directory, message.id, d) for d in deliveries[:_MAX_DELIVERIES]],
    }
