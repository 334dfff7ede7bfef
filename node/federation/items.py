"""The items that travel in envelopes: their schemas, making them from outbox rows, and parsing those that arrive."""

import contextlib
import copy
import dataclasses
import json
import logging
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Annotated, Any, TypeVar

import msgspec

from agent_comm.crypto import segments
from agent_comm.crypto.encoding import Json, is_unicode, loads
from agent_comm.crypto.errors import Refused
from agent_comm.crypto.schema import UNICODE, Integer, LongText, Text, convert
from agent_comm.node import names, validation
from agent_comm.node.agents import access
from agent_comm.node.agents.directory import LOCAL, AgentRef
from agent_comm.node.attachments.staging import Staging
from agent_comm.node.errors import AgentCommError
from agent_comm.node.federation import store
from agent_comm.node.federation.wire import Amount, TransferId
from agent_comm.node.mail import groups, messages, outbox, queries
from agent_comm.node.mail.delivery import reported
from agent_comm.node.mail.messages import Content
from agent_comm.node.mesh import events
from agent_comm.node.settings import Settings
from agent_comm.node.spool.cache import cached
from agent_comm.node.spool.database import Row, Snapshot

log = logging.getLogger(__name__)

# The status with which a node answers an ask about a message that it does not have
UNKNOWN = "unknown"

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


class _MessageItem(_MessageHead, kw_only=True):
    position: Integer = 0
    ttl: Amount
    content: Any = {}


class TransferRef(msgspec.Struct):
    """What a message item says of the transfer that holds the rest of its message."""

    id: TransferId
    key: Annotated[bytes, msgspec.Meta(min_length=segments.KEY_BYTES, max_length=segments.KEY_BYTES)]
    size: Integer
    head_size: Integer
    head_sha256: Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{64}\Z")]


class _TransferItem(_MessageItem, kw_only=True):
    transfer: TransferRef


class _WireContent(msgspec.Struct, kw_only=True, omit_defaults=True):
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


class EventItem(Item, omit_defaults=True):
    """Any other kind of item. `data` and `age` are checked later, since a fault in those gets a receipt."""

    data: Any = None
    age: Any = None
    ttl: Amount | None = None
    after: Text | None = None


@dataclass(slots=True)
class ParsedMessage:
    """A message item whose fields are all well-formed. Whether it is accepted is another matter."""

    head: _MessageItem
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


def names_transfer(row: Row, by_transfer: bool) -> bool:
    """Whether an outbox row's item names its transfer. Files have no other way, even if the node will refuse them."""
    return row["transfer"] is not None and (by_transfer or bool(row["has_files"]))


def build(
    db: Snapshot, rows: list[Row], epoch: str, *, by_transfer: bool = False
) -> Iterator[tuple[Row, Item | Json | None]]:
    """Each outbox row with its item, or None if it has nothing to send. Bodies are read only as far as asked for."""

    def shape(row: Row) -> tuple[str | None, bool]:
        return row["delivery"] and row["kind"], names_transfer(row, by_transfer)

    for (kind, is_named), grouped in groupby(rows, shape):
        run = list(grouped)
        if kind is None:
            yield from ((row, None if _has_expired(db, row) else _stored_item(db, row, epoch)) for row in run)
            continue
        query = store.MESSAGE_COLUMNS if kind == outbox.MESSAGE else store.RECEIPT_COLUMNS
        query = store.MESSAGE_COLUMNS_WITHOUT_TEXTS if is_named else query
        with contextlib.closing(db.cursor(query, (str([row["delivery"] for row in run]),))) as cursor:
            for row, found in zip(run, cursor, strict=True):
                # A receipt goes under the new identity too, since its sender may have sent the message on to that.
                former = kind != outbox.RECEIPT and outbox.is_from_previous_identity(db, found[0])
                if _has_expired(db, row) or former:
                    yield row, None
                elif kind == outbox.ASK:
                    yield row, AskItem(kind, found["id"], found["agent"])
                elif kind == outbox.RECEIPT:
                    yield row, _receipt(db, found, row["node"], epoch)
                else:
                    item = _message(db, found)
                    yield row, _with_transfer(db, item, row["transfer"]) if item and is_named else item


def _has_expired(db: Snapshot, row: Row) -> bool:
    return row["drop_at"] is not None and row["drop_at"] <= db.now


def _seconds_until(db: Snapshot, time: float) -> float:
    return round(max(time - db.now, 0), 3)


def _stored_item(db: Snapshot, row: Row, epoch: str) -> EventItem | Json:
    """The item of a row that holds its own content: an event, or a receipt that belongs to no delivery."""
    data = json.loads(row["content"])
    if row["item_id"] is None:
        return {"kind": outbox.RECEIPT, "epoch": epoch, **data}
    item = EventItem(row["kind"], row["item_id"], data)
    if (since := data.pop(events.SINCE, None)) is not None:
        item.age = round(max(db.now - since, 0), 3)
    if row["drop_at"] is not None:
        item.ttl = _seconds_until(db, row["drop_at"])
    if row["stream"]:
        # Only an event that still awaits its receipt is named, so a destination never waits for one that will not come.
        item.after = db.value(store.PREVIOUS_EVENT, row["node"], row["stream"], row["seq"])
    return item


def _receipt(db: Snapshot, row: Row, node: str, epoch: str) -> ReceiptItem:
    _, id, agent, status, generation, revision, attempt, max_attempts, error = row
    return ReceiptItem(
        outbox.RECEIPT,
        id,
        to=agent,
        epoch=epoch,
        status=reported(status),
        generation=generation,
        revision=revision,
        attempt=attempt,
        max_attempts=max_attempts,
        error=error,
        aliases=_aliases(db, agent, node),
    )


@cached
def _aliases(db: Snapshot, agent: str, node: str) -> list[str]:
    """An agent's other names, any of which the sender may have used. One that is hidden by now keeps them to itself."""
    if access.is_hidden(db, AgentRef(LOCAL, agent), node):
        return []
    return [alias for (alias,) in db.rows(store.LOCAL_ALIASES, agent)]


def _message(db: Snapshot, row: Row) -> _MessageItem | None:
    """A delivery's message item, or None once retention has removed its text."""
    seq, id, agent, status, generation, created_at, expires_at, position, sender, address, priority = row[:11]
    timestamp, conversation, ttl_hours, reply_to, depth, subject, payload_type, body, payload_data, metadata = row[11:]
    if body is None:
        return None
    content = _WireContent(
        sender=sender,
        priority=messages.PRIORITIES[priority],
        timestamp=timestamp,
        conversation_id=conversation,
        depth=depth,
        ttl_hours=ttl_hours,
        body=body,
        reply_to=reply_to,
        subject=subject,
        payload_type=payload_type,
        payload_data=payload_data and json.loads(payload_data),
        metadata=metadata and json.loads(metadata),
    )
    if messages.is_group(address):
        post = {} if address == "*" else groups.addressing().mark(db, seq, created_at)
        content.group, content.space = post.get("group", address), post.get("space")
    ttl = 0 if status == "unconfirmed" else _seconds_until(db, expires_at)
    return _MessageItem(outbox.MESSAGE, id, agent, generation, position=position, ttl=ttl, content=content)


def _with_transfer(db: Snapshot, item: _MessageItem, message: int) -> _TransferItem:
    # Without a body, a node that knows no transfers refuses the message rather than store it empty.
    item.content = {name: value for name, value in msgspec.to_builtins(item.content).items() if name != "body"}
    return _TransferItem(**msgspec.structs.asdict(item), transfer=TransferRef(*db.rows(queries.TRANSFER, message)[0]))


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
        item = _convert(raw, ReceiptItem if kind == outbox.RECEIPT else AskItem if kind == outbox.ASK else EventItem)
        item.id = messages.checked_id(item.id)
        return item
    try:
        if raw.get("transfer") is not None:
            return _parse_waiting(raw, settings)
        return _with_digest(_parse_message(_convert(raw, _MessageItem), settings), settings)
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
    item, transfer = _convert(raw, _MessageItem), transfer_of(raw)
    if not isinstance(item.content, dict):
        raise Refused('The field "content" is missing or has a value that is not allowed.')
    item.content = given = _convert(item.content | _NO_TEXTS, _WireContent)
    # Only what was checked is kept, which bounds its size.
    given.space = given.space if len(ascii(given.space)) <= _MAX_MARK_CHARACTERS else None
    try:
        item.content = msgspec.to_builtins(given)
        waiting = msgspec.json.encode(_TransferItem(**msgspec.structs.asdict(item), transfer=transfer)).decode()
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
        item = _convert(raw, _MessageItem)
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
    head, content = _convert(raw, _MessageItem), copy.copy(first.content)
    head.id, recipient = first.head.id, names.canonical(head.to)
    content.address = content.address if messages.is_group(content.address) else recipient
    return dataclasses.replace(first, head=head, recipient=recipient, content=content, space=head.content.get("space"))


def _with_digest(message: ParsedMessage, settings: Settings) -> ParsedMessage:
    # The digest is cached, and so not worked out under the lock. It parses the payload again, which for a message that
    # is about to be refused for its size could take hundreds of megabytes.
    if message.content.size <= settings.limits.message_bytes:
        message.content.digest()
    return message


def _parse_message(item: _MessageItem, settings: Settings) -> ParsedMessage:
    id = item.id = messages.checked_id(item.id)
    recipient, given = names.canonical(item.to), _convert(item.content, _WireContent)
    if not is_unicode(given.body):
        raise Refused('The field "body" is missing or has a value that is not allowed.')
    group, payload_type = given.group, given.payload_type or None
    if group not in ("", "*"):
        group = "#" + "/".join(names.canonical(part, "A group") for part in group.removeprefix("#").split("/", 1))
    ttl_hours = settings.ttl_hours if given.ttl_hours is None else given.ttl_hours
    content = Content(
        id=id,
        sender=names.canonical(given.sender),
        address=group or recipient,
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
    )
    return ParsedMessage(item, recipient, content, given.space)
