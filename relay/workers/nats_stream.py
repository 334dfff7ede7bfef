"""Reading, writing and checking the NATS stream over one connection, until something fails."""

import asyncio
import logging
import math
import os
from functools import partial

from agent_comm.crypto.records import Record
from agent_comm.node.errors import AgentCommError
from agent_comm.node.federation.protocol import Broker
from agent_comm.node.nats import record_sync, wire
from agent_comm.node.nats.checkpoint import Witnesses
from agent_comm.node.nats.consumer import DROPPED, Arrival, Reader
from agent_comm.node.nats.publisher import Custody
from agent_comm.node.nats.wire import CARDS, MEMBERS, UNKNOWN_ORIGIN, Draft
from agent_comm.relay.context import Relay
from agent_comm.relay.tasks import together
from agent_comm.transports.nats.connection import NO_STREAM, Connection, Survey

log = logging.getLogger(__name__)

_CHECK_SECONDS = 15.0
_CLOCK_SECONDS = 3600.0
_STALL_SECONDS = 5.0
# Marks gather for this long, and so do cards, so that they take few turns at the write lock.
_GATHER_SECONDS = 0.2
_BATCH_ENTRIES = 128
_BATCH_BYTES = 1024 * 1024
_WIPED = "The NATS stream was wiped or restored. Whatever is unanswered goes again."
_OVERRUN = "The NATS stream has dropped entries that were still needed, as too old or too many. They go again."


class Recheck(Exception):
    """The stream may have lost something. Reading and writing stop, and `start` finds out."""


class Streaming:
    def __init__(self, relay: Relay, connection: Connection, custody: Custody, broker: Broker) -> None:
        self._relay, self._exchange, self._connection = relay, relay.exchange, connection
        self._custody, self._broker = custody, broker
        self._reader = Reader(custody, relay.counts)
        self._rung = {topic: asyncio.Event() for topic in self._reader.topics}
        self._newest = dict.fromkeys(self._reader.topics, 0)
        self._caught_up: set[str] = set()
        self._doubt = False
        self._drops: dict[str, int] = {}
        self._leader, self._clock_at = "", -math.inf

    async def subscribe(self) -> None:
        for topic in self._reader.topics:
            await self._connection.on_ring(topic, partial(self._ring, topic))

    def _ring(self, topic: str, seq: int) -> None:
        """A position of 0 says nothing, so the topic is read until the stream says that there is no more."""
        self._newest[topic] = seq
        self._rung[topic].set()
        self._doubt |= 0 < seq <= self._custody.bookmark.top

    async def start(self) -> None:
        """Nothing is read or sent until the stream is known for what it is, and no mail before the revocations."""
        self._custody.start_over()
        self._caught_up.clear()
        await asyncio.to_thread(self._custody.save)
        # Once an entry of its own is confirmed, a new leader has caught up with all before it.
        marker = await self._set_clock()
        await self._recover()
        self._custody.bookmark.saw(marker.seq, marker.data)
        await self._read(MEMBERS, until=marker.seq)

    async def run(self) -> None:
        for topic in self._reader.topics:
            self._ring(topic, 0)
        following = map(self._follow, self._reader.topics)
        await together(*following, self._keep_sending(), self._keep_stocked(), self._write_down(), self._watch())

    # Checking

    async def _set_clock(self) -> wire.Entry:
        data = os.urandom(8).hex().encode()
        marker = await self._connection.entry(await self._connection.append(wire.CLOCK, data))
        if marker is None or marker.data != data:
            raise AgentCommError("NATS does not keep what it confirms.", code=NO_STREAM)
        self._custody.set_clock(marker)
        self._clock_at = self._exchange.timer()
        return marker

    async def _survey(self) -> tuple[Survey, bool]:
        """And whether the witnesses agree."""
        witnesses = Witnesses.of(self._custody.bookmark)
        survey = await self._connection.survey()
        found = {seq: await self._connection.entry(seq) for seq in witnesses.to_fetch(survey.extent)}
        if None in found.values():
            # A full stream may have dropped it just now.
            first = (await self._connection.survey()).extent.first
            found = {seq: entry for seq, entry in found.items() if entry or seq >= first}
        return survey, witnesses.agree(survey.extent, found)

    async def _recover(self) -> None:
        survey, intact = await self._survey()
        self._leader = survey.leader
        if intact and self._custody.checked(survey.extent):
            return
        await asyncio.to_thread(self._custody.recover, survey.extent, wiped=not intact)
        self._custody.checked(survey.extent)
        self._reader = Reader(self._custody, self._relay.counts)
        self._relay.counts["nats_lost", "overrun" if intact else "wiped"] += 1
        self._relay.chores_wanted.set()
        log.warning(_OVERRUN if intact else _WIPED)

    async def check(self) -> None:
        survey, intact = await self._survey()
        if not (intact and self._custody.checked(survey.extent)):
            raise Recheck
        # Each server stamps entries by its own clock.
        if survey.leader != self._leader or self._exchange.timer() - self._clock_at > _CLOCK_SECONDS:
            await self._set_clock()
        self._leader = survey.leader

    async def repeat(self) -> None:
        if nodes := self._custody.stalled():
            await asyncio.to_thread(self._custody.release, nodes)
            for node in nodes:
                self._broker.courier.restart(node)
            self._relay.stir()

    def _log_drops(self) -> None:
        """Strangers are left out: every new node is one for a moment."""
        counts = self._relay.counts.items()
        drops = {reason: count for (event, reason), count in counts if event == DROPPED and reason != UNKNOWN_ORIGIN}
        if drops != self._drops:
            self._drops, totals = drops, ", ".join(f"{count} {reason}" for reason, count in sorted(drops.items()))
            log.warning("Dropped from NATS since this relay started: %s.", totals)

    async def _watch(self) -> None:
        exchange, mine = self._exchange, self._custody.bookmark
        checked_at = repeated_at = exchange.timer()
        while True:
            await asyncio.sleep(1)
            now = exchange.timer()
            checking = self._doubt or now - checked_at >= _CHECK_SECONDS
            if checking:
                self._doubt, checked_at = False, now
                await self.check()
                self._log_drops()
                await asyncio.to_thread(self._custody.save)
            for topic in self._rung:
                if (checking and mine.cursors.get(topic, 0) < mine.top) or mine.recognised(topic, exchange.roster):
                    self._ring(topic, 0)
            if now - repeated_at >= _STALL_SECONDS:
                repeated_at = now
                await self.repeat()

    # Reading

    async def _follow(self, topic: str) -> None:
        while True:
            await self._rung[topic].wait()
            if topic == CARDS:
                await asyncio.sleep(_GATHER_SECONDS * max(len(self._exchange.links) / 40, 1))
            self._rung[topic].clear()
            await self.read(topic)

    async def read(self, topic: str) -> None:
        await self._read(topic)
        self._caught_up.add(topic)
        if topic == CARDS and self._reader.has_own_card():
            await asyncio.to_thread(self._reader.store_own_card)
            self._relay.refresh()

    async def _read(self, topic: str, until: int | None = None) -> None:
        mine, reader = self._custody.bookmark, self._reader
        cursor, top, ended = mine.resume(topic, self._exchange.roster), mine.top, False
        while not ended:
            batch: list[Arrival] = []
            for _ in range(_BATCH_ENTRIES):
                entry = await self._connection.entry(cursor + 1, topic)
                # What the stream held at the last check has no more under this topic.
                cursor = max(cursor, top) if entry is None else entry.seq
                if entry and (posting := reader.screen(topic, entry)):
                    arrival = reader.complete(entry, posting, await self._connection.parts(posting))
                    batch += [arrival] if arrival else []
                ended = entry is None or (cursor == self._newest[topic] if until is None else cursor >= until)
                if ended or sum(len(arrival.body) for arrival in batch) >= _BATCH_BYTES:
                    break
            if batch:
                outcome = await asyncio.to_thread(reader.store, topic, batch)
                self._exchange.refresh()
                reader.settle(topic, outcome)
                self._relay.stir()
                for answer in outcome.answers:
                    await self._post(answer)
            mine.advance(topic, cursor)

    # Writing

    async def _post(self, draft: Draft) -> int:
        mine = self._custody.bookmark
        known = max(mine.top, mine.latest)
        first, seq, data = await self._connection.post(self._exchange.keys.identity, draft)
        if first <= known:
            raise Recheck
        mine.saw(seq, data)
        return first

    async def send(self) -> None:
        async def send_one(draft: Draft) -> None:
            self._custody.stored(draft, await self._post(draft))

        async with asyncio.TaskGroup() as group:
            for draft in self._custody.load():
                group.create_task(send_one(draft))

    async def _keep_sending(self) -> None:
        while True:
            await self._relay.until(self._custody.has_mail)
            await self.send()
            self._relay.stir()
            await asyncio.sleep(0)

    def _records_due(self) -> list[Record]:
        caught_up = self._caught_up >= {MEMBERS, CARDS}
        return self._custody.board.due(self._exchange.roster, self._exchange.timer(), caught_up=caught_up)

    async def stock(self) -> None:
        known = self._exchange.roster
        for draft in record_sync.drafts(known, self._records_due()):
            first = await self._post(draft)
            self._custody.board.note(known, known.me, first, record_sync.records_in(draft.topic, draft.body))

    async def _keep_stocked(self) -> None:
        while True:
            await self._relay.until(lambda: bool(self._records_due()))
            await self.stock()
            await asyncio.sleep(0)

    async def _write_down(self) -> None:
        while True:
            await self._relay.until(self._custody.has_marks)
            await asyncio.sleep(_GATHER_SECONDS)
            await asyncio.to_thread(self._custody.save)
