"""Writing a file so that it is whole or absent, and reading one however it was saved."""

from __future__ import annotations

import codecs
import contextlib
import errno
import os

# Hooks load this, and cannot afford pathlib.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from pathlib import Path

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
_MAX_MIB = 16


def replace(path: Path, data: bytes, mode: int = 0o600) -> None:
    """Temporary file, sync, rename."""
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
    """The encoding of a text file, and the length of its byte-order mark."""
    for mark, encoding in _MARKS:
        if start.startswith(mark):
            return encoding, len(mark)
    # UTF-16 without a mark gives itself away by a zero beside each ASCII character.
    if len(start) >= 4 and all(start[0:4:2]) and not any(start[1:4:2]):
        return "utf-16-le", 0
    if len(start) >= 4 and all(start[1:4:2]) and not any(start[0:4:2]):
        return "utf-16-be", 0
    return "utf-8", 0


def decode(data: bytes) -> str:
    """Text saved as UTF-8, UTF-16 or UTF-32, with or without a byte-order mark. Raises UnicodeDecodeError."""
    encoding, mark = encoding_of(data[:4])
    # Some programs add a mark to text that has one already.
    return data[mark:].decode(encoding).lstrip("\ufeff")


def read_text(path: Path) -> str:
    """A file that a person named, which by a slip may be a disk image or a device. Raises OSError, or as `decode`."""
    with path.open("rb") as file:
        data = file.read((_MAX_MIB << 20) + 1)
    if len(data) > _MAX_MIB << 20:
        raise OSError(errno.EFBIG, f"It is more than {_MAX_MIB} MiB", str(path))
    return decode(data)
