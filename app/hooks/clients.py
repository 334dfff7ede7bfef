"""The MCP clients that we know, their hooks, and what a hook prints for each. Hooks load this, so it imports little."""

from agent_comm.node import names
from agent_comm.node.errors import InvalidInput, quote

AUTO = "auto"

# Our name for each client, and the start of the name with which it introduces itself to an MCP server
_INTRODUCTIONS = {
    "claude-code": "claude-code",
    "claude-desktop": "claude-ai",
    "codex": "codex-mcp-client",
    "gemini": "gemini-cli",
    "opencode": "opencode",
    "copilot": "copilot-cli",
    "cursor": "cursor",
    "vscode": "visual studio code",
}
CLIENTS = tuple(_INTRODUCTIONS)
_ALIASES = {"gemini-cli": "gemini", "vs-code": "vscode", "open-code": "opencode", "copilot-cli": "copilot"}
# The chats of one window share its server, and so its name.
EDITORS = ("cursor", "vscode")

# These run the `start` hook only when the first prompt is there.
LATE_STARTERS = ("codex", "opencode", "copilot")

_OF_EVERY_TURN = ("start", "prompt", "tool", "stop")
# `permission` only notes a prompt. `ask` may also wait for the person, so it is installed with a long timeout.
EVENTS = {
    "claude-code": (*_OF_EVERY_TURN, "permission", "ask", "error", "idle"),
    "codex": (*_OF_EVERY_TURN, "permission", "ask", "interrupt", "idle"),
    "gemini": (*_OF_EVERY_TURN, "permission", "compact", "subagent-start"),
    "opencode": (*_OF_EVERY_TURN, "permission", "unblock", "compact", "error", "interrupt", "idle"),
    "copilot": (*_OF_EVERY_TURN, "permission", "compact", "error", "interrupt", "idle"),
    "cursor": _OF_EVERY_TURN,
    "vscode": (*_OF_EVERY_TURN, "subagent-start", "subagent-stop"),
}
ASKING = tuple(client for client, events in EVENTS.items() if "ask" in events)


def named(text: str) -> str:
    word = names.fold(text).replace("_", "-").replace(" ", "-")
    word = _ALIASES.get(word, word)
    if word not in CLIENTS:
        remedy = f"Use one of: {', '.join(CLIENTS)}."
        raise InvalidInput(f"There is no client {quote(text)}. {remedy}", code="unknown_client")
    return word


def introduced_as(name: str) -> str | None:
    return next((client for client, start in _INTRODUCTIONS.items() if names.fold(name).startswith(start)), None)


def is_auto(agent: str | None) -> bool:
    return agent is not None and names.fold(agent) == AUTO


def continuation(client: str, text: str) -> dict[str, object]:
    """What a hook prints at the end of a turn to make the agent go on."""
    if client == "cursor":
        return {"followup_message": text}
    if client == "vscode":
        return {"hookSpecificOutput": {"hookEventName": "Stop", "decision": "block", "reason": text}}
    return {"decision": "deny" if client == "gemini" else "block", "reason": text}


def context(client: str, event: str, text: str) -> dict[str, object]:
    """What a `start`, `prompt` or `tool` hook prints to show the model a text."""
    if client == "cursor":
        return {"additional_context": text}
    if client in ("copilot", "opencode"):
        return {"additionalContext": text}
    prompt = "BeforeAgent" if client == "gemini" else "UserPromptSubmit"
    tool = {"gemini": "AfterTool", "claude-code": "PostToolBatch"}.get(client, "PostToolUse")
    name = {"start": "SessionStart", "prompt": prompt, "tool": tool}[event]
    return {"hookSpecificOutput": {"hookEventName": name, "additionalContext": text}}
