"""The routes that other nodes call.

They are plain endpoints, and `Driver.serve` checks the signature. A FastAPI dependency would add about 0.2 ms to each
call of a relay that has just woken, which is over 3% of a message's way from one node to another.
"""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse

from agent_comm.node.federation.wire import CODE_PATH, JOIN_PATH, SYNC_PATH
from agent_comm.node.mesh import issued_codes, pairing
from agent_comm.node.transfers import answering
from agent_comm.node.transfers.wire import BLOCKS_PATH
from agent_comm.relay.http import requests


async def _serve(request: Request, path: str, handle: Callable[[str, bytes], Awaitable[bytes]]) -> Response:
    relay = requests.relay_of(request)
    response = await relay.driver.serve(path, dict(request.headers), partial(requests.read, request), handle)
    relay.notify_waiters()
    kind = "application/octet-stream" if response.status == 200 else "application/json"
    return Response(response.body, response.status, {**response.headers, "cache-control": "no-store"}, kind)


async def _sync(request: Request) -> Response:
    relay = requests.relay_of(request)

    async def wait(is_over: Callable[[], bool], seconds: float) -> bool:
        gone = asyncio.ensure_future(requests.hang_up(request))
        gone.add_done_callback(lambda _: relay.notify_waiters())
        relay.notify_waiters()
        try:
            await relay.until(lambda: gone.done() or relay.stopping.is_set() or is_over(), seconds)
            return not gone.done()
        finally:
            gone.cancel()

    return await _serve(request, SYNC_PATH, partial(relay.driver.answer, wait=wait))


async def _blocks(request: Request) -> Response:
    return await _serve(request, BLOCKS_PATH, partial(answering.answer, requests.relay_of(request).transfers))


async def _join(request: Request) -> Response:
    relay = requests.relay_of(request)

    async def admit(joiner: str, body: bytes) -> bytes:
        answer = await asyncio.to_thread(pairing.admit, relay.spool, relay.protocol.keys, joiner, body)
        relay.protocol.refresh()
        return answer

    return await _serve(request, JOIN_PATH, admit)


async def _look_up_code(request: Request) -> Response:
    """A GET, since it is unsigned, and a POST that succeeds lifts the limits on a stranger's connection."""
    given = request.path_params["number"]
    number = int(given) if given.isdecimal() and len(given) < 10 else 0
    return JSONResponse(issued_codes.look_up(requests.relay_of(request).spool, number), headers=requests.NO_STORE)


async def _code(request: Request) -> Response:
    spool, address = requests.relay_of(request).spool, request.client.host if request.client else "an unknown address"

    async def answer(joiner: str, body: bytes) -> bytes:
        return await asyncio.to_thread(issued_codes.answer, spool, joiner, address, body)

    return await _serve(request, CODE_PATH, answer)


router = APIRouter()
router.add_route(SYNC_PATH, _sync, ["POST"], include_in_schema=False)
router.add_route(BLOCKS_PATH, _blocks, ["POST"], include_in_schema=False)
router.add_route(JOIN_PATH, _join, ["POST"], include_in_schema=False)
router.add_route(CODE_PATH, _code, ["POST"], include_in_schema=False)
router.add_route(CODE_PATH + "/{number}", _look_up_code, ["GET"], include_in_schema=False)
