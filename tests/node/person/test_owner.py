import pytest

from agent_comm.node.agents import registry
from agent_comm.node.mail import inbox, send, status
from agent_comm.node.mail.messages import Draft
from agent_comm.node.person import admin, owner
from agent_comm.node.team import handoffs
from support import refused


@pytest.mark.parametrize("typed", ["operator", " Bob ", "@bob", "bob@laptop"])
def test_a_known_sender_passes_however_it_is_typed(node, typed):
    registry.register(node.spool, "bob")
    owner.check_sender(node.spool, typed)
    with refused("unknown_sender", "Did you mean bob"):
        owner.check_sender(node.spool, "bbo@laptop")
    with refused("invalid_name", "not on this node"):
        owner.check_sender(node.spool, "bob@desk")


def test_marking_read_leaves_leased_mail_and_a_persons_open_question(spool):
    admin.add(spool, "ada")
    registry.register(spool, "bob")
    drafts = [
        Draft("bob", "held"),
        Draft("bob", "waiting"),
        Draft("ada", "Go?", choices=["a", "b"]),
        Draft("ada", "hi"),
    ]
    ids = [sent.id for sent in send.send_many(spool, "ana", drafts)]
    inbox.poll(spool, "bob", 1)
    assert [owner.mark_read(spool, draft.to, id) for draft, id in zip(drafts, ids, strict=True)] == [0, 1, 0, 1]
    assert [status.message_status(spool, id)["status"] for id in ids] == ["leased", "acked", "queued", "acked"]


def test_without_a_person_only_the_creators_node_moves_a_handoff(network):
    laptop, desk = network.mesh("laptop", "desk")
    id = handoffs.offer(laptop.spool, "ana", "bob@desk", {"objective": "Port", "deliverable": "It"})["handoff_id"]
    network.settle()
    assert [owner.moves(device.spool, None, id) for device in (laptop, desk)] == [["cancel"], []]
    with refused("not_allowed", "person add"):
        owner.move_as_creator(desk.spool, "cancel", id, None, None)
    assert owner.move_as_creator(laptop.spool, "cancel", id, "Not needed", None)["state"] == "cancelled"
