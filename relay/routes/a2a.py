"""/a2a: who gets in, and what becomes of a call that waits. relay/a2a/ speaks the protocol.

A token is checked before the SDK sees a request. JSON-RPC answers its own errors with 200, which would count a
stranger's connection as authenticated.
"""

import asyncio
import contextlib
import importlib

from fastapi import APIRouter, Request, Response
from starlette.types import Receive, Scope, Send

from agent_comm.node.a2a import callers, reading
from agent_comm.node.a2a.callers import Caller
from agent_comm.node.errors import AgentCommError, InvalidInput
from agent_comm.relay import slow_reads
from agent_comm.relay.http import files, requests
from agent_comm.relay.tasks import first_of

router = APIRouter()

_CARD = "/.well-known/agent-card.json"
_SEND_LESS = "Files count too, at four thirds of their size. Send less"
# The SDK turns each value into protobuf on the event loop, where a million would hold up all mail for seconds.
_MAX_VALUES = 100_000


async def _admit(request: Request) -> Caller:
    if caller := await requests.authenticate(request, callers.admit, requests.token_of(request)):
        return caller
    raise requests.bad_token("AGENT --a2a CALLER")


async def _load_sdk() -> None:
    """The SDK takes a while to import, in which mail must go on moving."""
    callers.check_installed()
    await asyncio.to_thread(importlib.import_module, "agent_comm.relay.a2a.handler")


@router.route(_CARD)
@router.route(f"/a2a{_CARD}")
async def card(request: Request) -> Response:
    """With a token, the card of its agent. Without, one that names no agent and says how to authenticate."""
    spool, served = requests.relay_of(request).spool, None
    if requests.token_of(request):
        served = await asyncio.to_thread(callers.served, spool, await _admit(request))
    elif not await asyncio.to_thread(callers.exist, spool):
        cause = "This relay serves no agent over A2A. Its owner can, with: agent-comm token create AGENT --a2a CALLER"
        raise AgentCommError(cause, code="a2a_not_served")
    await _load_sdk()
    from agent_comm.relay.a2a import cards

    return cards.response(_url(request), served)


def _url(request: Request) -> str:
    return f"{requests.relay_url(request)}/a2a"


@router.route("/a2a/files/{task}/{sha256}")
async def file(request: Request) -> Response:
    caller, spool, named = await _admit(request), requests.relay_of(request).spool, request.path_params

    def found() -> Response:
        return files.file_response(reading.file(spool, caller, named["task"], named["sha256"]))

    return await asyncio.to_thread(found)


def _check_values(body: bytes) -> None:
    """Refuses JSON with too many values, by the brackets and commas outside its strings."""
    unescaped = body.replace(b"\\\\", b"").replace(b'\\"', b"")
    # A value and its key have four quotes at most, so a body with more has too many values anyway.
    outside = b"".join(unescaped.split(b'"', 4 * _MAX_VALUES)[::2])
    if sum(map(outside.count, (b"[", b"{", b","))) > _MAX_VALUES:
        cause = f"The request has more than {_MAX_VALUES:,} JSON values."
        raise InvalidInput(f"{cause} Send the data as a file.", code="limit_exceeded")


class _Endpoint:
    """The JSON-RPC endpoint. As an ASGI application it outlasts a stream, and so can free what the stream held."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        relay, caller = requests.relay_of(request), await _admit(request)
        body = await requests.read_document(request, relay.spool.settings.limits, _SEND_LESS)
        _check_values(body)
        await _load_sdk()
        from agent_comm.relay.a2a import handler

        with contextlib.ExitStack() as held:
            call = handler.Call(relay, caller, _url(request), held)
            async with first_of(call.answer(scope, body), requests.hang_up(request), relay.stopping.wait()) as ends:
                if ends[0].done():
                    response = ends[0].result()
                elif relay.stopping.is_set():
                    raise slow_reads.stopping()
                else:
                    return
            response.headers.update(requests.NO_STORE)
            await response(scope, receive, send)


# A redirect from one to the other would lose the prefix that a proxy strips.
for _path in ("/a2a", "/a2a/"):
    router.add_route(_path, _Endpoint(), ["POST"])  # type: ignore[arg-type]
