"""What the `handoff` commands tell a person who is about to close the laptop, or has mistyped."""

import pytest

from agent_comm.cli import departure
from agent_comm.node.attachments.finding import Upload
from support.nodes import cli
from support.teams import Agent


@pytest.fixture
def handoff(node):
    node.client("bob")
    return node.client("ana").handoffs.offer("bob", "Fix it", deliverable="A patch")


def test_the_device_may_sleep_only_once_a_hub_holds_the_offer_its_files_and_its_correction(network, monkeypatch):
    monkeypatch.setattr(departure, "_WAIT_SECONDS", 0)
    hub = network.add("hub", hub=True)
    laptop, desk = network.add("laptop", hub), network.add("desk", hub)
    ana, bob, _ = Agent(laptop, "ana"), Agent(desk, "bob"), Agent(desk, "cy")
    network.settle()
    desk.stop()
    network.settle(2, seconds=60)

    def said(*words, on=laptop):
        ran = cli("--home", on.home.path, "handoff", *words)
        return "".join(line for line in (ran.out + ran.err).splitlines() if line.startswith("Delivery: "))

    assert "not all of it has left" in said("offer", "ana", "bob,cy", "Race", "--deliverable", "A patch")
    (race,) = (each["handoff_id"] for each in ana.handoffs.list())
    id = ana.handoffs.offer("bob", "Fix it", deliverable="A patch", attachments=[Upload("log", b"x")])
    with monkeypatch.context() as slow:
        slow.setattr(network, "move_blocks", lambda device, peer: None)
        network.settle(2)
    assert "must be awake to pick" in said("show", race)
    assert ana.handoffs.show(id)["in_transit"] == {"desk": "outbound"}
    network.settle(2)
    assert said("show", id) == "Delivery: a hub or NATS holds it for desk, so this device may sleep."
    ana.send("bob", "Use tabs", conversation_id=id)
    assert "reaches desk or a hub" in said("show", id)
    network.settle(2)
    assert ana.handoffs.show(id)["in_transit"] == {"desk": "relayed"}

    laptop.stop()
    network.clock.advance(3 * 24 * 3600)
    desk.start()
    network.settle()
    assert "Use tabs" in [message.body for message in bob.mail()]
    bob.handoffs.accept(id)
    network.settle(2, seconds=60)
    assert said("show", id, on=desk) == "Delivery: a hub or NATS holds it for laptop."


def test_a_slip_with_a_handoffs_id_is_named_and_no_mail_goes_astray(node, handoff):
    slip = handoff[:-1] + "x"
    for words, remedy in {
        ("handoff", "show", handoff[:9]): f"Did you mean {handoff}?",
        ("handoff", "fetch", slip, "ana"): f"Did you mean {handoff}?",
        ("handoff", "approve", "ana", handoff): "id first",
        ("handoff", "offer", "bob", "Fix it", "--deliverable", "A patch"): "FROM TO OBJECTIVE",
        ("status", handoff): "handoff show",
        ("send", "ana", "bob", "Use tabs", "--conversation", slip): f"Did you mean {handoff}?",
    }.items():
        ran = node.cli(*words)
        assert ran.code == 1 and remedy in ran.err, words
    assert node.json("search", "tabs")["messages"] == []
    assert handoff not in node.cli("handoff", "show", slip, "stranger").err
    for conversation in (handoff, "ho_of_another_node", f"{handoff}-notes"):
        assert node.json("send", "ana", "bob", "Use tabs", "--conversation", conversation)["success"]
    replied = node.json("send", "ana", "bob", "Use spaces", "--reply-to", handoff)
    assert node.json("conversation", handoff)["messages"][-1]["id"] == replied["message_id"]


def test_show_gives_a_blocks_reason_and_a_long_proof_once_and_above_the_events(node, handoff):
    bob, reason = node.client("bob").handoffs, "No database.\nStart one."
    bob.accept(handoff)
    bob.block(handoff, reason)
    shown = node.cli("handoff", "show", handoff).out
    assert "Blocked: No database.\n  Start one." in shown and shown.count("Start one") == 1
    bob.submit(handoff, proof="3 passed\n0 failed")
    shown = node.cli("handoff", "show", handoff).out
    assert (shown.count("Start one"), shown.count("3 passed")) == (1, 1)
    assert "Blocked:" not in shown and "Delivery:" not in shown
