"""Putting several nodes' mail together for a reader: in one order, with a message that two of them have shown once."""

import hashlib
from collections import OrderedDict
from collections.abc import Iterable
from dataclasses import dataclass, field

from agent_comm.crypto.encoding import Json, dumps
from agent_comm.node import validation
from agent_comm.node.agents.profiles import MESSAGE_TYPES
from agent_comm.node.attachments.manifest import Attachment
from agent_comm.node.errors import AgentCommError
from agent_comm.node.mail import frames
from agent_comm.node.mail.messages import Message
from agent_comm.node.monitor import previews
from agent_comm.node.settings import Limits
from agent_comm.node.supervision import wire

_MAX_SEEN = 100_000


def message_of(mail: wire.Mail, limits: Limits) -> tuple[Message, bool]:
    """Another node's mail as a message, and whether any of it is missing. A payload that is no object is left out."""
    payload, cut = None, mail.cut
    try:
        if mail.payload_data is not None:
            payload = validation.json_object(mail.payload_data, "The payload", limits.json_depth)[0]
    except AgentCommError:
        cut = True
    typed = frames.extra(mail.message_type, has_status=False) if mail.message_type in MESSAGE_TYPES else {}
    return Message(
        id=mail.id,
        from_agent=str(mail.sender),
        to_agent=str(mail.to),
        subject=mail.subject,
        body=mail.body,
        priority=mail.priority,
        timestamp=mail.timestamp,
        conversation_id=mail.conversation_id,
        reply_to=mail.reply_to,
        payload_type=mail.payload_type,
        payload_data=payload,
        ttl_hours=0,
        metadata={"extra": typed},
        attempt=mail.attempt,
        notice=mail.notice,
        guest=mail.guest,
        attachments=[Attachment(file.name, file.size, file.sha256, file.media_type) for file in mail.attachments],
        choices=mail.choices,
    ), cut


def to_dict(mail: wire.Mail, node: str, limits: Limits) -> Json:
    """Another node's mail as `--json` shows it."""
    message, cut = message_of(mail, limits)
    optional = {"snippet": mail.snippet} if mail.snippet is not None else {}
    return message.to_dict() | optional | ({"cut": True} if cut else {}) | {"node": node}


def _identity(message: Json, node: str, length: int | None = None) -> bytes:
    """What the copies of a message share. With its text in it, no node can hide another's mail by naming its id."""
    sender = wire.qualified(message["from"], node)
    text = dumps([message["id"], sender, message["subject"], message["body"][:length]])
    return hashlib.blake2b(text.encode(), digest_size=16).digest()


@dataclass
class Hits:
    """What one node has found, as `--json` shows it, each with the seconds since that node stored it."""

    node: str
    found: list[tuple[float, Json]] = field(default_factory=list)


def newest_first(results: Iterable[Hits], limit: int) -> list[Json]:
    """The hits in one list. Of a message's copies the first stands for all, and `also_on` names the others' nodes.

    They are ordered by age, so that a node whose clock is wrong neither leads the list nor drops out of it.
    """
    merged: dict[bytes, tuple[float, Json]] = {}
    for hits in results:
        for age, hit in hits.found:
            first = merged.setdefault(
                _identity(hit, hits.node, previews.MAX_CHARACTERS), (age, hit | {"node": hits.node})
            )[1]
            if first["node"] != hits.node:
                first.setdefault("also_on", []).append(hits.node)
    return [hit for _, hit in sorted(merged.values(), key=lambda entry: entry[0])[:limit]]


class Seen:
    """The latest messages and status changes that a `watch` has shown, each with the node that brought it."""

    def __init__(self) -> None:
        self._messages: OrderedDict[bytes, str] = OrderedDict()
        self._statuses: OrderedDict[bytes, str] = OrderedDict()

    def is_new_message(self, message: Json, node: str) -> bool:
        return _note(self._messages, _identity(message, node), node) is None

    def is_new_status(self, change: Json, node: str) -> bool:
        """A status that one node reports twice has really come again, as after a retry."""
        recipient = wire.qualified(change["recipient_agent_id"], node)
        key = dumps([change["message_id"], recipient, change["status"], change["attempt"]]).encode()
        return _note(self._statuses, hashlib.blake2b(key, digest_size=16).digest(), node) in (None, node)


def _note(seen: OrderedDict[bytes, str], key: bytes, node: str) -> str | None:
    """Remembers a key, and returns the node that had brought it before."""
    before = seen.get(key)
    seen.setdefault(key, node)
    if len(seen) > _MAX_SEEN:
        seen.popitem(last=False)
    return before
