"""The message store: the statements that write messages and deliveries. queries.py reads them.

Every change to a delivery goes through `change`, which commits it together with what must follow from it: the
receipt, the outbox row, the notice and the doorbell.
"""

import math
from collections.abc import Callable

from agent_comm.node import uptime
from agent_comm.node.agents import persons, trust
from agent_comm.node.agents.directory import LOCAL, AgentRef
from agent_comm.node.errors import LimitExceeded
from agent_comm.node.mail import delays, notices, outbox, pooling, queries
from agent_comm.node.mail.delivery import IN_TRANSIT, UNDELIVERED, Delivery, Status
from agent_comm.node.mail.groups import SpaceRef
from agent_comm.node.mail.messages import Content
from agent_comm.node.mail.queries import SortKey
from agent_comm.node.spool import doorbell
from agent_comm.node.spool.database import Snapshot, Spool, Transaction
from agent_comm.node.spool.transaction import BatchWrite

_UPDATE = """UPDATE deliveries SET status = ?, attempt = ?, max_attempts = ?, lease_until = ?, available_at = ?,
    expires_at = ?, due_at = ?, ask_at = ?, generation = ?, revision = ?, noticed = ?, last_error = ?, updated_at = ?"""
_SAVE = BatchWrite("deliveries", f"{_UPDATE} WHERE id = ?", f"{_UPDATE} WHERE id IN (SELECT value FROM json_each(?))")
_SAVE_RARE = """UPDATE deliveries SET holder = ?, cancel = ?, not_before = ?, not_before_uptime = ?, pulse_until = ?
    WHERE id = ?"""
# A timer that fires this early counts as on time.
_TIMER_SLACK_SECONDS = 0.001
# Ending a million leases in one transaction would hold up every other writer.
MAX_EXPIRED_AT_ONCE = 2000

# A message has ended when each delivery's TTL was over by ?1, and nothing can change it any more. Mail whose fate on
# another node is still open must also have been over by ?2.
_ENDED = """NOT cleaned AND NOT EXISTS (
    SELECT 1 FROM deliveries d WHERE d.message = seq AND (
        d.expires_at > ?1 OR d.due_at IS NOT NULL OR (d.status IN ('queued', 'unconfirmed') AND d.expires_at > ?2)
    ))"""
DELETE_EARLIER_POSTS = "DELETE FROM earlier_posts WHERE expires_at <= ?"
SEQ_RANGE = "SELECT (SELECT ifnull(min(seq), 0) FROM messages), (SELECT ifnull(max(seq), 0) FROM messages)"
NTH_SEQ_AFTER = "SELECT seq FROM messages WHERE seq > ? ORDER BY seq LIMIT 1 OFFSET ?"
ENDED_BETWEEN = f"SELECT seq, size FROM messages WHERE seq > ?3 AND seq <= ?4 AND {_ENDED} ORDER BY seq"
# Setting `seq` makes SQLite delete the row and insert it anew. Only then does it join half-empty pages and free the
# rest: a row that shrinks in place leaves room that no later message can use. A question stays one, and so goes on
# refusing answers.
CLEAN_IF_ENDED = f"""UPDATE messages SET seq = seq, cleaned = 1, subject = NULL, body = NULL, payload_data = NULL,
    metadata = NULL, attachments = NULL, choices = iif(choices IS NULL, NULL, '[]') WHERE seq = ?3 AND {_ENDED}"""

CURRENT_WINDOW_SESSION = "SELECT thread, after_seq FROM window_history WHERE agent = ? ORDER BY id DESC LIMIT 1"
WINDOW_THREAD_AT = "SELECT thread FROM window_history WHERE agent = ? AND after_seq < ? ORDER BY id DESC"
WINDOW_QUESTION = """SELECT seq, substr(body, 1, ?) AS start FROM messages m JOIN windows w ON w.agent = m.sender
    WHERE m.id = ? AND m.origin = '' AND m.sender = ? AND w.kind = 'auto'"""

ADD_TRANSFER = """INSERT INTO transfers VALUES (?1, ?2, ?3, ?4, ?5, ?6) ON CONFLICT (message) DO UPDATE
    SET id = ?2, key = ?3, size = ?4, head_size = ?5, head_sha256 = ?6 WHERE key IS NULL AND ?3 IS NOT NULL"""

CLOSE_QUESTION = "INSERT OR REPLACE INTO closed_questions VALUES (?, ?, ?)"
_CLOSED = "FROM closed_questions c LEFT JOIN messages a ON a.seq = c.answer"
ANSWER_ID = f"SELECT a.id {_CLOSED} WHERE c.message = ?"
# The data of the event that says how a question was closed
CLOSING = f"SELECT q.id question, reason, a.id answer {_CLOSED} JOIN messages q ON q.seq = message WHERE message = ?"
CLOSED_BEFORE_DEADLINE = """SELECT DISTINCT c.message FROM closed_questions c
    CROSS JOIN deliveries d ON d.message = c.message WHERE d.node = ? AND d.expires_at > ?"""
IS_PERMISSION_REQUEST = "SELECT 1 FROM permission_requests WHERE message = ?"
ANSWER = "SELECT origin, sender, substr(body, 1, ?2) FROM messages WHERE seq = ?1"

# A person's unread threads are listed by `urgency`: urgent mail, then questions and high mail, then the rest. A thread
# keeps the highest until all of it is read.
URGENT_THREAD = 3
_ADD_TO_THREAD = f"""INSERT INTO person_threads SELECT ?1, conversation_id, seq, ?3,
        ?3 * CASE WHEN priority = 3 THEN {URGENT_THREAD} WHEN priority = 2 OR choices IS NOT NULL THEN 2 ELSE 1 END
    FROM messages WHERE seq = ?2 ON CONFLICT (person, conversation) DO UPDATE SET newest = max(newest, excluded.newest),
        unread = unread + ?3, urgency = max(urgency, excluded.urgency)"""
_ONE_LESS_UNREAD = """UPDATE person_threads SET unread = unread - 1, urgency = iif(unread > 1, urgency, 0)
    WHERE person = ? AND conversation = (SELECT conversation_id FROM messages WHERE seq = ?) AND unread"""
# The thread of the person ?1 whose last message is ?2
_ENDS_IN = "person = ?1 AND conversation = (SELECT conversation_id FROM messages WHERE seq = ?2) AND newest = ?2"

NOTE_PEEKED = "UPDATE deliveries SET peeked = 1 WHERE +status != 'cancelled' AND id IN (SELECT value FROM json_each(?))"

SET_RECIPIENT = "UPDATE deliveries SET node = ?, agent = ? WHERE id = ?"

SOURCE_BY_TOKEN = "SELECT name, address FROM signal_sources WHERE digest = ?"
NOTE_SOURCE_USED = "UPDATE signal_sources SET used_at = ? WHERE name = ?"

DROP_OLD_BRIDGE_NOTES = "DELETE FROM bridge_notes WHERE drop_at < ?"
LASTING_BRIDGE_NOTES = "SELECT key FROM bridge_notes WHERE substr(key, 1, length(?1)) = ?1 AND drop_at = ?2"

STEP = "SELECT * FROM steps WHERE node = ? AND agent = ? AND conversation = ?"
STEPS_ON_MESSAGE = "SELECT * FROM steps WHERE node = ? AND agent = ? AND message_id = ?"
STEPS_OF_NODE = "SELECT * FROM steps WHERE node = ?"
ALL_STEPS = "SELECT * FROM steps"
SAVE_STEP = """INSERT OR REPLACE INTO steps (node, agent, conversation, message_id, activity, text, began_at, readers,
    revision, confirmed_at) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"""
DELETE_STEP = "DELETE FROM steps WHERE node = ? AND agent = ? AND conversation = ?"
KEEP_LATEST_STEPS = """DELETE FROM steps WHERE node = ?1 AND (agent, conversation) IN (
    SELECT agent, conversation FROM steps WHERE node = ?1 ORDER BY began_at DESC LIMIT -1 OFFSET ?2)"""


def add_message(
    tx: Transaction,
    content: Content,
    *,
    origin: str = LOCAL,
    position: int | None = None,
    key: str | None = None,
    notice: bool = False,
    guest: bool = False,
    space: SpaceRef | None = None,
) -> SortKey:
    """Stores a message. For one from another node, `position` is its `seq` on that node."""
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
    if c.attachments:
        tx.execute_uncached("UPDATE messages SET attachments = ? WHERE seq = ?", (c.attachments, seq))
    if c.choices or c.from_person:
        marks = c.choices, c.from_person, seq
        tx.execute_uncached("UPDATE messages SET choices = ?, from_person = ? WHERE seq = ?", marks)
        if c.from_person and not origin:
            add_to_thread(tx, c.sender, seq, unread=0)
    if space:
        tx.execute_uncached("INSERT INTO space_posts VALUES (?, ?, ?, ?)", (seq, *space))
    return SortKey(seq, c.priority, position)


def add_delivery(
    tx: Transaction,
    message: SortKey,
    node: str,
    agent: str,
    expires_at: float,
    *,
    origin: str = LOCAL,
    generation: int = 0,
    place: int | None = None,
    quiet: bool = False,
    delay: float = 0,
    pool: str | None = None,
) -> int:
    """Stores a delivery, queues its message or receipt for the other node, and returns its id.

    It is for later if it has a `delay`, and an assignment if it has the node of a `pool`.
    """
    status: Status = "outbound" if node else "held" if delay else "queued"
    attempts, revision = tx.settings.max_attempts, next_revision(tx, 0) if origin else 0
    cursor = tx.execute_uncached(
        """INSERT INTO deliveries (message, priority, position, place, node, agent, status, attempt, max_attempts,
            expires_at, due_at, generation, revision, noticed, created_at, updated_at)
        VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, 0, ?8, ?9, ?9, ?10, ?11, ?13, ?12, ?12)""",
        (
            *message,
            place or message[0],
            node,
            agent,
            status,
            attempts,
            expires_at,
            generation,
            revision,
            tx.now,
            +quiet,
        ),
    )
    id = tx.newest_delivery = cursor.lastrowid or 0
    if delay:
        wait = "UPDATE deliveries SET not_before = ?1, not_before_uptime = ?2, due_at = iif(node = '', ?1, due_at)"
        tx.execute_uncached(f"{wait} WHERE id = ?3", (tx.now + delay, uptime.stamp(tx.uptime, delay), id))
    if pool is not None:
        tx.execute_uncached("UPDATE deliveries SET pool = ? WHERE id = ?", (pool, id))
    if node:
        outbox.queue(tx, node, outbox.MESSAGE, id)
        if pool is not None:
            tx.ring(doorbell.PROMPT)
    elif pooling.is_pool(agent):
        tx.defer(pooling.rules().settle, message.seq)
    elif not delay:
        tx.ring(doorbell.inbox(agent))
        if agent in persons.reserved(tx):
            add_to_thread(tx, agent, message.seq, unread=1)
    if origin:
        outbox.queue(tx, origin, outbox.RECEIPT, id)
    return id


def add_refused(
    tx: Transaction, message: SortKey, agent: str, expires_at: float, why: str, delay: float = 0, *, quiet: bool = False
) -> None:
    """Stores a local delivery that its recipient may not be given."""
    id = add_delivery(tx, message, LOCAL, agent, expires_at, delay=delay, quiet=quiet)
    change(tx, queries.delivery(tx, id), lambda d: d.refuse(why))
    if agent in persons.reserved(tx):
        trim_thread(tx, agent, message.seq)


def adopt(tx: Transaction, assignment: Delivery, pool: str) -> None:
    """Has an assignment report to the pool of another node, which has its task now."""
    tx.execute("UPDATE deliveries SET pool = ? WHERE id = ?", pool, assignment.id)
    assignment.pool = pool


def add_to_thread(tx: Transaction, person: str, seq: int, *, unread: int) -> None:
    tx.execute_uncached(_ADD_TO_THREAD, (person, seq, unread))


def trim_thread(tx: Transaction, person: str, seq: int) -> None:
    """Takes a message that was cleaned or refused off the end of a person's thread, which goes with its last."""
    if conversation := tx.value(f"SELECT conversation FROM person_threads WHERE {_ENDS_IN}", person, seq):
        if rest := queries.conversation_page(tx, conversation, person, 0, seq, 1, newest_first=True):
            tx.execute(f"UPDATE person_threads SET newest = ?3 WHERE {_ENDS_IN}", person, seq, rest[0])
        else:
            tx.execute(f"DELETE FROM person_threads WHERE {_ENDS_IN}", person, seq)


def change(tx: Transaction, delivery: Delivery, event: Callable[[Delivery], bool]) -> bool:
    """Applies an event to a delivery and, if it changed anything, stores the result and returns True."""
    d = delivery
    reports_to = d.reports_to
    was, told = d.status, reports_to and _receipt_state(d)
    _, cancel, *_ = rare = d.holder, d.cancel, d.not_before, d.not_before_uptime, d.pulse_until
    if not event(d):
        return False
    if reports_to and told != _receipt_state(d):
        _report(tx, d)
    if rare != (rare := (d.holder, d.cancel, d.not_before, d.not_before_uptime, d.pulse_until)):
        tx.execute_uncached(_SAVE_RARE, (*rare, d.id))
    if d.pool is not None or pooling.is_pool(d.agent):
        tx.defer(pooling.rules().settle, d.message)
    if not d.node:
        if d.status == "queued":
            tx.ring(doorbell.inbox(d.agent))
        elif d.status == "acked" != was and not d.notice:
            trust.note_ack(tx, AgentRef(d.origin, d.sender), d.agent)
        if d.agent in persons.reserved(tx):
            _count_unread(tx, d, was)
    elif not d.needs_sending:
        outbox.withdraw(tx, d.id)
    elif d.cancel != cancel or (d.status in IN_TRANSIT and was not in IN_TRANSIT):
        outbox.queue(tx, d.node, outbox.MESSAGE, d.id)
        tx.ring(doorbell.PROMPT)
    if d.status in UNDELIVERED and not (d.origin or d.noticed or d.cancel) and d.pool is None:
        d.noticed = True
        if notice := notices.about_undelivered(tx, d):
            notify(tx, notice)
    d.updated_at = tx.now
    # A delivery that has just become unconfirmed is asked about as soon as its destination can be reached.
    ask_at = tx.now if d.status == "unconfirmed" and was != d.status else d.next_ask(tx.now)
    state = (
        *(d.status, d.attempt, d.max_attempts, d.lease_until, d.available_at, d.expires_at, d.due_at, ask_at),
        *(d.generation, d.revision, +d.noticed, d.last_error, d.updated_at),
    )
    tx.batch(_SAVE, state, d.id)
    return True


def _receipt_state(d: Delivery) -> tuple[object, ...]:
    """What a receipt is sent for whenever it changes. A pool is also told when its worker starts."""
    return d.reported, d.generation, d.last_error, d.holder, d.cancel, d.pool and d.attempt


def _report(tx: Transaction, d: Delivery) -> None:
    d.revision = next_revision(tx, d.revision)
    if d.pool and d.reported != "queued":
        outbox.queue_urgent_receipt(tx, d.pool, d.id)
    else:
        outbox.queue(tx, d.reports_to, outbox.RECEIPT, d.id)


def report_again(tx: Transaction, d: Delivery) -> None:
    """Queues a delivery's receipt under a new revision, which shows the other node that this one is still there."""
    _report(tx, d)
    tx.execute("UPDATE deliveries SET revision = ? WHERE id = ?", d.revision, d.id)


def _count_unread(tx: Transaction, d: Delivery, was: Status) -> None:
    """Keeps a thread's count of unread mail in step with a delivery to its person."""
    if d.status == "queued" != was:
        add_to_thread(tx, d.agent, d.message, unread=1)
    elif was == "queued" != d.status:
        tx.execute_uncached(_ONE_LESS_UNREAD, (d.agent, d.message))


def next_revision(tx: Transaction, revision: int) -> int:
    """The number of the next receipt. It follows the clock, so it still rises after a restore. Refusals use 1."""
    return max(revision + 1, int(tx.now * 1000), 2)


def expire_some(tx: Transaction) -> bool:
    """Ends a batch of the leases and TTLs that have run out, and returns whether that was all of them."""
    if not queries.is_due(tx):
        return True
    _tick(tx, queries.due(tx, MAX_EXPIRED_AT_ONCE))
    return not queries.is_due(tx)


def current_deliveries(tx: Transaction, id: str) -> list[Delivery]:
    """A message's deliveries, after ending any lease or TTL of theirs that has run out."""
    return _tick(tx, queries.deliveries(tx, id))


def _tick(tx: Transaction, deliveries: list[Delivery]) -> list[Delivery]:
    for delivery in deliveries:
        tick(tx, delivery)
    return deliveries


def tick(tx: Transaction, d: Delivery) -> None:
    """Ends a delivery's lease, TTL or delay if that has run out."""
    if (d.not_before or d.pool is not None) and (d.due_at or math.inf) <= tx.now and (seconds := _postponement(tx, d)):
        change(tx, d, lambda d: d.postpone(seconds))
    else:
        change(tx, d, lambda d: d.tick(tx.now))


def _postponement(db: Snapshot, d: Delivery) -> float:
    """By how much a due delivery must be postponed: the clock was set forward, or a window may still be woken."""
    if d.not_before and (left := delays.seconds_left(db, d)) > _TIMER_SLACK_SECONDS:
        return db.now + left - d.not_before
    if d.pool is not None and not d.node and d.status == "queued" and d.available_at:
        left = pooling.rules().pickup_left(db, d.agent, abs(db.now - d.available_at))
        return db.now + left - d.expires_at if left > _TIMER_SLACK_SECONDS else 0
    return 0


def end_leases(tx: Transaction, agent: str) -> None:
    """Takes back what a local agent has polled and not acknowledged, as if the leases had run out."""
    for delivery in queries.leased(tx):
        if delivery.agent == agent:
            change(tx, delivery, lambda d: d.end_lease(tx.now))


def expire_due(spool: Spool) -> None:
    """Ends every lease and TTL that has run out. Call it before reading a status; it locks only if one is due."""
    with spool.read() as db:
        done = not queries.is_due(db)
    while not done:
        with spool.write() as tx:
            done = expire_some(tx)


def check_room(tx: Transaction, agent: str) -> None:
    """Raises if an inbox is full. It counts only when enough deliveries were added since to have filled it."""
    if pooling.is_pool(agent):
        pooling.rules().check_room(tx, agent)
    limit = tx.settings.limits.inbox_messages
    newest = tx.newest_delivery or tx.value("SELECT ifnull(max(id), 0) FROM deliveries")
    waiting, counted_at = tx.caches.inbox_counts.get(agent, (0, 0))
    if counted_at <= newest and waiting + newest - counted_at < limit:
        return
    waiting = tx.value("SELECT count(*) FROM deliveries WHERE node = '' AND status = 'queued' AND agent = ?", agent)
    waiting += tx.value("SELECT count(*) FROM deliveries WHERE status = 'held' AND agent = ?", agent)
    tx.caches.inbox_counts[agent] = (waiting, newest)
    if waiting >= limit:
        raise LimitExceeded(
            f"The inbox of {agent} is full: {limit:,} messages wait there.", "inbox_messages", "Let it read some"
        )


def notify(tx: Transaction, notice: notices.Notice) -> None:
    """Puts a notice from the node itself into a local inbox. A notice that is not delivered causes no other."""
    message = add_message(tx, notice.content(tx.now), notice=True, guest=notice.guest)
    add_delivery(tx, message, LOCAL, notice.agent, tx.now + notices.TTL_HOURS * 3600)


def restore_text(tx: Transaction, seq: int, c: Content) -> None:
    """Gives a cleaned message its text back, when its sender has sent it again."""
    restore = """UPDATE messages SET cleaned = 0, subject = ?, metadata = ?, payload_data = ?, body = ?,
        attachments = ?, choices = ? WHERE seq = ?"""
    tx.execute(restore, c.subject, c.metadata, c.payload_data, c.body, c.attachments, c.choices, seq)


def readdress_signals(tx: Transaction, old_node: str, new_node: str) -> None:
    """Keeps signal sources writing to this node's agents and spaces when the node's name changes."""
    for name, address in tx.rows("SELECT name, address FROM signal_sources"):
        target, _, place = address.partition("@")
        node, slash, seat = place.partition("/")
        if node.partition("~")[0] == old_node and not target.startswith("cap:"):
            moved = f"{target}@{new_node}{slash}{seat}"
            tx.execute("UPDATE signal_sources SET address = ? WHERE name = ?", moved, name)
