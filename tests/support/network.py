"""The real protocol code and real spools, joined by function calls instead of sockets, on clocks that tests move."""

import contextlib

from agent_comm.crypto import signatures
from agent_comm.node.agents import registry
from agent_comm.node.bootstrap import open_spool
from agent_comm.node.errors import AgentCommError
from agent_comm.node.federation import housekeeping
from agent_comm.node.federation.auth import Declined
from agent_comm.node.federation.protocol import Exchange
from agent_comm.node.federation.sender import LINGER_SECONDS
from agent_comm.node.federation.wire import SYNC_PATH, Sync
from agent_comm.node.home import Home
from agent_comm.node.liveness import RelayLock
from agent_comm.node.mail import inbox, send, status
from agent_comm.node.mail.messages import Draft
from agent_comm.node.mesh import identity, pairing
from support import Clock


class Device:
    def __init__(self, network, name, hub):
        self.network = network
        self.name = name
        self.hub = hub
        self.home = Home(network.folder / name)
        self.skew = 0.0
        self.exchange = None
        self.open()

    def open(self):
        self.spool = open_spool(self.home, lambda: self.network.clock() + self.skew)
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
        self.exchange = Exchange(self.spool, self.network.clock)
        self._chores = housekeeping.Chores(self.exchange)

    def stop(self):
        """As a kill would: what the relay had not written is lost."""
        if self.exchange is not None:
            self._lock.close()
            self.exchange = None

    def tick(self):
        self.exchange.refresh()
        self.exchange.tick()
        self._chores.run(self.exchange.presence())
        self.exchange.refresh()

    def answer(self, request):
        """What the relay's sync route does, without the wait."""
        exchange, signed = self.exchange, signatures.verify_request("POST", SYNC_PATH, request.headers)
        exchange.refresh()
        known = signed.signer in exchange.roster.peers
        try:
            exchange.gate.check(signed, request.body)
            sync = Sync.decode(request.body)
            try:
                verdicts = exchange.take_in(signed.signer, sync)
            finally:
                exchange.refresh()
            exchange.got_request(signed.signer, sync)
            return exchange.gate.respond(
                signed, True, 200, exchange.response(signed.signer, sync, verdicts).encode(), 0
            )
        except AgentCommError as error:
            return exchange.gate.refuse(signed, known, error, 0)

    def call(self, peer, lane):
        """What the dialer does for one exchange: yields each request, and is sent its response, or None if lost."""
        exchange, link = self.exchange, self.exchange.links[peer]
        try:
            if link.connected_at is None:
                try:
                    yield from self._sync(peer, exchange.greeting(peer))
                except Declined as refusal:
                    if not exchange.got_refusal(peer, refusal):
                        raise
                    yield from self._sync(peer, exchange.greeting(peer))
                link.connect(exchange.timer(), "http://memory.invalid")
            if exchange.links.get(peer) is link:
                yield from self._sync(peer, exchange.taking(peer, 0) if lane == "take" else exchange.giving(peer))
        except AgentCommError as error:
            exchange.call_failed(peer, error.message)
            if isinstance(error, Declined):
                exchange.take_records(peer, error.records)
                exchange.refresh()

    def _sync(self, peer, sync):
        exchange, caller, body = self.exchange, self.exchange.links[peer].caller, None
        while body is None:
            request = caller.request(SYNC_PATH, sync.encode(), 0)
            response = yield request
            if response is None:
                raise AgentCommError("No answer.", code="unreachable")
            body = caller.answer(request, response)
        answer = Sync.decode(body)
        exchange.got_response(peer, sync, answer)
        try:
            exchange.owe(peer, exchange.take_in(peer, answer))
        finally:
            exchange.refresh()

    # Shorthands for what agents do

    def register(self, agent, *capabilities):
        registry.register(self.spool, agent, capabilities)

    def send(self, sender, to, body="hello", **options):
        return send.send(self.spool, sender, Draft(to, body, **options)).id

    def poll(self, agent, **options):
        return inbox.poll(self.spool, agent, **{"limit": 1000, **options})

    def ack(self, agent, *ids):
        inbox.ack(self.spool, agent, ids)

    def status(self, id):
        return status.message_status(self.spool, id)["status"]

    def peers(self):
        return {peer["name"]: peer for peer in registry.list_peers(self.spool)["peers"]}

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

    def add(self, name, inviter=None, *, hub=False, guest=False, config=None):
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
            self.join(device, inviter, guest=guest)
        return device

    def mesh(self, *names):
        """Devices that have all met."""
        first = self.add(names[0])
        devices = [first, *(self.add(name, first) for name in names[1:])]
        self.settle()
        return devices

    def join(self, device, inviter, *, guest=False, name=None):
        application = pairing.apply(device.spool, pairing.invite(inviter.spool, guest=guest)["token"], name)
        inviter.exchange.refresh()
        answer = pairing.admit(inviter.spool, inviter.exchange.keys, device.id, application.body)
        pairing.complete(device.spool, application, answer, "http://memory.invalid")

    def partition(self, *sides):
        """Each side is a list of devices, and no call passes between two sides."""
        self.blocked = {(a, b) for one in sides for other in sides if one is not other for a in one for b in other}

    def heal(self):
        self.blocked = set()

    def by_id(self, node):
        return next((d for d in self.devices if d.exchange is not None and d.exchange.roster.me == node), None)

    def deliver(self, caller, peer, request):
        called = self.by_id(peer)
        return None if called is None or (caller, called) in self.blocked else called.answer(request)

    def call(self, caller, peer, lane):
        """One whole exchange, `give` or `take`."""
        steps = caller.call(peer, lane)
        with contextlib.suppress(StopIteration):
            request = next(steps)
            while True:
                request = steps.send(self.deliver(caller, peer, request))

    def settle(self, rounds=4, seconds=1.0):
        """Lets every running relay talk to every other, `seconds` apart."""
        for _ in range(rounds):
            self.clock.advance(seconds)
            running = [device for device in self.devices if device.exchange is not None]
            for device in running:
                device.tick()
            self.clock.advance(LINGER_SECONDS)
            for device in running:
                device.exchange.refresh()
                for peer in sorted(device.exchange.links, key=device.exchange.roster.name):
                    if peer in device.exchange.links:
                        self.call(device, peer, "take")
                    for _ in range(50):
                        if not device.exchange.has_news(peer) or device.exchange.links[peer].connected_at is None:
                            break
                        self.call(device, peer, "give")
        for device in running:
            device.tick()
