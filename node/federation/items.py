"""The items that travel in envelopes: their schemas, and parsing those that arrive."""

import copy
import dataclasses
import logging
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import UNSET, UnsetType

from agent_comm.crypto import segments
from agent_comm.crypto.encoding import Json, is_unicode, loads
from agent_comm.crypto.errors import Refused
from agent_comm.crypto.schema import UNICODE, Integer, LongText, Text, convert
from agent_comm.node import names, validation
from agent_comm.node.attachments.staging import Staging
from agent_comm.node.errors import AgentCommError
from agent_comm.node.federation.wire import Amount, TransferId
from agent_comm.node.mail import choices, messages, outbox, pooling
from agent_comm.node.mail.messages import Content
from agent_comm.node.settings import DAY, Settings

log = logging.getLogger(__name__)

# The status with which a node answers an ask about a message that it does not have
UNKNOWN = "unknown"
CANCEL = "cancel"
# The most ids in a receipt's `also`
MAX_RUN = 512

# For fields that get a check of their own afterwards, which makes the slower test of `Text` needless.
_Unchecked = Annotated[str, msgspec.Meta(max_length=1024)]

_NO_TEXTS: Json = {"body": "", "payload_data": None, "metadata": None}
_MAX_MARK_CHARACTERS = 2048

S = TypeVar("S", bound=msgspec.Struct)


class Item(msgspec.Struct):
    kind: Text
    id: _Unchecked


class AskItem(Item):
    """Asks a destination for the receipt of a message again."""

    to: Text


class _MessageHead(AskItem):
    """As much of a message as a refusal needs."""

    generation: Integer = 0


class CancelItem(_MessageHead, omit_defaults=True):
    """Withdraws a message, and is answered with that message's receipt."""

    done: bool = False
    """Whether it is a task that another worker has finished."""


class Assignment(msgspec.Struct):
    """What a message item says when it gives a pool's task to a worker."""

    pool: Text
    author: Text
    """The id of the node whose agent sent the task."""
    attempt: Integer


class MessageItem(_MessageHead, kw_only=True, omit_defaults=True):
    position: Integer = 0
    ttl: Amount
    content: Any = {}
    delay: Amount | UnsetType = UNSET
    assignment: Assignment | UnsetType = UNSET


class TransferRef(msgspec.Struct):
    """What a message item says of the transfer that holds the rest of its message."""

    id: TransferId
    key: Annotated[bytes, msgspec.Meta(min_length=segments.KEY_BYTES, max_length=segments.KEY_BYTES)]
    size: Integer
    head_size: Integer
    head_sha256: Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{64}\Z")]


class TransferItem(MessageItem, kw_only=True, omit_defaults=False):
    """It is also stored, and SQL compares its generation."""

    transfer: TransferRef


class WireContent(msgspec.Struct, kw_only=True, omit_defaults=True):
    sender: _Unchecked = msgspec.field(name="from")
    priority: Text = ""
    timestamp: _Unchecked
    conversation_id: _Unchecked | None = None
    depth: Integer | None = None
    ttl_hours: Amount | None = None
    # It is checked for lone surrogates by hand, since a pattern is slow on long text.
    body: str
    reply_to: Text | None = None
    subject: LongText | None = None
    payload_type: Annotated[str, UNICODE, msgspec.Meta(max_length=64)] | None = None
    payload_data: Json | None = None
    metadata: Json | None = None
    choices: list[Text] | None = None
    from_person: bool = False
    group: Text = ""
    space: Any = None


class ReceiptItem(Item, kw_only=True, omit_defaults=True):
    """The state of a delivery or, without `to`, the outcome of an event."""

    to: Text = ""
    epoch: Text | None = None
    status: Text
    generation: Integer | None = None
    revision: Integer | None = None
    attempt: Integer | None = None
    max_attempts: Integer | None = None
    error: LongText | None = ""
    aliases: list[LongText] = []
    holder: Text | None = None
    cancel: Text | None = None
    delay: Amount | None = None
    also: Annotated[list[_Unchecked], msgspec.Meta(max_length=MAX_RUN)] = []
    """The ids of further messages of which all this is true too."""


class EventItem(Item, omit_defaults=True):
    """Any other kind of item. `data` and `age` are checked later, since a fault in those gets a receipt."""

    data: Any = None
    age: Any = None
    ttl: Amount | None = None
    after: Text | None = None


@dataclass(slots=True)
class ParsedMessage:
    """A message item whose fields are all well-formed. Whether it is accepted is another matter."""

    head: MessageItem
    recipient: str
    content: Content
    space: object
    transfer: TransferRef | None = None
    waiting: str | None = None
    """While the content lacks what its transfer holds: the item as JSON, to be kept until that has come."""
    files: Staging | None = None


@dataclass(slots=True)
class RefusedMessage:
    """A message item that is not stored, but is whole enough to get a receipt that says why."""

    head: _MessageHead
    error: AgentCommError


Parsed = ParsedMessage | RefusedMessage | Item

_SCHEMAS: dict[str, type[Item]] = {outbox.RECEIPT: ReceiptItem, outbox.ASK: AskItem, CANCEL: CancelItem}


def seconds_left(settings: Settings, ttl: float, held: float) -> float:
    """What is left of an item's TTL, which this node caps, after a hub has held it for `held` seconds."""
    return min(ttl, settings.limits.remote_ttl_days * DAY) - held


def parse(batch: list[Any], origin: str, settings: Settings) -> list[Parsed]:
    """Checks an envelope's items, which needs no lock. One that is too broken to be answered is logged and left out."""
    parsed = []
    for raw in batch:
        try:
            parsed.append(_parse(raw, settings))
        except AgentCommError as error:
            log_dropped(origin, error)
    return parsed


def log_dropped(origin: str, error: AgentCommError) -> None:
    log.warning("Dropped an item from %s that cannot be answered: %s", origin, error)


def _convert(raw: object, schema: type[S]) -> S:
    """Like `convert`, but it spares a well-formed item the pass that removes nulls."""
    try:
        return msgspec.convert(raw, schema)
    except (msgspec.ValidationError, UnicodeEncodeError):
        return convert(raw, schema)


def _parse(raw: Any, settings: Settings) -> Parsed:
    kind = raw.get("kind") if isinstance(raw, dict) else None
    if kind != outbox.MESSAGE:
        item = _convert(raw, _SCHEMAS.get(kind, EventItem) if isinstance(kind, str) else EventItem)
        item.id = messages.checked_id(item.id)
        if isinstance(item, ReceiptItem) and item.also:
            if item.aliases:
                # Each pair of an id and a name would have to be looked up.
                raise Refused("A receipt for several messages has no aliases.")
            item.also = list(map(messages.checked_id, item.also))
        return item
    try:
        if raw.get("transfer") is not None:
            return _parse_waiting(raw, settings)
        return _with_digest(_parse_message(_convert(raw, MessageItem), settings), settings)
    except AgentCommError as error:
        return _refused(raw, error)


def _refused(raw: Json, error: AgentCommError) -> RefusedMessage:
    head = convert(raw, _MessageHead)
    head.id = messages.checked_id(head.id)
    return RefusedMessage(head, error)


def transfer_of(raw: Json) -> TransferRef:
    transfer = convert(raw["transfer"], TransferRef)
    if not 0 < transfer.head_size <= transfer.size:
        raise Refused("The sizes of the message's transfer do not fit each other.")
    return transfer


def _parse_waiting(raw: Json, settings: Settings) -> ParsedMessage:
    item, transfer = _convert(raw, MessageItem), transfer_of(raw)
    if not isinstance(item.content, dict):
        raise Refused('The field "content" is missing or has a value that is not allowed.')
    item.content = given = _convert(item.content | _NO_TEXTS, WireContent)
    # Only what was checked is kept, which bounds its size.
    given.space = given.space if len(ascii(given.space)) <= _MAX_MARK_CHARACTERS else None
    try:
        item.content = msgspec.to_builtins(given)
        waiting = msgspec.json.encode(TransferItem(**msgspec.structs.asdict(item), transfer=transfer)).decode()
    except UnicodeEncodeError:
        raise Refused("A field holds text that is not Unicode.") from None
    return dataclasses.replace(_parse_message(item, settings), transfer=transfer, waiting=waiting)


def completed(
    raw: Json, texts: dict[str, str] | AgentCommError, files: Staging, settings: Settings
) -> ParsedMessage | RefusedMessage:
    """An item that has waited, given the texts of its transfer's head or the reason why that is refused."""
    try:
        if isinstance(texts, AgentCommError):
            raise texts
        # A few megabytes of JSON can take hundreds once parsed, so sizes come first.
        size = len(texts["body"].encode()) + len(texts.get("payload_data", "").encode())
        if size > settings.limits.message_bytes:
            raise messages.too_long(size, settings.limits)
        item = _convert(raw, MessageItem)
        documents = {name: loads(texts[name]) for name in ("payload_data", "metadata") if name in texts}
        item.content = item.content | documents | {"body": texts["body"]}
        message = _parse_message(item, settings)
    except AgentCommError as error:
        return _refused(raw, error)
    message.transfer, message.content.attachments = transfer_of(raw), files.manifest or None
    message.files = files if files.manifest else None
    return _with_digest(message, settings)


def for_recipient(first: ParsedMessage | RefusedMessage, raw: Json) -> Parsed:
    """A waiting item with the outcome of the first for its message, so that a long text is parsed only once."""
    if isinstance(first, RefusedMessage):
        return _refused(raw, first.error)
    head, content = _convert(raw, MessageItem), copy.copy(first.content)
    head.id, recipient = first.head.id, pooling.inbox_name(head.to)
    content.address = content.address if messages.is_group(content.address) else _address(head, recipient)
    return dataclasses.replace(first, head=head, recipient=recipient, content=content, space=head.content.get("space"))


def _address(item: MessageItem, recipient: str) -> str:
    return pooling.pool_name(item.assignment.pool) if item.assignment else recipient


def _with_digest(message: ParsedMessage, settings: Settings) -> ParsedMessage:
    # The digest is cached, and so not worked out under the lock. It parses the payload again, which for a message that
    # is about to be refused for its size could take hundreds of megabytes.
    if message.content.size <= settings.limits.message_bytes:
        message.content.digest()
    return message


def _parse_message(item: MessageItem, settings: Settings) -> ParsedMessage:
    id = item.id = messages.checked_id(item.id)
    recipient, given = pooling.inbox_name(item.to), _convert(item.content, WireContent)
    if not is_unicode(given.body):
        raise Refused('The field "body" is missing or has a value that is not allowed.')
    group, payload_type = given.group, given.payload_type or None
    if group not in ("", "*"):
        group = "#" + "/".join(names.canonical(part, "A group") for part in group.removeprefix("#").split("/", 1))
    ttl_hours = settings.ttl_hours if given.ttl_hours is None else given.ttl_hours
    content = Content(
        id=id,
        sender=names.canonical(given.sender),
        address=group or _address(item, recipient),
        priority=messages.priority_rank(given.priority if given.priority in messages.PRIORITIES else "normal"),
        timestamp=messages.utc_timestamp(given.timestamp),
        conversation_id=id if given.conversation_id in (None, id) else messages.checked_id(given.conversation_id),
        reply_to=messages.checked_id(given.reply_to) if given.reply_to else None,
        depth=given.depth or 0,
        ttl_hours=min(ttl_hours, validation.MAX_SECONDS / 3600),
        payload_type=payload_type,
        subject=given.subject or None,
        metadata=messages.metadata_text(given.metadata, settings.limits),
        payload_data=payload_type and messages.payload(None, given.payload_data or {}, settings.limits)[1],
        body=given.body,
        choices=choices.stored(given.choices) if given.choices else None,
        from_person=given.from_person,
    )
    return ParsedMessage(item, recipient, content, given.space)
