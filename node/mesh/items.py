"""From outbox rows to the items that travel in envelopes."""

import json

from agent_comm.crypto.encoding import Json
from agent_comm.node import ledger, messages, outbox
from agent_comm.node.delivery import Delivery
from agent_comm.node.mesh import events
from agent_comm.node.spool import Row, Snapshot

UNKNOWN = "unknown"


def build(db: Snapshot, row: Row, epoch: str) -> Json | None:
    """None for a row that has nothing left to say."""
    if row["drop_at"] is not None and row["drop_at"] <= db.now:
        return None
    if row["item_id"] is not None:
        return _event(db, row)
    if row["delivery"] is None:
        return {"kind": outbox.RECEIPT, "epoch": epoch, **json.loads(row["content"])}
    delivery = ledger.find(db, "d.id = ?", row["delivery"])[0]
    if outbox.is_from_former_life(db, delivery.message):
        return None
    if row["kind"] == outbox.MESSAGE:
        return _message(db, delivery)
    id = db.value("SELECT id FROM messages WHERE seq = ?", delivery.message)
    item = {"kind": row["kind"], "id": id, "to": delivery.agent}
    if row["kind"] == outbox.ASK:
        return item
    # The sender may have used any of the agent's names.
    aliases = [alias for (alias,) in db.rows("SELECT alias FROM aliases WHERE node = '' AND name = ?", delivery.agent)]
    return item | _state(delivery, epoch) | ({"aliases": aliases} if aliases else {})


def _state(d: Delivery, epoch: str) -> Json:
    return {
        "epoch": epoch,
        "status": d.reported,
        "generation": d.generation,
        "revision": d.revision,
        "attempt": d.attempt,
        "max_attempts": d.max_attempts,
        "error": d.last_error,
    }


def _message(db: Snapshot, delivery: Delivery) -> Json | None:
    m = db.rows("SELECT * FROM messages WHERE seq = ?", delivery.message)[0]
    if m["cleaned"]:
        return None
    content = {
        "from": m["sender"],
        "group": m["address"] if messages.is_group(m["address"]) else None,
        "priority": messages.PRIORITIES[m["priority"]],
        "timestamp": m["timestamp"],
        "conversation_id": m["conversation_id"],
        "reply_to": m["reply_to"],
        "depth": m["depth"],
        "ttl_hours": m["ttl_hours"],
        "subject": m["subject"],
        "payload_type": m["payload_type"],
        "payload_data": m["payload_data"] and json.loads(m["payload_data"]),
        "metadata": m["metadata"] and json.loads(m["metadata"]),
        "body": m["body"],
    }
    if m["address"].startswith("#"):
        from agent_comm.node.team import posts

        content |= posts.marking(db, m["seq"], delivery.created_at)
    return {
        "kind": outbox.MESSAGE,
        "id": m["id"],
        "to": delivery.agent,
        "generation": delivery.generation,
        "position": m["position"],
        "ttl": 0 if delivery.status == "unconfirmed" else _left(db, delivery.expires_at),
        "content": {name: value for name, value in content.items() if value is not None},
    }


def _event(db: Snapshot, row: Row) -> Json:
    item = {"kind": row["kind"], "id": row["item_id"], "data": json.loads(row["content"])}
    if (since := item["data"].pop(events.SINCE, None)) is not None:
        item["age"] = round(max(db.now - since, 0), 3)
    if row["drop_at"] is not None:
        item["ttl"] = _left(db, row["drop_at"])
    # Only an event that still awaits its receipt is named, so a destination never waits for one that will not come.
    after = row["stream"] and db.value(
        "SELECT item_id FROM outbox WHERE node = ? AND stream = ? AND seq < ? ORDER BY seq DESC LIMIT 1",
        *(row["node"], row["stream"], row["seq"]),
    )
    return item | {"after": after} if after else item


def _left(db: Snapshot, until: float) -> float:
    return round(max(until - db.now, 0), 3)
