"""A supervisor's queries and their results, as docs/internals/protocol-supervision.md specifies them.

Both nodes pass a result through these schemas: the one that is read so that nothing else leaves it, such as a file's
path, and the reader so that nothing else reaches a terminal or a page.
"""

import re
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct, field

from agent_comm.crypto.errors import Refused
from agent_comm.crypto.keys import KEY_BYTES
from agent_comm.crypto.schema import Integer, Number, Text
from agent_comm.node.settings import MIB
from agent_comm.node.team import baton

# A result crosses in parts, each asked for in turn, so that mail never waits behind more than one.
PART_BYTES = 64 * 1024
MAX_RESULT_BYTES = 32 * MIB
# How long a `tail` query may be held while there is no news
MAX_WAIT_SECONDS = 25

Word = Annotated[str, Meta(pattern=r"\A[a-z_]{1,32}\Z")]
Id = Annotated[str, Meta(pattern=r"\A[^\x00-\x1f\x7f-\x9f]{1,256}\Z")]
Priority = Literal["low", "normal", "high", "urgent"]
# Seconds since something was stored, on the clock of the node that stored it
Age = Annotated[float, Meta(ge=0, le=2**32)]

_ADDRESS = re.compile(r"[^\s\x00-\x1f\x7f-\x9f]{1,256}")

R = TypeVar("R", bound=Struct)


class Address(str):
    """An agent's or a group's address. `decode` gives each agent's its node, so none passes for a local agent's."""


class Cursor(Struct, frozen=True, omit_defaults=True):
    """How far a `watch` has come. Only the node that made it reads its fields."""

    epoch: Text
    delivery: Integer
    reported: Integer
    newest: Integer
    journal: Text = ""
    status: Integer = 0


class Request(Struct, frozen=True, omit_defaults=True):
    """A query. Each view uses some of these fields."""

    view: Text
    key: Annotated[bytes, Meta(min_length=KEY_BYTES, max_length=KEY_BYTES)] | None = None
    id: Text = ""
    text: Text = ""
    limit: Integer = 0
    before: Text = ""
    after: Text = ""
    at: Text = ""
    until: Text = ""
    preview: bool = False
    whole: Annotated[tuple[Text, ...], Meta(max_length=100)] = ()
    state: Text = ""
    agent: tuple[Text, Text] | None = None
    statuses: bool = False
    cursor: Cursor | None = None
    age: Number = 0
    wait: Number = 0
    offset: Integer = 0


class Part(Struct):
    """What an answer holds: a piece of the sealed result, and the length of all of it."""

    sealed: Annotated[bytes, Meta(min_length=1, max_length=PART_BYTES)]
    total: Annotated[int, Meta(ge=1, le=MAX_RESULT_BYTES)]


class File(Struct):
    name: str
    size: Integer
    sha256: str
    media_type: str


class Delivery(Struct, kw_only=True, omit_defaults=True):
    id: Integer
    message_id: Id
    recipient_agent_id: Address
    status: Word
    attempt: Integer
    max_attempts: Integer
    lease_until: str | None
    last_error: str | None
    created_at: str
    updated_at: str
    holder: Address | None = None
    cancel: Word | None = None
    due_at: str | None = None


class StatusChange(Delivery, kw_only=True):
    sender: Address = field(name="from")


class Mail(Struct, kw_only=True, omit_defaults=True):
    id: Id
    sender: Address = field(name="from")
    to: Address
    subject: str | None
    body: str
    priority: Priority
    timestamp: str
    conversation_id: Id
    reply_to: str | None
    payload_type: str | None
    payload_data: str | None
    """As JSON text, which is incomplete if it was cut."""
    attempt: Integer
    age: Age
    notice: bool = False
    guest: bool = False
    message_type: str | None = None
    choices: list[str] = []
    attachments: list[File] = []
    cut: bool = False
    snippet: str | None = None
    recipients: Integer = 0
    deliveries: list[Delivery] = []


class Messages(Struct):
    messages: list[Mail]
    next: Id | None = None
    """What to ask with for the next page, if there is one."""
    earlier: Id | None = None
    later: Id | None = None


class Heading(Struct, kw_only=True):
    """A conversation, by its last message."""

    id: Id
    conversation_id: Id
    sender: Address = field(name="from")
    to: Address
    subject: str | None
    body: str
    priority: Priority
    guest: bool
    has_files: bool
    status: Word
    count: Integer
    more: bool
    age: Age


class Conversations(Struct):
    conversations: list[Heading]
    next: Id | None = None


class News(Struct):
    messages: list[Mail]
    statuses: list[StatusChange]
    cursor: Cursor
    more: bool
    missed_statuses: Integer = 0


class _HandoffHead(Struct, kw_only=True):
    handoff_id: Id
    state: Word
    creator: Address
    owner: Address | None
    offered_to: list[Address]
    deadline: Text | msgspec.UnsetType = msgspec.UNSET
    overdue: bool | msgspec.UnsetType = msgspec.UNSET
    ended: str | None = None


class HandoffSummary(_HandoffHead, kw_only=True):
    objective: str
    pending: bool


class Handoffs(Struct):
    handoffs: list[HandoffSummary]
    more: bool


class HandoffEvent(Struct, omit_defaults=True):
    move: Word
    by: Address
    time: str = ""
    to: list[str] = []
    note: str = ""
    proof: str = ""
    changed: list[Word] = []
    guest: bool = False
    person: str = ""


class HandoffFiles(Struct, omit_defaults=True):
    move: Word
    by: Address
    message_id: Id
    status: Word
    attachments: list[File] = []


class Handoff(_HandoffHead, kw_only=True):
    home: str
    baton: dict[str, str | list[str]]
    proof: str | None
    events: list[HandoffEvent]
    pending: list[HandoffEvent]
    files: list[HandoffFiles] = []
    moves: list[Word] = []
    """The commands that its creator could run now."""

    def __post_init__(self) -> None:
        self.baton = {name: self.baton[name] for name in baton.FIELDS if name in self.baton}


# The schema of each view's result, but for `tail`
RESULTS: dict[str, type[Struct]] = {
    "conversations": Conversations,
    "conversation": Messages,
    "search": Messages,
    "handoffs": Handoffs,
    "handoff": Handoff,
}


def qualified(address: str, node: str) -> str:
    """An address as one node shows it, in the form that means the same on every node."""
    return address if "@" in address or address.startswith(("#", "*")) else f"{address}@{node}"


def encode(result: object, schema: type[Struct]) -> bytes:
    """The JSON of the fields that the schema names. A pool's name may have spaces, which a reader would refuse."""
    checked = msgspec.convert(result, schema, dec_hook=lambda _, address: Address(re.sub(r"\s", "_", address)))
    return msgspec.json.encode(checked, enc_hook=str)


def decode(data: bytes, schema: type[R], node: str) -> R:
    """The result from the node of this name. Raises Refused if it does not fit the schema."""

    def address(_: type, given: object) -> Address:
        if not (isinstance(given, str) and _ADDRESS.fullmatch(given)):
            raise ValueError("Expected an address")
        return Address(qualified(given, node))

    try:
        return msgspec.json.decode(data, type=schema, dec_hook=address)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        raise malformed(node) from None


def malformed(node: str) -> Refused:
    return Refused(f"The answer from {node} is malformed, and was not shown. Run agent-comm doctor there.")


def to_json(value: object) -> Any:
    return msgspec.to_builtins(value, enc_hook=str)
