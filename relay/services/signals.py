"""POST /signal, and the page from which a person sends one."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response

from agent_comm.crypto.encoding import Json
from agent_comm.node import signals
from agent_comm.node.errors import AgentCommError
from agent_comm.relay import bearer, bodies, refusals, signal_page
from agent_comm.relay.state import Relay


@contextlib.asynccontextmanager
async def service(relay: Relay) -> AsyncIterator[None]:
    async def signal(request: Request) -> Response:
        try:
            return JSONResponse(await _signal(relay, request), headers={"cache-control": "no-store"})
        except AgentCommError as error:
            return refusals.response(error)

    async def page(request: Request) -> Response:
        return HTMLResponse(signal_page.PAGE, headers=signal_page.HEADERS)

    relay.app.add_route("/signal", signal, ["GET", "POST"])
    relay.app.add_route("/signal/browser", page)
    yield


async def _signal(relay: Relay, request: Request) -> Json:
    """A GET only says what the token would do, so that a link's preview never sends anything."""
    spool, token = relay.spool, bearer.token_of(request)
    with spool.read() as db:
        source = signals.source_of(db, token)
    if request.method != "POST":
        return {"success": True, "source": source.spelling, "to": source.address}
    given = signals.read(
        await bodies.read_document(request, spool.settings.limits), request.headers.get("content-type", "")
    )
    return (await asyncio.to_thread(signals.send, spool, token, given)).to_dict()
