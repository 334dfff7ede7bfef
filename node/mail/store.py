"""The message store: the statements that write messages and deliveries. queries.py reads them.

Every change to a delivery goes through `change`, which commits it together with what must follow from it: the
receipt, the outbox row, the notice and the doorbell.
"""

from collections.abc import Callable

from agent_comm.node.agents import persons, trust
from agent_comm.node.agents.directory import LOCAL, AgentRef
from agent_comm.node.errors import LimitExceeded
from agent_comm.node.mail import notices, outbox, queries
from agent_comm.node.mail.delivery import IN_TRANSIT, UNDELIVERED, Delivery, Status
from agent_comm.node.mail.groups import SpaceRef
from agent_comm.node.mail.messages import Content
from agent_comm.node.mail.queries import SortKey
from agent_comm.node.spool import doorbell
from agent_comm.node.spool.database import Spool, Transaction
from agent_comm.node.spool.transaction import BatchWrite

_UPDATE = """UPDATE deliveries SET status = ?, attempt = ?, max_attempts = ?, lease_until = ?, available_at = ?,
    expires_at = ?, due_at = ?, ask_at = ?, generation = ?, revision = ?, noticed = ?, last_error = ?, updated_at = ?"""
_SAVE = BatchWrite("deliveries", f"{_UPDATE} WHERE id = ?", f"{_UPDATE} WHERE id IN (SELECT value FROM json_each(?))")
# Ending a million leases in one transaction would hold up every other writer.
MAX_EXPIRED_AT_ONCE = 2000

# A message has ended when each delivery's TTL was over by ?1, and nothing can change it any more. Mail whose fate on
# another node is still open must also have been over by ?2.
_ENDED = """NOT cleaned AND NOT EXISTS (
    SELECT 1 FROM deliveries d WHERE d.message = seq AND (
        d.expires_at > ?1 OR d.due_at IS NOT NULL OR (d.status IN ('queued', 'unconfirmed') AND d.expires_at > ?2)
    ))"""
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

ADD_TRANSFER = "INSERT OR IGNORE INTO transfers VALUES (?, ?, ?, ?, ?, ?)"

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
) -> int:
    """Stores a delivery, queues its message or receipt for the other node, and returns its id."""
    status: Status = "outbound" if node else "queued"
    attempts, revision = tx.settings.max_attempts, _next_revision(tx, 0) if origin else 0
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
    if node:
        outbox.queue(tx, node, outbox.MESSAGE, id)
    else:
        tx.ring(doorbell.inbox(agent))
        if agent in persons.reserved(tx):
            add_to_thread(tx, agent, message.seq, unread=1)
    if origin:
        outbox.queue(tx, origin, outbox.RECEIPT, id)
    return id


def add_refused(tx: Transaction, message: SortKey, agent: str, expires_at: float, why: str) -> None:
    """Stores a local delivery that its recipient may not be given."""
    id = add_delivery(tx, message, LOCAL, agent, expires_at)
    change(tx, queries.delivery(tx, id), lambda d: d.refuse(why))
    if agent in persons.reserved(tx):
        trim_thread(tx, agent, message.seq)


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
            trust.note_ack(tx, AgentRef(d.origin, d.sender), d.agent)
        if d.agent in persons.reserved(tx):
            _count_unread(tx, d, was)
    elif d.status not in IN_TRANSIT:
        outbox.withdraw(tx, d.id)
    elif was not in IN_TRANSIT:
        outbox.queue(tx, d.node, outbox.MESSAGE, d.id)
        tx.ring(doorbell.PROMPT)
    if d.status in UNDELIVERED and not d.origin and not d.noticed:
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


def _count_unread(tx: Transaction, d: Delivery, was: Status) -> None:
    """Keeps a thread's count of unread mail in step with a delivery to its person."""
    if d.status == "queued" != was:
        add_to_thread(tx, d.agent, d.message, unread=1)
    elif was == "queued" != d.status:
        tx.execute_uncached(_ONE_LESS_UNREAD, (d.agent, d.message))


def _next_revision(tx: Transaction, revision: int) -> int:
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
        change(tx, delivery, lambda d: d.tick(tx.now))
    return deliveries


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
