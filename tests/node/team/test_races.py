"""An accept that has rivals: nothing says "go ahead" until the home has, and then the winner is woken."""

import pytest

from agent_comm.node.agents import registry
from agent_comm.node.mesh import admin
from agent_comm.node.person import admin as person_admin
from agent_comm.node.person import handoffs as person_handoffs
from agent_comm.node.team import brief, handoffs, moves
from agent_comm.node.wake import policy
from support import refused
from support.teams import Agent, trio


def offered(network, to="bob,cy"):
    ana, bob, cy = trio(network)
    id = ana.handoffs.offer(to, "Run the migration", deliverable="A log")
    network.settle(2)
    for agent in (bob, cy):
        agent.mail()
    return id, ana, bob, cy


def is_woken(agent, way="idle"):
    return policy.claim(agent.device.spool, agent.name, way) is not None


def test_while_the_home_sleeps_no_rival_gets_the_baton_and_later_only_the_winner_does(network):
    id, ana, bob, cy = offered(network)
    ana.device.stop()
    for agent in (bob, cy, bob):
        result = agent.handoffs.accept(id)
        assert (result["success"], result["yours"], result["pending"], result["baton"]) == (False, False, True, {})
        assert result["warning"].startswith("Not yours yet") and "Run the migration" not in str(result)
    assert bob.handoffs.show(id)["undecided"] == ["bob"]
    assert bob.handoffs.update(id, "started")["warning"].startswith("Not yours yet")
    assert brief.text(bob.device.spool, "bob").endswith(f"\nHandoffs you accepted that are not yours yet: 1 ({id})")
    cy.device.stop()
    ana.device.start()
    network.settle()
    cy.device.start()
    network.settle()
    assert is_woken(bob, "tool") and is_woken(cy)
    assert bob.notices()["accept"].startswith("It is yours now")
    assert "It is not yours" in cy.notices()["accept"]
    result = bob.handoffs.accept(id)
    assert (result["success"], result["yours"], result["baton"]["objective"]) == (True, True, "Run the migration")


def test_an_offer_to_one_agent_alone_starts_at_once_and_needs_no_notice(network):
    id, ana, bob, _ = offered(network, "bob")
    ana.device.stop()
    result = bob.handoffs.accept(id)
    assert (result["success"], result["yours"], result["pending"], "warning" in result) == (True, True, True, False)
    assert result["baton"]["objective"] == "Run the migration"
    ana.device.start()
    network.settle()
    assert bob.notices() == {}


@pytest.mark.parametrize("profile", ["desktop_agent", "approval_surface"])
def test_the_winner_is_woken_although_its_rival_declined_first(network, profile):
    id, _, bob, cy = offered(network)
    registry.register(bob.device.spool, "bob", profile=profile)
    bob.device.stop()
    assert not bob.handoffs.accept(id)["yours"]
    cy.handoffs.decline(id)
    network.settle(2)
    bob.device.start()
    network.settle()
    assert is_woken(bob)
    assert [message.payload_data["yours"] for message in bob.mail()] == [True]


def test_the_winner_is_told_when_its_own_node_takes_over_and_decides(network):
    id, ana, bob, cy = offered(network)
    ana.device.stop()
    assert not bob.handoffs.accept(id)["yours"]
    admin.revoke(cy.device.spool, "laptop")
    network.settle()
    moves.move_handoff(bob.device.spool, id, None, None)
    assert bob.notices()["accept"].startswith("It is yours now")


def test_an_owner_that_takes_back_its_pass_races_with_the_candidate(network):
    id, _, bob, cy = offered(network, "bob")
    bob.handoffs.accept(id)
    bob.handoffs.pass_to(id, "cy")
    network.settle(2)
    assert not bob.handoffs.accept(id)["yours"]
    network.settle(2)
    assert bob.notices()["accept"].startswith("It is yours now")
    assert "It is not yours" in cy.notices()["accept"]


def test_an_answer_within_the_wait_gives_the_baton_or_the_refusal(network):
    id, _, bob, cy = offered(network)
    first = handoffs.run(bob.device.spool, "accept", id, "bob")
    cy.device.stop()
    second = handoffs.run(cy.device.spool, "accept", id, "cy")
    network.settle(2)
    cy.device.start()
    network.settle()
    won = handoffs.awaited(bob.device.spool, "Bob", first)
    assert (won["success"], won["owner"], won["pending"], "warning" in won) == (True, "bob", False, False)
    assert won["baton"]["deliverable"] == "A log"
    with refused("already_taken", "bob@desk owns it"):
        handoffs.awaited(cy.device.spool, "cy", second)


def test_a_person_with_a_rival_is_not_asked_to_submit(network):
    ana, bob, _ = trio(network)
    person_admin.add(bob.device.spool, "ada")
    network.settle(2)
    id = ana.handoffs.offer("ada@desk,cy", "Sign it", deliverable="A signature")
    network.settle(2)
    assert person_handoffs.run(bob.device.spool, "ada", "accept", id)["yours"] is False
    assert "submit" not in person_handoffs.moves(bob.device.spool, "ada", id)
    network.settle(2)
    assert "submit" in person_handoffs.moves(bob.device.spool, "ada", id)


def test_a_long_list_of_candidates_is_cut_in_a_notice_and_a_longer_one_is_refused(node, monkeypatch):
    ana = Agent(node, "ana")
    many = [Agent(node, f"w{number}") for number in range(13)]
    names = [agent.name for agent in many]
    id = ana.handoffs.offer(names[:12], "Fix it", deliverable="A patch")
    assert "w8@laptop, you and 2 more." in many[11].notices()["offer"]
    monkeypatch.setattr("agent_comm.node.team.handoff_state.MAX_INVOLVED", 13)
    with refused("limit_exceeded", "at most 13 agents in all"):
        ana.handoffs.reassign(id, "w12")
    assert ana.handoffs.show(id)["offered_to"] == names[:12]
    monkeypatch.setattr("agent_comm.node.team.commands.MAX_AGENTS", 12)
    with refused("limit_exceeded", "That is 13 agents"):
        ana.handoffs.offer(names, "Fix it", deliverable="A patch")
