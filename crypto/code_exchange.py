"""Passing a token to whoever knows a short code: SPAKE2, then key confirmation in both directions.

A side that takes part lets the other test one guess at the code, so each side may do so only once for a code.
"""

import hmac

from agent_comm.crypto.codes import Code
from agent_comm.crypto.errors import Refused
from agent_comm.crypto.keys import KEY_BYTES, SharedKey

_PURPOSE = "agent-comm/code/v1"


class ExchangeKeys:
    """What both sides derive, alike only if they had the same code, the same two node ids and the same messages."""

    def __init__(self, shared: bytes) -> None:
        self.confirmation = _derive(shared, "confirmation")
        """The joiner's proof. The inviter's is the sealed token."""
        self._key = SharedKey(_derive(shared, "token"))

    def seal(self, token: str) -> bytes:
        return self._key.encrypt(token.encode())

    def open(self, sealed: bytes) -> str:
        return self._key.decrypt(sealed).decode(errors="replace")


class Exchange:
    """One side of one run of SPAKE2. The joiner is its side A, and the inviter its side B."""

    def __init__(self, code: Code, joiner: str, inviter: str, *, is_joiner: bool) -> None:
        # Imported here, since it computes its group's constants as it loads, and a relay seldom needs it.
        from spake2 import SPAKE2_A, SPAKE2_B

        ids = f"{_PURPOSE}\njoiner\n{joiner}".encode(), f"{_PURPOSE}\ninviter\n{inviter}".encode()
        self._side = (SPAKE2_A if is_joiner else SPAKE2_B)(code.text.encode(), *ids)
        self.message: bytes = self._side.start()

    def finish(self, their_message: bytes) -> ExchangeKeys:
        try:
            shared = self._side.finish(their_message)
        # For a point that is not on the curve, spake2 raises an error that has no narrower public base.
        except Exception:
            raise Refused("The other side's message is not one of SPAKE2.") from None
        return ExchangeKeys(shared)


def confirms(expected: bytes, offered: bytes) -> bool:
    return hmac.compare_digest(expected, offered)


def _derive(shared: bytes, use: str) -> bytes:
    from cryptography.hazmat.primitives.hashes import SHA256
    from cryptography.hazmat.primitives.kdf.hkdf import HKDF

    return HKDF(SHA256(), KEY_BYTES, salt=None, info=f"{_PURPOSE}\n{use}".encode()).derive(shared)
