"""Which MCP clients this user has, and what their configs say of agent-comm. It only reads."""

import os
import shlex
import shutil
from dataclasses import dataclass, field
from pathlib import Path

from agent_comm.hooks import clients
from agent_comm.install import config_files, edit, write
from agent_comm.install.launch import Launch
from agent_comm.node.errors import AgentCommError
from agent_comm.node.home import Home

_PROGRAMS = {"claude-code": "claude", "vscode": "code"}


@dataclass(frozen=True)
class ConfigEntry:
    """An MCP server or a hook of ours, in one file."""

    path: Path
    words: list[str]
    """Empty for a server that is reached over HTTP."""
    variables: dict[str, object] = field(default_factory=dict)
    hook: str | None = None
    """A hook's command as it is written, or None for a server."""

    def option(self, flag: str) -> str | None:
        for word, following in zip(self.words, [*self.words[1:], None], strict=False):
            if word == flag or word.startswith(f"{flag}="):
                return following if word == flag else word.partition("=")[2]
        return None

    @property
    def home(self) -> Home | None:
        """The home that it uses, or None if it reaches a relay over HTTP."""
        if not self.words or "mcp-remote" in self.words:
            return None
        home, root = self.option("--home"), self.option("--project-root")
        if not (home or root):
            home, root = (str(self.variables.get(f"AGENT_COMM_{key}") or "") for key in ("HOME", "PROJECT_ROOT"))
        return Home.locate(home, root) if home or root else Home("~/.agent-comm")

    def is_for(self, home: Home) -> bool:
        return self.home is not None and os.path.realpath(self.home.path) == os.path.realpath(home.path)


@dataclass(frozen=True)
class DetectedClient:
    name: str
    files: list[config_files.ConfigFile]
    entries: list[ConfigEntry]
    error: AgentCommError | None
    """Why its config cannot be read."""


def installed_clients(home: Home) -> list[DetectedClient]:
    """The clients whose program is on the PATH, or whose config folder exists."""
    detected, copilot = [], config_files.user_folder() / ".copilot"
    for name in clients.CLIENTS:
        ours = config_files.of(Launch(name, home, clients.AUTO))
        # VS Code and Copilot CLI keep their hooks in one folder, which is a trace of neither.
        shared = (config_files.user_folder(), copilot, copilot / "hooks")
        traces = [*(t.path for t in ours), *(t.path.parent for t in ours if t.path.parent not in shared)]
        if any(map(os.path.exists, traces)) or shutil.which(_PROGRAMS.get(name, name)):
            try:
                detected.append(DetectedClient(name, ours, [e for file in ours for e in entries(file)], None))
            except AgentCommError as error:
                detected.append(DetectedClient(name, ours, [], error))
    return detected


def entries(file: config_files.ConfigFile) -> list[ConfigEntry]:
    with write.reading(file) as old:
        server, hooks = edit.present(write.text_of(old), file)
        found = [ConfigEntry(file.path, shlex.split(line.removeprefix("& ")), hook=line) for line in hooks]
    if server is None:
        return found
    command, arguments = server.get("command"), server.get("args")
    variables = server.get("env") or server.get("environment")
    # OpenCode has the arguments in the command's list.
    words = command if isinstance(command, list) else [command] if command else []
    words = [*words, *(arguments if words and isinstance(arguments, list) else [])]
    return [ConfigEntry(file.path, list(map(str, words)), variables if isinstance(variables, dict) else {}), *found]
