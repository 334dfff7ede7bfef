"""The Python SDK."""

import threading

import pytest

import agent_comm
from support import refused


@pytest.fixture
def ana(node):
    return node.client("ana")


@pytest.fixture
def bob(node):
    return node.client("bob", capabilities=["tides"])


def test_a_batch_goes_and_is_acknowledged_and_reads_as_message_v2(ana, bob):
    ids = ana.send_many([{"to": "bob", "body": "one"}, {"to": "bob", "body": "two", "payload_data": {"n": 2}}])
    one, two = bob.poll(limit=256, lease_seconds=60, wait=5)
    assert isinstance(one, agent_comm.Message)
    assert two.to_v2() == {
        "id": ids[1],
        "version": "2.0",
        "from": "ana",
        "to": "bob",
        "subject": None,
        "body": "two",
        "timestamp": two.timestamp,
        "priority": "normal",
        "payload": {"type": "text", "data": {"n": 2}},
        "routing": {"conversation_id": ids[1], "reply_to": None, "ttl_hours": 24},
        "metadata": {"spine_trace_id": None, "source_project": None, "extra": {}},
    }
    bob.ack(one.id, two.id)
    assert [ana.status(id)["status"] for id in ids] == ["acked", "acked"]
    assert [agent["address"] for agent in ana.discover("tides")] == [bob.address] == ["bob@laptop"]


def test_ask_returns_its_own_reply_and_leaves_other_mail(ana, bob):
    def answer():
        (question,) = bob.poll(wait=30)
        bob.send("ana", "unrelated")
        bob.reply(question, "yes")

    threading.Thread(target=answer).start()
    reply = ana.ask("bob", "ready?", timeout=30)
    assert (reply.body, bob.status(reply.id)["status"]) == ("yes", "acked")
    assert [m.body for m in ana.poll()] == ["unrelated"]
    assert [m.body for m in ana.conversation(reply.conversation_id)] == ["ready?", "yes"]


def test_ask_says_why_there_is_no_reply_and_a_late_one_is_kept(ana, bob):
    with refused("timeout", "inbox"):
        ana.ask("bob", "ready?", timeout=0.05)
    bob.reply(bob.poll()[0], "late")
    assert [m.body for m in ana.poll()] == ["late"]
    with refused("undelivered", "expired"):
        ana.ask("bob", "quick!", ttl_hours=1e-7, timeout=120)


def test_misuse_raises_agent_comm_errors_and_stores_nothing(ana, bob, node):
    for misuse in (
        lambda: ana.send_many([{"to": "bob", "body": "fine"}, {"to": "bob"}]),
        lambda: ana.send_many([{"to": "bob", "body": "x", "subjet": "typo"}]),
        lambda: ana.send("bob", None),
        lambda: ana.ask("bob", "x", timeout="soon"),
        lambda: ana.reply("msg_1", "x"),
        lambda: ana.ack(["msg_1"]),
        lambda: ana.poll(limit=-1),
    ):
        with refused("invalid_input"):
            misuse()
    assert node.json("stats")["total_messages"] == 0
    ana.close()
    with refused("closed"):
        ana.poll()
