"""Checking values as people and models give them, in the same way for every interface. `what` names the value."""

import json
import math
import re
import time
from functools import lru_cache

from agent_comm.crypto.encoding import MAX_INTEGER, Json, dumps, is_unicode, levels
from agent_comm.node.errors import InvalidInput, LimitExceeded, quote

# Far enough to mean "never", near enough that every date stays printable.
MAX_SECONDS = 100 * 366 * 86400.0

_CUT_WHOLE = "Cut text only between whole characters."
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f]")


def text(value: object, what: str) -> str:
    if not isinstance(value, str):
        cause = "is missing. It must be text" if value is None else f"must be text, not {type(value).__name__}"
        raise InvalidInput(f"{what} {cause}.")
    if not (value.isascii() or is_unicode(value)):
        raise InvalidInput(f"{what} is not valid Unicode text{_why_not_unicode(value)}")
    return value


def _why_not_unicode(value: str) -> str:
    # Python gives each byte of an argument that it cannot decode as a low surrogate. A high one comes only from a pair.
    if half := re.search("[\ud800-\udbff]", value):
        return f": {quote(half[0])} is half an emoji, or of another pair of surrogates. {_CUT_WHOLE}"
    return ". Convert it to UTF-8, or use base64 for binary data."


def not_decodable(error: UnicodeDecodeError, what: str, remedy: str) -> InvalidInput:
    """The error for bytes that are no text. `remedy` is for those in another encoding."""
    if error.reason in ("unexpected end of data", "truncated data") and error.end - error.start > 1:
        return InvalidInput(f"{what} ends in the middle of a character, such as an emoji. {_CUT_WHOLE}")
    return InvalidInput(f"{what} is not UTF-8 or UTF-16 text (byte {error.start}). {remedy}")


def content(value: object, what: str) -> str:
    """Text that is meant to be read, such as a body. A number or a truth value stands for its JSON text."""
    return json.dumps(value) if isinstance(value, int | float) else text(value, what)


def label(value: object, what: str, maximum: int = 256) -> str:
    """One short line, without the spaces around it."""
    line = text(value, what).strip()
    if not 0 < len(line) <= maximum or (not line.isprintable() and _CONTROL.search(line)):
        raise InvalidInput(f"{what} must be one line of 1 to {maximum} characters, not {quote(line)}.")
    return line


def flag(value: object, what: str) -> bool:
    word = str(value).strip().lower()
    if word not in ("true", "false", "yes", "no", "1", "0"):
        raise InvalidInput(f"{what} must be true or false, not {quote(value)}.")
    return word in ("true", "yes", "1")


def number(value: object, what: str, *, minimum: float = 0, maximum: float = MAX_SECONDS) -> float:
    if (type(value) is float or type(value) is int) and minimum <= value <= maximum and abs(value) <= MAX_INTEGER:
        return float(value)
    try:
        result = float(value) if isinstance(value, int | float | str) and not isinstance(value, bool) else math.nan
    except (ValueError, OverflowError):
        result = math.nan
    if not math.isfinite(result):
        raise InvalidInput(f"{what} must be a number such as 2 or 0.5, not {quote(value)}.")
    if result < minimum:
        raise InvalidInput(f"{what} must be at least {minimum:g}, not {result:g}.")
    if result > maximum:
        raise InvalidInput(f"{what} must be at most {maximum:.0f}, not {result:g}.")
    return result


def positive(value: object, what: str, *, maximum: float = MAX_SECONDS) -> float:
    result = number(value, what, minimum=-math.inf, maximum=maximum)
    if result <= 0:
        raise InvalidInput(f"{what} must be above 0, not {result:g}.")
    return result


def integer(value: object, what: str, *, minimum: int = 0, maximum: int = MAX_INTEGER) -> int:
    result = number(value, what, minimum=minimum, maximum=maximum)
    if not result.is_integer():
        raise InvalidInput(f"{what} must be a whole number, not {result:g}.")
    return int(result)


def choice(value: object, what: str, choices: tuple[str, ...]) -> str:
    word = text(value, what).strip().lower().replace("-", "_").replace(" ", "_")
    if word not in choices:
        raise InvalidInput(f"{what} cannot be {quote(value)}. Use one of: {', '.join(choices)}.")
    return word


def json_object(value: object, what: str, depth: int) -> tuple[Json, str]:
    """A JSON object, given as one or as its text, and its compact text."""
    too_deep = LimitExceeded(f"{what} is nested more than {depth} deep.", "json_depth", "Flatten it")
    if isinstance(value, str):
        try:
            value = json.loads(value.lstrip("\ufeff"))
        except RecursionError:
            raise too_deep from None
        except ValueError as error:
            raise InvalidInput(f'{what} is not valid JSON: {error}. Write it like {{"key": "value"}}.') from None
    if not isinstance(value, dict):
        raise InvalidInput(f'{what} must be a JSON object such as {{"key": "value"}}, not {type(value).__name__}.')
    for number, level in enumerate(levels(value), 1):
        if number > depth:
            raise too_deep
        if any(isinstance(part, dict) and not all(isinstance(key, str) for key in part) for part in level):
            raise InvalidInput(f"{what} has a key that is not text. JSON keys are text.")
    try:
        return value, text(dumps(value), what)
    except (TypeError, ValueError) as error:
        raise InvalidInput(f"{what} holds something that JSON cannot: {error}.") from None


@lru_cache(maxsize=1)
def iso(seconds: float) -> str:
    """Unix seconds as an ISO 8601 time in UTC."""
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(min(max(seconds, 0), 253402300799)))


def wait_seconds(value: object) -> float:
    return number(value, "The wait in seconds")
