"""The rate at which a relay takes up requests whose callers have not authenticated.

A request over the rate waits, and is not refused: a refusal would cost nearly as much, and bring the next one sooner.
"""

import asyncio
from collections import Counter
from dataclasses import dataclass

from agent_comm.node.federation.throttle import TokenBucket

# Such a request costs up to half a millisecond. The burst lets the largest mesh reconnect to its hub at once.
PER_SECOND, BURST = 100, 1000
# A large request counts once more for each so many bytes.
_REQUEST_BYTES = 32 * 1024
# However many large ones end together, the next turn comes before a peer gives up its attempt to connect.
_MAX_DEBT = 2 * PER_SECOND


@dataclass(frozen=True, slots=True)
class _Waiter:
    address: str
    earlier: int


class Admission:
    def __init__(self) -> None:
        self._bucket = TokenBucket(PER_SECOND * 60, BURST)
        self._waiting: dict[asyncio.Future[None], _Waiter] = {}
        self._timer: asyncio.TimerHandle | None = None

    def ask(self, address: str, earlier: int) -> asyncio.Future[None] | None:
        """None if a request may start now, and else a future to await or cancel.

        `earlier` counts the requests on its connection that have not authenticated.
        """
        loop = asyncio.get_running_loop()
        if not self._waiting and self._bucket.take(1, loop.time()):
            return None
        self._waiting[turn := loop.create_future()] = _Waiter(address, earlier)
        turn.add_done_callback(lambda _: self._waiting.pop(turn, None))
        self._timer = self._timer or loop.call_later(1 / PER_SECOND, self._admit)
        return turn

    def settle(self, size: int, *, is_authenticated: bool) -> None:
        """Gives a request's turn back if it has authenticated, and otherwise charges for its size."""
        self._bucket.add(1 if is_authenticated else -size / _REQUEST_BYTES, _MAX_DEBT)
        if is_authenticated and self._timer:
            self._timer.cancel()
            self._admit()

    def _admit(self) -> None:
        """The address with the fewest waiting goes first, and within it the connection that has had the least."""
        loop = asyncio.get_running_loop()
        waiting = {turn: waiter for turn, waiter in self._waiting.items() if not turn.done()}
        crowds = Counter(waiter.address for waiter in waiting.values())
        while waiting and self._bucket.take(1, loop.time()):
            turn = min(waiting, key=lambda turn: (crowds[waiting[turn].address], waiting[turn].earlier))
            turn.set_result(None)
            del waiting[turn]
        self._timer = loop.call_later(1 / PER_SECOND, self._admit) if waiting else None
