"""Signed statements that travel from node to node. They are kept as the very text that was signed."""

import hashlib
from dataclasses import dataclass
from functools import cached_property

from agent_comm.crypto import keys
from agent_comm.crypto.encoding import Fields, Json, b64, dumps, levels, loads, unb64
from agent_comm.crypto.errors import Refused

MAX_RECORD_BYTES = 512 * 1024
# These are kept for good, by every node.
_MAX_BYTES = {"admission": 4096, "revocation": 64 * 1024}
# What one process can parse, every other must: how deep a parser gets depends on its caller's stack.
_MAX_LEVELS = 140


def _signed_bytes(kind: str, text: str) -> bytes:
    return f"agent-comm/{kind}/v1\n{text}".encode()


@dataclass(frozen=True)
class Record:
    kind: str
    text: str
    signature: str

    @classmethod
    def sign(cls, identity: keys.Identity, kind: str, fields: Json) -> "Record":
        text = dumps({"signer": identity.id, **fields})
        return cls(kind, text, b64(identity.sign(_signed_bytes(kind, text))))

    @classmethod
    def from_wire(cls, value: object) -> "Record":
        """Checks the signature."""
        wire = Fields(value)
        record = cls(wire.text("kind"), wire.text("text", maximum=MAX_RECORD_BYTES), wire.text("signature"))
        if len(record.text.encode()) > _MAX_BYTES.get(record.kind, MAX_RECORD_BYTES):
            raise Refused("The record is too large.")
        if sum(1 for _ in levels(record.fields.raw)) > _MAX_LEVELS:
            raise Refused("The record is nested too deep.")
        keys.verify(record.signer, _signed_bytes(record.kind, record.text), unb64(record.signature))
        return record

    def to_wire(self) -> Json:
        return {"kind": self.kind, "text": self.text, "signature": self.signature}

    @cached_property
    def id(self) -> str:
        return hashlib.sha256(_signed_bytes(self.kind, self.text)).hexdigest()

    @cached_property
    def fields(self) -> Fields:
        return Fields(loads(self.text))

    @property
    def signer(self) -> str:
        return self.fields.text("signer")
