"""What a supervisor is shown of this node. Nothing here writes, and none of it asks a further node.

A supervisor is kept from a person's mail just as a program is that acts as no agent: see node/mail/privacy.py.
"""

from collections.abc import Callable
from functools import partial
from itertools import islice

from agent_comm.crypto.encoding import MAX_INTEGER, Json, dumps
from agent_comm.node import validation
from agent_comm.node.agents.directory import Directory
from agent_comm.node.errors import AgentCommError
from agent_comm.node.mail import conversations, privacy, queries, search, status
from agent_comm.node.mail.delivery import Delivery, addressed
from agent_comm.node.mail.messages import Message
from agent_comm.node.monitor import previews
from agent_comm.node.spool.database import Snapshot, Spool
from agent_comm.node.supervision import store, wire
from agent_comm.node.supervision.wire import Request
from agent_comm.node.team import handoffs, permissions

Wanted = Callable[[], bool]

_READER = None
# Far more than a message may have by default. With it, any one message fits a result.
_WHOLE_CHARACTERS = 2_000_000
_PREVIEW_FILES = 20
_MAX_DELIVERIES = 20
_MAX_MESSAGES = 500
_RESULT_CHARACTERS = 250_000
_MAX_CONVERSATIONS = 50
_MAX_SCANNED = 5000
_MAX_COUNTED = 1000
_MAX_HANDOFFS = 100
_MAX_OBJECTIVE = 400


class Room:
    """Counts the messages that go into one result. The one that fills it is still taken."""

    def __init__(self, limit: int = 0) -> None:
        self._messages, self._characters = min(limit or _MAX_MESSAGES, _MAX_MESSAGES), _RESULT_CHARACTERS

    @property
    def is_full(self) -> bool:
        return self._messages <= 0 or self._characters <= 0

    def take(self, mail: Json) -> Json:
        self._messages, self._characters = self._messages - 1, self._characters - len(dumps(mail))
        return mail


def is_shown(db: Snapshot, seq: int) -> bool:
    return not privacy.is_withheld(db, seq, _READER)


def mail(db: Snapshot, message: Message, first: Delivery, *, preview: bool = False) -> Json:
    """A message as `wire.Mail` has it, given one of its deliveries. A `preview` has the start of what is long."""
    limit, files = (previews.MAX_CHARACTERS, _PREVIEW_FILES) if preview else (_WHOLE_CHARACTERS, None)
    shown, payload = message.to_dict(), None if message.payload_data is None else dumps(message.payload_data)
    listed = shown.get("attachments", [])[:files]
    is_cut = max(len(message.body), len(payload or "")) > limit or len(listed) < len(message.attachments)
    texts = {"body": message.body[:limit], "payload_data": payload and payload[:limit]}
    return shown | texts | {"attachments": listed, "cut": is_cut, "age": _age(db, first.created_at)}


def _age(db: Snapshot, stored_at: float) -> float:
    return round(max(db.now - stored_at, 0), 3)


def _conversations(spool: Spool, request: Request, _: Wanted) -> Json:
    """The conversations by their last message, newest first. `before` and `next` are a message's `seq`."""
    before = validation.integer(request.before, "The page") if request.before else MAX_INTEGER
    found: list[Json] = []
    with spool.read() as db:
        directory, met = Directory(db), set[str]()
        rows = db.rows(store.MESSAGES_BEFORE, before, _MAX_SCANNED + 1)
        for scanned, (seq, id) in enumerate(rows):
            if len(found) == _MAX_CONVERSATIONS or scanned == _MAX_SCANNED:
                return {"conversations": found, "next": str(seq + 1)}
            if id not in met and is_shown(db, seq):
                met.add(id)
                screened = privacy.screened(db, _READER)
                seqs = queries.conversation_page(db, id, None, 0, MAX_INTEGER, _MAX_COUNTED, True, screened)
                # Otherwise an earlier page has listed it.
                if seqs[0] == seq:
                    found.append(_heading(directory, seqs))
    return {"conversations": found}


def _heading(directory: Directory, seqs: list[int]) -> Json:
    last, first = previews.heading(directory, seqs[0]), previews.heading(directory, seqs[-1])
    counts = {"count": len(seqs), "more": len(seqs) == _MAX_COUNTED, "age": _age(directory.db, last["stored_at"])}
    return last | counts | {"subject": first["subject"] or last["subject"]}


def _conversation(spool: Spool, request: Request, _: Wanted) -> Json:
    """A page of a conversation. Its id may also be that of one of its messages."""
    room, shown = Room(request.limit), []
    with spool.read() as db:
        directory = Directory(db)

        def take(message: Message) -> bool:
            if room.is_full:
                return False
            deliveries = sorted(addressed(queries.deliveries(db, message.id)), key=lambda d: d.status == "acked")
            is_cut = request.preview and message.id not in request.whole
            reports = [status.delivery_report(directory, message.id, d) for d in deliveries[:_MAX_DELIVERIES]]
            about = {"recipients": len(deliveries), "deliveries": reports} if request.preview else {}
            shown.append(room.take(mail(db, message, deliveries[0], preview=is_cut) | about))
            return True

        read_page = partial(conversations.page, spool, _conversation_id(spool, db, request.id), reader=_READER)
        after = read_page(1, until=request.at, from_end=True).beyond if request.at else request.after or None
        if request.preview and not request.at:
            page = read_page(_MAX_MESSAGES, until=request.until or None, from_end=True, fits=take)
            later = read_page(1, request.until).messages if request.until else []
            return {"messages": shown[::-1], "earlier": page.beyond, "later": later[0].id if later else None}
        page = read_page(_MAX_MESSAGES, after, fits=take)
    return {"messages": shown, "next": page.beyond and shown[-1]["id"], "earlier": after, "later": page.beyond}


def _conversation_id(spool: Spool, db: Snapshot, id: str) -> str:
    if conversations.page(spool, id, 1, reader=_READER).messages:
        return id
    header = queries.header(db, id.strip())
    return header["conversation_id"] if header and is_shown(db, header["seq"]) else id


def _search(spool: Spool, request: Request, wanted: Wanted) -> Json:
    room, found = Room(request.limit), list[Json]()
    for seq, snippet in search.hits(spool, request.text, wanted, before=request.before or None):
        with spool.read() as db:
            if not is_shown(db, seq):
                continue
            first = queries.first_delivery(db, seq)
            shown = mail(db, queries.load(Directory(db), first), first, preview=True)
        found.append(room.take(shown | {"snippet": snippet}))
        if room.is_full:
            return {"messages": found, "next": found[-1]["id"]}
    if not wanted():
        raise AgentCommError("The search took too long. Try again: it is faster each time.", code="cut_short")
    return {"messages": found}


def own_hits(spool: Spool, text: str, limit: int) -> list[tuple[float, Json]]:
    """This node's part in its owner's search of several nodes: each hit as `search` gives it, with its age."""
    found = []
    for seq, snippet in islice(search.hits(spool, text), limit):
        with spool.read() as db:
            first = queries.first_delivery(db, seq)
            hit = queries.load(Directory(db), first).to_dict() | {"snippet": snippet}
            found.append((_age(db, first.created_at), hit))
    return found


def _handoffs(spool: Spool, request: Request, _: Wanted) -> Json:
    """The newest handoffs. Those in one state are looked for among all, so that none that waits is overlooked."""
    latest = -1 if request.state else _MAX_HANDOFFS + 1
    found = handoffs.listing(spool, state=request.state or None, latest=latest)["handoffs"]
    shown = [each | {"objective": each["objective"][:_MAX_OBJECTIVE]} for each in found[:_MAX_HANDOFFS]]
    return {"handoffs": shown, "more": len(found) > _MAX_HANDOFFS}


def _handoff(spool: Spool, request: Request, _: Wanted) -> Json:
    with spool.read() as db:
        log, shown = handoffs.find(db, request.id, None), handoffs.show(spool, request.id)
        state = permissions.expected_state(Directory(db), log)
        shown["moves"] = [] if log.ended else state.commands_of(state.creator)
        for files in shown.get("files", ()):
            header = queries.header(db, files["message_id"])
            if header and not is_shown(db, header["seq"]):
                files.pop("attachments", None)
    return shown


_VIEWS: dict[str, Callable[[Spool, Request, Wanted], Json]] = {
    "conversations": _conversations,
    "conversation": _conversation,
    "search": _search,
    "handoffs": _handoffs,
    "handoff": _handoff,
}


def read(spool: Spool, request: Request, wanted: Wanted = lambda: True) -> bytes:
    """The encoded result of any view but `tail`. A search gives up once it is not `wanted`."""
    if request.view not in _VIEWS:
        raise AgentCommError("This node does not know the view that was asked for.", code="unsupported")
    return wire.encode(_VIEWS[request.view](spool, request, wanted), wire.RESULTS[request.view])
