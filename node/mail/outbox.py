"""The outbox: the messages, receipts and events that this node has yet to get to other nodes.

A row that names a delivery is filled in from that delivery when it leaves, so it always tells the current state, and
a delivery needs one row at most. The row of a cancelled message leaves as its cancel. Queueing again gives a new
`seq`, so the relay sends the row again.
"""

from agent_comm.crypto.encoding import Json, dumps
from agent_comm.node.agents.directory import is_url
from agent_comm.node.mail.messages import new_id
from agent_comm.node.settings import DAY
from agent_comm.node.spool import doorbell
from agent_comm.node.spool.cache import cached
from agent_comm.node.spool.database import Snapshot, Transaction
from agent_comm.node.spool.transaction import BatchWrite

MESSAGE = "message"
RECEIPT = "receipt"
ASK = "ask"

PREVIOUS_IDENTITY = "former_life"

# A receipt that belongs to no delivery is given again whenever its item is repeated, so it need not last.
_LOOSE_RECEIPT_SECONDS = 7 * DAY

# One agent's sends that follow each other more closely than this are a flood.
_FLOOD_SECONDS = 0.004

# Rows leave by priority. Receipts pass ordinary mail. Events do not, since mail and events may depend on each other.
NORMAL_PRIORITY = 1
_RECEIPT_PRIORITY = 2
# A cancel must overtake its message, and a worker idles until the receipt of its task has arrived.
URGENT_PRIORITY = 3

_INSERT = "INSERT OR REPLACE INTO outbox (node, kind, priority, delivery)"
_QUEUE = BatchWrite("outbox", f"{_INSERT} VALUES (?, ?, ?, ?)", f"{_INSERT} SELECT ?, ?, ?, value FROM json_each(?)")
# A post must not pass its space's events, one of which may be what lets its sender post.
_MAIL_PRIORITY = f"""iif(d.priority > {NORMAL_PRIORITY} AND EXISTS (SELECT 1 FROM space_posts p
    JOIN outbox o ON o.node = d.node AND o.stream = p.space WHERE p.message = d.message),
    {NORMAL_PRIORITY}, d.priority)"""
_INSERT_MAIL = f"""INSERT OR REPLACE INTO outbox (node, kind, priority, delivery, transfer)
    SELECT ?, '{MESSAGE}', iif(d.cancel IS NULL, {_MAIL_PRIORITY}, {URGENT_PRIORITY}), d.id,
        (SELECT message FROM transfers WHERE message = d.message AND d.cancel IS NULL) FROM"""
_QUEUE_MAIL = BatchWrite(
    "outbox",
    f"{_INSERT_MAIL} deliveries d WHERE d.id = ?",
    f"{_INSERT_MAIL} json_each(?) j CROSS JOIN deliveries d ON d.id = j.value",
)
_DELETE = "DELETE FROM outbox WHERE delivery"
_WITHDRAW = BatchWrite("outbox", f"{_DELETE} = ?", f"{_DELETE} IN (SELECT value FROM json_each(?))")


def is_from_previous_identity(db: Snapshot, message: int) -> bool:
    """Whether a message was sent before this node left a mesh. Under the node's new id it cannot be sent again."""
    return message <= _last_of_previous_identity(db)


@cached
def _last_of_previous_identity(db: Snapshot) -> int:
    return int(db.meta(PREVIOUS_IDENTITY) or 0)


def queue(tx: Transaction, node: str, kind: str, delivery: int) -> None:
    if kind == MESSAGE:
        tx.batch(_QUEUE_MAIL, (node,), delivery)
    else:
        tx.batch(_QUEUE, (node, kind, _RECEIPT_PRIORITY if kind == RECEIPT else NORMAL_PRIORITY), delivery)
    tx.ring(doorbell.OUTBOUND if is_url(node) else doorbell.RELAY)


def queue_urgent_receipt(tx: Transaction, node: str, delivery: int) -> None:
    """Queues a receipt that does not linger."""
    tx.batch(_QUEUE, (node, RECEIPT, URGENT_PRIORITY), delivery)
    tx.ring(doorbell.RELAY)
    tx.ring(doorbell.PROMPT)


def ring_unless_flooding(tx: Transaction, sender: str) -> None:
    """Has the relay send an agent's new mail at once, unless that agent is sending in bulk and batching pays."""
    (last, at), tx.caches.last_remote_send = tx.caches.last_remote_send, (sender, tx.now)
    if last != sender or not 0 <= tx.now - at < _FLOOD_SECONDS:
        tx.ring(doorbell.PROMPT)


def withdraw(tx: Transaction, delivery: int) -> None:
    tx.batch(_WITHDRAW, (), delivery)


def queue_receipt(tx: Transaction, node: str, receipt: Json) -> None:
    tx.execute(
        "INSERT INTO outbox (node, kind, priority, drop_at, content) VALUES (?, ?, ?, ?, ?)",
        *(node, RECEIPT, _RECEIPT_PRIORITY, tx.now + _LOOSE_RECEIPT_SECONDS, dumps(receipt)),
    )
    tx.ring(doorbell.RELAY)


def queue_event(
    tx: Transaction, node: str, kind: str, data: Json, stream: str | None = None, drop_at: float | None = None
) -> str:
    """Queues an event and returns its id. Packages above this one use `post` of node/mesh/events.py."""
    id = new_id(tx.now, "evt")
    insert = "INSERT INTO outbox (node, kind, item_id, stream, drop_at, content) VALUES (?, ?, ?, ?, ?, ?)"
    tx.execute(insert, node, kind, id, stream, drop_at, dumps(data))
    tx.ring(doorbell.RELAY)
    tx.ring(doorbell.PROMPT)
    return id
