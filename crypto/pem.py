"""Private keys as PKCS #8 PEM, which openssl and other implementations read."""

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from agent_comm.crypto.errors import Refused
from agent_comm.crypto.keys import EncryptionKey, Identity


def encode(key: Identity | EncryptionKey) -> bytes:
    private = (
        Ed25519PrivateKey.from_private_bytes(key.seed)
        if isinstance(key, Identity)
        else X25519PrivateKey.from_private_bytes(key.secret)
    )
    return private.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )


def decode(data: bytes) -> Identity | EncryptionKey:
    try:
        private = serialization.load_pem_private_key(data, password=None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        raise Refused("It is not an unencrypted PEM private key.") from None
    if isinstance(private, Ed25519PrivateKey):
        return Identity(private.private_bytes_raw())
    if isinstance(private, X25519PrivateKey):
        return EncryptionKey(private.private_bytes_raw())
    raise Refused("It is neither an Ed25519 nor an X25519 key.")
