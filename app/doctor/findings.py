"""What a check reports."""

from dataclasses import dataclass
from typing import Literal

Level = Literal["ok", "note", "warning", "failure"]


@dataclass(frozen=True)
class Finding:
    level: Level
    code: str
    message: str
    remedy: str | None = None


def ok(message: str) -> Finding:
    return Finding("ok", "ok", message)


def note(code: str, message: str, remedy: str) -> Finding:
    return Finding("note", code, message, remedy)


def warning(code: str, message: str, remedy: str) -> Finding:
    return Finding("warning", code, message, remedy)


def failure(code: str, message: str, remedy: str) -> Finding:
    return Finding("failure", code, message, remedy)


def explained(level: Level, code: str, text: str) -> Finding:
    """From the text of one of our errors, whose last sentence is its remedy."""
    cause, _, remedy = text.rpartition(". ")
    return Finding(level, code, f"{cause}." if cause else text, remedy)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def span(seconds: float) -> str:
    for noun, length in (("day", 86400), ("hour", 3600), ("minute", 60)):
        if seconds >= length:
            return count(int(seconds // length), noun)
    return count(max(int(seconds), 0), "second")
