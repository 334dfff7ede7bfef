"""Looking back through the mail: conversations and failures. Off the hot path, so built with SQLModel."""

from typing import Any

from sqlalchemy import ClauseElement, column, table
from sqlalchemy.dialects import sqlite
from sqlmodel import col, select

from agent_comm.crypto.encoding import Json
from agent_comm.node import validation
from agent_comm.node.agents.directory import Directory
from agent_comm.node.errors import InvalidInput, quote
from agent_comm.node.mail import messages, store
from agent_comm.node.mail.messages import Message
from agent_comm.node.spool.database import Row, Snapshot, Spool
from agent_comm.node.spool.models.mail import MessageRow

_KEPT = col(MessageRow.cleaned) == 0
_CONVERSATIONS = table("conversations", column("conversation"), column("seq"), column("id"), column("cleaned"))


def _rows(db: Snapshot, statement: ClauseElement) -> list[Row]:
    """Runs a statement on the spool's own connection, inside the snapshot."""
    compiled: Any = statement.compile(dialect=sqlite.dialect(), compile_kwargs={"render_postcompile": True})
    return db.rows(str(compiled), *(compiled.params[name] for name in compiled.positiontup))


def _messages(db: Snapshot, statement: ClauseElement) -> list[Message]:
    directory = Directory(db)
    return [store.load_by_seq(directory, row[0]) for row in _rows(db, statement)]


def conversation_messages(spool: Spool, id: str, limit: int | None = None, after: str | None = None) -> list[Message]:
    """Oldest first."""
    limit = None if limit is None else validation.integer(limit, "The limit", minimum=1)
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
    limit = None if limit is None else validation.integer(limit, "The limit", minimum=1)
    found = conversation_messages(spool, id, limit and limit + 1, after)
    page = [message.to_dict() for message in found[:limit]]
    more = {"next": page[-1]["id"]} if len(found) > len(page) else {}
    return {"count": len(page), "conversation_id": id.strip(), "messages": page, **more}


def conversation_of(spool: Spool, id: str) -> str | None:
    with spool.read() as db:
        found = _rows(db, select(MessageRow.conversation_id).where(MessageRow.id == messages.checked_id(id)))
    return found[0][0] if found else None
