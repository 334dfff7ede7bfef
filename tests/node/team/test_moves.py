"""Giving a space or handoff another home, on the real protocol code."""

import random
from contextlib import suppress

import pytest

from agent_comm.node.errors import AgentCommError
from agent_comm.node.mesh import admin
from agent_comm.node.team import handoffs, moves, spaces
from support import first_and_long, refused
from support.teams import Agent, forgotten_by, gather, send_item, trio, verdict


@pytest.fixture
def team(network):
    agents = trio(network)
    gather(network, *agents)
    return agents


def move(agent, to=None, space="build"):
    return moves.move_space(agent.device.spool, space, to=to)


def home(agent):
    return next(space["home"] for space in agent.spaces.list() if space["space"].startswith("#build"))


def history(agent):
    return [(event["move"], event["by"]) for event in agent.spaces.history("build")["events"]]


def agreed(*agents):
    """The home on which all agree. They have the same events, and nothing is pending or has ended."""
    first, *others = (agent.spaces.history("build") for agent in agents)
    assert [other["events"] for other in others] == [first["events"]] * len(others)
    assert [(each["pending"], each.get("ended")) for each in (first, *others)] == [([], None)] * len(agents)
    (only,) = {home(agent) for agent in agents}
    return only


def lose(network, lost, by):
    lost.device.stop()
    admin.revoke(by.device.spool, lost.device.name)
    network.settle()


def offer(agent, to):
    return agent.handoffs.offer(to, "Fix the parser", deliverable="A patch")


def test_a_space_moves_to_a_member_and_goes_on_while_its_old_home_sleeps(network, team):
    ana, bob, cy = team
    assert move(bob) == {
        "success": True,
        "space": "#build",
        "home": "laptop",
        "to": "desk",
        "pending": True,
        "took_over": False,
    }
    assert move(bob)["pending"]
    network.settle(6)
    assert agreed(*team) == "desk"
    assert history(cy)[-2:] == [("move", "agent-comm@desk"), ("lead", "agent-comm@desk")]
    assert not move(bob)["pending"]
    assert [agent.mail() for agent in team] == [[], [], []]
    ana.device.stop()
    cy.spaces.seat("build", "reviewer")
    network.settle()
    bob.send("#build/reviewer", "look")
    network.settle(2)
    assert cy.posts() == ["look"]
    ana.device.start()
    ana.spaces.remove("build", "cy")
    network.settle()
    assert list(bob.members()) == ["ana@laptop", "bob@desk"]
    assert [move for move, _ in history(bob)].count("move") == 1


def test_the_old_home_leads_until_the_new_one_wakes_and_can_call_the_move_off(network, team):
    ana, bob, cy = team
    server = network.add("server", ana.device)
    network.settle()
    server.stop()
    assert move(ana, "server")["pending"]
    bob.spaces.seat("build", "reviewer")
    network.settle()
    assert (agreed(*team), cy.spaces.list()[0]["moving_to"]) == ("laptop", "server")
    assert not move(ana)["pending"]
    server.start()
    network.settle(6)
    assert agreed(*team) == "laptop"
    move(cy, "server")
    network.settle(8)
    assert agreed(*team) == "server"
    assert [s["home"] for s in spaces.listing(server.spool)["spaces"]] == ["server"]


def test_commands_on_their_way_to_the_old_home_reach_the_new_one_once_and_in_order(network):
    ana, bob, cy = trio(network)
    id = offer(ana, "cy")
    network.settle(2)
    cy.device.stop()
    cy.handoffs.accept(id)
    cy.handoffs.submit(id, proof="done")
    moves.move_handoff(ana.device.spool, id, to="desk")
    network.settle(6)
    network.partition([bob.device], [cy.device])
    cy.device.start()
    network.settle()
    assert (cy.handoffs.show(id)["home"], len(cy.handoffs.show(id)["pending"])) == ("desk", 2)
    network.heal()
    network.settle(6, seconds=21)
    assert [event["move"] for event in ana.handoffs.show(id)["events"]] == ["offer", "move", "lead", "accept", "submit"]
    assert "refused" not in cy.notices()
    ana.handoffs.approve(id)
    network.settle()
    assert handoffs.show(bob.device.spool, id)["state"] == "closed"


def test_a_member_takes_over_from_a_revoked_home_and_pending_commands_are_sent_again(network, team):
    ana, bob, cy = team
    ana.device.stop()
    bob.spaces.seat("build", "builder")
    cy.spaces.seat("build", "reviewer")
    network.settle(4, seconds=30)
    assert "peers revoke laptop" in move(bob)["warning"]
    lose(network, ana, by=bob)
    ended = cy.notices()["ended"]
    assert "agent-comm space move" in ended and "Your unanswered commands: seat" in ended
    with refused("home_gone", "agent-comm space move"):
        cy.send("#build")
    assert (move(bob)["took_over"], move(bob)["took_over"]) == (True, False)
    bob.send("#build", "we are back")
    network.settle(6, seconds=21)
    assert agreed(bob, cy) == "desk"
    shown = {address: (member["role"], member["seats"]) for address, member in cy.members().items()}
    assert shown == {"bob@desk": ("owner", ["builder"]), "cy@pi": ("member", ["reviewer"])}
    assert sorted(m.body for m in cy.mail()) == ["desk is its home now, and it takes commands again.", "we are back"]


def test_a_takeover_keeps_what_only_a_sleeping_node_had_heard(network, team):
    ana, bob, cy = team
    dee = Agent(bob.device, "dee")
    gather(network, ana, dee)
    network.partition([ana.device], [bob.device])
    ana.spaces.remove("build", "dee")
    cy.spaces.seat("build", "reviewer")
    network.settle()
    cy.device.stop()
    lose(network, ana, by=bob)
    move(bob)
    bob.spaces.seat("build", "reviewer")
    bob.spaces.seat("build", "builder")
    bob.mail()
    cy.device.start()
    network.settle(8)
    assert agreed(bob, cy) == "desk"
    assert {address: member["seats"] for address, member in bob.members().items()} == {
        "bob@desk": ["builder"],
        "cy@pi": ["reviewer"],
    }
    assert "removed you" in dee.notices()["remove"]
    told = bob.notices()
    assert set(told) == {"rewound", "refused"} and "held by cy@pi" in told["refused"]
    assert "rewound" not in cy.notices()


def test_a_long_copy_is_merged_in_parts(network):
    ana, bob, cy = trio(network)
    id = offer(ana, "bob,cy")
    network.settle(2)
    network.partition([ana.device], [bob.device])
    for number in range(12):
        ana.handoffs.update(id, context=f"{number}" + "x" * 15_000)
    network.settle()
    lose(network, ana, by=bob)
    assert "peers replace laptop" in moves.move_handoff(bob.device.spool, id)["warning"]
    network.settle(8)
    assert bob.handoffs.show(id)["events"] == cy.handoffs.show(id)["events"]
    assert bob.handoffs.accept(id)["baton"]["context"].startswith("11x")


def test_two_that_take_over_at_once_end_with_one_home_and_all_that_either_accepted(network, team):
    ana, bob, cy = team
    dee = Agent(network.add("server", ana.device), "dee")
    network.settle()
    lose(network, ana, by=bob)
    network.partition([bob.device], [cy.device, dee.device])
    move(bob), move(cy)
    bob.spaces.seat("build", "builder")
    cy.spaces.invite("build", "dee")
    network.settle()
    dee.spaces.join("build", seat="reviewer")
    network.settle()
    assert (home(bob), home(dee)) == ("desk", "pi")
    network.heal()
    network.settle(8, seconds=21)
    assert agreed(bob, cy, dee) in ("desk", "pi")
    seats = {address: member["seats"] for address, member in dee.members().items()}
    assert seats == {"bob@desk": ["builder"], "cy@pi": [], "dee@server": ["reviewer"]}


def test_of_two_that_each_accepted_the_work_at_a_rival_home_one_owns_it_and_the_other_is_told(network):
    ana, bob, cy = trio(network)
    id = offer(ana, "bob,cy")
    network.settle(2)
    lose(network, ana, by=bob)
    network.partition([bob.device], [cy.device])
    for agent in (bob, cy):
        moves.move_handoff(agent.device.spool, id)
        assert agent.handoffs.accept(id)["owner"] == agent.name
    network.heal()
    network.settle(8, seconds=21)
    assert bob.handoffs.show(id)["events"] == cy.handoffs.show(id)["events"]
    (loser,) = (agent for agent in (bob, cy) if agent.handoffs.show(id)["owner"] != agent.name)
    assert "cannot accept" in loser.notices()["refused"]


def test_a_node_that_slept_through_two_homes_takes_over_with_their_events(network, team):
    ana, bob, cy = team
    dee = Agent(network.add("server", ana.device), "dee")
    network.settle()
    gather(network, ana, dee)
    dee.device.stop()
    move(bob)
    network.settle(6)
    move(cy)
    network.settle(6)
    move(ana)
    network.settle(6)
    bob.spaces.seat("build", "builder")
    network.settle()
    lose(network, ana, by=bob)
    admin.revoke(dee.device.spool, "laptop")
    assert move(dee)["took_over"]
    dee.device.start()
    network.settle(10, seconds=21)
    assert agreed(bob, cy, dee) == "server"
    assert dee.members()["bob@desk"]["seats"] == ["builder"]


def test_a_new_home_that_is_restored_to_before_the_move_leads_again_with_the_others_events(network, team):
    ana, bob, cy = team
    with forgotten_by(bob.device):
        move(ana, "desk")
        network.settle(6)
        cy.spaces.seat("build", "reviewer")
        network.settle()
    network.settle(10, seconds=21)
    assert agreed(*team) == "desk"
    assert bob.members()["cy@pi"]["seats"] == ["reviewer"]


def test_an_old_home_that_is_restored_to_before_the_move_gives_way(network, team):
    ana, _, cy = team
    with forgotten_by(ana.device):
        move(ana, "desk")
        network.settle(6)
    ana.spaces.seat("build", "lead")
    network.settle(10, seconds=21)
    assert agreed(*team) == "desk"
    assert cy.members()["ana@laptop"]["seats"] == ["lead"]


def test_neither_a_guest_nor_an_outsider_can_move_a_space_or_become_its_home(network):
    ana, bob, eve = trio(network)
    gus = Agent(network.add("rented", ana.device, guest=True), "gus")
    network.settle()
    gather(network, ana, bob, gus)
    id = ana.device.value("SELECT id FROM team_logs")
    with refused("not_allowed", "guest"):
        move(gus, "desk")
    with refused("not_allowed", "only a member"):
        move(ana, "rented")
    with refused("unknown_space", "--to pi"):
        move(eve)

    def ask(agent, action, **fields):
        me = {"node": agent.device.id, "agent": "agent-comm"}
        event = {"id": f"mv_{agent.name}", "move": action, "by": me, "whom": [me], **fields}
        return send_item(agent.device, ana.device, "team.request", {"log": id, "event": event})

    asked = [ask(gus, "move"), ask(eve, "move"), ask(bob, "lead"), ask(bob, "lead", take=True), ask(bob, "drop")]
    asked.append(send_item(gus.device, ana.device, "team.home", {"log": id, "home": gus.device.id, "term": 9}))
    asked.append(send_item(gus.device, ana.device, "team.copy", {"log": id}))
    asked.append(send_item(bob.device, ana.device, "team.home", {"log": id, "home": gus.device.id, "term": 9}))
    network.settle()
    assert {verdict(ana.device, item)[0] for item in asked} == {"refused"}
    assert agreed(ana, bob, gus) == "laptop"
    lose(network, ana, by=bob)
    with refused("not_allowed", "guest"):
        move(gus)
    move(bob)
    network.settle(6)
    assert agreed(bob, gus) == "desk"


def test_an_agents_own_commands_cannot_move_anything(network, team):
    _, bob, cy = team
    id = offer(bob, "cy")
    for action in ("move", "lead", "replace"):
        with refused("invalid_input"):
            spaces.run(bob.device.spool, action, "build", "bob")
        with refused("invalid_input"):
            handoffs.run(bob.device.spool, action, id, "bob", to=cy.address)


def test_a_node_that_has_left_cannot_take_over_what_goes_on_without_it(network, team):
    _, bob, _ = team
    bob.device.stop()
    admin.replace_identity(bob.device.spool)
    with refused("home_gone", "Start a new one"):
        move(bob)


def test_a_move_onto_another_space_of_the_same_name_is_refused_or_called_off(network, team):
    ana, bob, _ = team
    Agent(bob.device, "dee").spaces.create("build")
    with refused("conflict", "another #build"):
        move(bob, space="build@laptop")
    move(ana, "desk")
    network.settle(6)
    last = ana.spaces.history("build")["events"][-1]
    assert (agreed(ana), last["to"], "another #build" in last["note"]) == ("laptop", ["laptop"], True)
    assert "moving_to" not in ana.spaces.list()[0]


def test_an_older_node_is_named_and_is_taken_in_once_upgraded(network, team):
    ana, bob, cy = team
    old = Agent(network.add("attic", ana.device), "olga")
    network.settle()
    gather(network, cy, old, space="lab")
    move(bob)
    network.settle(6)
    for device in (ana.device, bob.device, cy.device):
        with device.spool.write() as tx:
            tx.execute("UPDATE peers SET features = '' WHERE name = 'attic'")
    for attempt in (
        lambda: move(cy, "desk", "lab"),
        lambda: move(bob, "attic"),
        lambda: ana.spaces.invite("build", "olga"),
    ):
        with refused("unsupported", "Upgrade attic"):
            attempt()
    old.device.stop()
    old.device.start()
    network.settle()
    ana.spaces.invite("build", "olga")
    network.settle()
    old.spaces.join("build")
    network.settle()
    assert agreed(*team, old) == "desk"


@pytest.mark.parametrize("seed", first_and_long(range(4)))
def test_moves_takeovers_and_partitions_in_any_order_end_with_one_home_and_every_seat(network, seed):
    chance = random.Random(seed)
    agents = [Agent(device, f"a{n}") for n, device in enumerate(network.mesh("n0", "n1", "n2", "n3"))]
    network.settle(2)
    gather(network, *agents)
    seats, doomed_at = {agent: [] for agent in agents}, chance.randrange(4, 12)
    for step in range(24):
        if step == doomed_at:
            lost = chance.choice([a for a in agents if a.device.name == home(agents[1])])
            agents.remove(lost)
            lost.device.stop()
            for agent in agents:
                admin.revoke(agent.device.spool, lost.device.name)
        agent = chance.choice(agents)
        if chance.random() < 0.4:
            move(agent, chance.choice([None, chance.choice(agents).device.name]))
        with suppress(AgentCommError):
            agent.spaces.seat("build", f"seat{step}")
            seats[agent].append(f"seat{step}")
        if chance.random() < 0.4:
            side = chance.sample(agents, chance.randrange(3))
            network.partition([a.device for a in side], [a.device for a in agents if a not in side])
        network.settle(chance.randrange(1, 3), seconds=21)
    network.heal()
    network.settle(6, seconds=61)
    move(agents[0])
    network.settle(8, seconds=61)
    agreed(*agents)
    held = {address: sorted(member["seats"]) for address, member in agents[0].members().items()}
    assert held == {agent.address: sorted(seats[agent]) for agent in agents}
