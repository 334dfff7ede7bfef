"""The state commands and tools on one node."""

import asyncio
import json

import mcp
import pytest

from agent_comm.mcp import budget, server, tools
from agent_comm.mcp.session import AgentSession
from agent_comm.node.agent_state.queries import TICKS
from support.forge import FILES, Forge, log, tick
from support.nodes import Tools

COMMANDS = dict(zip(("forge", "learnings", "ticks", "hypotheses", "pulse"), FILES, strict=True))


@pytest.fixture
def forge(tmp_path, monkeypatch):
    monkeypatch.delenv("FORGE_WHISPER_REPO_ROOT", raising=False)
    return Forge(tmp_path / "my forge")


def client(node, agent=None):
    session = AgentSession(node.spool, agent)
    return mcp.Client(server.build(tools.load("state"), lambda ctx: session))


@pytest.mark.anyio
async def test_each_command_prints_its_tools_result(node, forge, monkeypatch):
    monkeypatch.setenv("FORGE_WHISPER_REPO_ROOT", f'"{forge.path}" ')
    async with client(node) as connected:
        for command, tool in COMMANDS.items():
            printed, given = await asyncio.to_thread(node.json, "state", command), await Tools(connected)(tool)
            assert printed | {"observed_at": None} == given | {"observed_at": None}
            assert "error" not in given


def test_for_people_each_command_prints_text_that_cannot_steer_the_terminal(node, forge):
    node.json("state", "share", "forge", forge.path)
    forge.write(FILES[TICKS], log(tick(1, learning="red \x1b[31m\nalert")))
    expected = ("target 21000", "Shipped the café page", "red \\x1b[31m\\nalert", "H-DOI-1  confirmed", "height 900001")
    for command, words in zip(COMMANDS, expected, strict=True):
        assert words in node.cli("state", command, "forge").out


def test_a_missing_file_is_an_error_for_people_and_an_error_result_for_scripts(node, forge):
    node.json("state", "share", "forge", forge.path)
    (forge.path / FILES[TICKS]).unlink()
    ran = node.cli("state", "ticks", "forge")
    assert (ran.code, "is missing" in ran.err) == (1, True)
    assert node.json("state", "ticks", "forge")["error"] == "tick_log_unreadable"


def test_bad_requests_name_their_cause(node, forge):
    for arguments, code in (([], "no_folder"), (["-n", "-1"], "invalid_input"), (["nobody"], "unknown_agent")):
        ran = node.cli("state", "ticks", *arguments, "--json")
        assert (ran.code, ran.json["error"]) == (1, code)


def test_shares_are_listed_replaced_and_removed(node, forge, monkeypatch):
    monkeypatch.chdir(forge.path)
    node.json("state", "share", "Forge", ".")
    node.json("state", "share", "forge", ".", "--with", "ana@laptop", "--with", "@laptop")
    shared = {"agent": "Forge@laptop", "folder": str(forge.path), "with": ["*@laptop", "ana@laptop"]}
    assert node.json("state", "shares") == {"count": 1, "shares": [shared]}
    assert "none of these" in node.json("state", "share", "forge", "data")["warning"]
    assert node.cli("state", "unshare", "forge").out == "Unshared: Forge@laptop\n"
    assert node.cli("state", "forge", "forge", "--json").json["error"] == "not_shared"
    assert "--as AGENT" in node.cli("state", "forge", "forge").err


@pytest.mark.anyio
async def test_a_bound_server_reads_only_what_is_shared_with_its_agent(node, forge):
    node.json("state", "share", "forge", forge.path, "--with", "ana@laptop")
    async with client(node, "ana") as ana, client(node, "bob") as bob, client(node, "forge") as itself:
        assert (await Tools(ana)("get_forge_state", agent="forge"))["tick_count"] == 412
        assert (await Tools(itself)("get_forge_state"))["tick_count"] == 412
        assert (await Tools(bob)("get_forge_state", agent="forge"))["error"] == "not_shared"
        assert (await Tools(bob)("get_forge_state", repoRoot=str(forge.path)))["error"] == "no_folder"


@pytest.mark.anyio
async def test_a_tool_shortens_texts_to_fit_and_still_gives_every_tick_asked_for(node, forge):
    node.json("state", "share", "forge", forge.path)
    forge.write(FILES[TICKS], log(*(tick(number, learning="long " * 400) for number in range(250))))
    async with client(node) as connected:
        usual, most = [await Tools(connected)(TICKS, agent="forge", n=n) for n in (None, 5000)]
    assert (usual["count"], usual["truncated"], most["count"], most["requested"]) == (20, True, 200, 200)
    assert budget.size(usual) < budget.MAX_CHARACTERS


@pytest.mark.parametrize("group", ["#build", "cap:review", "*"])
def test_sharing_state_with_a_group_says_what_to_name_instead(node, tmp_path, group):
    ran = node.cli("state", "share", "bot", tmp_path, "--with", group)
    assert ran.code == 1 and "@laptop" in ran.err


def test_the_commands_share_list_and_print_named_files(node, forge):
    forge.write("plan.md", "Go\n\x1b[31mnow\n"), forge.write("goals.json", '{"none": null, "list": []}')
    shared = node.cli("state", "share", "forge", forge.path, "--file", "plan.md", "--file", "aims=goals.json")
    assert "File: aims is goals.json (json)" in shared.out and "plan, aims" in node.cli("state", "shares").out
    assert node.cli("state", "files", "forge").out.splitlines()[1].split()[:3] == ["plan", "text", "12"]
    last = node.cli("state", "read", "forge", "plan", "-n", "1")
    assert (last.out, "last 1 of 2 lines" in last.err) == ("\\x1b[31mnow\n", True)
    assert json.loads(node.cli("state", "read", "forge", "aims").out) == {"none": None, "list": []}


@pytest.mark.anyio
async def test_a_named_file_reads_the_same_by_command_and_by_tool(node, forge):
    node.json("state", "share", "forge", forge.path, "--file", "activity.json", "--file", "aims=pulse.json")
    printed = await asyncio.to_thread(node.json, "state", "read", "forge", "aims")
    async with client(node, "ana") as ana, client(node, "forge") as itself:
        given = await Tools(ana)("get_state_file", agent="forge", name="aims")
        assert given | {"observed_at": None} == printed | {"observed_at": None}
        assert (await Tools(itself)("get_state_file"))["count"] == 2
        assert (await Tools(ana)("get_state_file", agent="forge", name="pulse.json"))["error"] == "unknown_file"
