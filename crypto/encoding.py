"""How values are written on the wire: base64, base32, JSON and frames. Whatever cannot be read is `Refused`."""

import base64
import contextlib
import json
from collections.abc import Iterator
from typing import Any

from agent_comm.crypto.errors import Refused

Json = dict[str, Any]

# The largest integer that every JSON implementation holds exactly.
MAX_INTEGER = 2**53 - 1

_ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"))


def b64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def unb64(text: str) -> bytes:
    try:
        return base64.b64decode(text, validate=True)
    except ValueError:
        raise Refused("A value is not valid base64.") from None


def b32(data: bytes) -> str:
    return base64.b32encode(data).decode().rstrip("=").lower()


def unb32(text: str) -> bytes:
    """Decodes base32 only in the form that `b32` writes, so that one value never has two names."""
    with contextlib.suppress(ValueError):
        if b32(data := base64.b32decode(text.upper() + "=" * (-len(text) % 8))) == text:
            return data
    raise Refused("A value is not valid base32.")


def dumps(value: object) -> str:
    """Compact JSON, on one line."""
    return _ENCODER.encode(value)


def loads(data: bytes | str) -> Json:
    try:
        value = json.loads(data)
    except (ValueError, RecursionError):
        raise Refused("The content is not valid JSON.") from None
    if not isinstance(value, dict):
        raise Refused("The content is not a JSON object.")
    return value


def frame(head: Json, *parts: bytes) -> bytes:
    """A line of JSON, then raw bytes. Ciphertext travels so, which spares it base64's extra third."""
    return b"".join((dumps(head).encode(), b"\n", *parts))


def unframe(data: bytes) -> tuple[Json, bytes]:
    head, _, tail = data.partition(b"\n")
    return loads(head), tail


def levels(value: object) -> Iterator[list[Any]]:
    """The objects and lists of a JSON value, a level at a time, so that depth is measured without recursion."""
    level: list[Any] = list(_nested([value]))
    while level:
        yield level
        # A value from Python can hold one list many times, or itself. Remembering the id of every list, and not only
        # of those that lead further, would take more memory than a wide value does.
        parents = {id(part): part for part in level if part and next(_nested(part), None) is not None}
        level = [child for part in parents.values() for child in _nested(part)]


def _nested(part: Any) -> Iterator[Any]:
    children = part.values() if isinstance(part, dict) else part
    return (child for child in children if isinstance(child, dict | list | tuple))


def is_unicode(text: str) -> bool:
    """False for text with a lone surrogate, which UTF-8 and SQLite cannot hold."""
    if text.isascii():
        return True
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True
