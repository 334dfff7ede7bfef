"""Reading the file of tasks that `map` is given: one task a line, as text or as JSON."""

import contextlib
import json
import re
import sys
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from agent_comm.node import files
from agent_comm.node.errors import InvalidInput, LimitExceeded, quote

MAX_MIB = 64

_JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")


def read(path: str, is_json: bool | None, max_tasks: int) -> dict[int, object]:
    """The tasks by their line numbers. Unless `is_json` says, the file's name or first line shows JSON Lines."""
    name = "Standard input" if path == "-" else f"The file {quote(path)}"
    lines = dict(islice(_lines(_text(path, name)), max_tasks + 1))
    if len(lines) > max_tasks:
        raise LimitExceeded(f"{name} has more than {max_tasks:,} tasks.", "inbox_messages", "Map a part at a time")
    for number in (number for number, line in lines.items() if "\0" in line):
        raise InvalidInput(f"Line {number} has a NUL byte. Save the tasks as text, in one encoding. Nothing was sent.")
    if is_json is None:
        suffix, first = Path(path).suffix.lower(), next(iter(lines.values()), "")
        if suffix == ".json" and first.startswith(("[", "{")) and not isinstance(_parsed(first), dict):
            raise InvalidInput(f"{name} is one JSON value. Put each task on a line, as with: jq -c '.[]'")
        is_json = suffix in _JSON_LINES_SUFFIXES or _has_body(_parsed(first))
    return {number: _from_json(number, line) if is_json else line for number, line in lines.items()}


def _lines(text: str) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, with their numbers. A list of all could take twenty times the file's size."""
    number = 1
    for match in re.finditer(r"([^\r\n]+)|\r+\n?|\n+", text):
        piece = match[0]
        if not match[1]:
            number += 1 if piece.endswith("\r\n") else len(piece)
        elif line := piece.lstrip("\ufeff").strip():
            yield number, line


def _text(path: str, name: str) -> str:
    with contextlib.nullcontext(sys.stdin.buffer) if path == "-" else Path(path).expanduser().open("rb") as file:
        data = file.read((MAX_MIB << 20) + 1)
    if len(data) > MAX_MIB << 20:
        raise InvalidInput(f"{name} is more than {MAX_MIB} MiB. Map a part at a time.")
    try:
        return files.decode(data)
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise InvalidInput(f"{name} is not UTF-8 or UTF-16 text (line {line}). Save it as UTF-8.") from None


def _parsed(line: str) -> object:
    with contextlib.suppress(ValueError, RecursionError):
        return json.loads(line)
    return None


def _has_body(value: object) -> bool:
    return isinstance(value, dict) and "body" in value


def _from_json(number: int, line: str) -> object:
    """A string is the body, and an object with `body` has its options too. Any other value goes as it is written."""
    try:
        value = json.loads(line)
    except (ValueError, RecursionError) as error:
        cause = f"{error.msg} at column {error.colno}" if isinstance(error, json.JSONDecodeError) else "too large"
        remedy = "Mend it, or add --lines to send each line as it is."
        raise InvalidInput(f"Line {number} is not JSON ({cause}). {remedy} Nothing was sent.") from None
    return value if isinstance(value, str) or _has_body(value) else line
