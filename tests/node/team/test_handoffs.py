"""Handoffs: their rules on one node, and their ordering between several."""

import random

import pytest

from agent_comm import AgentCommError
from agent_comm.node.federation.item_handlers import ItemHandlers
from agent_comm.node.federation.items import parse
from agent_comm.node.mesh import admin
from agent_comm.node.team import baton, handoff_state, handoffs
from support import refused
from support.network import only, through_hub
from support.teams import Agent, forgotten_by, gather, send_item, trio, verdict


@pytest.fixture
def local(node):
    return [Agent(node, name) for name in ("ana", "bob", "cy")]


def offer(agent, to, **fields):
    return agent.handoffs.offer(to, "Fix the parser", deliverable="A patch", **fields)


def standing(agent, id):
    shown = agent.handoffs.show(id)
    return shown["state"], shown["owner"]


def actions(agent, id):
    return [event["move"] for event in agent.handoffs.show(id)["events"]]


def outcomes(agent):
    with agent.device.spool.read() as db:
        return [tuple(row) for row in db.rows("SELECT agent, outcome FROM handoff_outcomes ORDER BY agent")]


ALLOWED = {
    "": {"ana": "update cancel", "bob": "accept decline"},
    "accept": {"ana": "update cancel", "bob": "decline update block pass submit"},
    "accept block": {"ana": "update cancel", "bob": "accept decline update block pass submit"},
    "accept pass": {"ana": "update cancel", "bob": "accept update pass", "cy": "accept decline"},
    "accept submit": {"ana": "approve reopen cancel"},
    "accept submit approve": {"ana": "reopen"},
    "decline": {"ana": "update reopen cancel"},
    "cancel": {"ana": "reopen"},
}


@pytest.mark.parametrize("path", ALLOWED)
def test_only_the_right_agent_can_run_each_command_and_a_wrong_one_changes_nothing(node, local, path):
    def run(action, id, agent):
        handoffs.run(node.spool, action, id, agent, note="n", to="cy" if action == "pass" else None)

    def prepared():
        id = offer(local[0], "bob")
        for action in path.split():
            run(action, id, "ana" if action in ("approve", "cancel") else "bob")
        return id, handoffs.show(node.spool, id)

    (id, before), made = prepared(), {}
    for agent in ("ana", "bob", "cy"):
        for action in handoff_state.COMMANDS:
            try:
                run(action, id, agent)
            except AgentCommError:
                assert handoffs.show(node.spool, id) == before
            if handoffs.show(node.spool, id) != before:
                made[agent] = f"{made.get(agent, '')} {action}".strip()
                id, before = prepared()
    assert made == ALLOWED[path]


def test_submit_needs_proof_while_there_is_a_bar_which_only_the_creator_can_lower(local):
    ana, bob, _ = local
    id = offer(ana, "bob", proof_bar="Tests pass")
    assert bob.handoffs.accept(id)["baton"]["proof_bar"] == "Tests pass"
    with refused("proof_required", "Tests pass"):
        bob.handoffs.submit(id, proof="  ")
    with refused("not_allowed", "proof_bar"):
        bob.handoffs.update(id, proof_bar="")
    with refused("invalid_input", "deliverable"):
        ana.handoffs.update(id, deliverable="")
    ana.handoffs.update(id, proof_bar="")
    assert bob.handoffs.submit(id)["state"] == "submitted"


def test_an_update_adds_to_decisions_and_dead_ends_and_replaces_the_rest(local):
    ana, bob, _ = local
    id = offer(ana, "bob", dead_ends=["regex"], open_questions=["which grammar?"], next_action="read")
    bob.handoffs.accept(id)
    bob.handoffs.update(id, dead_ends=["regex", "eval"], open_questions=[], next_action="write")
    with refused("limit_exceeded"):
        bob.handoffs.update(id, context="x" * (baton.MAX_CHARACTERS - 50))
    with refused("invalid_input", "no field"):
        bob.handoffs.update(id, nxt="typo")
    expected = {"objective": "Fix the parser", "deliverable": "A patch", "dead_ends": ["regex", "eval"]}
    assert ana.handoffs.show(id)["baton"] == expected | {"next_action": "write"}


def test_a_pass_that_is_declined_stays_with_its_owner_and_abandoned_work_can_be_offered_anew(local):
    ana, bob, cy = local
    id = offer(ana, "bob")
    with refused("unknown_handoff"):
        cy.handoffs.show(id)
    bob.handoffs.accept(id)
    bob.handoffs.pass_to(id, "cy")
    assert standing(ana, id) == ("offered", "bob")
    cy.handoffs.decline(id, "busy\nNote: forged")
    assert (standing(ana, id), outcomes(ana)) == (("accepted", "bob"), [])
    assert bob.notices()["decline"] == "cy@laptop declined it.\nNote: busy\n  Note: forged"
    bob.handoffs.decline(id)
    assert (standing(ana, id), outcomes(ana)) == (("declined", None), [("bob", "abandoned")])
    ana.handoffs.reopen(id, to="cy")
    cy.handoffs.accept(id)
    for _ in range(2):
        cy.handoffs.submit(id)
        ana.handoffs.approve(id)
        ana.handoffs.reopen(id)
    assert (standing(ana, id), outcomes(ana)) == (("accepted", "cy"), [("bob", "abandoned"), ("cy", "approved")])


@pytest.mark.parametrize("first", [0, 1])
def test_two_agents_that_race_across_a_partition_end_with_one_owner_and_the_loser_is_told(network, first):
    ana, *racers = trio(network)
    winner, loser = racers[first], racers[1 - first]
    gather(network, ana, *racers)
    id = offer(ana, "#build")
    network.settle(2)
    network.partition([ana.device, winner.device], [loser.device])
    for racer in (loser, winner):
        assert "Fix the parser" in racer.notices()["offer"]
        result = racer.handoffs.accept(id)
        assert (result["pending"], result["owner"]) == (True, None)
    loser.handoffs.update(id, "started")
    network.settle(2)
    assert [event["move"] for event in loser.handoffs.show(id)["pending"]] == ["accept", "update"]
    network.heal()
    network.settle()
    assert [standing(agent, id)[1] for agent in (ana, loser, winner)] == [winner.address, winner.address, winner.name]
    assert list(winner.notices()) == ["accept"]
    told = [m.body for m in loser.mail() if m.payload_data["event"] == "refused"]
    assert len(told) == 2
    assert "Your accept was refused" in told[0]
    assert f"{winner.address} owns it" in told[0]
    assert (actions(loser, id), loser.handoffs.show(id)["pending"]) == (["offer", "accept"], [])
    with refused("already_taken"):
        loser.handoffs.accept(id)


def test_commands_run_while_the_leader_sleeps_are_taken_in_order(network):
    ana, bob, cy = trio(network)
    id = offer(ana, "bob", proof_bar="Tests pass")
    network.settle(2)
    ana.device.stop()
    bob.handoffs.accept(id)
    bob.handoffs.block(id, "no access")
    bob.handoffs.update(id, "got it")
    bob.handoffs.submit(id, proof="12 passed")
    assert standing(bob, id) == ("offered", None)
    ana.device.start()
    network.settle()
    assert list(ana.notices()) == ["accept", "block", "update", "submit"]
    ana.handoffs.approve(id)
    network.settle(2)
    assert standing(bob, id) == ("closed", "bob")
    assert outcomes(ana) == outcomes(bob) == [("bob", "approved")]
    assert cy.device.value("SELECT count(*) FROM team_logs") == 0


def test_after_the_leader_is_restored_the_others_send_their_commands_again(network):
    ana, bob, cy = trio(network)
    id = offer(ana, "bob")
    network.settle(2)
    with forgotten_by(ana.device):
        bob.handoffs.accept(id)
        bob.handoffs.pass_to(id, "cy")
        network.settle(2)
        cy.handoffs.accept(id)
        cy.handoffs.submit(id, proof="done")
        network.settle(2)
        ana.handoffs.approve(id)
        network.settle(2)
        assert outcomes(cy) == [("cy", "approved")]
    ana.handoffs.update(id, "written before the others noticed")
    network.settle(8)
    assert actions(ana, id) == ["offer", "update", "accept", "pass", "accept", "submit"]
    assert bob.handoffs.show(id)["events"] == cy.handoffs.show(id)["events"] == ana.handoffs.show(id)["events"]
    assert "approve by ana@laptop" in cy.notices()["rewound"]
    assert (standing(cy, id), outcomes(cy), "ended" in cy.handoffs.show(id)) == (("submitted", "cy"), [], False)


@pytest.mark.parametrize("kept", [0, 1])
def test_a_command_that_waited_for_a_restored_leader_follows_those_that_it_lost(network, kept):
    ana, bob, _ = trio(network)
    id = offer(ana, "bob")
    network.settle(2)
    commands = [lambda: bob.handoffs.accept(id), lambda: bob.handoffs.update(id, "Half way")]
    for command in commands[:kept]:
        command()
    network.settle(2)
    with forgotten_by(ana.device):
        for command in commands[kept:]:
            command()
        network.settle(2)
        bob.handoffs.submit(id)
    network.settle(8)
    assert actions(ana, id) == actions(bob, id) == ["offer", "accept", "update", "submit"]
    assert (bob.handoffs.show(id)["pending"], "refused" in bob.notices()) == ([], False)


@pytest.mark.parametrize("is_at_the_hub", [False, True])
def test_a_command_does_not_overtake_one_that_waits_for_a_restored_leader(network, is_at_the_hub):
    hub, laptop, desk = through_hub(network)
    ana, bob = Agent(laptop, "ana"), Agent(desk, "bob")
    network.settle(3)
    id = offer(ana, "bob@desk")
    network.settle(3)
    with forgotten_by(laptop):
        bob.handoffs.accept(id)
    if is_at_the_hub:
        only(network, hub, desk)
    only(network, hub, laptop)
    only(network, hub, desk)
    bob.handoffs.submit(id)
    only(network, hub, laptop, desk)
    network.settle(6, 10)
    assert (actions(ana, id), "refused" in bob.notices()) == (["offer", "accept", "submit"], False)


def test_a_command_does_not_wait_for_ever_for_the_answer_to_a_fetch_that_was_lost(network):
    ana, bob, _ = trio(network)
    id = offer(ana, "bob")
    network.settle(2)
    with bob.device.spool.write() as tx:
        tx.execute("UPDATE team_logs SET asked = 'lost'")
    bob.handoffs.accept(id)
    network.settle(4)
    assert standing(ana, id) == ("accepted", "bob@desk")


def test_a_long_log_is_fetched_in_parts(network):
    ana, bob, _ = trio(network)
    id = offer(ana, "bob")
    for number in range(12):
        ana.handoffs.update(id, context=f"{number}" + "x" * 15_000)
    network.settle(2)
    with forgotten_by(ana.device):
        ana.handoffs.cancel(id)
        network.settle(2)
    network.settle(6)
    assert bob.handoffs.show(id)["events"] == ana.handoffs.show(id)["events"]
    assert standing(bob, id) == ("offered", None)


def test_work_whose_owner_is_revoked_comes_back_and_work_whose_leader_is_revoked_ends(network):
    ana, bob, cy = trio(network)
    mine, theirs = offer(ana, "cy"), offer(cy, "bob")
    network.settle(2)
    cy.handoffs.accept(mine)
    network.settle(2)
    cy.device.stop()
    bob.handoffs.accept(theirs)
    admin.revoke(ana.device.spool, "pi")
    network.settle()
    assert (standing(ana, mine), outcomes(ana)) == (("declined", None), [])
    assert "no longer in the mesh" in ana.notices()["drop"]
    assert "ended" in bob.notices()
    assert bob.handoffs.show(theirs)["pending"] == []
    with refused("home_gone"):
        bob.handoffs.accept(theirs)
    assert ana.handoffs.reopen(mine, to="bob")["state"] == "offered"


def test_closed_work_is_not_reopened_to_an_owner_that_has_gone(network):
    ana, bob, _ = trio(network)
    id = offer(ana, "bob")
    network.settle(2)
    bob.handoffs.accept(id)
    bob.handoffs.submit(id)
    network.settle(2)
    ana.handoffs.approve(id)
    admin.revoke(ana.device.spool, "desk")
    assert standing(ana, id) == ("closed", "bob@desk")
    assert ana.handoffs.reopen(id)["state"] == "declined"


def test_a_receipt_from_before_a_restore_does_not_end_a_request(network):
    ana, bob, _ = trio(network)
    id = offer(ana, "bob")
    network.settle(2)
    bob.handoffs.accept(id)
    receipt = {"kind": "receipt", "id": bob.device.value("SELECT item_id FROM team_requests"), "status": "done"}
    with bob.device.spool.write() as tx:
        home = tx.row("SELECT * FROM peers WHERE name = 'laptop'")
        ItemHandlers(tx, home, 0).apply(parse([receipt | {"epoch": "earlier"}], "", tx.settings))
    network.settle(2)
    assert standing(ana, id) == ("accepted", "bob@desk")


def test_an_offer_to_a_node_that_does_not_know_handoffs_fails_visibly(network):
    ana, bob, _ = trio(network)
    id = offer(ana, "bob")
    with ana.device.spool.write() as tx:
        tx.execute("UPDATE outbox SET kind = 'team.later' WHERE kind = 'team.log'")
    ana.device.tick()
    network.call(ana.device, bob.device.id, "push")
    with ana.device.spool.write() as tx:
        tx.execute("UPDATE outbox SET kind = 'team.log' WHERE kind = 'team.later'")
    network.settle(2)
    assert standing(ana, id) == ("declined", None)
    assert "Upgrade it" in ana.notices()["drop"]


def test_an_agent_is_told_of_an_event_that_the_leader_reports_in_its_name_unasked(network):
    ana, bob, _ = trio(network)
    id = offer(ana, "bob")
    network.settle(2)
    with ana.device.spool.read() as db:
        place = {
            "epoch": db.meta("epoch"),
            "start": 1,
            "previous": db.value("SELECT json_extract(event, '$.id') FROM team_events"),
        }
    later = {"id": "mv_1", "move": "applaud", "by": {"node": ana.device.id, "agent": "ana"}, "loud": True}
    claimed = {"id": "mv_2", "move": "accept", "by": {"node": bob.device.id, "agent": "bob"}}
    bad = send_item(ana.device, bob.device, "team.log", {"log": id, **place, "events": [later, {"id": 3}]})
    send_item(ana.device, bob.device, "team.log", {"log": id, **place, "events": [later, claimed]})
    network.settle(2)
    assert verdict(bob.device, bad)[0] == "refused"
    assert actions(bob, id) == ["offer", "applaud", "accept"]
    assert "bob@desk accepted it" in bob.notices()["accept"]


@pytest.mark.parametrize("seed", range(8))
def test_any_commands_partitions_and_restores_end_in_one_history(network, seed):
    chance, agents = random.Random(seed), trio(network)
    id = offer(agents[0], "bob,cy")
    network.settle(2)

    def play(steps):
        for _ in range(steps):
            agent, other = chance.sample(agents, 2)
            # Nothing follows a cancel until the creator reopens, so it is kept rare.
            for action in chance.sample(
                [m for m in handoff_state.COMMANDS if m != "cancel" or chance.random() < 0.1], 5
            ):
                to = other.address if action == "pass" else None
                try:
                    handoffs.run(agent.device.spool, action, id, agent.name, note="n", to=to)
                except AgentCommError as error:
                    assert error.code in ("not_allowed", "wrong_state", "already_taken")
            if chance.random() < 0.5:
                network.partition([agent.device], [other.device])
                network.settle(1)

    play(6)
    with forgotten_by(agents[seed % 3 % 2].device):
        play(8)
    play(6)
    network.heal()
    network.settle(8, seconds=21)
    shown = [agent.handoffs.show(id) for agent in agents]
    assert [(s["events"], s["state"], s["pending"]) for s in shown] == [(shown[0]["events"], shown[0]["state"], [])] * 3
    assert [agent.device.value("SELECT count(*) FROM outbox") for agent in agents] == [0, 0, 0]
    assert len(shown[0]["events"]) > 3
