"""The token that a person carries from one device to another, and the proof of having it."""

import contextlib
import hashlib
import hmac
import re
from dataclasses import dataclass

from agent_comm.crypto.encoding import b32, unb32
from agent_comm.crypto.errors import Refused
from agent_comm.crypto.records import Record

SECRET_BYTES = 32
PREFIX = "acinv1"
MISTYPED = "invitation_mistyped"

_CHECKSUM_BYTES = 4
# What terminals and chat programs wrap around and insert into a long word.
_DECORATION = re.compile(r"[\W_]+")


def _checksum(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()[:_CHECKSUM_BYTES]


def is_token(text: str) -> bool:
    """Whether the text is meant as a token, whole or not."""
    return PREFIX in _DECORATION.sub("", text).lower()


def invitation_id(secret: bytes) -> str:
    return hashlib.sha256(b"agent-comm/invitation/v1\n" + secret).hexdigest()[:32]


def proof(secret: bytes, card: Record) -> str:
    """Shows that the signer of a card has the invitation, without giving its secret away."""
    return hmac.new(secret, f"agent-comm/join/v1\n{card.text}".encode(), hashlib.sha256).hexdigest()


def proves(secret: bytes, card: Record, offered: str) -> bool:
    return hmac.compare_digest(proof(secret, card).encode(), offered.encode())


@dataclass(frozen=True)
class Invitation:
    inviter: str
    mesh: str
    secret: bytes
    urls: tuple[str, ...]

    @property
    def token(self) -> str:
        data = unb32(self.inviter) + bytes.fromhex(self.mesh) + self.secret + " ".join(self.urls).encode()
        return PREFIX + b32(data + _checksum(data))

    @property
    def http_urls(self) -> list[str]:
        """The relay's own URLs, without the NATS servers."""
        return [url for url in self.urls if url.startswith(("http://", "https://"))]

    @classmethod
    def parse(cls, token: str) -> "Invitation":
        _, prefix, text = _DECORATION.sub("", token).lower().partition(PREFIX)
        if not prefix:
            raise Refused(
                f'That is not an invitation: one starts with "{PREFIX}". Get one on a device that is in the mesh: '
                "agent-comm invite",
                code=MISTYPED,
            )
        with contextlib.suppress(Refused):
            raw = unb32(text)
            data = raw[:-_CHECKSUM_BYTES]
            if len(data) >= 96 and _checksum(data) == raw[-_CHECKSUM_BYTES:]:
                urls = tuple(data[96:].decode(errors="replace").split())
                return cls(b32(data[:32]), data[32:64].hex(), data[64:96], urls)
        raise Refused("The invitation is mistyped or cut short. Copy the whole token again.", code=MISTYPED)
