"""Signed statements that travel from node to node. They are kept as the very text that was signed."""

import hashlib
from functools import cached_property
from typing import Annotated

import msgspec

from agent_comm.crypto import keys, schema
from agent_comm.crypto.encoding import Json, b64, dumps, levels, loads, unb64
from agent_comm.crypto.errors import Refused

MAX_RECORD_BYTES = 512 * 1024
# Every node keeps these kinds for good, so their limits are lower.
MAX_ADMISSION_BYTES = 4096
_MAX_BYTES = {"admission": MAX_ADMISSION_BYTES, "revocation": 64 * 1024}
# What one process can parse, every other must: how deep a parser gets depends on its caller's stack.
_MAX_LEVELS = 140


def _signed_bytes(kind: str, text: str) -> bytes:
    return f"agent-comm/{kind}/v1\n{text}".encode()


class _Signer(msgspec.Struct):
    signer: schema.Text


class Record(msgspec.Struct, frozen=True, dict=True, weakref=True):
    kind: schema.Text
    text: Annotated[schema.LongText, msgspec.Meta(max_length=MAX_RECORD_BYTES)]
    signature: schema.Text

    @classmethod
    def sign(cls, identity: keys.Identity, kind: str, content: Json) -> "Record":
        text = dumps({"signer": identity.id, **content})
        return cls(kind, text, b64(identity.sign(_signed_bytes(kind, text))))

    @classmethod
    def from_wire(cls, value: object) -> "Record":
        """Reads a record from another node, and checks its size and signature."""
        record = schema.convert(value, cls)
        if len(record.text.encode()) > _MAX_BYTES.get(record.kind, MAX_RECORD_BYTES):
            raise Refused("The record is too large.")
        if sum(1 for _ in levels(record.content)) > _MAX_LEVELS:
            raise Refused("The record is nested too deep.")
        keys.verify(record.signer, _signed_bytes(record.kind, record.text), unb64(record.signature))
        return record

    def to_wire(self) -> Json:
        return msgspec.structs.asdict(self)

    @cached_property
    def id(self) -> str:
        return hashlib.sha256(_signed_bytes(self.kind, self.text)).hexdigest()

    @cached_property
    def content(self) -> Json:
        """The parsed text, for the reader of this kind of record to check by its own schema. Never mutate it."""
        return loads(self.text)

    @cached_property
    def signer(self) -> str:
        return schema.convert(self.content, _Signer).signer
