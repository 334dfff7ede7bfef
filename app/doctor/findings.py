"""What a check reports."""

from dataclasses import dataclass
from functools import partial
from typing import Literal

Level = Literal["ok", "note", "warning", "failure"]


@dataclass(frozen=True)
class Finding:
    level: Level
    code: str
    message: str
    remedy: str | None


def ok(message: str) -> Finding:
    return Finding("ok", "ok", message, None)


# Each takes a code, a message and a remedy.
note = partial(Finding, "note")
warning = partial(Finding, "warning")
failure = partial(Finding, "failure")


def explained(level: Level, code: str, text: str) -> Finding:
    """A finding from the text of one of our errors, whose last sentence is its remedy."""
    cause, _, remedy = text.rpartition(". ")
    return Finding(level, code, f"{cause}." if cause else text, remedy)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def duration(seconds: float) -> str:
    for noun, length in (("day", 86400), ("hour", 3600), ("minute", 60)):
        if seconds >= length:
            return count(int(seconds // length), noun)
    return count(max(int(seconds), 0), "second")


def first_few(names: list[str], limit: int) -> str:
    rest = len(names) - limit
    return ", ".join(names[:limit]) + (f" and {rest:,} more" if rest > 0 else "")
