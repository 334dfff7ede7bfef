"""`map` in the SDK and on the command line."""

import json
import signal
import subprocess
import sys
import threading

import pytest

from agent_comm import AsyncClient


@pytest.fixture
def done(node):
    """The bodies that a worker has been given. It answers in capitals, and fails `bad`."""
    worker, stop, bodies = node.client("bob", capabilities=["work"]), threading.Event(), []

    def run():
        while not stop.is_set():
            for task in worker.poll(wait=0.05):
                bodies.append(task.body)
                if task.body == "bad":
                    worker.nack(task.id, "It is bad.")
                elif task.body != "slow":
                    worker.reply(task, task.body.upper())
                    worker.ack(task.id)

    (thread := threading.Thread(target=run)).start()
    yield bodies
    stop.set()
    thread.join()


def test_the_client_gives_replies_with_their_tasks_and_says_what_is_from_an_earlier_run(node, done, caplog):
    ana = node.client("ana")
    first = {(r.index, r.task, r.body, r.error, r.earlier_run) for r in ana.map("pool:work", ["a", "bad"])}
    assert first == {(0, "a", "A", None, False), (1, "bad", "", "It is bad.", False)}
    (again,) = ana.map("pool:work", ["a"])
    assert (again.body, again.from_agent, again.earlier_run, done.count("a")) == ("A", "bob", True, 1)
    assert "1 of 1 tasks are from an earlier run" in caplog.text


@pytest.mark.anyio
async def test_the_async_client_maps(node, done):
    async with AsyncClient("ana", node.home) as ana:
        assert sorted([reply.body async for reply in ana.map("pool:work", ["a", "b"], timeout=60)]) == ["A", "B"]


@pytest.mark.parametrize(
    "data",
    [
        b"a\n\n\xc3\xa9",
        b"\xef\xbb\xbfa \r\n \r\n\xc3\xa9\r\n",
        "a\r\n\r\né\r\n".encode("utf-16"),
        b'{"body": "a"}\n\n"\\u00e9"',
    ],
)
def test_a_file_gives_the_same_results_however_it_was_saved(node, done, data):
    ran = node.cli("map", "ana", "pool:work", "-", stdin=data)
    assert (ran.code, sorted(ran.out.splitlines())) == (0, ["1\tA", "3\tÉ"])


@pytest.mark.parametrize(
    ("name", "data", "words"),
    [
        ("t.jsonl", b'"a"\n\n{"body": "b",}', "Line 3 is not JSON"),
        ("t.jsonl", b'"a"\n\n{"body": "b", "priority": "soon"}', "Line 3: The priority"),
        ("t.txt", b"a\ncaf\xe9\n", "(line 2). Save it as UTF-8"),
        ("t.json", b'[\n"a"\n]', "one JSON value"),
    ],
)
def test_a_bad_line_is_named_and_nothing_is_sent(node, tmp_path, name, data, words):
    (tmp_path / name).write_bytes(data)
    ran = node.cli("map", "ana", "pool:work", tmp_path / name)
    assert (ran.code, words in ran.err, node.json("stats")["total_messages"]) == (1, True, 0)


def test_a_failed_task_shows_in_the_json_and_the_exit_status(node, done):
    ran = node.cli("map", "ana", "pool:work", "-", "--json", stdin=b"bad\nb")
    found = {r["line"]: (r["outcome"], r.get("body"), r.get("error")) for r in map(json.loads, ran.out.splitlines())}
    assert (ran.code, found) == (1, {1: ("failed", None, "It is bad."), 2: ("replied", "B", None)})
    assert "--retry" in ran.err


@pytest.mark.skipif(sys.platform == "win32", reason="it sends SIGTERM")
def test_an_interrupted_run_says_how_to_go_on_and_can_be_cancelled(node, done, tmp_path):
    (file := tmp_path / "tasks.txt").write_text("a\nslow\nc\n")
    command = ["map", "ana", "pool:work", str(file)]
    with subprocess.Popen([*node.command, *command], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as run:
        first = run.stdout.readline()
        run.send_signal(signal.SIGTERM)
        assert (first, "--cancel" in run.stderr.read(), run.wait()) == ("1\tA\n", True, 130)
    assert node.json(*command, "--cancel")["count"] == 2
    ran = node.cli(*command)
    assert (ran.out, done.count("a"), "From an earlier run: 3" in ran.err) == ("1\tA\n", 1, True)
