"""Private keys as PKCS #8 PEM, which openssl and other implementations read."""

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, load_pem_private_key

from agent_comm.crypto.errors import Refused
from agent_comm.crypto.keys import EncryptionKey, Identity


def encode(key: Identity | EncryptionKey) -> bytes:
    private: Ed25519PrivateKey | X25519PrivateKey
    if isinstance(key, Identity):
        private = Ed25519PrivateKey.from_private_bytes(key.seed)
    else:
        private = X25519PrivateKey.from_private_bytes(key.secret)
    return private.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())


def decode(data: bytes) -> Identity | EncryptionKey:
    try:
        private = load_pem_private_key(data, password=None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        raise Refused("It is not an unencrypted PEM private key.") from None
    if isinstance(private, Ed25519PrivateKey):
        return Identity(private.private_bytes_raw())
    if isinstance(private, X25519PrivateKey):
        return EncryptionKey(private.private_bytes_raw())
    raise Refused("It is neither an Ed25519 nor an X25519 key.")
