"""agentspool's message classes. They only hold a message: the node checks it when it is sent."""

import contextlib
import time
from datetime import UTC, datetime
from enum import StrEnum, auto
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from agent_comm.node.mail import message_v2, messages
from agent_comm.node.mail.messages import Message
from agent_comm.node.settings import Settings

__all__ = [
    "DeliveryStatus",
    "MessageMetadata",
    "MessagePayload",
    "MessageRouting",
    "MessageV2",
    "PayloadType",
    "Priority",
]

_TTL_HOURS = int(Settings.ttl_hours)


class Priority(StrEnum):
    LOW = auto()
    NORMAL = auto()
    HIGH = auto()
    URGENT = auto()


class PayloadType(StrEnum):
    TEXT = auto()
    TASK_ASSIGNMENT = auto()
    TASK_RESULT = auto()
    CONTEXT_SHARE = auto()
    STATUS_REQUEST = auto()
    STATUS_RESPONSE = auto()
    CAPABILITY_QUERY = auto()
    CAPABILITY_RESPONSE = auto()
    BROADCAST = auto()


class DeliveryStatus(StrEnum):
    """Every status that `Coordinator.status` can give. agentspool has only queued, leased, acked and failed."""

    OUTBOUND = auto()
    RELAYED = auto()
    QUEUED = auto()
    LEASED = auto()
    UNCONFIRMED = auto()
    FAILED = auto()
    EXPIRED = auto()
    ACKED = auto()
    CANCELLED = auto()


class MessageRouting(BaseModel):
    reply_to: str | None = None
    conversation_id: str | None = None
    ttl_hours: int = _TTL_HOURS


class MessagePayload(BaseModel):
    type: PayloadType
    data: dict[str, Any] = {}


class MessageMetadata(BaseModel):
    spine_trace_id: str | None = None
    source_project: str | None = None
    extra: dict[str, Any] = {}


class MessageV2(BaseModel):
    """A message in agentspool's form. Its JSON has `from` and `to` for `from_agent` and `to_agent`."""

    model_config = ConfigDict(populate_by_name=True)

    id: str = Field(default_factory=lambda: messages.new_id(time.time()))
    version: str = "2.0"
    from_agent: str = Field(validation_alias="from", serialization_alias="from")
    to_agent: str = Field(validation_alias="to", serialization_alias="to")
    subject: str | None = None
    body: str | None = None
    timestamp: datetime = Field(default_factory=lambda: datetime.now(UTC))
    priority: Priority = Priority.NORMAL
    routing: MessageRouting = MessageRouting()
    payload: MessagePayload | None = None
    metadata: MessageMetadata = MessageMetadata()

    # These two are properties so that no JSON has them, and none can set them.

    @cached_property
    def details(self) -> Message:
        """The same message as `Client` gives it, with its `attachments`, `attempt`, `guest` and other marks."""
        return message_v2.read(self.model_dump(mode="json", by_alias=True))

    @cached_property
    def reply_dir(self) -> Path:
        """In `Bridge.forward`, an empty folder whose files go with the reply."""
        raise AttributeError("A message has a reply_dir only in Bridge.forward. In a test, assign one.")

    @classmethod
    def create(
        cls,
        from_agent: str,
        to_agent: str,
        body: str,
        subject: str | None = None,
        payload_type: PayloadType | None = None,
        payload_data: dict[str, Any] | None = None,
        reply_to: str | None = None,
        conversation_id: str | None = None,
        priority: Priority = Priority.NORMAL,
        ttl_hours: int = _TTL_HOURS,
    ) -> Self:
        """A new message, from the arguments of `Coordinator.send`. It is not sent."""
        made = cls(from_agent=from_agent, to_agent=to_agent, subject=subject, body=body, priority=priority)
        made.routing = MessageRouting(reply_to=reply_to, conversation_id=conversation_id, ttl_hours=ttl_hours)
        if payload_type or payload_data:
            made.payload = MessagePayload(type=payload_type or PayloadType.TEXT, data=payload_data or {})
        return made

    def to_json(self, indent: int | None = 2) -> str:
        return self.model_dump_json(by_alias=True, indent=indent)

    @classmethod
    def from_json(cls, raw: str | bytes) -> Self:
        return cls.model_validate_json(raw)


def from_message(message: Message) -> MessageV2:
    """A polled message as a MessageV2.

    It must not raise, or one sender's odd message would hold up a whole poll. Metadata or a payload type that the
    classes cannot hold is therefore left to `details`.
    """
    document = message_v2.write(message)
    metadata = document.pop("metadata")
    if message.payload_type and message.payload_type not in messages.PAYLOAD_TYPES:
        document["payload"]["type"] = PayloadType.TEXT
    converted = MessageV2.model_validate(document)
    with contextlib.suppress(ValidationError):
        converted.metadata = MessageMetadata.model_validate(metadata)
    vars(converted)["details"] = message
    return converted
