"""Conversations as a person browses them: newest first, a page at a time, with long text cut."""

from agent_comm.crypto.encoding import MAX_INTEGER, Json
from agent_comm.node.agents.directory import Directory
from agent_comm.node.mail import messages, status, store
from agent_comm.node.mail.delivery import STATUSES
from agent_comm.node.spool.database import Spool

PAGE = 30
MAX_CHARACTERS = 4000

_RECENT_MESSAGES = 2000
_MAX_COUNTED = 1000
_MAX_DELIVERIES = 20
_PREVIEW = 160


def latest(directory: Directory, limit: int) -> list[Json]:
    """The conversations that the newest mail belongs to, each by its last message."""
    db, found = directory.db, []
    for id, last in db.rows(
        """SELECT conversation_id, max(seq) FROM (SELECT conversation_id, seq, cleaned FROM messages
        ORDER BY seq DESC LIMIT ?) WHERE NOT cleaned GROUP BY 1 ORDER BY 2 DESC LIMIT ?""",
        *(_RECENT_MESSAGES, limit),
    ):
        count, first = db.rows(
            """SELECT count(*), min(seq)
            FROM (SELECT seq FROM conversations WHERE conversation = ? ORDER BY seq LIMIT ?)""",
            *(id, _MAX_COUNTED),
        )[0]
        shown = heading(directory, last)
        subject = db.value(f"SELECT substr(subject, 1, {_PREVIEW}) FROM messages WHERE seq = ?", first)
        found.append(shown | {"subject": subject or shown["subject"], "count": count, "more": count == _MAX_COUNTED})
    return found


def heading(directory: Directory, seq: int) -> Json:
    """A message in a list. Its body and payload are not loaded, since each may be a megabyte."""
    db = directory.db
    row = db.rows(
        f"""SELECT id, address, conversation_id, priority, guest,
        substr(subject, 1, {_PREVIEW}) subject, substr(body, 1, {_PREVIEW}) body FROM messages WHERE seq = ?""",
        seq,
    )[0]
    first = store.find(db, "d.message = ? ORDER BY d.node LIMIT 1", seq)[0]
    statuses = [each[0] for each in db.rows("SELECT DISTINCT status FROM deliveries WHERE message = ?", seq)]
    return {
        **{key: row[key] for key in ("id", "conversation_id", "subject", "body")},
        "from": directory.address(first.origin, first.sender),
        "to": store.shown_recipient(directory, row["address"], first),
        "priority": messages.PRIORITIES[row["priority"]],
        "guest": bool(row["guest"]),
        "status": min(statuses, key=STATUSES.index),
        "stored_at": first.created_at,
    }


def page(spool: Spool, conversation: str, until: str | None = None, whole: str | None = None) -> Json:
    """The last messages up to the one with the id `until`, oldest first. The one with the id `whole` is not cut."""
    key = messages.checked_id(conversation, "The conversation id")
    with spool.read() as db:
        directory = Directory(db)
        last = until and db.value("SELECT seq FROM messages WHERE id = ?", messages.checked_id(until))
        rows = db.rows(
            """SELECT seq, id, payload_data FROM messages WHERE seq IN (SELECT seq FROM conversations
            WHERE conversation = ? AND seq <= ? AND NOT cleaned ORDER BY seq DESC LIMIT ?) ORDER BY seq DESC""",
            *(key, last or MAX_INTEGER, PAGE + 1),
        )
        shown = []
        for seq, id, payload in reversed(rows[:PAGE]):
            message, most = store.load_by_seq(directory, seq), None if id == whole else MAX_CHARACTERS
            deliveries = store.find(db, "d.message = ? ORDER BY d.id", seq)
            deliveries.sort(key=lambda d: d.status == "acked")
            shown.append(
                message.to_dict()
                | {
                    "body": message.body[:most],
                    "payload_data": payload and payload[:most],
                    "cut": most is not None and max(len(message.body), len(payload or "")) > most,
                    "stored_at": deliveries[0].created_at,
                    "recipients": len(deliveries),
                    "deliveries": [status.delivery_report(directory, id, d) for d in deliveries[:_MAX_DELIVERIES]],
                }
            )
        later = last and db.row("SELECT 1 FROM conversations WHERE conversation = ? AND seq > ? LIMIT 1", key, last)
        return {"messages": shown, "earlier": rows[PAGE]["id"] if len(rows) > PAGE else None, "later": bool(later)}
