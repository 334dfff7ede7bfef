"""What a joiner gets of a space's earlier posts, and an agent's status in one space."""

import pytest

from agent_comm.node.mail import retention
from agent_comm.node.settings import DAY
from agent_comm.node.team import earlier_posts, moves
from agent_comm.node.wake import policy
from support import refused
from support.teams import Agent, gather, restricted_guest, send_item, set_rule, trio


@pytest.fixture
def team(network):
    """ana and bob are in a space that shares its posts, and cy is not yet."""
    ana, bob, cy = trio(network)
    ana.spaces.create("build", open=True, history=True, seat="lead")
    network.settle(2)
    bob.spaces.join("build")
    network.settle(2)
    return ana, bob, cy


def bodies(agent):
    return [post["body"] for post in agent.spaces.history("build", 500)["posts"]]


def test_a_joiner_reads_the_earlier_posts_as_their_authors_wrote_them_and_gets_one_notice(network, team):
    ana, bob, cy = team
    ana.send("#build", "one", subject="Hello")
    network.settle(2, seconds=60)
    bob.send("#build", "two")
    bob.send("#build/lead", "for the seat")
    ana.send("#build", "not due", delay_seconds=3600)
    ana.device.cancel(ana.send("#build", "withdrawn"))
    network.settle(2, seconds=60)
    cy.spaces.join("build")
    network.settle(3)
    assert [(m.notice, m.body) for m in cy.mail()] == [(True, "Earlier posts in its history: 2.")]
    bob.send("#build", "three")
    network.settle(2)
    originals = [post for post in bob.spaces.history("build")["posts"] if post["body"] in ("one", "two")]
    assert cy.spaces.history("build")["posts"][:2] == [post | {"earlier": True} for post in originals]
    assert (bodies(cy), cy.posts(), cy.spaces.list()[0]["history"]) == (["one", "two", "three"], ["three"], True)
    network.clock.advance(31 * DAY)
    retention.cleanup(cy.device.spool)
    assert cy.device.value("SELECT count(*) FROM earlier_posts") == 0


@pytest.mark.long
def test_a_post_that_crosses_the_join_is_passed_on(network, team):
    _, bob, cy = team
    bob.device.stop()
    bob.send("#build", "written asleep")
    cy.spaces.join("build")
    network.settle(3)
    bob.device.start()
    network.settle(4)
    assert (bodies(cy), cy.mail()) == (["written asleep"], [])


def test_earlier_posts_are_bounded_and_the_joiner_is_told_what_was_cut(node, monkeypatch):
    monkeypatch.setattr(earlier_posts, "MAX_POSTS", 3)
    ana, bob = Agent(node, "ana"), Agent(node, "bob")
    ana.spaces.create("build", open=True, history=True)
    for body in ("1", "2", "3", "4", "5" * 5000):
        ana.send("#build", body)
    bob.spaces.join("build")
    (notice,) = bob.mail()
    assert (notice.payload_data["posts"], notice.payload_data["omitted"]) == (3, 2)
    assert bodies(bob) == ["3", "4", "5" * 4000]
    assert ["partial" in post for post in bob.spaces.history("build")["posts"]] == [False, False, True]
    with refused("conflict"):
        ana.spaces.create("build", open=True)


def test_access_rules_hold_for_earlier_posts_and_only_the_home_gives_them(network, team):
    ana, bob, cy = team
    ana.send("#build", "ana's")
    bob.send("#build", "bob's")
    network.settle(2)
    set_rule(cy, "allow", ana)
    cy.spaces.join("build")
    network.settle(3)
    post = {"id": "m", "by": {"node": ana.device.id, "agent": "ana"}, "timestamp": "2027-01-01T00:00:00Z", "body": "x"}
    space = ana.device.value("SELECT id FROM team_logs")
    send_item(bob.device, cy.device, "team.welcome", {"space": space, "agent": "cy", "posts": [post]})
    network.settle(2)
    assert bodies(cy) == ["ana's"]
    set_rule(cy, "deny", ana)
    assert bodies(cy) == []


@pytest.mark.long
def test_a_guest_gets_no_earlier_post_of_an_agent_that_is_no_longer_shared_with_it(network, team):
    ana, bob, _ = team
    gus = restricted_guest(network, "rented", ana, bob)
    gil = Agent(gus.device, "gil")

    def admit(agent):
        ana.spaces.invite("build", f"{agent.name}@rented")
        network.settle(3)
        agent.spaces.join("build")
        network.settle(3)

    admit(gus)
    set_rule(bob, "deny", "guests")
    network.settle(3)
    ana.send("#build", "ana's")
    bob.send("#build", "bob's")
    network.settle(3)
    admit(gil)
    assert bodies(gus) == bodies(gil) == ["ana's"]


@pytest.mark.long
def test_a_new_home_passes_on_the_posts_that_it_got_as_a_joiner(network, team):
    ana, _, cy = team
    ana.send("#build", "one")
    cy.spaces.join("build")
    network.settle(3)
    moves.move_space(cy.device.spool, "build")
    network.settle(6)
    dee = Agent(cy.device, "dee")
    assert not dee.spaces.join("build")["pending"]
    assert bodies(dee) == bodies(cy) == ["one"]


def test_a_status_can_differ_from_space_to_space(network):
    ana, bob, _ = trio(network)
    gather(network, ana, bob)
    gather(network, ana, bob, space="lab")

    def shown():
        network.settle(2)
        found = [agent.members(space)["bob@desk"] for agent in (ana, bob) for space in ("build", "lab")]
        assert [m["state"] for m in found[:2]] == [m["state"] for m in found[2:]]
        return [(member["state"], member["current_task"]) for member in found[:2]]

    bob.spaces.status("reviewing", interruptibility="never", space="#lab")
    bob.spaces.status("building", "the parser")
    assert shown() == [("building", "the parser"), ("reviewing", "the parser")]
    for space, count in (("#lab", 0), ("#build", 1)):
        ana.send(space)
        network.settle(2)
        with bob.device.spool.read() as db:
            assert len(policy.waking_mail(db, "bob")) == count
    assert bob.spaces.status("", space="lab")["interruptibility"] == "never"
    assert shown() == [("building", "the parser")] * 2
    with refused("unknown_space"):
        bob.spaces.status("x", space="other")
