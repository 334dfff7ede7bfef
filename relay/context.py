"""What the parts of a running relay share."""

import asyncio
import contextlib
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from fastapi import FastAPI

from agent_comm.node.federation import receiver
from agent_comm.node.federation.driver import Driver
from agent_comm.node.federation.protocol import SyncProtocol
from agent_comm.node.federation.window import BATCH_BYTES
from agent_comm.node.federation.wire import Acks, Sync
from agent_comm.node.spool.database import Spool
from agent_comm.node.spool.errors import Busy
from agent_comm.node.transfers.table import TransferTable
from agent_comm.relay.stall import StallGuard

# A thread keeps a slow disk or another writer from holding up the relay. On a quick disk it costs more than it saves,
# since two threads that both use SQLite hand over the interpreter at every row.
_QUICK_COMMIT_SECONDS = 0.02
# For a few milliseconds mail gives way to other writers, and a large batch for longer, which lets its readers keep up.
_TRIES = 2
_BYTES_A_TRY = 16 * 1024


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
        # Any error from here on may be sent to a peer or a client.
        spool.hide_lock_holder()
        self.spool = spool
        self.options = options
        self.port = port
        self.protocol = SyncProtocol(spool)
        self.guard = StallGuard(self.protocol)
        self.driver = Driver(self.protocol, self._store, time.time, self.until)
        self.transfers = TransferTable(self.protocol, self.guard.run)
        self.app = FastAPI(title="agent-comm", openapi_url=None)
        self.app.state.relay = self
        self.stopping = asyncio.Event()
        self.hints: dict[str, dict[str, list[str]]] = defaultdict(dict)
        """Further URLs to try, by node and then by where they were learnt."""
        self.housekeeping_wanted = asyncio.Event()
        self.counts: Counter[tuple[str, str]] = Counter()
        """Since the start, by event and reason, for /metrics. Both are this program's own words, never a caller's."""
        self._waiters: dict[asyncio.Future[None], Callable[[], bool]] = {}

    def stop(self) -> None:
        self.stopping.set()
        self.notify_waiters()

    def refresh(self) -> None:
        self.protocol.refresh()
        self.notify_waiters()

    def notify_waiters(self) -> None:
        """Wakes each `until` whose condition now holds. Call it after any change that one may be waiting for."""
        for future, condition in self._waiters.items():
            if not future.done() and condition():
                future.set_result(None)
        if self.protocol.confirms:
            self.housekeeping_wanted.set()

    async def until(self, condition: Callable[[], bool], seconds: float | None = None) -> None:
        """Returns once the condition holds or the time is up. It must be cheap: `notify_waiters` tries it."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not condition():
                    future = asyncio.get_running_loop().create_future()
                    self._waiters[future] = condition
                    try:
                        await future
                    finally:
                        del self._waiters[future]

    async def _store(self, peer: str, sync: Sync) -> Acks:
        """Commits a peer's records and envelopes, or postpones them while the spool is stalled."""
        if not (sync.records or sync.envelopes):
            receiver.check_membership(self.protocol.roster, peer)
            return Acks()
        if not self.guard.is_stalled:
            with contextlib.suppress(Busy):
                return await self._commit(peer, sync)
        self.housekeeping_wanted.set()
        return self.guard.postpone(peer, sync)

    async def _commit(self, peer: str, sync: Sync) -> Acks:
        """Commits on the event loop if that will be quick, and else in a thread."""
        node = self.spool, self.protocol.keys, self.protocol.roster
        size = sum(len(envelope.data) for envelope in sync.envelopes)
        try:
            if sync.records or size > BATCH_BYTES or self.spool.commit_seconds > _QUICK_COMMIT_SECONDS:
                return await self.guard.run(partial(receiver.receive, *node, peer, sync))
            batch = receiver.OpenedBatch(*node, peer, sync.envelopes)
            for _ in range(_TRIES + size // _BYTES_A_TRY):
                with contextlib.suppress(Busy):
                    return batch.commit(blocking=False)
                await asyncio.sleep(0.001)
            return await self.guard.run(batch.commit)
        finally:
            self.protocol.refresh()
