"""The value of `--acp` as a program: one of the agents that we know, or any command line.

ACP leaves it to an agent when to ask for permission, and some act unasked by default. So a known agent is put in the
mode in which it asks, whatever mode its user works in. Single rules in the user's own settings still apply.
"""

import json
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import PurePath

from agent_comm.bridges import command as command_lines
from agent_comm.bridges.acp import tool_actions
from agent_comm.bridges.acp.program import Program
from agent_comm.crypto.encoding import Json
from agent_comm.node.errors import InvalidInput

Variables = Mapping[str, str]

_MCP_START_MILLISECONDS = 60_000


@dataclass(frozen=True)
class _Setup:
    """What makes an agent ask, and fit to run with nobody there."""

    variables: Variables = field(default_factory=dict)
    modes: tuple[str, ...] = ()
    meta: Json = field(default_factory=dict)


@dataclass(frozen=True)
class _Preset:
    words: tuple[str, ...]
    package: str
    """Its name on npm."""
    log_in: str
    setup: Callable[[str, Variables], _Setup]
    """Given the value of `--permissions` and the environment so far."""
    login_prompt: str = ""
    takes_links: bool = True
    resumes_lost_sessions: bool = False


def _claude(permissions: str, environment: Variables) -> _Setup:
    # Without `verbatimPrompts`, "@/any/file" in a message puts that file before the model, and nobody is asked.
    options = {"verbatimPrompts": True, "allowDangerouslySkipPermissions": False}
    # In plan mode a classifier may approve commands, and commits in a worktree of its own would never be sent back.
    unwanted = {"disallowedTools": ["EnterPlanMode", "EnterWorktree"]}
    return _Setup(modes=("default",), meta={"claudeCode": {"options": options | unwanted}})


def _codex(permissions: str, environment: Variables) -> _Setup:
    # No mode asks before each command. In `read-only`, one runs unasked only in a sandbox without writes or network.
    modes = ("workspace-write", "read-only") if permissions == "all" else ("read-only",)
    # Its adapter would drop our server for the one that `install` wrote, and start a turn before the tools are there.
    variables = {"INITIAL_AGENT_MODE": modes[0], "DISABLE_MCP_CONFIG_FILTERING": "true"}
    return _Setup(variables, modes, {"mcpStartupAwaitTimeoutMs": _MCP_START_MILLISECONDS})


def _gemini(permissions: str, environment: Variables) -> _Setup:
    # In a folder that its user has not trusted, as any new worktree is, it starts no MCP server.
    return _Setup({"GEMINI_CLI_TRUST_WORKSPACE": "true"}, ("default",))


def _opencode(permissions: str, environment: Variables) -> _Setup:
    # By default a denial ends the turn without an answer.
    config = _object(environment, "OPENCODE_CONFIG_CONTENT")
    config["experimental"] = {**config.get("experimental", {}), "continue_loop_on_deny": True}
    # It does not pass on a subagent's request for permission, so the turn would hang.
    rules = _object(environment, "OPENCODE_PERMISSION") | {"task": "deny"}
    if permissions != "all":
        # The tools of MCP servers are named SERVER_TOOL.
        rules |= {tool: {"*": "ask"} for tool in ("bash", "edit", "*_*")} | {"webfetch": "ask", "websearch": "ask"}
        # Its requests do not say reliably which tool they are for, so ours are approved here. The last rule that
        # matches counts, and one that `install` wrote would keep its earlier place: hence the wildcard "?" for "_".
        rules |= {f"{tool_actions.SERVER}?{tool}": "allow" for tool in tool_actions.approved_tools()}
    return _Setup({"OPENCODE_CONFIG_CONTENT": json.dumps(config), "OPENCODE_PERMISSION": json.dumps(rules)})


PRESETS = {
    "claude": _Preset(
        ("claude-agent-acp",),
        "@agentclientprotocol/claude-agent-acp",
        "Give the bridge ANTHROPIC_API_KEY with --env-file, or set up Claude Code for the user who runs the bridge.",
        _claude,
    ),
    "codex": _Preset(
        ("codex-acp",),
        "@agentclientprotocol/codex-acp",
        "As the user who runs the bridge, run: codex login",
        _codex,
        resumes_lost_sessions=True,
    ),
    "gemini": _Preset(
        ("gemini", "--acp"),
        "@google/gemini-cli",
        "Give the bridge GEMINI_API_KEY with --env-file, or run gemini once as the user who runs the bridge.",
        _gemini,
        login_prompt="Please visit the following URL to authorize the application",
    ),
    "opencode": _Preset(
        ("opencode", "acp"),
        "opencode-ai",
        "As the user who runs the bridge, run: opencode auth login",
        _opencode,
        # A linked file of a type that its model's server refuses, even Markdown, fails every later turn of the session.
        takes_links=False,
    ),
}


def program(command: str, permissions: str, variables: Variables) -> Program:
    """`variables` are added to the bridge's own environment. They cannot undo what makes a known agent ask."""
    environment = {**os.environ, "NO_BROWSER": "1", **variables}
    if (name := command.strip().lower()) in PRESETS:
        words = PRESETS[name].words
    else:
        words = _in_acp_mode(tuple(command_lines.split(command, "--acp", "claude")))
        name = next((name for name, preset in PRESETS.items() if _starts(preset, words)), "")
    if not name:
        install = f"Give --acp one of {', '.join(PRESETS)}, or the command line of an agent that speaks ACP."
        log_in = "Log in to it as the user who runs the bridge, or give it its key with --env-file."
        return Program(words, environment, PurePath(words[0]).name, install, log_in)
    preset = PRESETS[name]
    setup = preset.setup(permissions, environment)
    return Program(
        words,
        environment | dict(setup.variables),
        name,
        f"Install it with: npm install -g {preset.package}",
        preset.log_in,
        modes=setup.modes,
        meta=setup.meta,
        takes_links=preset.takes_links,
        resumes_lost_sessions=preset.resumes_lost_sessions,
        login_prompt=preset.login_prompt,
    )


def _in_acp_mode(words: tuple[str, ...]) -> tuple[str, ...]:
    """Makes a known agent speak ACP when options follow its name, as in `gemini --model x`."""
    name, options = words[0].lower(), words[1:]
    if name not in PRESETS or any(word == "acp" or word.endswith("-acp") for word in options):
        return words
    if (known := PRESETS[name].words)[0] != name:
        raise InvalidInput(
            f"The program {name} does not speak ACP, so --acp {name} runs {known[0]}, which does not take its options. "
            f"Leave them out, and put them into {name}'s own settings."
        )
    return *known, *options


def _starts(preset: _Preset, words: tuple[str, ...]) -> bool:
    """Whether a command line starts a known agent: by a path, with more arguments, or through a program such as npx."""
    for at, word in enumerate(words):
        path = PurePath(word.lower())
        is_package = f"/{preset.package}/" in f"/{path.as_posix()}/" or word.startswith(f"{preset.package}@")
        is_program = path.stem == preset.words[0] and set(preset.words[1:]) <= set(words[at:])
        if is_package or is_program or (at == 0 and path.stem == preset.words[0]):
            return True
    return False


def _object(environment: Variables, name: str) -> Json:
    """The JSON object in a variable to which a preset adds."""
    try:
        value = json.loads(environment.get(name) or "{}")
    except ValueError:
        value = None
    if not isinstance(value, dict):
        raise InvalidInput(
            f"The variable {name} is not a JSON object, so the bridge cannot add to it. Mend or unset it."
        )
    return value
