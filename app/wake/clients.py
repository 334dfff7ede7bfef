"""The MCP clients that we know, and how each is told to go on with a turn. Hooks load this, so it imports little."""

from agent_comm.node import names
from agent_comm.node.errors import InvalidInput, quote

AUTO = "auto"

# Our name for each, and how the name that it gives an MCP server begins
_INTRODUCTIONS = {
    "claude-code": "claude-code",
    "claude-desktop": "claude-ai",
    "codex": "codex-mcp-client",
    "gemini": "gemini-cli",
    "cursor": "cursor",
    "vscode": "visual studio code",
}
CLIENTS = tuple(_INTRODUCTIONS)
_OTHER_SPELLINGS = {"gemini-cli": "gemini", "vs-code": "vscode"}

EVENTS = {
    "claude-code": ("stop", "idle"),
    "codex": ("stop", "idle", "start"),
    "gemini": ("stop",),
    "cursor": ("stop",),
    "vscode": ("stop",),
}


def named(text: str) -> str:
    word = names.fold(text).replace("_", "-").replace(" ", "-")
    word = _OTHER_SPELLINGS.get(word, word)
    if word not in CLIENTS:
        raise InvalidInput(
            f"There is no client {quote(text)}. Use one of: {', '.join(CLIENTS)}.", code="unknown_client"
        )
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
