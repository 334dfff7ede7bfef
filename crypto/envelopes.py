"""A batch of items, encrypted to one node and signed by its origin."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec

from agent_comm.crypto import keys
from agent_comm.crypto.encoding import Fields, Json, b64, frame, loads, unb64, unframe
from agent_comm.crypto.errors import Refused

_PURPOSE = "agent-comm/envelope/v1"


def encode_item(item: Json) -> bytes:
    return msgspec.json.encode(item)


def _decode(plaintext: bytes) -> object:
    try:
        return msgspec.json.decode(plaintext)
    except (ValueError, RecursionError):
        # The slower parser takes more, such as half a surrogate pair, so one bad item does not spoil the rest.
        return loads(plaintext)


def _digest(mesh: str, origin: str, destination: str, key: str, ciphertext: bytes) -> bytes:
    """What the origin signs."""
    return "\n".join((_PURPOSE, mesh, origin, destination, key, hashlib.sha256(ciphertext).hexdigest())).encode()


@dataclass(frozen=True)
class Envelope:
    mesh: str
    origin: str
    destination: str
    key: str
    signature: bytes
    ciphertext: bytes

    @classmethod
    def seal(cls, identity: keys.Identity, mesh: str, destination: str, public: bytes, items: list[Json]) -> "Envelope":
        return cls.seal_encoded(identity, mesh, destination, public, map(encode_item, items))

    @classmethod
    def seal_encoded(
        cls, identity: keys.Identity, mesh: str, destination: str, public: bytes, items: Iterable[bytes]
    ) -> "Envelope":
        """For a caller that has had to encode each item to learn its size."""
        ciphertext = keys.seal(public, b'{"from":"%b","items":[%b]}' % (identity.id.encode(), b",".join(items)))
        key = keys.key_id(public)
        signature = identity.sign(_digest(mesh, identity.id, destination, key, ciphertext))
        return cls(mesh, identity.id, destination, key, signature, ciphertext)

    @classmethod
    def from_bytes(cls, data: bytes) -> "Envelope":
        """Checks the signature, which needs no secret: a hub does it too."""
        raw, ciphertext = unframe(data)
        head = Fields(raw)
        envelope = cls(
            head.text("mesh"),
            keys.node_id(head.text("from")),
            keys.node_id(head.text("to")),
            head.text("key"),
            unb64(head.text("signature")),
            ciphertext,
        )
        keys.verify(envelope.origin, envelope._signed, envelope.signature)
        return envelope

    def to_bytes(self) -> bytes:
        head = {"mesh": self.mesh, "from": self.origin, "to": self.destination, "key": self.key}
        return frame({**head, "signature": b64(self.signature)}, self.ciphertext)

    def open(self, key: keys.EncryptionKey) -> list[Any]:
        content = Fields(_decode(key.open(self.ciphertext)))
        # Without this, a node could sign another's ciphertext and pass its content off as its own.
        if content.text("from") != self.origin:
            raise Refused("The envelope was sealed by one node and signed by another.", code="wrong_origin")
        return content.values("items")

    @cached_property
    def _signed(self) -> bytes:
        return _digest(self.mesh, self.origin, self.destination, self.key, self.ciphertext)


def envelope_id(data: bytes) -> str:
    """Taken over the bytes as they travel, so that even an unreadable envelope can be refused by name."""
    return hashlib.sha256(data).hexdigest()[:32]
