"""Reading values as other programs write them. Each result is valid in JSON, and None if it makes no sense."""

import codecs
import json
import re
from datetime import UTC, datetime
from typing import Any

from agent_comm.crypto.encoding import MAX_INTEGER, Json, is_unicode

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
    """Decodes text. Bytes that are not UTF-8 are read as Windows-1252, which Set-Content and old editors write."""
    return data.decode(encoding, _WINDOWS if encoding == "utf-8" else "replace")


def parse(source: str) -> Any:
    """Parses JSON, allowing control characters in its strings. Raises ValueError."""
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
        value = _number_from_text(value.strip().replace("\u2212", "-"))
    if isinstance(value, bool) or not isinstance(value, int | float) or not abs(value) <= MAX_INTEGER:
        return None
    return int(value) if value == int(value) else value


def _number_from_text(word: str) -> float | None:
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


def mapping(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def streak(value: object) -> Json | None:
    if not isinstance(value, dict):
        return None
    return {"type": text(value.get("type")), "count": number(value.get("count")) or 0}


def moment(value: object) -> datetime | None:
    """A time from ISO 8601, taken as UTC if it names no zone, or from Unix seconds or milliseconds."""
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
    """A time to show: text stays as it was written, and a number becomes ISO 8601."""
    if isinstance(value, str):
        return text(value)
    found = moment(value)
    return found.strftime("%Y-%m-%dT%H:%M:%SZ") if found else None
