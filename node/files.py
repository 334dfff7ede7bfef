"""Writing a file so that it is whole or absent, and reading one however it was saved."""

from __future__ import annotations

import contextlib
import errno
import json
import os
import re

# Hooks load this, and cannot afford pathlib.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from pathlib import Path

_MAX_MIB = 16
_MARK_BYTES = {"utf-8-sig": 3, "utf-16": 2, "utf-32": 4}


def replace(path: Path, data: bytes, mode: int = 0o600) -> None:
    """Replaces a file atomically: writes a temporary file, syncs it and renames it."""
    temporary = path.with_name(f".{path.name}.{os.urandom(6).hex()}.tmp")
    try:
        with open(temporary, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, path)
    except BaseException:
        with contextlib.suppress(OSError):
            temporary.unlink()
        raise
    sync_folder(path.parent)


def sync_folder(folder: Path) -> None:
    """Makes a rename durable where a folder can be opened, which is everywhere but Windows."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def encoding_of(start: bytes) -> tuple[str, int]:
    """The encoding and byte order of text that starts with these bytes, and the length of its byte-order mark."""
    encoding = json.detect_encoding(start)
    if mark := _MARK_BYTES.get(encoding):
        return encoding.removesuffix("-sig") + {0xEF: "", 0xFF: "-le"}.get(start[0], "-be"), mark
    # JSON holds no NUL, but a log may start with some. So UTF-16 needs a zero beside each of two characters.
    return encoding if re.match(rb"([^\0]\0){2}|(\0[^\0]){2}", start) else "utf-8", 0


def decode(data: bytes) -> str:
    """The text of UTF-8 or UTF-16, or of UTF-32 with a byte-order mark. Raises UnicodeDecodeError."""
    encoding, mark = encoding_of(data[:4])
    # Some programs add a mark to text that has one already.
    return data[mark:].decode(encoding).lstrip("\ufeff")


def read_text(path: Path) -> str:
    """Reads a file that a person named, which by a slip may be huge or a device. Raises OSError, or as `decode`."""
    with path.open("rb") as file:
        data = file.read((_MAX_MIB << 20) + 1)
    if len(data) > _MAX_MIB << 20:
        raise OSError(errno.EFBIG, f"It is more than {_MAX_MIB} MiB", str(path))
    return decode(data)
