"""A log of any size, with an entry on each line: its last entries, and how many it has.

The entries are read from the end. Counting takes one pass, so the spool remembers how far the count got, and later
calls count only what was appended.
"""

import contextlib
import hashlib
import os
import re
import sqlite3
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO, Generic, NamedTuple, TypeVar

from agent_comm.crypto.encoding import Json
from agent_comm.node import files
from agent_comm.node.agent_state import parsing, store
from agent_comm.node.agent_state.folder import QUIET_SECONDS, FileVersion, Folder, changing, wait_for_writer
from agent_comm.node.agent_state.queries import damaged
from agent_comm.node.errors import AgentCommError
from agent_comm.node.settings import MIB
from agent_comm.node.spool.database import Spool

T = TypeVar("T")

# Counting this much again is cheaper than a write to the spool.
_WORTH_KEEPING_BYTES = 128 * 1024
_MAX_SAVED_COUNTS = 64
_TYPICAL_LINE_BYTES = 512
_MAX_LINE_BYTES = MIB
_BLOCK_BYTES = 128 * 1024
_FINGERPRINT_BYTES = 4096
# Besides spaces: the byte-order mark of a piece that was appended, and the end-of-file mark of DOS tools
_PADDING = " \t\ufeff\x1a"
# What stands for a line that is not JSON, and for the text of one that is too long
_BROKEN = object()
_TOO_LONG = "(a line that is too long)"
# A zero alone may be a crash's. Beside other control codes, it is a binary file's.
_BINARY = re.compile(r"\0[\x01-\x06]|[\x01-\x06]\0")


def _json_lines(text: str) -> list[Any]:
    entries = []
    # Zeros are what a crash leaves in a file, and what PowerShell's >> adds to one that began as UTF-8.
    for line in text.replace("\0", "").split("\n"):
        if line := line.strip(_PADDING):
            try:
                entries.append(parsing.parse(line))
            except ValueError:
                entries.append(_BROKEN)
    return entries


def _text_lines(text: str) -> list[str]:
    *lines, unfinished = (line.strip("\ufeff\x1a") for line in text.replace("\0", "").split("\n"))
    return [*lines, unfinished] if unfinished else lines


class Format(NamedTuple):
    parse: Callable[[str], list[Any]]
    is_entry: Callable[[Any], bool]
    expected: str
    tally: str
    """Sets its saved counts apart, since one file may be read in two formats."""


OBJECTS = Format(_json_lines, lambda parsed: isinstance(parsed, dict), "a JSON object", "")
VALUES = Format(_json_lines, lambda parsed: parsed is not _BROKEN, "JSON", ":values")
TEXT = Format(_text_lines, lambda _: True, "text", ":text")


class Tail(NamedTuple, Generic[T]):
    entries: list[T]
    total: int
    skipped: int
    version: FileVersion

    def counts(self, requested: int) -> Json:
        return {"count": len(self.entries), "requested": requested, "total_in_log": self.total, "skipped": self.skipped}


class _Count(NamedTuple):
    offset: int  # how far the file has been counted
    entries: int = 0
    skipped: int = 0

    def plus(self, parsed: list[Any], format: Format) -> "_Count":
        entries = sum(map(format.is_entry, parsed))
        return _Count(self.offset, self.entries + entries, self.skipped + len(parsed) - entries)


class _Lines:
    """The lines of a file, as far as one version of it goes. Any of CR, LF and CRLF ends a line."""

    def __init__(self, file: BinaryIO, version: FileVersion) -> None:
        self._file = file
        self.size = version.size
        # While a log grows, its unfinished line may be half of a text or a number.
        self._is_growing = version.changed_within(QUIET_SECONDS)
        self._encoding, self.start = files.encoding_of(self._read(0, 4))
        self._ends = ["\n".encode(self._encoding), "\r".encode(self._encoding)]
        self._unit = len(self._ends[0])

    def _read(self, offset: int, count: int) -> bytes:
        self._file.seek(offset)
        return self._file.read(max(min(count, self.size - offset), 0))

    def fingerprint(self, offset: int) -> bytes:
        """A hash of the file's start and of what lies just before `offset`. Appending leaves it the same."""
        count = min(_FINGERPRINT_BYTES, offset)
        return hashlib.sha256(self._read(0, count) + self._read(offset - count, count)).digest()

    def blocks(self, offset: int) -> Iterator[tuple[str, int | None]]:
        """Runs of whole lines, each with the offset of its end; then any unfinished line, with None."""
        offset -= (offset - self.start) % self._unit
        held, overlong = b"", False
        while data := self._read(offset, _BLOCK_BYTES):
            line_feed, carriage_return = self._ends
            # Parted between two blocks, CRLF would end two lines.
            if data.endswith(carriage_return) and self._read(offset + len(data), self._unit) == line_feed:
                data += line_feed
            offset += len(data)
            cut = self._last_end(data)
            if not cut:
                overlong = overlong or len(held) + len(data) > _MAX_LINE_BYTES
                held = b"" if overlong else held + data
                continue
            text = parsing.decode(held + data[:cut], self._encoding).replace("\r\n", "\n").replace("\r", "\n")
            yield _TOO_LONG + text[text.find("\n") :] if overlong else text, offset - len(data) + cut
            held, overlong = data[cut:], False
        if (held or overlong) and not self._is_growing:
            yield _TOO_LONG if overlong else parsing.decode(held, self._encoding), None

    def first_block(self) -> str:
        return next(self.blocks(self.start), ("",))[0]

    def _last_end(self, data: bytes) -> int:
        """The offset after the last line end, or 0. In UTF-16, its bytes can also be halves of two other characters."""
        found = 0
        for end in self._ends:
            at = data.rfind(end, found)
            while at > 0 and at % self._unit:
                at = data.rfind(end, found, at + self._unit - 1)
            if at >= 0:
                found = at + self._unit
        return found


def tail(spool: Spool, folder: Folder, name: str, n: int, format: Format, shape: Callable[[Any], T]) -> Tail[T]:
    """The last `n` entries, each through `shape`, and the totals. A file that is rewritten meanwhile is read again."""
    for _ in range(2):
        with folder.open(name) as file:
            version = wait_for_writer(file, name, may_grow=True)
            # `program > file` begins so, and text does not show whether more is to come.
            if format is TEXT and version.is_just_emptied:
                raise changing(name)
            lines, facts = _Lines(file, version), os.fstat(file.fileno())
            identity = f"{facts.st_dev}:{facts.st_ino}{format.tally}"
            before = lines.fingerprint(version.size)
            if format is TEXT and _BINARY.search(lines.first_block()):
                raise damaged(name, "it is not text")
            known = _saved_count(spool, identity, lines, version)
            whole, total = _count(lines, known, format)
            entries = _last(lines, min(n, total.entries), format, shape)
            if total.skipped and not total.entries and _BROKEN in format.parse(lines.first_block()):
                raise damaged(name, f"none of its lines is {format.expected}")
            after = FileVersion.of(file)
            if after != version and (after.size <= version.size or lines.fingerprint(version.size) != before):
                continue
            if whole.offset - known.offset >= _WORTH_KEEPING_BYTES:
                _save_count(spool, identity, whole, lines.fingerprint(whole.offset), version)
        return Tail(entries, total.entries, total.skipped, version)
    raise changing(name)


def _count(lines: _Lines, count: _Count, format: Format) -> tuple[_Count, _Count]:
    """Counts on from `count`: up to the last line end, and again with a last line that is whole but for its end."""
    with contextlib.closing(sqlite3.connect(":memory:")) as checker:
        for text, end in lines.blocks(count.offset):
            if end is None:
                return count, count.plus([entry for entry in format.parse(text) if entry is not _BROKEN], format)
            if found := text.count("\n") if format is TEXT else _plain_objects(checker, text):
                count = _Count(end, count.entries + found, count.skipped)
            else:
                count = count.plus(format.parse(text), format)._replace(offset=end)
    return count, count


def _plain_objects(checker: sqlite3.Connection, text: str) -> int:
    """How many lines there are if each is an object, else 0. SQLite checks JSON without building it, so faster."""
    text = text.strip("\n")
    count = text.count("\n") + 1
    if not text.startswith("{") or text.count("}\n{") != count - 1:
        return 0
    array = "[" + text.replace("\n", ",") + "]"
    (length,) = checker.execute(store.JSON_ARRAY_LENGTH, (array,)).fetchone()
    return count if length == count else 0


def _last(lines: _Lines, n: int, format: Format, shape: Callable[[Any], T]) -> list[T]:
    span = (n + 1) * _TYPICAL_LINE_BYTES
    while True:
        offset = max(lines.size - span, lines.start)
        found: deque[T] = deque(maxlen=n)
        for number, (text, _) in enumerate(lines.blocks(offset)):
            begun_earlier = number == 0 and offset > lines.start
            parsed = format.parse(text.partition("\n")[2] if begun_earlier else text)
            found.extend(map(shape, [*filter(format.is_entry, parsed)][-n:]))
        if len(found) == n or offset == lines.start:
            return list(found)
        span *= 4


def _saved_count(spool: Spool, identity: str, lines: _Lines, version: FileVersion) -> _Count:
    """The saved count of a file if it has only been appended to since, else a count of nothing."""
    with spool.read() as db:
        row = db.row(store.TICK_COUNT, identity)
    if row is not None:
        untouched = (version.size, str(version.modified_ns)) == (row["size"], row["modified_ns"])
        if (untouched or version.size > row["size"]) and lines.fingerprint(row["counted"]) == row["fingerprint"]:
            return _Count(row["counted"], row["ticks"], row["skipped"])
    return _Count(lines.start)


def _save_count(spool: Spool, identity: str, count: _Count, fingerprint: bytes, version: FileVersion) -> None:
    # A failure to save only costs a new count.
    with contextlib.suppress(AgentCommError), spool.write() as tx:
        file = identity, version.size, str(version.modified_ns)
        tx.execute(store.SET_TICK_COUNT, *file, count.offset, fingerprint, count.entries, count.skipped)
        tx.execute(store.DROP_OLD_TICK_COUNTS, _MAX_SAVED_COUNTS)
