"""Lists of mail for the dashboard: conversations, newest first, and the urgent mail that must stay in sight."""

from collections.abc import Iterable

from agent_comm.crypto.encoding import Json
from agent_comm.node import validation
from agent_comm.node.agents.directory import Directory
from agent_comm.node.errors import InvalidInput, quote
from agent_comm.node.mail import messages
from agent_comm.node.monitor import previews, store
from agent_comm.node.spool.database import Snapshot, Spool

MAX_LISTED = 50

# The overview looks for conversations among this many messages, and a page of older ones among more.
_RECENT_MESSAGES = 2000
_OLDER_MESSAGES = 200_000
_MAX_COUNTED = 1000
_END = 2**63 - 1


def latest(directory: Directory, urgent: Iterable[int]) -> Json:
    """The conversations of these `seq`s of urgent mail, then those of the newest mail. `older` is where they go on."""
    db = directory.db
    pinned: dict[str, int] = {}
    for seq in sorted(urgent, reverse=True):
        if len(pinned) < MAX_LISTED:
            pinned.setdefault(db.value(store.CONVERSATION_OF, seq), seq)
    newest, older = _newest(db, _END, _RECENT_MESSAGES)
    rows = [_row(directory, id, seq) | {"pinned": True} for id, seq in pinned.items()]
    rows += [_row(directory, id, seq) for id, seq in newest.items() if id not in pinned]
    return {"conversations": rows, "older": older}


def older(spool: Spool, before: str | None) -> Json:
    """A page of conversations, from the place that an earlier result's `older` names."""
    place = validation.text(before or str(_END), "The place in the list")
    if not (place.isdecimal() and len(place) <= len(str(_END)) and int(place) <= _END):
        raise InvalidInput(f"{quote(place)} is no place in the list of conversations. Start from the overview.")
    with spool.read() as db:
        found, rest = _newest(db, int(place), _OLDER_MESSAGES)
        return {"conversations": [_row(Directory(db), id, seq) for id, seq in found.items()], "older": rest}


def urgent_mail(db: Snapshot, agent: str) -> list[int]:
    """The `seq`s of the urgent mail that waits for a local agent, up to MAX_LISTED of the newest."""
    return [seq for (seq,) in db.rows(store.URGENT, agent, messages.priority_rank("urgent"), MAX_LISTED)]


def _newest(db: Snapshot, before: int, reach: int) -> tuple[dict[str, int], str | None]:
    """The last `seq` of each conversation that ends before that one, and where the next page starts, if one does.

    The place is text, since a browser's numbers cannot hold every `seq`.
    """
    found: dict[str, int] = {}
    seen, start = set(), before
    for _ in range(reach // _RECENT_MESSAGES):
        rows = db.rows(store.MESSAGES_BEFORE, before, _RECENT_MESSAGES)
        for seq, id, cleaned in rows:
            if not (cleaned or id in seen or db.value(store.CONVERSATION_REACHES, id, start)):
                if len(found) == MAX_LISTED:
                    return found, str(before)
                found[id] = seq
            if not cleaned:
                seen.add(id)
            before = seq
        if len(rows) < _RECENT_MESSAGES:
            return found, None
    return found, str(before)


def _row(directory: Directory, conversation: str, seq: int) -> Json:
    """A conversation by one of its messages. A notice of a failure that has been mended gives way to its message."""
    db = directory.db
    shown = previews.heading(directory, db.value(store.RETRIED_MESSAGE, seq) or seq)
    count, first = db.rows(store.CONVERSATION_SIZE, conversation, _MAX_COUNTED)[0]
    return shown | {
        "subject": db.value(store.SUBJECT_START, first, previews.HEADING_CHARACTERS) or shown["subject"],
        "has_files": bool(db.value(store.CONVERSATION_HAS_FILES, conversation, previews.PAGE)),
        "count": count,
        "more": count == _MAX_COUNTED,
        "unread": db.value(store.CONVERSATION_UNREAD, conversation, _MAX_COUNTED),
    }
