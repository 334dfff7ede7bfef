"""Noticing that a connection has gone silent, as all do when a laptop changes its network.

A late answer alone proves nothing, since the link or the peer may be slow. So a connection counts as silent only if its
pull is overdue and stays so while the peer answers on a new one.
"""

import asyncio
from collections.abc import Awaitable, Callable

from agent_comm.node.federation.wire import crossing_seconds
from agent_comm.transports.http.peer import PeerConnection

# Allowed for an answer that is due, and again once the peer has shown that it can answer
_GRACE_SECONDS = 1.0


class SilenceWatch:
    def __init__(self, connection: PeerConnection) -> None:
        self._connection = connection
        self._is_overdue = asyncio.Event()
        self._timer: asyncio.TimerHandle | None = None
        self._signs_of_life = 0

    async def pull(self, wait: float, path: str, body: bytes, seconds: float) -> bytes:
        """Posts a request that the peer may keep for `wait` seconds."""
        self._expect(wait + crossing_seconds(len(body)))
        try:
            return await self._connection.call(path, body, seconds, lambda: self._expect(_GRACE_SECONDS))
        finally:
            self._expect(None)

    def _expect(self, seconds: float | None) -> None:
        self._signs_of_life += 1
        self._is_overdue.clear()
        if self._timer:
            self._timer.cancel()
        if seconds is not None:
            self._timer = asyncio.get_running_loop().call_later(seconds + _GRACE_SECONDS, self._is_overdue.set)

    async def until_silent(self, is_reachable: Callable[[], Awaitable[bool]]) -> None:
        """`is_reachable` tries a new connection."""
        while True:
            await self._is_overdue.wait()
            before = self._signs_of_life
            answered = await is_reachable()
            await asyncio.sleep(_GRACE_SECONDS)
            if answered and self._signs_of_life == before:
                return
