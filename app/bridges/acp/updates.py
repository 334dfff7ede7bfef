"""One turn's updates, gathered into its answer, its steps and the tool calls that ask for permission."""

import re
from dataclasses import replace

from acp import schema

from agent_comm.bridges.acp.turns import Diff, ToolCall
from agent_comm.bridges.target import Unretryable
from agent_comm.crypto.encoding import Json

MAX_OPEN_CALLS = 256
MAX_OPEN_CALL_CHARACTERS = 32 * 1024 * 1024

# Gemini CLI tells a change of mode as if its model had said this.
_MODE_UPDATE = re.compile(r"\[MODE_UPDATE\] \w+")

_CallUpdate = schema.ToolCallStart | schema.ToolCallProgress | schema.ToolCallUpdate


class Updates:
    def __init__(self, name: str, max_bytes: int) -> None:
        self._name, self._max_bytes = name, max_bytes
        # An adapter that gives the model's messages ids gives its own warnings none, so the two are kept apart.
        self._with_id, self._without_id = _LastWords(), _LastWords()
        self._calls: dict[str, tuple[ToolCall, int]] = {}
        self._has_failed = False

    @property
    def answer(self) -> str:
        said, other = self._with_id.text(), self._without_id.text()
        if said and other and self._with_id.is_narration and not self._without_id.is_narration:
            # The model never came back from its work. Codex's adapter says why in this way, and reports success.
            return f"{said}\n\n{other}"
        return said or other

    @property
    def failure(self) -> str | None:
        """What the adapter said of an error, if the turn ended in one although its reply reports success."""
        return self._without_id.text() if self._has_failed else None

    def take(self, update: object) -> str:
        """Takes in an update, and returns the step that it begins, if any."""
        match update:
            case schema.SessionInfoUpdate(field_meta={"codex": {"threadStatus": {"type": status}}}):
                self._has_failed = status == "systemError"
            case schema.AgentMessageChunk(message_id=None) if _MODE_UPDATE.fullmatch(_text(update.content)):
                pass
            case schema.AgentMessageChunk() if not _is_of_subagent(update.field_meta):
                words = self._with_id if update.message_id else self._without_id
                words.add(_text(update.content), update.message_id)
                if len(self._with_id.data) + len(self._without_id.data) > self._max_bytes:
                    limit = f"{self._max_bytes:,} bytes (limits.message_bytes)"
                    raise Unretryable(f"{self._name} wrote an answer of more than {limit}, and was stopped.")
            case schema.ToolCallStart() | schema.ToolCallProgress():
                is_new = isinstance(update, schema.ToolCallStart)
                if is_new and not _is_of_subagent(update.field_meta):
                    self._work_goes_on()
                call = self.call(update)
                if update.status in ("completed", "failed"):
                    self._calls.pop(update.tool_call_id, None)
                    return call.title if is_new else ""
                return call.title if update.title or update.status == "in_progress" else ""
            case schema.AgentPlanUpdate():
                self._work_goes_on()
                return next((entry.content for entry in update.entries if entry.status == "in_progress"), "")
        return ""

    def call(self, update: _CallUpdate) -> ToolCall:
        """The tool call as it stands after this update, which carries only the fields that changed."""
        before, _ = self._calls.pop(update.tool_call_id, (ToolCall(), 0))
        call = _merged(before, update)
        self._calls[update.tool_call_id] = call, len(update.tool_call_id) + len(repr(call))
        while len(self._calls) > MAX_OPEN_CALLS or sum(n for _, n in self._calls.values()) > MAX_OPEN_CALL_CHARACTERS:
            del self._calls[next(iter(self._calls))]
        return call

    def _work_goes_on(self) -> None:
        self._with_id.is_narration = self._without_id.is_narration = True


class _LastWords:
    """What the agent has said since it last did something. Until it says more, what it said before that stands."""

    def __init__(self) -> None:
        self.data = bytearray()
        self.is_narration = False
        self._message_id: str | None = None

    def add(self, text: str, message_id: str | None) -> None:
        goes_on = message_id is not None and message_id == self._message_id
        if self.is_narration and not goes_on:
            if not text.strip():
                return
            self.data.clear()
        elif self.data and message_id != self._message_id:
            self.data += b"\n\n"
        self.is_narration, self._message_id = False, message_id
        self.data += text.encode(errors="surrogatepass")

    def text(self) -> str:
        # An agent written in JavaScript can cut a character in two between chunks. UTF-16 joins the halves.
        halves = self.data.decode(errors="surrogatepass").encode("utf-16-le", "surrogatepass")
        return halves.decode("utf-16-le", "replace").lstrip("\r\n").rstrip()


def _is_of_subagent(meta: Json | None) -> bool:
    """Claude's adapter reports what a subagent says and does in its parent's session."""
    claude = (meta or {}).get("claudeCode")
    return isinstance(claude, dict) and bool(claude.get("parentToolUseId"))


def _text(block: object) -> str:
    match block:
        case schema.TextContentBlock():
            return block.text
        case schema.ResourceContentBlock():
            return block.uri
        case schema.EmbeddedResourceContentBlock(resource=schema.TextResourceContents() as resource):
            return resource.text
    return "[Content that is not text was left out.]"


def _merged(call: ToolCall, update: _CallUpdate) -> ToolCall:
    call = replace(call, kind=update.kind or call.kind, title=update.title or call.title)
    if update.field_meta:
        call = replace(call, meta=merged_meta(call.meta, update.field_meta))
    if (given := update.raw_input) is not None:
        call = replace(call, raw_input=given if isinstance(given, dict) else {"input": given})
    if update.locations is not None:
        call = replace(call, paths=tuple(location.path for location in update.locations))
    if update.content is not None:
        edits = (part for part in update.content if isinstance(part, schema.FileEditToolCallContent))
        texts = (_text(part.content) for part in update.content if isinstance(part, schema.ContentToolCallContent))
        diffs = tuple(Diff(edit.path, edit.old_text, edit.new_text) for edit in edits)
        call = replace(call, diffs=diffs, text="\n".join(texts))
    return call


def merged_meta(old: Json, new: Json) -> Json:
    """Each vendor has an object of its own in `_meta`, of which an update may repeat only a part."""
    both = {key for key in new if isinstance(old.get(key), dict) and isinstance(new[key], dict)}
    return old | new | {key: old[key] | new[key] for key in both}
