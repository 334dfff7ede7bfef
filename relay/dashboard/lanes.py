"""Slow reading, kept away from forwarding."""

import asyncio
import contextlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Generic, TypeVar

from agent_comm.node.spool.database import Spool

Reader = TypeVar("Reader")
T = TypeVar("T")

_IDLE_SECONDS = 300.0


class Lane(Generic[Reader]):
    """One thread with a Spool of its own. The relay's has a single reading connection, which forwarding needs.

    The Spool, and the reader that is made from it, go when nobody has looked for a while.
    """

    def __init__(self, like: Spool, make: Callable[[Spool], Reader]) -> None:
        self._like = like
        self._make = make
        self._thread = ThreadPoolExecutor(1, "dashboard")
        self._open: tuple[Spool, Reader] | None = None
        self._idle: asyncio.TimerHandle | None = None

    def run(self, work: Callable[[Reader], T]) -> asyncio.Future[T]:
        loop = asyncio.get_running_loop()
        if self._idle:
            self._idle.cancel()
        self._idle = loop.call_later(_IDLE_SECONDS, self._thread.submit, self._release)
        return loop.run_in_executor(self._thread, self._do, work)

    def close(self) -> None:
        if self._idle:
            self._idle.cancel()
        self._thread.shutdown(cancel_futures=True)
        self._release()

    def _do(self, work: Callable[[Reader], T]) -> T:
        if self._open is None:
            spool = Spool(self._like.home, self._like.settings, self._like.clock)
            self._open = spool, self._make(spool)
        return work(self._open[1])

    def _release(self) -> None:
        if self._open is not None:
            with contextlib.closing(self._open[0]):
                self._open = None
