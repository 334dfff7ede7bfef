"""A person's inbox: their threads, unread ones first, and marking mail as read.

A delivery to a person is `queued` while it is unread, and reading acknowledges it. A question stays unread until it is
closed, so that its asker hears of it if it expires.
"""

from collections.abc import Sequence

from agent_comm.crypto.encoding import MAX_INTEGER, Json
from agent_comm.node import validation
from agent_comm.node.agents import persons, registry
from agent_comm.node.agents.directory import LOCAL, Directory
from agent_comm.node.errors import AgentCommError, InvalidInput, quote
from agent_comm.node.mail import choices, conversations, messages, queries, questions
from agent_comm.node.mail import store as mail_store
from agent_comm.node.mail.delivery import Delivery
from agent_comm.node.mail.inbox import MAX_COUNTED
from agent_comm.node.mail.messages import Page
from agent_comm.node.person import store
from agent_comm.node.spool.database import Row, Snapshot, Spool, Transaction

MAX_THREADS = 200
_HEADING_CHARACTERS = 160
# A listed thread is searched this far back for an open question.
_RECENT_MESSAGES = 200


def unread_count(db: Snapshot, person: str) -> int:
    """The number of unread messages and open questions, up to MAX_COUNTED."""
    return int(db.value(store.UNREAD, person, MAX_COUNTED))


def threads(spool: Spool, person: str | None = None, after: str | None = None, limit: int = 50) -> Json:
    """A page of threads: the unread by urgency, then the rest, each newest first. `after` is a result's `next`."""
    limit, start = min(validation.integer(limit, "The limit", minimum=1), MAX_THREADS), _position(after)
    with spool.read() as db:
        name, directory = persons.chosen(db, person), Directory(db)
        rows = db.rows(store.THREADS, name, *start, limit + 1)
        found = [_listed(directory, name, row) for row in rows[:limit]]
        more = {"next": f"{rows[limit - 1]['urgency']}-{rows[limit - 1]['newest']}"} if rows[limit:] else {}
        about = {"person": directory.full_address(LOCAL, name), "unread": unread_count(db, name)}
        return {**about, "count": len(found), "threads": found, **more}


def _position(after: str | None) -> tuple[int, int]:
    if not after:
        return MAX_INTEGER, 0
    urgency, _, newest = validation.text(after, "after").strip().partition("-")
    if not (urgency.isdecimal() and newest.isdecimal()):
        raise InvalidInput(f'{quote(after)} is no place in the inbox. Pass a result\'s "next".')
    return validation.integer(urgency, "after"), validation.integer(newest, "after")


def _listed(directory: Directory, person: str, thread: Row) -> Json:
    """A thread by its open question, so that no later mail can pass for that, or else by its last message.

    The whole body is not loaded, since it may be a megabyte.
    """
    db, conversation = directory.db, thread["conversation"]
    asked = db.row(store.OPEN_QUESTION, person, conversation, _RECENT_MESSAGES, db.now) if thread["unread"] else None
    seq = asked["seq"] if asked else thread["newest"]
    last, delivery = db.rows(store.HEADING, seq, _HEADING_CHARACTERS)[0], queries.first_delivery(db, seq, person)
    first_subject = db.value(store.FIRST_SUBJECT, person, conversation, _HEADING_CHARACTERS)
    sender = directory.address(delivery.origin, delivery.sender)
    recipient = queries.shown_recipient(directory, last["address"], delivery)
    is_own = (delivery.origin, delivery.sender) == (LOCAL, person)
    return {
        "conversation_id": conversation,
        "id": last["id"],
        "from": sender,
        "to": recipient,
        "with": recipient if is_own else sender,
        "subject": (asked and last["subject"]) or first_subject or last["subject"],
        "body": last["body"] or "",
        "priority": messages.PRIORITIES[last["priority"]],
        **{mark: bool(last[mark]) for mark in ("guest", "from_person", "notice", "has_files")},
        "stored_at": delivery.created_at,
        "unread": thread["unread"],
        "urgent": thread["urgency"] == mail_store.URGENT_THREAD,
        "question": {"id": asked["id"], "choices": choices.read(asked["choices"])} if asked else None,
    }


def thread(spool: Spool, person: str | None, id: str, limit: int) -> tuple[Page, dict[str, Json]]:
    """The last messages of the thread that has this id or message, and the state of each question among them."""
    with spool.read() as db:
        name, conversation = persons.chosen(db, person), conversations.conversation_of(spool, id) or id
        page = conversations.page(spool, conversation, limit, from_end=True, visible_to=name)
        if not page.messages:
            cause = f"The inbox of {name} has no message or conversation {quote(id)}."
            raise AgentCommError(f"{cause} See: agent-comm inbox", code="unknown_message")
        reports = {message.id: questions.report(Directory(db), message.id) for message in page.messages}
    return page, {id: report for id, report in reports.items() if report}


def mark_read(spool: Spool, person: str | None, conversation: str, until: str | None = None) -> int:
    """Acknowledges a thread's mail up to the message `until`, except its open questions. Returns how much that was."""
    conversation, count = messages.checked_id(conversation, "The conversation id"), 0
    with spool.read() as db:
        name = persons.chosen(db, person)
        last = queries.seq_in_conversation(db, conversation, messages.checked_id(until), name) if until else MAX_INTEGER
    if last is None:
        raise conversations.not_in_conversation(str(until))
    while True:
        # The search for unread mail can be long in a long thread, so it is made without the write lock.
        with spool.read() as db:
            found = _readable(db, name, conversation, last)
        if not found:
            return count
        with spool.write() as tx:
            count += _read(tx, name, [id for id, _ in found])
        last = found[-1]["seq"] - 1


def mark_shown(spool: Spool, person: str | None, ids: Sequence[str]) -> int:
    """Acknowledges these messages, except open questions. Returns how many of them were unread."""
    with spool.write() as tx:
        return acknowledge(tx, persons.chosen(tx, person), ids)


def acknowledge(tx: Transaction, person: str, ids: Sequence[str]) -> int:
    """As `mark_shown`, inside the caller's transaction."""
    found = (tx.value(store.READABLE_MESSAGE, person, messages.checked_id(id)) for id in ids)
    return _read(tx, person, [delivery for delivery in found if delivery])


def _readable(db: Snapshot, person: str, conversation: str, last: int) -> list[Row]:
    """A batch of the deliveries that reading a thread up to the `seq` `last` acknowledges, newest first."""
    limit = min(db.value(store.THREAD_UNREAD, person, conversation) or 0, mail_store.MAX_EXPIRED_AT_ONCE)
    return db.rows(store.READABLE, person, conversation, last, limit)


def _read(tx: Transaction, person: str, deliveries: list[int]) -> int:
    if registry.needs_touch(tx, person):
        registry.touch(tx, person)
    return sum(mail_store.change(tx, queries.delivery(tx, id), Delivery.read) for id in deliveries)
