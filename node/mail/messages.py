"""What a message is: as it is written, as it is checked and stored, and as it is read."""

import hashlib
import json
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from agent_comm.crypto.encoding import Json
from agent_comm.node import validation
from agent_comm.node.advice import ATTACH_INSTEAD
from agent_comm.node.errors import AgentCommError, InvalidInput, LimitExceeded, quote
from agent_comm.node.mail import frames
from agent_comm.node.mail.choices import lines as choice_lines
from agent_comm.node.names import POOL
from agent_comm.node.settings import Limits

if TYPE_CHECKING:
    from agent_comm.node.attachments.finding import Given
    from agent_comm.node.attachments.manifest import Attachment
    from agent_comm.node.attachments.staging import Staging

PRIORITIES = ("low", "normal", "high", "urgent")
_PRIORITY_ALIASES = {"routine": "normal", "priority": "high", "flash": "urgent"}

PAYLOAD_TYPES = (
    "text",
    "task_assignment",
    "task_result",
    "context_share",
    "status_request",
    "status_response",
    "capability_query",
    "capability_response",
    "broadcast",
)

EMPTY_BODY = "The body is empty, and the message was sent so."

_CANONICAL = json.JSONEncoder(sort_keys=True, check_circular=False)


def new_id(now: float, prefix: str = "msg") -> str:
    return f"{prefix}_{_id_time(now)}{os.urandom(7).hex()}"


@lru_cache(maxsize=1)
def _id_time(now: float) -> str:
    """The time to 1/256 of a second. Ids that sort by time share a page of their index, so a commit writes few."""
    return time.strftime("%Y%m%d_%H%M%S", time.gmtime(max(now, 0))) + f"_{int(now % 1 * 256):02x}"


def checked_id(value: object, what: str = "A message id") -> str:
    return validation.label(value, what)


def priority_rank(value: object) -> int:
    if value in PRIORITIES:
        return PRIORITIES.index(value)
    word = validation.choice(value, "The priority", (*PRIORITIES, *_PRIORITY_ALIASES))
    return PRIORITIES.index(_PRIORITY_ALIASES.get(word, word))


def is_group(address: str) -> bool:
    return address == "*" or address.startswith("#")


@dataclass(slots=True)
class Draft:
    """A message as its sender gives it, not yet checked. None and, for options, empty text mean the default."""

    to: str
    body: str
    subject: str | None = None
    priority: str | None = None
    payload_type: str | None = None
    payload_data: Json | str | None = None
    reply_to: str | None = None
    conversation_id: str | None = None
    ttl_hours: float | None = None
    idempotency_key: str | None = None
    metadata: Json | None = None
    # For clients that make their own MessageV2
    id: str | None = None
    timestamp: str | None = None
    # The message's type and its sender's status, which are stored inside the metadata and the payload
    message_type: str | None = None
    status: str | None = None
    current_task: str | None = None
    # The files and folders to send. attachments.staged copies them into the home, and gives that copy as `files`.
    attachments: "Sequence[Given] | None" = None
    files: "Staging | None" = None
    # With these it is a question.
    choices: Sequence[str] | None = None
    # Its sender gets no notice if it is not delivered, since a program watches over it.
    quiet: bool = False
    delay_seconds: float | None = None
    # Sending it acknowledges the message that it answers, and with that one the notices that were folded into it.
    ack: bool = False
    folded: Sequence[str] = ()

    def acknowledged(self) -> list[str]:
        """The ids of the messages that are acknowledged in the commit that stores it."""
        if not (self.ack and validation.flag(self.ack, "ack")):
            return []
        if not self.reply_to:
            raise InvalidInput("ack acknowledges the message that is answered. Name that one in reply_to.")
        return [checked_id(self.reply_to, "reply_to"), *self.folded]


@dataclass(slots=True)
class Content:
    """A checked message: the fields that never change, in the form in which they are stored."""

    id: str
    sender: str
    address: str
    priority: int
    timestamp: str
    conversation_id: str
    reply_to: str | None
    depth: int
    ttl_hours: float
    payload_type: str | None
    subject: str | None
    metadata: str | None
    payload_data: str | None
    body: str
    attachments: str | None = None
    choices: str | None = None
    from_person: bool = False
    _digest: bytes = field(default=b"", init=False, repr=False, compare=False)

    @property
    def size(self) -> int:
        return _bytes(self.body) + (_bytes(self.payload_data) if self.payload_data else 0)

    @property
    def is_urgent(self) -> bool:
        return PRIORITIES[self.priority] == "urgent"

    @property
    def says_nothing(self) -> bool:
        """Whether its body is blank, with no payload or file that could be the point of it."""
        return (not self.body or self.body.isspace()) and not (self.payload_data or self.attachments)

    def check(self, limits: Limits) -> None:
        if self.size > limits.message_bytes:
            raise too_long(self.size, limits)
        if len(self.subject or "") > limits.subject_characters:
            cause = f"The subject is longer than {limits.subject_characters:,} characters."
            raise LimitExceeded(cause, "subject_characters", "Move the rest to the body")
        if self.metadata and _bytes(self.metadata) > limits.metadata_bytes:
            raise LimitExceeded(
                f"The metadata is more than {limits.metadata_bytes:,} bytes.", "metadata_bytes", "Use the payload"
            )
        self.check_depth(limits)

    def check_depth(self, limits: Limits) -> None:
        if self.depth <= limits.reply_depth:
            return
        if self.reply_to:
            raise halted(f"This chain of replies is already {limits.reply_depth} deep")
        raise halted(f"This conversation has already passed from agent to agent {limits.reply_depth} times in a row")

    def digest(self) -> bytes:
        """A hash that tells a repeat from a conflict. Spools keep it for good, so its recipe must never change.

        The id and time are left out, because a repeat under an idempotency key has new ones. So is `from_person`,
        which an older node drops.
        """
        if not self._digest:
            conversation = None if self.conversation_id == self.id else self.conversation_id
            plain = self.sender, self.priority, conversation, self.reply_to, self.payload_type, self.subject
            files = [self.attachments] if self.attachments else []
            asked = [("choices", self.choices)] if self.choices else []
            head = _digest_head((*plain, *files, *asked), self.metadata, self.payload_data)
            self._digest = hashlib.sha256(f"{head}\n{self.body}".encode()).digest()[:16]
        return self._digest


def halted(cause: str) -> LimitExceeded:
    return LimitExceeded(
        f"{cause}, so it was halted: agents may be answering each other forever.",
        "reply_depth",
        "If there is more to say, start a new conversation",
    )


def too_long(size: int, limits: Limits) -> LimitExceeded:
    cause = f"The body and payload are {size:,} bytes; the limit is {limits.message_bytes:,}."
    return LimitExceeded(cause, "message_bytes", ATTACH_INSTEAD)


@lru_cache(maxsize=1)
def _digest_head(plain: tuple[object, ...], *documents: str | None) -> str:
    return _CANONICAL.encode([*plain, *(text and frames.timeless(json.loads(text)) for text in documents)])


def _bytes(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode())


def payload(kind: object, data: object, limits: Limits) -> tuple[str | None, str | None]:
    """A payload's type and the text of its data. Data without a type is `text`."""
    if kind in (None, "") and data in (None, ""):
        return None, None
    checked = "text" if kind in (None, "") else validation.choice(kind, "The payload type", PAYLOAD_TYPES)
    return checked, validation.json_object({} if data in (None, "") else data, "The payload data", limits.json_depth)[1]


def metadata_text(metadata: object, limits: Limits) -> str | None:
    return validation.json_object(metadata, "The metadata", limits.json_depth)[1] if metadata else None


def utc_timestamp(value: object) -> str:
    """Any ISO 8601 time, in UTC. One without an offset is taken to be UTC already."""
    return _in_utc(validation.text(value, "The timestamp"))


@lru_cache(maxsize=16)
def _in_utc(value: str) -> str:
    from datetime import UTC, datetime

    try:
        moment = datetime.fromisoformat(value.strip().upper())
        moment = moment.astimezone(UTC) if moment.tzinfo else moment
    except (ValueError, OverflowError):
        raise InvalidInput(f"The timestamp {quote(value)} is not like 2026-01-30T14:30:22Z.") from None
    return moment.replace(tzinfo=None).isoformat() + "Z"


@dataclass(frozen=True, slots=True, kw_only=True)
class Message:
    """A message as its reader sees it. `from_agent` is an address that a reply can be sent to."""

    id: str
    from_agent: str
    to_agent: str
    subject: str | None
    body: str
    priority: str
    timestamp: str
    conversation_id: str
    reply_to: str | None
    payload_type: str | None
    payload_data: dict[str, Any] | None
    ttl_hours: float
    metadata: dict[str, Any] = field(default_factory=dict)
    attempt: int = 0
    notice: bool = False
    """Whether the node wrote it, as to say that the reader's message was not delivered, or to stop work on one."""
    guest: bool = False
    """Whether it came from a guest's machine."""
    earlier_session: bool = False
    """Whether it answers what an earlier conversation sent under the reader's automatic name."""
    question: str | None = None
    """With `earlier_session`, the beginning of the message that it answers."""
    attachments: "list[Attachment]" = field(default_factory=list)
    choices: list[str] = field(default_factory=list)
    """What a question offers as its answer. It takes one reply, which may also be other text."""
    from_person: bool = False
    """Whether a person wrote it, on the signed-in page or at a terminal."""

    @property
    def message_type(self) -> str:
        """`inform`, `reply`, `offer` or `request`. Unless its sender said, a reply is `reply` and the rest `inform`."""
        return frames.type_of(self.metadata, self.reply_to)

    @property
    def is_task(self) -> bool:
        """Whether it is a pool's task, which has been given to this reader alone."""
        return self.to_agent.startswith(POOL)

    @property
    def frame(self) -> str:
        """A heading and the body, for people to read. It is made each time, and never stored."""
        sender = self.from_agent + " (guest)" * self.guest + " (person)" * self.from_person
        state, listed = frames.state(self.payload_data), file_lines(self.attachments) + choice_lines(self.choices)
        return frames.render(sender, self.to_agent, self.priority, state, self.subject, self.body, listed)

    def to_dict(self) -> dict[str, Any]:
        """The message as tools and `--json` show it."""
        optional: Json = {"notice": self.notice, "guest": self.guest, "message_type": frames.stated_type(self.metadata)}
        optional |= {"earlier_session": self.earlier_session, "question": self.question}
        optional |= {"choices": self.choices, "from_person": self.from_person}
        optional |= {"attachments": [each.to_dict() for each in self.attachments]}
        marks = {name: value for name, value in optional.items() if value}
        return {
            "id": self.id,
            "from": self.from_agent,
            "to": self.to_agent,
            "subject": self.subject,
            "body": self.body,
            "priority": self.priority,
            "timestamp": self.timestamp,
            "conversation_id": self.conversation_id,
            "reply_to": self.reply_to,
            "payload_type": self.payload_type,
            "payload_data": self.payload_data,
            "attempt": self.attempt,
            **marks,
        }

    def to_v2(self) -> dict[str, Any]:
        """The message as a MessageV2 document."""
        return {
            "id": self.id,
            "version": "2.0",
            "from": self.from_agent,
            "to": self.to_agent,
            "subject": self.subject,
            "body": self.body,
            "timestamp": self.timestamp,
            "priority": self.priority,
            "routing": {
                "conversation_id": self.conversation_id,
                "reply_to": self.reply_to,
                "ttl_hours": int(self.ttl_hours) if float(self.ttl_hours).is_integer() else self.ttl_hours,
            },
            "payload": self.payload_type and {"type": self.payload_type, "data": self.payload_data or {}},
            "metadata": {"spine_trace_id": None, "source_project": None, "extra": {}, **self.metadata},
        }


def file_lines(attachments: "Sequence[Attachment]") -> list[str]:
    """A short line for each of a message's files, or for a few of many and then for all."""
    if not attachments:
        return []
    # Imported here, since every poll loads this module and little mail has files.
    from agent_comm.node.attachments import listing

    return listing.lines(attachments)


def is_handoff_id(id: str | None) -> bool:
    """Whether an id has the form of a handoff's, which is also that of the handoff's conversation."""
    return id is not None and id.lstrip().startswith("ho_")


def unknown_message(id: str) -> AgentCommError:
    check = "Check the id, which send and poll print."
    remedy = "For a handoff, use: agent-comm handoff show" if is_handoff_id(id) else check
    return AgentCommError(f"This node has no message {quote(id)}. {remedy}", code="unknown_message")


@dataclass(frozen=True, slots=True)
class Page:
    """A part of a conversation, oldest first."""

    conversation_id: str
    messages: list[Message]
    beyond: str | None
    """The id of the nearest message that was left out for want of room, if there is one."""

    def to_dict(self) -> Json:
        """`next` is the `after` that gives the following page."""
        more = {"next": self.messages[-1].id} if self.beyond else {}
        shown = [message.to_dict() for message in self.messages]
        return {"count": len(shown), "conversation_id": self.conversation_id, "messages": shown, **more}
