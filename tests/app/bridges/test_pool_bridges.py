# ruff: noqa: F811
"""A bridge as a pool's worker: its slots, and what it does with mail that is no longer wanted."""

import asyncio
import shlex
import sys
from pathlib import Path

import pytest

from agent_comm.bridges.command import Command
from agent_comm.bridges.runner import Runner
from agent_comm.bridges.target import Target, Unavailable
from agent_comm.node.agents import bridged, registry
from agent_comm.node.mail import cancelling, inbox, queries, responder, store
from agent_comm.node.mail.responder import Reply
from agent_comm.node.pools import workers
from support.bridging import ana, bodies, delivery, eventually, running  # noqa: F401
from support.workers import is_gone

pytestmark = [pytest.mark.anyio, pytest.mark.skipif(sys.platform == "win32", reason="the bots are sh scripts")]


class Gated(Target):
    """Answers each message with its body, once the test lets it."""

    description = "a gate"
    keeps_conversations = False

    def __init__(self):
        self.started, self.ended, self._gates = [], [], {}

    def open(self, body):
        self._gates[body].set()

    async def answer(self, message, folder):
        self.started.append(message.body)
        try:
            await self._gates.setdefault(message.body, asyncio.Event()).wait()
        finally:
            self.ended.append(message.body)
        return Reply(message.body)


@pytest.fixture
def target(node, ana):
    registry.register(node.spool, "bot", "work")
    with bridged.answering_for(node.spool, "bot"):
        yield Gated()


def lapse(node, id):
    """What a suspended bridge finds when it goes on."""
    with node.spool.write() as tx:
        store.change(tx, queries.inbox_delivery(tx, id, "bot"), lambda d: d.end_lease(tx.now))


def assignment(node, id):
    with node.spool.read() as db:
        return queries.inbox_delivery(db, id, "bot")


async def test_a_bridge_runs_as_many_tasks_as_it_has_slots_and_leases_no_more(node, ana, target):
    registry.register(node.spool, "bot", slots=3)
    ids = [ana.send("pool:work", body, conversation_id="one") for body in "abcd"]
    async with running(Runner(node.spool, "bot", target, slots=3)):
        await eventually(lambda: target.started == ["a", "b", "c"])
        plain = ana.send("bot", "plain")
        assert ("holder" in delivery(ana, ids[3]), delivery(ana, plain)["attempt"]) == (False, 0)
        target.open("b")
        assert await eventually(lambda: bodies(ana)) == ["b"]
        await eventually(lambda: len(target.started) == 4)
        assert delivery(ana, plain)["status"] == "queued"


async def test_the_plain_mail_of_one_conversation_keeps_its_order_whatever_the_slots(node, ana, target):
    for body, conversation in (("first", "one"), ("second", "one"), ("other", "two")):
        ana.send("bot", body, conversation_id=conversation)
    async with running(Runner(node.spool, "bot", target, slots=3)):
        await eventually(lambda: target.started == ["first", "other"])
        target.open("first")
        await eventually(lambda: "second" in target.started)


def test_once_works_through_a_pools_queue_with_commands_that_really_overlap(node, ana):
    ana.send_many({"to": "pool:work", "body": body} for body in "abcde")
    # None of the first three can end before all have started.
    script = 'b=$(cat); touch "in-$b"; until [ -e in-a -a -e in-b -a -e in-c ]; do sleep 0.02; done'
    command = shlex.join(["sh", "-c", script + '; echo "$b $AGENT_COMM_TO"'])
    node.json("bridge", "bot", "--exec", command, "-c", "work", "--slots", "3", "--once", "--timeout", "60")
    assert sorted(bodies(ana)) == [f"{body} pool:work" for body in "abcde"]
    assert (node.agent("bot@laptop")["capabilities"], node.agent("bot@laptop")["metadata"]) == (["work"], {"slots": 3})


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--exec", "cat", "--slots", "0"], "number of slots"),
        (["--direct", "--slots", "2"], "one turn at a time"),
        (["--acp", "cat", "--slots", "3", "--max-sessions", "2"], "Raise --max-sessions"),
    ],
)
def test_slots_that_a_target_cannot_fill_are_refused_and_change_nothing(node, ana, flags, words):
    ran = node.cli("bridge", "bot", "--once", "-c", "work", *flags)
    assert (ran.code, words in ran.err, node.agent("bot@laptop")["capabilities"]) == (1, True, []), ran.err


@pytest.mark.parametrize("to", ["bot", "pool:work"])
async def test_a_cancel_ends_the_program_and_all_that_it_started_and_nothing_is_sent(node, ana, target, to):
    child = "import os, time; os.setsid(); print(os.getpid(), flush=True); time.sleep(600)"
    script = f"echo early; {shlex.join([sys.executable, '-S', '-c', child])} >pid 2>&1 & wait"
    id = ana.send(to, "work")
    async with running(Runner(node.spool, "bot", Command(node.spool, "bot", shlex.join(["sh", "-c", script]), {}))):
        pid = int(await eventually(lambda: Path("pid").exists() and Path("pid").read_text()))
        assert cancelling.cancel(node.spool, id)["outcome"] == "reader_told"
        await eventually(lambda: delivery(ana, id)["status"] == "failed" and is_gone(pid))
    assert (delivery(ana, id)["cancel"], ana.poll(), node.json("stats")["total_messages"]) == ("reader_told", [], 1)


async def test_a_target_that_cannot_be_stopped_says_so(node, ana, target, caplog):
    target.stops_when_cancelled = False
    id = ana.send("bot", "a")
    async with running(Runner(node.spool, "bot", target)):
        await eventually(lambda: target.started)
        cancelling.cancel(node.spool, id)
        await eventually(lambda: delivery(ana, id)["status"] == "failed")
    assert f"The work on {id} cannot be stopped" in caplog.text


def test_an_answer_that_is_ready_just_after_a_cancel_is_not_sent(node, ana, target):
    id = ana.send("pool:work", "a")
    (task,) = inbox.poll(node.spool, "bot")
    cancelling.cancel(node.spool, id)
    assert responder.answer(node.spool, "bot", task, Reply("late")) is None
    assert (delivery(ana, id)["status"], ana.poll()) == ("failed", [])


@pytest.mark.parametrize("first", ["bot", "cy"])
async def test_a_bridge_goes_on_with_a_lapsed_task_until_one_worker_has_finished_it(node, ana, target, first):
    id = ana.send("pool:work", "a")
    async with running(Runner(node.spool, "bot", target)):
        await eventually(lambda: target.started)
        cy = node.client("cy", capabilities=["work"])
        lapse(node, id)
        assert [task.id for task in cy.poll()] == [id]
        target.open("a") if first == "bot" else cy.ack(id)
        await eventually(lambda: target.ended and delivery(ana, id)["status"] == "acked")
    assert (delivery(ana, id)["holder"], bodies(ana)) == (f"{first}@laptop", ["a"] * (first == "bot"))
    assert cy.should_stop(id) == (first == "bot")


@pytest.mark.parametrize("slots", [1, 2])
async def test_a_task_that_comes_back_to_the_bridge_at_work_on_it_is_not_started_again(node, ana, target, slots):
    id = ana.send("pool:work", "a")
    async with running(Runner(node.spool, "bot", target, slots=slots)):
        await eventually(lambda: target.started)
        lapse(node, id)
        with node.spool.write() as tx:
            workers.note_ready(tx, "bot")
        inbox.take_tasks(node.spool, "bot")
        await eventually(lambda: (assignment(node, id).status, assignment(node, id).attempt) == ("leased", 2))
        assert assignment(node, id).pulse_until
        target.open("a")
        assert await eventually(lambda: bodies(ana)) == ["a"]
    assert target.started == ["a"]


async def test_an_outage_lets_the_other_slots_finish(node, ana, target):
    answer = target.answer

    async def down_for_b(message, folder):
        if message.body == "b":
            asyncio.get_running_loop().call_later(0.05, target.open, "a")
            raise Unavailable("Down.")
        return await answer(message, folder)

    target.answer = down_for_b
    ids = [ana.send("bot", body) for body in "abc"]
    with pytest.raises(Unavailable):
        await Runner(node.spool, "bot", target, slots=2).once()
    states = [(delivery(ana, id)["status"], delivery(ana, id)["attempt"]) for id in ids]
    assert states == [("acked", 1), ("queued", 0), ("queued", 0)]


def test_a_bridge_that_is_stopped_gives_back_the_task_that_it_runs_and_the_one_that_follows(node, ana):
    ids = ana.send_many({"to": "pool:work", "body": body} for body in "ab")
    # The command's parent is this process, which runs the bridge.
    node.cli("bridge", "bot", "-c", "work", "--exec", "sh -c 'kill $PPID; sleep 600'")
    states = [(d["status"], d["attempt"], d.get("holder")) for d in (delivery(ana, id) for id in ids)]
    assert states == [("queued", 1, None), ("queued", 0, None)]
