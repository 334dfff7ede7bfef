"""The stdio server while a suspended process keeps the write lock."""

import asyncio
import sys

import pytest

from agent_comm.node.agents import registry
from support import wait_until
from support.writers import holding

pytestmark = [pytest.mark.anyio, pytest.mark.long, pytest.mark.skipif(sys.platform == "win32", reason="no SIGSTOP")]

NAMES = [("Ana", "", "Ana"), ("auto", "cursor", "cursor-shop"), ("auto", "copilot", "copilot-shop")]


def serving(node, agent, client):
    (folder := node.home.parent / "shop").mkdir()
    return node.mcp("--agent", agent, *(["--client", client] if client else []), cwd=folder)


def live(node):
    return [agent["agent_id"] for agent in registry.list_agents(node.spool, status="live")["agents"]]


@pytest.mark.parametrize(("agent", "client", "name"), NAMES)
async def test_it_starts_reads_names_the_writer_and_registers_once_the_lock_is_free(node, agent, client, name):
    node.configure("lock_seconds = 2")
    with holding(node) as writer:
        async with serving(node, agent, client) as call:
            assert len((await call.client.list_tools()).tools) == 14
            assert await call("comm_discover_agents") == {"count": 0, "agents": []}
            failed = await call("comm_send", to_agent="bob", body="lost")
            assert failed["error"] == "spool_busy" and f"kill -CONT {writer.pid}" in failed["message"]
            writer.kill()
            assert await asyncio.to_thread(wait_until, lambda: live(node)) == [name]
            await call("comm_send", to_agent=name, body="kept")
            assert [(m["from"], m["body"]) for m in (await call("comm_poll"))["messages"]] == [(name, "kept")]
    wait_until(lambda: not live(node))


@pytest.mark.parametrize(("agent", "client", "name"), NAMES[:2])
async def test_writes_that_wait_hold_up_no_read_and_go_through_under_the_right_name(node, agent, client, name):
    node.configure("lock_seconds = 3600")
    node.json("register", "bob")
    with holding(node) as writer:
        async with asyncio.timeout(60), serving(node, agent, client) as call:
            sends = [asyncio.create_task(call("comm_send", to_agent="bob", body=str(n))) for n in range(10)]
            for _ in range(3):
                assert (await call("comm_discover_agents"))["count"] == 1
            assert not any(send.done() for send in sends)
            writer.kill()
            await asyncio.gather(*sends)
    assert [message["from"] for message in node.json("poll", "bob")["messages"]] == [name] * 10
