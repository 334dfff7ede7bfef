"""The routes that other nodes call."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable

from fastapi import APIRouter
from starlette.requests import Request
from starlette.responses import Response

from agent_comm.crypto import signatures
from agent_comm.crypto.errors import Refused
from agent_comm.node import counters
from agent_comm.node.errors import AgentCommError
from agent_comm.node.federation.auth import UNKNOWN_CHALLENGE
from agent_comm.node.federation.wire import JOIN_PATH, SYNC_PATH, Sync
from agent_comm.node.mesh import pairing
from agent_comm.relay.context import Relay
from agent_comm.relay.http import requests

log = logging.getLogger(__name__)

Handler = Callable[[Relay, Request, str, bytes], Awaitable[bytes]]


def _signed(path: str, handler: Handler) -> Callable[[Request], Awaitable[Response]]:
    async def route(request: Request) -> Response:
        relay: Relay = request.app.state.relay
        exchange, limits = relay.exchange, relay.spool.settings.limits
        signed, known = None, False
        try:
            signed = signatures.verify_request(request.method, path, dict(request.headers))
            exchange.refresh()
            known = signed.signer in exchange.roster.peers
            if known:
                body = await requests.read(request, limits.request_bytes)
            else:
                body = await requests.read(request, limits.stranger_request_bytes, "stranger_request_bytes")
            exchange.gate.check(signed, body)
            answer = await handler(relay, request, signed.signer, body)
            response = exchange.gate.respond(signed, signed.signer in exchange.roster.peers, 200, answer, time.time())
        except AgentCommError as error:
            if error.code != UNKNOWN_CHALLENGE:
                counters.refusals["call", error.code] += 1
                log.log(logging.DEBUG if isinstance(error, Refused) else logging.WARNING, "Refused a call: %s", error)
            response = exchange.gate.refuse(signed, known, error, time.time())
        relay.stir()
        kind = "application/octet-stream" if response.status == 200 else "application/json"
        return Response(response.body, response.status, {**response.headers, "cache-control": "no-store"}, kind)

    return route


async def _sync(relay: Relay, request: Request, peer: str, body: bytes) -> bytes:
    exchange, sync = relay.exchange, Sync.decode(body)
    verdicts = await relay.take_in(peer, sync)
    exchange.got_request(peer, sync)
    owes_nothing = not (sync.carried or exchange.lacks_records(peer))
    if sync.take and sync.wait and owes_nothing and not await _wait(relay, request, peer, sync.wait):
        # Nothing is loaded for a caller that has gone.
        sync.take = False
    return exchange.response(peer, sync, verdicts).encode()


async def _wait(relay: Relay, request: Request, peer: str, seconds: float) -> bool:
    """Whether the caller is still there afterwards."""
    link = relay.exchange.links.get(peer)
    if link is None:
        return True
    gone = asyncio.ensure_future(requests.hang_up(request))
    gone.add_done_callback(lambda _: relay.stir())
    link.waiting += 1
    takes = link.takes

    def has_gone() -> bool:
        # A peer asks once at a time, so a newer request means that this one's connection died without a word.
        return gone.done() or link.takes != takes

    relay.stir()
    try:
        await relay.until(lambda: has_gone() or relay.stopping.is_set() or relay.exchange.should_answer(peer), seconds)
        return not has_gone()
    finally:
        link.waiting -= 1
        gone.cancel()


async def _join(relay: Relay, request: Request, caller: str, body: bytes) -> bytes:
    answer = await asyncio.to_thread(pairing.admit, relay.spool, relay.exchange.keys, caller, body)
    relay.exchange.refresh()
    return answer


router = APIRouter()
for _path, _handler in ((SYNC_PATH, _sync), (JOIN_PATH, _join)):
    router.add_route(_path, _signed(_path, _handler), ["POST"], include_in_schema=False)
