"""What `--acp` becomes. tests/e2e/real/test_workers.py shows that the real agents then ask."""

import json

import pytest

from agent_comm.bridges.acp import presets
from support import refused


@pytest.mark.parametrize(
    ("command", "name", "words"),
    [
        (" Claude ", "claude", "claude-agent-acp"),
        ("CODEX", "codex", "codex-acp"),
        ("gemini", "gemini", "gemini --acp"),
        ("opencode", "opencode", "opencode acp"),
        ("npx -y @agentclientprotocol/claude-agent-acp@latest", "claude", None),
        ("node /lib/node_modules/@agentclientprotocol/codex-acp/dist/index.js", "codex", None),
        ("/opt/bin/gemini --acp -m pro", "gemini", None),
        ("nice opencode acp", "opencode", None),
        ("/opt/other --acp --model gemini", "other", None),
        ("/opt/other acp --provider opencode", "other", None),
    ],
)
def test_a_known_agent_is_made_to_ask_however_it_is_started(command, name, words):
    program = presets.program(command, "ask", {})
    assert (program.name, program.words) == (name, tuple((words or command).split()))
    if name in presets.PRESETS:
        plain = presets.program(name, "ask", {})
        assert (program.modes, program.meta, program.environment) == (plain.modes, plain.meta, plain.environment)
        assert program.install_hint.endswith(presets.PRESETS[name].package)
    else:
        assert (program.modes, program.meta) == ((), {})


def test_variables_reach_the_agent_but_cannot_stop_it_asking():
    codex = presets.program("codex", "edits", {"KEY": "k", "INITIAL_AGENT_MODE": "agent-full-access"})
    assert (codex.environment["KEY"], codex.environment["INITIAL_AGENT_MODE"]) == ("k", "read-only")

    given = {"OPENCODE_PERMISSION": '{"bash": "allow", "read": "deny"}', "OPENCODE_CONFIG_CONTENT": '{"model": "m"}'}
    environment = presets.program("opencode", "deny", given).environment
    rules = json.loads(environment["OPENCODE_PERMISSION"])
    assert (rules["bash"], rules["read"]) == ({"*": "ask"}, "deny")
    assert json.loads(environment["OPENCODE_CONFIG_CONTENT"])["model"] == "m"


@pytest.mark.parametrize(
    ("command", "variables", "cause"),
    [
        (" ", {}, "--acp is empty"),
        ("agent | tee log", {}, "--acp uses no shell"),
        ("agent 'a", {}, "Mend its quotes"),
        ("opencode", {"OPENCODE_PERMISSION": "[]"}, "OPENCODE_PERMISSION is not a JSON object"),
        ("opencode", {"OPENCODE_CONFIG_CONTENT": "{"}, "OPENCODE_CONFIG_CONTENT is not a JSON object"),
    ],
)
def test_a_bad_command_or_variable_is_refused_with_its_cause(command, variables, cause):
    with refused("invalid_input", cause):
        presets.program(command, "ask", variables)


def test_options_after_a_known_agents_name_reach_it_in_acp_mode_or_are_refused():
    lines = "Gemini --model x", "gemini --model x --acp", "opencode --pure"
    assert [" ".join(presets.program(line, "ask", {}).words) for line in lines] == [
        "gemini --acp --model x",
        "gemini --model x --acp",
        "opencode acp --pure",
    ]
    with refused("invalid_input", "claude-agent-acp", "own settings"):
        presets.program("claude --model opus", "ask", {})
