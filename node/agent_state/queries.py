"""The five questions, and the shape that their answers share."""

from dataclasses import dataclass

from agent_comm.crypto.encoding import Json, dumps
from agent_comm.node import validation
from agent_comm.node.errors import InvalidInput, quote

FORGE = "get_forge_state"
LEARNINGS = "get_recent_learnings"
TICKS = "get_tick_history"
HYPOTHESES = "get_hypothesis_status"
PULSE = "get_bitcoin_pulse"

PATH_CHARACTERS = 1024


@dataclass(frozen=True, slots=True)
class Source:
    file: str
    error: str
    entries: str | None = None
    """The key of the answer's list, if it has one."""
    usual: int = 0
    most: int = 0


SOURCES = {
    FORGE: Source("forge-state.json", "forge_state_unreadable"),
    LEARNINGS: Source("activity.json", "activity_log_unreadable", "learnings", 10, 100),
    TICKS: Source("data/tick-log.jsonl", "tick_log_unreadable", "ticks", 20, 200),
    HYPOTHESES: Source("research/depth-of-identity-hypotheses.md", "hypothesis_file_unreadable", "hypotheses"),
    PULSE: Source("pulse.json", "pulse_unavailable"),
}


class Unreadable(Exception):
    """A source gave no answer. That is a result, not a failure of the tool: see `Query.envelope`."""

    def __init__(self, cause: str, message: str, *, code: str | None = None) -> None:
        super().__init__(message)
        self.cause = cause
        self.code = code


def damaged(name: str, why: str, *, code: str | None = None) -> Unreadable:
    return Unreadable("damaged", f"{name} is damaged: {why}. Mend it, or let the agent write it anew.", code=code)


@dataclass(frozen=True, slots=True)
class Query:
    tool: str
    n: int
    path: str
    root: str

    @classmethod
    def of(cls, tool: str, n: float | None = None, path: str | None = None, root: str | None = None) -> "Query":
        if tool not in SOURCES:
            raise InvalidInput(f"There is no state tool {quote(tool)}. Upgrade agent-comm.", code="unknown_tool")
        source = SOURCES[tool]
        n = validation.integer(min(n or source.usual, source.most), "n")
        return cls(tool, n, _path(path, "path") if tool == HYPOTHESES else "", _path(root, "repoRoot"))

    @property
    def source(self) -> Source:
        return SOURCES[self.tool]

    @property
    def file(self) -> str:
        return self.path or self.source.file

    def envelope(self, trouble: Unreadable, now: float, source: str | None = None) -> Json:
        return {
            "error": trouble.code or self.source.error,
            "message": str(trouble),
            "cause": trouble.cause,
            **({self.source.entries: []} if self.source.entries else {}),
            "observed_at": validation.iso(now),
            "source": source or self.file,
        }

    def keep(self, result: Json, count: int) -> Json:
        """With only the newest entries, or of hypotheses the first."""
        key = self.source.entries
        if key is None:
            return result
        kept = result[key][max(len(result[key]) - count, 0) :] if self.tool == TICKS else result[key][:count]
        return result | {key: kept} | ({"count": len(kept)} if "count" in result else {})

    def fit(self, result: Json, characters: int) -> Json:
        """Long texts give way first, and entries only after that."""
        if len(dumps(result)) <= characters:
            return result
        for longest in (4000, 1000, 400, 200, 100):
            cut: Json = _shortened(result, longest) | {"truncated": True}
            if len(dumps(cut)) <= characters:
                return cut
        key = self.source.entries or "action_score_summary"
        while (size := len(dumps(cut))) > characters and isinstance(cut.get(key), list | dict) and cut[key]:
            count = len(cut[key]) * characters // size
            cut = (
                self.keep(cut, count)
                if self.source.entries
                else cut | {key: dict(list(dict(cut[key]).items())[:count])}
            )
        return cut


def _path(given: str | None, what: str) -> str:
    """The asker's system may not be the owner's, so both kinds of slash separate."""
    text = validation.text(given or "", what).strip().strip('"')
    return text and validation.label(text, what, PATH_CHARACTERS).replace("\\", "/")


def _shortened(result: Json, longest: int) -> Json:
    def short(value: object) -> object:
        if isinstance(value, dict):
            return _shortened(value, longest)
        if isinstance(value, list):
            return [short(entry) for entry in value]
        return value[: longest - 1] + "…" if isinstance(value, str) and len(value) > longest else value

    return {key: short(value) for key, value in result.items()}
