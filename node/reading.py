"""Stored messages as their readers see them."""

import json
from typing import Any

from agent_comm.node import ledger, messages
from agent_comm.node.delivery import Delivery
from agent_comm.node.directory import Directory, address
from agent_comm.node.errors import AgentCommError, quote
from agent_comm.node.messages import Message

COLUMNS = """m.id, m.address, m.subject, m.body, m.priority, m.timestamp, m.conversation_id, m.reply_to, m.payload_type,
    m.payload_data, m.ttl_hours, m.metadata, m.guest"""


def message(directory: Directory, delivery: Delivery) -> Message:
    row = directory.db.rows(f"SELECT {COLUMNS} FROM messages m WHERE seq = ?", delivery.message)[0]
    return from_columns(directory, delivery, tuple(row))


def from_columns(directory: Directory, delivery: Delivery, columns: tuple[Any, ...]) -> Message:
    id, to, subject, body, priority, timestamp, conversation, reply_to, kind, data, ttl_hours, metadata, guest = columns
    return Message(
        id=id,
        from_agent=address(directory.db, delivery.origin, delivery.sender),
        to_agent=recipient(directory, to, delivery),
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


def stored(directory: Directory, seq: int) -> Message:
    """As a local recipient sees it, if it has one."""
    return message(directory, ledger.find(directory.db, "d.message = ? ORDER BY d.node LIMIT 1", seq)[0])


def recipient(directory: Directory, to: str, delivery: Delivery) -> str:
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
