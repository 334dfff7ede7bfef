"""Stream messages: a signed head, and a body that follows it or lies in earlier entries of the stream.

Anyone with access to the cluster can publish anything under any subject, so nothing counts but a head's signature.
"""

import hashlib
import os
from dataclasses import dataclass
from typing import Any, Self

import msgspec

from agent_comm.crypto.encoding import frame, loads, unframe
from agent_comm.crypto.errors import Refused
from agent_comm.crypto.keys import Identity
from agent_comm.crypto.records import Record
from agent_comm.crypto.schema import Integer, Text, convert
from agent_comm.node.mesh.roster import Roster

# Topics of the stream, besides each node's mailbox and blocks
MEMBERS = "members"
# Cards that list agents, which a restricted guest must not read, and older nodes alone need
CARDS = "cards"
# Other cards, and feeds
DIRECTORY = "directory"
PARTS = "parts"
CLOCK = "clock"

# Kinds of stream message
ENVELOPE = "envelope"
BLOCK = "block"
RECORDS = "records"
JOIN = "join"
ANSWER = "answer"

UNKNOWN_ORIGIN = "unknown_origin"
# The smallest `max_payload` in which the head of the largest envelope fits
MIN_PAYLOAD = 16 * 1024

_RECORD_KIND = "posting"
_HEAD_BYTES = 1024
_PART_BYTES = 256 * 1024
_MAX_RECENT = 4096


def mailbox(node: str) -> str:
    return f"to.{node}"


def blocks(node: str) -> str:
    return f"blocks.{node}"


@dataclass(frozen=True)
class StreamEntry:
    """One NATS message as the stream stores it. Its time is by the cluster's clock, and is compared with no other."""

    seq: int
    time: float
    data: bytes


class _Head(msgspec.Struct, omit_defaults=True):
    mesh: Text
    topic: Text
    kind: Text = ""
    nonce: Any = None
    size: Integer = 0
    digest: Text = ""
    parts: list[Integer] = []
    answers: Text | None = None


@dataclass(frozen=True)
class UnsignedMessage:
    """A stream message that is yet to be signed. `answers` is the id of the join request that it answers."""

    topic: str
    kind: str
    body: bytes = b""
    answers: str | None = None

    def parts(self, max_payload: int) -> list[bytes]:
        """The pieces of the body to store before the head, or none if the body fits behind the head."""
        size = min(max_payload - _HEAD_BYTES, _PART_BYTES)
        return [self.body[at : at + size] for at in range(0, len(self.body), size)] if len(self.body) > size else []

    def sign(self, identity: Identity, mesh: str, parts: list[int]) -> bytes:
        nonce, size = os.urandom(8).hex(), len(self.body)
        head = _Head(mesh, self.topic, self.kind, nonce, size, digest(self.body), parts, self.answers)
        record = Record.sign(identity, _RECORD_KIND, msgspec.to_builtins(head))
        return frame(record.to_wire(), b"" if parts else self.body)


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


@dataclass(frozen=True)
class StreamMessage:
    """A stream message whose signature has been checked."""

    id: str
    signer: str
    head: _Head
    tail: bytes

    @classmethod
    def read(cls, data: bytes, mesh: str, topic: str) -> Self:
        """Parses an entry's data, and checks that it was signed for this very mesh and topic."""
        raw, tail = unframe(data)
        record = Record.from_wire(raw)
        head = convert(loads(record.text), _Head) if record.kind == _RECORD_KIND else None
        if head is None or (head.mesh, head.topic) != (mesh, topic):
            raise Refused("The stream message was signed for another mesh or subject.", code="misplaced")
        if len(head.parts) > head.size // (MIN_PAYLOAD - _HEAD_BYTES) + 1 or 0 in head.parts:
            raise Refused("The stream message names more parts than its size needs.")
        message = cls(record.id, record.signer, head, tail)
        if not head.parts:
            message.body([])
        return message

    def body(self, parts: list[bytes]) -> bytes:
        """The checked body, given the data of the entries that `head.parts` names."""
        body = b"".join(parts) if self.head.parts else self.tail
        if len(body) != self.head.size or digest(body) != self.head.digest:
            raise Refused("The stream message's body is not the one that was signed.", code="bad_digest")
        return body

    def check_signer(self, roster: Roster) -> None:
        if self.signer in roster.membership.revoked:
            raise Refused("The stream message's signer was revoked.", code="revoked_origin")
        if self.signer not in roster.membership.nodes:
            raise Refused("The stream message's signer is not in the mesh.", code=UNKNOWN_ORIGIN)


class ReplayFilter:
    """Notices copies of recent messages. An older one gets by, and is as harmless as any repeat of its content."""

    def __init__(self) -> None:
        self._seqs: dict[str, int | None] = {}

    def check(self, message: StreamMessage, seq: int | None = None) -> None:
        """Raises for a copy. An entry that is read a second time, at the same `seq`, is none."""
        id = message.id
        if id in self._seqs and (seq is None or self._seqs[id] != seq):
            raise Refused("The stream message is a copy of an earlier one.", code="replayed")
        self._seqs[id] = seq
        if len(self._seqs) > _MAX_RECENT:
            del self._seqs[next(iter(self._seqs))]
