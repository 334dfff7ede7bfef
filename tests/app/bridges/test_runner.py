# ruff: noqa: F811
import asyncio
import json
import os
import shlex
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from agent_comm.bridges import runner, subprocesses
from agent_comm.bridges.command import Command
from agent_comm.bridges.runner import Runner
from agent_comm.bridges.target import Echo, Failed, Target, Unavailable
from agent_comm.node.mail import conversations, dead_letters, inbox, send
from agent_comm.node.mail.messages import Draft
from agent_comm.node.mail.responder import Reply
from agent_comm.transports.http import api_forwarder
from support import wait_until
from support.bridging import AWKWARD, ana, bodies, delivery, eventually, running  # noqa: F401
from support.workers import is_gone

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the bots are sh scripts")


def sh(script):
    return shlex.join(["sh", "-c", script])


def once(node, command, *flags):
    return node.json("bridge", "bot", "--exec", command, "--once", *flags)


@pytest.mark.parametrize("body", [AWKWARD, "é😀\r\n\\ 'two'\0", "long " * 200_000], ids=["shell", "bytes", "long"])
def test_the_body_reaches_a_command_as_plain_text(node, ana, body):
    id = ana.send("bot", body, subject="Q", conversation_id="c1")
    assert once(node, "cat") == {
        "success": True,
        "agent_id": "bot",
        "target": "the command cat",
        "processed": 1,
        "replied": 1,
        "failed": 0,
    }
    (reply,) = ana.poll()
    assert (reply.body, reply.subject, reply.reply_to, reply.conversation_id) == (body, "Re: Q", id, "c1")
    assert delivery(ana, id)["status"] == "acked"


def test_the_other_fields_are_variables_and_a_file(node, ana):
    ana.send("bot", "b", subject=AWKWARD + "\0", priority="high", payload_data={"n": 1})
    ana.send("bot", "b", payload_data={"big": "x" * 300_000})
    names = ("AGENT", "FROM", "SUBJECT", "PRIORITY", "PAYLOAD_DATA", "ATTEMPT")
    words = " ".join(f'"$AGENT_COMM_{name}"' for name in names)
    once(node, sh(f'printf "%s\\n" {words} "$MINE"; cat "$AGENT_COMM_MESSAGE_FILE"'), "--env", "MINE=a=b")
    small, large = (body.split("\n") for body in bodies(ana))
    assert small[:-1] == ["bot", "ana", AWKWARD + "\ufffd", "high", '{"n":1}', "1", "a=b"]
    assert (large[4], json.loads(large[-1])["payload_data"]) == ("", {"big": "x" * 300_000})


@pytest.mark.parametrize("printed", [r"hi\n", r"hi\r\n", r"\357\273\277hi", r"\377\376h\0i\0\r\0\n\0"])
def test_a_reply_is_the_same_however_it_is_encoded(node, ana, printed):
    ana.send("bot", "unread " * 100_000)
    once(node, shlex.join(["printf", printed]))
    assert bodies(ana) == ["hi"]


def test_no_output_is_an_ack_without_a_reply(node, ana):
    id = ana.send("bot", "note this")
    assert once(node, "echo")["replied"] == 0
    assert (delivery(ana, id)["status"], ana.poll()) == ("acked", [])


def test_a_failure_costs_one_attempt_a_run_and_does_not_hold_up_other_mail(node, ana):
    bad, good = ana.send("bot", "bad"), ana.send("bot", "good")
    bot = sh("grep good || { echo partial; echo private >&2; echo broke >&2; exit 3; }")
    assert once(node, bot)["failed"] == 1
    state = delivery(ana, bad)
    assert (state["status"], state["attempt"]) == ("queued", 1)
    assert state["last_error"] == "The command exited with status 3: broke"
    assert (delivery(ana, good)["status"], bodies(ana)) == ("acked", ["good"])
    once(node, bot), once(node, bot)
    assert [(notice.notice, notice.reply_to) for notice in ana.poll()] == [(True, bad)]


@pytest.mark.parametrize(
    ("command", "cause"),
    [("yes", "request_bytes"), (sh("yes | head -c 2000000"), "message_bytes"), (r"printf 'caf\351'", "UTF-8")],
)
def test_output_that_cannot_be_sent_fails_at_once_and_can_be_retried(node, ana, command, cause):
    id = ana.send("bot", "again")
    once(node, command)
    state = delivery(ana, id)
    assert (state["status"], state["attempt"], cause in state["last_error"]) == ("failed", 1, True)
    ana.retry(id)
    once(node, "cat")
    assert bodies(ana) == ["again"]


@pytest.mark.anyio
async def test_a_timeout_fails_the_attempt(node, ana):
    id = ana.send("bot", "hang")
    await Runner(node.spool, "bot", Command(node.spool, "bot", "sleep 600", {}), timeout=0.1).once()
    assert delivery(ana, id)["status"] == "queued"
    assert "within 0.1 s" in delivery(ana, id)["last_error"]


def test_a_stopped_bridge_ends_all_that_its_command_started_and_gives_the_mail_back(node, ana):
    command = [*node.command, "bridge", "bot", "--exec", sh("sleep 600 & echo $! >tmp; mv tmp pid; wait")]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as bridge:
        try:
            assert b"Answering for bot" in bridge.stdout.readline()
            id = ana.send("bot", "work")
            wait_until(Path("pid").exists)
        finally:
            bridge.terminate()
    assert bridge.returncode == 0
    wait_until(lambda: is_gone(int(Path("pid").read_text())))
    assert (delivery(ana, id)["status"], node.agent("bot@laptop")["status"]) == ("queued", "offline")


@pytest.mark.anyio
@pytest.mark.parametrize("turns", [0, 2, 4, 8, 16])
async def test_a_program_cancelled_at_any_turn_of_its_start_leaves_nothing_behind(ana, turns):
    script = "sleep 120 & echo $! >tmp; mv tmp pid; wait"
    before = set(psutil.Process().children())
    task = asyncio.create_task(subprocesses.run(["sh", "-c", script], b"", os.environ, 100))
    while set(psutil.Process().children()) <= before:
        await asyncio.sleep(0)
    # This holds up the event loop, as a busy machine would.
    wait_until(Path("pid").exists)
    for _ in range(turns):
        await asyncio.sleep(0)
    task.cancel()
    await asyncio.wait([task], timeout=30)
    assert task.cancelled()
    wait_until(lambda: is_gone(int(Path("pid").read_text())))


@pytest.mark.long
def test_a_stop_that_meets_a_timeout_is_heard_and_ends_a_stubborn_command(node, ana, monkeypatch):
    start = subprocesses._start

    async def start_and_await_the_trap(*arguments):
        """No program is signalled until its start has returned, however early the timeout falls."""
        process = await start(*arguments)
        await eventually(Path("pid").exists)
        return process

    monkeypatch.setattr(subprocesses, "_start", start_and_await_the_trap)
    # The timeout's SIGTERM makes the command stop the bridge, which is this process, and carry on.
    script = f"trap 'kill {os.getpid()}' TERM; echo $$ >pid; for i in $(seq 300); do sleep 0.1; done"
    target = Command(node.spool, "bot", sh(script), {})
    id = ana.send("bot", "work")
    before = signal.getsignal(signal.SIGTERM)
    assert runner.run(target, Runner(node.spool, "bot", target, timeout=3).once()) is False
    wait_until(lambda: is_gone(int(Path("pid").read_text())))
    assert (delivery(ana, id)["status"], signal.getsignal(signal.SIGTERM)) == ("queued", before)


@pytest.mark.anyio
async def test_a_stop_is_heard_although_the_mail_cannot_be_given_back(node, ana):
    node.spool.settings = replace(node.spool.settings, lock_seconds=0.05)
    ana.send("bot", "work")
    target = Command(node.spool, "bot", sh("touch started; sleep 120"), {})
    task = asyncio.create_task(Runner(node.spool, "bot", target).forever())
    await eventually(Path("started").exists)
    with ana._spool.write():
        task.cancel()
        await asyncio.wait([task], timeout=30)
    assert task.cancelled()


def test_a_notice_is_logged_and_never_answered(node, ana):
    bot = node.client("bot")
    id = bot.send("ana", "too late", ttl_hours=1e-9)
    wait_until(lambda: bot.status(id)["status"] == "expired")
    ran = node.cli("bridge", "bot", "--exec", "touch x", "--once")
    assert (ran.out, "expired" in ran.err) == ("Processed 1 message(s)\n", True)
    assert node.json("stats")["total_messages"] == 2


def test_a_reply_reaches_an_agent_at_another_relay_with_no_relay_here(node, ana, make_node, monkeypatch):
    # The bridge tries once and briefly, and this is the first request of a relay that is still starting.
    monkeypatch.setattr(api_forwarder, "_INLINE_SECONDS", 60)
    far = make_node("far").serve()
    secret = far.json("relay", "gen-secret", "bot")["secret_hex"]
    node.json("relay", "import-secret", "bot", stdin=secret.encode())
    ana.send("bot", "hello")
    node.json("register", "ana", "-t", "http", "--relay-url", far.url)
    once(node, "cat")
    assert bodies(far.client("ana")) == ["hello"]


def test_echo_peer_returns_body_and_payload(node, ana):
    ana.send("parrot@laptop", AWKWARD, payload_type="status_request", payload_data={"n": 1})
    node.json("echo-peer", "--callsign", "parrot", "--once")
    (echo,) = ana.poll()
    assert (echo.from_agent, echo.body, echo.payload_data) == ("parrot", AWKWARD, {"n": 1})


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ([], "Name one target"),
        (["--exec", "cat", "--direct"], "Name one target"),
        (["--exec", " "], "empty"),
        (["--exec", "cat 'a"], "quotes"),
        (["--exec", "cat | wc"], "no shell"),
        (["--exec", "no-such-bot"], "not found"),
        (["--exec", "cat", "--env", "novalue"], "KEY=VALUE"),
        (["--exec", "cat", "--timeout", "0"], "above 0"),
        (["--exec", "cat", "--path-setup", "true"], "only with"),
        (["--a2a", "ftp://127.0.0.1"], "takes a URL"),
    ],
)
def test_a_mistake_in_the_flags_is_named_and_touches_no_mail(node, ana, flags, words):
    id = ana.send("bot", "waits")
    ran = node.cli("bridge", "bot", "--once", *flags)
    assert (ran.code, words in ran.err, delivery(ana, id)["attempt"]) == (1, True, 0), ran.err


class Scripted(Target):
    def __init__(self, answer):
        self._answer = answer

    async def answer(self, message, folder):
        return await self._answer(message)


@pytest.mark.anyio
async def test_the_lease_is_renewed_for_as_long_as_the_target_works(spool, clock):
    object.__setattr__(spool.settings, "lease_seconds", 0.2)
    send.send(spool, "bot", Draft("bot", "think"))

    def lease_left():
        with spool.read() as db:
            return db.value("SELECT lease_until FROM deliveries") - db.now

    async def slow(message):
        for _ in range(4):
            clock.advance(0.15)
            await eventually(lambda: lease_left() > 0.1)
            assert inbox.poll(spool, "bot") == []

    runner = Runner(spool, "bot", Scripted(slow))
    await runner.once()
    assert runner.counts.processed == 1


@pytest.mark.anyio
async def test_a_message_that_another_bridge_finished_meanwhile_gets_no_second_reply(node, ana):
    async def overtaken(message):
        inbox.ack(node.spool, "bot", [message.id])
        return Reply("late")

    ana.send("bot", "one")
    await Runner(node.spool, "bot", Scripted(overtaken)).once()
    assert ana.poll() == []


@pytest.mark.anyio
async def test_mail_waits_for_a_target_that_is_down_at_no_cost_in_attempts(node, ana):
    outages = [Unavailable("Down.")] * 5

    async def flaky(message):
        if outages:
            raise outages.pop()
        return Reply(f"attempt {message.attempt}")

    ana.send("bot", "one")
    async with running(Runner(node.spool, "bot", Scripted(flaky), pause=0.001)):
        assert await eventually(lambda: bodies(ana)) == ["attempt 1"]


@pytest.mark.anyio
@pytest.mark.parametrize("fault", [KeyError("odd"), Failed("half a character: \ud83d")])
async def test_an_odd_failure_costs_one_attempt_and_not_the_bridge(node, ana, fault):
    async def odd(message):
        raise fault

    id = ana.send("bot", "one")
    await Runner(node.spool, "bot", Scripted(odd)).once()
    assert (delivery(ana, id)["status"], delivery(ana, id)["attempt"]) == ("queued", 1)


async def until_quiet(node):
    def quiet():
        with node.spool.read() as db:
            return not db.value("SELECT count(*) FROM deliveries WHERE status IN ('queued', 'leased')")

    await eventually(quiet)
    await asyncio.sleep(0)
    return dead_letters.failed(node.spool)["deliveries"]


@pytest.mark.anyio
async def test_two_echoes_halt_at_the_default_depth(node, caplog):
    node.client("b")
    id = node.client("a").send("b", "thanks")
    async with running(*(Runner(node.spool, name, Echo()) for name in "ab")):
        (halted,) = await until_quiet(node)
    assert "already 100 deep" in halted["last_error"]
    assert sum(not message.notice for message in conversations.page(node.spool, id).messages) == 101
    assert "answering each other forever" in caplog.text


@pytest.mark.long
@pytest.mark.anyio
@pytest.mark.parametrize("also_replies", [False, True])
async def test_three_auto_responders_in_a_ring_halt_and_say_why(node, caplog, also_replies):
    """One that replies as well as passing the mail on doubles it at every step: 2 ** 100 messages, by depth alone."""
    clients = {name: node.client(name) for name in "abc"}

    def passing(name, onward):
        async def answer(message):
            clients[name].send(onward, message.body, reply_to=message.id)
            return Reply("passed on") if also_replies else None

        return Runner(node.spool, name, Scripted(answer))

    id = clients["c"].send("a", "round")
    async with running(passing("a", "b"), passing("b", "c"), passing("c", "a")):
        halted = await until_quiet(node)
    assert halted and all("answering each other forever" in entry["last_error"] for entry in halted)
    assert "limits.reply_depth" in caplog.text
    assert sum(not message.notice for message in clients["a"].conversation(id)) < 700


def test_a_ring_of_commands_halts_too(node, ana):
    node.configure("[limits]\nreply_depth = 3")
    onward = {"a": "b", "b": "c", "c": "a"}
    node.client("b"), node.client("c")
    ana.send("a@laptop", "round")
    for name in "abca":
        send = f'{shlex.quote(sys.executable)} -m agent_comm send "$AGENT_COMM_AGENT" {onward[name]} -'
        ran = node.cli("bridge", name, "--once", "--exec", sh(f'{send} --reply-to "$AGENT_COMM_MESSAGE_ID" >&2'))
    assert (ran.out, "already 3 deep" in ran.err) == ("Processed 0 message(s); 1 failed\n", True)
    (notice,) = node.client("c").poll()
    assert notice.notice and "already 3 deep" in notice.body


def test_a_question_that_another_has_answered_costs_no_work_and_is_no_failure(node, ana):
    cy = node.client("cy")
    id = ana.send("*", "Who takes it?", choices=["I do"])
    cy.send("ana", "I do", reply_to=id)
    assert once(node, "touch x")["failed"] == 0
    assert ([message.body for message in ana.poll()], delivery(ana, id)["status"]) == (["I do"], "acked")
