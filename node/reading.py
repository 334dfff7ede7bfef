"""Stored messages as their readers see them."""

import json

from agent_comm.node import ledger, messages
from agent_comm.node.delivery import Delivery
from agent_comm.node.directory import Directory
from agent_comm.node.errors import AgentCommError, quote
from agent_comm.node.messages import Message
from agent_comm.node.spool import Row


def message(directory: Directory, delivery: Delivery) -> Message:
    row = directory.db.rows("SELECT * FROM messages WHERE seq = ?", delivery.message)[0]
    return Message(
        id=row["id"],
        from_agent=directory.address(row["origin"], row["sender"]),
        to_agent=_recipient(directory, row, delivery),
        subject=row["subject"],
        body=row["body"] or "",
        priority=messages.PRIORITIES[row["priority"]],
        timestamp=row["timestamp"],
        conversation_id=row["conversation_id"],
        reply_to=row["reply_to"],
        payload_type=row["payload_type"],
        payload_data=row["payload_data"] and json.loads(row["payload_data"]),
        ttl_hours=row["ttl_hours"],
        metadata=json.loads(row["metadata"]) if row["metadata"] else {},
        attempt=delivery.attempt,
        notice=bool(row["notice"]),
        guest=bool(row["guest"]),
    )


def stored(directory: Directory, seq: int) -> Message:
    """As a local recipient sees it, if it has one."""
    return message(directory, ledger.find(directory.db, "d.message = ? ORDER BY d.node LIMIT 1", seq)[0])


def _recipient(directory: Directory, row: Row, delivery: Delivery) -> str:
    address: str = row["address"]
    if address.startswith("#"):
        from agent_comm.node.team import posts

        return posts.shown(directory, row, row["sender"] if delivery.node else delivery.agent)
    return address if messages.is_group(address) else directory.address(delivery.node, delivery.agent)


def unknown_message(id: str) -> AgentCommError:
    return AgentCommError(
        f"This node has no message {quote(id)}. Check the id, which send and poll print.", code="unknown_message"
    )
