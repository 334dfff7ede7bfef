"""The state queries, and the shape that their results share."""

from itertools import islice
from typing import Any, NamedTuple

from agent_comm.crypto.encoding import Json, dumps
from agent_comm.node import names, validation
from agent_comm.node.agent_state import values
from agent_comm.node.errors import InvalidInput, quote

FORGE = "get_forge_state"
LEARNINGS = "get_recent_learnings"
TICKS = "get_tick_history"
HYPOTHESES = "get_hypothesis_status"
PULSE = "get_bitcoin_pulse"
FILE = "get_state_file"

# Of an answer between nodes. At four bytes each, it still fits the 1 MiB of a batch.
MAX_CHARACTERS = 250_000
MAX_PATH_CHARACTERS = 1024


class StateFile(NamedTuple):
    file: str
    error: str  # the code of its error result
    entries: str | None = None  # the key of the result's list, if it has one
    default_n: int = 0
    max_n: int = 0
    depth: int = 8  # how deep its result may be nested


SOURCES = {
    FORGE: StateFile("forge-state.json", "forge_state_unreadable"),
    LEARNINGS: StateFile("activity.json", "activity_log_unreadable", "learnings", 10, 100),
    TICKS: StateFile("data/tick-log.jsonl", "tick_log_unreadable", "ticks", 20, 200),
    HYPOTHESES: StateFile("research/depth-of-identity-hypotheses.md", "hypothesis_file_unreadable", "hypotheses"),
    PULSE: StateFile("pulse.json", "pulse_unavailable"),
}
# FILE reads whichever file its owner has given a name, and without a name lists those.
NAMED_FILE = StateFile("", "state_file_unreadable", "lines", 50, 1000, depth=32)
_FILE_LIST = StateFile("share", "state_file_unreadable", "files")
# The keys under which a result holds a value of any shape
_FREE_KEYS = ("value", "pulse")


class Unreadable(Exception):
    """A source gave no answer. The tool does not fail, but returns `Query.error_result`."""

    def __init__(self, cause: str, message: str, *, code: str | None = None) -> None:
        super().__init__(message)
        self.cause = cause
        self.code = code


def damaged(name: str, why: str, *, code: str | None = None) -> Unreadable:
    return Unreadable("damaged", f"{name} is damaged: {why}. Mend it, or let the agent write it anew.", code=code)


class Query(NamedTuple):
    tool: str
    n: int
    path: str
    root: str
    name: str = ""

    @classmethod
    def of_file(cls, name: str | None = None, n: float | None = None) -> "Query":
        """A query for the file that is shared under a name, or without one for the list of those."""
        if not validation.text(name or "", "name").strip():
            return cls(FILE, 0, "", "")
        n = validation.integer(min(n or NAMED_FILE.default_n, NAMED_FILE.max_n), "n")
        return cls(FILE, n, "", "", file_name(name))

    @classmethod
    def of(cls, tool: str, n: float | None = None, path: str | None = None, root: str | None = None) -> "Query":
        """A query for one of the five files that every shared folder may have."""
        if tool not in SOURCES:
            raise InvalidInput(f"There is no state tool {quote(tool)}. Upgrade agent-comm.", code="unknown_tool")
        source = SOURCES[tool]
        n = validation.integer(min(n or source.default_n, source.max_n), "n")
        return cls(tool, n, _path(path, "path") if tool == HYPOTHESES else "", _path(root, "repoRoot"))

    @property
    def source(self) -> StateFile:
        return SOURCES.get(self.tool) or (NAMED_FILE if self.name else _FILE_LIST)

    @property
    def file(self) -> str:
        return self.name or self.path or self.source.file

    def error_result(self, failure: Unreadable, now: float, source: str | None = None) -> Json:
        error = {"error": failure.code or self.source.error, "message": str(failure), "cause": failure.cause}
        entries: Json = {self.source.entries: []} if self.source.entries else {}
        return error | entries | {"observed_at": validation.iso(now), "source": source or self.file}

    def keep(self, result: Json, count: int) -> Json:
        """A result with only its newest `count` entries, or its first `count` hypotheses."""
        if (key := self.source.entries) is None or key not in result:
            return result
        kept = (
            result[key][max(len(result[key]) - count, 0) :] if self.tool == TICKS or self.name else result[key][:count]
        )
        return result | {key: kept} | ({"count": len(kept)} if "count" in result else {})

    def fit(self, result: Json, characters: int) -> Json:
        """Cuts a result to a size, first by shortening long texts and only then by dropping entries."""
        if len(dumps(result)) <= characters:
            return result
        if key := next((key for key in _FREE_KEYS if key in result), None):
            rest = result | {key: None, "truncated": True}
            return rest | {key: values.fitted(result[key], characters - len(dumps(rest)), self.source.depth - 1).value}
        for limit in (4000, 1000, 400, 200, 100):
            cut: Json = _shortened(result, limit) | {"truncated": True}
            if len(dumps(cut)) <= characters:
                return cut
        key = self.source.entries or "action_score_summary"
        while (size := len(dumps(cut))) > characters and isinstance(cut.get(key), list | dict) and cut[key]:
            count = len(cut[key]) * characters // size
            cut = self.keep(cut, count) if self.source.entries else cut | {key: dict(islice(cut[key].items(), count))}
        return cut


def file_name(given: object) -> str:
    """The name of a shared file, in the form in which it is compared."""
    if isinstance(given, str) and ("/" in given or "\\" in given):
        cause = f"{quote(given)} is a path, and a shared file is read by the name that its owner gave it."
        raise InvalidInput(f"{cause} Ask for the list of files to see the names.", code="invalid_name")
    return names.canonical(given, "A shared file's name")


def _path(given: str | None, what: str) -> str:
    """Checks a path. Both kinds of slash separate, since the asker's system may not be the owner's."""
    text = validation.text(given or "", what).strip().strip('"')
    return text and validation.label(text, what, MAX_PATH_CHARACTERS).replace("\\", "/")


def _shortened(value: Any, limit: int) -> Any:
    """A JSON value with each of its texts cut to `limit` characters."""
    if isinstance(value, dict):
        return {key: _shortened(inner, limit) for key, inner in value.items()}
    if isinstance(value, list):
        return [_shortened(inner, limit) for inner in value]
    return value[: limit - 1] + "…" if isinstance(value, str) and len(value) > limit else value
