"""Which MCP clients this user has, and what their configs say of agent-comm. It only reads."""

import os
import shlex
import shutil
from dataclasses import dataclass, field
from pathlib import Path

from agent_comm.hooks import clients
from agent_comm.install import edit, targets, write
from agent_comm.install.launch import Launch
from agent_comm.node.errors import AgentCommError
from agent_comm.node.home import Home

_PROGRAMS = {"claude-code": "claude", "vscode": "code"}


@dataclass(frozen=True)
class Entry:
    """An MCP server or a hook of ours, in one file."""

    path: Path
    words: list[str]
    """Empty for a server that is reached over HTTP."""
    variables: dict[str, object] = field(default_factory=dict)

    def option(self, flag: str) -> str | None:
        for word, following in zip(self.words, [*self.words[1:], None], strict=False):
            if word == flag or word.startswith(f"{flag}="):
                return following if word == flag else word.partition("=")[2]
        return None

    @property
    def home(self) -> Home | None:
        """None if it uses none on this device."""
        if not self.words or "mcp-remote" in self.words:
            return None
        home, root = self.option("--home"), self.option("--project-root")
        if not (home or root):
            home, root = (str(self.variables.get(f"AGENT_COMM_{key}") or "") for key in ("HOME", "PROJECT_ROOT"))
        return Home.locate(home, root) if home or root else Home("~/.agent-comm")

    def is_for(self, home: Home) -> bool:
        return self.home is not None and os.path.realpath(self.home.path) == os.path.realpath(home.path)


@dataclass(frozen=True)
class Client:
    name: str
    targets: list[targets.Target]
    entries: list[Entry]
    trouble: AgentCommError | None
    """Why its config cannot be read."""


def found(home: Home) -> list[Client]:
    """Those whose program is on the PATH, or that have left their config folder."""
    surveyed, copilot = [], targets.user_folder() / ".copilot"
    for name in clients.CLIENTS:
        ours = targets.of(Launch(name, home, clients.AUTO))
        # VS Code and Copilot CLI keep their hooks in one folder, which is a trace of neither.
        shared = (targets.user_folder(), copilot, copilot / "hooks")
        traces = [*(t.path for t in ours), *(t.path.parent for t in ours if t.path.parent not in shared)]
        if any(map(os.path.exists, traces)) or shutil.which(_PROGRAMS.get(name, name)):
            try:
                surveyed.append(Client(name, ours, [e for target in ours for e in _entries(target, name)], None))
            except AgentCommError as error:
                surveyed.append(Client(name, ours, [], error))
    return surveyed


def _entries(target: targets.Target, client: str) -> list[Entry]:
    with write.reading(target, client) as old:
        server, hooks = edit.present(write.text_of(old), target, client)
        entries = [Entry(target.path, shlex.split(line.removeprefix("& "))) for line in hooks]
    if server is None:
        return entries
    command, arguments, variables = (
        server.get("command"),
        server.get("args"),
        server.get("env") or server.get("environment"),
    )
    # OpenCode has the arguments in the command's list.
    words = command if isinstance(command, list) else [command] if command else []
    words = [*words, *(arguments if words and isinstance(arguments, list) else [])]
    return [Entry(target.path, list(map(str, words)), variables if isinstance(variables, dict) else {}), *entries]
