"""What the parts of a running relay share."""

import asyncio
import contextlib
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from fastapi import FastAPI

from agent_comm.node.mesh.exchange import Exchange
from agent_comm.node.mesh.sync import Sync, Verdicts
from agent_comm.node.spool import Spool


@dataclass(frozen=True)
class Options:
    host: str
    port: int
    advertise: tuple[str, ...] = ()
    hub: bool = False
    listen: bool = True
    nats: tuple[str, ...] = ()


class Relay:
    def __init__(self, spool: Spool, options: Options, port: int | None) -> None:
        self.spool = spool
        self.options = options
        self.port = port
        self.exchange = Exchange(spool)
        self.app = FastAPI(title="agent-comm", openapi_url=None)
        self.stopping = asyncio.Event()
        self.hints: dict[str, dict[str, list[str]]] = defaultdict(dict)
        """Further URLs to try, by node and then by where they were learnt."""
        self.chores_wanted = asyncio.Event()
        self.counts: Counter[tuple[str, str]] = Counter()
        """Since the start, by event and reason, for /metrics. Both are this program's own words, never a caller's."""
        self._waiters: dict[asyncio.Future[None], Callable[[], bool]] = {}

    def stop(self) -> None:
        self.stopping.set()
        self.stir()

    def refresh(self) -> None:
        self.exchange.refresh()
        self.stir()

    def stir(self) -> None:
        """Call it after any change that someone may be waiting for."""
        for future, condition in self._waiters.items():
            if not future.done() and condition():
                future.set_result(None)
        if self.exchange.courier.marks:
            self.chores_wanted.set()

    async def until(self, condition: Callable[[], bool], seconds: float | None = None) -> None:
        """Returns once the condition holds or the time is up. The condition is cheap, and is tried at every stir."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not condition():
                    future = asyncio.get_running_loop().create_future()
                    self._waiters[future] = condition
                    try:
                        await future
                    finally:
                        del self._waiters[future]

    async def take_in(self, peer: str, sync: Sync) -> Verdicts:
        if not (sync.records or sync.carried):
            return self.exchange.take_in(peer, sync)
        try:
            return await asyncio.to_thread(self.exchange.take_in, peer, sync)
        finally:
            self.exchange.refresh()
