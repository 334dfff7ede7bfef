"""Tiers: how they are earned and lost, and what each allows."""

import pytest

from agent_comm.node.agents import registry
from agent_comm.node.mail import dead_letters, signal_admin, signals, status, trust_admin, trust_report
from agent_comm.node.team import presence
from agent_comm.node.wake import policy
from agent_comm.team import Handoffs, Spaces
from support import refused


@pytest.fixture
def mesh(network):
    """ana and cy on laptop, bob on desk, and gus and hal on a guest's node."""
    laptop, desk = network.mesh("laptop", "desk")
    rented = network.add("rented", laptop, guest=True)
    for device, agent in ((laptop, "ana"), (laptop, "cy"), (desk, "bob"), (rented, "gus"), (rented, "hal")):
        device.register(agent)
    network.settle()
    return laptop, desk, rented


def tier(device, address):
    return trust_report.show(device.spool, address)["tier"]


def drain(device, agent):
    device.ack(agent, *(message.id for message in device.poll(agent)))


def wakers(device, agent):
    with device.spool.read() as db:
        body = "SELECT body FROM deliveries d JOIN messages ON seq = message WHERE d.id = ?"
        return sorted(db.value(body, id) for id in policy.waking_mail(db, agent))


def job(network, creator, owner, ending="approve"):
    """Each is a device and an agent. The owner does the work, or abandons it."""
    offering, working = (Handoffs(device.spool, agent) for device, agent in (creator, owner))
    id = offering.offer(f"{owner[1]}@{owner[0].name}", "work", deliverable="result")
    network.settle(2)
    working.accept(id)
    working.submit(id) if ending == "approve" else working.decline(id)
    network.settle(2)
    if ending == "approve":
        offering.approve(id)
    network.settle(2)
    return id


def test_each_kind_of_agent_starts_at_its_tier_on_every_node(network, mesh):
    laptop, desk, _ = mesh
    signal_admin.add(laptop.spool, "ci", "ana")
    network.settle()
    for device in (laptop, desk):
        assert [tier(device, address) for address in ("gus@rented", "ci@laptop", "ana@laptop", "bob@desk")] == [
            1,
            2,
            3,
            3,
        ]


def test_a_guest_agent_earns_tier_2_by_its_behaviour_and_loses_it_by_flooding(network, mesh):
    laptop, desk, rented = mesh
    for _ in range(10):
        assert tier(laptop, "gus@rented") == 1
        rented.send("gus", "ana@laptop")
        network.settle(1)
        drain(laptop, "ana")
    assert (tier(laptop, "gus@rented"), tier(desk, "gus@rented"), tier(laptop, "hal@rented")) == (2, 1, 1)

    flood = [rented.send("gus", "ana@laptop") for _ in range(300)]
    network.settle()
    assert [rented.status(id) for id in flood] == ["queued"] * 290 + ["failed"] * 10
    assert "300 messages an hour" in status.message_status(rented.spool, flood[290])["deliveries"][0]["last_error"]
    assert sorted(notice.reply_to for notice in rented.poll("gus")) == sorted(flood[290:])
    drain(laptop, "ana")
    shown = trust_report.show(laptop.spool, "gus@rented")
    assert (shown["tier"], shown["evidence"]) == (1, {"acked": 10, "approved": 0, "abandoned": 0, "flooded": 1})
    assert "-10 for hours with a broken rate limit in the last 7 days: 1" in shown["reasons"]

    network.clock.advance(3600)
    dead_letters.retry(rented.spool, flood[-1])
    network.settle()
    assert (rented.status(flood[-1]), tier(laptop, "gus@rented")) == ("queued", 1)
    network.clock.advance(7 * 86400)
    assert tier(laptop, "gus@rented") == 2


def test_a_guest_node_cannot_get_round_its_rate_by_making_up_names(network):
    laptop = network.add("laptop", config="[trust]\nguest_per_hour = 2\nknown_per_hour = 3")
    rented = network.add("rented", laptop, guest=True)
    for number in range(10):
        rented.send(f"alias{number}", "ana@laptop")
    network.settle()
    assert len(laptop.poll("ana")) == 6


def test_the_first_answer_to_each_question_counts_against_no_rate(network):
    laptop = network.add("laptop", config="[trust]\nguest_per_hour = 1")
    rented = network.add("rented", laptop, guest=True)
    questions = [laptop.send("ana", "gus@rented") for _ in range(3)]
    network.settle()
    answers = [rented.send("gus", "ana@laptop", reply_to=id) for id in questions + questions]
    network.settle()
    assert [rented.status(id) for id in answers] == ["queued"] * 4 + ["failed"] * 2


def test_urgent_mail_from_a_low_tier_fails_visibly(network, mesh):
    laptop, _, rented = mesh
    urgent, high = (rented.send("gus", "ana@laptop", priority=priority) for priority in ("urgent", "high"))
    network.settle()
    assert [m.id for m in laptop.poll("ana")] == [high]
    assert [(m.reply_to, "may not send urgent" in m.body) for m in rented.poll("gus")] == [(urgent, True)]
    trust_admin.grant(laptop.spool, "cy", "known")
    with refused("not_allowed", "tier 2"):
        laptop.send("cy", "ana", priority="flash")


def test_a_local_flood_is_refused_and_remembered(network):
    laptop = network.add("laptop", config="[trust]\nknown_per_hour = 2")
    laptop.register("ana")
    token = signal_admin.add(laptop.spool, "ci", "ana")["token"]
    ids = [signals.send(laptop.spool, token, {"body": "ping", "key": key}).id for key in "aab"]
    with refused("rate_limited", "2 messages an hour"):
        signals.send(laptop.spool, token, {"body": "ping"})
    assert (len(set(ids)), len(laptop.poll("ana")), tier(laptop, "ci")) == (2, 2, 1)
    assert trust_admin.reset(laptop.spool, "ci")["tier"] == 2


def test_nobody_raises_itself_and_low_tiers_do_not_raise_each_other(network, mesh):
    laptop, _, rented = mesh
    for source in ("ci", "home"):
        signal_admin.add(laptop.spool, source, "ana")
    for _ in range(12):
        for sender, reader in (("ana", "ana"), ("ci", "home"), ("home", "ci")):
            laptop.send(sender, reader)
            drain(laptop, reader)
        rented.send("gus", "ci@laptop")
    network.settle()
    drain(laptop, "ci")
    job(network, (laptop, "ana"), (laptop, "cy"), "abandon")
    own = Handoffs(laptop.spool, "ana")
    id = own.offer("cy", "work", deliverable="result")
    Handoffs(laptop.spool, "cy").accept(id)
    Handoffs(laptop.spool, "cy").pass_to(id, "ana")
    for move in (own.accept, own.submit, own.approve):
        move(id)
    assert [trust_report.show(laptop.spool, a)["points"] for a in ("ana", "ci", "home", "gus@rented")] == [
        50,
        10,
        10,
        0,
    ]


def test_approved_handoffs_raise_a_tier_and_abandoned_ones_lower_it_for_a_month(network, mesh):
    laptop, desk, _ = mesh
    for _ in range(3):
        assert tier(laptop, "bob@desk") == tier(laptop, "cy") == 3
        id = job(network, (laptop, "ana"), (desk, "bob"))
        job(network, (laptop, "ana"), (laptop, "cy"), "abandon")
    assert (tier(laptop, "bob@desk"), tier(laptop, "cy"), tier(desk, "cy@laptop")) == (4, 2, 3)
    with refused("not_allowed", "tier 3", "trust show"):
        Spaces(laptop.spool, "cy").create("mine")

    # Approving the same work again adds nothing.
    Handoffs(laptop.spool, "ana").reopen(id)
    network.settle(2)
    Handoffs(desk.spool, "bob").submit(id)
    network.settle(2)
    Handoffs(laptop.spool, "ana").approve(id)
    assert trust_report.show(laptop.spool, "bob@desk")["evidence"]["approved"] == 3
    network.clock.advance(30 * 86400)
    assert (tier(laptop, "bob@desk"), tier(laptop, "cy")) == (4, 3)


def test_a_guest_that_has_earned_tier_3_may_offer_work_but_its_word_is_no_evidence(network, mesh):
    laptop, _, rented = mesh
    for _ in range(3):
        with refused("not_allowed", "guest node"):
            Handoffs(rented.spool, "gus").offer("cy@laptop", "work", deliverable="result")
        job(network, (laptop, "ana"), (rented, "gus"))
    assert tier(laptop, "gus@rented") == 3
    id = job(network, (rented, "gus"), (laptop, "cy"), "abandon")
    assert Handoffs(laptop.spool, "cy").show(id)["state"] == "declined"
    assert trust_report.show(laptop.spool, "cy")["points"] == 50


def test_tier_1_wakes_nobody_and_only_tier_4_gets_past_an_agents_interruptibility(network, mesh):
    laptop, desk, rented = mesh
    id = Handoffs(laptop.spool, "ana").offer("gus@rented", "work", deliverable="result")
    network.settle(2)
    Handoffs(rented.spool, "gus").accept(id)
    rented.send("gus", "ana@laptop", "guest", priority="high")
    desk.send("bob", "ana@laptop", "normal")
    desk.send("bob", "ana@laptop", "high", priority="high")
    laptop.send("cy", "ana", "trusted", priority="low")
    trust_admin.grant(laptop.spool, "cy", "4")
    network.settle()
    seen = []
    for level in ("always", "high", "never"):
        presence.set_status(laptop.spool, "ana", interruptibility=level)
        seen.append(wakers(laptop, "ana"))
    assert seen == [["high", "normal", "trusted"], ["high", "trusted"], ["trusted"]]
    assert len(laptop.poll("ana")) == 5


def test_a_profile_sets_how_an_agent_is_reached(network, mesh):
    laptop, desk, _ = mesh
    for profile in ("desktop agent", "listener", "bridge", "status-source", "approval_surface"):
        registry.register(desk.spool, profile[:4], [profile[:4]], profile=profile)
    network.settle()
    everyone = status.message_status(laptop.spool, laptop.send("ana", "*", "all"))["deliveries"]
    assert [d["recipient_agent_id"] for d in everyone] == ["cy", "bob@desk", "brid@desk", "desk@desk", "list@desk"]
    with refused("unknown_agent"):
        laptop.send("ana", "cap:stat")
    for agent in ("desk", "list", "brid", "appr"):
        for kind in ("inform", "request"):
            laptop.send("ana", f"{agent}@desk", kind, message_type=kind)
    network.settle()
    assert [wakers(desk, agent) for agent in ("desk", "list", "brid", "appr")] == [
        ["all", "inform", "request"],
        [],
        [],
        ["request"],
    ]


def test_a_person_grants_tier_5_on_the_command_line_and_show_explains(node):
    node.json("register", "bob")
    assert node.cli("trust", "show", "bob").out.splitlines()[:2] == [
        "bob@laptop: tier 3 (member)",
        "  +50 as an agent on a member node",
    ]
    assert node.json("trust", "grant", "bob", "Operator")["tier"] == node.client("ana").trust("bob")["tier"] == 5
    assert "5 operator  granted" in node.cli("trust", "list").out
    assert "operator" in node.cli("trust", "grant", "bob", "6").err
    assert node.json("trust", "reset", "bob")["tier"] == 3
