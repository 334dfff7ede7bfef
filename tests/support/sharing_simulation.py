"""Pools, cancels and mail for later, added to the simulation. Its checks go by what the agents really did."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from agent_comm.node.attachments.finding import Upload
from agent_comm.node.mail import inbox, status
from agent_comm.node.mail.messages import PRIORITIES
from support.network import Device


@dataclass
class Work:
    id: str
    sender: Device
    holder: Device
    """The node of its pool, or of its one recipient."""
    is_task: bool
    due: float
    """On the true clock, which no device can set."""
    file: bytes | None
    is_cancelled: bool = False
    polls: list = field(default_factory=list)
    acks: set = field(default_factory=set)
    counted: str | None = None


class SharesWork:
    """Each member has a `boss` that sends, and a `hand` that works."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.work = {}
        self.in_hand = []
        for device in self.members:
            device.register("hand", "job", slots=self.random.choice([1, 1, 2]))
        self.exchange()
        self.exchange()

    def exchange(self):
        self.network.settle(1, 2)

    def actions(self):
        own = {self.hand_out: 20, self.pick_up: 10, self.put_down: 16, self.cancel: 5, self.spell_of_calm: 10}
        return super().actions() | own | {self.send: 1, self.read: 1, self.change_directory: 1, self.jump_clock: 5}

    def spell_of_calm(self):
        """The calls in progress time out, and for a moment all that can get through does."""
        for call in self.calls.values():
            call.steps.close()
        for device, peer, _ in self.calls:
            device.protocol.disconnected(peer)
        self.calls = {}
        # The longest is enough for a pool to give up on a node that is cut off.
        for _ in range(self.random.choice([1, 2, 4])):
            self.network.clock.advance(4)
            self.exchange()
            for device in self.random.sample(self.members, 3):
                self.pick_up(device)

    def hand_out(self):
        sender, holder = self.random.choice(self.members), self.random.choice(self.members)
        is_task, delay = self.random.random() < 0.7, self.random.choice([0, 0, 0, 5, 40, 3000])
        file = self.random.randbytes(40_000) if self.random.random() < 0.15 else None
        id = sender.send(
            *("boss", f"{'pool:job' if is_task else 'hand'}@{holder.name}", f"work {len(self.work)}"),
            ttl_hours=720,
            delay_seconds=delay,
            priority=self.random.choice(PRIORITIES),
            attachments=file and [Upload("data", file)],
        )
        self.work[id] = Work(id, sender, holder, is_task, self.network.clock() + delay, file)
        self.counts["was late mail"] += bool(delay)

    def pick_up(self, device=None):
        device = device or self.random.choice(self.members)
        for message in device.poll("hand", lease_seconds=self.random.choice([10, 600])):
            if message.notice:
                device.ack("hand", message.id)
                continue
            work = self.work[message.id]
            assert self.network.clock() >= work.due - 0.002, f"{work.due - self.network.clock()} s early"
            assert message.from_agent in ("boss", f"boss@{work.sender.name}")
            assert [Path(each.path).read_bytes() for each in message.attachments] == [work.file] * bool(work.file)
            assert work.is_task or device is work.holder
            assert device not in work.acks, "handed out again after its ack"
            self.counts["second worker"] += any(other is not device for other in work.polls)
            work.polls.append(device)
            self.in_hand.append((device, message))

    def put_down(self, fate=None):
        """A worker ends a piece of work, perhaps long after it has lost it."""
        if not self.in_hand:
            return
        device, message = self.in_hand.pop(self.random.randrange(len(self.in_hand)))
        fate = fate or self.random.choice(["ack", "ack", "nack", "nack", "die"])
        if fate == "ack":
            device.send("hand", message.from_agent, "result", reply_to=message.id, ttl_hours=720)
            device.ack("hand", message.id)
            self.work[message.id].acks.add(device)
        elif fate == "nack":
            inbox.nack(device.spool, "hand", message.id, "not now", message.attempt, self.random.choice([0, 3]))

    def cancel(self):
        if self.work:
            work = self.random.choice(list(self.work.values())[-4:])
            work.is_cancelled = True
            outcome = work.sender.cancel(work.id, "boss")["outcome"]
            assert outcome != "cancelled" or not work.polls

    def reports(self, work):
        """The delivery as its sender and its holder show it, if that has it."""
        found = (status.message_status(device.spool, work.id)["deliveries"] for device in (work.sender, work.holder))
        return [deliveries[0] for deliveries in found if deliveries]

    def check_that_no_status_is_false(self):
        super().check_that_no_status_is_false()
        for work in self.work.values():
            for report in self.reports(work):
                assert work.is_cancelled or (report["status"] != "cancelled" and "cancel" not in report)
                assert report["status"] != "cancelled" or not work.polls, f"{work} is cancelled, and a reader had it"
                assert report.get("cancel") != "reader_told" or work.polls
                assert report["status"] != "failed" or len(work.polls) >= (1 if work.is_cancelled else 3), work
                if report["status"] == "acked":
                    acker = report["holder"] if work.is_task else f"hand@{work.holder.name}"
                    assert acker in {f"hand@{device.name}" for device in work.acks}
                    assert work.counted in (None, acker), "another ack has replaced the one that counted"
                    work.counted = acker

    def open_work(self):
        def has_ended(work):
            reports = self.reports(work)
            ends = {(report["status"], report.get("cancel")) for report in reports}
            (end, cancel), *others = ends
            is_final = end == "acked" or (end in ("failed", "cancelled") and not work.acks)
            return is_final and cancel != "requested" and not others

        return [work for work in self.work.values() if not has_ended(work)]

    def recover(self):
        super().recover()
        # The long waits let a clock that was set back catch up with its delays and leases.
        for seconds in (0, 61, 61, 700, 3000, 86400, 2 * 86400, 4 * 86400, 700):
            self.network.clock.advance(seconds)
            idle = 0
            while idle < 5:
                self.exchange()
                for device in self.members:
                    self.pick_up(device)
                idle = 0 if self.in_hand else idle + 1
                while self.in_hand:
                    self.put_down("ack")
            if not self.open_work():
                break

    def check_the_end(self):
        super().check_the_end()
        assert [(work, self.reports(work)) for work in self.open_work()] == []
        self.settle()
        results = Counter()
        for device in self.members:
            for reply in (message for message in device.poll("boss") if not message.notice):
                work = self.work[reply.reply_to]
                assert (reply.from_agent if "@" in reply.from_agent else f"hand@{device.name}") == work.counted
                results[work.id] += 1
            finished = sum(w.is_task and w.holder is device and bool(w.counted) for w in self.work.values())
            assert device.value("SELECT total(finished) FROM pool_counts") == finished
        assert results.keys() == {work.id for work in self.work.values() if work.acks}
        for work in self.work.values():
            end = self.reports(work)[0]["status"]
            self.counts[f"task {end}" if work.is_task and end != "cancelled" else end] += 1
