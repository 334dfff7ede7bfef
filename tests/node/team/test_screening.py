"""Access rules and restricted guests in spaces and handoffs."""

import pytest

from agent_comm.node.agents.access import REFUSAL
from agent_comm.node.team import brief, handoffs
from support import refused
from support.teams import Agent, gather, restricted_guest, set_rule, trio


def offer(agent, to, objective="Fix the parser"):
    return agent.handoffs.offer(to, objective, deliverable="A patch")


def in_hand(agent):
    return {
        key
        for key, section in brief.facts(agent.device.spool, agent.name).items()
        if key != "address" and section["count"]
    }


def team_data_on(device):
    with device.spool.read() as db:
        tables = ("team_events", "team_requests", "space_presence", "messages", "deliveries", "handled")
        return repr([tuple(row) for table in tables for row in db.rows(f"SELECT * FROM {table}")])


@pytest.fixture(params=["another node", "the same node"])
def pair(request, network):
    """A sender, and an agent that denies it."""
    ana, bob, _ = trio(network)
    bob = bob if request.param == "another node" else Agent(ana.device, "dee")
    set_rule(bob, "deny", ana)
    return ana, bob


def test_a_refused_invitation_is_never_seen_and_the_inviter_is_told(network, pair):
    ana, bob = pair
    ana.spaces.create("build")
    ana.spaces.invite("build", bob.address)
    network.settle()
    assert (bob.mail(), bob.spaces.list(), in_hand(bob)) == ([], [], set())
    assert ana.notices() == {"leave": f"{bob.address} turned down the invitation.\nNote: {REFUSAL}"}
    assert ana.spaces.history("build")["events"][-1]["by"] == bob.address


def test_a_refused_offer_is_never_seen_and_is_declined(network, pair):
    ana, bob = pair
    id = offer(ana, bob.address)
    network.settle()
    assert (bob.mail(), bob.handoffs.list(), in_hand(bob)) == ([], [], set())
    for attempt in (bob.handoffs.show, bob.handoffs.accept):
        with refused("unknown_handoff"):
            attempt(id)
    assert (ana.handoffs.show(id)["state"], REFUSAL in ana.notices()["decline"]) == ("declined", True)
    ana.handoffs.reopen(id)
    network.settle()
    assert (ana.handoffs.show(id)["state"], bob.mail()) == ("declined", [])


def test_what_is_refused_stays_unseen_while_its_home_has_not_heard_so(network):
    ana, bob, _ = trio(network)
    set_rule(bob, "deny", "members")
    ana.spaces.create("build")
    ana.spaces.invite("build", "bob")
    offer(ana, "bob")
    ana.device.tick()
    network.call(ana.device, bob.device.id, "push")
    assert len(handoffs.listing(bob.device.spool)["handoffs"]) == 1
    assert (bob.mail(), bob.spaces.list(), bob.handoffs.list(), in_hand(bob)) == ([], [], [], set())
    with refused("unknown_space"):
        bob.spaces.join("build")


def test_an_agent_with_an_allow_rule_takes_what_the_allowed_pass_on_and_the_notices_of_the_rest(network):
    ana, bob, cy = trio(network)
    set_rule(cy, "allow", bob)
    id = offer(ana, "bob,cy")
    gather(network, ana, bob)
    ana.spaces.invite("build", "cy")
    network.settle()
    assert (cy.mail(), bob.handoffs.show(id)["offered_to"]) == ([], ["bob"])
    bob.handoffs.accept(id)
    bob.handoffs.pass_to(id, "cy")
    bob.spaces.invite("build", "cy")
    network.settle()
    assert set(cy.notices()) == {"pass", "invite"}
    assert cy.handoffs.accept(id)["baton"]["objective"] == "Fix the parser"
    cy.spaces.join("build")
    ana.handoffs.update(id, "Mind the tabs")
    network.settle()
    assert "Mind the tabs" in cy.notices()["update"]
    post = ana.send("#build")
    network.settle()
    assert (cy.posts(), bob.posts()) == ([], ["hello"])
    network.settle()
    assert ana.device.status(post) == "failed"


def test_a_denied_creators_work_is_refused_whoever_passes_it_on(network):
    ana, bob, cy = trio(network)
    set_rule(cy, "deny", ana)
    id = offer(ana, "bob")
    network.settle(2)
    bob.handoffs.accept(id)
    bob.handoffs.pass_to(id, "cy")
    network.settle()
    assert (cy.mail(), cy.handoffs.list(), bob.handoffs.show(id)["state"]) == ([], [], "accepted")
    assert REFUSAL in bob.notices()["decline"]


def test_nothing_that_a_denied_agent_writes_is_read_in_a_shared_space_or_handoff(network):
    ana, bob, _ = trio(network)
    eve = Agent(bob.device, "eve")
    network.settle(2)
    gather(network, ana, bob, eve)
    set_rule(bob, "deny", eve)
    id = offer(ana, "eve")
    network.settle(2)
    eve.handoffs.accept(id, "psst")
    eve.handoffs.update(id, "psst", next_action="psst")
    eve.handoffs.decline(id, "psst")
    eve.spaces.status("psst", "psst")
    eve.send("#build", "psst")
    network.settle()
    ana.handoffs.reopen(id, to="bob")
    network.settle()
    read = [bob.handoffs.accept(id), bob.handoffs.show(id), bob.mail(), bob.spaces.history("build"), bob.members()]
    assert "psst" not in repr(read) and "Fix the parser" in repr(read[0])
    assert ana.handoffs.show(id)["baton"]["next_action"] == ana.members()["eve@desk"]["state"] == "psst"


@pytest.fixture
def guarded(network):
    """ana and bob are shared with a restricted guest, and their neighbours hilda and hugo are not."""
    ana, bob, _ = trio(network)
    hilda, hugo = Agent(ana.device, "hilda"), Agent(bob.device, "hugo")
    network.settle(2)
    gus = restricted_guest(network, "rented", ana, bob)
    yield ana, bob, hilda, hugo, gus
    network.settle()
    assert [name for name in ("hilda", "hugo") if name in team_data_on(gus.device)] == []


def test_a_hidden_agent_gets_into_no_space_that_a_restricted_guest_is_in(network, guarded):
    ana, bob, hilda, hugo, gus = guarded
    ana.spaces.create("build", open=True)
    ana.spaces.invite("build", [bob.address, gus.address])
    network.settle()
    bob.spaces.join("build")
    gus.spaces.join("build")
    network.settle()
    for hidden in (hilda, hugo):
        with refused("not_allowed", f"{hidden.address} is not shared with the guest rented"):
            hidden.spaces.join("build")
        for member in (ana, bob):
            with refused("not_allowed", hidden.address):
                member.spaces.invite("build", hidden.address)
    assert list(gus.members()) == ["ana@laptop", "bob@desk", "gus@rented"]


def test_a_restricted_guest_gets_into_nothing_whose_history_names_a_hidden_agent(network, guarded):
    ana, bob, hilda, hugo, gus = guarded
    gather(network, ana, bob, hugo)
    hugo.spaces.leave("build")
    id = offer(hilda, bob.address)
    network.settle()
    bob.handoffs.accept(id)
    for attempt in (
        lambda: ana.spaces.invite("build", gus.address),
        lambda: bob.handoffs.pass_to(id, gus.address),
        lambda: offer(hilda, gus.address),
        lambda: offer(ana, [gus.address, hugo.address]),
    ):
        with refused("not_allowed", "is not shared with the guest rented"):
            attempt()


def test_the_home_refuses_what_a_follower_could_not_know(network, guarded):
    ana, bob, _, hugo, gus = guarded
    gather(network, ana, bob)
    bob.spaces.invite("build", hugo.address)
    ana.spaces.invite("build", gus.address)
    network.settle()
    assert "hugo@desk is not shared" in bob.notices()["refused"]


def test_a_guest_that_guesses_a_name_learns_nothing_of_it(network):
    ana, _, _ = trio(network)
    Agent(ana.device, "hilda")
    gus = restricted_guest(network, "rented", ana)
    id, answers = offer(ana, gus.address), []
    network.settle()
    gus.handoffs.accept(id)
    for guess in ("hilda@laptop", "nobody@laptop"):
        gus.handoffs.pass_to(id, guess)
        network.settle()
        answers.append(gus.notices()["refused"])
    assert answers == [f"Your pass was refused by laptop: {REFUSAL}"] * 2


def test_an_agent_that_becomes_hidden_is_no_longer_announced_to_the_guest_and_can_leave(network, guarded):
    ana, bob, _, _, gus = guarded
    gather(network, ana, bob, gus)
    set_rule(bob, "deny", "guests")
    bob.spaces.status("plotting")
    with refused("not_allowed", "bob@desk is not shared"):
        bob.spaces.seat("build", "reviewer")
    network.settle()
    assert (ana.members()["bob@desk"]["state"], gus.members()["bob@desk"]["state"]) == ("plotting", None)
    bob.spaces.leave("build")
    network.settle()
    assert "bob@desk" not in gus.members()
