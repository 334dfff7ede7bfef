"""Each limit on how many things there may be refuses one more, in processes whose memory and time are capped."""

import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from agent_comm.node.a2a import caller_admin, callers, sending
from agent_comm.node.agents import rename
from agent_comm.node.mail import status, trust_admin
from agent_comm.node.person import admin
from support import wait_until
from support.api import Program
from support.caps import CAPPED, DESCRIPTORS, capped
from support.workers import Coder

pytestmark = [pytest.mark.long, pytest.mark.skipif(sys.platform != "linux", reason="the caps need Linux")]


def a2a_send(node, token, id, *, waits=False):
    message = {"messageId": id, "role": "ROLE_USER", "parts": [{"text": "x"}]}
    params = {"message": message, "configuration": {"returnImmediately": not waits}}
    call = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": params}
    headers = {"authorization": f"Bearer {token}", "a2a-version": "1.0"}
    return Program(node, secret="unused").request("POST", "/a2a", json=call, headers=headers).text


def stored(node):
    return status.spool_stats(node.spool)["total_messages"]


def test_one_more_name_note_or_notification_url_is_refused(node, subtests):
    bob = node.client("bob")
    bob.spaces.create("lab")
    admin.add(node.spool, "ada")
    for number in range(100):
        bob.spaces.write_note("lab", f"note-{number}", "x")
    for number in range(32):
        rename.rename(node.spool, "bob", f"bob-{number}")
    for number in range(8):
        node.json("person", "notify", "add", f"json://127.0.0.1:9/{number}")
    cases = [
        ("holds 100 notes", "space", "note", "write", "lab", "more", "bob", "x"),
        ("32 new names", "rename", "bob", "more"),
        ("8 notification URLs", "person", "notify", "add", "json://127.0.0.1:9/more"),
        ("longer than 4,096", "person", "notify", "add", "json://127.0.0.1:9/" + "x" * 100_000),
        ("to 7 days", "away", "on", "--timeout", "8d"),
    ]
    for words, *command in cases:
        with subtests.test(words):
            assert words in capped(*node.command, *command)


def test_an_a2a_caller_s_task_beyond_its_2000_open_ones_is_refused(node):
    node.client("bob")
    token = caller_admin.create(node.spool, "bob", "outsider")["token"]
    caller = callers.admit(node.spool, token)
    # A caller of a lower tier would meet its hourly rate first.
    trust_admin.grant(node.spool, "outsider", "4")
    for number in range(2000):
        sending.submit(node.spool, caller, sending.Incoming(str(number), "x"))
    node.serve(prefix=CAPPED)
    assert ("2,000 tasks" in a2a_send(node, token, "more"), stored(node)) == (True, 2000)


def test_an_a2a_call_is_refused_before_those_that_wait_use_up_the_relay_s_descriptors(node):
    bob, places = node.client("bob"), DESCRIPTORS // 8
    *tokens, last = (caller_admin.create(node.spool, "bob", f"outsider-{number}")["token"] for number in range(5))
    node.serve(prefix=CAPPED)
    with ThreadPoolExecutor(places) as pool:
        waiting, refusal = [], f"{places // 4} calls of a token, and {places} in all"
        for token in tokens:
            waiting.extend(pool.submit(a2a_send, node, token, str(id), waits=True) for id in range(places // 4))
            wait_until(lambda: stored(node) == len(waiting))
            assert refusal in a2a_send(node, token, "more", waits=True)
        assert refusal in a2a_send(node, last, "more", waits=True)
        assert (stored(node), any(call.done() for call in waiting)) == (places, False)
        for task in bob.poll(places):
            bob.reply(task, "Done")
            bob.ack(task.id)
        assert all("Done" in call.result() for call in waiting)


def test_a_worker_stops_an_agent_that_writes_without_end_and_goes_on(node, tmp_path, subtests):
    node.configure("max_attempts = 1\n")
    coder, ana = Coder(node, tmp_path), node.client("ana")
    floods = {"line": "more than 16,777,216 bytes", "chunks": "limits.message_bytes"}
    with coder.process(prefix=CAPPED):
        for kind, words in floods.items():
            with subtests.test(kind):
                id = ana.send("coder", f"[[flood {kind}]]")
                wait_until(lambda id=id: ana.status(id)["status"] == "failed", 90)
                assert words in ana.status(id)["deliveries"][0]["last_error"]
        id = ana.send("coder", "[[say Here]]")
        wait_until(lambda: ana.status(id)["status"] == "acked", 90)
