"""The real protocol code and real spools, joined by function calls instead of sockets, on clocks that tests move."""

import contextlib
import types
from functools import partial

import msgspec

from agent_comm.crypto.envelopes import Envelope
from agent_comm.crypto.errors import Refused
from agent_comm.node import uptime
from agent_comm.node.agents import peer_list, registry
from agent_comm.node.errors import AgentCommError
from agent_comm.node.federation import housekeeping, receiver
from agent_comm.node.federation.batching import LINGER_SECONDS
from agent_comm.node.federation.driver import Driver
from agent_comm.node.federation.protocol import SyncProtocol
from agent_comm.node.home import Home
from agent_comm.node.liveness import RelayLock
from agent_comm.node.mail import cancelling, inbox, send, status
from agent_comm.node.mail.messages import Draft
from agent_comm.node.mesh import identity, pairing
from agent_comm.node.transfers import answering
from agent_comm.node.transfers.link import Link
from agent_comm.node.transfers.table import TransferTable
from agent_comm.node.transfers.wire import BLOCKS_PATH
from support import Clock, bytes_in
from support.homes import open_home


def store(protocol, peer, sync):
    return receiver.receive(protocol.spool, protocol.keys, protocol.roster, peer, sync)


async def store_and_refresh(protocol, peer, sync):
    try:
        return store(protocol, peer, sync)
    finally:
        protocol.refresh()


async def at_once(work):
    return work()


@types.coroutine
def post_by_yielding(signer, path, body, timeout=None):
    answer = None
    while answer is None:
        request = signer.request(path, body, 0)
        if (response := (yield request)) is None:
            raise AgentCommError("No answer.", code="unreachable")
        answer = signer.answer(request, response)
    return answer


def finish(coroutine, deliver=None):
    """Runs a coroutine to its end, with `deliver` answering each request that it yields, and returns its result."""
    try:
        request = coroutine.send(None)
        while True:
            request = coroutine.send(deliver(request))
    except StopIteration as end:
        return end.value


class Device:
    def __init__(self, network, name, hub):
        self.network = network
        self.name = name
        self.hub = hub
        self.home = Home(network.folder / name)
        self.skew = 0.0
        """How far its wall clock is ahead. Changing it sets that clock, and leaves its uptime alone."""
        self.boot = "first"
        self.protocol = None
        self.open()

    def open(self):
        self.spool = open_home(self.home.path, lambda: self.network.clock() + self.skew)
        self.spool.uptime = lambda: uptime.Reading(self.boot, self.network.clock())
        # Only processes crash here, never the machine, so waiting for the disk would show nothing.
        self.spool._writer.execute("PRAGMA synchronous = OFF")

    @property
    def id(self):
        with self.spool.read() as db:
            return db.meta("node")

    def start(self):
        """Starts its relay, which remembers nothing."""
        self._lock = contextlib.ExitStack()
        self._lock.enter_context(RelayLock(self.home))
        housekeeping.start(self.spool, [f"http://{self.name}.invalid"], is_hub=self.hub)
        self.reset_protocol()

    def reset_protocol(self):
        self.protocol = SyncProtocol(self.spool, self.network.clock)
        self.driver = Driver(self.protocol, partial(store_and_refresh, self.protocol), self.network.clock)
        self.transfers = TransferTable(self.protocol, at_once)
        self.links = {}
        self._housekeeper = housekeeping.Housekeeper(self.protocol)

    def stop(self):
        """As a kill would: what the relay had not written is lost."""
        if self.protocol is not None:
            self._lock.close()
            self.protocol = None

    def tick(self):
        self.protocol.refresh()
        self.protocol.tick()
        self.transfers.refresh()
        while whole := self.transfers.take_whole(1):
            finish(self.transfers.deliver(whole))
        finish(self.transfers.save())
        self._housekeeper.run(self.protocol.presence())
        self.protocol.refresh()

    def receive(self, peer, sync):
        """Stores a sync that the test has made up."""
        return store(self.protocol, peer, sync)

    def is_connected(self, peer):
        return self.protocol._peers[peer].connected_at is not None

    def answer(self, request, handle=None):
        """The response of the relay's sync route, or of another `handle`. No pull here asks to wait."""

        async def read_body(limit, setting):
            if len(request.body) > limit:
                raise Refused(f"The request is over limits.{setting}.", code="too_large")
            return request.body

        if request.path == BLOCKS_PATH:
            handle = partial(answering.answer, self.transfers)
        handle = handle or partial(self.driver.answer, wait=None)
        return finish(self.driver.serve(request.path, request.headers, read_body, handle))

    async def call(self, peer, kind):
        """A `push`, `pull` or `block` of the dialer's. It yields each request, and is sent the response or None."""
        signer = self.protocol.signer(peer)
        post = partial(post_by_yielding, signer)
        try:
            if not self.is_connected(peer):
                await self.driver.connect(peer, "http://memory.invalid", post)
                self.links[peer] = Link(self.transfers, peer)
            if self.protocol.signer(peer) is not signer:
                return False
            if kind != "block":
                response = await self.driver.call(peer, kind, post)
                return bool(response and response.envelopes)
            if call := self.links[peer].next_call():
                await self.links[peer].run(call, post)
            return bool(call)
        except AgentCommError as error:
            await self.driver.fail(peer, error)
            return False

    # Shorthands for what agents do

    def register(self, agent, *capabilities, slots=None):
        registry.register(self.spool, agent, capabilities, metadata=slots and {"slots": slots})

    def send(self, sender, to, body="hello", **options):
        return send.send(self.spool, sender, Draft(to, body, **options)).id

    def poll(self, agent, **options):
        return inbox.poll(self.spool, agent, **{"limit": 1000, **options})

    def ack(self, agent, *ids):
        inbox.ack(self.spool, agent, ids)

    def cancel(self, id, agent=None):
        return cancelling.cancel(self.spool, id, agent)

    def status(self, id):
        return status.message_status(self.spool, id)["status"]

    def delivery(self, id):
        return status.message_status(self.spool, id)["deliveries"][0]

    def peers(self):
        return {peer["name"]: peer for peer in peer_list.list_peers(self.spool)["peers"]}

    def agents(self):
        return {agent["address"]: agent for agent in registry.list_agents(self.spool)["agents"]}

    def files(self):
        """Every byte in its home."""
        return bytes_in(self.home.path)

    def value(self, sql, *parameters):
        with self.spool.read() as db:
            return db.value(sql, *parameters)


class Network:
    def __init__(self, folder):
        self.folder = folder
        self.clock = Clock()
        self.devices = []
        self.blocked = set()
        """Pairs (caller, called) that do not get through."""

    def close(self):
        for device in self.devices:
            device.stop()
            device.spool.close()

    def add(self, name, inviter=None, *, hub=False, guest=False, share=(), config=None):
        """A started device, which has joined `inviter` if one is given."""
        if config:
            (self.folder / name).mkdir(parents=True)
            (self.folder / name / "config.toml").write_text(config)
        device = Device(self, name, hub)
        self.devices.append(device)
        with device.spool.write() as tx:
            identity.rename(tx, name)
        device.start()
        if inviter is not None:
            self.join(device, inviter, guest=guest, share=share)
        return device

    def mesh(self, *names):
        """Devices that have all met."""
        first = self.add(names[0])
        devices = [first, *(self.add(name, first) for name in names[1:])]
        self.settle()
        return devices

    def join(self, device, inviter, *, guest=False, share=(), name=None, token=None):
        token = token or pairing.invite(inviter.spool, guest=guest or bool(share), share=share)["token"]
        application = pairing.apply(device.spool, token, name)
        pairing.complete(device.spool, application, self.apply(device, inviter, application), "http://memory.invalid")
        if again := pairing.follow_up(device.spool, application):
            self.apply(device, inviter, again)

    def apply(self, device, inviter, application):
        """The inviter's answer to a join request."""
        inviter.protocol.refresh()
        return pairing.admit(inviter.spool, inviter.protocol.keys, device.id, application.body)

    def partition(self, *sides):
        """Each side is a list of devices, and no call passes between two sides."""
        self.blocked = {(a, b) for one in sides for other in sides if one is not other for a in one for b in other}

    def heal(self):
        self.blocked = set()

    def by_id(self, node):
        return next((d for d in self.devices if d.protocol is not None and d.protocol.roster.me == node), None)

    def deliver(self, caller, peer, request):
        called = self.by_id(peer)
        return None if called is None or (caller, called) in self.blocked else called.answer(request)

    def call(self, caller, peer, kind):
        """One whole call, a `push`, a `pull` or a `block`. Returns whether to make another at once."""
        return finish(caller.call(peer, kind), partial(self.deliver, caller, peer))

    def move_blocks(self, device, peer, calls=200):
        """Makes the calls for transfers that are due, up to a number."""
        device.transfers.refresh()
        for _ in range(calls if device.transfers.open or device.transfers.releases else 0):
            if not (peer in device.protocol.roster.peers and device.is_connected(peer)):
                break
            if not self.call(device, peer, "block"):
                break

    def settle(self, rounds=4, seconds=1.0):
        """Lets every running relay talk to every other, `seconds` apart."""
        for _ in range(rounds):
            self.clock.advance(seconds)
            running = [device for device in self.devices if device.protocol is not None]
            for device in running:
                device.tick()
            self.clock.advance(LINGER_SECONDS)
            for device in running:
                device.protocol.refresh()
                for peer in sorted(device.protocol.roster.peers, key=device.protocol.roster.name):
                    for _ in range(50):
                        if peer not in device.protocol.roster.peers or not self.call(device, peer, "pull"):
                            break
                    for _ in range(50):
                        if not device.protocol.has_news(peer) or not device.is_connected(peer):
                            break
                        self.call(device, peer, "push")
                    self.move_blocks(device, peer)
        for device in running:
            device.tick()


def seal(identity, mesh, destination, key, items):
    """An envelope with items that a test has written by hand."""
    return Envelope.seal(identity, mesh, destination, key, map(msgspec.json.encode, items))


def through_hub(network, **hub_options):
    """laptop and desk, which cannot call each other, and a hub."""
    hub = network.add("hub", hub=True, **hub_options)
    laptop, desk = network.add("laptop", hub), network.add("desk", hub)
    network.blocked = {(laptop, desk), (desk, laptop)}
    network.settle()
    return hub, laptop, desk


def only(network, *devices):
    """These run, and the others sleep."""
    for device in network.devices:
        if device not in devices:
            device.stop()
        elif device.protocol is None:
            device.start()
    network.settle(seconds=4)
