"""A signal source keeps its recipient, whatever happens to the node's name."""

import pytest

from agent_comm.node.mail import send, signals
from agent_comm.node.mail.messages import Draft
from support import refused


@pytest.mark.parametrize("to", ["ana", "ana@laptop", "#build@laptop", "#build@laptop/lead"])
def test_a_signal_arrives_after_its_node_was_renamed(node, to):
    ana = node.client("ana")
    ana.spaces.create("build")
    ana.spaces.seat("build", "lead")
    token = node.json("signal", "add", "ci", "--to", to)["token"]
    node.json("init", "--name", "attic")
    signals.send(node.spool, token, {"body": "green"})
    assert [message.body for message in ana.poll() if not message.notice] == ["green"]
    assert node.json("signal", "list")["sources"][0]["to"].partition("@")[2].startswith("attic")


def test_a_signal_arrives_after_its_node_joined_under_another_name(make_node):
    laptop, desk = make_node("laptop").serve(), make_node("desk")
    ana = desk.client("ana")
    token = ana.signals.add("ci")["token"]
    desk.json("join", laptop.json("invite")["token"], "--name", "attic")
    signals.send(desk.spool, token, {"body": "green"})
    assert [message.body for message in ana.poll()] == ["green"]
    assert [source["source"] for source in ana.signals.list()] == ["ci"]


def test_a_key_from_before_signals_were_marked_still_tells_a_repeat_from_a_conflict(node):
    token = node.client("ana").signals.add("ci")["token"]
    first = send.send(node.spool, "ci", Draft("ana@laptop", "green", idempotency_key="run-7"))
    assert signals.send(node.spool, token, {"body": "green", "key": "run-7"}).id == first.id
    with refused("conflict"):
        signals.send(node.spool, token, {"body": "red", "key": "run-7"})
