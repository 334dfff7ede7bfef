"""MCP over streamable HTTP, at /mcp on the relay: who gets in, and what becomes of a call that is abandoned.

Every request stands alone, so a restart of the relay costs a client nothing. The Host and Origin headers are not
checked: that guards servers which trust whoever reaches them, and a web page has no token.
"""

import asyncio
import contextlib
import importlib
import json
import os
from collections import deque
from collections.abc import AsyncIterator
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse

from agent_comm.crypto.encoding import Json
from agent_comm.mcp import tools
from agent_comm.mcp.session import CANCEL_SECONDS, AgentSession
from agent_comm.node import validation
from agent_comm.node.agents import tokens
from agent_comm.node.agents.tokens import Grant
from agent_comm.node.errors import AgentCommError
from agent_comm.relay import slow_reads
from agent_comm.relay.context import Relay
from agent_comm.relay.http import requests
from agent_comm.relay.tasks import first_of

_SESSION_HEADER = "mcp-session-id"
_REQUEST_CANCELLED = -32800

# A token's id, a client's session and a request's id
CallKey = tuple[str, str, str]


@contextlib.asynccontextmanager
async def service(relay: Relay) -> AsyncIterator[None]:
    """Adds /mcp to a relay, which is in a lower layer and so cannot list it."""
    endpoint, router = _Endpoint(relay), APIRouter()
    # A redirect from one to the other would lose the prefix that a proxy strips.
    for path in ("/mcp", "/mcp/"):
        router.add_route(path, endpoint.route, ["GET", "POST", "DELETE"])
    relay.app.include_router(router)
    try:
        yield
    finally:
        await asyncio.gather(*endpoint.settling)


class _Endpoint:
    def __init__(self, relay: Relay) -> None:
        self.settling: set[asyncio.Future[Any]] = set()
        self._relay = relay
        self._spool = relay.spool
        self._loaded = False
        self._open: dict[CallKey, asyncio.Event] = {}
        # A cancellation comes on a connection of its own, and can overtake its request.
        self._cancelled: deque[CallKey] = deque(maxlen=256)

    async def route(self, request: Request) -> Response:
        grant = await self._admit(request)
        toolsets = _toolsets(request, grant)
        if request.method != "POST":
            return Response(status_code=405, headers={"allow": "POST", **requests.NO_STORE})
        body = await requests.read_document(request, self._spool.settings.limits)
        response = await self._post(request, grant, toolsets, body)
        response.headers.update(requests.NO_STORE)
        return response

    async def _admit(self, request: Request) -> Grant:
        if grant := await requests.authenticate(request, tokens.admit, requests.token_of(request)):
            return grant
        raise requests.bad_token("AGENT")

    async def _post(self, request: Request, grant: Grant, toolsets: tuple[str, ...], body: bytes) -> Response:
        message = _parsed(body)
        # Clients that share a token use the same request ids. The session id serves only to tell them apart.
        client = request.headers.get(_SESSION_HEADER, "")[:64] or os.urandom(16).hex()
        if message.get("method") == "notifications/cancelled" and isinstance(params := message.get("params"), dict):
            self._cancel((grant.id, client, str(params.get("requestId"))[:256]))
            return Response(status_code=202)
        if not self._loaded:
            # The SDK takes a second to import, in which mail must go on moving.
            await asyncio.to_thread(importlib.import_module, "agent_comm.mcp.http_call")
            self._loaded = True
        from agent_comm.mcp import http_call

        # `?compact` by itself has an empty value.
        is_compact = validation.flag(request.query_params.get("compact", "false") or "true", "compact")
        session = AgentSession(self._spool, grant.agent, relay_url=requests.relay_url(request), is_compact=is_compact)
        work = asyncio.create_task(http_call.answer(self._relay, session, toolsets, request.scope, body))
        key, cancelled = (grant.id, client, str(message.get("id"))[:256]), asyncio.Event()
        self._open[key] = cancelled
        if key in self._cancelled:
            cancelled.set()
        response = None
        try:
            response = await self._outcome(request, work, cancelled)
        finally:
            if response is None:
                cancelled.set()
            settled = self._settle(key, session, str(message.get("id")), cancelled)
            self.settling.add(both := asyncio.gather(settled, asyncio.gather(work, return_exceptions=True)))
            both.add_done_callback(self.settling.discard)
        if response is None:
            error = {"code": _REQUEST_CANCELLED, "message": "The request was cancelled. Its mail is still there."}
            return JSONResponse({"jsonrpc": "2.0", "id": message.get("id"), "error": error})
        if message.get("method") == "initialize":
            response.headers[_SESSION_HEADER] = os.urandom(16).hex()
        return response

    async def _outcome(
        self, request: Request, work: asyncio.Task[Response], cancelled: asyncio.Event
    ) -> Response | None:
        """Waits for the call's response. Returns None if the client has hung up or cancelled the call."""
        endings = requests.hang_up(request), cancelled.wait(), self._relay.stopping.wait()
        async with first_of(work, *endings) as (_, gone, _, stopping):
            if stopping.done() and not work.done():
                raise slow_reads.stopping()
            # The token may have been revoked during a wait.
            await self._admit(request)
            return None if gone.done() or cancelled.is_set() else work.result()

    def _cancel(self, key: CallKey) -> None:
        if key in self._open:
            self._open[key].set()
        else:
            self._cancelled.append(key)

    async def _settle(self, key: CallKey, session: AgentSession, id: str, cancelled: asyncio.Event) -> None:
        """Gives back the mail of an abandoned call, or acks the reply of one that was answered."""
        if session.holds_mail:
            # A cancellation can cross the result on its way.
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(cancelled.wait(), CANCEL_SECONDS)
        if self._open.get(key) is cancelled:
            del self._open[key]
        # If this fails, the lease runs out and the message is offered again.
        with contextlib.suppress(AgentCommError):
            if cancelled.is_set():
                await asyncio.to_thread(session.cancel, id)
            elif session.holds_mail:
                await asyncio.to_thread(session.acknowledge_replies)


def _toolsets(request: Request, grant: Grant) -> tuple[str, ...]:
    """The toolsets to offer. The URL can choose among the token's, but not add to them."""
    if "toolsets" not in request.query_params:
        return grant.toolsets
    wanted = tools.toolset_names(",".join(request.query_params.getlist("toolsets")))
    if not set(wanted) <= set(grant.toolsets):
        raise AgentCommError(
            f"This token has only the toolsets {','.join(grant.toolsets)}. Make another with: agent-comm token create "
            f"{grant.agent} --toolsets {','.join(wanted)}",
            code="not_allowed",
        )
    return wanted


def _parsed(body: bytes) -> Json:
    """The JSON-RPC message, for routing only. A bad one is empty here, and the SDK says what is wrong with it."""
    try:
        message = json.loads(body)
    except (ValueError, RecursionError):
        return {}
    return message if isinstance(message, dict) else {}
