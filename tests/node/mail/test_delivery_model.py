"""The delivery table, through a real spool, against a model that is simple enough to be obviously right."""

import shutil
import tempfile
from dataclasses import dataclass

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from agent_comm.node.agents import registry
from agent_comm.node.mail import dead_letters, inbox, send, status
from agent_comm.node.mail.messages import PRIORITIES, Draft
from support import Clock, refused
from support.homes import open_home


@dataclass
class Letter:
    id: str
    priority: int
    ttl: float
    expires: float
    status: str = "queued"
    attempt: int = 0
    allowed: int = 3
    lease_ends: float = 0
    hidden_until: float = 0
    notices: int = 0
    noticed: bool = False

    def end(self, status):
        self.status = status
        self.notices += not self.noticed
        self.noticed = True

    def give_back(self, now):
        if self.attempt >= self.allowed:
            self.end("failed")
        elif now >= self.expires:
            self.end("expired")
        else:
            self.status = "queued"


class Inbox(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder, self.clock, self.letters = tempfile.mkdtemp(), Clock(), []
        self.spool = open_home(self.folder, self.clock)
        registry.register(self.spool, "bob")

    def teardown(self):
        self.spool.close()
        shutil.rmtree(self.folder)

    def pick(self, index):
        return self.letters[index % len(self.letters)]

    @precondition(lambda self: len(self.letters) < 4)
    @rule(priority=st.integers(0, 3), ttl=st.sampled_from([225, 900, 36000]))
    def send(self, priority, ttl):
        draft = Draft("bob", "hello", priority=PRIORITIES[priority], ttl_hours=ttl / 3600)
        self.letters.append(Letter(send.send(self.spool, "ana", draft).id, priority, ttl, self.clock() + ttl))

    @rule(limit=st.integers(1, 3), lease=st.sampled_from([10, 300]))
    def poll(self, limit, lease):
        ready = [x for x in self.letters if x.status == "queued" and x.hidden_until <= self.clock()]
        expected = sorted(ready, key=lambda x: -x.priority)[:limit]
        for letter in expected:
            letter.status, letter.lease_ends, letter.attempt = "leased", self.clock() + lease, letter.attempt + 1
        got = inbox.poll(self.spool, "bob", limit, lease)
        assert [(m.id, m.attempt) for m in got] == [(x.id, x.attempt) for x in expected]

    @precondition(lambda self: self.letters)
    @rule(index=st.integers(0, 3))
    def ack(self, index):
        letter = self.pick(index)
        if not letter.attempt:
            with refused("not_leased"):
                inbox.ack(self.spool, "bob", [letter.id])
            return
        inbox.ack(self.spool, "bob", [letter.id])
        letter.status = "acked"

    @precondition(lambda self: any(letter.attempt for letter in self.letters))
    @rule(index=st.integers(0, 3), attempt=st.none() | st.integers(1, 3), delay=st.sampled_from([0, 0, 50]))
    def nack(self, index, attempt, delay):
        letter = self.pick(index)
        if not letter.attempt:
            with refused("not_leased"):
                inbox.nack(self.spool, "bob", letter.id)
            return
        inbox.nack(self.spool, "bob", letter.id, "no", attempt, delay)
        if letter.status == "leased" and (attempt is None or attempt >= letter.attempt):
            letter.give_back(self.clock())
            letter.hidden_until = self.clock() + delay if letter.status == "queued" else 0

    @precondition(lambda self: self.letters)
    @rule(index=st.integers(0, 3))
    def retry(self, index):
        letter = self.pick(index)
        if letter.status not in ("failed", "expired"):
            with refused("not_retryable"):
                dead_letters.retry(self.spool, letter.id)
            return
        dead_letters.retry(self.spool, letter.id)
        letter.status, letter.noticed, letter.hidden_until = "queued", False, 0
        letter.allowed, letter.expires = letter.attempt + 3, self.clock() + letter.ttl

    @precondition(lambda self: any(letter.status == "leased" for letter in self.letters))
    @rule()
    def renew(self):
        letter = next(letter for letter in self.letters if letter.status == "leased")
        inbox.heartbeat(self.spool, "bob", letter.id)
        letter.lease_ends = max(letter.lease_ends, self.clock() + 60)

    @rule(seconds=st.sampled_from([10, 10, 60, 300]))
    def wait(self, seconds):
        self.clock.advance(seconds)
        for letter in self.letters:
            if letter.status == "leased" and letter.lease_ends <= self.clock():
                letter.give_back(self.clock())
            elif letter.status == "queued" and letter.expires <= self.clock():
                letter.end("expired")

    @invariant()
    def the_spool_agrees(self):
        for letter in self.letters:
            (delivery,) = status.message_status(self.spool, letter.id)["deliveries"]
            with self.spool.read() as db:
                notices = db.value("SELECT count(*) FROM messages WHERE notice AND reply_to = ?", letter.id)
            assert (delivery["status"], delivery["attempt"], delivery["max_attempts"], notices) == (
                *(letter.status, letter.attempt, letter.allowed, letter.notices),
            )


TestInbox = Inbox.TestCase
TestInbox.settings = settings(max_examples=80, stateful_step_count=60)
