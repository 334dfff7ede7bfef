"""The tick log: its last entries, and how many it has.

The entries are read from the end. Counting takes one pass, so the spool remembers how far the count got, and later
calls count only what was appended.
"""

import contextlib
import os
import sqlite3
from collections import deque
from dataclasses import dataclass, replace
from typing import Any, BinaryIO

from agent_comm.crypto.encoding import Json
from agent_comm.node.agent_state import parsing
from agent_comm.node.agent_state.folder import Folder, Stamp, changing, settle
from agent_comm.node.agent_state.parsing import Lines
from agent_comm.node.agent_state.queries import damaged
from agent_comm.node.errors import AgentCommError
from agent_comm.node.spool.database import Spool

# Counting this much again is cheaper than a write to the spool.
_WORTH_KEEPING_BYTES = 128 * 1024
_MAX_TALLIES = 64
_USUAL_LINE_BYTES = 512
# Besides spaces: the byte-order mark of a piece that was appended, and the end-of-file mark of DOS tools
_PADDING = " \t\ufeff\x1a"
_BROKEN = object()


@dataclass(frozen=True, slots=True)
class _Tally:
    offset: int
    ticks: int = 0
    skipped: int = 0

    def plus(self, entries: list[Any]) -> "_Tally":
        ticks = sum(isinstance(entry, dict) for entry in entries)
        return _Tally(self.offset, self.ticks + ticks, self.skipped + len(entries) - ticks)


def read(spool: Spool, folder: Folder, name: str, n: int) -> Json:
    for _ in range(2):
        with folder.open(name) as file:
            stamp = settle(file, name, may_grow=True)
            lines, identity = Lines(file, stamp.size), _identity(file)
            before = lines.fingerprint(stamp.size)
            known = _recall(spool, identity, lines, stamp)
            whole, total = _count(lines, known)
            ticks = _last(lines, min(n, total.ticks))
            if total.skipped and not total.ticks and _BROKEN in _entries(next(lines.blocks(lines.start), ("",))[0]):
                raise damaged(name, "none of its lines is a JSON object")
            after = Stamp.of(file)
            if after != stamp and (after.size <= stamp.size or lines.fingerprint(stamp.size) != before):
                continue
            if whole.offset - known.offset >= _WORTH_KEEPING_BYTES:
                _remember(spool, identity, whole, lines.fingerprint(whole.offset), stamp)
        return {
            "ticks": ticks,
            "count": len(ticks),
            "requested": n,
            "total_in_log": total.ticks,
            "skipped": total.skipped,
        }
    raise changing(name)


def _entries(text: str) -> list[Any]:
    entries = []
    # Zeros are what a crash leaves in a file, and what PowerShell's >> adds to one that began as UTF-8.
    for line in text.replace("\0", "").split("\n"):
        if line := line.strip(_PADDING):
            try:
                entries.append(parsing.parse(line))
            except ValueError:
                entries.append(_BROKEN)
    return entries


def _count(lines: Lines, tally: _Tally) -> tuple[_Tally, _Tally]:
    """Up to the last line's end, and with an unfinished line too unless that is still half written."""
    with contextlib.closing(sqlite3.connect(":memory:")) as checker:
        for text, end in lines.blocks(tally.offset):
            if end is None:
                return tally, tally.plus([entry for entry in _entries(text) if entry is not _BROKEN])
            if count := _plain_ticks(checker, text):
                tally = _Tally(end, tally.ticks + count, tally.skipped)
            else:
                tally = replace(tally.plus(_entries(text)), offset=end)
    return tally, tally


def _plain_ticks(checker: sqlite3.Connection, text: str) -> int:
    """How many lines there are if each is an object, else 0. SQLite checks JSON without building it, so faster."""
    text = text.strip("\n")
    count = text.count("\n") + 1
    if not text.startswith("{") or text.count("}\n{") != count - 1:
        return 0
    array = "[" + text.replace("\n", ",") + "]"
    (length,) = checker.execute("SELECT CASE WHEN json_valid(?1) THEN json_array_length(?1) END", (array,)).fetchone()
    return count if length == count else 0


def _last(lines: Lines, n: int) -> list[Json]:
    span = (n + 1) * _USUAL_LINE_BYTES
    while True:
        offset = max(lines.size - span, lines.start)
        ticks: deque[Json] = deque(maxlen=n)
        for number, (text, _) in enumerate(lines.blocks(offset)):
            begun_earlier = number == 0 and offset > lines.start
            entries = _entries(text.partition("\n")[2] if begun_earlier else text)
            ticks.extend(map(_tick, [entry for entry in entries if isinstance(entry, dict)][-n:]))
        if len(ticks) == n or offset == lines.start:
            return list(ticks)
        span *= 4


def _tick(entry: Json) -> Json:
    hour = parsing.number(entry.get("hour_utc"))
    if hour is None and (moment := parsing.moment(entry.get("ts"))):
        hour = moment.hour
    return {
        "ts": parsing.timestamp(entry.get("ts")),
        "tick": parsing.number(entry.get("tick")),
        "action": parsing.text(entry.get("action")),
        "score": parsing.number(entry.get("score")),
        "held": parsing.flag(entry.get("held")),
        "hour_utc": hour,
        "streak": parsing.streak(entry.get("streak")),
        "learning": parsing.text(entry.get("learning")) or "",
    }


def _identity(file: BinaryIO) -> str:
    facts = os.fstat(file.fileno())
    return f"{facts.st_dev}:{facts.st_ino}"


def _recall(spool: Spool, identity: str, lines: Lines, stamp: Stamp) -> _Tally:
    """The count so far, if nothing but appending has happened since."""
    with spool.read() as db:
        row = db.row("SELECT * FROM state_tallies WHERE file = ?", identity)
    if row is not None:
        untouched = (stamp.size, str(stamp.modified_ns)) == (row["size"], row["modified_ns"])
        if (untouched or stamp.size > row["size"]) and lines.fingerprint(row["counted"]) == row["fingerprint"]:
            return _Tally(row["counted"], row["ticks"], row["skipped"])
    return _Tally(lines.start)


def _remember(spool: Spool, identity: str, tally: _Tally, fingerprint: bytes, stamp: Stamp) -> None:
    # The answer is right without it.
    with contextlib.suppress(AgentCommError), spool.write() as tx:
        tx.execute(
            "INSERT OR REPLACE INTO state_tallies VALUES (?, ?, ?, ?, ?, ?, ?)",
            *(identity, stamp.size, str(stamp.modified_ns), tally.offset, fingerprint, tally.ticks, tally.skipped),
        )
        tx.execute("DELETE FROM state_tallies WHERE rowid <= (SELECT max(rowid) FROM state_tallies) - ?", _MAX_TALLIES)
