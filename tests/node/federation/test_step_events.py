"""A worker's last step, on its own node and on its senders'."""

import pytest

from agent_comm.node import release
from agent_comm.node.agents.directory import AgentRef
from agent_comm.node.federation import step_events
from agent_comm.node.mail import status, steps
from agent_comm.node.mesh import cards, events
from agent_comm.node.team import handoffs
from agent_comm.team import Handoffs
from support.marked_worker import working
from support.network import only, through_hub

QUEUED = "SELECT count(*) FROM outbox WHERE kind = 'worker.step'"


def report(desk, sender, id, step, activity="working", conversation=None):
    steps.report(desk.spool, "coder", conversation or id, id, [AgentRef(sender.id, "ana")], activity, step)


def shown(found):
    return (found["activity"], found["step"]) if "step" in found else None


def forge(origin, destination, **data):
    with origin.spool.write() as tx:
        said = {"agent": "coder", "revision": 1, "activity": "working", "step": "Forged", **data}
        events.post(tx, destination.id, step_events.KIND, said)


@pytest.fixture
def job(network):
    """laptop, desk, and the id of a message that desk's worker has leased."""
    laptop, desk = network.mesh("laptop", "desk")
    with working(desk.spool):
        id = laptop.send("ana", "coder@desk")
        network.settle(2)
        desk.poll("coder", lease_seconds=3600)
        yield laptop, desk, id


def test_a_step_shows_with_its_age_for_as_long_as_it_lasts_whatever_the_clocks_say(network, job):
    laptop, desk, id = job
    laptop.skew = -1800
    report(desk, laptop, id, "Run the tests")
    network.settle(12, seconds=10)
    report(desk, laptop, id, "Run the tests")
    for device in (laptop, desk):
        assert shown(device.delivery(id)) == ("working", "Run the tests")
        assert 119 <= device.delivery(id)["step_age_seconds"] <= 121
    report(desk, laptop, id, "Waiting for permission", "blocked")
    network.settle()
    assert shown(laptop.delivery(id)) == ("blocked", "Waiting for permission")
    assert shown(status.message_status(laptop.spool, id, visible_to="ana")["deliveries"][0]) is None
    assert laptop.value("SELECT count(*) FROM handled") == desk.value(QUEUED) == 0


@pytest.mark.parametrize("end", ["ack", "clear", "silence"])
def test_a_step_is_gone_once_it_no_longer_holds(network, job, end):
    laptop, desk, id = job
    report(desk, laptop, id, "claude needs a log-in", None)
    network.settle()
    assert shown(laptop.delivery(id)) == (None, "claude needs a log-in")
    if end == "ack":
        desk.ack("coder", id)
    elif end == "clear":
        report(desk, laptop, id, "", None)
    else:
        desk.stop()
        network.clock.advance(steps.LIFETIME_SECONDS)
    network.settle()
    assert shown(laptop.delivery(id)) is None


def test_a_step_ends_with_its_worker_and_old_ones_are_removed(network):
    laptop, desk = network.mesh("laptop", "desk")
    id = laptop.send("ana", "coder@desk")
    with working(desk.spool):
        report(desk, laptop, id, "Run the tests")
        network.settle()
        assert shown(laptop.delivery(id))
    network.settle()
    assert shown(laptop.delivery(id)) is None
    network.settle(2, seconds=3600)
    assert [device.value("SELECT count(*) FROM steps") for device in (laptop, desk)] == [0, 0]


def test_a_hub_collects_no_steps_for_a_node_that_sleeps_and_that_node_gets_the_newest(network):
    hub, laptop, desk = through_hub(network)
    with working(desk.spool):
        id = laptop.send("ana", "coder@desk")
        network.settle()
        only(network, hub, desk)
        network.settle(3, seconds=30)
        held = hub.value("SELECT count(*) FROM held")
        for number in range(20):
            report(desk, laptop, id, f"Step {number}")
            network.settle(1, seconds=5)
        assert (hub.value("SELECT count(*) FROM held"), desk.value(QUEUED)) == (held, 0)
        only(network, hub, desk, laptop)
        network.settle(3, seconds=4)
        assert shown(laptop.delivery(id)) == ("working", "Step 19")


def test_only_the_newest_step_is_queued_and_no_more_often_than_the_pause(network, job):
    laptop, desk, id = job
    queued = set()
    for number in range(12):
        report(desk, laptop, id, f"Step {number}")
        network.clock.advance(step_events.PAUSE_SECONDS / 4)
        desk.tick()
        queued.add(desk.value("SELECT item_id FROM outbox WHERE kind = 'worker.step'"))
    assert (len(queued), desk.value(QUEUED)) == (3, 1)


def test_no_step_goes_to_a_guest_or_an_older_node(network, monkeypatch):
    desk = network.add("desk")
    guest = network.add("guest", desk, guest=True)
    monkeypatch.setattr(cards, "FEATURES", tuple(each for each in release.FEATURES if each != release.WORKERS))
    older = network.add("older", desk)
    with working(desk.spool):
        network.settle()
        for sender in (guest, older):
            report(desk, sender, sender.send("ana", "coder@desk"), "Run the tests")
        desk.tick()
        assert desk.peers()["guest"]["online"] and desk.peers()["older"]["online"]
        assert desk.value(QUEUED) == 0


def test_a_node_is_believed_only_about_what_its_agent_was_given(network, job):
    laptop, desk, id = job
    third = network.add("third", laptop)
    network.settle()
    forge(third, laptop, conversation=id, message=id)
    forge(desk, laptop, conversation=id, message=id, agent="other")
    forge(desk, laptop, conversation="elsewhere", message=id)
    forge(desk, laptop, conversation=id, message=id, step=["no text"])
    network.settle()
    assert (laptop.value("SELECT count(*) FROM steps"), third.value(QUEUED), desk.value(QUEUED)) == (0, 0, 0)

    forge(desk, laptop, conversation=id, message=id, revision=2, activity="dancing", step="\x1b[2J\u202e\n" + "x" * 500)
    forge(desk, laptop, conversation=id, message=id, revision=1)
    network.settle()
    assert shown(laptop.delivery(id)) == (None, "[2J " + "x" * 195 + "…")


def test_a_handoff_shows_its_workers_step_until_it_is_submitted(network, job):
    laptop, desk, _ = job
    id = Handoffs(laptop.spool, "ana").offer("coder@desk", "Fix it", deliverable="Commits")
    network.settle()
    Handoffs(desk.spool, "coder").accept(id)
    report(desk, laptop, "a notice on desk", "Edit export.py", conversation=id)
    network.settle()
    assert [shown(handoffs.show(each.spool, id)) for each in (laptop, desk)] == [("working", "Edit export.py")] * 2
    Handoffs(desk.spool, "coder").submit(id)
    assert shown(handoffs.show(desk.spool, id)) is None
    network.settle()
    assert shown(handoffs.show(laptop.spool, id)) is None


def test_a_node_keeps_only_so_many_steps(spool, clock, monkeypatch):
    monkeypatch.setattr(steps, "MAX_STEPS", 2)
    with working(spool):
        for conversation in "abc":
            clock.advance(1)
            steps.report(spool, "coder", conversation, None, [], "working", "Thinking")
        with spool.read() as db:
            assert [step.conversation for step in steps.local(db)] == ["b", "c"]
