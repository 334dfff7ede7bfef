"""Where each client keeps its config, and what agent-comm puts there."""

import os
import re
import shlex
import sys
from dataclasses import dataclass, field
from pathlib import Path

from agent_comm.crypto.encoding import Json
from agent_comm.node import urls, values
from agent_comm.node.errors import AgentCommError, InvalidInput
from agent_comm.node.home import Home

SERVER = "agent-comm"

_HOOK_SECONDS = 30
# About 23 days: clients keep a time-out in 32 bits of milliseconds.
_IDLE_SECONDS = 2_000_000


@dataclass(frozen=True)
class Target:
    """Our part of one file."""

    path: Path
    servers: str | None = None
    """The key under which it lists MCP servers, if it does."""
    server: Json = field(default_factory=dict)
    hooks: dict[str, list[Json]] = field(default_factory=dict)
    """For each of the client's events, what we add to its list."""
    required: Json = field(default_factory=dict)
    """Keys that the file must have, whoever sets them."""

    @property
    def is_toml(self) -> bool:
        return self.path.suffix == ".toml"


def program(home: Home) -> list[str]:
    # -P keeps a project's own json.py or mcp/ from being imported in place of ours.
    return [sys.executable, "-P", "-m", "agent_comm", "--home", str(home.path)]


def check_home(home: Home) -> None:
    """Whether `program` can stand for it."""
    if home.spool != Home(home.path).spool:
        raise InvalidInput(
            "AGENT_COMM_DB_PATH is set, but clients and services do not get it, so they would open another spool. "
            "Unset it, and name the spool's folder with --home."
        )
    values.text(str(home.path), "The home's path")


@dataclass(frozen=True)
class Launch:
    """How a client starts us. Clients strip the environment and run in any folder, so nothing depends on either."""

    client: str
    home: Home
    agent: str
    toolsets: str | None = None

    def _words(self, *command: str) -> list[str]:
        return [*program(self.home), *command, "--client", self.client, "--agent", self.agent]

    def server(self) -> Json:
        command, *arguments = self._words("mcp", *(["--toolsets", self.toolsets] if self.toolsets else []))
        kind = {"type": "stdio"} if self.client in ("claude-code", "cursor", "vscode") else {}
        return {**kind, "command": command, "args": arguments}

    def hook(self, event: str, **options: object) -> Json:
        words = self._words("hook", event)
        line = _windows_line(words, self.client) if os.name == "nt" else shlex.join(words)
        return {"type": "command", "command": line, "timeout": _HOOK_SECONDS, **options}


def _windows_line(words: list[str], client: str) -> str:
    """Forward slashes and double quotes suit Git Bash, cmd and PowerShell alike."""
    words = [word.replace("\\", "/") for word in words]
    line = " ".join(word if re.fullmatch(r"[\w:/.-]+", word) else f'"{word}"' for word in words)
    return f"& {line}" if line.startswith('"') and client != "claude-code" else line


def is_our_hook(entry: object, client: str) -> bool:
    command = entry.get("command") if isinstance(entry, dict) else None
    return isinstance(command, str) and bool(
        re.search(rf"agent[_-]comm\b.* hook \w+ .*--client[ =]{client}\b", command)
    )


def of(launch: Launch) -> list[Target]:
    """The file with the MCP entry comes first."""
    server, hook, stop = launch.server(), launch.hook, launch.hook("stop")
    match launch.client:
        case "claude-code":
            idle = hook("idle", timeout=_IDLE_SECONDS, asyncRewake=True)
            hooks = {"SessionStart": [{"hooks": [idle]}], "Stop": [{"hooks": [stop, idle]}]}
            return [
                Target(folder("CLAUDE_CONFIG_DIR") / ".claude.json", "mcpServers", server),
                Target(folder("CLAUDE_CONFIG_DIR", ".claude") / "settings.json", hooks=hooks),
            ]
        case "claude-desktop":
            return [Target(_applications() / "Claude" / "claude_desktop_config.json", "mcpServers", server)]
        case "codex":
            idle = hook("idle", timeout=_IDLE_SECONDS) | {"async": True}
            hooks = {"SessionStart": [{"hooks": [hook("start"), idle]}], "Stop": [{"hooks": [stop, idle]}]}
            codex = folder("CODEX_HOME", ".codex")
            return [Target(codex / "config.toml", "mcp_servers", server), Target(codex / "hooks.json", hooks=hooks)]
        case "gemini":
            hooks = {"AfterAgent": [{"hooks": [hook("stop", timeout=_HOOK_SECONDS * 1000, name=SERVER)]}]}
            return [Target(folder("GEMINI_CLI_HOME") / ".gemini" / "settings.json", "mcpServers", server, hooks)]
        case "cursor":
            # Its own limit is five follow-ups in a row.
            hooks = {"stop": [hook("stop", loop_limit=60)]}
            return [
                Target(user_folder() / ".cursor" / "mcp.json", "mcpServers", server),
                Target(user_folder() / ".cursor" / "hooks.json", hooks=hooks, required={"version": 1}),
            ]
        case _:
            return [
                Target(_applications() / "Code" / "User" / "mcp.json", "servers", server),
                Target(user_folder() / ".copilot" / "hooks" / "agent-comm.json", hooks={"Stop": [stop]}),
            ]


def over_http(client: str, url: str, token: str) -> Json:
    """The MCP entry for a relay's /mcp."""
    url, bearer = urls.base_url(url).removesuffix("/mcp") + "/mcp", f"Bearer {token}"
    headers = {"Authorization": bearer}
    if client == "claude-desktop":
        # Its config file takes only commands, and on Windows no argument with a space in it.
        arguments = ["-y", "mcp-remote", url, "--allow-http", "--header", "Authorization:${AGENT_COMM_BEARER}"]
        return {"command": "npx", "args": arguments, "env": {"AGENT_COMM_BEARER": bearer}}
    entries: dict[str, Json] = {
        "codex": {"url": url, "http_headers": headers},
        "gemini": {"httpUrl": url, "headers": headers},
        "cursor": {"url": url, "headers": headers},
    }
    return entries.get(client, {"type": "http", "url": url, "headers": headers})


def user_folder() -> Path:
    folder = os.path.expanduser("~")
    if not os.path.isabs(folder) or os.environ.get("HOME") == "":
        raise AgentCommError(
            "Cannot tell where your config files are, because HOME is not set. Set it.", code="home_unusable"
        )
    return Path(folder)


def folder(variable: str, *default: str) -> Path:
    chosen = os.environ.get(variable, "").strip().strip('"')
    return Path(chosen).expanduser().absolute() if chosen else user_folder().joinpath(*default)


def _applications() -> Path:
    system: str = sys.platform
    if system == "darwin":
        return user_folder() / "Library" / "Application Support"
    return folder("APPDATA", "AppData", "Roaming") if system == "win32" else folder("XDG_CONFIG_HOME", ".config")
