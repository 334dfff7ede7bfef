"""One of a person's threads as the dashboard shows it: its newest messages, back to the first that is unread."""

from collections.abc import Collection
from dataclasses import dataclass

from agent_comm.crypto.encoding import Json, dumps
from agent_comm.node.agents import persons
from agent_comm.node.agents.directory import LOCAL, Directory
from agent_comm.node.mail import cancelling, conversations, queries, questions, status
from agent_comm.node.mail.delivery import Delivery, addressed
from agent_comm.node.mail.messages import Message
from agent_comm.node.monitor import previews
from agent_comm.node.person import store
from agent_comm.node.person.writing import DISMISSED
from agent_comm.node.spool.database import Snapshot, Spool
from agent_comm.node.team.handoff_state import COMMANDS

MAX_SHOWN = 200
_MAX_UNREAD_AT_FIRST = 100
_MAX_DELIVERIES = 20
# Open questions come whole, since nobody should answer half of one, until they add up to this much.
_QUESTION_CHARACTERS = 2_000_000


@dataclass(frozen=True)
class Window:
    """The part of a thread that is wanted. Each field but `earlier` is of message ids."""

    first: str | None = None
    """The oldest message that is shown already. It stays while new ones come."""
    earlier: bool = False
    """Whether a page before `first` is wanted too."""
    until: str | None = None
    whole: Collection[str] = ()
    known: Collection[str] = ()
    """The messages whose text the reader has, and need not be given again."""


def reader(db: Snapshot, usual: str | None, conversation: str) -> str:
    """The person for whom a link that names only a thread is meant: the usual one, unless only another has it."""
    names = [persons.chosen(db, usual), *persons.local(db)]
    return next((name for name in names if db.row(store.THREAD_UNREAD, name, conversation)), names[0])


def view(spool: Spool, person: str, conversation: str, window: Window, listing: previews.FileListing) -> Json:
    """The messages, oldest first. `earlier` is the id of the one before them, and `is_full` that no more would fit."""
    with spool.read() as db:
        directory, unread = Directory(db), db.value(store.THREAD_UNREAD, person, conversation) or 0
        fits = _Extent(db, person, window, unread).includes
        page = conversations.page(
            spool, conversation, MAX_SHOWN, until=window.until, from_end=True, visible_to=person, fits=fits
        )
        later = window.until and conversations.page(spool, conversation, 1, window.until, visible_to=person).messages
        shown, room = [], _QUESTION_CHARACTERS
        for message in reversed(page.messages):
            found = _message(directory, person, message)
            is_open = found["question"] is not None and found["question"]["state"] == "open"
            room -= len(message.body) * is_open
            if message.id not in window.known:
                found["text"] = _text(message, whole=message.id in window.whole or (is_open and room >= 0))
            shown.append(found)
    for found, message in zip(shown, reversed(page.messages), strict=True):
        found["files"] = previews.listed_files(message, listing) if message.attachments else None
    beyond = {"earlier": page.beyond, "is_full": len(shown) == MAX_SHOWN, "later": bool(later)}
    return {"messages": shown[::-1], "unread": unread, **beyond}


class _Extent:
    """Is asked of each message in turn, newest first, whether the window reaches back to it."""

    def __init__(self, db: Snapshot, person: str, window: Window, unread: int) -> None:
        self._db, self._person = db, person
        self._awaited = window.first
        self._left = previews.PAGE if window.earlier or not window.first else 0
        self._unread = 0 if window.first else unread

    def includes(self, message: Message) -> bool:
        if self._awaited:
            self._awaited = None if message.id == self._awaited else self._awaited
            return True
        self._left -= 1
        seeks_unread = self._unread > 0 and previews.PAGE - self._left <= _MAX_UNREAD_AT_FIRST
        if seeks_unread and (delivery := queries.inbox_delivery(self._db, message.id, self._person)):
            self._unread -= delivery.status == "queued"
        return self._left >= 0 or seeks_unread


def _message(directory: Directory, person: str, message: Message) -> Json:
    deliveries = sorted(addressed(queries.deliveries(directory.db, message.id)), key=lambda d: d.status == "acked")
    received = next((d for d in deliveries if d.is_for(LOCAL, person)), None)
    is_own = (deliveries[0].origin, deliveries[0].sender) == (LOCAL, person) and not message.notice
    reported = deliveries[:_MAX_DELIVERIES] if is_own else []
    return {
        **{key: getattr(message, key) for key in ("id", "subject", "priority", "guest", "from_person", "notice")},
        "from": message.from_agent,
        "to": message.to_agent,
        "stored_at": deliveries[0].created_at,
        "own": is_own,
        "is_event": message.notice and (message.payload_data or {}).get("event") in ("offer", *COMMANDS),
        "unread": received is not None and received.status == "queued",
        "question": _question(directory, message, received) if message.choices and received else None,
        "cancellable": is_own and cancelling.is_possible(directory, deliveries),
        "recipients": len(deliveries),
        "deliveries": [status.delivery_report(directory, message.id, d, with_step=True) for d in reported],
    }


def _question(directory: Directory, message: Message, received: Delivery) -> Json:
    """A question as it stands for one person, for whom it may be over while others can still answer."""
    found = questions.report(directory, message.id) or {}
    if received.last_error == DISMISSED:
        found["state"] = "dismissed"
    elif found["state"] == "open" and (received.status != "queued" or received.expires_at <= directory.db.now):
        found["state"] = "expired"
    is_permission = "permission" in (message.payload_data or {})
    return found | {"choices": message.choices, "deadline": received.expires_at, "permission": is_permission}


def _text(message: Message, *, whole: bool) -> Json:
    limit = None if whole else previews.MAX_CHARACTERS
    payload = dumps(message.payload_data) if message.payload_data and not message.notice else ""
    is_cut = limit is not None and max(len(message.body), len(payload)) > limit
    return {"body": message.body[:limit], "payload": payload[:limit], "cut": is_cut}
