"""What a node publishes: a signed head, and a body that follows it or lies in earlier entries of the stream.

Anyone with access to the cluster can publish anything under any subject, so nothing counts but a head's signature.
"""

import hashlib
import os
from dataclasses import dataclass
from functools import cached_property

from agent_comm.crypto.encoding import Fields, frame, unframe
from agent_comm.crypto.errors import Refused
from agent_comm.crypto.keys import Identity
from agent_comm.crypto.records import Record
from agent_comm.node.mesh.roster import Roster

# Topics of the stream, besides each node's mailbox
MEMBERS = "members"
CARDS = "cards"
PARTS = "parts"
CLOCK = "clock"

# Kinds of posting in the stream
ENVELOPE = "envelope"
RECORDS = "records"
JOIN = "join"
ANSWER = "answer"

UNKNOWN_ORIGIN = "unknown_origin"
# The least `max_payload` in which the head of the largest envelope fits
MIN_PAYLOAD = 16 * 1024

_RECORD_KIND = "posting"
_HEAD_BYTES = 1024
_PART_BYTES = 256 * 1024
_REMEMBERED = 4096


def mailbox(node: str) -> str:
    return f"to.{node}"


@dataclass(frozen=True)
class Entry:
    """One message of the stream. Its time is by the cluster's clock, and is compared with no other."""

    seq: int
    time: float
    data: bytes


@dataclass(frozen=True)
class Draft:
    topic: str
    kind: str
    body: bytes = b""
    answers: str | None = None

    def parts(self, max_payload: int) -> list[bytes]:
        """What must be stored before the head. None, if the body fits behind it."""
        size = min(max_payload - _HEAD_BYTES, _PART_BYTES)
        return [self.body[at : at + size] for at in range(0, len(self.body), size)] if len(self.body) > size else []

    def sign(self, identity: Identity, mesh: str, parts: list[int]) -> bytes:
        fields = {"mesh": mesh, "topic": self.topic, "kind": self.kind, "nonce": os.urandom(8).hex()}
        more = {"size": len(self.body), "digest": digest(self.body), "parts": parts, "answers": self.answers}
        head = Record.sign(identity, _RECORD_KIND, fields | {name: value for name, value in more.items() if value})
        return frame(head.to_wire(), b"" if parts else self.body)


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


@dataclass(frozen=True)
class Posting:
    head: Record
    tail: bytes

    @classmethod
    def read(cls, data: bytes, mesh: str, topic: str) -> "Posting":
        """Checks that it was signed for this very place."""
        raw, tail = unframe(data)
        wire = Fields(raw)
        posting = cls(Record.from_wire(wire.raw), tail)
        fields = posting.head.fields
        if posting.head.kind != _RECORD_KIND or (fields.text("mesh"), fields.text("topic")) != (mesh, topic):
            raise Refused("The posting was signed for another mesh or subject.", code="misplaced")
        if not posting.parts:
            posting.body([])
        return posting

    @property
    def signer(self) -> str:
        return self.head.signer

    @property
    def kind(self) -> str:
        return self.head.fields.text("kind", "")

    @property
    def size(self) -> int:
        return self.head.fields.integer("size", 0)

    @cached_property
    def parts(self) -> list[int]:
        parts = [Fields({"part": part}).integer("part") for part in self.head.fields.values("parts")]
        if len(parts) > self.size // (MIN_PAYLOAD - _HEAD_BYTES) + 1 or 0 in parts:
            raise Refused("The posting names more parts than its size needs.")
        return parts

    def body(self, parts: list[bytes]) -> bytes:
        body = b"".join(parts) if self.parts else self.tail
        if len(body) != self.size or digest(body) != self.head.fields.text("digest", ""):
            raise Refused("The posting's body is not the one that was signed.", code="bad_digest")
        return body

    def check_signer(self, known: Roster) -> None:
        if self.signer in known.membership.revoked:
            raise Refused("The posting's signer was revoked.", code="revoked_origin")
        if self.signer not in known.membership.nodes:
            raise Refused("The posting's signer is not in the mesh.", code=UNKNOWN_ORIGIN)


class Replays:
    """Notices copies of recent postings. An older one gets by, and is as harmless as any repeat of its content."""

    def __init__(self) -> None:
        self._places: dict[str, int | None] = {}

    def check(self, posting: Posting, seq: int | None = None) -> None:
        """An entry that is read a second time is no copy."""
        id = posting.head.id
        if id in self._places and (seq is None or self._places[id] != seq):
            raise Refused("The posting is a copy of an earlier one.", code="replayed")
        self._places[id] = seq
        if len(self._places) > _REMEMBERED:
            del self._places[next(iter(self._places))]
