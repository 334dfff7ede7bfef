"""A node's keys: the permanent one that signs, the rotating ones that open envelopes, and those of its feeds."""

import hashlib
import os
from functools import lru_cache

from nacl.exceptions import CryptoError
from nacl.public import PrivateKey, PublicKey, SealedBox
from nacl.secret import SecretBox
from nacl.signing import SigningKey, VerifyKey

from agent_comm.crypto.encoding import b32, unb32
from agent_comm.crypto.errors import Refused

KEY_BYTES = 32


class Identity:
    """An Ed25519 key. The node's id is its public half in base32, so an id alone checks a signature."""

    def __init__(self, seed: bytes | None = None) -> None:
        self.seed = seed or os.urandom(KEY_BYTES)
        self._key = SigningKey(self.seed)
        self.id = b32(bytes(self._key.verify_key))

    def sign(self, data: bytes) -> bytes:
        return self._key.sign(data).signature

    def open(self, ciphertext: bytes) -> bytes:
        """Opens what `seal_to_node` has sealed."""
        return EncryptionKey(bytes(self._key.to_curve25519_private_key())).open(ciphertext)


class EncryptionKey:
    """An X25519 key."""

    def __init__(self, secret: bytes | None = None) -> None:
        self.secret = secret or os.urandom(KEY_BYTES)
        self._key = PrivateKey(self.secret)
        self._box = SealedBox(self._key)
        self.public = bytes(self._key.public_key)
        self.id = key_id(self.public)

    def open(self, ciphertext: bytes) -> bytes:
        try:
            return self._box.decrypt(ciphertext)
        except CryptoError:
            raise Refused("The envelope does not open with the key that it names.") from None


class SharedKey:
    """An XSalsa20-Poly1305 key, for what one node writes and many read."""

    def __init__(self, secret: bytes | None = None) -> None:
        self.secret = os.urandom(KEY_BYTES) if secret is None else secret
        if len(self.secret) != KEY_BYTES:
            raise Refused("A shared key has the wrong length.")
        self._box = SecretBox(self.secret)

    def encrypt(self, plaintext: bytes) -> bytes:
        return bytes(self._box.encrypt(plaintext))

    def decrypt(self, ciphertext: bytes) -> bytes:
        try:
            return self._box.decrypt(ciphertext)
        except CryptoError:
            raise Refused("The box does not open with its shared key.") from None


def key_id(public: bytes) -> str:
    return hashlib.sha256(public).hexdigest()[:16]


def seal(public: bytes, plaintext: bytes) -> bytes:
    try:
        return SealedBox(PublicKey(public)).encrypt(plaintext)
    except CryptoError:
        raise Refused("The node's card holds an encryption key that cannot be used.") from None


def seal_to_node(node: str, plaintext: bytes) -> bytes:
    """Seals to a node's identity, for a record that outlasts the node's encryption keys."""
    return seal(bytes(_verify_key(node).to_curve25519_public_key()), plaintext)


@lru_cache(maxsize=4096)
def _verify_key(node: str) -> VerifyKey:
    raw = unb32(node)
    if len(raw) != KEY_BYTES:
        raise Refused("A node id has the wrong length.")
    return VerifyKey(raw)


def node_id(text: str) -> str:
    """Returns the text if it is a node id, and refuses it otherwise."""
    _verify_key(text)
    return text


def verify(node: str, data: bytes, signature: bytes) -> None:
    try:
        _verify_key(node).verify(data, signature)
    except CryptoError:
        raise Refused("The signature does not match what it signs.", code="bad_signature") from None
