"""What a turn of a coding agent reports and asks, in plain types that need no import of the SDK."""

from dataclasses import dataclass, field
from typing import Protocol

from agent_comm.crypto.encoding import Json


@dataclass(frozen=True, slots=True)
class Diff:
    path: str
    old: str | None
    """None for a new file."""
    new: str


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A permission request, merged with the earlier updates of the same call. All of it is the agent's word."""

    kind: str = "other"
    """One of read, edit, delete, move, search, execute, think, fetch, switch_mode and other."""
    title: str = ""
    raw_input: Json = field(default_factory=dict)
    """The tool's arguments. Those that are not an object are under `input`."""
    diffs: tuple[Diff, ...] = ()
    paths: tuple[str, ...] = ()
    """The locations that the call names."""
    meta: Json = field(default_factory=dict)
    text: str = ""
    """The call's text content."""


@dataclass(frozen=True, slots=True)
class Answer:
    text: str
    stop_reason: str
    """One of end_turn, cancelled, max_tokens, max_turn_requests and refusal."""


class Observer(Protocol):
    def step(self, text: str) -> None:
        """Takes one short line: the tool call or plan entry now under way."""

    async def permit(self, call: ToolCall) -> bool:
        """Decides on this call alone. Is cancelled when the turn is."""
