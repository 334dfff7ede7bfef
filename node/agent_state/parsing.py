"""Values as other programs write them. What cannot be understood counts as missing, and all else is valid JSON."""

import codecs
import hashlib
import json
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any, BinaryIO

from agent_comm.crypto.encoding import MAX_INTEGER, Json, is_unicode
from agent_comm.node import files
from agent_comm.node.settings import MIB

MAX_TEXT = 10_000

_WINDOWS = "agent_comm.windows-1252"
_DECODER = json.JSONDecoder(strict=False)
_PLAIN = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)
_GROUPED = re.compile(r"[1-9]\d{0,2}([,_'’\s]\d{3})+(\.\d+)?")
_DECIMAL_COMMA = re.compile(r"[-+]?\d+,\d+")
# Unix times above this are milliseconds: as seconds they would lie beyond the year 5000.
_MILLISECONDS = 1e11


def _as_windows(error: UnicodeError) -> tuple[str, int]:
    if not isinstance(error, UnicodeDecodeError):
        raise error
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error(_WINDOWS, _as_windows)


def decode(data: bytes, encoding: str) -> str:
    """Bytes that are not UTF-8 are read as Windows-1252, which Set-Content and old editors write."""
    return data.decode(encoding, _WINDOWS if encoding == "utf-8" else "replace")


def parse(source: str) -> Any:
    """Raises ValueError."""
    try:
        return _DECODER.decode(source)
    except RecursionError:
        raise ValueError("nested too deep") from None


def text(value: object) -> str | None:
    if not isinstance(value, str):
        return None
    if len(value) > MAX_TEXT:
        value = value[: MAX_TEXT - 1] + "…"
    # JavaScript that shortens a text can cut an emoji in half.
    return value if is_unicode(value) else value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def number(value: object) -> float | None:
    if isinstance(value, str):
        value = _spelt(value.strip().replace("\u2212", "-"))
    if isinstance(value, bool) or not isinstance(value, int | float) or not abs(value) <= MAX_INTEGER:
        return None
    return int(value) if value == int(value) else value


def _spelt(word: str) -> float | None:
    if len(word) > 64:
        return None
    if _GROUPED.fullmatch(word):
        word = re.sub(r"[^\d.]", "", word)
    elif _DECIMAL_COMMA.fullmatch(word):
        word = word.replace(",", ".")
    return float(word) if _PLAIN.fullmatch(word) else None


def flag(value: object) -> bool:
    if isinstance(value, str):
        return value.strip().lower() not in ("", "false", "no", "n", "off", "0", "null", "none")
    return bool(value)


def streak(value: object) -> Json | None:
    if not isinstance(value, dict):
        return None
    return {"type": text(value.get("type")), "count": number(value.get("count")) or 0}


def moment(value: object) -> datetime | None:
    """From ISO 8601, taken as UTC if it names no zone, or from Unix seconds or milliseconds."""
    try:
        if (unix := number(value)) is not None:
            return datetime.fromtimestamp(unix / 1000 if unix > _MILLISECONDS else unix, UTC)
        # A date alone has no hour.
        if not isinstance(value, str) or len(value.strip()) <= len("2026-01-30"):
            return None
        found = datetime.fromisoformat(value.strip().upper().removesuffix("UTC").removesuffix("GMT").strip())
        return found.astimezone(UTC) if found.tzinfo else found
    except (ValueError, OverflowError, OSError):
        return None


def timestamp(value: object) -> str | None:
    """Text stays as it was written; a number becomes ISO 8601."""
    if isinstance(value, str):
        return text(value)
    found = moment(value)
    return found.strftime("%Y-%m-%dT%H:%M:%SZ") if found else None


MAX_LINE_BYTES = MIB
TOO_LONG = "(a line that is too long)"

_BLOCK_BYTES = 128 * 1024
_SAMPLE_BYTES = 4096


class Lines:
    """The first `size` bytes of a file. Any of CR, LF and CRLF ends a line."""

    def __init__(self, file: BinaryIO, size: int) -> None:
        self._file = file
        self.size = size
        self._encoding, self.start = files.encoding_of(self._read(0, 4))
        self._ends = ["\n".encode(self._encoding), "\r".encode(self._encoding)]
        self._unit = len(self._ends[0])

    def _read(self, offset: int, count: int) -> bytes:
        self._file.seek(offset)
        return self._file.read(max(min(count, self.size - offset), 0))

    def fingerprint(self, offset: int) -> bytes:
        """Of the file's start and of what lies just before `offset`. Appending leaves it the same."""
        count = min(_SAMPLE_BYTES, offset)
        return hashlib.sha256(self._read(0, count) + self._read(offset - count, count)).digest()

    def blocks(self, offset: int) -> Iterator[tuple[str, int | None]]:
        """Runs of whole lines, each with the offset of its end; then any unfinished line, with None."""
        offset -= (offset - self.start) % self._unit
        held, overlong = b"", False
        while data := self._read(offset, _BLOCK_BYTES):
            offset += len(data)
            cut = self._last_end(data)
            if not cut:
                overlong = overlong or len(held) + len(data) > MAX_LINE_BYTES
                held = b"" if overlong else held + data
                continue
            text = decode(held + data[:cut], self._encoding).replace("\r\n", "\n").replace("\r", "\n")
            yield TOO_LONG + text[text.find("\n") :] if overlong else text, offset - len(data) + cut
            held, overlong = data[cut:], False
        if held or overlong:
            yield TOO_LONG if overlong else decode(held, self._encoding), None

    def _last_end(self, data: bytes) -> int:
        """In UTF-16 the bytes of a line's end can also be the halves of two other characters."""
        found = 0
        for end in self._ends:
            at = data.rfind(end, found)
            while at > 0 and at % self._unit:
                at = data.rfind(end, found, at + self._unit - 1)
            if at >= 0:
                found = at + self._unit
        return found
