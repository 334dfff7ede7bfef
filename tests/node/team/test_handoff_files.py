import pytest

from agent_comm.node import release
from agent_comm.node.agents.directory import AgentRef
from agent_comm.node.attachments.finding import Upload
from agent_comm.node.mail import retention, send
from agent_comm.node.mail.messages import Draft
from agent_comm.node.mesh import cards, events
from agent_comm.node.settings import DAY
from agent_comm.node.team import brief, handoff_files, handoffs, moves
from agent_comm.node.team.events import Event
from agent_comm.node.team.transfer import LOG
from support import refused, wait_until
from support.files import contents, kept
from support.network import only
from support.teams import Agent, set_rule, trio

SPEC, PATCH = [Upload("spec.md", b"spec")], [Upload("fix.diff", b"+1")]


@pytest.fixture
def local(node):
    return [Agent(node, name) for name in ("ana", "bob", "cy")]


def offer(agent, to, **options):
    return agent.handoffs.offer(to, "Fix the parser", deliverable="A patch", attachments=SPEC, **options)


def files(agent, id):
    """Each event's files as an agent sees them: their contents, or why it has none."""
    found = agent.handoffs.show(id)["files"]
    return [contents(entry["attachments"]) if entry["status"] == "here" else entry["status"] for entry in found]


def test_the_candidate_and_the_reviewer_find_the_files_in_the_notice_the_mail_and_the_handoff(local):
    ana, bob, _ = local
    id = offer(ana, "bob")
    notice, mail = bob.mail()
    assert f"Files: They are in the message {mail.id}." in notice.body
    assert (mail.conversation_id, mail.message_type, contents(mail.attachments)) == (id, "offer", {"spec.md": "spec"})
    assert bob.handoffs.accept(id)["files"][0]["message_id"] == mail.id
    bob.handoffs.submit(id, attachments=PATCH)
    *_, notice, mail = ana.mail()
    assert mail.id in notice.body and contents(mail.attachments) == {"fix.diff": "+1"}
    ana.handoffs.reopen(id, attachments=[Upload("review.md", b"no")])
    assert files(ana, id) == files(bob, id) == [{"spec.md": "spec"}, {"fix.diff": "+1"}, {"review.md": "no"}]
    assert brief.facts(ana.device.spool, "ana")["questions"]["count"] == 0


@pytest.mark.parametrize("to", ["bob,cy", "#lab"])
def test_several_candidates_share_one_copy(local, to):
    ana, bob, cy = local
    ana.spaces.create("lab", open=True)
    for agent in (bob, cy):
        agent.spaces.join("lab")
    id = offer(ana, to)
    assert files(bob, id) == files(cy, id) == [{"spec.md": "spec"}]
    assert [m.to_agent for agent in local for m in agent.mail() if m.attachments] == ["bob", "cy"]
    assert kept(ana.device.spool)[1] == 1


def test_the_agent_that_a_capability_picks_gets_both_the_offer_and_the_files(local, node):
    ana, *others = local
    for agent in others:
        node.client(agent.name, capabilities=["fix"])
    for _ in range(8):
        offer(ana, "cap:fix")
        assert sorted(len(agent.mail()) for agent in others) == [0, 2]


def test_files_do_not_follow_a_pass_and_its_sender_is_told(local):
    ana, bob, cy = local
    id = offer(ana, "bob")
    path = bob.handoffs.accept(id)["files"][0]["attachments"][0]["path"]
    assert "do not follow" in bob.handoffs.pass_to(id, "cy")["warning"]
    assert files(cy, id) == ["not_sent"]
    bob.handoffs.pass_to(id, "cy", attachments=[path])
    assert files(cy, id) == ["not_sent", {"spec.md": "spec"}]
    assert "Files:" not in ana.notices()["pass"]


def test_a_command_and_its_files_are_stored_together_or_not_at_all(local):
    ana, bob, _ = local
    spool, id = ana.device.spool, ana.handoffs.offer("bob", "Fix it", deliverable="A patch")
    bob.handoffs.accept(id)
    before = kept(spool)
    with refused("not_allowed"):
        ana.handoffs.submit(id, attachments=PATCH)
    with refused("invalid_input", "Cannot attach"):
        bob.handoffs.submit(id, attachments=["missing"])
    with refused("invalid_input", "Files go with"), handoff_files.staged(spool, PATCH) as staged:
        handoffs.run(spool, "update", id, "bob", note="x", files=staged)
    assert (kept(spool), ana.handoffs.show(id)["state"]) == (before, "accepted")


def test_a_candidate_that_refuses_the_offer_gets_no_files(local):
    ana, bob, cy = local
    set_rule(cy, "deny", ana)
    id = offer(ana, "bob,cy")
    assert (files(bob, id), cy.mail()) == ([{"spec.md": "spec"}], [])


def test_a_creator_with_allow_rules_takes_files_from_those_it_offered_the_work_to_and_no_others(local):
    ana, bob, cy = local
    set_rule(ana, "allow", "guests")
    id = offer(ana, "bob")
    bob.handoffs.accept(id)
    bob.handoffs.submit(id, attachments=PATCH)
    cy.send("ana", conversation_id=id)
    bob.send("ana")
    assert [contents(message.attachments) for message in ana.mail() if not message.notice] == [{"fix.diff": "+1"}]
    ana.handoffs.reopen(id)
    set_rule(ana, "deny", bob)
    bob.handoffs.submit(id, attachments=PATCH)
    assert files(ana, id)[-1] == "not_sent"


def test_files_outlast_ordinary_mail_and_are_then_shown_as_removed(network):
    device = network.add("laptop")
    ana, bob = Agent(device, "ana"), Agent(device, "bob")
    id = offer(ana, "bob")
    bob.mail()
    for days, shown in ((29, {"spec.md": "spec"}), (2, "removed")):
        network.clock.advance(days * DAY)
        retention.cleanup(device.spool)
        assert files(bob, id) == [shown]


def test_an_offer_to_a_node_that_takes_no_files_is_refused_whole(network, monkeypatch):
    (laptop,) = network.mesh("laptop")
    with monkeypatch.context() as older:
        older.setattr(cards, "FEATURES", tuple(name for name in release.FEATURES if name != release.TRANSFERS))
        desk = network.add("desk", laptop)
        ana, _, _ = Agent(laptop, "ana"), Agent(laptop, "cy"), Agent(desk, "bob")
        network.settle()
        with refused("unsupported", "desk", "Upgrade"):
            offer(ana, "cy,bob@desk")
    assert (ana.handoffs.list(), kept(laptop.spool)) == ([], (0, 0))


def test_other_mail_under_an_events_id_is_not_taken_for_its_files(network):
    ana, bob, _ = trio(network)
    id = offer(ana, "bob@desk")
    taken = ana.handoffs.show(id)["files"][0]["message_id"]
    send.send(bob.device.spool, "eve", Draft("bob", "x", id=taken, conversation_id=id, attachments=PATCH))
    network.settle()
    assert files(bob, id) == ["on_the_way"]


def test_a_candidate_elsewhere_is_told_while_the_files_are_on_their_way(network, monkeypatch):
    ana, bob, cy = trio(network)
    id = offer(ana, "bob@desk,cy@pi")
    with monkeypatch.context() as slow:
        slow.setattr(network, "move_blocks", lambda device, peer: None)
        network.settle()
    (notice,) = bob.mail()
    assert "on their way" in notice.body and files(bob, id) == ["on_the_way"]
    network.settle()
    assert bob.mail()[0].id in notice.body
    assert files(bob, id) == files(cy, id) == [{"spec.md": "spec"}]


def test_a_submission_reaches_a_creator_with_allow_rules_after_the_handoff_has_moved(network):
    ana, bob, cy = trio(network)
    set_rule(ana, "allow", "guests")
    id = offer(ana, "bob@desk,cy@pi")
    moves.move_handoff(ana.device.spool, id, None, "pi")
    network.settle(8)
    bob.handoffs.accept(id)
    assert bob.handoffs.submit(id, attachments=PATCH)["pending"]
    network.settle(8)
    assert files(ana, id) == files(bob, id) == [{"spec.md": "spec"}, {"fix.diff": "+1"}]
    assert (cy.handoffs.show(id)["home"], files(cy, id)[1]) == ("pi", "not_sent")


@pytest.mark.long
def test_files_cross_real_relays_with_an_offer_and_a_submission(pair):
    laptop, desk = pair
    ana, bob, cy = Agent(laptop, "ana"), Agent(desk, "bob"), Agent(desk, "cy")
    set_rule(ana, "allow", "guests")
    wait_until(lambda: laptop.agent("cy@desk") and laptop.agent("bob@desk"))
    id = offer(ana, "bob,cy")
    wait_until(lambda: bob.handoffs.list() and files(bob, id) == files(cy, id) == [{"spec.md": "spec"}])
    notice, mail = sorted(bob.mail(), key=lambda message: not message.notice)
    assert mail.id in notice.body
    bob.handoffs.accept(id)
    bob.handoffs.submit(id, attachments=PATCH)
    assert files(bob, id)[1] == {"fix.diff": "+1"}
    wait_until(lambda: files(ana, id) == [{"spec.md": "spec"}, {"fix.diff": "+1"}])


def test_a_faulty_member_cannot_pass_an_allow_rule_with_an_offer_that_it_has_made_up(network):
    ana, bob, _ = trio(network)
    set_rule(ana, "allow", "guests")
    laptop, desk, id = ana.device, bob.device, "ho_0123456789abcdef"
    baton = {"objective": "x", "deliverable": "y"}
    offer = Event("offer", AgentRef(laptop.id, "ana"), (AgentRef(desk.id, "bob"),), baton=baton)
    with desk.spool.write() as tx:
        part = {"log": id, "type": "handoff", "term": 1, "epoch": tx.meta("epoch"), "events": [offer.to_json()]}
        part["events"].append(Event("accept", AgentRef(desk.id, "bob")).to_json())
        events.post(tx, laptop.id, LOG, part, stream=id)
    network.settle()
    assert ana.handoffs.show(id)["owner"] == "bob@desk"
    sent = desk.send("bob", "ana@laptop", conversation_id=id)
    network.settle()
    assert desk.status(sent) == "failed"


def test_a_handoff_that_has_ended_opens_its_creators_inbox_to_nobody_that_it_did_not_name(network):
    ana, bob, cy = trio(network)
    set_rule(ana, "allow", "guests")
    id = ana.handoffs.offer("bob@desk", "Fix it", deliverable="A patch")
    network.settle()
    bob.handoffs.accept(id)
    bob.handoffs.pass_to(id, "cy@pi")
    network.settle()
    ana.handoffs.cancel(id)
    network.settle()
    sent = cy.device.send("cy", "ana@laptop", conversation_id=id)
    network.settle()
    assert cy.device.status(sent) == "failed"


def test_a_submissions_files_wait_for_the_pass_that_lets_them_in(network):
    ana, bob, cy = trio(network)
    dan = Agent(bob.device, "dan")
    set_rule(ana, "allow", "guests")
    id = ana.handoffs.offer("bob@desk,cy@pi", "Fix it", deliverable="A patch")
    moves.move_handoff(ana.device.spool, id, None, "pi")
    network.settle(8)
    only(network, bob.device, cy.device)
    bob.handoffs.accept(id)
    bob.handoffs.pass_to(id, "dan")
    network.settle()
    dan.handoffs.accept(id)
    dan.handoffs.submit(id, attachments=PATCH)
    network.settle()
    only(network, ana.device, bob.device)
    only(network, *network.devices)
    network.settle(10, 30)
    assert [entry["status"] for entry in ana.handoffs.show(id)["files"]] == ["here"]
