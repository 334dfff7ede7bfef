"""Keeping a connection to one peer: finding it, then giving and taking until something fails."""

import asyncio
import contextlib
import logging

from agent_comm.node.errors import AgentCommError
from agent_comm.node.federation.auth import Declined
from agent_comm.node.federation.peer import Link
from agent_comm.node.federation.wire import SYNC_PATH, WAIT_SECONDS, Sync, patience
from agent_comm.relay.context import Relay
from agent_comm.relay.tasks import together
from agent_comm.transports.http import peer as http

log = logging.getLogger(__name__)

# A peer that ends each wait at once with nothing to say must not make this end spin.
_EMPTY_ROUNDS = 20
_MAX_HINTS = 16


class Dialer:
    def __init__(self, relay: Relay, peer: str, link: Link) -> None:
        self._relay = relay
        self._exchange = relay.exchange
        self._peer = peer
        self.link = link

    async def run(self) -> None:
        """Until the peer is no longer in the mesh."""
        exchange, link = self._exchange, self.link
        while self._wanted():
            await self._relay.until(lambda: exchange.timer() >= link.dial_at, max(link.dial_at - exchange.timer(), 0))
            try:
                await self._converse()
            except* AgentCommError as errors:
                await self._failed(errors.exceptions[0])
            except* Exception as errors:
                # One peer's trouble must not stop mail to the others.
                if self._wanted():
                    log.error("Unexpected failure with %s", self._peer, exc_info=errors)
                    exchange.call_failed(self._peer, f"Unexpected failure: {type(errors.exceptions[0]).__name__}")
            self._relay.stir()

    def _wanted(self) -> bool:
        return self._exchange.links.get(self._peer) is self.link

    async def _failed(self, error: Exception) -> None:
        declined = isinstance(error, Declined)
        self._exchange.call_failed(self._peer, f"It refused this node: {error}" if declined else str(error))
        if isinstance(error, Declined) and error.records:
            with contextlib.suppress(AgentCommError):
                await asyncio.to_thread(self._exchange.take_records, self._peer, error.records)

    async def _converse(self) -> None:
        exchange, peer = self._exchange, self._peer
        hints = [url for found in self._relay.hints.get(peer, {}).values() for url in found[:_MAX_HINTS]]
        candidates = list(dict.fromkeys([*exchange.urls(peer), *hints]))
        connection = await http.connect(self.link.caller, candidates, exchange.spool.settings.limits.request_bytes)
        try:
            try:
                await self._sync(connection, exchange.greeting(peer))
            except Declined as refusal:
                if not exchange.got_refusal(peer, refusal):
                    raise
                await self._sync(connection, exchange.greeting(peer))
            self.link.connect(exchange.timer(), connection.url)
            self._relay.chores_wanted.set()
            await together(self._give(connection), self._take(connection))
        finally:
            await connection.close()

    async def _give(self, connection: http.PeerConnection) -> None:
        while True:
            # A request of the peer's that is already waiting carries it sooner.
            await self._relay.until(lambda: not self.link.waiting and self._exchange.has_news(self._peer))
            request = self._exchange.giving(self._peer)
            if request.records or request.carried:
                await self._sync(connection, request)
            else:
                await asyncio.sleep(0)

    async def _take(self, connection: http.PeerConnection) -> None:
        empty = 0
        while True:
            started = self._exchange.timer()
            response = await self._sync(connection, self._exchange.taking(self._peer, WAIT_SECONDS))
            if response.carried:
                # Whoever has just been woken to read it has the processor first.
                await asyncio.sleep(0.001)
            hasty = not response.carried and self._exchange.timer() - started < 1
            empty = empty + 1 if hasty else 0
            if empty > _EMPTY_ROUNDS:
                await asyncio.sleep(0.5)

    async def _sync(self, connection: http.PeerConnection, request: Sync) -> Sync:
        body = request.encode()
        response = Sync.decode(await connection.call(SYNC_PATH, body, request.wait + patience(len(body))))
        self._exchange.got_response(self._peer, request, response)
        self._exchange.owe(self._peer, await self._relay.take_in(self._peer, response))
        self._relay.stir()
        return response
