"""The official MCP client on a server in the test's own process."""

import contextlib

import mcp

from agent_comm.mcp import server, tools
from agent_comm.mcp.session import AgentSession
from agent_comm.node.agents import registry
from support.nodes import Tools


@contextlib.asynccontextmanager
async def connected(spool, agent=None, toolsets="comm", **options):
    """The agents ana and bob are registered. `options` are those of the session."""
    for name in ("ana", "bob"):
        registry.register(spool, name)
    session = AgentSession(spool, agent, **options)
    async with mcp.Client(server.build(tools.load(toolsets), lambda ctx: session)) as client:
        call = Tools(client)
        call.session = session
        yield call
