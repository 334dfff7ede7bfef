"""A batch of items, encrypted to one node and signed by its origin."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import msgspec

from agent_comm.crypto import keys, schema
from agent_comm.crypto.encoding import b64, frame, loads, unb64, unframe
from agent_comm.crypto.errors import Refused

_PURPOSE = "agent-comm/envelope/v1"


class _Head(msgspec.Struct, rename={"origin": "from", "destination": "to"}):
    mesh: schema.Text
    origin: schema.Text
    destination: schema.Text
    key: schema.Text
    signature: schema.Text


class _Plaintext(msgspec.Struct, rename={"origin": "from"}):
    origin: schema.Text
    items: list[Any] = []


def _decode(plaintext: bytes) -> object:
    try:
        return msgspec.json.decode(plaintext)
    except (ValueError, RecursionError):
        # The slower parser takes more, such as half a surrogate pair, so one bad item does not spoil the rest.
        return loads(plaintext)


def _digest(mesh: str, origin: str, destination: str, key: str, ciphertext: bytes) -> bytes:
    """The bytes that an envelope's origin signs."""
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
    def seal(
        cls, identity: keys.Identity, mesh: str, destination: str, public: bytes, items: Iterable[bytes]
    ) -> "Envelope":
        """Each item comes as JSON, which the caller has encoded to learn its size."""
        ciphertext = keys.seal(public, b'{"from":"%b","items":[%b]}' % (identity.id.encode(), b",".join(items)))
        key = keys.key_id(public)
        signature = identity.sign(_digest(mesh, identity.id, destination, key, ciphertext))
        return cls(mesh, identity.id, destination, key, signature, ciphertext)

    @classmethod
    def from_bytes(cls, data: bytes) -> "Envelope":
        """Reads an envelope and checks its signature. That needs no secret, so a hub does it too."""
        raw, ciphertext = unframe(data)
        head = schema.convert(raw, _Head)
        origin, destination = keys.node_id(head.origin), keys.node_id(head.destination)
        envelope = cls(head.mesh, origin, destination, head.key, unb64(head.signature), ciphertext)
        keys.verify(origin, envelope._signed, envelope.signature)
        return envelope

    def to_bytes(self) -> bytes:
        head = {"mesh": self.mesh, "from": self.origin, "to": self.destination, "key": self.key}
        return frame({**head, "signature": b64(self.signature)}, self.ciphertext)

    def open(self, key: keys.EncryptionKey) -> list[Any]:
        """Decrypts the items. The caller checks them one by one, so that a bad one does not spoil the rest."""
        content = schema.convert(_decode(key.open(self.ciphertext)), _Plaintext)
        # Without this, a node could sign another's ciphertext and pass its content off as its own.
        if content.origin != self.origin:
            raise Refused("The envelope was sealed by one node and signed by another.", code="wrong_origin")
        return content.items

    @property
    def _signed(self) -> bytes:
        return _digest(self.mesh, self.origin, self.destination, self.key, self.ciphertext)


def envelope_id(data: bytes) -> str:
    """A hash of an envelope's bytes as they travel, so that even an unreadable one can be refused by its id."""
    return hashlib.sha256(data).hexdigest()[:32]
