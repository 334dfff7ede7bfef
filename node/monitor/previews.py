"""Mail as a person browses it: a heading for a list, and a conversation a page at a time with long text cut."""

from collections.abc import Callable, Collection
from dataclasses import replace
from typing import NamedTuple

from agent_comm.crypto.encoding import Json, dumps
from agent_comm.node.agents.directory import LOCAL, Directory
from agent_comm.node.attachments import images
from agent_comm.node.mail import cancelling, conversations, messages, pooling, queries, questions, status
from agent_comm.node.mail.delivery import Delivery, addressed, overall
from agent_comm.node.monitor import store
from agent_comm.node.spool.database import Spool

PAGE = 30
MAX_CHARACTERS = 4000
HEADING_CHARACTERS = 160

# A page that opens at a message has this many before it.
_CONTEXT = 3
_MAX_DELIVERIES = 20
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


def heading(directory: Directory, seq: int) -> Json:
    """A message as a list shows it. Its whole body and payload are not loaded, since each may be a megabyte."""
    db = directory.db
    row = db.rows(store.HEADING, seq, HEADING_CHARACTERS)[0]
    first = queries.first_delivery(db, seq)
    statuses = [each[0] for each in db.rows(store.DISTINCT_STATUSES, seq)]
    question = questions.report(directory, row["id"]) if row["is_question"] else None
    return {
        **{key: row[key] for key in ("id", "conversation_id", "subject", "body")},
        "from": directory.address(first.origin, first.sender),
        "to": queries.shown_recipient(directory, row["address"], first),
        "priority": messages.PRIORITIES[row["priority"]],
        **{mark: bool(row[mark]) for mark in ("guest", "from_person", "has_files")},
        "question": question["state"] if question else None,
        "status": overall(statuses),
        "stored_at": first.created_at,
    }


def page(
    spool: Spool,
    conversation: str,
    until: str | None = None,
    whole: Collection[str] = (),
    listing: FileListing | None = None,
    *,
    at: str | None = None,
) -> Json:
    """Some messages, oldest first: those around the one with the id `at`, or else the last up to the one `until`.

    Those with an id in `whole` are not cut. `earlier` is an `until` for the page before, `later` an `at`.
    """
    with spool.read() as db:
        if at:
            # This refuses a message of another conversation.
            conversations.page(spool, conversation, 1, until=at)
            earlier = db.value(store.MESSAGE_BEFORE, conversation, at, _CONTEXT + 1)
            found = conversations.page(spool, conversation, PAGE, after=earlier)
            later = found.beyond
        else:
            found = conversations.page(spool, conversation, PAGE, until=until, from_end=True)
            following = conversations.page(spool, conversation, 1, after=until).messages if until else []
            earlier, later = found.beyond, following[0].id if following else None
        shown = [_preview(Directory(db), m, None if m.id in whole else MAX_CHARACTERS) for m in found.messages]
    for preview, message in zip(shown, found.messages, strict=True):
        preview["files"] = listed_files(message, listing) if listing and message.attachments else None
    return {"messages": shown, "earlier": earlier, "later": later}


def _preview(directory: Directory, message: messages.Message, limit: int | None) -> Json:
    db = directory.db
    deliveries = sorted(
        addressed(queries.deliveries(db, message.id)), key=lambda d: (d.status == "acked", d.node != LOCAL)
    )
    payload, seq = None if message.payload_data is None else dumps(message.payload_data), deliveries[0].message
    return replace(message, attachments=[]).to_dict() | {
        "body": message.body[:limit],
        "payload_data": payload and payload[:limit],
        "cut": limit is not None and max(len(message.body), len(payload or "")) > limit,
        "stored_at": deliveries[0].created_at,
        "question": questions.report(directory, message.id) if message.choices else None,
        "written_on_page": bool(db.value(store.WRITTEN_ON_PAGE, seq)),
        "outdated": message.notice and db.value(store.RETRIED_MESSAGE, seq) is not None,
        "recipients": len(deliveries),
        "deliveries": [delivery(directory, message.id, d, with_step=True) for d in deliveries[:_MAX_DELIVERIES]],
        "cancellable": cancelling.is_possible(directory, deliveries),
    }


def delivery(directory: Directory, id: str, d: Delivery, *, with_step: bool = False) -> Json:
    """A delivery's report. It is `local` if it is in the inbox of an agent or a person on this node."""
    is_local = d.node == LOCAL and d.status != "held" and not pooling.is_pool(d.agent)
    return {**status.delivery_report(directory, id, d, with_step=with_step), "local": is_local}


def listed_files(message: messages.Message, listing: FileListing) -> Json:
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
