"""A NATS stream in memory, under the real reading, writing and presence of the devices in network.py."""

import asyncio
import random
from collections import Counter, defaultdict
from functools import partial
from types import SimpleNamespace

from agent_comm.crypto.segments import SEALED_BYTES
from agent_comm.node.errors import AgentCommError
from agent_comm.node.federation.batching import LINGER_SECONDS
from agent_comm.node.federation.presence import Broker
from agent_comm.node.nats import wire
from agent_comm.node.nats.blocks import BlockPublisher
from agent_comm.node.nats.checkpoint import Extent
from agent_comm.node.nats.presence import PresenceTracker
from agent_comm.node.nats.publisher import Publisher, announce
from agent_comm.node.nats.wire import StreamEntry
from agent_comm.node.transfers import ranges
from agent_comm.node.transfers.wire import Head
from agent_comm.relay.workers.nats_stream import Recheck, StreamWorker
from agent_comm.transports.nats.connection import NatsClient, StreamInfo

# The cluster's clock is nothing like any device's.
SKEW = -10 * 365 * 86400


class MemoryCluster:
    def __init__(self, network, random):
        self.network, self.random = network, random
        self.flakiness = 0
        self.first, self.log = 1, []
        self.ever_held = set()
        self.segments = defaultdict(int)
        """By transfer: every segment that has ever been posted."""
        self.said = []
        self._members = {}
        self._appended = 0

    def member(self, device):
        if device not in self._members or self._members[device].protocol is not device.protocol:
            self._members[device] = Member(self, device)
        return self._members[device]

    def running(self):
        return [self.member(device) for device in self.network.devices if device.protocol is not None]

    def settle(self, rounds=3, seconds=1.0):
        for _ in range(rounds):
            self.running()
            self.network.clock.advance(seconds)
            for member in self.running():
                member.device.tick()
            self.network.clock.advance(LINGER_SECONDS)
            for member in self.running():
                member.do(*member.steps)

    def append(self, topic, data):
        self._appended += 1
        entry = StreamEntry(self.first + len(self.log), self.network.clock() + SKEW + self._appended / 1e5, data)
        self.log.append((topic, entry))
        return entry.seq

    def say(self, topic, data):
        self.said.append((topic, data))
        for member in list(self._members.values()):
            if member.device.protocol is member.protocol and topic in member.presence.topics:
                member.presence.receive(topic, data)
                member.flush()

    # What can befall it

    def wipe(self):
        self.first, self.log = 1, []

    def cut_short(self):
        del self.log[-self.random.randint(1, 8) :]

    def drop_oldest(self, count=None):
        count = self.random.randint(0, len(self.log)) if count is None else count
        self.first, self.log = self.first + count, self.log[count:]

    def replay(self):
        for topic, entry in self.random.sample(self.log, min(len(self.log), 3)):
            self.append(topic, entry.data)

    def spoil(self):
        for topic, entry in self.random.sample(self.log, min(len(self.log), 3)):
            data = bytearray(entry.data)
            data[self.random.randrange(len(data))] ^= 1 << self.random.randrange(8)
            self.append(topic, bytes(data))


class MemoryConnection(NatsClient):
    def __init__(self, cluster, mesh):
        self._cluster, self._mesh = cluster, mesh
        self.received = []
        self._client = SimpleNamespace(max_payload=wire.MIN_PAYLOAD)

    def _may_fail(self):
        if self._cluster.random.random() < self._cluster.flakiness:
            raise AgentCommError("No answer.", code="nats_unreachable")

    async def stream_info(self):
        self._may_fail()
        first, log = self._cluster.first, self._cluster.log
        return StreamInfo(Extent(first, first + len(log) - 1, log[-1][1].time if log else 0), "", 1)

    async def append(self, topic, data):
        self._may_fail()
        seq = self._cluster.append(topic, data)
        self._may_fail()
        return seq

    async def post(self, identity, draft):
        if draft.kind == wire.BLOCK:
            head, block = Head.decode(draft.body)
            self._cluster.segments[head.key] |= ranges.run(head.first, -(-len(block) // SEALED_BYTES))
        posted = await super().post(identity, draft)
        if draft.kind == wire.ENVELOPE:
            self._cluster.ever_held.add((identity.id, draft.topic.removeprefix("to.")))
        return posted

    async def entry(self, seq, topic=None):
        self._may_fail()
        rest = self._cluster.log[max(seq - self._cluster.first, 0) :]
        found = next((entry for under, entry in rest if (under == topic if topic else entry.seq == seq)), None)
        self.received += [found.data] if found and topic else []
        return found


class Member:
    """What a relay's loops do, a step at a time."""

    def __init__(self, cluster, device):
        self.cluster, self.device, self.protocol = cluster, device, device.protocol
        announce(device.spool, ("nats://memory.invalid:4222",))
        protocol, self.counts = self.protocol, Counter()
        self.broker = Broker()
        protocol.use_broker(self.broker)
        protocol.refresh()
        relay = SimpleNamespace(
            protocol=protocol,
            counts=self.counts,
            transfers=device.transfers,
            refresh=protocol.refresh,
            notify_waiters=lambda: None,
            housekeeping_wanted=asyncio.Event(),
        )
        self.publisher = Publisher(protocol, self.broker)
        self.presence = PresenceTracker(protocol, self.broker, self.counts)
        self.connection = MemoryConnection(cluster, protocol.roster.mesh)
        self._streaming = stream = StreamWorker(relay, self.connection, self.publisher)
        self._started = False
        reads = [partial(stream.read, topic) for topic in stream._consumer.topics]
        self.check, self.read_mail = stream.check, partial(stream.read, stream._consumer.mailbox)
        self.steps = [self._heartbeat, self.check, *reads, stream.replicate, stream.repeat, self.send, self._save]
        self.steps.append(self.send_blocks)

    def do(self, *steps):
        async def run():
            for step in steps:
                try:
                    self.protocol.refresh()
                    if not self._started:
                        await self._streaming.start()
                        self._blocks = BlockPublisher(self.device.transfers, self.broker, self.publisher.destinations)
                        self._started = True
                    await step()
                except* (AgentCommError, Recheck):
                    self._started = False

        asyncio.run(run())

    def flush(self):
        while self.presence.outgoing:
            draft = self.presence.outgoing.pop(0)
            self.cluster.say(draft.topic, draft.sign(self.protocol.keys.identity, self.protocol.roster.mesh, []))

    async def _heartbeat(self):
        self.presence.tick()
        self.flush()

    async def send(self):
        """Whoever there is mail for is called first."""
        for peer in sorted(self.protocol.pending()):
            called = self.cluster.network.by_id(peer)
            if called is None or (self.device, called) in self.cluster.network.blocked:
                self.protocol.disconnected(peer, "No answer.")
        await self._streaming.send()

    async def send_blocks(self):
        self.device.transfers.refresh()
        while block := self._blocks.next_block():
            await self._blocks.publish(block, self._streaming._publish)

    async def _save(self):
        self.publisher.save()

    def dropped(self):
        return {reason: count for (event, reason), count in self.counts.items() if event == "nats_dropped"}


def through_nats(network, config=None):
    """laptop and desk, which cannot call each other, and their cluster."""
    laptop = network.add("laptop", config=config)
    desk = network.add("desk", laptop)
    network.settle()
    network.partition([laptop], [desk])
    for device in (laptop, desk):
        device.stop()
        device.start()
    cluster = MemoryCluster(network, random.Random(0))
    cluster.settle(5)
    return cluster, laptop, desk
