"""The named queries that read messages and deliveries. store.py has the statements that write them."""

import contextlib
import json
import math
from collections.abc import Collection, Iterator
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

from agent_comm.crypto.encoding import MAX_INTEGER, dumps
from agent_comm.node.agents.directory import AgentRef, Directory, address
from agent_comm.node.mail import groups, messages, pooling
from agent_comm.node.mail.delivery import OPEN, STATUSES, UNDELIVERED, Delivery, Status
from agent_comm.node.mail.messages import Message
from agent_comm.node.spool.database import Row, Snapshot

if TYPE_CHECKING:
    from agent_comm.node.attachments.manifest import Attachment

# In every query `d` is a delivery and `m` is its message.
_JOINED = "FROM deliveries d JOIN messages m ON m.seq = d.message"
_DELIVERY = """d.id, d.message, m.origin, d.node, d.agent, d.status, d.attempt, d.max_attempts, d.lease_until,
    d.available_at, d.expires_at, d.generation, d.revision, d.noticed, d.last_error, d.created_at, d.updated_at,
    m.sender, m.notice, d.pool, d.holder, d.cancel, d.not_before, d.not_before_uptime, d.pulse_until"""
_WIDTH = _DELIVERY.count(",") + 1
_MESSAGE = """m.id, m.address, m.subject, m.body, m.priority, m.timestamp, m.conversation_id, m.reply_to,
    m.payload_type, m.payload_data, m.ttl_hours, m.metadata, m.guest, m.attachments, m.choices, m.from_person"""
_READY = "d.node = '' AND d.status = 'queued' AND d.agent = ? AND ifnull(d.available_at, 0) <= ?"
_IN_TURN = "ORDER BY d.priority DESC, d.place, d.position LIMIT ?"
_NEXT = f"{_READY} {_IN_TURN}"
# Its two parameters are those of an `Among`.
_AMONG = "(m.conversation_id IN (SELECT value FROM json_each(?))) = ?"
_IN_CONVERSATION = "(SELECT seq FROM conversations WHERE conversation = ?)"
# It answers the message ?1, for the local agent ?2. One that joins the conversation that ?1 started does so too.
_ANSWERS = """m.seq IN (SELECT seq FROM messages WHERE reply_to = ?1
        UNION ALL SELECT seq FROM conversations WHERE conversation = ?1) AND ifnull(m.reply_to, ?1) = ?1
    AND m.id != ?1 AND NOT m.notice AND d.node = '' AND d.agent = ?2"""
# The local delivery `d` is not due yet, or was cancelled before its recipient had read it.
_IS_KEPT_BACK = "(d.not_before IS NOT NULL OR d.status = 'cancelled' OR (d.cancel IS NOT NULL AND NOT d.attempt))"
# The recipient of the local delivery `d` may be shown its message. A refused delivery has no attempts.
IS_RECEIVED = f"d.max_attempts AND NOT {_IS_KEPT_BACK}"
# The local agent ?1 sent or received it. NULL stands for the node's owner.
_RECEIVED = f"(d.node = '' AND d.agent = ?1 AND {IS_RECEIVED})"
_VISIBLE = f"(?1 IS NULL OR (m.origin = '' AND m.sender = ?1) OR {_RECEIVED})"
# The message `m` is kept from the agent ?6, as privacy.py says.
_PRIVATE = """((m.from_person AND m.origin = '') OR EXISTS (
        SELECT 1 FROM deliveries WHERE message = m.seq AND node = '' AND agent IN (SELECT name FROM persons)))
    AND NOT (m.origin = '' AND m.sender = ?6 AND NOT m.notice) AND NOT EXISTS (SELECT 1 FROM deliveries
        WHERE message = m.seq AND node = '' AND max_attempts AND agent NOT IN (SELECT name FROM persons))"""
# The message `m` is kept back from a recipient here, and the agent ?7 has neither sent nor received it.
_KEPT_BACK = f"""EXISTS (SELECT 1 FROM deliveries d WHERE d.message = m.seq AND +d.node = '' AND {_IS_KEPT_BACK})
    AND NOT EXISTS (SELECT 1 FROM deliveries d WHERE d.message = m.seq AND {_VISIBLE.replace("?1", "?7")})"""
_HEADER = """SELECT seq, id, origin, sender, address, conversation_id, reply_to, depth, ttl_hours, notice, cleaned,
    digest, choices IS NOT NULL is_question FROM messages WHERE id = ?"""
_BY_KEY = f"{_HEADER} OR (sender = ? AND idempotency_key = ?)"
# The message `m` is a reply to a reply. Its depth alone does not say so, since mail without `reply_to` has one too.
_IS_DEEP_REPLY = """m.depth >= 2 AND m.reply_to IS NOT NULL
    AND NOT EXISTS (SELECT 1 FROM messages p WHERE p.id = m.reply_to AND p.reply_to IS NULL)"""
# The delivery `d` could be retried if it were undelivered: it is no assignment, and has not been cancelled or closed.
NOT_CLOSED = """d.pool IS NULL AND d.cancel IS NULL
    AND NOT EXISTS (SELECT 1 FROM closed_questions WHERE message = d.message)"""
# The delivery `d` is an open assignment, in the words of their index.
IS_ASSIGNED = f"d.pool IS NOT NULL AND d.status IN {OPEN}"
# The delivery `d` stands for its message, as `delivery.addressed` says.
IS_ADDRESSED = """(d.pool IS NULL
    OR (d.pool != '' AND NOT EXISTS (SELECT 1 FROM deliveries t WHERE t.message = d.message AND t.pool IS NULL)))"""
# The delivery `d` is to a pool.
IS_TASK = "(d.agent > 'pool:' AND d.agent < 'pool;')"
# The status of the delivery `d`, as `delivery.shown` gives it
SHOWN_STATUS = "iif(d.status = 'held', 'queued', d.status)"
# Of the messages whose ids are in ?2, the deliveries from others to the agent ?1 that it is not known to have read
UNPEEKED = """SELECT d.id FROM json_each(?2) j CROSS JOIN messages m ON m.id = j.value
    CROSS JOIN deliveries d ON d.message = m.seq AND d.node = '' AND d.agent = ?1
    WHERE d.status = 'queued' AND NOT d.attempt AND d.peeked IS NULL AND NOT m.notice
    AND NOT (m.origin = '' AND m.sender = ?1)"""
WAS_PEEKED = "SELECT 1 FROM deliveries WHERE id = ? AND peeked"
HEAD_TEXTS = "SELECT body, payload_data, metadata, attachments FROM messages WHERE seq = ?"
IS_LONG_OR_HAS_FILES = """SELECT 1 FROM messages WHERE seq = ?
    AND (size + ifnull(length(metadata), 0) > ? OR attachments IS NOT NULL)"""
TRANSFER = "SELECT id, key, size, head_size, head_sha256 FROM transfers WHERE message = ?"
TRANSFER_PROGRESS = "SELECT holder, segments, error FROM transfer_progress WHERE message = ? AND destination = ?"
COLLECTS_AT_RELAY = """SELECT 1 FROM remote_agents WHERE name = ? AND node = ? AND transport = 'http'
    AND json_extract(metadata, '$.relay_url') != ''"""
# A walk over a backlog holds this many deliveries at a time.
_PAGE = 1000


class SortKey(NamedTuple):
    """The columns of a message that each of its deliveries repeats, so that an inbox is sorted by one index."""

    seq: int
    priority: int
    position: int


class ConversationEntry(NamedTuple):
    """A message of a conversation, as it bears on one local agent."""

    seq: int
    reply_to: str | None
    depth: int
    from_person: bool
    is_own: bool
    is_received: bool
    """It is to the agent from someone else, and is no reply to the agent's own mail."""
    is_read: bool
    is_task: bool


class Among(NamedTuple):
    """A part of an inbox: the mail inside these conversations, or all that is outside them."""

    conversations: Collection[str]
    inside: bool

    @property
    def parameters(self) -> tuple[str, bool]:
        return dumps([*self.conversations]), self.inside


def header(db: Snapshot, id: str) -> Row | None:
    """A message's short columns, without its text."""
    found: Row | None = db.execute_uncached(_HEADER, (id,)).fetchone()
    return found


def header_by_key(db: Snapshot, id: str, sender: str, key: str | None) -> Row | None:
    """The header of the message that has this id, or this sender's idempotency key."""
    found: Row | None = db.execute_uncached(_BY_KEY, (id, sender, key)).fetchone()
    return found


def header_by_seq(db: Snapshot, seq: int) -> Row:
    return db.rows(_HEADER.replace("id = ?", "seq = ?"), seq)[0]


def sort_key(db: Snapshot, seq: int) -> SortKey:
    return SortKey(*db.rows("SELECT seq, priority, position FROM messages WHERE seq = ?", seq)[0])


def body(db: Snapshot, id: str) -> str | None:
    found: str | None = db.value("SELECT body FROM messages WHERE id = ?", id)
    return found


def has_text(db: Snapshot, seq: int) -> bool:
    """Whether a message is stored, and has not been cleaned."""
    return db.row("SELECT 1 FROM messages WHERE seq = ? AND NOT cleaned", seq) is not None


def choices(db: Snapshot, seq: int) -> str | None:
    found: str | None = db.value("SELECT choices FROM messages WHERE seq = ?", seq)
    return found


def closed_question(db: Snapshot, seq: int) -> Row | None:
    """The `answer` and `reason` with which a question was closed, if it was."""
    return db.row("SELECT answer, reason FROM closed_questions WHERE message = ?", seq)


def is_answer(db: Snapshot, seq: int) -> bool:
    return db.row("SELECT 1 FROM closed_questions WHERE answer = ?", seq) is not None


def is_kept_back(db: Snapshot, seq: int, reader: str) -> bool:
    find = f"SELECT 1 FROM messages m WHERE seq = ?1 AND {_KEPT_BACK.replace('?7', '?2')}"
    return db.row(find, seq, reader) is not None


def is_private(db: Snapshot, seq: int, reader: str) -> bool:
    return (
        db.row(f"SELECT 1 FROM messages m WHERE seq = ?1 AND {_PRIVATE.replace('?6', '?2')}", seq, reader) is not None
    )


def manifest(db: Snapshot, seq: int) -> str | None:
    found: str | None = db.value("SELECT attachments FROM messages WHERE seq = ?", seq)
    return found


def attachments(db: Snapshot, seq: int, text: str) -> "list[Attachment]":
    """The files of a message whose manifest is `text`, each with its path."""
    # Imported here, since every poll loads this module and little mail has files.
    from agent_comm.node.attachments import folders, manifest

    return manifest.read(text, str(folders.of_message(db.home, seq)))


def load(directory: Directory, delivery: Delivery) -> Message:
    """The message of a delivery, as its reader sees it."""
    row = directory.db.rows(f"SELECT {_MESSAGE} FROM messages m WHERE seq = ?", delivery.message)[0]
    return from_columns(directory, delivery, tuple(row))


def load_by_seq(directory: Directory, seq: int, visible_to: str | None = None) -> Message:
    return load(directory, first_delivery(directory.db, seq, visible_to))


def from_columns(directory: Directory, delivery: Delivery, columns: tuple[Any, ...]) -> Message:
    id, to, subject, body, priority, timestamp, conversation, reply_to, kind, data, ttl_hours = columns[:11]
    metadata, guest, files, offered, from_person = columns[11:]
    return Message(
        id=id,
        from_agent=address(directory.db, delivery.origin, delivery.sender),
        to_agent=shown_recipient(directory, to, delivery),
        subject=subject,
        body=body or "",
        priority=messages.PRIORITIES[priority],
        timestamp=timestamp,
        conversation_id=conversation,
        reply_to=reply_to,
        payload_type=kind,
        payload_data=data and json.loads(data),
        ttl_hours=ttl_hours,
        metadata=json.loads(metadata) if metadata else {},
        attempt=delivery.attempt,
        notice=bool(delivery.notice),
        guest=bool(guest),
        attachments=attachments(directory.db, delivery.message, files) if files else [],
        choices=json.loads(offered) if offered else [],
        from_person=bool(from_person),
    )


def shown_recipient(directory: Directory, to: str, d: Delivery) -> str:
    """The "to" that a reader sees, given the address that the message was sent to."""
    if d.pool is not None:
        return address(directory.db, d.pool, pooling.pool_name(to))
    if not messages.is_group(to):
        return address(directory.db, d.node, d.agent)
    return to if to == "*" else groups.addressing().show(directory, d.message, to, d.sender if d.node else d.agent)


def _find(db: Snapshot, where: str, *parameters: Any) -> list[Delivery]:
    return [Delivery(*row) for row in db.cursor(_select(where, ""), parameters).fetchall()]


def _find_with(db: Snapshot, columns: str, where: str, *parameters: Any) -> list[tuple[Delivery, tuple[Any, ...]]]:
    rows = db.cursor(_select(where, columns), parameters).fetchall()
    return [(Delivery(*row[:_WIDTH]), row[_WIDTH:]) for row in rows]


def _each(db: Snapshot, where: str, *parameters: Any) -> Iterator[Delivery]:
    """As `_find`, oldest first and a page at a time. The caller may change each delivery that it is given."""
    after = 0
    while page := _find(db, f"{where} AND d.id > ? ORDER BY d.id LIMIT {_PAGE}", *parameters, after):
        after = page[-1].id
        yield from page


def _each_timed(db: Snapshot, where: str) -> Iterator[Delivery]:
    """As `_each`, among those with a lease or TTL running. Their index spares it the mail that has ended."""
    key, after = "d.due_at, d.id", (-math.inf, 0)
    paged = f"{where} AND d.due_at IS NOT NULL AND ({key}) > (?, ?) ORDER BY {key} LIMIT {_PAGE}"
    while page := _find_with(db, key, paged, *after):
        after = page[-1][1]
        yield from (delivery for delivery, _ in page)


@lru_cache(maxsize=256)
def _select(where: str, columns: str) -> str:
    return f"SELECT {_DELIVERY}{', ' * bool(columns)}{columns} {_JOINED} WHERE {where}"


def delivery(db: Snapshot, id: int) -> Delivery:
    return _find(db, "d.id = ?", id)[0]


def find_delivery(db: Snapshot, id: int) -> Delivery | None:
    return next(iter(_find(db, "d.id = ?", id)), None)


def deliveries_by_seq(db: Snapshot, seq: int) -> list[Delivery]:
    return _find(db, "d.message = ? ORDER BY d.id", seq)


def open_assignments(db: Snapshot) -> list[Delivery]:
    """Those of this node's pools, and those of its agents."""
    return _find(db, IS_ASSIGNED)


def tasks_wait(db: Snapshot) -> bool:
    """Whether any pool of this node has a task in its queue."""
    find = (
        "SELECT 1 FROM deliveries WHERE node = '' AND status = 'queued' AND agent > 'pool:' AND agent < 'pool;' LIMIT 1"
    )
    return db.row(find) is not None


def waiting_tasks(db: Snapshot, pool: str, but_from: Collection[str], limit: int) -> Iterator[Delivery]:
    """The head of a pool's queue, less the tasks of some authors. It is read only as far as it is asked for."""
    where = f"""{_READY} AND d.expires_at > ?2
        AND m.sender || '@' || m.origin NOT IN (SELECT value FROM json_each(?)) {_IN_TURN}"""
    with contextlib.closing(db.cursor(_select(where, ""), (pool, db.now, dumps([*but_from]), limit))) as cursor:
        yield from (Delivery(*row) for row in cursor)


def own_waiting_tasks(db: Snapshot, node: str, pool: str, sender: str | None) -> list[int]:
    """The ids of this node's deliveries to a pool that are not known to be with a worker, last in line first."""
    find = f"""SELECT d.id {_JOINED} WHERE +d.node = ? AND +d.agent = ? AND m.origin = '' AND ifnull(m.sender = ?, 1)
        AND +d.status IN ('outbound', 'relayed', 'held', 'queued') AND d.holder IS NULL AND d.cancel IS NULL
        ORDER BY d.id DESC"""
    return [id for (id,) in db.rows(find, node, pool, sender)]


def unread_replies(db: Snapshot, seq: int, agent: str) -> list[Delivery]:
    """The replies to a message that wait for a local agent, and that it has never been handed."""
    where = """m.reply_to = (SELECT id FROM messages WHERE seq = ?) AND NOT m.notice
        AND +d.node = '' AND +d.agent = ? AND +d.status = 'queued' AND NOT d.attempt AND d.peeked IS NULL"""
    return _find(db, where, seq, agent)


def deliveries(db: Snapshot, id: str) -> list[Delivery]:
    """All the deliveries of a message, oldest first."""
    return _find(db, "m.id = ? ORDER BY d.id", id)


def first_delivery(db: Snapshot, seq: int, visible_to: str | None = None) -> Delivery:
    """The delivery that stands for a message in a list: a local one if there is any."""
    return _find(
        db, f"{_VISIBLE} AND d.message = ?2 ORDER BY d.pool IS NOT NULL, d.node, d.id LIMIT 1", visible_to, seq
    )[0]


def inbox_delivery(db: Snapshot, id: str, agent: str) -> Delivery | None:
    """A message's delivery to a local agent."""
    return next(iter(_find(db, "m.id = ? AND d.node = '' AND d.agent = ?", id, agent)), None)


def deliveries_from(db: Snapshot, origin: str, id: str, agent: str) -> list[Delivery]:
    """A message's deliveries to agents of one name, if this node sent it or gave it out from a pool."""
    return _find(db, "m.id = ? AND ifnull(d.pool, m.origin) = ? AND d.agent = ?", id, origin, agent)


def of_messages(db: Snapshot, node: str, ids: Collection[str], agent: str = "") -> dict[tuple[str, str], Delivery]:
    """The deliveries of several messages to one node, and perhaps to one agent there, by message id and agent."""
    among, given = ("= ?", *ids) if len(ids) == 1 else ("IN (SELECT value FROM json_each(?))", dumps([*ids]))
    # A bare parameter for `node`, on which an index is partial, would make SQLite plan the statement anew each time.
    where = f"m.id {among} AND d.node = ? || '' AND " + ("d.agent = ?" if agent else "? = ''")
    return {(id, d.agent): d for d, (id,) in _find_with(db, "m.id", where, given, node, agent)}


def sent_to(db: Snapshot, agents: Collection[str], after: int, last: int) -> list[Row]:
    """The message, node and agent of each delivery to an agent of one of these names, within a range of `seq`s."""
    find = """SELECT message, node, agent FROM deliveries WHERE message > ? AND message <= ?
        AND +agent IN (SELECT value FROM json_each(?))"""
    return db.rows(find, after, last, dumps([*agents])) if agents else []


def of_outbox_row(db: Snapshot, seq: int) -> list[Delivery]:
    return _find(db, "d.id = (SELECT delivery FROM outbox WHERE seq = ?)", seq)


def deliveries_after(db: Snapshot, id: int, limit: int) -> list[Delivery]:
    return _find(db, "d.id > ? ORDER BY d.id LIMIT ?", id, limit)


def deliveries_between(db: Snapshot, first: int, end: int) -> list[Delivery]:
    return _find(db, "d.id >= ? AND d.id < ?", first, end)


def undelivered_between(db: Snapshot, first: int = 0, end: int = MAX_INTEGER, limit: int = -1) -> list[Delivery]:
    """The deliveries that `retry` could act on, newest first."""
    where = f"""d.id >= ? AND d.id < ? AND d.status IN {UNDELIVERED} AND NOT m.cleaned AND {NOT_CLOSED}
        ORDER BY d.id DESC LIMIT ?"""
    return _find(db, where, first, end, limit)


def unacked_for(db: Snapshot, node: str) -> Iterator[Delivery]:
    return _each(db, "d.node = ? AND d.status != 'acked' AND NOT m.cleaned", node)


def relayed_without_hub(db: Snapshot) -> Iterator[Delivery]:
    """The deliveries that count as `relayed`, although no hub is known to hold them."""
    held = "SELECT 1 FROM outbox o JOIN relayed r ON r.item = o.seq WHERE o.delivery = d.id"
    return _each_timed(db, f"d.status = 'relayed' AND NOT EXISTS ({held})")


def due_for_asking(db: Snapshot) -> list[Delivery]:
    """Some of the deliveries about which it is time to ask their destination."""
    return _find(db, "d.ask_at <= ? LIMIT 2000", db.now)


def leased(db: Snapshot) -> Iterator[Delivery]:
    return _each_timed(db, "d.status = 'leased'")


def due(db: Snapshot, limit: int) -> list[Delivery]:
    """The deliveries whose lease or TTL has run out."""
    return _find(db, "d.due_at <= ? LIMIT ?", db.now, limit)


def is_due(db: Snapshot) -> bool:
    return db.row("SELECT 1 FROM deliveries WHERE due_at <= ? LIMIT 1", db.now) is not None


def ready(db: Snapshot, agent: str, limit: int, among: Among | None = None) -> list[Delivery]:
    """What a poll would lease next, most urgent first."""
    if among:
        return _find(db, f"{_READY} AND {_AMONG} {_IN_TURN}", agent, db.now, *among.parameters, limit)
    return _find(db, _NEXT, agent, db.now, limit)


def ready_with_columns(db: Snapshot, agent: str, limit: int) -> list[tuple[Delivery, tuple[Any, ...]]]:
    """As `ready`, each with the columns that `from_columns` takes."""
    return _find_with(db, _MESSAGE, _NEXT, agent, db.now, limit)


def count_ready(db: Snapshot, agent: str, limit: int = -1, among: Among | None = None) -> int:
    if among:
        ready = f"SELECT count(*) FROM (SELECT 1 {_JOINED} WHERE {_READY} AND {_AMONG} LIMIT ?)"
        return int(db.value(ready, agent, db.now, *among.parameters, limit))
    ready = f"SELECT count(*) FROM (SELECT 1 FROM deliveries d WHERE {_READY} LIMIT ?)"
    return int(db.value(ready, agent, db.now, limit))


def open_in_conversation(db: Snapshot, agent: str, conversation: str) -> list[Row]:
    """The short facts of a local agent's mail in a conversation that is queued or leased."""
    find = f"""SELECT m.id, m.origin, m.sender, m.priority, d.status {_JOINED} WHERE m.seq IN {_IN_CONVERSATION}
        AND +d.node = '' AND +d.agent = ? AND +d.status IN ('queued', 'leased')"""
    return db.rows(find, conversation, agent)


def open_notices(db: Snapshot, agent: str, conversation: str, limit: int) -> list[tuple[Delivery, tuple[Any, ...]]]:
    """A local agent's notices in a conversation that are queued or leased, oldest first, each with its columns."""
    where = f"""m.seq IN {_IN_CONVERSATION} AND m.notice AND +d.node = '' AND +d.agent = ?
        AND +d.status IN ('queued', 'leased') ORDER BY m.seq LIMIT ?"""
    return _find_with(db, _MESSAGE, where, conversation, agent, limit)


def undelivered_notices_like(db: Snapshot, notice: Delivery, limit: int) -> list[tuple[Delivery, tuple[Any, ...]]]:
    """The notices to the same agent that have this one's status and error in their payload, each with its columns.

    They are among the leases that end with its own or, if it is not leased, among the next `limit` of the inbox.
    """
    given: tuple[object, ...]
    if notice.status == "leased":
        among, given = "d.due_at = ? AND +d.agent = ? AND +d.status = 'leased'", (notice.due_at, notice.agent)
    else:
        among, given = f"d.id IN (SELECT id FROM deliveries d WHERE {_NEXT})", (notice.agent, db.now, limit)
    outcome = "iif(m.notice, json_extract(m.payload_data, '$.status', '$.error'), NULL)"
    where = f"{among} AND {outcome} = (SELECT {outcome} FROM messages m WHERE m.seq = ?) ORDER BY +m.seq"
    return _find_with(db, _MESSAGE, where, *given, notice.message)


def sent_with_file(db: Snapshot, agent: str, conversation: str, sha256: str) -> list[Delivery]:
    """The deliveries of a local agent's messages in a conversation that have the file with this hash."""
    where = f"m.seq IN {_IN_CONVERSATION} AND +m.origin = '' AND +m.sender = ? AND instr(m.attachments, ?)"
    return _find(db, where, conversation, agent, sha256)


def first_reply(db: Snapshot, id: str, agent: str) -> Delivery | None:
    """An agent's first reply to a message, leaving out any that ended unread."""
    where = f"{_ANSWERS} AND NOT m.cleaned AND (d.status = 'queued' OR d.attempt) ORDER BY m.seq LIMIT 1"
    return next(iter(_find(db, where, id, agent)), None)


def first_reply_kept(db: Snapshot, id: str, agent: str, author: AgentRef | None = None) -> Delivery | None:
    """As `first_reply`, perhaps of one author, even if it has ended unread or been cleaned since it was received."""
    where = f"""{_ANSWERS} AND d.max_attempts AND d.not_before IS NULL
        AND (?3 IS NULL OR (m.origin = ?3 AND m.sender = ?4)) ORDER BY m.seq LIMIT 1"""
    return next(iter(_find(db, where, id, agent, *(author or (None, None)))), None)


def recorded_answer(db: Snapshot, question: int, agent: str) -> Delivery | None:
    """The delivery to its asker of the answer that closed a question."""
    where = """d.message = (SELECT answer FROM closed_questions WHERE message = ?) AND d.node = '' AND d.agent = ?
        AND NOT m.cleaned"""
    return next(iter(_find(db, where, question, agent)), None)


def count_deep_replies(db: Snapshot, conversation: str, agent: str) -> int:
    """How many replies to replies a local agent has acknowledged in one conversation."""
    count = f"""SELECT count(*) {_JOINED} WHERE m.seq IN (SELECT seq FROM conversations WHERE conversation = ?)
        AND {_IS_DEEP_REPLY} AND d.node = '' AND d.agent = ? AND d.status = 'acked'"""
    return int(db.value(count, conversation, agent))


def is_deep_reply(db: Snapshot, seq: int) -> bool:
    return db.row(f"SELECT 1 FROM messages m WHERE seq = ? AND {_IS_DEEP_REPLY}", seq) is not None


def entries(db: Snapshot, conversation: str, agent: str, limit: int, *, newest_first: bool) -> list[ConversationEntry]:
    """The messages at one end of a conversation, less its notices."""
    order = f"ORDER BY seq {'DESC' * newest_first}"
    find = f"""SELECT seq, reply_to, depth, from_person, origin = '' AND sender = ?2,
        d.id AND {IS_RECEIVED} AND NOT (origin = '' AND sender = ?2)
            AND NOT EXISTS (SELECT 1 FROM messages p WHERE p.id = m.reply_to AND p.origin = '' AND p.sender = ?2),
        d.attempt OR d.peeked, d.pool IS NOT NULL
        FROM messages m LEFT JOIN deliveries d ON d.message = seq AND d.node = '' AND d.agent = ?2
        WHERE seq IN (SELECT seq FROM conversations WHERE conversation = ?1 {order} LIMIT ?3) AND NOT notice {order}"""
    return [ConversationEntry(*row) for row in db.cursor(find, (conversation, agent, limit)).fetchall()]


def has_answered(db: Snapshot, conversation: str, seq: int, agent: str, among: int) -> bool:
    """Whether a message's sender has replied, among a conversation's newest, to a local agent's own request."""
    find = """SELECT 1 FROM messages m CROSS JOIN messages p ON p.id = m.reply_to
        WHERE m.seq IN (SELECT seq FROM conversations WHERE conversation = ?1 ORDER BY seq DESC LIMIT ?4)
            AND (m.origin, m.sender) = (SELECT origin, sender FROM messages WHERE seq = ?2)
            AND p.origin = '' AND p.sender = ?3 AND p.reply_to IS NULL"""
    return db.row(find, conversation, seq, agent, among) is not None


def conversation_page(
    db: Snapshot,
    id: str,
    visible_to: str | None,
    after: int,
    until: int,
    limit: int,
    newest_first: bool,
    screened: str | None = None,
    reader: str | None = None,
) -> list[int]:
    """The `seq`s of a conversation's messages above `after` and up to `until`.

    It leaves out those that are private and kept from `screened`, and those that are kept back from the agent `reader`.
    """
    page = f"""SELECT seq FROM conversations c WHERE conversation = ?2 AND seq > ?3 AND seq <= ?4 AND NOT cleaned
        AND (?1 IS NULL OR EXISTS (SELECT 1 {_JOINED} WHERE d.message = c.seq AND {_VISIBLE}))
        AND (?6 IS NULL OR NOT EXISTS (SELECT 1 FROM messages m WHERE m.seq = c.seq AND {_PRIVATE}))
        AND (?7 IS NULL OR NOT EXISTS (SELECT 1 FROM messages m WHERE m.seq = c.seq AND {_KEPT_BACK}))
        ORDER BY seq {"DESC" * newest_first} LIMIT ?5"""
    return [row[0] for row in db.rows(page, visible_to, id, after, until, limit, screened, reader)]


def seq_in_conversation(db: Snapshot, conversation: str, id: str, visible_to: str | None) -> int | None:
    find = f"SELECT m.seq {_JOINED} WHERE {_VISIBLE} AND m.conversation_id = ?2 AND m.id = ?3 LIMIT 1"
    seq: int | None = db.value(find, visible_to, conversation, id)
    return seq


def count_by_status(db: Snapshot, visible_to: str | None) -> tuple[int, dict[Status, int]]:
    """The number of messages that have not been cleaned, and of their deliveries by status."""
    kept = f"""{_JOINED} WHERE {_VISIBLE} AND NOT m.cleaned
        AND ({IS_ADDRESSED} OR (?1 IS NOT NULL AND NOT (m.origin = '' AND m.sender = ?1)))"""
    counts = {row[0]: row[1] for row in db.rows(f"SELECT {SHOWN_STATUS}, count(*) {kept} GROUP BY 1", visible_to)}
    if visible_to is None:
        total = db.value("SELECT count(*) FROM messages WHERE NOT cleaned")
    else:
        total = db.value(f"SELECT count(DISTINCT m.seq) {kept}", visible_to)
    return total, dict.fromkeys(STATUSES, 0) | counts
