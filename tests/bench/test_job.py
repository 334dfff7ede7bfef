"""The bytes of the job in bench/teamwork.py, on three simulated nodes. Unlike times, they hardly vary."""

import asyncio
import contextlib

import _job
import mcp
import pytest

from agent_comm.mcp import server, tools
from agent_comm.mcp.session import AgentSession
from support.teams import trio

pytestmark = pytest.mark.anyio


async def test_the_team_tools_cost_less_than_the_target_and_less_than_plain_mail(network):
    team = await asyncio.to_thread(trio, network)
    sessions = [AgentSession(each.device.spool, each.name, is_compact=True) for each in team]
    lock = asyncio.Lock()

    async def settle():
        async with lock:
            await asyncio.to_thread(network.settle, 2, 0.1)

    class Agent(_job.Agent):
        async def __call__(self, tool, **arguments):
            call = asyncio.create_task(super().__call__(tool, **arguments))
            # A call that waits needs the network to move.
            while not (await asyncio.wait([call], timeout=0.02))[0]:
                await settle()
            return call.result()

    def members():
        network.settle(2, 0.1)
        return len(team[2].members("parser"))

    async with contextlib.AsyncExitStack() as stack:
        servers = [server.build(tools.load("comm,team"), lambda ctx, own=own: own) for own in sessions]
        clients = [await stack.enter_async_context(mcp.Client(each)) for each in servers]
        with_tools, with_mail = ([Agent(client, is_compact=True) for client in clients] for _ in range(2))
        await _job.set_up_the_space(*with_tools, members)
        await _job.with_the_team_tools(*with_tools)
        await _job.with_plain_mail(*with_mail)
    assert _job.total(*with_tools) <= _job.TARGET_BYTES
    assert _job.total(*with_tools) < _job.total(*with_mail)
    for session in sessions:
        session.acknowledge_replies()
    await settle()
    assert [each.device.value("SELECT count(*) FROM deliveries WHERE status != 'acked'") for each in team] == [0, 0, 0]
