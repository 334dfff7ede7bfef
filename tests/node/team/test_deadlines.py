"""Deadlines and reassigning."""

from datetime import datetime, timedelta

import pytest

from agent_comm.node import release
from agent_comm.node.mesh import cards
from agent_comm.node.person import admin as person_admin
from agent_comm.node.person import handoffs as person_handoffs
from agent_comm.node.team import brief, moves, overdue
from agent_comm.node.wake import policy
from support import refused
from support.teams import Agent, trio

HOUR = 3600


def offer(agent, to, **options):
    return agent.handoffs.offer(to, "Fix the parser", deliverable="A patch", **options)


def shift_clock(agent, seconds):
    spool = agent.device.spool
    spool.clock = lambda earlier=spool.clock: earlier() + seconds


def seconds_left(agent, id):
    return datetime.fromisoformat(agent.handoffs.show(id)["deadline"]).timestamp() - agent.device.spool.clock()


def overdue_notices(agent):
    overdue.announce(agent.device.spool)
    return [message.body for message in agent.mail() if message.payload_data["event"] == "overdue"]


@pytest.fixture
def local(node):
    return [Agent(node, name) for name in ("ana", "bob", "cy")]


def test_a_deadline_that_passes_is_told_once_and_shown_until_the_work_is_submitted(local):
    ana, bob, cy = local
    id = offer(ana, "bob,cy", deadline="2h")
    assert "\nDeadline: in 2h" in bob.notices()["offer"]
    assert bob.handoffs.accept(id)["overdue"] is False
    assert overdue_notices(ana) == []
    shift_clock(ana, 3 * HOUR)
    (told,) = overdue_notices(ana)
    assert "passed 1h ago" in told and "bob@laptop has not submitted it" in told
    assert "still yours" in overdue_notices(bob)[0]
    bob.handoffs.update(id, "Nearly")
    assert overdue_notices(ana) == overdue_notices(bob) == overdue_notices(cy) == []
    assert [(each["state"], each["overdue"]) for each in ana.handoffs.list()] == [("accepted", True)]
    assert f"past their deadline: 1 ({id})" in brief.text(ana.device.spool, "ana")
    assert ana.handoffs.update(id, deadline=timedelta(minutes=5))["overdue"] is False
    shift_clock(ana, HOUR)
    assert len(overdue_notices(ana)) == 1
    assert bob.handoffs.submit(id)["overdue"] is False
    assert "deadline has passed" in ana.handoffs.reopen(id)["warning"]
    assert "deadline" not in ana.handoffs.update(id, deadline=" None")


def test_only_the_creator_sets_a_deadline_and_a_bad_one_stores_nothing(local):
    ana, bob, _ = local
    with refused("invalid_input", "is past"):
        offer(ana, "bob", deadline="2020-01-01 09:00")
    assert ana.handoffs.list() == []
    bob.handoffs.accept(id := offer(ana, "bob", deadline=60))
    with refused("not_allowed", "Only the creator"):
        bob.handoffs.update(id, deadline="7d")


@pytest.mark.parametrize("skew", [-5 * HOUR, 5 * HOUR])
def test_a_deadline_travels_as_time_remaining_whatever_the_clocks_say(network, skew):
    ana, bob, cy = trio(network)
    shift_clock(bob, skew)
    network.settle(2)
    bob.device.stop()
    id = offer(ana, "bob", deadline="2h")
    network.settle(1, seconds=HOUR)
    bob.device.start()
    network.settle()
    assert seconds_left(bob, id) == pytest.approx(seconds_left(ana, id), abs=5)
    assert seconds_left(bob, id) == pytest.approx(HOUR, abs=60)
    # With the home on desk, the creator's own command travels too.
    moves.move_handoff(ana.device.spool, id, None, "desk")
    network.settle(6)
    ana.device.stop()
    assert ana.handoffs.reassign(id, "cy", deadline="3h")["pending"]
    network.settle(1, seconds=HOUR)
    ana.device.start()
    network.settle()
    assert [seconds_left(agent, id) for agent in (ana, bob, cy)] == [pytest.approx(2 * HOUR, abs=60)] * 3


def test_the_owner_is_told_while_the_home_sleeps_unless_it_has_submitted(network):
    ana, bob, _ = trio(network)
    late, done = offer(ana, "bob", deadline="1h"), offer(ana, "bob", deadline="1h")
    network.settle(2)
    ana.device.stop()
    for id in (late, done):
        bob.handoffs.accept(id)
    bob.handoffs.submit(done)
    bob.mail()
    shift_clock(bob, 2 * HOUR)
    overdue.announce(bob.device.spool)
    assert [message.conversation_id for message in bob.mail()] == [late]


def test_an_older_node_is_named_if_it_would_lose_a_deadline_and_follows_a_reassignment(network, monkeypatch):
    monkeypatch.setattr(cards, "FEATURES", tuple(each for each in release.FEATURES if each != release.DEADLINES))
    ana, bob, _ = trio(network)
    Agent(ana.device, "al")
    with refused("unsupported", "Upgrade desk"):
        offer(ana, "bob", deadline="1h")
    id = offer(ana, "al", deadline="1h")
    with refused("unsupported", "Upgrade desk"):
        ana.handoffs.reassign(id, "bob")
    ana.handoffs.reassign(id, "bob", deadline="none")
    network.settle(2)
    assert bob.handoffs.accept(id)["yours"]
    sent = bob.device.value("SELECT group_concat(json_extract(event, '$.move')) FROM team_events")
    assert sent == "offer,cancel,reopen"


def test_reassigning_tells_the_owner_to_stop_and_offers_the_work_to_the_other(network):
    ana, bob, cy = trio(network)
    id = offer(ana, "bob")
    network.settle(2)
    bob.handoffs.accept(id)
    network.settle(2)
    bob.mail()
    for _ in range(2):
        result = ana.handoffs.reassign(id, "cy", None if ana.handoffs.show(id)["owner"] is None else "Too slow")
        assert (result["state"], result["owner"]) == ("offered", None)
    network.settle(2)
    assert policy.is_due(bob.device.spool, "bob", "tool") and policy.is_due(cy.device.spool, "cy", "idle")
    stop = "ana@laptop took it back, to reassign it. It is not yours: do no work on it.\nNote: Too slow"
    assert bob.notices() == {"recall": stop}
    assert cy.notices()["reassign"].startswith("ana@laptop reassigned it to you. Accept or decline it.")
    with refused("not_allowed"):
        bob.handoffs.submit(id)
    assert [event["move"] for event in cy.handoffs.show(id)["events"]] == ["offer", "accept", "recall", "reassign"]


def test_a_wrong_reassignment_changes_nothing_and_submitted_work_can_be_reassigned(local, tmp_path):
    ana, bob, cy = local
    bob.handoffs.accept(id := offer(ana, "bob"))
    before = ana.handoffs.show(id)
    for agent, to, fields, code in (
        (bob, "cy", {}, "not_allowed"),
        (ana, "", {}, "invalid_input"),
        (ana, "bob", {}, "wrong_state"),
        (ana, "cy", {"objective": ""}, "invalid_input"),
    ):
        with refused(code):
            agent.handoffs.reassign(id, to, **fields)
    assert ana.handoffs.show(id) == before
    bob.handoffs.submit(id, proof="Trust me")
    (spec := tmp_path / "spec.txt").write_text("in red")
    ana.handoffs.reassign(id, "cy", attachments=[spec])
    assert "It is not yours" in bob.notices()["reassign"]
    assert [(entry["move"], entry["status"]) for entry in cy.handoffs.accept(id)["files"]] == [("reassign", "here")]
    cy.handoffs.submit(id)
    ana.handoffs.approve(id)
    with refused("wrong_state", "closed"):
        ana.handoffs.reassign(id, "bob")


def test_a_person_reassigns_and_sets_a_deadline_for_a_creator_on_another_node(network):
    ana, bob, cy = trio(network)
    person_admin.add(bob.device.spool, "ada")
    id = offer(ana, "bob")
    network.settle(2)
    person_handoffs.run(bob.device.spool, "ada", "reassign", id, to="cy", deadline="2h")
    network.settle()
    assert cy.notices()["reassign"].startswith("ada@desk, on behalf of ana@laptop, reassigned it to you.")
    assert seconds_left(cy, id) == pytest.approx(2 * HOUR, abs=60)
    person_handoffs.run(bob.device.spool, "ada", "update", id, deadline="none")
    network.settle()
    assert "deadline" not in cy.handoffs.show(id)
