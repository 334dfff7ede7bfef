"""The tool call at a prompt of Claude Code or Codex, as an action that a person can judge.

No argument is left out. Those that a tool's own layout has no place for are shown as JSON, as is any other tool.
"""

import os

from agent_comm.crypto.encoding import Json
from agent_comm.node.person import actions
from agent_comm.node.person.actions import Action, Part

PLAN_TOOL = "ExitPlanMode"
# Its prompt is a form to fill in, for which neither Allow nor Deny is an answer.
FORM_TOOL = "AskUserQuestion"


def action(tool: str, given: Json, folder: str) -> Action:
    """Raises TooLarge for an edit that is too large to compare."""
    description = ""
    match tool, given:
        case "Bash" | "PowerShell", {"command": str(command), **rest}:
            summary, parts = "run a command", [Part("Command", command, "sh" if tool == "Bash" else "powershell")]
            if isinstance(rest.get("description"), str):
                description = rest.pop("description")
        case "apply_patch", {"command": str(patch), **rest}:
            summary, parts = "change files", [Part("Patch", patch, "diff", is_prose=True)]
        case "Edit", {"file_path": str(path), "old_string": str(old), "new_string": str(new), **rest}:
            summary, parts = "edit a file", [*file_parts(path, folder), actions.change(old, new)]
            if rest.get("replace_all") is False:
                del rest["replace_all"]
        case "Write", {"file_path": str(path), "content": str(content), **rest}:
            summary = "overwrite a file" if os.path.lexists(os.path.join(folder, path)) else "create a file"
            parts = [*file_parts(path, folder), Part("New content", content, is_prose=True)]
        case "Read", {"file_path": str(path), **rest}:
            summary, parts = "read a file", file_parts(path, folder)
        case "ExitPlanMode", {"plan": str(plan), **rest}:
            summary, parts = "start on a plan", [Part("Plan", plan, "markdown", is_prose=True)]
        case _:
            return Action(tool, "use a tool", (Part("Tool", tool), actions.arguments("Arguments", given)), folder)
    options = [actions.arguments("Options", rest)] if rest else []
    return Action(tool, summary, (*parts, *options), folder, description)


def file_parts(path: str, folder: str) -> list[Part]:
    """The file's path and, if a link leads elsewhere, the path that would really be used."""
    whole = os.path.join(folder, path)
    real = os.path.realpath(whole)
    return [Part("File", path), *([Part("Real path", real)] if real != os.path.normpath(whole) else [])]
