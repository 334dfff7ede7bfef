"""Checking a message that came from another node. It needs no spool, and so no write lock."""

from dataclasses import dataclass

from agent_comm.crypto.encoding import MAX_INTEGER, Fields
from agent_comm.node import messages, names, outbox, values
from agent_comm.node.errors import AgentCommError
from agent_comm.node.messages import Content
from agent_comm.node.settings import Settings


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
    recipient = names.key(item.text("to"))
    content = _content(id, recipient, item.object("content"), settings)
    # It is remembered, and so not worked out under the lock. It parses the payload again, which for one that is about
    # to be refused for its size could take hundreds of megabytes.
    if content.size <= settings.limits.message_bytes:
        content.digest()
    return Letter(item, recipient, item.integer("generation", 0), item.integer("position", 0), content)


def _content(id: str, recipient: str, fields: Fields, settings: Settings) -> Content:
    group, priority, reply_to = fields.text("group", ""), fields.text("priority", ""), fields.text("reply_to", "")
    payload_type = fields.text("payload_type", "", most=64) or None
    conversation = fields.text("conversation_id", id)
    metadata = None if fields.raw.get("metadata") is None else fields.object("metadata").raw
    if group not in ("", "*"):
        group = "#" + "/".join(names.key(part, "A group") for part in group.removeprefix("#").split("/", 1))
    return Content(
        id=id,
        sender=names.key(fields.text("from")),
        address=group or recipient,
        priority=messages.priority_rank(priority if priority in messages.PRIORITIES else "normal"),
        timestamp=messages.utc_timestamp(fields.text("timestamp")),
        conversation_id=id if conversation == id else messages.checked_id(conversation),
        reply_to=messages.checked_id(reply_to) if reply_to else None,
        depth=fields.integer("depth", 0),
        ttl_hours=min(fields.number("ttl_hours", settings.ttl_hours), values.LONGEST_SECONDS / 3600),
        payload_type=payload_type,
        subject=fields.text("subject", "", most=MAX_INTEGER) or None,
        metadata=messages.metadata_text(metadata, settings.limits),
        payload_data=payload_type and messages.payload(None, fields.object("payload_data").raw, settings.limits)[1],
        body=fields.text("body", most=MAX_INTEGER),
    )
