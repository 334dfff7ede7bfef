"""The commands with which a client starts our server and hooks."""

import json
import os
import re
import shlex
import sys
from dataclasses import dataclass
from importlib import resources

from agent_comm.crypto.encoding import Json
from agent_comm.hooks import headless
from agent_comm.mcp import tools
from agent_comm.mcp.toolsets import NAMES as ALL_TOOLSETS
from agent_comm.node import validation
from agent_comm.node.errors import InvalidInput
from agent_comm.node.home import Home

DEFAULT_TOOLSETS = "comm,team"
COMPACT = "--compact"
HOOK_SECONDS = 30
SESSION_VARIABLE = headless.SESSION_VARIABLE
# Only the tools of these toolsets are ever approved ahead.
_APPROVED_TOOLSETS = ("comm", "team")
_ON_WINDOWS = os.name == "nt"


def program(home: Home) -> list[str]:
    # -P keeps a project's own json.py or mcp/ from being imported in place of ours.
    return [sys.executable, "-P", "-m", "agent_comm", "--home", str(home.path)]


def _server(home: Home, toolsets: str) -> list[str]:
    return [*program(home), "mcp", COMPACT, "--toolsets", toolsets]


def session_server(home: Home, agent: str, conversation: str) -> list[str]:
    """The command line of the MCP server for a worker's session in one conversation."""
    # A sender chooses the conversation's id, and agents expand variables in a server's arguments. So it goes as hex.
    session = conversation.encode().hex()
    return [*_server(home, DEFAULT_TOOLSETS), "--agent", agent, "--worker-session", session]


def check_home(home: Home) -> None:
    """Raises unless the command line from `program` would open this home's spool."""
    if home.spool != Home(home.path).spool:
        cause = "AGENT_COMM_DB_PATH is set, but clients and services do not get it, so they would open another spool."
        raise InvalidInput(f"{cause} Unset it, and name the spool's folder with --home.")
    validation.text(str(home.path), "The home's path")


def approvable(toolsets: str = DEFAULT_TOOLSETS) -> list[str]:
    """The tools of these toolsets that may be approved ahead."""
    chosen = [name for name in tools.toolset_names(toolsets) if name in _APPROVED_TOOLSETS]
    return [tool.name for name in chosen for tool in tools.load(name) if not tool.always_asks]


def tool_names(names: str = "") -> list[str]:
    """Every tool of these toolsets, or of all."""
    return [tool.name for tool in tools.load(names or ",".join(ALL_TOOLSETS))]


@dataclass(frozen=True)
class Launch:
    """How a client starts us. Clients strip the environment and run in any folder, so nothing depends on either."""

    client: str
    home: Home
    agent: str
    toolsets: str = DEFAULT_TOOLSETS
    ask: bool = False
    """Whether the client is to ask its user before each tool call."""

    @property
    def approved(self) -> list[str]:
        return [] if self.ask else approvable(self.toolsets)

    @property
    def _options(self) -> list[str]:
        return ["--client", self.client, "--agent", self.agent]

    def server(self, *, names_client: bool = True) -> Json:
        """The MCP server's entry. Without `names_client`, the server uses the name that the client announces."""
        toolsets = ",".join(tools.toolset_names(self.toolsets))
        words = [*_server(self.home, toolsets), *self._options[0 if names_client else 2 :]]
        if self.client == "opencode":
            return {"type": "local", "command": words}
        kind = {"type": "stdio"} if self.client in ("claude-code", "cursor", "vscode") else {}
        return {**kind, "command": words[0], "args": words[1:]}

    def hook(self, event: str, **options: object) -> Json:
        words = [*program(self.home), "hook", event, *self._options]
        if _ON_WINDOWS and self.client == "claude-code":
            # Without a shell, which could be Git Bash or PowerShell. That one turns a wake's exit status 2 into 1.
            return {"type": "command", "command": words[0], "args": words[1:], "timeout": HOOK_SECONDS, **options}
        line = _windows_line(words) if _ON_WINDOWS else shlex.join(words)
        if self.client == "copilot":
            shell = "powershell" if _ON_WINDOWS else "bash"
            return {"type": "command", shell: line, "timeoutSec": HOOK_SECONDS, **options}
        return {"type": "command", "command": line, "timeout": HOOK_SECONDS, **options}

    def plugin(self, name: str) -> str:
        """The text of one of the scripts in plugins/."""
        folder = resources.files("agent_comm.install.plugins")
        head = (
            f"// Written by `agent-comm install {self.client}`, which replaces any changes.\n"
            f"const PROGRAM = {json.dumps(program(self.home))};\nconst OPTIONS = {json.dumps(self._options)};\n"
        )
        return "\n".join([head, *((folder / file).read_text("utf-8") for file in ("hooks.js", name))])


def _windows_line(words: list[str]) -> str:
    """A command line with forward slashes and double quotes, and with PowerShell's `&` if it starts with one."""
    words = [word.replace("\\", "/") for word in words]
    line = " ".join(word if re.fullmatch(r"[\w:/.-]+", word) else f'"{word}"' for word in words)
    return f"& {line}" if line.startswith('"') else line


def hook_command(entry: object, client: str) -> str | None:
    """The command line of an entry in a client's list of hooks, if it is one of ours for that client."""
    if not isinstance(entry, dict):
        return None
    lines = [entry.get(key) for key in ("command", "bash", "powershell")]
    if isinstance(arguments := entry.get("args"), list):
        lines.append(shlex.join(map(str, [entry.get("command"), *arguments])))
    ours = rf"agent[_-]comm\b.* hook [\w-]+ .*--client[ =]{client}\b"
    return next((line for line in lines if isinstance(line, str) and re.search(ours, line)), None)
