"""Writing a file so that it is whole or absent, reading one however it was saved, and naming one on any system."""

from __future__ import annotations

import contextlib
import errno
import json
import os
import re
import time

# Hooks load this, and cannot afford pathlib.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from pathlib import Path
    from typing import TypeVar

    T = TypeVar("T")

_MAX_MIB = 16
_MARK_BYTES = {"utf-8-sig": 3, "utf-16": 2, "utf-32": 4}
_IN_USE_SECONDS = 2.0 if os.name == "nt" else 0.0
_URI_ESCAPES = str.maketrans({"%": "%25", "?": "%3F", "#": "%23"})


def replace(path: Path, data: bytes, mode: int = 0o600) -> None:
    """Replaces a file atomically: writes a temporary file, syncs it and renames it."""
    temporary = path.with_name(f".{path.name}.{os.urandom(6).hex()}.tmp")
    try:
        with open(temporary, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        move(temporary, path)
    except BaseException:
        with contextlib.suppress(OSError):
            temporary.unlink()
        raise
    sync_folder(path.parent)


def once_free(action: Callable[[], T]) -> T:
    """Does something to a file, and on Windows tries again for a moment if that is refused.

    Windows neither renames nor deletes a file that anyone has open, a virus scanner included, nor a folder with such a
    file in it. And it does not open a file while that is being renamed or deleted.
    """
    started = time.monotonic()
    while True:
        try:
            return action()
        except PermissionError:
            if (waited := time.monotonic() - started) >= _IN_USE_SECONDS:
                raise
            time.sleep(0.001 + waited / 20)


def move(source: Path, target: Path) -> None:
    """Renames a file or folder. A file takes the place of any that is there."""
    once_free(lambda: os.replace(source, target))


def remove(path: Path) -> None:
    """Deletes a file, if it is there."""
    once_free(lambda: path.unlink(missing_ok=True))


def read_bytes(path: Path) -> bytes:
    """Reads a file that another process may be replacing."""
    return once_free(path.read_bytes)


def unlimited(path: str) -> str:
    """An absolute path in the form that Windows does not limit to 260 characters. Elsewhere, the path itself."""
    if os.name != "nt":
        return path
    path = os.path.normpath(path)
    if path.startswith("\\\\?\\"):
        return path
    return f"\\\\?\\UNC{path[1:]}" if path.startswith("\\\\") else f"\\\\?\\{path}"


def sqlite_uri(path: Path | str, options: str) -> str:
    """The URI of an absolute path. `Path.as_uri` would make a host of a share's server, which SQLite refuses."""
    text = os.fspath(path).translate(_URI_ESCAPES)
    return f"file:{'//' if text.startswith('/') else ''}{text}?{options}"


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


def decode(data: bytes, errors: str = "strict") -> str:
    """The text of UTF-8 or UTF-16, or of UTF-32 with a byte-order mark. Raises UnicodeDecodeError."""
    encoding, mark = encoding_of(data[:4])
    # Some programs add a mark to text that has one already.
    return data[mark:].decode(encoding, errors).lstrip("\ufeff")


def read_text(path: Path) -> str:
    """Reads a file that a person named, which by a slip may be huge or a device. Raises OSError, or as `decode`."""
    with path.open("rb") as file:
        data = file.read((_MAX_MIB << 20) + 1)
    if len(data) > _MAX_MIB << 20:
        raise OSError(errno.EFBIG, f"It is more than {_MAX_MIB} MiB", str(path))
    return decode(data)
