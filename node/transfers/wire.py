"""The body of a `blocks` request or response: a line of JSON, then a block. A block is a run of sealed segments."""

from typing import Annotated, NamedTuple, Self

import msgspec

from agent_comm.crypto.encoding import loads
from agent_comm.crypto.errors import Refused
from agent_comm.crypto.schema import Integer, LongText, Text, convert
from agent_comm.crypto.segments import SEALED_BYTES
from agent_comm.node.federation.wire import MAX_ERROR_CHARACTERS, Priority, TransferId
from agent_comm.node.transfers.ranges import MAX_RANGES

BLOCKS_PATH = "/federation/v1/blocks"

# With its head, a block stays under the 1 MiB that nginx takes by default.
MAX_SEGMENTS = 63
UNKNOWN_TRANSFER = "unknown_transfer"
# An origin asks this often whether a hub still has a whole transfer, which also has the hub keep it.
RENEW_SECONDS = 3600.0

_HEAD_BYTES = 14 * 1024

WireRanges = Annotated[list[tuple[Integer, Integer]], msgspec.Meta(max_length=MAX_RANGES)]


class Key(NamedTuple):
    """What names a transfer on every node that has a part in it."""

    origin: str
    id: str
    destination: str


def segments_within(limit: int) -> int:
    """How many segments a request or response of at most `limit` bytes can hold. It is never less than one."""
    return min(max((limit - _HEAD_BYTES) // SEALED_BYTES, 1), MAX_SEGMENTS)


class Head(msgspec.Struct, omit_defaults=True):
    """docs/internals/protocol-transfers.md describes each field."""

    origin: Text = msgspec.field(name="from")
    id: TransferId
    destination: Text = msgspec.field(name="to")
    size: Integer = 0
    priority: Priority = 1
    first: Integer = 0
    take: Integer | None = None
    release: bool = False
    have: WireRanges = []
    damaged: WireRanges = []
    error: Text | None = None
    message: LongText = ""

    @property
    def key(self) -> Key:
        return Key(self.origin, self.id, self.destination)

    def encode(self, block: bytes = b"") -> bytes:
        return b"".join((msgspec.json.encode(self), b"\n", block))

    @classmethod
    def decode(cls, body: bytes) -> tuple[Self, memoryview]:
        """The head and the block, which is not copied."""
        if (end := body.find(b"\n", 0, 2 * _HEAD_BYTES)) < 0:
            raise Refused("The block's head does not end.")
        head = convert(loads(body[:end]), cls)
        head.message = head.message[:MAX_ERROR_CHARACTERS]
        return head, memoryview(body)[end + 1 :]
