"""Reading, writing and checking the NATS stream over one connection, until something fails."""

import asyncio
import copy
import logging
import math
import os
from functools import partial

from agent_comm.crypto.errors import Refused
from agent_comm.crypto.records import Record
from agent_comm.node.agents.directory import BROKER
from agent_comm.node.errors import AgentCommError
from agent_comm.node.mesh import feed_reader
from agent_comm.node.mesh.feeds import Feed
from agent_comm.node.nats import blocks, record_sync, wire
from agent_comm.node.nats.consumer import DROPPED, Consumer, Fetched
from agent_comm.node.nats.publisher import Publisher
from agent_comm.node.nats.wire import CARDS, DIRECTORY, MEMBERS, UNKNOWN_ORIGIN, UnsignedMessage
from agent_comm.relay.context import Relay
from agent_comm.relay.tasks import running, together
from agent_comm.relay.workers.transfers import until_changed
from agent_comm.transports.nats.connection import NO_STREAM, NatsClient, StreamInfo

log = logging.getLogger(__name__)

_CHECK_SECONDS = 15.0
_CLOCK_SECONDS = 3600.0
_STALL_SECONDS = 5.0
# Confirms gather for this long, and so do cards, so that they take few turns at the write lock.
_GATHER_SECONDS = 0.2
_BATCH_ENTRIES = 128
_BATCH_BYTES = 1024 * 1024
_WIPED = "The NATS stream was wiped or restored. Whatever is unanswered goes again."
_OVERRUN = "The NATS stream has dropped entries that were still needed, as too old or too many. They go again."


class Recheck(Exception):
    """The stream may have lost something. Reading and writing stop, and `start` finds out."""


class StreamWorker:
    def __init__(self, relay: Relay, connection: NatsClient, publisher: Publisher) -> None:
        self._relay, self._protocol, self._connection = relay, relay.protocol, connection
        self._publisher = publisher
        self._consumer = Consumer(relay.protocol, publisher, relay.counts)
        self._rung = {topic: asyncio.Event() for topic in self._consumer.topics}
        self._newest = dict.fromkeys(self._consumer.topics, 0)
        self._reading_mail = asyncio.Lock()
        self._caught_up: set[str] = set()
        self._check_now = False
        self._drops: dict[str, int] = {}
        self._leader, self._clock_at = "", -math.inf

    async def subscribe(self) -> None:
        for topic in self._consumer.topics:
            await self._connection.on_ring(topic, partial(self._ring, topic))

    def _ring(self, topic: str, seq: int) -> None:
        """Has a topic read up to `seq` or, if that is 0, until the stream says that there is no more."""
        self._newest[topic] = seq
        self._rung[topic].set()
        self._check_now |= 0 < seq <= self._publisher.checkpoint.top

    async def start(self) -> None:
        """Makes the fencing check and reads the revocations. No mail is read or sent before that."""
        self._publisher.start_over()
        self._caught_up.clear()
        await asyncio.to_thread(self._publisher.save)
        # Once an entry of its own is confirmed, a new leader has caught up with all before it.
        marker = await self._set_clock()
        await self._recover()
        self._publisher.checkpoint.saw(marker.seq, marker.data)
        await self._read(MEMBERS, until=marker.seq)

    async def run(self) -> None:
        for topic in self._consumer.topics:
            self._ring(topic, 0)
        following = map(self._follow, self._consumer.topics)
        writing = self._keep_sending(), self._keep_sending_blocks(), self._keep_replicating(), self._keep_saving()
        await together(*following, *writing, self._watch())

    # Checking

    async def _set_clock(self) -> wire.StreamEntry:
        data = os.urandom(8).hex().encode()
        marker = await self._connection.entry(await self._connection.append(wire.CLOCK, data))
        if marker is None or marker.data != data:
            raise AgentCommError("NATS does not keep what it confirms.", code=NO_STREAM)
        self._publisher.set_clock(marker)
        self._clock_at = self._protocol.timer()
        return marker

    async def _survey(self) -> tuple[StreamInfo, bool]:
        """The stream's state, and whether it passes the fencing check."""
        before = copy.copy(self._publisher.checkpoint)
        survey = await self._connection.stream_info()
        found = {seq: await self._connection.entry(seq) for seq in before.fencing_entries(survey.extent)}
        if None in found.values():
            # A full stream may have dropped it just now.
            first = (await self._connection.stream_info()).extent.first
            found = {seq: entry for seq, entry in found.items() if entry or seq >= first}
        return survey, before.is_intact(survey.extent, found)

    async def _recover(self) -> None:
        survey, intact = await self._survey()
        self._leader = survey.leader
        if intact and self._publisher.accept_extent(survey.extent):
            return
        await asyncio.to_thread(self._publisher.recover, survey.extent, wiped=not intact)
        self._relay.transfers.forget_holder(BROKER)
        self._publisher.accept_extent(survey.extent)
        self._consumer = Consumer(self._protocol, self._publisher, self._relay.counts)
        self._relay.counts["nats_lost", "overrun" if intact else "wiped"] += 1
        self._relay.housekeeping_wanted.set()
        log.warning(_OVERRUN if intact else _WIPED)

    async def check(self) -> None:
        survey, intact = await self._survey()
        if not (intact and self._publisher.accept_extent(survey.extent)):
            raise Recheck
        # Each server stamps entries by its own clock.
        if survey.leader != self._leader or self._protocol.timer() - self._clock_at > _CLOCK_SECONDS:
            await self._set_clock()
        self._leader = survey.leader

    async def repeat(self) -> None:
        if nodes := self._publisher.stalled():
            await asyncio.to_thread(self._publisher.release, nodes)
            self._publisher.rewind(nodes)
            self._relay.notify_waiters()

    def _log_drops(self) -> None:
        """Logs the totals of dropped messages, but for unknown origins: every new node is one for a moment."""
        counts = self._relay.counts.items()
        drops = {reason: count for (event, reason), count in counts if event == DROPPED and reason != UNKNOWN_ORIGIN}
        if drops != self._drops:
            self._drops, totals = drops, ", ".join(f"{count} {reason}" for reason, count in sorted(drops.items()))
            log.warning("Dropped from NATS since this relay started: %s.", totals)

    async def _watch(self) -> None:
        protocol, checkpoint = self._protocol, self._publisher.checkpoint
        checked_at = repeated_at = protocol.timer()
        while True:
            await asyncio.sleep(1)
            now = protocol.timer()
            checking = self._check_now or now - checked_at >= _CHECK_SECONDS
            if checking:
                self._check_now, checked_at = False, now
                await self.check()
                self._log_drops()
                await asyncio.to_thread(self._publisher.save)
            for topic in self._rung:
                is_behind = checking and checkpoint.cursors.get(topic, 0) < checkpoint.top
                if is_behind or checkpoint.now_known(topic, protocol.roster):
                    self._ring(topic, 0)
            if now - repeated_at >= _STALL_SECONDS:
                repeated_at = now
                await self.repeat()

    # Reading

    async def _follow(self, topic: str) -> None:
        while True:
            await self._rung[topic].wait()
            if topic in (CARDS, DIRECTORY):
                await asyncio.sleep(_GATHER_SECONDS * max(len(self._protocol.roster.peers) / 40, 1))
            self._rung[topic].clear()
            await self.read(topic)

    async def read(self, topic: str) -> None:
        await (self._read_mail() if topic == self._consumer.mailbox else self._read(topic))
        self._caught_up.add(topic)
        if topic in (CARDS, DIRECTORY) and self._has_read_records() and self._consumer.has_own_card():
            await asyncio.to_thread(self._consumer.store_own_card)
            self._relay.refresh()

    async def _read_mail(self, until: int | None = None) -> None:
        async with self._reading_mail:
            await self._read(self._consumer.mailbox, until)

    async def _store_block(self, fetched: Fetched) -> None:
        try:
            read_mail = partial(self._read_mail, fetched.seq)
            signer, table = fetched.message.signer, self._relay.transfers
            await blocks.store_block(table, signer, fetched.body, fetched.held, read_mail)
        except Refused as error:
            self._relay.counts[DROPPED, error.code] += 1
        self._relay.notify_waiters()

    def _has_read_records(self) -> bool:
        return self._caught_up.issuperset(self._consumer.record_topics)

    async def _read(self, topic: str, until: int | None = None) -> None:
        checkpoint, consumer = self._publisher.checkpoint, self._consumer
        cursor, top, ended = checkpoint.resume(topic, self._protocol.roster), checkpoint.top, False
        while not ended:
            batch: list[Fetched] = []
            for _ in range(_BATCH_ENTRIES):
                entry = await self._connection.entry(cursor + 1, topic)
                # What the stream held at the last check has no more under this topic.
                cursor = max(cursor, top) if entry is None else entry.seq
                if entry and (message := consumer.screen(topic, entry)):
                    fetched = consumer.complete(entry, message, await self._connection.parts(message))
                    if fetched and topic == consumer.blocks:
                        await self._store_block(fetched)
                    elif fetched:
                        batch.append(fetched)
                ended = entry is None or (cursor == self._newest[topic] if until is None else cursor >= until)
                if ended or sum(len(fetched.body) for fetched in batch) >= _BATCH_BYTES:
                    break
            if batch:
                result = await asyncio.to_thread(consumer.store, topic, batch)
                self._protocol.refresh()
                consumer.finish(topic, result)
                self._relay.notify_waiters()
                for answer in result.answers:
                    await self._publish(answer)
            checkpoint.advance(topic, cursor)
            if topic in (CARDS, DIRECTORY) and not ended:
                # However fast a node publishes, its changes take no more turns at the write lock than this.
                await asyncio.sleep(60 / self._protocol.spool.settings.limits.changes_per_minute)

    # Writing

    async def _publish(self, message: UnsignedMessage) -> int:
        """Returns the first entry of the message. One that is not after all known entries shows a loss."""
        checkpoint = self._publisher.checkpoint
        last_seen = max(checkpoint.top, checkpoint.latest)
        first, seq, data = await self._connection.post(self._protocol.keys.identity, message)
        if first <= last_seen:
            raise Recheck
        checkpoint.saw(seq, data)
        return first

    async def send(self) -> None:
        async def send_one(message: UnsignedMessage) -> None:
            self._publisher.stored(message, await self._publish(message))

        async with asyncio.TaskGroup() as group:
            for message in self._publisher.next_batch():
                group.create_task(send_one(message))

    async def _keep_sending(self) -> None:
        while True:
            await self._relay.until(self._publisher.has_mail)
            await self.send()
            self._relay.notify_waiters()
            await asyncio.sleep(0)

    async def _keep_sending_blocks(self) -> None:
        relay = self._relay
        publisher = blocks.BlockPublisher(relay.transfers, self._publisher.broker, self._publisher.destinations)

        async def send_one(block: blocks.Block) -> None:
            await publisher.publish(block, self._publish)
            relay.notify_waiters()

        async with running() as start:
            while True:
                while block := publisher.next_block():
                    start(send_one(block))
                await until_changed(relay, _GATHER_SECONDS if relay.transfers.open else None)

    def _due(self) -> tuple[list[Record], list[tuple[Feed, int]]]:
        """The membership records and cards to publish, and the feeds."""
        protocol, publisher, caught_up = self._protocol, self._publisher, self._has_read_records()
        records = publisher.records.due(protocol.roster, protocol.timer(), caught_up=caught_up)
        return records, publisher.feeds.due(protocol.roster, protocol.feeds, protocol.timer(), caught_up=caught_up)

    async def replicate(self) -> None:
        roster, (records, lacking) = self._protocol.roster, self._due()
        if lacking:
            # A feed that has started over since the last refresh has none of the records that seem to be due.
            self._protocol.refresh()
            self._publisher.feeds.published(self._protocol.timer())
        with self._protocol.spool.read() as db:
            room = _BATCH_BYTES
            for feed, start in lacking:
                found = feed.records(db, start, room) if room > 0 else []
                records, room = [*records, *found], room - sum(len(record.text) for record in found)
        for message in record_sync.messages(roster, records):
            first, published = await self._publish(message), record_sync.records_in(message.topic, message.body)
            self._publisher.records.note(roster, roster.me, first, published)
            self._publisher.feeds.note(roster.me, first, feed_reader.checked(roster.mesh, published))

    async def _keep_replicating(self) -> None:
        while True:
            await self._relay.until(lambda: any(self._due()))
            await self.replicate()
            await asyncio.sleep(0)

    async def _keep_saving(self) -> None:
        while True:
            await self._relay.until(self._publisher.has_confirms)
            await asyncio.sleep(_GATHER_SECONDS)
            await asyncio.to_thread(self._publisher.save)
