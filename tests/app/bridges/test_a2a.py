# ruff: noqa: F811
"""Against a server built on the official a2a-sdk, and against the replies that OpenClaw's gateway documents."""

import asyncio
import contextlib
import json
import os
import socket
import subprocess
from pathlib import Path

import httpx
import pytest

from agent_comm.bridges.a2a import A2A, read_token
from agent_comm.bridges.a2a_wire import A2AClient
from agent_comm.bridges.runner import Runner
from agent_comm.bridges.target import Failed
from agent_comm.node.mail import cancelling
from support import refused, wait_until
from support.a2a_server import serving
from support.bridging import AWKWARD, ana, bodies, delivery, eventually, running  # noqa: F401
from support.files import received, write_tree


@pytest.fixture(scope="module")
def served():
    with serving() as started:
        yield started


@pytest.fixture
def url(served):
    served.seen.clear()
    served.go_on.clear()
    served.forgets = False
    return served.url


@pytest.fixture
def seen(served):
    return served.seen


def once(node, url, *flags):
    return node.json("bridge", "bot", "--a2a", url, "--once", *flags)


@pytest.mark.parametrize("path", ["", "/old", "/rest/", "/rpc", "/.well-known/agent-card.json"])
def test_the_body_reaches_an_sdk_agent_as_plain_text(node, ana, url, seen, path):
    assert node.json("bridge", "bot", "--a2a", url + path, "--check")["success"] and not seen
    id = ana.send("bot", AWKWARD, payload_data={"k": "v"})
    ana.send("bot", "quick")
    once(node, url + path)
    assert bodies(ana) == [AWKWARD, "no task needed"]
    assert delivery(ana, id)["status"] == "acked"
    assert seen[0].message.parts[1].data.struct_value["k"] == "v"
    assert seen[0].message.metadata["agent-comm"]["from"] == "ana"


@pytest.mark.parametrize("path", ["", "/old", "/rest"])
def test_a_conversation_keeps_its_context_and_answers_the_task_that_asked(node, ana, url, seen, path):
    id = ana.send("bot", "book")
    once(node, url + path)
    (question,) = ana.poll()
    assert question.body == "about book"
    ana.rename("anna")
    node.client("eve").send("bot", "mine too", conversation_id=id)
    ana.reply(question, "Tuesday")
    ana.reply(question, "and more")
    once(node, url + path)
    first, intruder, answer, later = seen
    assert first.context_id == answer.context_id == later.context_id != intruder.context_id
    assert first.task_id == answer.task_id != later.task_id


def test_a_failed_task_is_tried_again_under_a_new_id_and_a_rejected_one_is_not(node, ana, url, seen):
    failing, rejected = ana.send("bot", "fail"), ana.send("bot", "reject")
    once(node, url), once(node, url)
    assert delivery(ana, failing)["last_error"] == "The A2A task ended as failed: about fail"
    assert [(delivery(ana, id)["status"], delivery(ana, id)["attempt"]) for id in (failing, rejected)] == [
        ("queued", 2),
        ("failed", 1),
    ]
    assert len({context.message.message_id for context in seen}) == 3


@pytest.mark.parametrize("path", ["", "/old", "/rest"])
def test_files_reach_an_sdk_agent_and_its_own_come_back(node, ana, url, seen, path, tmp_path):
    sent = {"a.png": os.urandom(3000), "deep/é.txt": b"abc"}
    ana.send("bot", "turn these", attachments=[write_tree(tmp_path / "in", sent)])
    once(node, url + path)
    (reply,) = ana.poll()
    assert (reply.body, received(reply)) == ("", {f"in/{name}": data[::-1] for name, data in sent.items()})
    assert [part.media_type for part in seen[0].message.parts[1:]] == ["image/png", "text/plain"]
    assert str(node.home) not in str(seen[0].message)


def test_files_up_to_the_bound_go_there_and_back_and_more_fail_before_any_work(node, ana, url, seen, tmp_path):
    node.configure("[limits]\nrequest_bytes = 2000000\n")
    for size in (1_500_000, 1_500_001):
        (tmp_path / "big").write_bytes(bytes(size))
        id = ana.send("bot", "", attachments=[tmp_path / "big"])
    once(node, url)
    assert [received(m) for m in ana.poll() if not m.notice] == [{"big": bytes(1_500_000)}]
    assert (len(seen), delivery(ana, id)["status"]) == (1, "failed")
    assert "at most 1,500,000" in delivery(ana, id)["last_error"]


@contextlib.asynccontextmanager
async def bridge(node, url, **options):
    target = A2A(node.spool, "bot", url, "secret")
    try:
        async with running(Runner(node.spool, "bot", target, **options)):
            yield
    finally:
        await target.close()


@pytest.mark.anyio
@pytest.mark.parametrize("path", ["", "/old", "/rest"])
async def test_cancelling_one_of_two_running_messages_cancels_its_task(node, ana, url, seen, path, caplog):
    async with bridge(node, url + path, slots=2):
        id = ana.send("bot", "slow")
        await eventually(lambda: seen)
        other = ana.send("bot", "slow")
        await eventually(lambda: len(seen) == 2)
        cancelling.cancel(node.spool, id)
        await eventually(lambda: delivery(ana, id)["status"] == "failed")
        assert (seen[2:], delivery(ana, other)["status"]) == ([f"cancel {seen[0].task_id}"], "leased")
    assert (ana.poll(), "cannot be stopped" in caplog.text) == ([], False)


def on_sends(monkeypatch, *, arrives, then):
    """Replaces the answer to the next SendMessage with what `then` does."""
    send = A2AClient.send

    async def cut(self, message):
        monkeypatch.setattr(A2AClient, "send", send)
        if arrives:
            await send(self, message)
        await then()

    monkeypatch.setattr(A2AClient, "send", cut)


async def broken():
    raise Failed("The call to the A2A agent broke off.")


@pytest.fixture
def short_search(monkeypatch):
    monkeypatch.setattr("agent_comm.bridges.a2a._SEARCH_SECONDS", 0, raising=False)


def ask(node, ana, url):
    """Returns the question of a task that waits for input."""
    ana.send("bot", "book")
    once(node, url)
    return ana.poll()[0]


@pytest.mark.long
@pytest.mark.parametrize(("text", "answers"), [("work", False), ("think", False), ("think", True)])
def test_a_bridge_that_is_killed_while_the_agent_works_does_not_start_it_again(
    node, ana, url, seen, served, text, answers
):
    node.configure("lease_seconds = 1\n")
    id = ana.reply(ask(node, ana, url), text) if answers else ana.send("bot", text)
    command = [*node.command, "bridge", "bot", "--a2a", url]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as killed:
        wait_until(lambda: len(seen) == 1 + answers)
        killed.kill()
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as second:
        try:
            wait_until(lambda: delivery(ana, id)["attempt"] == 2)
            served.go_on.set()
            wait_until(lambda: delivery(ana, id)["status"] == "acked")
        finally:
            second.kill()
    assert (bodies(ana), len(seen)) == ([text], 1 + answers)


@pytest.mark.anyio
@pytest.mark.parametrize("path", ["", "/rest"])
async def test_a_bridge_stopped_before_it_has_the_tasks_id_finds_the_task(node, ana, url, seen, served, path):
    id = ana.send("bot", "think")
    async with bridge(node, url + path):
        await eventually(lambda: seen)
    async with bridge(node, url + path, pause=0):
        await eventually(lambda: delivery(ana, id)["attempt"] == 2)
        served.go_on.set()
        await eventually(lambda: delivery(ana, id)["status"] == "acked")
    assert (bodies(ana), len(seen)) == (["think"], 1)


@pytest.mark.parametrize(("path", "answers"), [("", False), ("", True), ("/old", True)])
def test_a_send_whose_answer_was_lost_is_not_repeated(node, ana, url, seen, monkeypatch, path, answers):
    id = ana.reply(ask(node, ana, url + path), "hello") if answers else ana.send("bot", "hello")
    on_sends(monkeypatch, arrives=True, then=broken)
    once(node, url + path), once(node, url + path)
    assert (bodies(ana), len(seen), delivery(ana, id)["status"]) == (["hello"], 1 + answers, "acked")


@pytest.mark.parametrize("text", ["hello", "book", "reject"])
def test_a_task_that_ended_is_not_run_again_when_its_outcome_was_not_stored(node, ana, url, seen, monkeypatch, text):
    id = ana.send("bot", text)
    with monkeypatch.context() as patch:
        patch.setattr("agent_comm.bridges.a2a._text", lambda *_: 1 / 0)
        once(node, url)
    once(node, url)
    assert (len(seen), delivery(ana, id)["status"]) == (1, "failed" if text == "reject" else "acked")


@pytest.mark.parametrize(("path", "arrives", "answers"), [("", False, False), ("", False, True), ("/old", True, False)])
def test_a_send_of_unknown_fate_fails_and_only_a_retry_repeats_it(
    node, ana, url, seen, monkeypatch, short_search, path, arrives, answers
):
    id = ana.reply(ask(node, ana, url), "hello") if answers else ana.send("bot", "hello")
    seen.clear()
    on_sends(monkeypatch, arrives=arrives, then=broken)
    once(node, url + path), once(node, url + path)
    assert (len(seen), delivery(ana, id)["status"]) == (arrives, "failed")
    assert "may have had" in delivery(ana, id)["last_error"]
    node.json("retry", id)
    once(node, url + path)
    assert (len(seen), bodies(ana)) == (arrives + 1, ["hello"])


@pytest.mark.anyio
async def test_a_retry_collects_a_task_that_has_shown_up_since(node, ana, url, seen, served, short_search):
    id = ana.send("bot", "think")
    async with bridge(node, url):
        await eventually(lambda: seen)
    async with bridge(node, url):
        await eventually(lambda: delivery(ana, id)["status"] == "failed")
        served.go_on.set()
        client = A2AClient(url, "", 10**6)
        while not await client.task_with(seen[0].message.message_id, None):
            await asyncio.sleep(0.02)
        await client.close()
        await asyncio.to_thread(node.json, "retry", id)
        await eventually(lambda: delivery(ana, id)["status"] == "acked")
    assert (bodies(ana), len(seen)) == (["think"], 1)


@pytest.mark.anyio
async def test_a_task_that_the_agent_has_forgotten_is_run_again_only_by_a_retry(node, ana, url, seen, served):
    id = ana.send("bot", "work")
    async with bridge(node, url, pause=0):
        await eventually(lambda: seen)
        served.forgets = True
        await eventually(lambda: delivery(ana, id)["status"] == "failed")
        assert (len(seen), "no longer knows" in delivery(ana, id)["last_error"]) == (1, True)
        served.forgets = False
        served.go_on.set()
        await asyncio.to_thread(node.json, "retry", id)
        await eventually(lambda: delivery(ana, id)["status"] == "acked")
    assert (bodies(ana), len(seen)) == (["work"], 2)


def test_an_agent_that_cannot_be_called_costs_no_attempt(node, ana, url):
    id = ana.send("bot", "waits")
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        closed = f"127.0.0.1:{unused.getsockname()[1]}"
        for target, words in ((closed, "Cannot reach"), (f"{url}/grpc", "neither"), (f"{url}/a/typo", "HTTP 404")):
            for action in ("--once", "--check"):
                ran = node.cli("bridge", "bot", "--a2a", target, action)
                assert (ran.code, words in ran.err) == (1, True), ran.err
    assert delivery(ana, id)["attempt"] == 0


GATEWAY = "http://127.0.0.1:18789"
THROTTLED = {"error": {"code": -32000, "message": "Rate limit exceeded"}}


def task(state, **more):
    return {"id": "t1", "contextId": "c1", "status": {"state": f"TASK_STATE_{state}"}, **more}


DONE = task("COMPLETED", artifacts=[{"parts": [{"text": "done"}, {"data": {"n": 1}}, {"raw": "?", "filename": "f"}]}])


async def cut_short(error):
    yield b'{"result":'
    raise error


@pytest.fixture
def gateway(respx_mock, monkeypatch):
    """Answers each call with the next of its list."""
    monkeypatch.setenv("AGENT_COMM_A2A_TOKEN", "secret")
    interface = {"url": f"{GATEWAY}/a2a/v1", "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}
    respx_mock.get(f"{GATEWAY}/.well-known/agent-card.json").respond(json={"supportedInterfaces": [interface]})
    answers, calls = [], []

    def answer(request):
        if request.headers.get("authorization") != "Bearer secret":
            return httpx.Response(401)
        calls.append(json.loads(request.content))
        if isinstance(given := answers.pop(0), Exception):
            return httpx.Response(200, content=cut_short(given))
        return given if isinstance(given, httpx.Response) else httpx.Response(200, json=given)

    respx_mock.post(f"{GATEWAY}/a2a/v1").mock(side_effect=answer)
    return answers, calls


def test_a_working_task_is_followed_through_a_rate_limit_and_a_broken_call(node, ana, gateway):
    answers, calls = gateway
    answers += [{"result": {"task": task("WORKING")}}, THROTTLED, httpx.ReadError("cut"), {"result": DONE}]
    ana.send("bot", "long job")
    assert [once(node, GATEWAY)["replied"] for _ in range(2)] == [0, 1]
    assert [call["method"] for call in calls] == ["SendMessage", "GetTask", "GetTask", "GetTask"]
    assert bodies(ana) == ['done\n{"n":1}\n[File: f, not forwarded]']


def test_a_send_that_was_turned_away_is_repeated_and_one_that_broke_off_is_not(node, ana, gateway, short_search):
    answers, calls = gateway
    answers += [THROTTLED, httpx.ReadError("cut"), {"error": {"code": -32601, "message": "No such method"}}]
    id = ana.send("bot", "once only")
    assert node.cli("bridge", "bot", "--a2a", GATEWAY, "--once").code == 1
    once(node, GATEWAY), once(node, GATEWAY)
    assert [call["method"] for call in calls] == ["SendMessage", "SendMessage", "ListTasks"]
    assert calls[0]["params"] == calls[1]["params"]
    assert (delivery(ana, id)["status"], delivery(ana, id)["attempt"]) == ("failed", 2)


@pytest.mark.parametrize("status", [502, 503, 504])
def test_a_proxys_error_does_not_show_that_the_agent_never_had_the_message(node, ana, gateway, status):
    answers, calls = gateway
    answers.append(httpx.Response(status))
    ana.send("bot", "once only")
    assert node.cli("bridge", "bot", "--a2a", GATEWAY, "--once").code == 1
    others = {"tasks": [task("WORKING", history=[{"messageId": "other"}])], "nextPageToken": "next"}
    answers += [{"result": others}, {"result": {"tasks": [DONE | {"history": [calls[0]["params"]["message"]]}]}}]
    answers.append({"result": DONE})
    assert once(node, GATEWAY)["replied"] == 1
    assert [call["method"] for call in calls] == ["SendMessage", "ListTasks", "ListTasks", "GetTask"]
    assert calls[2]["params"]["pageToken"] == "next"


def test_an_answers_files_get_safe_names_and_its_urls_are_only_named(node, ana, gateway, respx_mock, tmp_path):
    names = ["../../up", str(tmp_path / "absolute"), ".git/config", "a", "A", "a/b", "n" * 300]
    parts = [{"raw": "eA==", "filename": name} for name in names]
    parts += [{"raw": "eA", "mediaType": "image/png"}, {"url": f"{GATEWAY}/secret", "filename": "far"}]
    gateway[0].append({"result": {"message": {"parts": parts}}})
    ana.send("bot", "draw")
    once(node, GATEWAY)
    (reply,) = ana.poll()
    assert reply.body == f"[File: far, at {GATEWAY}/secret]"
    assert set(received(reply)) == {
        *(".._/.._/up", f"_{tmp_path}/absolute", "_.git/config"),
        *("a", "A (2)", "a (3)/b", "file", "file.png"),
    }
    assert [call.request.url.path for call in respx_mock.calls] == ["/.well-known/agent-card.json", "/a2a/v1"]
    assert list(Path(node.home, "replies").iterdir()) == [] and not (tmp_path / "absolute").exists()


@pytest.mark.anyio
async def test_a_task_that_cannot_be_cancelled_is_named_in_the_log(node, ana, gateway, caplog, monkeypatch):
    monkeypatch.setattr("agent_comm.bridges.a2a._FIRST_POLL_SECONDS", 600)
    answers, calls = gateway
    answers += [{"result": {"task": task("WORKING")}}, {"error": {"code": -32002, "message": "Not cancelable"}}]
    id = ana.send("bot", "long job")
    async with bridge(node, GATEWAY):
        await eventually(lambda: calls)
        cancelling.cancel(node.spool, id)
        await eventually(lambda: delivery(ana, id)["status"] == "failed")
    assert f"The work on {id} cannot be stopped" in caplog.text and "Not cancelable" in caplog.text


def test_a_wrong_token_is_named(node, ana, gateway, monkeypatch):
    monkeypatch.setenv("AGENT_COMM_A2A_TOKEN", "stale")
    ran = node.cli("bridge", "bot", "--a2a", GATEWAY, "--check")
    assert (ran.code, "AGENT_COMM_A2A_TOKEN" in ran.err, "stale" in ran.err) == (1, True, False)


@pytest.mark.parametrize("saved", [b"secret\r\n", b'\xef\xbb\xbf"secret"', "Bearer secret\r\n".encode("utf-16")])
def test_a_token_file_reads_the_same_however_it_was_saved(tmp_path, saved):
    (tmp_path / "token").write_bytes(saved)
    assert read_token(str(tmp_path / "token")) == "secret"


@pytest.mark.parametrize("saved", [b"", b"two\nlines", b"\xff"])
def test_a_token_file_with_anything_else_is_refused(tmp_path, saved):
    (tmp_path / "token").write_bytes(saved)
    with refused("invalid_input", "token"):
        read_token(str(tmp_path / "token"))
