"""MessageV2 documents, as requests and files carry them."""

import hashlib
import json
import math
from typing import Any

from agent_comm.crypto.encoding import Json
from agent_comm.node import fields, files, times, validation
from agent_comm.node.errors import InvalidInput, quote
from agent_comm.node.mail import messages, routing
from agent_comm.node.mail.messages import Draft, Message

# Room for the document's own levels around a payload, whose depth is checked by itself.
_DEPTH = 256
_EMPTY_METADATA: Json = {"spine_trace_id": None, "source_project": None, "extra": {}}
# The keys of a document as it is sent or polled, and of those of its parts that are not free-form
_KEYS = (
    *("id", "version", "from", "from_agent", "to", "to_agent", "subject", "body", "timestamp", "priority"),
    *("routing", "payload", "metadata", "choices", "attachments", "delay_seconds", "attempt", "notice", "guest"),
)
_PART_KEYS = {"routing": ("conversation_id", "reply_to", "ttl_hours"), "payload": ("type", "data")}
# What webhooks and chat services call the body
_BODY_KEYS = ("body", "text", "message", "content")
# The tools take these beside the body, so people write them there in a document too.
_THREAD_KEYS = ("reply_to", "conversation_id")
_MAX_ID_CHARACTERS = 256
_MAX_HINTS = 3


def parse(data: bytes, what: str) -> Json:
    """A JSON object in any Unicode encoding."""
    try:
        return validation.json_object(files.decode(data), what, _DEPTH)[0]
    except UnicodeDecodeError as error:
        raise validation.not_decodable(error, what, "Save it as UTF-8.") from None


def _part(document: Json, name: str) -> Json:
    part = None if fields.is_blank(document.get(name)) else document[name]
    if part is not None and not isinstance(part, dict):
        raise InvalidInput(f'The message\'s "{name}" must be an object or null, not {quote(part)}.')
    return part or {}


def _address(document: Json, name: str) -> str | None:
    given = document.get(name, document.get(f"{name}_agent"))
    if isinstance(given, list) and given:
        given = routing.as_written(given)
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
    payload, body, given = _part(document, "payload"), document.get(_body_key(document)), fields.unless_filler
    ttl_hours = given(times.in_unit_of(given(_part(document, "routing").get("ttl_hours")), "ttl_hours"))
    return Draft(
        to=recipient,
        body="" if body is None else body,
        subject=document.get("subject"),
        priority=given(document.get("priority")),
        payload_type=given(payload.get("type")),
        payload_data=given(payload.get("data"), {}),
        reply_to=_thread_id(document, "reply_to"),
        conversation_id=_thread_id(document, "conversation_id"),
        ttl_hours=ttl_hours,
        metadata=own_metadata(_part(document, "metadata")),
        id=fields.as_id(document.get("id")),
        timestamp=given(document.get("timestamp")),
        choices=given(document.get("choices")),
    )


def _body_key(document: Json) -> str:
    """The key that holds the body: its own, or failing that another that holds text."""
    if document.get("body") not in (None, ""):
        return "body"
    return next((key for key in _BODY_KEYS if isinstance(document.get(key), str) and document[key]), "body")


def _thread_id(document: Json, key: str) -> Any:
    """An id in `routing`, or failing that beside the body, where anything but a possible id is ignored."""
    if (id := fields.as_id(_part(document, "routing").get(key))) is not None:
        return id
    id = fields.as_id(document.get(key))
    return id if isinstance(id, str) and id.isprintable() and 0 < len(id.strip()) <= _MAX_ID_CHARACTERS else None


def _ignored(document: Json) -> Json:
    """What a document holds that is no part of its message. A key inside a part is named as `routing.KEY`."""
    threading = (key for key in _THREAD_KEYS if fields.as_id(document.get(key)) == _thread_id(document, key))
    taken = {*_KEYS, _body_key(document), *threading}
    found = {key: value for key, value in document.items() if key not in taken}
    for name, keys in _PART_KEYS.items():
        found |= {f"{name}.{key}": value for key, value in _part(document, name).items() if key not in keys}
    return {key: value for key, value in found.items() if not fields.is_blank(value)}


def ignored_warning(document: Json) -> str | None:
    if not (keys := list(_ignored(document))):
        return None
    places = [f"{name}.{key}" for name, inside in _PART_KEYS.items() for key in inside]
    names = [*_KEYS, *places, *_PART_KEYS["routing"]]
    meant = (name for key in keys[:_MAX_HINTS] for name in fields.mistyped(key[:_MAX_ID_CHARACTERS], names))
    hints = dict.fromkeys(f"routing.{name}" if name in _PART_KEYS["routing"] else name for name in meant)
    hint = f" Did you mean {' or '.join(hints)}?" if hints else ""
    return f"{fields.ignored_warning('a message', keys)}{hint}"


def with_stray_text(document: Json) -> Json:
    """A document without a body or payload, with what it does hold as its body. A file has no sender to warn."""
    if document.get(_body_key(document)) not in (None, "") or _part(document, "payload").get("data"):
        return document
    return document | {"body": json.dumps(stray, ensure_ascii=False)} if (stray := _ignored(document)) else document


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
        subject=None if given.subject is None else validation.content(given.subject, "The subject"),
        body=validation.content(given.body, "The body"),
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
