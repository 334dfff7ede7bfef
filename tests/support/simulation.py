"""Five members and a guest, on a network that does its worst, and the checks of their mail and directory."""

import contextlib
import random
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from agent_comm.node.agents import activity, registry, rename
from agent_comm.node.attachments.finding import Upload
from agent_comm.node.mail import access_admin, dead_letters, inbox, trust_admin, trust_report
from agent_comm.node.mail.messages import PRIORITIES
from agent_comm.node.mail.transfers import all_segments
from agent_comm.node.mesh import rotation
from agent_comm.node.transfers.partial import Partial
from agent_comm.node.transfers.wire import Key
from agent_comm.node.wake import auto_names
from support.network import Device, Network

NAMES = ("hub", "laptop", "desk", "server", "pi")
GUEST = "guest"
STEPS = 340
SHORT_TTL_HOURS = 0.01

# The ground truth: every status that a delivery has had in its inbox, and every envelope that the hub has held.
GROUND_TRUTH = (
    "CREATE TABLE witnessed (subject TEXT, fact TEXT)",
    *(
        f"""CREATE TRIGGER witness_{event} AFTER {event} ON deliveries WHEN new.node = '' BEGIN
        INSERT INTO witnessed SELECT id, new.status FROM messages WHERE seq = new.message; END"""
        for event in ("insert", "update")
    ),
    """CREATE TRIGGER witness_held AFTER INSERT ON held BEGIN
    INSERT INTO witnessed VALUES (new.origin, new.destination);
    INSERT INTO witnessed VALUES (new.origin || new.destination, new.size); END""",
)


@dataclass
class Sent:
    id: str
    body: str
    sender: Device
    recipient: Device
    ttl_hours: float
    sent_at: float
    file: bytes | None = None
    is_long: bool = False
    latest: float = 0
    """The latest time that its sender's clock has shown since it was sent or retried."""


@dataclass
class Call:
    steps: object
    request: object
    response: object = None


class Simulation:
    def __init__(self, folder, seed, counts):
        random.seed(seed)
        self.random = random.Random(seed)
        self.counts = counts
        self.network = Network(folder)
        self.devices = self.network.devices = [Device(self.network, name, name == "hub") for name in (*NAMES, GUEST)]
        self.members, self.guest = self.devices[:-1], self.devices[-1]
        self.windows = {}
        self.ids = {device: device.id for device in self.devices}
        self.calls = {}
        self.strays = []
        self.sent = {}
        self.handed = Counter()
        self.acked = set()
        for device in self.devices:
            device.start()

    def actions(self):
        return {
            self.advance_call: 130,
            self.start_call: 45,
            self.start_block: 30,
            self.send: 10,
            self.read: 9,
            self.pass_time: 12,
            self.deliver_stray: 4,
            self.crash_or_return: 3,
            self.repartition: 2,
            self.jump_clock: 1.5,
            self.retry: 2,
            self.rotate: 0.5,
            self.change_directory: 14,
        }

    def run(self):
        actions = self.actions()
        self.repartition()
        for step in range(STEPS):
            self.random.choices(list(actions), list(actions.values()))[0]()
            self.note_the_time()
            if step % 10 == 0:
                self.check_that_no_status_is_false()
        self.recover()
        self.note_the_time()
        self.check_that_no_status_is_false()
        self.check_the_end()
        self.check_the_directory()

    def note_the_time(self):
        for mail in self.sent.values():
            mail.latest = max(mail.latest, mail.sender.spool.clock())

    def pick(self, *, running=False):
        return self.random.choice([d for d in self.devices if d.protocol or not running] or [None])

    # The network

    def start_call(self):
        writers = [mail.sender for mail in list(self.sent.values())[-3:] if mail.sender.protocol]
        if (device := self.random.choice([self.pick(running=True), self.pick(running=True), *writers])) is None:
            return
        device.protocol.refresh()
        peers = [self.ids[other] for other in self.devices if other is not device]
        eager = [peer for peer in peers if device.protocol.has_news(peer)]
        kind = "push" if eager and self.random.random() < 0.6 else "pull"
        peer = self.random.choice(eager if kind == "push" else [*peers, peers[0]])
        # Several pushes may be under way, and overtake each other.
        key = device, peer, kind if kind == "pull" else (kind, self.random.randrange(3))
        if key not in self.calls:
            steps = device.call(peer, kind)
            # A push may turn out to have nothing to carry.
            with contextlib.suppress(StopIteration):
                self.calls[key] = Call(steps, steps.send(None))

    def start_block(self):
        """Several calls for blocks may be under way between two nodes."""
        running = [device for device in self.devices if device.protocol]
        for device in running:
            device.protocol.refresh()
            device.transfers.refresh()
        if not (busy := [device for device in running if device.transfers.open or device.transfers.releases]):
            return
        device = self.random.choice(busy)
        named = {node for transfer in device.transfers.open for node in transfer.key[::2]} | {self.ids[self.devices[0]]}
        peer, lane = self.random.choice(sorted(named - {self.ids[device]})), self.random.randrange(3)
        if (device, peer, lane) not in self.calls:
            steps = device.call(peer, "block")
            with contextlib.suppress(StopIteration):
                self.calls[device, peer, lane] = Call(steps, steps.send(None))
                self.counts["block"] += 1

    def advance_call(self):
        """Calls advance in any order, half a round trip at a time."""
        if not self.calls:
            return
        key = self.random.choice(list(self.calls))
        call, lost = self.calls[key], self.random.random() < 0.07
        if call.response is None:
            if self.random.random() < 0.1:
                self.strays.append((*key[:2], call.request))
            call.response = None if lost else self.network.deliver(*key[:2], call.request)
            if call.response is not None:
                if self.random.random() < 0.5:
                    return
                lost = self.random.random() < 0.07
        self.counts["lost"] += lost
        try:
            call.request, call.response = call.steps.send(None if lost else call.response), None
        except StopIteration:
            del self.calls[key]
            # A relay writes its confirms soon after a call, unless it is killed first.
            if key[0].protocol.confirms and self.random.random() < 0.7:
                key[0].tick()

    def deliver_stray(self):
        """A copy of an old request arrives: a repeat, or the first sight of one that was given up."""
        if self.strays:
            response = self.network.deliver(*self.strays.pop(self.random.randrange(len(self.strays))))
            self.counts["stray"] += response is not None

    def repartition(self):
        share = self.random.choice([0, 0.3, 0.9])
        pairs = [(a, b) for a in self.devices for b in self.devices]
        self.network.blocked = {(a, b) for a, b in pairs if self.random.random() < share / (8 if a.hub or b.hub else 1)}

    def crash_or_return(self):
        stopped = [device for device in self.devices if device.protocol is None]
        if stopped and self.random.random() < 0.7:
            stopped[0].start()
        elif device := self.pick(running=True):
            self.calls = {key: call for key, call in self.calls.items() if key[0] is not device}
            device.stop()
            self.counts["crash"] += 1

    def pass_time(self):
        self.network.clock.advance(self.random.choice([0.2, 1, 4, 25]))
        for device in self.devices:
            if device.protocol and self.random.random() < 0.5:
                device.tick()

    def jump_clock(self):
        self.pick().skew += self.random.choice([-86400, -61, 61, 86400])

    def rotate(self):
        rotation.rotate(self.pick().spool)

    # The agents

    def send(self):
        sender, recipient = self.random.sample(self.members, 2)
        ttl, body = self.random.choice([720, 720, SHORT_TTL_HOURS]), f"message {len(self.sent)}"
        kind, size = self.random.choice(["short"] * 4 + ["long", "file"]), self.random.randrange(33_000, 90_000)
        body, file = body.ljust(size if kind == "long" else 0), self.random.randbytes(size) if kind == "file" else None
        options = {"priority": self.random.choice(PRIORITIES), "attachments": file and [Upload("data", file)]}
        id = sender.send("agent", f"agent@{recipient.name}", body, ttl_hours=ttl, **options)
        self.sent[id] = Sent(id, body, sender, recipient, ttl, sender.spool.clock(), file, kind != "short")

    def change_directory(self):
        device, name = self.random.choice(self.members), f"worker-{self.random.randrange(3)}"
        change = self.random.choice(["register", "register", "deregister", "rename", "window", "allow", "grant"])
        is_known = device.value("SELECT 1 FROM agents WHERE name = ?", name)
        if change == "register" or not is_known:
            # Some are large, so that feeds outgrow their generations and snapshots take several records.
            metadata = {"n": self.random.random(), "notes": "x" * self.random.choice([0, 8000])}
            registry.register(device.spool, name, metadata=metadata)
        elif change == "deregister":
            registry.deregister(device.spool, name)
        elif change == "rename":
            rename.rename(device.spool, name, f"{name}-{self.random.choice('ab')}")
        elif change == "window" and device in self.windows and self.random.random() < 0.3:
            self.windows.pop(device).close()
        elif change == "window":
            window = auto_names.Window("claude", "/src/shop", auto_names.Process(1, "claude"))
            session = self.windows[device] = self.windows.get(device) or auto_names.claim(device.spool, window)
            with device.spool.write() as tx:
                activity.report(tx, session.agent, self.random.choice(["working", "blocked"]), "shop", name)
        elif change == "allow":
            access_admin.add(device.spool, self.random.choice(["allow", "deny"]), name, ["guests"])
        else:
            trust_admin.grant(device.spool, "agent@desk", self.random.choice("345"), mesh=True)
        self.counts[change] += 1
        if device.protocol and self.random.random() < 0.7:
            device.tick()

    def read(self, device=None, faithful=False):
        device = device or self.pick()
        for message in device.poll("agent", lease_seconds=20):
            if message.notice:
                device.ack("agent", message.id)
                continue
            mail = self.sent[message.id]
            assert (message.body, message.from_agent, device) == (
                mail.body,
                f"agent@{mail.sender.name}",
                mail.recipient,
            )
            assert [Path(each.path).read_bytes() for each in message.attachments] == [mail.file] * bool(mail.file)
            self.counts["file"] += bool(mail.file)
            assert message.id not in self.acked, "handed out again after its ack"
            self.handed[message.id] += 1
            assert message.attempt == self.handed[message.id], "handed out from a second copy"
            fate = "ack" if faithful else self.random.choice(["ack", "ack", "nack", "nack thrice", "forget"])
            if fate == "ack":
                device.ack("agent", message.id)
                self.acked.add(message.id)
            elif fate != "forget":
                inbox.nack(device.spool, "agent", message.id, "not now")
                if fate == "nack thrice":
                    self.read(device)

    def retry(self):
        for mail in self.sent.values():
            device = self.random.choice([mail.sender, mail.recipient])
            if self.status(device, mail) in ("failed", "expired", "unconfirmed"):
                dead_letters.retry(device.spool, mail.id)
                if device is mail.sender:
                    mail.sent_at, mail.latest = device.spool.clock(), 0
                self.counts["retry"] += 1
                return

    # The checks

    @staticmethod
    def status(device, mail):
        return device.value("SELECT status FROM deliveries JOIN messages m ON seq = message WHERE m.id = ?", mail.id)

    @staticmethod
    def witnessed(device, subject, fact):
        return device.value("SELECT count(*) FROM witnessed WHERE subject = ? AND fact = ?", subject, fact)

    def was_held(self, origin, destination):
        return self.witnessed(self.devices[0], origin, destination)

    def has_left_whole(self, mail):
        """Whether the destination has stored the message, or has all of its transfer between itself and the hub."""
        of_message = "FROM transfers JOIN messages m ON seq = message WHERE m.id = ?"
        id, size = (mail.sender.value(f"SELECT transfers.{name} {of_message}", mail.id) for name in ("id", "size"))
        key = Key(self.ids[mail.sender], id, self.ids[mail.recipient])
        held = self.held_segments(key, size) | Partial(mail.recipient.home, key, size, None).have
        # To a hub that its sender cannot dial, a long body goes in its envelope.
        sizes = "SELECT 1 FROM witnessed WHERE subject = ? AND fact - ? BETWEEN 0 AND 2000"
        is_inline = not mail.file and self.devices[0].value(sizes, key.origin + key.destination, len(mail.body))
        return self.status(mail.recipient, mail) or held == all_segments(size) or is_inline

    def held_segments(self, key, size):
        return Partial(self.devices[0].home, key, size, None).have

    def expired_on_the_way(self, mail):
        return mail.is_long and (self.status(mail.sender, mail), self.status(mail.recipient, mail)) == ("expired", None)

    def check_that_no_status_is_false(self):
        for mail in self.sent.values():
            status = self.status(mail.sender, mail)
            self.counts[status] += 1
            if status == "acked":
                assert mail.id in self.acked
            elif status == "expired" and mail.is_long and not self.witnessed(mail.recipient, mail.id, status):
                # Its transfer never became whole, so the destination stored nothing.
                assert mail.ttl_hours == SHORT_TTL_HOURS or mail.latest >= mail.sent_at + mail.ttl_hours * 3600
            elif status in ("queued", "failed", "expired"):
                assert self.witnessed(mail.recipient, mail.id, status), f"the destination never said {status}"
            elif status == "relayed":
                assert self.was_held(self.ids[mail.sender], self.ids[mail.recipient])
                assert not mail.is_long or self.has_left_whole(mail), "no hub holds all of its transfer"
            elif status == "unconfirmed":
                assert mail.latest >= mail.sent_at + mail.ttl_hours * 3600
            else:
                assert status == "outbound"

    def recover(self):
        """The faults end. Calls in progress time out, and everyone reads their mail."""
        self.network.heal()
        for call in self.calls.values():
            with contextlib.suppress(StopIteration):
                call.steps.send(None)
        for device in self.devices:
            if device.protocol is None:
                device.start()
        # The long waits let a clock that was set back catch up with its leases and its questions.
        for seconds in (61, 61, 61, 200, 1000, 86400, 2 * 86400, 4 * 86400, 61, 61, 61):
            self.network.settle(1, seconds)
            for device in self.devices:
                self.read(device, faithful=True)
            if self.all_have_ended():
                return

    def all_have_ended(self):
        return all(
            self.status(x.sender, x) == self.status(x.recipient, x) not in ("queued", "leased")
            or self.expired_on_the_way(x)
            for x in self.sent.values()
        )

    def check_the_end(self):
        for mail in self.sent.values():
            if mail.ttl_hours == SHORT_TTL_HOURS and self.expired_on_the_way(mail):
                continue
            copies = mail.recipient.value(
                "SELECT count(*) FROM deliveries JOIN messages ON seq = message WHERE body = ?", mail.body
            )
            assert copies == 1, f"{mail} is in its inbox {copies} times"
            status = mail.sender.status(mail.id)
            assert status == mail.recipient.status(mail.id), mail
            assert status in (("acked", "failed") if mail.ttl_hours > 1 else ("acked", "failed", "expired")), mail
            if status != "acked":
                assert mail.sender.value("SELECT count(*) FROM messages WHERE notice AND reply_to = ?", mail.id)

    def settle(self):
        self.network.settle(3, 31)

    def check_the_directory(self):
        """Each member lists every agent as its own node does, and the guest those that it can reach."""

        def listed(device):
            return {address: a | {"last_seen": a["last_seen"][:19]} for address, a in device.agents().items()}

        def differences():
            views = {device: listed(device) for device in self.devices}
            truth = {a: agent for d in self.members for a, agent in views[d].items() if a.endswith(f"@{d.name}")}
            shared = {
                f"{rules['agent_id']}@{device.name}"
                for device in self.members
                for rules in access_admin.show(device.spool)["agents"]
                if rules["guests"]
            }
            for_guest = {a: truth[a] | dict.fromkeys(registry.WINDOW_KEYS) for a in shared & truth.keys()}
            return [d.name for d in self.devices if views[d] != (for_guest if d is self.guest else truth)]

        # An agent may fall idle in the very last round, and its peers then need one more.
        for _ in range(3):
            self.settle()
            if not differences():
                break
        assert differences() == []
        assert not any("warning" in registry.list_agents(device.spool) for device in self.devices)
        assert len({trust_report.show(device.spool, "agent@desk")["tier"] for device in self.members}) == 1

    def close(self):
        for session in self.windows.values():
            session.close()
        self.network.close()
