"""One admitted HTTP request, answered by the MCP SDK in whichever protocol version the client speaks."""

import asyncio
from collections.abc import Callable, Sequence

from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.server.transport_security import TransportSecuritySettings
from starlette.responses import Response
from starlette.types import Message, Scope

from agent_comm.mcp import remote_tools, server, unicode
from agent_comm.mcp.session import AgentSession
from agent_comm.node.errors import AgentCommError

_ANY_HOST = TransportSecuritySettings(enable_dns_rebinding_protection=False)


async def answer(
    session: AgentSession,
    toolsets: Sequence[str],
    scope: Scope,
    body: bytes,
    shown: Callable[[AgentCommError], AgentCommError],
) -> Response:
    """The response is held back rather than sent, so that the caller can still decide against it."""
    assert session.agent is not None
    tools, instructions = await asyncio.to_thread(
        lambda agent: (remote_tools.load(toolsets, agent), session.instructions()), session.agent
    )
    served = server.build(tools, lambda ctx: session, shown)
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
