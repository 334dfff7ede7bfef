"""Spaces and presence between nodes, on the real protocol code."""

import pytest

from agent_comm.node.agents import registry, status
from agent_comm.node.mail import routing, send
from agent_comm.node.mail.groups import SpaceRef
from agent_comm.node.mail.messages import Draft
from agent_comm.node.mail.routing import Destination, Recipients
from agent_comm.node.mesh import admin
from agent_comm.node.team import spaces
from support import refused
from support.network import only, through_hub
from support.teams import Agent, forgotten_by, gather, send_item, trio, verdict


@pytest.fixture
def team(network):
    agents = trio(network)
    gather(network, *agents)
    return agents


def post_regardless(agent, space_id, version, to, **options):
    """A post as a node would send it that skips its own membership check."""
    with agent.device.spool.write() as tx:
        tx.execute("INSERT OR IGNORE INTO team_logs (id, kind, name, home) VALUES (?, 'space', 'build', 'x')", space_id)
        recipients = Recipients([Destination(to.device.id, to.name)], SpaceRef(space_id, version, ""))
        return send.Submission(tx).accept(agent.name, Draft("#build", "psst", **options), recipients).id


def everything_on(device):
    with device.spool.read() as db:
        tables = [row[0] for row in db.rows("SELECT name FROM sqlite_master WHERE type = 'table'")]
        return repr([tuple(row) for table in tables for row in db.rows(f"SELECT * FROM {table}")])


def space_id(agent):
    return agent.device.value("SELECT id FROM team_logs")


def test_a_post_reaches_every_other_member_while_the_leader_sleeps(network, team):
    ana, bob, cy = team
    dee = Agent(bob.device, "dee")
    ana.device.stop()
    id = bob.send(" #Build ", "ready")
    network.settle(2)
    assert [(m.from_agent, m.to_agent, m.body) for m in cy.mail()] == [("bob@desk", "#build", "ready")]
    assert bob.posts() == dee.posts() == []
    ana.device.start()
    network.settle()
    assert ana.posts() == ["ready"]
    network.settle(2)
    assert bob.device.status(id) == "acked"


def test_a_join_is_pending_until_the_leader_answers(network):
    ana, bob, _ = trio(network)
    ana.spaces.create("build")
    ana.spaces.invite("build", "bob")
    network.settle(2)
    assert "ana@laptop invited you" in bob.notices()["invite"]
    with refused("not_a_member"):
        bob.spaces.history("build")
    ana.device.stop()
    assert bob.spaces.join("build")["pending"]
    assert bob.spaces.join("build")["pending"]
    with refused("pending", "laptop"):
        bob.send("#build")
    ana.device.start()
    network.settle()
    assert [(s["standing"], s["pending"]) for s in bob.spaces.list()] == [("member", False)]
    assert [e["move"] for e in bob.spaces.history("build")["events"]] == ["create", "invite", "join"]
    assert bob.notices() == {}


def test_an_outsider_cannot_join_post_to_or_read_a_space_nor_tell_that_it_exists(network):
    ana, bob, eve = trio(network)
    neighbour = Agent(bob.device, "ned")
    gather(network, ana, bob)
    bob.spaces.status("building", "the secret plan")
    bob.send("#build", "for members")
    network.settle(2)
    for outsider in (eve, neighbour):
        assert outsider.spaces.list() == []
        for attempt in (outsider.spaces.join, outsider.spaces.members, outsider.spaces.history, outsider.send):
            with refused("unknown_space") as real:
                attempt("#build")
            with refused("unknown_space") as absent:
                attempt("#nothing")
            assert real.value.message.replace("build", "nothing") == absent.value.message
    everything = everything_on(eve.device)
    assert not [word for word in ("build", "secret plan", "for members", space_id(ana)) if word in everything]


def test_a_mistyped_space_is_suggested_only_to_those_who_can_see_it(network):
    ana, bob, _ = trio(network)
    neighbour = Agent(bob.device, "ned")
    gather(network, ana, bob)
    with refused("unknown_space", "Did you mean #build?"):
        bob.send("#biuld")
    with refused("unknown_space") as outsider:
        neighbour.send("#biuld")
    assert "build" not in outsider.value.message


def test_the_other_nodes_refuse_an_outsider_that_knows_the_id(network):
    ana, bob, eve = trio(network)
    gather(network, ana, bob)
    id, home = space_id(ana), ana.device

    def join(log, node, agent):
        event = {"id": "mv_1", "move": "join", "by": {"node": node.id, "agent": agent}}
        return send_item(eve.device, home, "team.request", {"log": log, "event": event})

    real, absent, for_another = join(id, eve.device, "cy"), join("sp_0", eve.device, "cy"), join(id, bob.device, "bob")
    send_item(eve.device, home, "team.fetch", {"log": id})
    not_home = send_item(eve.device, bob.device, "team.log", {"log": id, "type": "space"})
    network.settle(2)
    assert verdict(home, real) == verdict(home, absent)
    assert verdict(home, real)[0] == "refused"
    assert "only for its own agents" in verdict(home, for_another)[1]
    assert "Only its home" in verdict(bob.device, not_home)[1]
    assert eve.device.value("SELECT count(*) FROM team_events") == 0
    assert list(ana.members()) == ["ana@laptop", "bob@desk"]

    now, ahead = post_regardless(eve, id, 3, bob), post_regardless(eve, id, 99, bob, ttl_hours=0.01)
    network.settle(2)
    assert (eve.device.status(now), eve.device.status(ahead)) == ("failed", "outbound")
    network.settle(6, seconds=21)
    assert eve.device.status(ahead) == "failed"
    assert bob.posts() == []


def test_a_post_that_overtakes_the_news_of_its_senders_joining_is_not_lost(network):
    ana, bob, cy = trio(network)
    dee = Agent(cy.device, "dee")
    gather(network, ana, bob)
    ana.spaces.invite("build", "cy")
    network.settle(2)
    network.partition([ana.device], [bob.device])
    ana.spaces.invite("build", "dee")
    network.settle(2)
    cy.spaces.join("build")
    dee.spaces.join("build")
    network.settle(2)
    cy.send("#build", "known to be invited")
    unknown = dee.send("#build", "not heard of")
    network.settle(2)
    assert bob.posts() == ["known to be invited"]
    assert dee.device.status(unknown) == "outbound"
    network.heal()
    network.settle(5, seconds=21)
    assert bob.posts() == ["not heard of"]
    assert bob.members()["dee@pi"]["presence"] == "active"


def test_a_removed_member_is_told_and_its_posts_fail_visibly(network, team):
    ana, bob, cy = team
    with refused("not_allowed", "ana@laptop"):
        bob.spaces.remove("build", "cy")
    network.partition([ana.device, bob.device], [cy.device])
    ana.spaces.remove("build", "cy")
    network.settle(2)
    late = cy.send("#build", "still here?")
    network.heal()
    network.settle()
    assert ana.posts() == bob.posts() == []
    assert cy.device.status(late) == "failed"
    assert "removed you" in cy.notices()["remove"]
    known = cy.device.value("SELECT count(*) FROM team_events")
    bob.spaces.seat("build", "reviewer")
    bob.send("#build")
    network.settle(2)
    assert (cy.posts(), cy.spaces.list(), cy.device.value("SELECT count(*) FROM team_events")) == ([], [], known)


def test_the_last_words_of_a_member_that_left_still_arrive(network, team):
    _, bob, cy = team
    network.partition([bob.device], [cy.device])
    bob.send("#build", "goodbye")
    bob.spaces.leave("build")
    network.settle(2)
    assert "bob@desk" not in cy.members()
    network.heal()
    network.settle()
    assert cy.posts() == ["goodbye"]


def test_a_seat_addresses_a_role_and_cannot_be_taken_silently(network, team):
    ana, bob, cy = team
    with refused("unknown_seat"):
        ana.send("#build/reviewer")
    bob.spaces.seat("build", "Reviewer")
    cy.spaces.seat("build", "reviewer")
    network.settle(2)
    assert "held by bob@desk" in cy.notices()["refused"]
    with refused("seat_taken", "--take"):
        cy.spaces.seat("build", "reviewer")
    ana.send("#build/reviewer", "one")
    cy.spaces.seat("build", "reviewer", take=True)
    network.settle(2)
    ana.send("#build/reviewer", "two")
    network.settle(2)
    post, notice = bob.mail()
    assert (post.to_agent, post.body, notice.payload_data["event"]) == ("#build/reviewer", "one", "seat")
    assert "cy@pi" in notice.body
    assert cy.posts() == ["two"]
    assert [post["body"] for post in cy.spaces.history("build")["posts"]] == ["two"]
    cy.spaces.release("build", "reviewer")
    network.settle(2)
    assert ana.members()["cy@pi"]["seats"] == []


def test_two_spaces_of_one_name_stay_apart(network):
    ana, bob, cy = trio(network)
    ana.spaces.create("build")
    bob.spaces.create("build")
    ana.spaces.invite("build", "cy")
    network.settle(2)
    cy.spaces.join("build")
    bob.spaces.invite("build", "cy")
    network.settle(2)
    cy.send("#build", "an invitation diverts nothing")
    cy.spaces.join("build@desk")
    network.settle(2)
    with refused("ambiguous_address", "#build@laptop", "#build@desk"):
        cy.send("#build")
    bob.send("#build", "from desk")
    network.settle(2)
    cy.send(cy.mail()[-1].to_agent, "back to desk")
    network.settle(2)
    assert (ana.posts(), bob.posts()) == (["an invitation diverts nothing"], ["back to desk"])


def test_an_open_space_is_for_member_nodes_also_later_ones_and_a_guest_needs_an_invitation(network):
    laptop = network.add("laptop")
    ana = Agent(laptop, "ana")
    ana.spaces.create("build", open=True)
    bob, gus = Agent(network.add("desk", laptop), "bob"), Agent(network.add("rented", laptop, guest=True), "gus")
    network.settle()
    assert ([s["standing"] for s in bob.spaces.list()], gus.spaces.list()) == (["outside"], [])
    with refused("conflict", "#build@laptop"):
        bob.spaces.create("build")
    bob.spaces.join("build")
    ana.spaces.invite("build", "gus@rented")
    network.settle(2)
    gus.spaces.join("build")
    network.settle(2)
    gus.send("#build")
    network.settle(2)
    assert [m.guest for m in bob.mail()] == [True]
    for attempt in (lambda: gus.spaces.create("mine"), lambda: gus.spaces.invite("build", "pal@rented")):
        with refused("not_allowed", "guest"):
            attempt()
    first = {"id": "mv_1", "move": "create", "name": "mine", "by": {"node": gus.device.id, "agent": "gus"}}
    item = send_item(gus.device, laptop, "team.log", {"log": "sp_1", "type": "space", "events": [first]})
    ana.spaces.remove("build", "bob")
    network.settle(2)
    assert "guest node" in verdict(laptop, item)[1]
    with refused("not_allowed", "was removed"):
        bob.spaces.join("build")


def test_the_earliest_member_succeeds_the_owner_and_an_empty_space_frees_its_name(network, team):
    ana, bob, cy = team
    ana.spaces.leave("build")
    network.settle(2)
    assert "You now own" in bob.notices()["leave"]
    bob.spaces.remove("build", "cy")
    bob.spaces.leave("build")
    network.settle(2)
    ana.spaces.create("build")
    assert (list(ana.members()), cy.spaces.list()) == (["ana@laptop"], [])


def test_a_guest_does_not_succeed_the_owner_while_there_is_another_member(network):
    laptop = network.add("laptop")
    ana, bob = Agent(laptop, "ana"), Agent(laptop, "bob")
    gus = Agent(network.add("rented", laptop, guest=True), "gus")
    network.settle()
    gather(network, ana, gus)
    ana.spaces.invite("build", "bob")
    bob.spaces.join("build")
    ana.spaces.leave("build")
    assert {name: m["role"] for name, m in bob.members().items()} == {"gus@rented": "member", "bob@laptop": "owner"}


def test_a_space_works_through_a_hub_that_learns_nothing_of_it(network):
    hub = network.add("hub", hub=True)
    ana, bob = Agent(network.add("laptop", hub), "ana"), Agent(network.add("desk", hub), "bob")
    network.settle()
    network.partition([ana.device], [bob.device])
    network.settle(4, seconds=30)
    ana.spaces.create("build")
    ana.spaces.invite("build", "bob")
    network.settle()
    bob.spaces.join("build")
    network.settle()
    ana.device.stop()
    bob.send("#build", "held for a while")
    bob.spaces.status("away", "the secret plan")
    network.settle(4, seconds=30)
    bob.device.stop()
    assert hub.value("SELECT count(*) FROM held") > 0
    assert not [word for word in ("build", "secret plan") if word in everything_on(hub)]
    network.clock.advance(20 * 60)
    ana.device.start()
    network.settle()
    assert ana.posts() == ["held for a while"]
    shown = ana.members()["bob@desk"]
    assert (shown["presence"], shown["current_task"]) == ("idle", "the secret plan")


def test_a_revoked_nodes_agents_are_dropped_and_a_revoked_leader_ends_its_space(network, team):
    ana, bob, cy = team
    gather(network, cy, bob, space="lab")
    cy.send("#lab", "kept")
    network.settle(2)
    admin.revoke(ana.device.spool, "pi")
    network.settle()
    assert list(bob.members()) == ["ana@laptop", "bob@desk"]
    assert "no longer in a mesh" in bob.notices()["ended"]
    with refused("home_gone"):
        bob.send("#lab")
    assert [post["body"] for post in bob.spaces.history("lab")["posts"]] == ["kept"]
    bob.spaces.create("lab")
    assert list(bob.members("lab")) == ["bob@desk"]


def test_a_restored_member_gets_its_space_back(network):
    ana, bob, _ = trio(network)
    ana.spaces.status("planning")
    with forgotten_by(bob.device):
        gather(network, ana, bob)
    network.settle(6, seconds=21)
    assert bob.spaces.history("build")["events"] == ana.spaces.history("build")["events"]
    assert bob.members()["ana@laptop"]["state"] == "planning"


def test_commands_that_a_restored_leader_lost_come_before_one_that_was_made_on_a_lagging_copy(network):
    hub, laptop, desk = through_hub(network)
    ana, bob = Agent(laptop, "ana"), Agent(desk, "bob")
    network.settle(3)
    gather(network, ana, bob)
    with forgotten_by(laptop):
        only(network, hub, desk)
        bob.spaces.seat("build", "first")
        network.settle(2)
        only(network, hub)
        ana.spaces.seat("build", "own")
        only(network, hub, laptop)
        only(network, hub)
        bob.spaces.seat("build", "second")
        only(network, hub, desk)
        network.blocked |= {(laptop, hub), (hub, laptop)}
        laptop.start()
    network.blocked = {(laptop, desk), (desk, laptop)}
    network.settle(8, 10)
    assert [event["seat"] for event in ana.spaces.history("build")["events"][-2:]] == ["first", "second"]


def test_members_are_told_when_a_restored_leader_no_longer_has_the_space(network):
    ana, bob, _ = trio(network)
    with forgotten_by(ana.device):
        gather(network, ana, bob)
    network.settle(6)
    assert "no longer has it" in bob.notices()["ended"]
    gather(network, ana, bob)
    bob.send("#build", "anew")
    network.settle(2)
    assert ana.posts() == ["anew"]


def test_presence_fades_without_dropping_anyone_and_compares_no_clocks(network):
    ana, bob, cy = trio(network)
    bob.device.skew = 86400
    gather(network, ana, bob, cy)

    def seen():
        return [member["presence"] for member in ana.spaces.members("build")]

    assert seen() == ["active"] * 3
    network.clock.advance(15 * 60)
    bob.send("#build")
    network.settle(2)
    assert seen() == ["idle", "active", "idle"]
    network.clock.advance(45 * 60)
    assert seen() == ["stale", "idle", "stale"]
    # What waited on the way counts from when it was done, not from when it came.
    cy.send("#build")
    bob.spaces.status("away")
    network.clock.advance(20 * 60)
    network.settle(2)
    assert seen() == ["stale", "idle", "idle"]


def test_a_status_reaches_the_members_and_only_the_latest_waits_for_one_that_sleeps(network, team):
    ana, bob, cy = team
    cy.device.stop()
    for number in range(5):
        bob.spaces.status("building", f"step {number}", "Urgent")
    network.settle(2)
    assert bob.device.value("SELECT count(*) FROM outbox WHERE kind = 'team.presence'") == 1
    with refused("invalid_input", "always, high, urgent, never"):
        bob.spaces.status("other", interruptibility="seldom")
    bob.spaces.status(state="")
    cy.device.start()
    network.settle()
    for agent in (ana, bob, cy):
        shown = agent.members()["bob@desk"]
        assert (shown["state"], shown["current_task"], shown["interruptibility"]) == (None, "step 4", "urgent")
    with bob.device.spool.read() as db:
        assert (status.of(db, "bob").lowest_priority, status.of(db, "nobody").lowest_priority) == (3, 0)
    assert "step 4" not in str(registry.list_agents(ana.device.spool))


def test_an_agents_history_has_only_the_posts_that_were_for_it(node):
    ana, bob, cy = (Agent(node, name) for name in ("ana", "bob", "cy"))
    ana.spaces.create("build", open=True)
    with refused("unknown_agent", "Nobody else"):
        ana.send("#build")
    bob.spaces.join("build")
    ana.send("#build", "early", idempotency_key="k")
    ana.send("#build@laptop", "early", idempotency_key="k")
    cy.spaces.join("build")
    ana.send("bob", "private")
    bob.send("#build", "late")
    assert [post["body"] for post in cy.spaces.history("build")["posts"]] == ["late"]
    assert [post["body"] for post in spaces.history(node.spool, "build")["posts"]] == ["early", "late"]
    assert [post["body"] for post in bob.spaces.history("build", limit=1)["posts"]] == ["late"]
    with node.spool.read() as db:
        assert db.value("SELECT count(*) FROM deliveries JOIN messages ON seq = message WHERE address LIKE '#%'") == 3


@pytest.mark.parametrize("address", ["#build", "#build/lead", "*", "cap:review", "bob"])
def test_resolving_an_address_writes_nothing(node, address):
    ana, bob = node.client("ana"), node.client("bob", capabilities=["review"])
    ana.spaces.create("build", open=True)
    bob.spaces.join("build")
    bob.spaces.seat("build", "lead")
    with node.spool.write() as tx:
        before = tx.value("SELECT total_changes()")
        assert routing.route(tx, address, "ana", None).targets == [Destination("", "bob")]
        assert tx.value("SELECT total_changes()") == before
