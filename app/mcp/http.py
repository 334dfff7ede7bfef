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

from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from agent_comm.crypto.encoding import Json
from agent_comm.mcp import tools
from agent_comm.mcp.session import CANCEL_SECONDS, AgentSession
from agent_comm.node import counters
from agent_comm.node.agents import tokens
from agent_comm.node.agents.tokens import Grant
from agent_comm.node.errors import AgentCommError, as_json
from agent_comm.relay.context import Relay
from agent_comm.relay.http import requests

_SESSION_HEADER = "mcp-session-id"
_STATUSES = {
    "unauthorized": 401,
    "not_allowed": 403,
    "too_large": 413,
    "limit_exceeded": 413,
    "invalid_input": 400,
    "malformed": 400,
}
_REQUEST_CANCELLED = -32800

# A token's id, a client's session and a request's id
CallKey = tuple[str, str, str]


@contextlib.asynccontextmanager
async def service(relay: Relay) -> AsyncIterator[None]:
    endpoint = _Endpoint(relay)
    # A redirect from one to the other would lose the prefix that a proxy strips.
    for path in ("/mcp", "/mcp/"):
        relay.app.add_route(path, endpoint.route, ["GET", "POST", "DELETE"], include_in_schema=False)
    try:
        yield
    finally:
        await asyncio.gather(*endpoint.settling)


class _Endpoint:
    def __init__(self, relay: Relay) -> None:
        self.settling: set[asyncio.Task[None]] = set()
        self._relay = relay
        self._spool = relay.spool
        self._loaded = False
        self._open: dict[CallKey, asyncio.Event] = {}
        # A cancellation comes on a connection of its own, and can overtake its request.
        self._cancelled: deque[CallKey] = deque(maxlen=256)

    async def route(self, request: Request) -> Response:
        try:
            grant = await self._admit(request)
            toolsets = _toolsets(request, grant)
            if request.method == "POST":
                body = await requests.read_document(request, self._spool.settings.limits)
                response = await self._post(request, grant, toolsets, body)
            else:
                response = Response(status_code=405, headers={"allow": "POST"})
        except AgentCommError as error:
            counters.refusals["request", error.code] += 1
            status = _STATUSES.get(error.code, 503)
            challenge = {"www-authenticate": 'Bearer realm="agent-comm"'} if status == 401 else None
            response = JSONResponse(as_json(self._without_paths(error)), status, challenge)
        response.headers["cache-control"] = "no-store"
        return response

    async def _admit(self, request: Request) -> Grant:
        if grant := await asyncio.to_thread(tokens.admit, self._spool, requests.token_of(request)):
            return grant
        raise AgentCommError(
            'The token is missing, wrong or revoked. Send "Authorization: Bearer TOKEN", with one made on the '
            "relay's device by: agent-comm token create AGENT",
            code="unauthorized",
        )

    def _without_paths(self, error: AgentCommError) -> AgentCommError:
        home, text = self._spool.home, error.message
        for path, shown in ((home.spool, home.spool.name), (home.spool.parent, "HOME"), (home.path, "HOME")):
            text = text.replace(str(path), shown)
        return AgentCommError(text, code=error.code)

    async def _post(self, request: Request, grant: Grant, toolsets: tuple[str, ...], body: bytes) -> Response:
        message = _parsed(body)
        # Clients that share a token count their requests alike. The session id only tells them apart.
        client = request.headers.get(_SESSION_HEADER, "")[:64] or os.urandom(16).hex()
        if message.get("method") == "notifications/cancelled" and isinstance(params := message.get("params"), dict):
            self._cancel((grant.id, client, str(params.get("requestId"))[:256]))
            return Response(status_code=202)
        if not self._loaded:
            # The SDK takes a second to import, in which mail must go on moving.
            await asyncio.to_thread(importlib.import_module, "agent_comm.mcp.http_call")
            self._loaded = True
        from agent_comm.mcp import http_call

        session = AgentSession(self._spool, grant.agent)
        work = asyncio.create_task(http_call.answer(session, toolsets, request.scope, body, self._without_paths))
        key, cancelled = (grant.id, client, str(message.get("id"))[:256]), asyncio.Event()
        self._open[key] = cancelled
        if key in self._cancelled:
            cancelled.set()
        response = None
        try:
            response = await self._outcome(request, work, cancelled)
        finally:
            work.cancel()
            if response is None:
                cancelled.set()
            self._settle(key, session, str(message.get("id")), cancelled, work)
        if response is None:
            error = {"code": _REQUEST_CANCELLED, "message": "The request was cancelled. Its mail is still there."}
            return JSONResponse({"jsonrpc": "2.0", "id": message.get("id"), "error": error})
        if message.get("method") == "initialize":
            response.headers[_SESSION_HEADER] = os.urandom(16).hex()
        return response

    async def _outcome(
        self, request: Request, work: asyncio.Task[Response], cancelled: asyncio.Event
    ) -> Response | None:
        """None if nobody wants it any more."""
        endings = [
            asyncio.create_task(c) for c in (requests.hang_up(request), cancelled.wait(), self._relay.stopping.wait())
        ]
        try:
            await asyncio.wait([work, *endings], return_when=asyncio.FIRST_COMPLETED)
            if not work.done() and endings[-1].done():
                raise AgentCommError("The relay is stopping. Try again once it is back.", code="stopping")
            # The token may have been revoked during a wait.
            await self._admit(request)
            return None if any(ending.done() for ending in endings[:-1]) else work.result()
        finally:
            for ending in endings:
                ending.cancel()

    def _cancel(self, key: CallKey) -> None:
        if key in self._open:
            self._open[key].set()
        else:
            self._cancelled.append(key)

    def _settle(
        self, key: CallKey, session: AgentSession, id: str, cancelled: asyncio.Event, work: asyncio.Task[Any]
    ) -> None:
        """Gives back what an abandoned call leased. A cancellation can cross the result, so it is waited for."""

        async def settle() -> None:
            if session.holds_mail:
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
            await asyncio.gather(work, return_exceptions=True)

        task = asyncio.create_task(settle())
        self.settling.add(task)
        task.add_done_callback(self.settling.discard)


def _toolsets(request: Request, grant: Grant) -> tuple[str, ...]:
    """The URL can choose among the token's toolsets, but not add to them."""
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
    """Only for routing. The SDK says what is wrong with a bad one."""
    try:
        message = json.loads(body)
    except (ValueError, RecursionError):
        return {}
    return message if isinstance(message, dict) else {}
