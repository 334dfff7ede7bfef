"""Messages and deliveries in the spool.

Every change to a delivery goes through `change`, which commits it together with what must follow from it: the
receipt, the outbox row, the notice and the ring.
"""

import json
from collections.abc import Callable, Collection
from functools import lru_cache
from typing import Any

from agent_comm.crypto.encoding import dumps
from agent_comm.node import names, validation
from agent_comm.node.agents import trust
from agent_comm.node.agents.directory import Directory, address
from agent_comm.node.errors import AgentCommError, LimitExceeded, quote
from agent_comm.node.mail import messages, outbox
from agent_comm.node.mail.delivery import IN_TRANSIT, UNDELIVERED, Delivery, Status
from agent_comm.node.mail.messages import Content, Message
from agent_comm.node.spool import doorbell
from agent_comm.node.spool.database import Snapshot, Spool, Transaction
from agent_comm.node.spool.transaction import BatchWrite

# What a delivery repeats of its message: its seq, priority and position
Filed = tuple[int, int, int]

_COLUMNS = """d.id, d.message, m.origin, d.node, d.agent, d.status, d.attempt, d.max_attempts, d.lease_until,
    d.available_at, d.expires_at, d.generation, d.revision, d.noticed, d.last_error, d.created_at, d.updated_at,
    m.sender, m.notice"""
_WIDTH = _COLUMNS.count(",") + 1
_JOINED = "FROM deliveries d JOIN messages m ON m.seq = d.message WHERE"
_UPDATE = """UPDATE deliveries SET status = ?, attempt = ?, max_attempts = ?, lease_until = ?, available_at = ?,
    expires_at = ?, due_at = ?, ask_at = ?, generation = ?, revision = ?, noticed = ?, last_error = ?, updated_at = ?"""
_SAVE = BatchWrite("deliveries", f"{_UPDATE} WHERE id = ?", f"{_UPDATE} WHERE id IN (SELECT value FROM json_each(?))")
MAX_EXPIRED_AT_ONCE = 2000
_NOTICE_TTL_HOURS = 30 * 24.0


def find(db: Snapshot, where: str, *parameters: Any) -> list[Delivery]:
    """`where` may speak of the delivery `d` and its message `m`."""
    return [Delivery(*row) for row in db.cursor(_query(where, ""), parameters).fetchall()]


def find_with(db: Snapshot, columns: str, where: str, *parameters: Any) -> list[tuple[Delivery, tuple[Any, ...]]]:
    """The same, each with these further columns."""
    rows = db.cursor(_query(where, columns), parameters).fetchall()
    return [(Delivery(*row[:_WIDTH]), row[_WIDTH:]) for row in rows]


def of_messages(db: Snapshot, node: str, ids: Collection[str], agent: str = "") -> dict[tuple[str, str], Delivery]:
    """Those that go to one node, and perhaps to one agent there, by message id and agent."""
    among, given = ("= ?", *ids) if len(ids) == 1 else ("IN (SELECT value FROM json_each(?))", dumps([*ids]))
    # A bare parameter for `node`, on which an index is partial, would make SQLite plan the statement anew each time.
    where = f"m.id {among} AND d.node = ? || '' AND " + ("d.agent = ?" if agent else "? = ''")
    found = find_with(db, "m.id", where, given, node, agent)
    return {(id, delivery.agent): delivery for delivery, (id,) in found}


@lru_cache(maxsize=256)
def _query(where: str, columns: str) -> str:
    return f"SELECT {_COLUMNS}{', ' * bool(columns)}{columns} {_JOINED} {where}"


def add_message(
    tx: Transaction,
    content: Content,
    *,
    origin: str = "",
    position: int | None = None,
    key: str | None = None,
    notice: bool = False,
    guest: bool = False,
) -> Filed:
    # Other nodes order our mail by `seq`. Tied to the clock, it goes on rising after a restore.
    tx.newest_message = tx.newest_message or tx.value("SELECT ifnull(max(seq), 0) FROM messages")
    seq = tx.newest_message = max(int(tx.now * 1e6), tx.newest_message + 1)
    c, position = content, seq if position is None else position
    # sqlite3 binds None, a bool or bytes several times slower than text, a number or a bytearray.
    tx.execute_uncached(
        """INSERT INTO messages (seq, id, origin, position, sender, address, priority, timestamp, conversation_id,
            depth, ttl_hours, notice, guest, digest, size, body, cleaned,
            reply_to, idempotency_key, payload_type, subject, metadata, payload_data)
        VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, 0,
            nullif(?, ''), nullif(?, ''), nullif(?, ''), nullif(?, ''), nullif(?, ''), nullif(?, ''))""",
        (
            *(seq, c.id, origin, position, c.sender, c.address, c.priority, c.timestamp, c.conversation_id),
            *(c.depth, c.ttl_hours, +notice, +guest, bytearray(c.digest()), c.size, c.body),
            *(c.reply_to or "", key or "", c.payload_type or "", c.subject or "", c.metadata or ""),
            c.payload_data or "",
        ),
    )
    if c.address.startswith("#"):
        # An address is resolved before its message is stored, so the space that it meant waits under the number 0.
        tx.execute_uncached("UPDATE space_posts SET message = ? WHERE message = 0", (seq,))
    return seq, c.priority, position


def filed(db: Snapshot, message: int) -> Filed:
    seq, priority, position = db.rows("SELECT seq, priority, position FROM messages WHERE seq = ?", message)[0]
    return seq, priority, position


def add_delivery(
    tx: Transaction,
    message: Filed,
    node: str,
    agent: str,
    expires_at: float,
    *,
    origin: str = "",
    generation: int = 0,
    place: int | None = None,
) -> int:
    status: Status = "outbound" if node else "queued"
    attempts, revision = tx.settings.max_attempts, _next_revision(tx, 0) if origin else 0
    cursor = tx.execute_uncached(
        """INSERT INTO deliveries (message, priority, position, place, node, agent, status, attempt, max_attempts,
            expires_at, due_at, generation, revision, noticed, created_at, updated_at)
        VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, 0, ?8, ?9, ?9, ?10, ?11, 0, ?12, ?12)""",
        (*message, place or message[0], node, agent, status, attempts, expires_at, generation, revision, tx.now),
    )
    id = tx.newest_delivery = cursor.lastrowid or 0
    if node:
        outbox.queue(tx, node, outbox.MESSAGE, id)
    else:
        tx.ring(doorbell.inbox(agent))
    if origin:
        outbox.queue(tx, origin, outbox.RECEIPT, id)
    return id


def get(db: Snapshot, id: int) -> Delivery:
    return find(db, "d.id = ?", id)[0]


def change(tx: Transaction, delivery: Delivery, event: Callable[[Delivery], bool]) -> bool:
    d = delivery
    was, told = d.status, d.origin and (d.reported, d.generation, d.last_error)
    if not event(d):
        return False
    if d.origin and told != (d.reported, d.generation, d.last_error):
        d.revision = _next_revision(tx, d.revision)
        outbox.queue(tx, d.origin, outbox.RECEIPT, d.id)
    if not d.node:
        if d.status == "queued":
            tx.ring(doorbell.inbox(d.agent))
        elif d.status == "acked" != was and not d.notice:
            trust.note_ack(tx, (d.origin, d.sender), d.agent)
    elif d.status not in IN_TRANSIT:
        outbox.withdraw(tx, d.id)
    elif was not in IN_TRANSIT:
        outbox.queue(tx, d.node, outbox.MESSAGE, d.id)
        tx.ring(doorbell.PROMPT)
    if d.status in UNDELIVERED and not d.origin and not d.noticed:
        d.noticed = True
        _notify(tx, d)
    d.updated_at = tx.now
    # Until a destination has spoken, it is asked as soon as it can be reached.
    ask_at = tx.now if d.status == "unconfirmed" and was != d.status else d.next_ask(tx.now)
    state = (
        *(d.status, d.attempt, d.max_attempts, d.lease_until, d.available_at, d.expires_at, d.due_at, ask_at),
        *(d.generation, d.revision, +d.noticed, d.last_error, d.updated_at),
    )
    tx.batch(_SAVE, state, d.id)
    return True


def _next_revision(tx: Transaction, revision: int) -> int:
    """Tied to the clock, so that it goes on rising after a restore that nobody noticed. 1 is for refusals."""
    return max(revision + 1, int(tx.now * 1000), 2)


def is_due(db: Snapshot) -> bool:
    return db.row("SELECT 1 FROM deliveries WHERE due_at <= ? LIMIT 1", db.now) is not None


def expire_some(tx: Transaction) -> bool:
    """Ends leases and TTLs whose time has come, and says if that was all. A million at once would hold up everyone."""
    if not is_due(tx):
        return True
    _tick(tx, "d.due_at <= ? LIMIT ?", tx.now, MAX_EXPIRED_AT_ONCE)
    return not is_due(tx)


def current_deliveries(tx: Transaction, message: int) -> list[Delivery]:
    """A message's deliveries, as they stand now."""
    return _tick(tx, "d.message = ?", message)


def _tick(tx: Transaction, where: str, *parameters: Any) -> list[Delivery]:
    deliveries = find(tx, where, *parameters)
    for delivery in deliveries:
        change(tx, delivery, lambda d: d.tick(tx.now))
    return deliveries


def end_leases(tx: Transaction, agent: str) -> None:
    """Takes back what a local agent has polled and not acknowledged, as if the leases had run out."""
    for delivery in find(tx, "d.due_at IS NOT NULL AND d.status = 'leased' AND d.node = '' AND d.agent = ?", agent):
        change(tx, delivery, lambda d: d.end_lease(tx.now))


def expire_due(spool: Spool) -> None:
    """Whoever reads a status does this first. It takes the write lock only if something is due."""
    with spool.read() as db:
        done = not is_due(db)
    while not done:
        with spool.write() as tx:
            done = expire_some(tx)


def check_room(tx: Transaction, agent: str) -> None:
    """An inbox cannot have grown by more than the deliveries added since it was counted, so counting is rare."""
    limit = tx.settings.limits.inbox_messages
    newest = tx.newest_delivery or tx.value("SELECT ifnull(max(id), 0) FROM deliveries")
    waiting, counted_at = tx.caches.inbox_counts.get(agent, (0, 0))
    if counted_at <= newest and waiting + newest - counted_at < limit:
        return
    waiting = tx.value("SELECT count(*) FROM deliveries WHERE node = '' AND status = 'queued' AND agent = ?", agent)
    tx.caches.inbox_counts[agent] = (waiting, newest)
    if waiting >= limit:
        raise LimitExceeded(
            f"The inbox of {agent} is full: {limit:,} messages wait there.", "inbox_messages", "Let it read some"
        )


def _notify(tx: Transaction, delivery: Delivery) -> None:
    about = tx.rows("SELECT id, sender, notice, conversation_id FROM messages WHERE seq = ?", delivery.message)[0]
    if about["notice"] or about["sender"] == names.POSTMASTER:
        return
    directory = Directory(tx)
    to, peer = directory.address(delivery.node, delivery.agent), delivery.node and directory.peers.get(delivery.node)
    what = {
        "failed": "failed",
        "expired": "expired before it was acknowledged",
        "unconfirmed": "is unconfirmed: its fate is not known",
    }[delivery.status]
    reason = f" Last error: {dumps(delivery.last_error)}" if delivery.last_error else ""
    advice = "" if peer and not peer.admitted else f"\nTo try again: agent-comm retry {about['id']}"
    notify(
        tx,
        about["sender"],
        f"Delivery {delivery.status}: {about['id']}",
        f"Your message {about['id']} to {to} {what}.{reason}{advice}",
        {"message_id": about["id"], "to": to, "status": delivery.status, "error": delivery.last_error},
        conversation_id=about["conversation_id"],
        reply_to=about["id"],
        # It quotes the destination's words.
        guest=bool(peer and peer.role != "member" and delivery.last_error and delivery.status != "unconfirmed"),
    )


def notify(
    tx: Transaction,
    agent: str,
    subject: str,
    body: str,
    data: dict[str, Any],
    *,
    conversation_id: str | None = None,
    reply_to: str | None = None,
    guest: bool = False,
) -> None:
    """Puts a word from the node itself into a local inbox. It never causes another. `guest` if a guest caused it."""
    id = messages.new_id(tx.now)
    content = Content(
        id=id,
        sender=names.POSTMASTER,
        address=agent,
        priority=messages.priority_rank("normal"),
        timestamp=validation.iso(tx.now),
        conversation_id=conversation_id or id,
        reply_to=reply_to,
        depth=0,
        ttl_hours=_NOTICE_TTL_HOURS,
        payload_type="status_response",
        subject=subject,
        metadata=None,
        payload_data=dumps(data),
        body=body,
    )
    add_delivery(tx, add_message(tx, content, notice=True, guest=guest), "", agent, tx.now + _NOTICE_TTL_HOURS * 3600)


MESSAGE_COLUMNS = """m.id, m.address, m.subject, m.body, m.priority, m.timestamp, m.conversation_id, m.reply_to,
    m.payload_type, m.payload_data, m.ttl_hours, m.metadata, m.guest"""


def load(directory: Directory, delivery: Delivery) -> Message:
    row = directory.db.rows(f"SELECT {MESSAGE_COLUMNS} FROM messages m WHERE seq = ?", delivery.message)[0]
    return from_columns(directory, delivery, tuple(row))


def from_columns(directory: Directory, delivery: Delivery, columns: tuple[Any, ...]) -> Message:
    id, to, subject, body, priority, timestamp, conversation, reply_to, kind, data, ttl_hours, metadata, guest = columns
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
    )


def load_by_seq(directory: Directory, seq: int) -> Message:
    """As a local recipient sees it, if it has one."""
    return load(directory, find(directory.db, "d.message = ? ORDER BY d.node LIMIT 1", seq)[0])


def shown_recipient(directory: Directory, to: str, delivery: Delivery) -> str:
    if not messages.is_group(to):
        return address(directory.db, delivery.node, delivery.agent)
    if to == "*":
        return to
    from agent_comm.node.team import posts

    row = directory.db.rows("SELECT * FROM messages WHERE seq = ?", delivery.message)[0]
    return posts.shown(directory, row, delivery.sender if delivery.node else delivery.agent)


def unknown_message(id: str) -> AgentCommError:
    return AgentCommError(
        f"This node has no message {quote(id)}. Check the id, which send and poll print.", code="unknown_message"
    )
