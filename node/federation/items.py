"""From outbox rows to the items that travel in envelopes."""

import contextlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

from agent_comm.crypto.encoding import MAX_INTEGER, Fields, Json
from agent_comm.node import names, validation
from agent_comm.node.errors import AgentCommError
from agent_comm.node.mail import groups, messages, outbox
from agent_comm.node.mail.delivery import reported
from agent_comm.node.mail.messages import Content
from agent_comm.node.mesh import events
from agent_comm.node.settings import Settings
from agent_comm.node.spool.cache import cached
from agent_comm.node.spool.database import Row, Snapshot

UNKNOWN = "unknown"

_OF_DELIVERY = "FROM json_each(?) j CROSS JOIN deliveries d ON d.id = j.value JOIN messages m ON m.seq = d.message"
_STATE = f"""SELECT m.seq, m.id, d.agent, d.status, d.generation, d.revision, d.attempt, d.max_attempts, d.last_error
    {_OF_DELIVERY}"""
_MESSAGE = f"""SELECT m.seq, m.id, d.agent, d.status, d.generation, d.created_at, d.expires_at, m.position, m.sender,
    m.address, m.priority, m.timestamp, m.conversation_id, m.ttl_hours, m.body, m.reply_to, m.depth, m.subject,
    m.payload_type, m.payload_data, m.metadata {_OF_DELIVERY}"""


def build(db: Snapshot, rows: list[Row], epoch: str) -> Iterator[tuple[Row, Json | None]]:
    """Each outbox row with its item, or None if it has nothing to say. Bodies are read only as far as asked for."""
    for kind, grouped in groupby(rows, lambda row: row["delivery"] and row["kind"]):
        run = list(grouped)
        if kind is None:
            yield from ((row, _written(db, row, epoch)) for row in run)
            continue
        # The join keeps the order of the list, and a foreign key sees to it that each delivery is there.
        query, ids = _MESSAGE if kind == outbox.MESSAGE else _STATE, str([row["delivery"] for row in run])
        with contextlib.closing(db.cursor(query, (ids,))) as cursor:
            for row, found in zip(run, cursor, strict=True):
                if _is_dropped(db, row) or outbox.is_from_previous_identity(db, found[0]):
                    yield row, None
                else:
                    yield row, _message(db, found) if kind == outbox.MESSAGE else _word(db, kind, found, epoch)


def _is_dropped(db: Snapshot, row: Row) -> bool:
    return row["drop_at"] is not None and row["drop_at"] <= db.now


def _written(db: Snapshot, row: Row, epoch: str) -> Json | None:
    if _is_dropped(db, row):
        return None
    if row["item_id"] is not None:
        return _event(db, row)
    return {"kind": outbox.RECEIPT, "epoch": epoch, **json.loads(row["content"])}


def _word(db: Snapshot, kind: str, found: Row, epoch: str) -> Json:
    _, id, agent, status, generation, revision, attempt, max_attempts, error = found
    if kind == outbox.ASK:
        return {"kind": kind, "id": id, "to": agent}
    item = {
        "kind": kind,
        "id": id,
        "to": agent,
        "epoch": epoch,
        "status": reported(status),
        "generation": generation,
        "revision": revision,
        "attempt": attempt,
        "max_attempts": max_attempts,
        "error": error,
    }
    # The sender may have used any of the agent's names.
    if aliases := _aliases(db, agent):
        item["aliases"] = aliases
    return item


@cached
def _aliases(db: Snapshot, agent: str) -> list[str]:
    return [alias for (alias,) in db.rows("SELECT alias FROM aliases WHERE node = '' AND name = ?", agent)]


def _message(db: Snapshot, row: Row) -> Json | None:
    """None once a clean-up has removed its text."""
    seq, id, agent, status, generation, created_at, expires_at, position, sender, address, priority = row[:11]
    timestamp, conversation, ttl_hours, body, reply_to, depth, subject, payload_type, payload_data, metadata = row[11:]
    if body is None:
        return None
    content = {
        "from": sender,
        "priority": messages.PRIORITIES[priority],
        "timestamp": timestamp,
        "conversation_id": conversation,
        "depth": depth,
        "ttl_hours": ttl_hours,
        "body": body,
    }
    if reply_to is not None:
        content["reply_to"] = reply_to
    if subject is not None:
        content["subject"] = subject
    if payload_type is not None:
        content["payload_type"] = payload_type
    if payload_data is not None:
        content["payload_data"] = json.loads(payload_data)
    if metadata is not None:
        content["metadata"] = json.loads(metadata)
    if messages.is_group(address):
        content["group"] = address
        if address != "*":
            content |= groups.addressing().mark(db, seq, created_at)
    return {
        "kind": outbox.MESSAGE,
        "id": id,
        "to": agent,
        "generation": generation,
        "position": position,
        "ttl": 0 if status == "unconfirmed" else _left(db, expires_at),
        "content": content,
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


@dataclass(slots=True)
class Letter:
    """A message item whose fields are all well-formed. Whether it is welcome is another matter."""

    item: Fields
    recipient: str
    generation: int
    position: int
    content: Content


def read_ahead(batch: list[object], settings: Settings) -> list[object]:
    """The items, with each well-formed message as a Letter."""
    return [_read_or_leave(raw, settings) for raw in batch]


def _read_or_leave(raw: object, settings: Settings) -> object:
    if type(raw) is not dict or raw.get("kind") != outbox.MESSAGE:
        return raw
    item = Fields(raw)
    try:
        return read(item, messages.checked_id(item.text("id")), settings)
    except AgentCommError:
        return raw


def read(item: Fields, id: str, settings: Settings) -> Letter:
    recipient = names.canonical(item.text("to"))
    content = _content(id, recipient, item.object("content"), settings)
    # It is remembered, and so not worked out under the lock. It parses the payload again, which for one that is about
    # to be refused for its size could take hundreds of megabytes.
    if content.size <= settings.limits.message_bytes:
        content.digest()
    return Letter(item, recipient, item.integer("generation", 0), item.integer("position", 0), content)


def _content(id: str, recipient: str, fields: Fields, settings: Settings) -> Content:
    group, priority, reply_to = fields.text("group", ""), fields.text("priority", ""), fields.text("reply_to", "")
    payload_type = fields.text("payload_type", "", maximum=64) or None
    conversation = fields.text("conversation_id", id)
    metadata = None if fields.raw.get("metadata") is None else fields.object("metadata").raw
    if group not in ("", "*"):
        group = "#" + "/".join(names.canonical(part, "A group") for part in group.removeprefix("#").split("/", 1))
    return Content(
        id=id,
        sender=names.canonical(fields.text("from")),
        address=group or recipient,
        priority=messages.priority_rank(priority if priority in messages.PRIORITIES else "normal"),
        timestamp=messages.utc_timestamp(fields.text("timestamp")),
        conversation_id=id if conversation == id else messages.checked_id(conversation),
        reply_to=messages.checked_id(reply_to) if reply_to else None,
        depth=fields.integer("depth", 0),
        ttl_hours=min(fields.number("ttl_hours", settings.ttl_hours), validation.MAX_SECONDS / 3600),
        payload_type=payload_type,
        subject=fields.text("subject", "", maximum=MAX_INTEGER) or None,
        metadata=messages.metadata_text(metadata, settings.limits),
        payload_data=payload_type and messages.payload(None, fields.object("payload_data").raw, settings.limits)[1],
        body=fields.text("body", maximum=MAX_INTEGER),
    )
