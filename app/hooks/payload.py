"""The JSON that a client gives a hook, in the same terms for every client. Hooks load this, so it imports little."""

import json
import os
import re

from agent_comm.node import files

# Gemini CLI runs a subagent inside a call of this tool, and does not mark the subagent's own calls.
GEMINI_SUBAGENT_TOOL = "invoke_agent"


def checked_thread(value: object) -> str:
    """A client's id for a conversation, or empty if it is not fit to stand on a command line."""
    return value if isinstance(value, str) and re.fullmatch(r"\w[\w.-]{0,127}", value, re.ASCII) else ""


def _fields(given: bytes) -> dict[str, object]:
    """The object in a hook's input, whatever a shell on its way has made of the rest.

    PowerShell pipes in the console's code page, which turns a byte-order mark into "?" or letters and spoils any other
    character beyond ASCII. The keys that decide what a hook does are ASCII.
    """
    text = files.decode(given, "replace")
    start = re.match(r'[^{\["]*(?={)', text)
    try:
        return dict(json.JSONDecoder(strict=False).raw_decode(text, start.end())[0]) if start else {}
    except (ValueError, RecursionError):
        return {}


class Payload:
    """A hook's input. Input that makes no sense counts as empty, since it must not stop a wake."""

    def __init__(self, given: bytes) -> None:
        self.data = given
        self._fields = _fields(given)
        self.thread = checked_thread(self.text("conversation_id") or self.text("session_id") or self.text("sessionId"))
        self.is_from_subagent = bool(self.text("agent_id") or self.text("agentId"))
        self.ends_subagent = self.text("tool_name") == GEMINI_SUBAGENT_TOOL
        # Whether the turn that ends had been made to go on by a hook
        self.follows_wake = self._fields.get("stop_hook_active") is True

    def text(self, key: str) -> str:
        value = self._fields.get(key)
        return value if isinstance(value, str) and "\0" not in value else ""

    @property
    def tool_input(self) -> dict[str, object] | None:
        given = self._fields.get("tool_input")
        return given if isinstance(given, dict) else None

    @property
    def folders(self) -> list[str]:
        """The folders in which the window may be open, the likeliest first."""
        roots = self._fields.get("workspace_roots")
        paths = [*(roots if isinstance(roots, list) else []), self.text("cwd"), "."]
        return [path for path in paths if path and isinstance(path, str) and "\0" not in path]

    def is_borrowed(self, client: str) -> bool:
        """Whether another program ran this client's hook.

        Editors read Claude Code's hooks, and VS Code and Copilot CLI each other's.
        """
        if client == "claude-code":
            return "cursor_version" in self._fields or "timestamp" in self._fields
        if client == "vscode":
            return os.environ.get("COPILOT_CLI") == "1"
        return client == "copilot" and "hook_event_name" in self._fields and "sessionId" not in self._fields
