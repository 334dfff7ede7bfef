"""Two nodes as real processes, from the outside."""

import asyncio
import shutil

import pytest

from support import wait_until
from support.nodes import process

pytestmark = pytest.mark.platform


@pytest.mark.anyio
async def test_an_agent_finds_one_on_another_node_asks_it_and_sees_acked(pair):
    laptop, desk = pair
    async with laptop.mcp("--agent", "ana") as ana, desk.mcp("--agent", "bob") as bob:
        await bob("comm_register_agent", capabilities=["tides"])
        wait_until(lambda: (laptop.agent("bob@desk") or {}).get("capabilities"))
        (found,) = (await ana("comm_discover_agents", capability="tides"))["agents"]
        assert (found["address"], found["status"]) == ("bob@desk", "active")

        asked = asyncio.create_task(
            ana("comm_send", to_agent=found["address"], body="High water?", wait_reply_seconds=40)
        )
        (question,) = (await bob("comm_poll", wait_seconds=40))["messages"]
        assert (question["from"], question["to"], question["body"]) == ("ana@laptop", "bob", "High water?")
        await bob("comm_send", to_agent=question["from"], body="At 14:05.", reply_to=question["id"])
        assert (await bob("comm_ack", message_id=question["id"]))["success"]

        answer = (await asked)["reply"]
        assert (answer["from"], answer["body"], answer["conversation_id"]) == ("bob@desk", "At 14:05.", question["id"])
        wait_until(lambda: laptop.json("status", question["id"])["status"] == "acked")
        assert (await ana("comm_message_status", message_id=question["id"]))["status"] == "acked"
        wait_until(lambda: desk.json("status", answer["id"])["status"] == "acked")


@pytest.mark.long
def test_the_demo_tells_its_story_and_leaves_nothing_behind(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    ran = process("demo")
    assert ran.code == 0, ran.err
    assert "outbound" in ran.out
    assert "bob got export.csv" in ran.out
    assert "bob got it once" in ran.out
    assert "ana@laptop is offline" not in ran.out + ran.err
    assert list(tmp_path.iterdir()) == []
    if not shutil.which("git"):
        assert "needs git" in ran.out
        return
    assert "this agent is scripted" in ran.out
    assert "Export rows as CSV; Let the caller choose the separator" in ran.out
    assert "unittest says: Ran 1 test" in ran.out
