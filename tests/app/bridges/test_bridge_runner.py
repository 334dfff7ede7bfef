"""A bridge in Python, on the runner that every bridge has."""

import contextlib
import queue
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from agent_comm import AgentCommError
from agent_comm.bridges import Bridge, BridgeResult, BridgeRunner
from agent_comm.config import AgentCommConfig
from agent_comm.coordinator import Coordinator
from support import refused, wait_until
from support.bridging import bodies, delivery


class Bot(Bridge):
    agent_id = "bot"

    def __init__(self, work=lambda message: BridgeResult(True, message.body.upper())):
        self.work = work

    def forward(self, message):
        return self.work(message)


class Gated(Bridge):
    """Works until the test opens its gate."""

    agent_id = "bot"

    def __init__(self):
        self.started, self.cancelled, self.gate = queue.Queue(), queue.Queue(), threading.Event()

    def forward(self, message):
        self.started.put(message.body)
        assert self.gate.wait(60)
        return BridgeResult(True, message.body)

    def cancel(self, message):
        self.cancelled.put(message.body)


@pytest.fixture
def coordinator(node, monkeypatch):
    monkeypatch.setenv("AGENT_COMM_HOME", str(node.home))
    with Coordinator() as opened:
        yield opened


@pytest.fixture
def ana(node):
    node.client("bot")
    return node.client("ana")


@contextlib.contextmanager
def running(runner):
    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(runner.run)
        try:
            yield run
        finally:
            runner.stop()
        run.result(60)


def raising(error):
    def work(*_):
        raise error

    return work


def test_agentspools_other_import_gives_the_same_class():
    from agent_comm.bridges.runner import BridgeRunner as Other

    assert Other is BridgeRunner


def test_a_reply_joins_the_conversation_with_its_payload_and_files(coordinator, ana):
    def work(message):
        (message.reply_dir / "out.txt").write_text(message.body)
        return BridgeResult(True, "Done", payload_type="task_result", payload_data={"n": 1})

    id = ana.send("bot", "hello", subject="Job", conversation_id="talk")
    assert BridgeRunner(coordinator, Bot(work)).run_once() == 1
    (reply,) = ana.poll()
    assert (reply.body, reply.subject, reply.reply_to, reply.conversation_id) == ("Done", "Re: Job", id, "talk")
    assert (reply.payload_type, reply.payload_data) == ("task_result", {"n": 1})
    assert [(file.name, file.size) for file in reply.attachments] == [("out.txt", 5)]
    assert ana.status(id)["status"] == "acked"


@pytest.mark.parametrize("text", [None, "", " \n"])
def test_a_success_with_nothing_to_say_is_acknowledged_without_a_reply(coordinator, ana, text):
    id = ana.send("bot", "hello")
    BridgeRunner(coordinator, Bot(lambda _: BridgeResult(True, text))).run_once()
    assert (ana.status(id)["status"], ana.poll()) == ("acked", [])


def test_run_once_takes_no_more_than_its_batch(coordinator, ana):
    ana.send_many({"to": "bot", "body": body} for body in "abcd")
    assert BridgeRunner(coordinator, Bot()).run_once() == 1
    runner = BridgeRunner(coordinator, Bot(), max_messages_per_poll=2)
    assert [runner.run_once() for _ in range(3)] == [2, 1, 0]
    assert bodies(ana) == list("ABCD")


def test_forward_runs_in_the_callers_thread(coordinator, ana):
    ana.send("bot", "hello")
    BridgeRunner(coordinator, Bot(lambda _: BridgeResult(True, str(threading.get_ident())))).run_once()
    assert bodies(ana) == [str(threading.get_ident())]


def test_a_failure_costs_an_attempt_and_the_sender_reads_why(coordinator, ana):
    id = ana.send("bot", "hello")
    runner = BridgeRunner(coordinator, Bot(lambda _: BridgeResult(False, error="No disk")))
    assert [(runner.run_once(), ana.status(id)["status"]) for _ in range(3)] == [(0, "queued")] * 2 + [(0, "failed")]
    assert delivery(ana, id)["last_error"] == "No disk" and ana.poll()[0].notice


@pytest.mark.parametrize(
    ("result", "cause"),
    [
        (BridgeResult(False, error="Never", retry=False), "Never"),
        ("text", "returned str"),
        (BridgeResult(True, b"x"), "its reply was refused"),
    ],
)
def test_what_another_attempt_would_not_mend_fails_at_once(coordinator, ana, result, cause):
    id = ana.send("bot", "hello")
    BridgeRunner(coordinator, Bot(lambda _: result)).run_once()
    assert ana.status(id)["status"] == "failed" and cause in delivery(ana, id)["last_error"]


@pytest.mark.parametrize("kind", [ValueError, OSError, TimeoutError, StopIteration, AgentCommError])
def test_an_exception_in_forward_loses_nothing_and_its_text_stays_in_the_log(coordinator, ana, caplog, kind):
    id = ana.send("bot", "hello")
    assert BridgeRunner(coordinator, Bot(raising(kind("hunter2")))).run_once() == 0
    assert delivery(ana, id)["last_error"] == f"The bridge failed unexpectedly ({kind.__name__}). See its log."
    assert "hunter2" in caplog.text
    assert BridgeRunner(coordinator, Bot()).run_once() == 1 and bodies(ana) == ["HELLO"]


@pytest.mark.parametrize("slots", [1, 3])
def test_an_exit_in_forward_gives_the_message_back_and_reaches_the_caller(coordinator, ana, slots):
    id = ana.send("bot", "hello")
    with pytest.raises(SystemExit):
        BridgeRunner(coordinator, Bot(raising(SystemExit(2))), slots=slots).run()
    assert ana.status(id)["status"] == "queued"


@pytest.mark.parametrize("answer", [lambda: False, raising(OSError())])
def test_mail_waits_at_no_cost_while_the_bridge_is_unavailable(coordinator, ana, answer):
    id, bot = ana.send("bot", "hello"), Bot()
    bot.is_available = answer
    assert BridgeRunner(coordinator, bot).run_once() == 0
    assert (ana.status(id)["status"], delivery(ana, id)["attempt"]) == ("queued", 0)
    with running(BridgeRunner(coordinator, bot, poll_interval=0.01)):
        del bot.is_available
        assert ana.poll(wait=30)[0].body == "HELLO"


def test_the_lease_is_renewed_while_forward_blocks_and_a_stop_waits_for_it(coordinator, ana):
    first, second, bot = ana.send("bot", "one"), ana.send("bot", "two"), Gated()
    with Coordinator(AgentCommConfig(default_lease_seconds=1)) as brief:
        runner = BridgeRunner(brief, bot)
        with running(runner):
            bot.started.get(timeout=30)
            runner.stop()
            until = delivery(ana, first)["lease_until"]
            wait_until(lambda: (delivery(ana, first)["lease_until"] or "") > until)
            bot.gate.set()
    assert (bodies(ana), delivery(ana, second)["attempt"]) == (["one"], 0)


def test_a_stop_before_the_run_ends_that_run_alone(coordinator, ana):
    ana.send("bot", "hello")
    runner = BridgeRunner(coordinator, Bot())
    runner.stop()
    runner.run()
    assert ana.poll() == [] and runner.run_once() == 1


def test_a_cancelled_message_keeps_its_slot_until_forward_returns_and_gets_no_reply(coordinator, ana):
    first, second, bot = ana.send("bot", "one"), ana.send("bot", "two"), Gated()
    with running(BridgeRunner(coordinator, bot)):
        bot.started.get(timeout=30)
        ana.cancel(first)
        assert bot.cancelled.get(timeout=30) == "one"
        assert delivery(ana, second)["attempt"] == 0
        bot.gate.set()
        wait_until(lambda: ana.status(second)["status"] == "acked")
    assert (bodies(ana), ana.status(first)["status"], bot.cancelled.qsize()) == (["two"], "failed", 0)


def test_it_works_on_a_pools_tasks_in_all_its_slots(node, coordinator, ana):
    bot = Gated()
    results = ana.map("pool:work", list("abc"), timeout=60)
    with running(BridgeRunner(coordinator, bot, capabilities=["work"], slots=3)):
        assert {bot.started.get(timeout=30) for _ in range(3)} == set("abc")
        assert node.agent("bot@laptop")["profile"] == "bridge"
        bot.gate.set()
        assert sorted(result.body for result in results) == list("abc")
    assert node.agent("bot@laptop")["status"] == "offline"


def test_two_bridges_that_answer_each_other_are_halted(node, ana, monkeypatch):
    node.configure("[limits]\nreply_depth = 3")
    monkeypatch.setenv("AGENT_COMM_HOME", str(node.home))
    other = Bot()
    other.agent_id = "ana"
    ana.send("bot", "hello")
    with Coordinator() as limited:
        runners = [BridgeRunner(limited, bot) for bot in (Bot(), other)]
        assert [runner.run_once() for runner in runners * 2] == [1, 1, 1, 0]
    assert "answering each other forever" in node.cli("failed").out


def test_what_could_never_work_is_refused_at_once(node, coordinator):
    class Async(Bot):
        async def forward(self, message): ...

    with refused("invalid_input", "cannot be async"):
        BridgeRunner(coordinator, Async())
    with Coordinator(AgentCommConfig(default_transport="file")) as filed, refused("not_supported", "sqlite"):
        BridgeRunner(filed, Bot())
    node.json("person", "add", "bot")
    with refused("not_allowed", "a person's name"):
        BridgeRunner(coordinator, Bot()).run()


SLOW_BRIDGE = """
import sys
from agent_comm.bridges import Bridge, BridgeResult, BridgeRunner
from agent_comm.coordinator import Coordinator

class Slow(Bridge):
    agent_id = "bot"

    def forward(self, message):
        print("working", flush=True)
        return BridgeResult(True, sys.stdin.readline().strip())

BridgeRunner(Coordinator(), Slow()).run()
print("ended")
"""


@pytest.mark.long
@pytest.mark.skipif(sys.platform == "win32", reason="it sends signals")
@pytest.mark.parametrize(("name", "status"), [("SIGINT", "queued"), ("SIGTERM", "acked")])
def test_ctrl_c_interrupts_forward_and_sigterm_lets_it_finish(coordinator, ana, name, status):
    first, second = ana.send("bot", "one"), ana.send("bot", "two")
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", SLOW_BRIDGE], text=True, **pipes) as program:
        assert program.stdout.readline() == "working\n"
        program.send_signal(getattr(signal, name))
        if name == "SIGINT":
            program.wait(30)
        assert (program.communicate("done\n", 30), program.returncode) == (("ended\n", ""), 0)
    assert (ana.status(first)["status"], delivery(ana, second)["attempt"]) == (status, 0)
