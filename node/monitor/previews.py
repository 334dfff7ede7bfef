"""Conversations as a person browses them: newest first, a page at a time, with long text cut."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from agent_comm.crypto.encoding import Json, dumps
from agent_comm.node.agents.directory import Directory
from agent_comm.node.attachments import images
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
# A message lists a few of its files, and a page of them once it is asked to. Few of those are shown as images.
_FIRST_FILES = 8
_PAGE_OF_FILES = 200
_MAX_IMAGES = 8


class FileListing(NamedTuple):
    ticket: Callable[[str, int], str]
    """Makes the ticket for a message's id and a file's index."""
    opened: object = None
    """The id of the message that lists a page of its files."""
    first: int = 0


def latest(directory: Directory, limit: int) -> list[Json]:
    """The conversations that the newest mail belongs to, each by its last message."""
    db, found = directory.db, []
    for id, last in db.rows(store.LATEST_CONVERSATIONS, _RECENT_MESSAGES, limit):
        count, first = db.rows(store.CONVERSATION_SIZE, id, _MAX_COUNTED)[0]
        shown = heading(directory, last) | {"has_files": bool(db.value(store.CONVERSATION_HAS_FILES, id, PAGE))}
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
        "has_files": bool(row["has_files"]),
        "status": overall(statuses),
        "stored_at": first.created_at,
    }


def conversation_with_files(spool: Spool, id: str) -> str | None:
    """A message's conversation, if the message has files."""
    with spool.read() as db:
        found: str | None = db.value(store.CONVERSATION_IF_FILES, id)
    return found


def page(
    spool: Spool,
    conversation: str,
    until: str | None = None,
    whole: str | None = None,
    listing: FileListing | None = None,
) -> Json:
    """The last messages up to the one with the id `until`, oldest first. The one with the id `whole` is not cut."""
    with spool.read() as db:
        found = conversations.page(spool, conversation, PAGE, until=until, from_end=True)
        shown = [_preview(Directory(db), m, None if m.id == whole else MAX_CHARACTERS) for m in found.messages]
        later = until and conversations.page(spool, conversation, 1, after=until).messages
    for preview, message in zip(shown, found.messages, strict=True):
        preview["files"] = _files(message, listing) if listing and message.attachments else None
    return {"messages": shown, "earlier": found.beyond, "later": bool(later)}


def _preview(directory: Directory, message: messages.Message, limit: int | None) -> Json:
    deliveries = sorted(queries.deliveries(directory.db, message.id), key=lambda d: d.status == "acked")
    payload = None if message.payload_data is None else dumps(message.payload_data)
    return replace(message, attachments=[]).to_dict() | {
        "body": message.body[:limit],
        "payload_data": payload and payload[:limit],
        "cut": limit is not None and max(len(message.body), len(payload or "")) > limit,
        "stored_at": deliveries[0].created_at,
        "recipients": len(deliveries),
        "deliveries": [status.delivery_report(directory, message.id, d) for d in deliveries[:_MAX_DELIVERIES]],
    }


def _files(message: messages.Message, listing: FileListing) -> Json:
    """Some of a message's files, with no path. `previous` and `next` are the `first` of the pages beside this one."""
    files, is_opened = message.attachments, message.id == listing.opened
    first = min(listing.first, len(files) - 1) if is_opened else 0
    end = first + (_PAGE_OF_FILES if is_opened else _FIRST_FILES)
    listed, room = [], _MAX_IMAGES
    for index, file in enumerate(files[first:end], first):
        image = images.identify(file) if room else None
        room -= image is not None
        about = {"name": file.name, "size": file.size, "image": image and image._asdict()}
        listed.append(about | {"ticket": listing.ticket(message.id, index)})
    return {
        "count": len(files),
        "bytes": sum(file.size for file in files),
        "first": first,
        "listed": listed,
        "previous": max(first - _PAGE_OF_FILES, 0) if first else None,
        "next": None if end >= len(files) else end if is_opened else 0,
    }
