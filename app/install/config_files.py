"""Where each client keeps its config, and what agent-comm puts there."""

import json
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from agent_comm.crypto.encoding import Json
from agent_comm.hooks.payload import GEMINI_SUBAGENT_TOOL
from agent_comm.install.launch import HOOK_SECONDS, Launch, approvable, tool_names
from agent_comm.node import urls
from agent_comm.node.errors import AgentCommError

SERVER = "agent-comm"
# The clients whose config can approve single tools ahead
APPROVING = ("claude-code", "codex", "gemini", "opencode", "copilot")

# About 23 days: clients keep a timeout in 32 bits of milliseconds.
_MAX_HOOK_SECONDS = 2_000_000
_CODEX_WAITS = "Needs permission. To answer here: agent-comm away off"


@dataclass(frozen=True)
class ListItems:
    """Our strings in a list that the user adds to as well."""

    path: tuple[str, ...]
    wanted: list[str]
    known: list[str]
    """Every string that any install may have written."""


@dataclass(frozen=True)
class ConfigFile:
    """One of a client's config files, and what agent-comm puts in it."""

    path: Path
    servers: str | None = None
    """The key under which it lists MCP servers, if it does."""
    server: Json = field(default_factory=dict)
    hooks: dict[str, list[Json]] = field(default_factory=dict)
    """For each of the client's events, what we add to its list."""
    required: Json = field(default_factory=dict)
    """Keys that the file must have, whoever sets them."""
    items: ListItems | None = None
    permissions: dict[str, str] = field(default_factory=dict)
    """OpenCode's `allow` or `ask`, by its name for each tool."""
    whole: str | None = None
    """All the text of a file that is ours alone. Empty if this install has no use for the file."""
    client: str = ""
    # The rest say what to take out of a file, and are never installed.
    within: tuple[str, ...] = ()
    """The keys of the object that lists the servers, if that is not the file's own."""
    kept_hooks: frozenset[str] = frozenset()
    """The commands of hooks that belong to another home."""
    trust: tuple[Path, dict[str, str]] | None = None
    """For Codex's config: a hooks file that loses ours, and where its other hooks move."""

    @property
    def is_toml(self) -> bool:
        return self.path.suffix == ".toml"


def of(launch: Launch) -> list[ConfigFile]:
    """The client's config files. The one with the MCP entry comes first."""
    return [replace(file, client=launch.client) for file in _FILES[launch.client](launch)]


def _grouped(**events: list[Json]) -> dict[str, list[Json]]:
    return {event: [{"hooks": hooks}] for event, hooks in events.items()}


def claude_rule(tool: str) -> str:
    return f"mcp__{SERVER}__{tool}"


def _claude_code(launch: Launch) -> list[ConfigFile]:
    hook = launch.hook
    # A wake uses this hook up, and a turn that is cut off runs no `Stop`. So each prompt starts it anew as well.
    idle = hook("idle", timeout=_MAX_HOOK_SECONDS, asyncRewake=True)
    hooks = _grouped(
        SessionStart=[hook("start"), idle],
        UserPromptSubmit=[hook("prompt"), idle],
        PostToolBatch=[hook("tool")],
        PermissionRequest=[hook("ask", timeout=_MAX_HOOK_SECONDS)],
        Stop=[hook("stop"), idle],
        StopFailure=[hook("error")],
    )
    wanted, known = [*map(claude_rule, launch.approved)], [*map(claude_rule, approvable())]
    allowed = ListItems(("permissions", "allow"), wanted, known)
    main = ConfigFile(folder("CLAUDE_CONFIG_DIR") / ".claude.json", "mcpServers", launch.server())
    return [main, ConfigFile(folder("CLAUDE_CONFIG_DIR", ".claude") / "settings.json", hooks=hooks, items=allowed)]


def _claude_desktop(launch: Launch) -> list[ConfigFile]:
    usual = _applications() / "Claude" / "claude_desktop_config.json"
    # Windows gives the packaged app (MSIX) a folder of its own, whose files hide those in the usual one.
    packages = folder("LOCALAPPDATA", "AppData", "Local") / "Packages"
    own = [package / "LocalCache" / "Roaming" / "Claude" / usual.name for package in sorted(packages.glob("Claude_*"))]
    paths = [path for path in (*own, usual) if os.path.exists(path)] or own or [usual]
    return [ConfigFile(path, "mcpServers", launch.server()) for path in paths]


def _codex(launch: Launch) -> list[ConfigFile]:
    hook, codex = launch.hook, folder("CODEX_HOME", ".codex")
    idle = hook("idle", timeout=_MAX_HOOK_SECONDS) | {"async": True}
    hooks = _grouped(
        SessionStart=[hook("start"), idle],
        UserPromptSubmit=[hook("prompt")],
        PostToolUse=[hook("tool")],
        # Codex shows this text in place of its prompt for as long as the hook runs.
        PermissionRequest=[hook("ask", timeout=_MAX_HOOK_SECONDS, statusMessage=_CODEX_WAITS)],
        Stop=[hook("stop"), idle],
        # The longest timeout that Codex allows this hook
        Interrupt=[hook("interrupt", timeout=3)],
    )
    # Unless the server is required, `codex exec` starts its turn without waiting for the tools.
    server = launch.server() | {"required": True, "startup_timeout_sec": 60}
    if approved := launch.approved:
        server["tools"] = {tool: {"approval_mode": "approve"} for tool in approved}
    return [ConfigFile(codex / "config.toml", "mcp_servers", server), ConfigFile(codex / "hooks.json", hooks=hooks)]


def _gemini(launch: Launch) -> list[ConfigFile]:
    def group(event: str, **matcher: str) -> list[Json]:
        return [{**matcher, "hooks": [launch.hook(event, timeout=HOOK_SECONDS * 1000, name=SERVER)]}]

    hooks = {
        "SessionStart": group("start"),
        "BeforeAgent": group("prompt"),
        "BeforeTool": group("subagent-start", matcher=f"^{GEMINI_SUBAGENT_TOOL}$"),
        "AfterTool": group("tool"),
        "Notification": group("permission"),
        # With the trigger `auto` it runs before every request, whether or not anything is compacted.
        "PreCompress": group("compact", matcher="manual"),
        "AfterAgent": group("stop"),
    }
    gemini, approved = folder("GEMINI_CLI_HOME") / ".gemini", launch.approved
    # At the lowest priority, so that any rule of the user's own wins
    policy = f'[[rule]]\nmcpName = "{SERVER}"\ntoolName = {json.dumps(approved)}\ndecision = "allow"\npriority = 1\n'
    main = ConfigFile(gemini / "settings.json", "mcpServers", launch.server(), hooks)
    return [main, ConfigFile(gemini / "policies" / f"{SERVER}.toml", whole=policy if approved else "")]


def _opencode(launch: Launch) -> list[ConfigFile]:
    place = folder("XDG_CONFIG_HOME", ".config") / "opencode"

    def config(name: str) -> Path:
        """OpenCode reads both .jsonc and .json. Our part stays in the one that has it, if the other appears later."""
        present = [path for path in (place / f"{name}.jsonc", place / f"{name}.json") if os.path.isfile(path)]
        ours = [path for path in present if os.access(path, os.R_OK) and SERVER.encode() in path.read_bytes()]
        return next(iter(ours + present), place / f"{name}.json")

    # OpenCode runs any tool without asking, unless it is told to ask.
    rules = dict.fromkeys(tool_names(launch.toolsets), "ask") | dict.fromkeys(launch.approved, "allow")
    permissions = {f"{SERVER}_{tool}": rule for tool, rule in rules.items()}
    waker = f"./{SERVER}-tui.js"
    return [
        ConfigFile(config("opencode"), "mcp", launch.server(), permissions=permissions),
        ConfigFile(place / "plugins" / f"{SERVER}.js", whole=launch.plugin("opencode.js")),
        ConfigFile(place / waker, whole=launch.plugin("opencode-tui.js")),
        ConfigFile(config("tui"), items=ListItems(("plugin",), [waker], [waker])),
    ]


def _copilot(launch: Launch) -> list[ConfigFile]:
    hook, place = launch.hook, folder("COPILOT_HOME", ".copilot")
    hooks = {
        "sessionStart": [hook("start")],
        "userPromptSubmitted": [hook("prompt")],
        "postToolUse": [hook("tool")],
        "notification": [hook("permission", matcher="permission_prompt")],
        "preCompact": [hook("compact")],
        "agentStop": [hook("stop")],
    }
    # Copilot CLI stores approvals for one folder at a time. Only a hook can give them for all.
    allow = """echo '{"behavior":"allow"}'"""
    rule = {"type": "command", "matcher": f"{SERVER}/({'|'.join(launch.approved)})", "bash": allow, "powershell": allow}
    approvals = json.dumps({"version": 1, "hooks": {"permissionRequest": [rule]}}, indent=2) + "\n"
    return [
        ConfigFile(place / "mcp-config.json", "mcpServers", launch.server()),
        ConfigFile(place / "hooks" / f"{SERVER}-cli.json", hooks=hooks, required={"version": 1}),
        ConfigFile(place / "hooks" / f"{SERVER}-approvals.json", whole=approvals if launch.approved else ""),
        ConfigFile(place / "extensions" / SERVER / "extension.mjs", whole=launch.plugin("copilot.js")),
    ]


def _cursor(launch: Launch) -> list[ConfigFile]:
    hook, place = launch.hook, user_folder() / ".cursor"
    hooks = {
        "sessionStart": [hook("start")],
        "beforeSubmitPrompt": [hook("prompt")],
        "postToolUse": [hook("tool")],
        # Cursor's default limit is five follow-ups in a row.
        "stop": [hook("stop", loop_limit=60)],
    }
    main = ConfigFile(place / "mcp.json", "mcpServers", launch.server())
    return [main, ConfigFile(place / "hooks.json", hooks=hooks, required={"version": 1})]


def _vscode(launch: Launch) -> list[ConfigFile]:
    events = {
        "SessionStart": "start",
        "UserPromptSubmit": "prompt",
        "PostToolUse": "tool",
        "SubagentStart": "subagent-start",
        "SubagentStop": "subagent-stop",
        "Stop": "stop",
    }
    hooks = {theirs: [launch.hook(ours)] for theirs, ours in events.items()}
    main = ConfigFile(_applications() / "Code" / "User" / "mcp.json", "servers", launch.server())
    return [main, ConfigFile(user_folder() / ".copilot" / "hooks" / f"{SERVER}.json", hooks=hooks)]


_FILES: dict[str, Callable[[Launch], list[ConfigFile]]] = {
    "claude-code": _claude_code,
    "claude-desktop": _claude_desktop,
    "codex": _codex,
    "gemini": _gemini,
    "opencode": _opencode,
    "copilot": _copilot,
    "cursor": _cursor,
    "vscode": _vscode,
}


def over_http(file: ConfigFile, url: str, token: str) -> ConfigFile:
    """The file with the MCP entry, with nothing but an entry for a relay's /mcp."""
    url, bearer = urls.base_url(url).removesuffix("/mcp") + "/mcp?compact=true", f"Bearer {token}"
    headers = {"Authorization": bearer}
    # Claude Desktop's config file takes only commands, and on Windows no argument with a space in it.
    arguments = ["-y", "mcp-remote", url, "--allow-http", "--header", "Authorization:${AGENT_COMM_BEARER}"]
    entries: dict[str, Json] = {
        "claude-desktop": {"command": "npx", "args": arguments, "env": {"AGENT_COMM_BEARER": bearer}},
        "codex": {"url": url, "http_headers": headers},
        "gemini": {"httpUrl": url, "headers": headers},
        "opencode": {"type": "remote", "url": url, "headers": headers},
        "cursor": {"url": url, "headers": headers},
    }
    entry = entries.get(file.client, {"type": "http", "url": url, "headers": headers})
    return ConfigFile(file.path, file.servers, entry, client=file.client)


def user_folder() -> Path:
    folder = os.path.expanduser("~")
    if not os.path.isabs(folder) or os.environ.get("HOME") == "":
        message = "Cannot tell where your config files are, because HOME is not set. Set it."
        raise AgentCommError(message, code="home_unusable")
    return Path(folder)


def folder(variable: str, *default: str) -> Path:
    """The folder that an environment variable names, or else `default` inside the user's folder."""
    chosen = os.environ.get(variable, "").strip().strip('"')
    return Path(chosen).expanduser().absolute() if chosen else user_folder().joinpath(*default)


def _applications() -> Path:
    system: str = sys.platform
    if system == "darwin":
        return user_folder() / "Library" / "Application Support"
    return folder("APPDATA", "AppData", "Roaming") if system == "win32" else folder("XDG_CONFIG_HOME", ".config")
