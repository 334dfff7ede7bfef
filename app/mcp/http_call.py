"""One admitted HTTP request, answered by the MCP SDK in whichever protocol version the client speaks."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.server.transport_security import TransportSecuritySettings
from starlette.responses import Response
from starlette.types import Message, Scope

from agent_comm.mcp import remote_tools, server, unicode
from agent_comm.mcp.session import AgentSession
from agent_comm.mcp.tools import Call, Tool
from agent_comm.node.errors import AgentCommError
from agent_comm.node.home import Home
from agent_comm.relay import slow_reads
from agent_comm.relay.context import Relay

_ANY_HOST = TransportSecuritySettings(enable_dns_rebinding_protection=False)
# Their time grows with the spool.
_SLOW_TOOLS = ("comm_spool_stats", "comm_get_conversation")


async def answer(relay: Relay, session: AgentSession, toolsets: Sequence[str], scope: Scope, body: bytes) -> Response:
    """Returns the SDK's response unsent, so that it can be dropped if the call is cancelled or its token revoked."""
    assert session.agent is not None
    tools, instructions = await asyncio.to_thread(
        lambda agent: (remote_tools.load(toolsets, agent), session.instructions()), session.agent
    )
    tools = [_as_slow_read(relay, tool) if tool.name in _SLOW_TOOLS else tool for tool in tools]
    served = server.build(tools, lambda ctx: session, lambda error: _without_paths(relay.spool.home, error))
    served.instructions = instructions
    body = await asyncio.to_thread(unicode.repaired, body)
    manager = StreamableHTTPSessionManager(
        served, json_response=True, stateless=True, security_settings=_ANY_HOST, max_request_body_size=len(body) + 1
    )
    incoming: asyncio.Queue[Message] = asyncio.Queue()
    incoming.put_nowait({"type": "http.request", "body": body})
    outgoing: list[Message] = []

    async def send(message: Message) -> None:
        outgoing.append(message)

    async with manager.run():
        await manager.handle_request(scope, incoming.get, send)
    start, *chunks = outgoing
    headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in start.get("headers", ())}
    return Response(b"".join(chunk.get("body", b"") for chunk in chunks), start["status"], headers)


def _as_slow_read(relay: Relay, tool: Tool) -> Tool:
    async def run(call: Call, **arguments: Any) -> Any:
        return await slow_reads.run(relay, tool.name, lambda: tool.run(call, **arguments))

    return replace(tool, run=run)


def _without_paths(home: Home, error: AgentCommError) -> AgentCommError:
    text = error.message
    for path, shown in ((home.spool, home.spool.name), (home.spool.parent, "HOME"), (home.path, "HOME")):
        text = text.replace(str(path), shown)
    return AgentCommError(text, code=error.code)
