"""Durations and times as people type them. Each comes out as a length of time, so that no clock's reading travels.

`what` names the value in an error. A time without an offset is in this device's time zone.
"""

import math
import re
from datetime import UTC, date, datetime, time, timedelta, timezone

from agent_comm.node import validation
from agent_comm.node.errors import InvalidInput, quote

UNIT_SECONDS = {
    "ms": 0.001,
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86400),
    **dict.fromkeys(("w", "week", "weeks"), 7 * 86400),
}

_DURATIONS = "a duration such as 90s, 10m, 2h or 7d"
_TIMES = 'a time such as 17:30, 5pm, "tomorrow 9:00" or "2030-01-31 09:00"'

_DURATION_PART = r"(\d{1,20}(?:\.\d{1,20})?|\.\d{1,20}) ?([a-z]+) ?"
_DAY = r"today|tomorrow|\d{4}-\d\d?-\d\d?"
_TIME = rf"""(?ax) (?: (?P<day>{_DAY}) (?: t | ,?\ (?:at\ )? ) )?
    (?P<hour>\d\d?) (?: :(?P<minute>\d\d) (?: :(?P<second>\d\d) (?P<fraction>\.\d+)? )? )?
    \ ? (?: (?P<half>[ap]) \.?m\.? )?
    \ ? (?P<zone> z | utc | gmt | (?:utc|gmt)? [+-] (?: \d\d? (?::[0-5]\d)? | \d\d[0-5]\d ) )?"""


def duration(text: str, what: str = "The duration", unit: str | None = None) -> float:
    """Text such as 90s, 10 min or 1h30m, as a number of `unit` or else of seconds. The range is not checked.

    A bare number is in `unit`. Without one it is refused.
    """
    if (seconds := _duration_seconds(text)) is not None:
        return seconds / UNIT_SECONDS[unit or "seconds"]
    try:
        number = float(text)
    except ValueError:
        expected = f"a number of {unit} or {_DURATIONS}" if unit else _DURATIONS
        raise InvalidInput(f"{what} must be {expected}, not {quote(text)}.") from None
    if unit is None:
        raise InvalidInput(f"{what} {quote(text)} has no unit. Write {_DURATIONS}.")
    return number


def in_unit_of(value: object, name: str) -> object:
    """Text such as 10m as a number, in the unit with which a name such as `ttl_hours` ends. Else the value itself."""
    unit = name.rpartition("_")[2]
    return duration(value, name, unit) if isinstance(value, str) and unit in UNIT_SECONDS else value


def seconds_until(text: str, now: float, what: str = "The time") -> float:
    """The seconds from `now` to a time such as 17:30, tomorrow 5pm or one in ISO 8601. It must be ahead, and clear."""
    return _seconds_until(text, now, what, _TIMES)


def seconds_ahead(value: object, now: float, what: str) -> float:
    """The seconds from `now` to a duration's end or to a time, given as text. A program may give them as a number."""
    if not isinstance(value, str):
        return validation.positive(value, f"{what} in seconds")
    seconds = _duration_seconds(_plain(value).removeprefix("in "))
    if seconds is None:
        seconds = _seconds_until(value, now, what, f"{_DURATIONS}, or {_TIMES}")
    return validation.positive(seconds, f"{what} in seconds")


def span(seconds: float) -> str:
    """A length of time in its two largest units, such as 1h30m, in a form that `duration` reads."""
    rest = math.ceil(abs(seconds))
    parts: list[str] = []
    for unit in "dhms":
        count, rest = divmod(rest, int(UNIT_SECONDS[unit]))
        if count or parts:
            parts.append(f"{count}{unit}" if count else "")
    return "".join(parts[:2]) or "0s"


def _plain(text: str) -> str:
    """Text in lower case, with single plain spaces. Copied times often hold a no-break space."""
    return " ".join(text.lower().split())


def _duration_seconds(text: str) -> float | None:
    written = _plain(text)
    parts = re.findall(_DURATION_PART, written) if re.fullmatch(f"(?:{_DURATION_PART})+", written) else []
    if not parts or any(name not in UNIT_SECONDS for _, name in parts):
        return None
    return sum(float(count) * UNIT_SECONDS[name] for count, name in parts)


def _seconds_until(text: str, now: float, what: str, expected: str) -> float:
    written, named = _plain(text), f"{what} {quote(text)}"
    # The day may also come last, as in "9:00 tomorrow".
    found = re.fullmatch(_TIME, re.sub(r"^(.+) (today|tomorrow)$", r"\2 \1", written))
    if not found or not (found["minute"] or found["half"]):
        raise InvalidInput(f"{named} {_why_unclear(written)}. Write {expected}.")
    try:
        moment = _moment(found, now)
        earlier, later = (moment.replace(fold=fold).timestamp() for fold in (0, 1))
    except (ValueError, OverflowError, OSError) as error:
        raise InvalidInput(f"{named} does not exist: {error}. Write {expected}.") from None
    # The two folds differ only around a change of the clocks, and are in reverse order in the hour that it skips.
    if earlier > later:
        raise InvalidInput(f"{named} does not exist here: the clocks skip it. Write an earlier or a later time.")
    if earlier < later:
        both = (datetime.fromtimestamp(each, UTC).astimezone().isoformat() for each in (earlier, later))
        raise InvalidInput(f"{named} comes twice here, as the clocks go back. Write {' or '.join(both)}.")
    if earlier <= now:
        remedy = "Write a later time" if found["day"] else f'For the next day, write "tomorrow {written}"'
        raise InvalidInput(
            f"{named} is past: it is {datetime.fromtimestamp(now, moment.tzinfo):%Y-%m-%d %H:%M} now. {remedy}."
        )
    return validation.positive(earlier - now, f"{what}, in seconds from now,")


def _why_unclear(written: str) -> str:
    if re.fullmatch(_DAY, written):
        return "has no time of day"
    if re.fullmatch(r"\d+([.,]\d+)?", written):
        return "is a bare number, which could be a time of day or a duration in any unit"
    if re.match(r"\d\d?(/\d\d?|[.-]\d\d?[.-])", written):
        return "could have the day or the month first"
    if re.fullmatch(r".*(:\d\d|[ap]m) (?![ap]m)[a-z]{2,4}t", written):
        return "names its time zone by letters, which several zones share; an offset such as +02:00 is clear"
    return "was not understood"


def _moment(found: re.Match[str], now: float) -> datetime:
    """The time that `_TIME` matched, which is naive if it has no offset. Raises ValueError if there is no such time."""
    hour, minute, second = (int(found[name] or 0) for name in ("hour", "minute", "second"))
    if found["half"]:
        if not 1 <= hour <= 12:
            raise ValueError("with am or pm, the hour must be in 1..12")
        hour = hour % 12 + 12 * (found["half"] == "p")
    zone = _zone(found["zone"]) if found["zone"] else None
    if found["day"] in (None, "today", "tomorrow"):
        day = datetime.fromtimestamp(now, zone).date() + timedelta(days=found["day"] == "tomorrow")
    else:
        day = date(*map(int, found["day"].split("-")))
    return datetime.combine(day, time(hour, minute, second), zone) + timedelta(seconds=float(found["fraction"] or 0))


def _zone(written: str) -> timezone:
    if not (offset := re.search(r"([+-])(\d\d??):?(\d\d)?$", written)):
        return UTC
    sign, hours, minutes = offset.groups("0")
    if int(hours) > 23:
        raise ValueError("an offset must be less than 24 hours")
    return timezone(timedelta(hours=int(sign + hours), minutes=int(sign + minutes)))
