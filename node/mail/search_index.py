"""What makes a search quick: FTS5 indexes of which messages hold which three characters in a row.

The index is derived and only ever narrows a search, so any of it may be deleted at any time. It is a folder of parts
beside the spool. Each part covers a range of messages and is never changed: it needs no lock and no migration, and
text leaves the index when the file goes. Sending and receiving never touch it.
"""

import bisect
import contextlib
import json
import os
import re
import sqlite3
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from agent_comm.node import files, names
from agent_comm.node.spool.database import Row, Snapshot, Spool, Transaction

END = 2**63 - 1

# A part's size in characters, with _PER_MESSAGE added for each message. Less than MIN_PART is faster read than indexed.
MIN_PART = 1_000_000
MAX_PART = 8_000_000
_PER_MESSAGE = 500
# Any few of a text's words, and of their trigrams, narrow it enough.
_MAX_CLUES = 8
_MAX_TRIGRAMS = 24
_RESTORED_TEXTS = "revivals"
# Part of each file's name. It changes with what a part holds.
_FORMAT = 2
_ACCENTS = re.compile("[\u0300-\u036f]")
_ESCAPES = re.compile(r'(?:\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})+')
_NAME = re.compile(r"(\w+)\.(\d+)\.(\d+)\.db")
_KEPT = "FROM messages WHERE seq > ? AND seq <= ? AND NOT cleaned"
_TEXT = "SELECT seq, origin, sender, subject, body, payload_data"
_LISTED = f"{_TEXT} FROM messages WHERE seq IN (SELECT value FROM json_each(?)) AND NOT cleaned ORDER BY seq DESC"
_AT_ONCE = 64
_STRETCH = 2000
# It counts deliveries and not messages, since their index is far smaller than the mail.
_START_OF_STRETCH = "SELECT message FROM deliveries WHERE message > ? AND message <= ? ORDER BY 1 DESC LIMIT 1 OFFSET ?"


@dataclass(frozen=True, slots=True)
class Part:
    """The messages whose `seq` is above `after` and at most `last`. Without a file they are not indexed."""

    after: int
    last: int
    file: Path | None = None


class Clue(NamedTuple):
    """A message may match if it holds all these plain words, is from one of these agents, or is among these `seq`s."""

    words: Sequence[str]
    senders: Iterable[str]
    seqs: set[int]


def plain(text: str) -> str:
    """The text without letter case, Unicode form or accents."""
    if text.isascii():
        return text.lower()
    return unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFD", names.fold(text))))


def texts_of(row: Row) -> tuple[str, str, str]:
    """Body, payload and subject. The payload is stored as JSON, and its strings count as they were written."""
    payload = _ESCAPES.sub(lambda found: json.loads(f'"{found[0]}"'), row["payload_data"] or "")
    return row["body"] or "", payload, row["subject"] or ""


def text_of(row: Row) -> str:
    return "\n".join(texts_of(row)).replace("\0", " ")


def _read(spool: Spool, part: Part, *, newest_first: bool) -> Iterator[Row]:
    """The messages of a part, read in short snapshots so that a long search holds up no checkpoint."""
    after, last = part.after, part.last
    query = f"{_TEXT} {_KEPT} ORDER BY seq {'DESC' if newest_first else 'ASC'} LIMIT {_AT_ONCE}"
    while True:
        with spool.read() as db:
            rows = db.rows(query, after, last)
        if not rows:
            return
        yield from rows
        after, last = (after, rows[-1]["seq"] - 1) if newest_first else (rows[-1]["seq"], last)


def narrowed(spool: Spool, part: Part, clues: Sequence[Clue]) -> Iterator[Row]:
    """All the messages of a part that may match every clue, newest first."""
    # One query for most clues, since a common word alone would list most of the part.
    groups = [[clue for clue in clues if not clue.seqs], *([clue] for clue in clues if clue.seqs)]
    found = [seqs.union(*(c.seqs for c in group)) for group in groups if (seqs := _candidates(part, group)) is not None]
    if not found:
        yield from _read(spool, part, newest_first=True)
        return
    listed = sorted((seq for seq in set.intersection(*found) if seq <= part.last), reverse=True)
    for start in range(0, len(listed), _AT_ONCE):
        with spool.read() as db:
            rows = db.rows(_LISTED, str(listed[start : start + _AT_ONCE]))
        yield from rows


def parts(spool: Spool) -> list[Part]:
    """The parts that together cover all mail, oldest first. A file that belongs to no part is removed."""
    with spool.read() as db:
        generation = _generation(db)
    found, reached = [], 0
    for made_in, part in sorted(_files(spool), key=lambda entry: entry[1].after):
        # Two searches at once may index the same mail.
        if made_in != generation or part.after < reached:
            _drop(part)
            continue
        found += [Part(reached, part.after), part] if part.after > reached else [part]
        reached = part.last
    return [*found, Part(reached, END)]


def newest_first(spool: Spool, last: int) -> Iterator[Part]:
    """The parts up to the `seq` `last`. Unindexed mail comes in small ones, so that a search pays for what it reads."""
    for part in reversed(parts(spool)):
        end = min(part.last, last)
        while end > part.after:
            with spool.read() as db:
                start = None if part.file else db.value(_START_OF_STRETCH, part.after, end, _STRETCH)
            after = part.after if start is None else start - 1
            yield Part(after, end, part.file)
            end = after


def _candidates(part: Part, clues: Sequence[Clue]) -> set[int] | None:
    """The `seq`s of a part's messages whose text or sender may match every clue. None if the index cannot tell."""
    query = " AND ".join([*filter(None, map(_query, clues))][:_MAX_CLUES])
    if part.file is None or not query:
        return None
    try:
        with contextlib.closing(sqlite3.connect(files.sqlite_uri(part.file, "mode=ro&immutable=1"), uri=True)) as index:
            found = index.execute(
                "SELECT seq FROM mail JOIN seqs ON seqs.rowid = mail.rowid WHERE mail MATCH ?", [query]
            )
            return {row[0] for row in found}
    except sqlite3.DatabaseError:
        _drop(part)
        return None


def _query(clue: Clue) -> str | None:
    """A clue in FTS5's syntax, or None if its words are too short to look up."""
    ways = [_trigrams(clue.words), *(_trigrams([_marked(sender)]) for sender in clue.senders)]
    return f"({' OR '.join(f'({way})' for way in ways)})" if ways[0] else None


def _trigrams(words: Sequence[str]) -> str:
    found = sorted({word[start : start + 3] for word in words for start in range(len(word) - 2)})
    return " ".join('"' + trigram.replace('"', '""') + '"' for trigram in found[:_MAX_TRIGRAMS])


def _marked(sender: str) -> str:
    """A sender's name as it is indexed. The marks set it apart from text, and make even one letter a trigram."""
    return f"\x02{sender}\x03"


def extend(spool: Spool, go_on: Callable[[], bool]) -> None:
    """Adds one part, and more while `go_on`. Without room on the disk, or without FTS5, searches are only slower."""
    with contextlib.suppress(OSError, sqlite3.OperationalError):
        for gap in reversed(parts(spool)):
            after = gap.after
            while gap.file is None and after < gap.last and (reached := _add(spool, Part(after, gap.last))):
                if not go_on():
                    return
                after = reached


def forget(spool: Spool, seqs: Sequence[int]) -> None:
    """Drops the parts that cover these messages, whose text has left the spool. The `seqs` are in order."""
    for _, part in _files(spool):
        if bisect.bisect(seqs, part.after) < bisect.bisect(seqs, part.last):
            _drop(part)


def note_restored_text(tx: Transaction) -> None:
    """Outdates the whole index, because a cleaned message has got its text back and no part has it."""
    tx.set_meta(_RESTORED_TEXTS, str(int(tx.meta(_RESTORED_TEXTS) or 0) + 1))


def _add(spool: Spool, gap: Part) -> int | None:
    """Indexes the start of a gap, and returns how far."""
    with spool.read() as db:
        generation = _generation(db)
    texts: dict[int, str] = {}
    size, last = 0, gap.last
    for row in _read(spool, gap, newest_first=False):
        texts[row["seq"]] = text = plain(text_of(row)) + _marked(row["sender"])
        size += len(text) + _PER_MESSAGE
        if size >= MAX_PART:
            last = row["seq"]
            break
    if last == END:
        if size < MIN_PART:
            return None
        last = max(texts)
    folder = _folder(spool)
    folder.mkdir(mode=0o700, exist_ok=True)
    file = folder / f"{generation}.{gap.after}.{last}.db"
    files.replace(file, _built(texts, folder))
    # A clean-up that came in between found no file to remove.
    with spool.read() as db:
        if db.value(f"SELECT count(*) {_KEPT}", gap.after, last) != len(texts):
            file.unlink()
    return last


def _built(texts: dict[int, str], folder: Path) -> bytes:
    """The bytes of a part's file. They pass through `folder`, since Python has `serialize` only from SQLite 3.36 on."""
    with contextlib.closing(sqlite3.connect(":memory:")) as index:
        # Messages are numbered from 0, since FTS5 stores the distance between rowids and a `seq` leaps.
        index.executescript(
            """CREATE TABLE seqs (rowid INTEGER PRIMARY KEY, seq INTEGER);
            CREATE VIRTUAL TABLE mail USING fts5(
                text, content = '', detail = none, columnsize = 0, tokenize = 'trigram case_sensitive 1');
            INSERT INTO mail (mail, rank) VALUES ('hashsize', 67108864);"""
        )
        with index:
            index.executemany("INSERT INTO seqs VALUES (?, ?)", enumerate(texts))
            index.executemany("INSERT INTO mail (rowid, text) VALUES (?, ?)", enumerate(texts.values()))
        scratch = folder / f".{os.urandom(6).hex()}.tmp"
        try:
            with contextlib.closing(sqlite3.connect(scratch)) as copy:
                copy.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")
                index.backup(copy)
            return scratch.read_bytes()
        finally:
            scratch.unlink(missing_ok=True)


def _generation(db: Snapshot) -> str:
    """A label that changes when the index is outdated: after a restore, or when cleaned text comes back."""
    return f"{_FORMAT}_{db.meta('epoch')}_{db.meta(_RESTORED_TEXTS)}"


def _folder(spool: Spool) -> Path:
    return spool.home.beside_spool("-search")


def _files(spool: Spool) -> list[tuple[str, Part]]:
    """The parts on disk, each with its generation. A half-written file has none, so it is removed."""
    folder = _folder(spool)
    try:
        listed = os.listdir(folder)
    except OSError:
        return []
    matches = ((_NAME.fullmatch(name), folder / name) for name in listed)
    return [(m[1], Part(int(m[2]), int(m[3]), file)) if m else ("", Part(0, END, file)) for m, file in matches]


def _drop(part: Part) -> None:
    if part.file is not None:
        with contextlib.suppress(OSError):
            part.file.unlink()
