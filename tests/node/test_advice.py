"""Every command that the source suggests exists, and reaches each reader in a form that it can follow."""

import ast
import re
import shlex
from functools import cache
from pathlib import Path

import mcp
import pytest
import typer

from agent_comm.cli import commands, main
from agent_comm.mcp import remedies, server, tools
from agent_comm.mcp.session import AgentSession
from agent_comm.node import advice
from agent_comm.node.agents import registry
from agent_comm.node.home import typed
from support import refused
from support.nodes import Tools

ROOT = Path(__file__).parents[2]
RULES = ("node", "crypto", "transports", "relay", "app/doctor", "app/mcp")
NAMED = re.compile(rf"(?<![`\w-])agent-comm ({'|'.join(commands.MODULE_OF)})\b(?![\w:-])")
PROGRAM = "agent-comm --home /h"
# The name of this program before a noun, and labels of kinds of process and file
NO_ADVICE = re.compile(r"(another|an) agent-comm (relay|backup)|^agent-comm \w+$")


def text_of(node):
    """A string of the source, with VALUE for each value that is filled in."""
    if isinstance(node, ast.JoinedStr):
        return "".join(text_of(part) or "VALUE" for part in node.values)
    return re.sub(r"\{\w+\}", "VALUE", node.value) if isinstance(getattr(node, "value", 0), str) else None


@cache
def suggestions():
    """Each string that names a command, with its file, and the words of each call of `typed`."""
    texts, calls = [], []
    for path in (path for folder in ("app", *RULES[:4]) for path in (ROOT / folder).rglob("*.py")):
        source, name = path.read_text(encoding="utf-8"), path.relative_to(ROOT).as_posix()
        nodes = list(ast.walk(ast.parse(source))) if NAMED.search(source) or "typed(" in source else []
        # Docstrings, and the pieces of a longer string
        skipped = {id(node.value) for node in nodes if isinstance(node, ast.Expr)}
        skipped |= {id(part) for node in nodes if isinstance(node, ast.JoinedStr) for part in node.values}
        for node in (node for node in nodes if id(node) not in skipped):
            if isinstance(node, ast.Constant | ast.JoinedStr) and NAMED.search(text := text_of(node) or ""):
                texts.append((name, text))
            elif isinstance(node, ast.Call) and ast.unparse(node.func) == "typed":
                calls.append((name, [text_of(word) or "VALUE" for word in node.args[1:]]))
    return texts, calls


def from_rules():
    return [(name, text) for name, text in suggestions()[0] if name.startswith(RULES) and not NO_ADVICE.search(text)]


def test_every_suggested_command_and_flag_exists():
    texts, calls = suggestions()
    said = [
        (name, re.split(r"[,;)`\n]|\.(?: |$)| (?:there|on|or|here) |, ", text[found.start(1) :] + " ")[0].split())
        for name, text in texts
        for found in NAMED.finditer(text)
        if not NO_ADVICE.search(text)
    ]
    assert len(said) > 100 and len(calls) > 30
    top = typer.main.get_command(main.build())
    for name, words in said + calls:
        command = top
        for word in (word.strip("[]") for word in words):
            if word.startswith("--"):
                flags = {"--help", "--json", *(flag for option in command.params for flag in option.opts)}
                assert word in flags or command.name == "install", (name, words)
            elif word.islower() and getattr(command, "commands", None):
                assert word in command.commands, (name, words)
                command = command.commands[word]


def test_every_remedy_gets_the_home_unless_it_is_for_another_device():
    for name, text in from_rules():
        # Some are put after a sentence's first words only when they are used.
        whole = f"Run: {text}" if text.startswith("agent-comm") else text
        here = [found for found in NAMED.finditer(whole) if not advice.is_for_another_device(whole, found.start())]
        assert advice.for_terminal(whole, PROGRAM).count(PROGRAM) >= len(here), (name, text)


def test_no_command_prints_a_remedy_past_the_fitting():
    for name in {name for name, _ in suggestions()[0] if name.startswith("app/cli/")}:
        for call in ast.walk(ast.parse((ROOT / name).read_text(encoding="utf-8"))):
            if isinstance(call, ast.Call) and ast.unparse(call.func) in ("print", "output.result"):
                text = ast.unparse(call).replace("\\n", " ")
                here = [
                    found for found in NAMED.finditer(text) if not advice.is_for_another_device(text, found.start())
                ]
                assert not here or "output.advised(" in text, (name, text)


def test_every_remedy_that_stays_a_command_tells_a_program_who_can_run_it():
    for name, text in from_rules():
        fitted = advice.for_outsider(f"Run: {text}" if text.startswith("agent-comm") else text)
        left = [found for found in NAMED.finditer(fitted) if not advice.is_for_another_device(fitted, found.start())]
        assert not left or re.search("owner|your user|a person", fitted), (name, text)


@pytest.mark.parametrize(
    "text",
    [
        "Run agent-comm doctor on desk. The mail is repeated.",
        "It is malformed. Run agent-comm doctor there.",
        "To allow it, run on desk: agent-comm supervise allow hub",
        "Get a new one on the inviting device: agent-comm invite",
        'No agent named "see: agent-comm agents".',
        "Start it with: agent-comm --home /other serve",
    ],
)
def test_a_command_for_another_device_or_in_someones_words_is_left_as_it_is(text):
    assert advice.for_terminal(text, PROGRAM) == text


def test_each_equivalent_is_a_real_tool_and_action_and_replaces_its_whole_command():
    offered = {tool.name: tool for tool in tools.load("comm,team")}
    for command, (name, action) in remedies.EQUIVALENTS.items():
        assert action in offered[name].arguments.get("action", {}).get("enum", [None])
        text = f"See: agent-comm {command.replace('ARG', 'bob@desk')}. More."
        assert advice.for_program(text, {command: name}, "ada") == f"See: {name}. More."
    other = "If it is gone, run agent-comm peers revoke desk"
    assert advice.for_program(other, {"peers": "stats"}, "ada") == f"{other} (Ask ada to run that command.)"


@pytest.mark.anyio
async def test_a_tools_remedy_names_a_tool_that_its_server_has_or_else_who_can_run_the_command(spool, tmp_path):
    for name in ("ana", "bob"):
        registry.register(spool, name)

    async def call(toolsets, folder, tool, **given):
        session = AgentSession(spool, "ana", folder=folder)
        async with mcp.Client(server.build(tools.load(toolsets), lambda ctx: session)) as client:
            return await Tools(client)(tool, **given)

    async def remedy(toolsets, folder, to):
        return (await call(toolsets, folder, "comm_send", to_agent=to, body="hi"))["message"]

    here, listing = str(tmp_path), typed(spool.home, "space", "list")
    assert (await remedy("comm", here, "zed")).endswith("See: the tool comm_discover_agents")
    assert (await remedy("comm,team", here, "#ops")).endswith("see: the tool team_space with the action list")
    assert (await remedy("comm", here, "#ops")).endswith(f"{listing} (Ask your user to run that command.)")
    assert (await remedy("comm", None, "#ops")).endswith("comm space list (Ask the relay's owner to run that command.)")
    for folder, way in ((here, "Attach it as a file"), (None, "Send it in several parts")):
        assert way in (await call("comm", folder, "comm_send", to_agent="bob", body="x" * 2**21))["message"]
    baton = {"deliverable": "A patch", "objective": "Fix it"}
    based = await call("team", here, "team_handoff", action="offer", to="bob", baton=baton, base="main")
    assert "Name one with the argument `branch`" in based["message"]
    id = (await call("comm", here, "comm_send", to_agent="bob", body="hi", ttl_hours="1s"))["message_id"]
    spool.clock.advance(2)
    (notice,) = (await call("comm", here, "comm_poll"))["messages"]
    assert f"send it anew, or run: {typed(spool.home, 'retry', id)} (Ask your user" in notice["body"]


def test_the_command_lines_remedies_run_as_they_are_printed(node):
    start = typed(node.spool.home)

    def follow(printed):
        words = shlex.split(printed[printed.rindex(start) + len(start) :].replace("NAME", "ana"))
        assert node.cli(*words).code == 0

    follow(node.cli("agents").out)
    follow(node.cli("send", "ana", "zed", "hi").err)
    follow(node.cli("send", "ana", "zed", "hi", "--json").json["message"])
    node.configure("max_attempts = 1")
    id = node.json("send", "ana", "ana", "See: agent-comm agents")["message_id"]
    assert "Body: See: agent-comm agents" in node.cli("poll", "ana").out
    node.json("nack", id, "ana")
    follow(node.cli("poll", "ana").out)
    assert node.json("status", id)["status"] == "queued"


def test_the_sdks_remedies_name_its_home(node):
    ana = node.client("ana")
    with refused("unknown_agent", typed(node.spool.home, "agents")) as raised:
        ana.send("zed", "hi")
    assert str(raised.value) == raised.value.message
    with refused("unknown_handoff", typed(node.spool.home, "handoff", "list")):
        ana.handoffs.show("ho_1")


@pytest.mark.usefixtures("managers")
def test_no_retry_is_offered_that_would_be_refused(node):
    def offered():
        (finding,) = (each for each in node.cli("doctor", "--json").json["findings"] if each["code"] == "mail_failed")
        return "what to retry" in finding["remedy"], "not_retryable" not in node.json("failed")["deliveries"][0]

    ana, _ = node.client("ana"), node.client("bob")
    node.json("access", "deny", "bob", "ana@laptop")
    id = ana.send("bob", "hi")
    assert (offered(), node.cli("retry", id).code) == ((False, False), 1)
    assert f"{id} cannot be retried. Its recipient's access rules" in node.cli("failed").out
    assert "Once its rules allow it" in ana.poll()[0].body
    node.json("access", "clear", "bob")
    assert (offered(), node.cli("retry", id).code) == ((True, True), 0)
