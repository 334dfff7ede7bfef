"""The files that an owner shares by name, in any shape: JSON, JSON Lines or text."""

import contextlib
from pathlib import PurePosixPath

from agent_comm.crypto.encoding import Json
from agent_comm.node.agent_state import logs, queries, values
from agent_comm.node.agent_state.folder import FileVersion, Folder, Outside
from agent_comm.node.agent_state.queries import Unreadable
from agent_comm.node.spool.database import Spool

JSON = "json"
JSON_LINES = "jsonl"
TEXT = "text"

_FORMATS = {".json": JSON, ".jsonl": JSON_LINES, ".ndjson": JSON_LINES}
# A line stands two levels down in its result.
_DEPTH = queries.NAMED_FILE.depth - 2
_MAX_LINE_CHARACTERS = 20_000


def format_of(path: str) -> str:
    return _FORMATS.get(PurePosixPath(path).suffix.lower(), TEXT)


def listing(folder: Folder) -> Json:
    """Each shared file. One that cannot be opened has no size or time."""
    found = []
    for name, path in folder.named.items():
        facts: Json = {"size": None, "written_at": None}
        with contextlib.suppress(Unreadable, Outside), folder.open(path) as file:
            version = FileVersion.of(file)
            facts = {"size": version.size, "written_at": version.written_at}
        found.append({"name": name, "format": format_of(path), **facts})
    return {"files": found, "count": len(found)}


def read(spool: Spool, folder: Folder, path: str, n: int) -> Json:
    """A JSON file's value, or the last `n` lines of any other file."""
    if (format := format_of(path)) == JSON:
        document, version = folder.json(path)
        value, is_cut = values.fitted(document, queries.MAX_CHARACTERS, _DEPTH)
        found: Json = {"value": value}
    else:
        tail = logs.tail(spool, folder, path, n, logs.TEXT if format == TEXT else logs.VALUES, _line)
        version, is_cut = tail.version, any(line.is_cut for line in tail.entries)
        found = {"lines": [line.value for line in tail.entries], **tail.counts(n)}
    return {"format": format, **found, "written_at": version.written_at} | ({"truncated": True} if is_cut else {})


def _line(entry: object) -> values.Fitted:
    return values.fitted(entry, _MAX_LINE_CHARACTERS, _DEPTH)
