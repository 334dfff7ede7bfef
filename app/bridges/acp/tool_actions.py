"""What a coding agent's tool call is, and the action that shows it to a person.

A model chooses a call's arguments, and through them its title. The agent's program sets its kind, paths and `meta`.
So what a call is never follows from its title.
"""

import difflib
import functools

from agent_comm.bridges.acp.turns import Diff, ToolCall
from agent_comm.hooks import tool_calls
from agent_comm.install import config_files, launch
from agent_comm.node.person import actions
from agent_comm.node.person.actions import Action, Part, TooLarge

SERVER = config_files.SERVER

_CHANGING = ("edit", "delete", "move")
_SUMMARIES = {
    "read": "read a file",
    "edit": "change files",
    "delete": "delete files",
    "move": "move files",
    "search": "search",
    "execute": "run a command",
    "fetch": "fetch from the web",
    "switch_mode": "change its mode",
}
# Gemini CLI asks so for each file of a prompt, and gives the path nowhere else.
_GEMINI_ATTACHMENT = "The Agent needs access to read an attached file outside your workspace: "
# Some agents send a whole file before and after an edit. Comparing takes up to the square of this many steps.
_MAX_COMPARED_LINES = 5_000
_CONTEXT_LINES = 3


@functools.cache
def approved_tools() -> tuple[str, ...]:
    """Our own tools that need nobody's permission."""
    return tuple(launch.approvable())


def is_approved(call: ToolCall) -> bool:
    server, tool = _mcp_tool(call) or ("", "")
    return server == SERVER and tool in approved_tools()


def paths_read(call: ToolCall) -> tuple[str, ...]:
    """The paths of a call that only reads, and otherwise none."""
    if call.kind == "read" and not call.paths and call.text.startswith(_GEMINI_ATTACHMENT):
        return (call.text.removeprefix(_GEMINI_ATTACHMENT),)
    is_reading = call.kind in ("read", "search") and not call.diffs
    return call.paths if (is_reading or _is_folder_access(call)) and _is_file_tool(call) else ()


def paths_changed(call: ToolCall) -> tuple[str, ...]:
    """The paths of a call that only changes files, and otherwise none."""
    return _paths(call) if call.kind in _CHANGING and _is_file_tool(call) else ()


def summary(call: ToolCall) -> str:
    """Our words for the kind of call, such as "run a command"."""
    if _is_folder_access(call):
        return "use a path outside its folder"
    if _mcp_tool(call):
        return "use a tool"
    return "run a command" if "command" in call.raw_input else _SUMMARIES.get(call.kind, "use a tool")


def action(call: ToolCall, folder: str) -> Action:
    """Shows all that the agent has told of the call. Raises TooLarge."""
    given = call.raw_input
    if name := _claude_tool(call):
        return tool_calls.action(name, given, folder)
    if mcp := _mcp_tool(call):
        arguments = given.get("arguments") if call.meta.get("is_mcp_tool_call") else None
        if isinstance(arguments, dict):
            return tool_calls.action(": ".join(mcp), arguments, folder)
    elif isinstance(given.get("command"), str) and not call.diffs:
        return tool_calls.action("Bash", {k: v for k, v in given.items() if (k, v) != ("cwd", folder)}, folder)
    elif call.kind == "execute" and call.title and not given and not call.diffs:
        # Gemini CLI gives the command as the title, and the folder in which it runs as the text.
        details = [Part("Details", call.text)] if call.text else []
        return Action(call.kind, summary(call), (Part("Command", call.title, "sh"), *details), folder)
    return Action(": ".join(mcp or [call.kind]), summary(call), tuple(_parts(call, folder)), folder)


def _parts(call: ToolCall, folder: str) -> list[Part]:
    parts = [Part("Tool", ": ".join(mcp))] if (mcp := _mcp_tool(call)) else []
    if call.title and not call.diffs:
        parts.append(Part("Call", call.title))
    changed = {diff.path for diff in call.diffs}
    for path in dict.fromkeys(path for path in call.paths if path not in changed):
        parts += tool_calls.file_parts(path, folder)
    for diff in call.diffs:
        parts += [*tool_calls.file_parts(diff.path, folder), _change(diff)]
    # OpenCode gives an edit a second time, as these arguments.
    repeated = ("filepath", "diff") if call.diffs else ()
    if given := {name: value for name, value in call.raw_input.items() if name not in repeated}:
        parts.append(actions.arguments("Arguments", given))
    if call.text:
        parts.append(Part("Details", call.text, is_prose=True))
    if not (call.raw_input or call.diffs or call.paths):
        parts.append(Part("Caution", "The agent has told no more than this. The call may have other arguments."))
    return _numbered(parts)


def _numbered(parts: list[Part]) -> list[Part]:
    """Gives a label that comes again a number, since programs read an action's parts by label."""
    seen: dict[str, int] = {}
    found = []
    for part in parts:
        count = seen[part.label] = seen.get(part.label, 0) + 1
        found.append(part if count == 1 else Part(f"{part.label} {count}", part.text, part.language, part.is_prose))
    return found


def _change(diff: Diff) -> Part:
    """Every changed line of a file, with a few lines around it."""
    if diff.old is None:
        return Part("New content", diff.new, is_prose=True)
    old, new = (text.split("\n") if text else [] for text in (diff.old, diff.new))
    head = max(_alike(old, new) - _CONTEXT_LINES, 0)
    tail = max(_alike(old[head:][::-1], new[head:][::-1]) - _CONTEXT_LINES, 0)
    old, new = old[head : len(old) - tail], new[head : len(new) - tail]
    if max(len(old), len(new)) > _MAX_COMPARED_LINES:
        raise TooLarge
    lines = []
    for group in difflib.SequenceMatcher(None, old, new).get_grouped_opcodes(_CONTEXT_LINES):
        lines += [f"@@ line {head + group[0][1] + 1} @@", *actions.diff_lines(old, new, group)]
    return Part("Change", "\n".join(lines), "diff", is_prose=True)


def _alike(old: list[str], new: list[str]) -> int:
    """How many lines two texts have in common at their start."""
    pairs = zip(old, new, strict=False)
    return next((at for at, (one, other) in enumerate(pairs) if one != other), min(len(old), len(new)))


def _paths(call: ToolCall) -> tuple[str, ...]:
    return (*call.paths, *(diff.path for diff in call.diffs))


def _is_file_tool(call: ToolCall) -> bool:
    """Codex gives a command the kind of what it seems to do, such as `read` for `cat`."""
    return "command" not in call.raw_input and not _mcp_tool(call)


def _is_folder_access(call: ToolCall) -> bool:
    """OpenCode asks this before any tool touches a path outside its folder. An edit then asks once more."""
    return call.kind == "other" and bool(call.paths) and call.raw_input.get("parentDir") in call.paths


def _claude_tool(call: ToolCall) -> str | None:
    match call.meta:
        case {"claudeCode": {"toolName": str(name)}}:
            return name
    return None


def _mcp_tool(call: ToolCall) -> tuple[str, str] | None:
    """The server and the tool, if the agent marks the call as one to an MCP server. ACP has no field for that."""
    match call.meta, call.raw_input:
        case {"claudeCode": {"toolName": str(name)}}, _ if name.startswith("mcp__"):
            server, _, tool = name.removeprefix("mcp__").partition("__")
            return server, tool
        case {"is_mcp_tool_call": True}, {"server": str(server), "tool": str(tool)}:
            return server, tool
        case {"gemini-cli": {"mcp": {"server_name": str(server), "tool_name": str(tool)}}}, _:
            return server, tool
    return None
