"""Keeping a connection to one peer: finding it, then pushing and pulling until something fails."""

import asyncio
import logging

from agent_comm.node.errors import AgentCommError
from agent_comm.node.federation.auth import RequestSigner
from agent_comm.node.federation.driver import Post
from agent_comm.node.federation.wire import WAIT_SECONDS
from agent_comm.relay.context import Relay
from agent_comm.relay.tasks import together
from agent_comm.relay.workers.transfers import move_blocks
from agent_comm.transports.http import peer as http

log = logging.getLogger(__name__)

# A peer that ends each pull at once with nothing to say must not make this end spin.
_MAX_EMPTY_PULLS = 20
_MAX_HINTS = 16


class Dialer:
    def __init__(self, relay: Relay, peer: str, signer: RequestSigner) -> None:
        self._relay, self._protocol, self._driver = relay, relay.protocol, relay.driver
        self._peer, self._signer = peer, signer

    def is_current(self) -> bool:
        """False once the peer has left the mesh, or this node has a new identity."""
        return self._protocol.signer(self._peer) is self._signer

    async def run(self) -> None:
        protocol, peer = self._protocol, self._peer
        while self.is_current():
            await self._relay.until(lambda: not protocol.dial_seconds(peer), protocol.dial_seconds(peer))
            try:
                await self._connect()
            except* AgentCommError as errors:
                await self._driver.fail(peer, errors.exceptions[0])
            except* Exception as errors:
                # One peer's failure must not stop mail to the others.
                if self.is_current():
                    log.error("Unexpected failure with %s", peer, exc_info=errors)
                    protocol.disconnected(peer, f"Unexpected failure: {type(errors.exceptions[0]).__name__}")
            self._relay.notify_waiters()

    async def _connect(self) -> None:
        hints = [url for found in self._relay.hints.get(self._peer, {}).values() for url in found[:_MAX_HINTS]]
        candidates = list(dict.fromkeys([*self._protocol.urls(self._peer), *hints]))
        connection = await http.connect(self._signer, candidates, self._relay.spool.settings.limits.request_bytes)
        try:
            await self._driver.connect(self._peer, connection.url, connection.call)
            self._relay.notify_waiters()
            self._relay.housekeeping_wanted.set()
            post = connection.call
            await together(self._push(post), self._pull(post), move_blocks(self._relay, self._peer, post))
        finally:
            await connection.close()

    async def _push(self, post: Post) -> None:
        while True:
            await self._relay.until(lambda: self._protocol.should_push(self._peer))
            if await self._driver.call(self._peer, "push", post):
                self._relay.notify_waiters()
            else:
                await asyncio.sleep(0)

    async def _pull(self, post: Post) -> None:
        empty = 0
        while True:
            started = self._protocol.timer()
            response = await self._driver.call(self._peer, "pull", post, WAIT_SECONDS)
            self._relay.notify_waiters()
            if response and response.envelopes:
                empty = 0
                # Yield the processor to the agent that has just been woken to read the mail.
                await asyncio.sleep(0.001)
            else:
                empty = empty + 1 if self._protocol.timer() - started < 1 else 0
            if empty > _MAX_EMPTY_PULLS:
                await asyncio.sleep(0.5)
