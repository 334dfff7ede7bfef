"""`peers replace`: the mail and the places of a gone node's agents."""

import pytest

from agent_comm.node import release
from agent_comm.node.mail import dead_letters, questions, status
from agent_comm.node.mesh import admin, cards
from agent_comm.node.team import moves, successors
from support import refused
from support.persons import Person
from support.teams import Agent, gather, restricted_guest, set_rule, trio


def replace(agent, old="desk", new="desk", **options):
    return successors.replace_node(agent.device.spool, old, new, **options)


def renew(network, lost, inviter):
    """Revokes an agent's device, and returns the agent of that name on a new device of that name."""
    lost.device.stop()
    admin.revoke(inviter.device.spool, lost.device.name)
    device = network.add("fresh")
    network.join(device, inviter.device, name=lost.device.name)
    device.name = lost.device.name
    agent = Agent(device, lost.name)
    network.settle()
    return agent


def reasons(result):
    return {entry["message_id"]: entry["reason"] for entry in result["not_sent"]}


def test_open_mail_goes_on_to_the_successor_once_and_its_status_follows(network):
    ana, bob, _ = trio(network)
    done = ana.send("bob", "done")
    network.settle(2)
    bob.mail()
    arrived = ana.send("bob", "arrived")
    network.settle(2)
    bob.device.stop()
    waiting = ana.send("bob", "waiting", subject="Hi", priority="high")
    with refused("invalid_input", "agent-comm peers revoke desk"):
        replace(ana, new="pi")
    bob = renew(network, bob, ana)
    assert "agent-comm peers replace desk NODE" in ana.mail()[0].body
    sent = replace(ana)["sent"]
    assert [(m["message_id"], m["to"], m["status"], m["had_arrived"]) for m in sent] == [
        (arrived, "bob@desk", "outbound", True),
        (waiting, "bob@desk", "outbound", False),
    ]
    assert set(replace(ana)["counts"].values()) == {0}
    network.settle()
    assert ana.device.status(waiting) == "queued"
    assert [(m.id, m.from_agent, m.subject) for m in bob.mail()] == [
        (waiting, "ana@laptop", "Hi"),
        (arrived, "ana@laptop", None),
    ]
    network.settle()
    assert {ana.device.status(id) for id in (done, arrived, waiting)} == {"acked"}
    assert dead_letters.failed(ana.device.spool)["count"] == 0


def test_what_cannot_go_on_is_listed_with_its_reason_and_a_repeat_sends_what_then_can(network):
    ana, bob, cy = trio(network)
    Agent(bob.device, "dee"), Agent(cy.device, "bob")
    network.settle(2)
    bob.device.stop()
    stale, homeless, both = ana.send("bob@desk", ttl_hours=1), ana.send("dee"), ana.send("*")
    network.clock.advance(7200)
    admin.revoke(ana.device.spool, "desk")
    network.settle()
    first = replace(ana, new="pi")
    assert (first["sent"], first["counts"]["not_sent"]) == ([], 4)
    assert "--expired" in reasons(first)[stale] and "No agent dee is known on pi" in reasons(first)[homeless]
    assert ana.device.status(stale) == "unconfirmed"
    dee = Agent(cy.device, "dee")
    network.settle()
    second = replace(ana, new="pi", expired=True)
    assert reasons(second) == {both: "It was sent to bob@pi too."}
    network.settle()
    assert ({m.id for m in dee.mail()}, ana.device.status(stale)) == ({homeless, both}, "queued")


def test_this_node_can_be_the_successor_under_its_access_rules(network):
    ana, bob, _ = trio(network)
    eve = Agent(ana.device, "eve")
    bob.device.stop()
    welcome, unwelcome = ana.send("bob"), eve.send("bob")
    admin.revoke(ana.device.spool, "desk")
    bob = Agent(ana.device, "bob")
    set_rule(bob, "deny", eve)
    assert "access rules" in reasons(replace(ana, new="laptop"))[unwelcome]
    assert [m.id for m in bob.mail()] == [welcome]
    (delivery,) = status.message_status(ana.device.spool, welcome)["deliveries"]
    assert (delivery["recipient_agent_id"], delivery["status"], delivery["last_error"]) == ("bob", "acked", None)


def test_a_hidden_senders_mail_is_not_sent_on_to_a_restricted_guest(network):
    ana, bob, cy = trio(network)
    restricted_guest(network, "rented", cy)
    bob.device.stop()
    id = ana.send("gus@desk")
    admin.revoke(ana.device.spool, "desk")
    assert "ana@laptop is not shared" in reasons(replace(ana, new="rented"))[id]


def test_the_successor_gets_the_membership_seats_and_posts_and_is_offered_the_work(network):
    ana, bob, cy = trio(network)
    gather(network, ana, bob, cy)
    id = ana.handoffs.offer("bob", "Fix the parser", deliverable="A patch")
    network.settle(2)
    bob.spaces.seat("build", "builder")
    bob.spaces.seat("build", "reviewer")
    bob.handoffs.accept(id)
    network.settle(2)
    bob.device.stop()
    post = cy.send("#build", "missed")
    bob = renew(network, bob, ana)
    cy.spaces.seat("build", "reviewer")
    first = replace(cy)
    assert first["replaced"][0]["pending"] and "not a member of #build" in reasons(first)[post]
    assert replace(cy)["replaced"] == []
    network.settle()
    assert [m["message_id"] for m in replace(cy)["sent"]] == [post]
    assert [entry.get("handoff_id") for entry in replace(ana)["replaced"]] == [id]
    network.settle()
    assert bob.members()["bob@desk"]["seats"] == ["builder"]
    mail = bob.mail()
    assert [m.body for m in mail if not m.notice] == ["missed"]
    assert ["Accept or decline it" in m.body for m in mail if m.notice] == [False, True]
    bob.handoffs.accept(id)
    network.settle()
    assert ana.handoffs.show(id)["owner"] == "bob@desk"


def test_the_successor_of_a_lost_home_owns_its_space_and_approves_its_work(network):
    ana, bob, _ = trio(network)
    gather(network, ana, bob)
    id = ana.handoffs.offer("bob", "Fix the parser", deliverable="A patch")
    network.settle(2)
    bob.handoffs.accept(id)
    network.settle(2)
    ana.device.stop()
    bob.handoffs.submit(id, proof="12 passed")
    ana = renew(network, ana, bob)
    left = replace(bob, "laptop", "laptop")["not_replaced"]
    assert ["agent-comm space move" in left[0]["reason"], f"handoff move {id}" in left[1]["reason"]] == [True, True]
    moves.move_space(bob.device.spool, "build", to="laptop")
    moves.move_handoff(bob.device.spool, id, to="laptop")
    assert replace(bob, "laptop", "laptop")["counts"]["replaced"] == 2
    network.settle(8)
    assert {address: m["role"] for address, m in ana.members().items()} == {"bob@desk": "member", "ana@laptop": "owner"}
    shown = ana.handoffs.show(id)
    assert (shown["home"], shown["creator"], shown["proof"]) == ("laptop", "ana", "12 passed")
    assert ana.handoffs.approve(id)["state"] == "closed"


def test_a_space_whose_members_were_all_on_the_old_device_comes_back_but_not_one_that_the_rest_left(network):
    ana, bob, _ = trio(network)
    gather(network, ana, bob, space="lab")
    gather(network, ana, Agent(ana.device, "dee"))
    for space in ("build", "lab"):
        moves.move_space(ana.device.spool, space, to="desk")
    network.settle(6)
    admin.revoke(bob.device.spool, "laptop")
    bob.spaces.leave("lab")
    dee = Agent(bob.device, "dee")
    assert [entry["space"] for entry in replace(bob, "laptop", "desk")["replaced"]] == ["#build"]
    assert {address: m["role"] for address, m in dee.members().items()} == {"dee@desk": "owner"}
    Agent(bob.device, "ana")
    assert [entry["space"] for entry in replace(bob, "laptop", "desk")["replaced"]] == ["#build"]
    assert [m["role"] for m in dee.members().values()] == ["member", "owner"]


def test_a_device_that_left_and_joined_again_gets_no_message_twice(network):
    ana, bob, _ = trio(network)
    id = ana.send("bob")
    network.settle(2)
    bob.device.stop()
    admin.revoke(ana.device.spool, "desk")
    admin.replace_identity(bob.device.spool)
    bob.device.start()
    network.join(bob.device, ana.device)
    network.settle()
    replace(ana)
    network.settle()
    assert [m.id for m in bob.mail() if not m.notice] == [id]
    network.settle()
    assert ana.device.status(id) == "acked"


@pytest.mark.parametrize(
    ("old", "new", "code"),
    [("attic", "pi", "unknown_node"), ("desk", "desk", "unknown_node"), ("", "pi", "unknown_node")],
)
def test_an_unknown_node_is_refused(network, old, new, code):
    ana, _, _ = trio(network)
    admin.revoke(ana.device.spool, "desk")
    with refused(code):
        replace(ana, old, new)


def test_a_persons_mail_goes_on_to_a_person_and_never_to_an_agent_of_that_name(network):
    laptop, desk, pi, attic = network.mesh("laptop", "desk", "pi", "attic")
    ana, _, _ = Agent(laptop, "ana"), Person(desk), Agent(pi, "ada")
    network.settle()
    desk.stop()
    id = ana.send("human", choices=["Yes", "No"])
    admin.revoke(laptop.spool, "desk")
    for node in ("pi", "attic"):
        assert "person add" in reasons(replace(ana, new=node))[id]
    ada = Person(attic)
    network.settle()
    replace(ana, new="attic")
    network.settle()
    ada.answer(id, "yes")
    network.settle()
    assert ana.posts() == ["Yes"]


def test_a_question_goes_on_neither_once_it_is_closed_nor_to_a_node_that_would_drop_its_choices(network, monkeypatch):
    ana, bob, _ = trio(network)
    bob.device.stop()
    withdrawn, still_open = (ana.send(bob.address, choices=["Yes", "No"]) for _ in range(2))
    questions.withdraw(ana.device.spool, "ana", withdrawn, "Not needed.")
    monkeypatch.setattr(cards, "FEATURES", tuple(f for f in release.FEATURES if f != release.PERSON))
    renew(network, bob, ana)
    why = reasons(replace(ana))
    assert "closed" in why[withdrawn] and "takes no choices" in why[still_open]
