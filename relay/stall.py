"""Keeping a relay's links up while another process keeps the spool's write lock, as a suspended one does.

A call that waited for the lock would time out, and the peer would take this node for offline. So the relay's own writes
give up soon, and from then on it answers at once: envelopes are refused for now, and records wait in memory.
"""

import asyncio
import contextlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeVar

from agent_comm.crypto.envelopes import envelope_id
from agent_comm.crypto.errors import Refused
from agent_comm.crypto.records import Record
from agent_comm.node import counters
from agent_comm.node.errors import AgentCommError
from agent_comm.node.federation import receiver
from agent_comm.node.federation.protocol import SyncProtocol
from agent_comm.node.federation.wire import Acks, Rejection, Sync
from agent_comm.node.mesh import feed_reader
from agent_comm.node.mesh.membership import REVOCATION
from agent_comm.node.settings import MIB
from agent_comm.node.spool.database import stall_timeout
from agent_comm.node.spool.errors import Busy

T = TypeVar("T")

# Well under the gap between two pulls after which a peer counts this node as gone
_STALL_SECONDS = 1.5
# A peer offers again, within a minute, any record that there was no room for.
_MAX_RECORD_BYTES = 8 * MIB
# Enough that mail finds one free while transfers wait for the disk
_MAX_THREADS = 32
_REFUSAL = "Another process there keeps the spool's write lock, so nothing can be stored."


class StallGuard:
    def __init__(self, protocol: SyncProtocol) -> None:
        self._protocol = protocol
        self.is_stalled = False
        # Not the loop's threads, all of which may be taken by requests that wait for the lock
        self._threads = ThreadPoolExecutor(_MAX_THREADS, thread_name_prefix="write")
        self._records: dict[str, tuple[str, Record]] = {}
        """By id, each with the peer that offered it."""

    async def run(self, work: Callable[[], T]) -> T:
        """Does work that may write, in a thread. If it raises Busy, the spool is stalled until `recover` succeeds."""

        def briefly() -> T:
            with stall_timeout(_STALL_SECONDS):
                return work()

        try:
            return await asyncio.get_running_loop().run_in_executor(self._threads, briefly)
        except Busy:
            self.is_stalled = True
            raise

    def postpone(self, peer: str, sync: Sync) -> Acks:
        """Keeps a sync's records for `recover`, and has its envelopes sent again. Raises if the peer is no member."""
        roster = self._protocol.roster
        if peer not in roster.peers and sync.records:
            # The records may admit it, so it must not be told that it is unknown.
            raise Busy(_REFUSAL)
        receiver.check_membership(roster, peer)
        in_feeds = (each.record for each in feed_reader.checked(roster.mesh, sync.records))
        used = sum(len(record.text) for _, record in self._records.values())
        for record in (*roster.news_in(sync.records), *in_feeds):
            # Other records may take only half of the room, so that they cannot crowd out a revocation.
            room = _MAX_RECORD_BYTES if record.kind == REVOCATION else _MAX_RECORD_BYTES // 2
            if record.id not in self._records and used + len(record.text) <= room:
                self._records[record.id] = peer, record
                used += len(record.text)
        counters.refusals["envelope", Busy.code] += len(sync.envelopes)
        return Acks([], [Rejection(envelope_id(each.data), Busy.code, _REFUSAL, retry=True) for each in sync.envelopes])

    async def recover(self) -> None:
        """Ends a stall, or raises Busy. The records are stored before any more mail, since one may be a revocation."""
        try:
            await self.run(self._take_a_turn)
            await self._store_records()
        except Busy:
            raise
        except AgentCommError:
            # The lock is free. Housekeeping meets and reports the other fault.
            self._records.clear()
        self.is_stalled = False

    async def _store_records(self) -> None:
        protocol = self._protocol
        while self._records:
            peer, _ = next(iter(self._records.values()))
            offered = {id: record.to_wire() for id, (by, record) in self._records.items() if by == peer}
            node = protocol.spool, protocol.keys, protocol.roster
            with contextlib.suppress(Refused):
                await self.run(partial(receiver.receive, *node, peer, Sync("", 0, [], list(offered.values()))))
            for id in offered:
                self._records.pop(id, None)
            protocol.refresh()

    def _take_a_turn(self) -> None:
        with self._protocol.spool.write():
            pass

    async def close(self) -> None:
        """Waits for the writes that are under way."""
        await asyncio.to_thread(self._threads.shutdown)
