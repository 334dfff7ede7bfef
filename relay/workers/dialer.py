"""Keeping a connection to one peer: finding it, then pushing and pulling until something fails."""

import asyncio
import logging
from functools import partial

from agent_comm.node.errors import AgentCommError
from agent_comm.node.federation.auth import RequestSigner
from agent_comm.node.federation.driver import Post
from agent_comm.relay.context import Relay
from agent_comm.relay.tasks import first_error, running, together
from agent_comm.relay.workers.silence import SilenceWatch
from agent_comm.relay.workers.transfers import move_blocks
from agent_comm.transports.http import peer as http

log = logging.getLogger(__name__)

# A peer that ends each pull at once with nothing to say must not make this end spin.
_MAX_EMPTY_PULLS = 20
_MAX_HINTS = 16


class _Reset(Exception):
    """Ends a connection that is to be made anew at once."""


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
            except* _Reset:
                protocol.abandon_pushes(peer)
            except* AgentCommError as errors:
                await self._driver.fail(peer, first_error(errors))
            except* Exception as errors:
                # One peer's failure must not stop mail to the others.
                if self.is_current():
                    log.error("Unexpected failure with %s", peer, exc_info=errors)
                    protocol.disconnected(peer, f"Unexpected failure: {type(first_error(errors)).__name__}")
            self._relay.notify_waiters()

    async def _open(self) -> http.PeerConnection:
        hints = [url for found in self._relay.hints.get(self._peer, {}).values() for url in found[:_MAX_HINTS]]
        candidates = list(dict.fromkeys([*self._protocol.urls(self._peer), *hints]))
        return await http.connect(self._signer, candidates, self._relay.spool.settings.limits.request_bytes)

    async def _connect(self) -> None:
        """Works one connection until a call fails, which raises, or the protocol has it reset."""
        connection = await self._open()
        try:
            resets, post, watch = self._protocol.resets(self._peer), connection.call, SilenceWatch(connection)
            await self._driver.connect(self._peer, connection.url, post)
            self._relay.notify_waiters()
            self._relay.housekeeping_wanted.set()
            blocks = move_blocks(self._relay, self._peer, post)
            await together(self._push(post, resets), self._pull(watch), self._watch(watch), blocks)
        finally:
            await connection.close()

    async def _watch(self, watch: SilenceWatch) -> None:
        async def is_reachable() -> bool:
            try:
                await (await self._open()).close()
            except AgentCommError:
                return False
            return True

        await watch.until_silent(is_reachable)
        log.info("The connection to %s went silent. Connecting anew.", self._protocol.roster.name(self._peer))
        self._protocol.went_silent(self._peer)
        self._relay.notify_waiters()

    async def _push(self, post: Post, resets: int) -> None:
        """Starts a push whenever there is news. One that has found nothing to carry lets those under way end first."""
        protocol, peer, relay = self._protocol, self._peer, self._relay
        under_way, is_blocked = 0, False

        async def push() -> None:
            nonlocal under_way, is_blocked
            is_blocked = not await self._driver.call(peer, "push", post) and under_way > 1
            under_way -= 1
            relay.notify_waiters()

        def is_due() -> bool:
            if protocol.resets(peer) != resets:
                return True
            return not is_blocked and (not under_way or protocol.is_in_flight(peer)) and protocol.should_push(peer)

        async with running() as start:
            while True:
                await relay.until(is_due)
                if protocol.resets(peer) != resets:
                    raise _Reset
                under_way += 1
                start(push())
                # Yield, so that the push takes its rows before the next is considered.
                await asyncio.sleep(0)

    async def _pull(self, watch: SilenceWatch) -> None:
        empty = 0
        while True:
            started, wait = self._protocol.timer(), self._protocol.pull_seconds(self._peer)
            response = await self._driver.call(self._peer, "pull", partial(watch.pull, wait), wait)
            self._relay.notify_waiters()
            if response and response.envelopes:
                empty = 0
                # Yield the processor to the agent that has just been woken to read the mail.
                await asyncio.sleep(0.001)
            else:
                empty = empty + 1 if self._protocol.timer() - started < 1 else 0
            if empty > _MAX_EMPTY_PULLS:
                await asyncio.sleep(0.5)
