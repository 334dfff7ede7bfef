"""An agent's state, read through real relays and a real MCP server."""

import asyncio
import json

import httpx
import pytest

from support import wait_until
from support.forge import FILES, Forge, tick

pytestmark = pytest.mark.anyio


async def test_the_variable_alone_gives_the_read_only_tools(node, tmp_path):
    forge = Forge(tmp_path / "forge")
    async with node.mcp("--toolsets", "state", env={"FORGE_WHISPER_REPO_ROOT": str(forge.path)}) as call:
        listed = (await call.client.list_tools()).tools
        assert [(tool.name, tool.annotations.read_only_hint) for tool in listed] == [
            (name, True) for name in (*FILES, "get_state_file")
        ]
        assert (await call("get_tick_history", n=1))["ticks"] == [tick(30)]
        (forge.path / "activity.json").unlink()
        assert not (await call.client.call_tool("get_recent_learnings", {})).is_error


@pytest.mark.long
async def test_a_client_reads_an_agent_on_another_node_and_gets_the_last_answer_once_that_sleeps(
    pair, make_node, tmp_path
):
    laptop, desk = pair
    forge, private = Forge(tmp_path / "forge"), Forge(tmp_path / "private")
    (forge.path / "link.md").symlink_to(private.path / FILES["get_hypothesis_status"])
    before = forge.snapshot()
    desk.json("register", "shy")
    desk.json("state", "share", "forge", forge.path, "--file", f"raw={FILES['get_tick_history']}")
    laptop.configure("[state]\nwait_seconds = 40")
    wait_until(lambda: laptop.agent("forge@desk"))

    async with laptop.mcp("--agent", "ana", "--toolsets", "state") as ana:
        state, learnings, ticks, hypotheses, pulse = await asyncio.gather(*(ana(tool, agent="forge") for tool in FILES))
        assert (state["micro_goal"]["target"], state["agent"], state["stale"]) == (21000, "forge@desk", False)
        assert learnings["learnings"][0]["description"] == "Shipped the café page"
        assert (ticks["ticks"][-1], ticks["total_in_log"]) == (tick(30), 30)
        assert (hypotheses["counts"], pulse["tip"]["height"]) == ({"confirmed": 1}, 900_001)
        assert (await ana("get_state_file", agent="forge@desk", name="raw", n=1))["lines"] == [tick(30)]

        assert (await ana("get_forge_state", agent="shy@desk"))["error"] == "not_shared"
        for way_out in ({"path": "link.md"}, {"path": "../private/x.md"}, {"repoRoot": str(private.path)}):
            assert (await ana("get_hypothesis_status", agent="forge@desk", **way_out))["error"] == "outside_folder"

        guest = make_node("rented")
        guest.configure("[state]\nwait_seconds = 40")
        (await asyncio.to_thread(guest.join, desk, guest=True)).serve().await_online("desk")
        refusal = await asyncio.to_thread(guest.cli, "state", "forge", "forge@desk", "--json")
        assert (refusal.code, refusal.json["error"]) == (1, "not_shared")

        desk.kill()
        wait_until(lambda: not laptop.peer("desk")["online"])
        stale, never_asked = await asyncio.gather(
            ana("get_tick_history", agent="forge@desk", n=5), ana("get_hypothesis_status", agent="forge", path="b.md")
        )
        assert (stale["stale"], stale["ticks"], stale["age_seconds"] > 0) == (True, ticks["ticks"][-5:], True)
        assert (never_asked["cause"], never_asked["hypotheses"]) == ("unreachable", [])

    laptop.stop()
    ran = await asyncio.to_thread(laptop.cli, "state", "forge", "forge@desk", "--as", "ana")
    assert "tick_count: 412" in ran.out
    assert "s old" in ran.err and f"agent-comm --home {laptop.home} serve" in ran.err
    assert forge.snapshot() == before


@pytest.mark.long
def test_a_token_holder_reads_what_is_shared_with_its_agent_and_never_the_variables_folder(node, tmp_path):
    forge = Forge(tmp_path / "forge")
    node.serve(env={"FORGE_WHISPER_REPO_ROOT": str(forge.path)})
    node.json("state", "share", "forge", forge.path, "--with", "ana@laptop")

    def call(holder, **arguments):
        token = node.json("token", "create", holder, "--toolsets", "state")["token"]
        headers = {"authorization": f"Bearer {token}", "accept": "application/json, text/event-stream"}
        params = {"name": "get_forge_state", "arguments": arguments}
        request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
        answer = httpx.post(f"{node.url}/mcp", json=request, headers=headers, timeout=60)
        return json.loads(answer.json()["result"]["content"][0]["text"])

    assert call("ana", agent="forge")["tick_count"] == 412
    assert [call("bob", agent="forge")["error"], call("bob")["error"]] == ["not_shared", "no_folder"]
