"""MessageV2 documents, as requests and files carry them."""

import hashlib
import json
import math

from agent_comm.crypto.encoding import Json
from agent_comm.node import files, validation
from agent_comm.node.errors import InvalidInput, quote
from agent_comm.node.mail import messages
from agent_comm.node.mail.messages import Draft, Message

# Room for the document's own levels around a payload, whose depth is checked by itself.
_DEPTH = 256
_EMPTY_METADATA: Json = {"spine_trace_id": None, "source_project": None, "extra": {}}


def parse(data: bytes, what: str) -> Json:
    """A JSON object in any Unicode encoding."""
    try:
        return validation.json_object(files.decode(data), what, _DEPTH)[0]
    except UnicodeDecodeError as error:
        raise InvalidInput(f"{what} is not UTF-8 or UTF-16 text (byte {error.start}). Save it as UTF-8.") from None


def _part(document: Json, name: str) -> Json:
    part = document.get(name)
    if part is not None and not isinstance(part, dict):
        raise InvalidInput(f'The message\'s "{name}" must be an object or null, not {quote(part)}.')
    return part or {}


def _address(document: Json, name: str) -> str | None:
    given = document.get(name, document.get(f"{name}_agent"))
    return None if given is None else validation.label(given, f'The message\'s "{name}"', 1024)


def sender(document: Json) -> str | None:
    return _address(document, "from")


def own_metadata(metadata: Json) -> Json | None:
    """The metadata without the empty fields that every document has, so that they make no message differ."""
    return {k: v for k, v in metadata.items() if k not in _EMPTY_METADATA or v not in (None, {})} or None


def draft(document: Json, to: str | None = None) -> Draft:
    """A document as a draft, which is checked when it is sent. `to` stands in for a missing recipient."""
    recipient = _address(document, "to") or to
    if recipient is None:
        raise InvalidInput('The message has no "to". Give an address such as bob or bob@desk.')
    routing, payload, body = _part(document, "routing"), _part(document, "payload"), document.get("body")
    return Draft(
        to=recipient,
        body="" if body is None else body,
        subject=document.get("subject"),
        priority=document.get("priority"),
        payload_type=payload.get("type"),
        payload_data=payload.get("data"),
        reply_to=routing.get("reply_to"),
        conversation_id=routing.get("conversation_id"),
        ttl_hours=routing.get("ttl_hours"),
        metadata=own_metadata(_part(document, "metadata")),
        id=document.get("id"),
        timestamp=document.get("timestamp"),
        choices=document.get("choices"),
    )


def keyed_id(sender: str, key: str) -> str:
    """A message id made from an idempotency key, for where there is no spool to remember the key."""
    pair = json.dumps([sender, validation.label(key, "The idempotency key")])
    return f"msg_key_{hashlib.sha256(pair.encode()).hexdigest()[:32]}"


def write(message: Message, ttl_hours: float | None = None) -> Json:
    """A message as a document, with its TTL rounded up because agentspool refuses a fraction of an hour."""
    document = message.to_v2()
    document["routing"]["ttl_hours"] = max(math.ceil(message.ttl_hours if ttl_hours is None else ttl_hours), 1)
    return document


def polled(message: Message) -> Json:
    """A message as /api/v1's poll gives it: the document, its attempt and its flags."""
    marks: Json = {"notice": message.notice, "guest": message.guest}
    marks |= {"from_person": message.from_person, "choices": message.choices}
    return write(message) | {"attempt": message.attempt} | {name: value for name, value in marks.items() if value}


def read(document: Json) -> Message:
    """The message in a document that was accepted elsewhere, so that this node's limits do not apply.

    It never has `from_person`, since any program can write such a document into a mail folder.
    """
    given, author = draft(document), sender(document)
    if author is None:
        raise InvalidInput('The message has no "from". Name its sender.')
    id = messages.checked_id(given.id)
    data = None if given.payload_data is None else validation.json_object(given.payload_data, "The payload", _DEPTH)[0]
    return Message(
        id=id,
        from_agent=author,
        to_agent=given.to,
        subject=None if given.subject is None else validation.text(given.subject, "The subject"),
        body=validation.text(given.body, "The body"),
        priority=messages.PRIORITIES[messages.priority_rank(given.priority or "normal")],
        timestamp=messages.utc_timestamp(given.timestamp),
        conversation_id=messages.checked_id(given.conversation_id or id, "The conversation id"),
        reply_to=messages.checked_id(given.reply_to, "reply_to") if given.reply_to else None,
        payload_type=validation.text(given.payload_type, "The payload type") if given.payload_type else None,
        payload_data=data,
        ttl_hours=validation.number(given.ttl_hours or 0, "The TTL in hours", minimum=-math.inf, maximum=math.inf),
        metadata=given.metadata or {},
        attempt=validation.integer(document.get("attempt") or 0, "The attempt"),
        notice=document.get("notice") is True,
        guest=document.get("guest") is True,
    )
