"""Looking back through the mail: conversations and failures. Off the hot path, so built with SQLModel."""

from typing import Any

from sqlalchemy import ClauseElement, column, table
from sqlalchemy.dialects import sqlite
from sqlmodel import col, select

from agent_comm.crypto.encoding import Json
from agent_comm.node import ledger, messages, reading, reports, values
from agent_comm.node.delivery import UNDELIVERED
from agent_comm.node.directory import Directory
from agent_comm.node.errors import InvalidInput, quote
from agent_comm.node.messages import Message
from agent_comm.node.spool import Row, Snapshot, Spool
from agent_comm.node.tables import DeliveryRow, MessageRow

_KEPT = col(MessageRow.cleaned) == 0
_CONVERSATIONS = table("conversations", column("conversation"), column("seq"), column("id"), column("cleaned"))


def _rows(db: Snapshot, statement: ClauseElement) -> list[Row]:
    """Runs a statement on the spool's own connection, inside the snapshot."""
    compiled: Any = statement.compile(dialect=sqlite.dialect(), compile_kwargs={"render_postcompile": True})
    return db.rows(str(compiled), *(compiled.params[name] for name in compiled.positiontup))


def _messages(db: Snapshot, statement: ClauseElement) -> list[Message]:
    directory = Directory(db)
    return [reading.stored(directory, row[0]) for row in _rows(db, statement)]


def conversation_messages(spool: Spool, id: str, limit: int | None = None, after: str | None = None) -> list[Message]:
    """Oldest first."""
    limit = None if limit is None else values.integer(limit, "The limit", least=1)
    view = _CONVERSATIONS.c
    statement = select(view.seq).where(view.conversation == messages.checked_id(id, "The conversation id"))
    with spool.read() as db:
        if after:
            start = _rows(db, statement.where(view.id == messages.checked_id(after, "after")))
            if not start:
                raise InvalidInput(f'The message {quote(after)} is not in this conversation. Pass a result\'s "next".')
            statement = statement.where(view.seq > start[0][0])
        return _messages(db, statement.where(view.cleaned == 0).order_by(view.seq).limit(limit))


def conversation(spool: Spool, id: str, limit: int | None = None, after: str | None = None) -> Json:
    """`next` is the `after` that gives the following page."""
    limit = None if limit is None else values.integer(limit, "The limit", least=1)
    found = conversation_messages(spool, id, limit and limit + 1, after)
    page = [message.to_dict() for message in found[:limit]]
    more = {"next": page[-1]["id"]} if len(found) > len(page) else {}
    return {"count": len(page), "conversation_id": id.strip(), "messages": page, **more}


def conversation_of(spool: Spool, id: str) -> str | None:
    with spool.read() as db:
        found = _rows(db, select(MessageRow.conversation_id).where(MessageRow.id == messages.checked_id(id)))
    return found[0][0] if found else None


def failed(spool: Spool) -> Json:
    """Every delivery that `retry` could act on, newest first."""
    ledger.catch_up(spool)
    statement = (
        select(DeliveryRow.id)
        .join(MessageRow, col(MessageRow.seq) == DeliveryRow.message)
        .where(_KEPT, col(DeliveryRow.status).in_(UNDELIVERED))
        .order_by(col(DeliveryRow.id).desc())
    )
    with spool.read() as db:
        directory, found = Directory(db), []
        for row in _rows(db, statement):
            delivery = ledger.find(db, "d.id = ?", row[0])[0]
            message = reading.message(directory, delivery)
            about = {"from": message.from_agent, "subject": message.subject}
            found.append(reports.delivery(directory, message.id, delivery) | about)
    return {"count": len(found), "deliveries": found}
