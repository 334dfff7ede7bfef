import pytest

from agent_comm.node.person import handoffs
from agent_comm.node.team import follower
from agent_comm.node.team import handoffs as team
from support import refused
from support.persons import Person
from support.teams import Agent, restricted_guest, send_item, set_rule, verdict


def submitted(network, creator, worker):
    id = creator.handoffs.offer(worker.address, objective="Fix it", deliverable="A patch")
    network.settle(2)
    worker.handoffs.accept(id)
    worker.handoffs.submit(id, proof="Tests pass")
    network.settle(2)
    creator.mail(), worker.mail()
    return id


def last_event(device, id):
    return team.show(device.spool, id)["events"][-1]


@pytest.fixture
def work(network, anywhere):
    """bob has offered work, and cy on the person's node has submitted it."""
    ada, bob = anywhere
    cy = Agent(ada.device, "cy")
    network.settle(2)
    return ada, bob, cy, submitted(network, bob, cy)


def test_a_person_approves_on_behalf_of_the_creator_who_is_told(network, work):
    ada, bob, cy, id = work
    assert handoffs.moves(ada.device.spool, None, id) == ["approve", "reopen", "cancel"]
    handoffs.run(ada.device.spool, None, "approve", id, note="Good")
    network.settle(3)
    for device in (ada.device, bob.device):
        event = last_event(device, id)
        assert (event["move"], event["by"], event["person"]) == ("approve", bob.address, "ada@home")
    assert bob.notices()["approve"].startswith("ada@home, on your behalf, approved it.")
    assert cy.notices()["approve"].startswith(f"ada@home, on behalf of {bob.address}, approved it.")
    assert handoffs.moves(ada.device.spool, None, id) == ["reopen"]


def test_an_approval_does_not_cover_a_submission_that_the_person_has_not_seen(network, work):
    ada, bob, cy, id = work
    seen = len(team.show(ada.device.spool, id)["events"])
    bob.handoffs.reopen(id)
    network.settle(2)
    cy.handoffs.submit(id, proof="Something else")
    network.settle(2)
    with refused("wrong_state", "submitted anew"):
        handoffs.run(ada.device.spool, None, "approve", id, seen=seen)


def test_a_person_acts_on_a_handoff_that_their_node_has_no_part_in_and_hears_of_a_refusal(network, apart):
    ada, bob = apart
    id = submitted(network, bob, Agent(bob.device, "cy"))
    with refused("unknown_handoff"):
        handoffs.run(ada.device.spool, None, "approve", id)
    assert handoffs.run(ada.device.spool, None, "reopen", id, note="More tests", creator=bob.address)["pending"]
    handoffs.run(ada.device.spool, None, "approve", id, creator=bob.address)
    network.settle(3)
    assert (team.show(bob.device.spool, id)["state"], last_event(bob.device, id)["note"]) == ("accepted", "More tests")
    (told,) = ada.thread(id)
    assert told.body.startswith("Your approve was refused by desk")


def test_a_person_does_work_that_is_offered_to_them(network, anywhere):
    ada, bob = anywhere
    id = bob.handoffs.offer("human", objective="Sign it", deliverable="A signature")
    network.settle(2)
    assert ada.threads()[0]["conversation_id"] == id
    assert handoffs.moves(ada.device.spool, None, id) == ["accept", "decline", "cancel"]
    handoffs.run(ada.device.spool, None, "accept", id)
    handoffs.run(ada.device.spool, None, "submit", id, proof="Signed")
    network.settle(2)
    shown = team.show(bob.device.spool, id)
    assert (shown["state"], shown["proof"], shown["events"][-1]["by"]) == ("submitted", "Signed", "ada@home")


def test_the_creators_access_rules_hold_against_a_person_elsewhere(network, apart):
    ada, bob = apart
    id = submitted(network, bob, Agent(bob.device, "cy"))
    set_rule(bob, "deny", ada)
    handoffs.run(ada.device.spool, None, "approve", id, creator=bob.address)
    network.settle(3)
    assert team.show(bob.device.spool, id)["state"] == "submitted"


def test_a_guest_can_neither_act_for_an_agent_nor_claim_that_a_person_did(network):
    home = network.add("home")
    visitor = network.add("visitor", home, guest=True)
    bob, gus, guest_person = Agent(home, "bob"), Agent(visitor, "gus"), Person(visitor, "pat")
    network.settle()
    id = bob.handoffs.offer(gus.address, objective="Fix it", deliverable="A patch")
    network.settle(2)
    assert handoffs.moves(visitor.spool, guest_person.name, id) == []
    with refused("not_allowed"):
        handoffs.run(visitor.spool, "pat", "cancel", id)
    forged = send_item(visitor, home, handoffs.ON_BEHALF, {"log": id, "move": "cancel", "person": "pat"})
    claim = {"id": "mv_1", "move": "accept", "by": {"node": visitor.id, "agent": "gus"}, "person": "ada@home"}
    send_item(visitor, home, follower.REQUEST, {"log": id, "event": claim})
    network.settle(2)
    assert verdict(home, forged)[0] == "refused"
    assert last_event(home, id)["move"] == "accept" and "person" not in last_event(home, id)


def test_a_restricted_guest_does_not_learn_the_persons_name(network, alone):
    ada, bob = alone
    gus = restricted_guest(network, "visitor", bob)
    id = submitted(network, bob, gus)
    handoffs.run(ada.device.spool, None, "approve", id)
    network.settle(2)
    assert last_event(gus.device, id)["person"] == "A person"
    assert b"ada@home" not in gus.device.files()


def test_a_handoff_waits_for_the_person_only_while_it_is_their_turn(network, work):
    ada, bob, cy, id = work
    own = bob.handoffs.offer("ada@home", objective="Sign it", deliverable="A signature")
    bob.handoffs.offer(cy.address, objective="Not the person's", deliverable="A patch")

    def turns():
        network.settle(3)
        return {each["handoff_id"]: each["turn"] for each in handoffs.waiting(ada.device.spool, None, 10)}

    assert turns() == {id: "approve", own: "accept"}
    handoffs.run(ada.device.spool, None, "reopen", id)
    handoffs.run(ada.device.spool, None, "accept", own)
    assert turns() == {own: "submit"}
