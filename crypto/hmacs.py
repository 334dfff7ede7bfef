"""The request signature of /api/v1: the hex HMAC-SHA256 of SUBJECT:TIMESTAMP:NONCE under a shared secret."""

import hmac

SECRET_BYTES = 32


def sign(secret: bytes, subject: bytes, timestamp: str, nonce: str) -> str:
    return hmac.digest(secret, subject + f":{timestamp}:{nonce}".encode(), "sha256").hex()


def verify(secret: bytes, subject: bytes, timestamp: str, nonce: str, signature: str) -> bool:
    return hmac.compare_digest(sign(secret, subject, timestamp, nonce).encode(), signature.lower().encode())
