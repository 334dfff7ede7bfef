"""Sealing a transfer in segments of a fixed size, each of which can be sent, checked and sent again by itself."""

import os

from agent_comm.crypto.errors import Refused

SEGMENT_BYTES = 16 * 1024
KEY_BYTES = 32

_PURPOSE = b"agent-comm/segment/v1\n"
_NONCE_BYTES, _TAG_BYTES = 12, 16

SEALED_BYTES = _NONCE_BYTES + SEGMENT_BYTES + _TAG_BYTES


def count(size: int) -> int:
    """How many segments hold `size` bytes. Only the last may be short."""
    return -(-size // SEGMENT_BYTES)


def sealed_size(size: int) -> int:
    return size + count(size) * (_NONCE_BYTES + _TAG_BYTES)


class SegmentCipher:
    """AES-256-GCM under one transfer's key. A segment opens only at its own place in its own transfer.

    Nonces are random rather than counted, so sealing a segment again is safe even if its file has been changed.
    """

    def __init__(self, key: bytes, id: str) -> None:
        # Imported here, since every send loads this module for its sizes, and most relays never carry a file.
        from cryptography.exceptions import InvalidTag
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        self._cipher, self._invalid = AESGCM(key), InvalidTag
        self._context = _PURPOSE + id.encode() + b"\n"

    def seal(self, first: int, plaintext: bytes) -> bytes:
        """Seals a run of segments, of which the first has the index `first`."""
        view, nonces, parts = memoryview(plaintext), os.urandom(count(len(plaintext)) * _NONCE_BYTES), []
        for number in range(count(len(plaintext))):
            nonce = nonces[number * _NONCE_BYTES : (number + 1) * _NONCE_BYTES]
            segment = view[number * SEGMENT_BYTES : (number + 1) * SEGMENT_BYTES]
            parts += [nonce, self._cipher.encrypt(nonce, segment, b"%b%d" % (self._context, first + number))]
        return b"".join(parts)

    def open(self, first: int, sealed: bytes | memoryview) -> list[bytes | None]:
        """Opens a run of segments. One that does not open is None."""
        view, opened = memoryview(sealed), list[bytes | None]()
        for index, at in enumerate(range(0, len(sealed), SEALED_BYTES), first):
            nonce, box = view[at : at + _NONCE_BYTES], view[at + _NONCE_BYTES : at + SEALED_BYTES]
            if len(box) <= _TAG_BYTES:
                raise Refused("A segment is cut short.")
            try:
                opened.append(self._cipher.decrypt(nonce, box, b"%b%d" % (self._context, index)))
            except self._invalid:
                opened.append(None)
        return opened
