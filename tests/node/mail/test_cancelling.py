import pytest

from agent_comm.node.attachments.finding import Upload
from agent_comm.node.mail import conversations, dead_letters, inbox, request_reply, status
from agent_comm.node.mesh import identity
from support import refused
from support.network import only, through_hub


@pytest.fixture(params=["here", "on another node"])
def ends(network, request):
    """The sender's node and the recipient's."""
    devices = network.mesh("laptop", "desk") if request.param != "here" else [network.add("desk")] * 2
    devices[1].register("bob")
    network.settle(2)
    return devices


def test_unread_mail_is_cancelled_and_leaves_no_trace_for_its_recipient(network, ends):
    laptop, desk = ends
    id = laptop.send("ana", "bob@desk")
    network.settle(2)
    laptop.cancel(id, "ana")
    network.settle(2)
    assert (laptop.cancel(id)["outcome"], laptop.status(id), desk.poll("bob")) == ("cancelled", "cancelled", [])
    assert conversations.page(desk.spool, id, visible_to="bob").messages == []
    assert (laptop.poll("ana"), laptop.value("SELECT count(*) FROM outbox")) == ([], 0)
    with refused("not_retryable", "cancelled"):
        dead_letters.retry(laptop.spool, id)
    with refused("undelivered", "was cancelled"):
        request_reply.take_reply(laptop.spool, "ana", id)


@pytest.mark.parametrize("ending", ["acked", "failed"])
def test_a_reader_that_has_the_message_is_told_once_and_it_is_never_offered_again(network, ends, ending):
    laptop, desk = ends
    id = laptop.send("ana", "bob@desk")
    network.settle(2)
    desk.poll("bob")
    for _ in range(2):
        laptop.cancel(id)
        network.settle(2)
    assert laptop.cancel(id)["outcome"] == laptop.delivery(id)["cancel"] == "reader_told"
    (notice,) = desk.poll("bob")
    assert (notice.reply_to, notice.priority, notice.payload_data["event"]) == (id, "high", "cancelled")
    desk.ack("bob", notice.id)
    desk.ack("bob", id) if ending == "acked" else inbox.nack(desk.spool, "bob", id)
    network.settle(2)
    assert (laptop.status(id), desk.poll("bob"), laptop.poll("ana")) == (ending, [], [])
    assert dead_letters.failed(laptop.spool)["count"] == 0


@pytest.mark.parametrize(
    "peek",
    [
        lambda spool, id, agent: conversations.page(spool, id, reader=agent).messages[0].body,
        lambda spool, id, agent: status.message_status(spool, id, reader=agent)["body"],
        lambda spool, id, agent: status.find_message(spool, id, agent).body,
    ],
    ids=["conversation", "status", "message"],
)
def test_mail_that_its_recipient_has_read_without_a_poll_is_not_called_cancelled(network, peek):
    desk = network.add("desk")
    desk.register("bob")
    seen, unseen = (desk.send("ana", "bob", "hello") for _ in range(2))
    assert peek(desk.spool, seen, "bob") == peek(desk.spool, unseen, "ana") == "hello"
    assert [desk.cancel(id)["outcome"] for id in (seen, unseen)] == ["reader_told", "cancelled"]
    assert [notice.reply_to for notice in desk.poll("bob")] == [seen]


def test_acknowledged_mail_is_too_late(network, ends):
    laptop, desk = ends
    id = laptop.send("ana", "bob@desk")
    network.settle(2)
    desk.ack("bob", desk.poll("bob")[0].id)
    laptop.cancel(id)
    network.settle(2)
    assert (laptop.cancel(id)["outcome"], desk.poll("bob")) == ("too_late", [])


def test_a_cancelled_question_takes_no_answer(network, ends):
    laptop, desk = ends
    id = laptop.send("ana", "bob@desk", choices=["yes", "no"])
    network.settle(2)
    (question,) = desk.poll("bob")
    laptop.cancel(id)
    network.settle(2)
    with refused("question_closed", "cancelled"):
        desk.send("bob", question.from_agent, "yes", reply_to=id)


def test_a_node_that_was_restored_cannot_vouch_that_nobody_read_it(network, ends):
    laptop, desk = ends
    id = laptop.send("ana", "bob@desk")
    network.settle(2)
    with desk.spool.write() as tx:
        identity.start_epoch(tx, identity.load_keys(tx))
    network.settle()
    laptop.cancel(id)
    network.settle()
    assert (laptop.cancel(id)["outcome"], laptop.status(id), desk.poll("bob")) == ("uncertain", "failed", [])


def test_only_its_sender_cancels_a_message(network):
    laptop, desk = network.mesh("laptop", "desk")
    id = laptop.send("ana", "bob@desk")
    network.settle(2)
    for device, agent in ((laptop, "cy"), (desk, "ana"), (desk, None)):
        with refused("wrong_agent", "ana@laptop"):
            device.cancel(id, agent)
    with refused("unknown_message"):
        laptop.cancel("msg_none")


@pytest.mark.parametrize("files", [None, [Upload("a.bin", b"x" * 50_000)]])
def test_mail_that_a_hub_holds_is_cancelled_but_not_before_its_destination_has_answered(network, files):
    hub, laptop, desk = through_hub(network)
    only(network, laptop, hub)
    id = laptop.send("ana", "bob@desk", attachments=files)
    network.settle()
    assert (laptop.status(id), laptop.cancel(id)["outcome"]) == ("relayed", "requested")
    network.settle()
    only(network, desk, hub)
    assert desk.poll("bob") == []
    only(network, laptop, hub)
    assert laptop.status(id) == "cancelled"


def test_a_message_that_arrives_after_its_cancel_is_dropped(network):
    hub, laptop, desk = through_hub(network)
    only(network, laptop, hub)
    id = laptop.send("ana", "bob@desk")
    network.settle()
    network.heal()
    laptop.cancel(id)
    only(network, laptop, desk)
    assert (laptop.status(id), hub.value("SELECT count(*) FROM held") > 0) == ("cancelled", True)
    only(network, desk, hub)
    assert (hub.value("SELECT count(*) FROM held WHERE destination = ?", desk.id), desk.poll("bob")) == (0, [])


def test_a_broadcast_is_not_cancelled_if_any_reader_had_it(network):
    desk = network.add("desk")
    for name in ("bob", "cy"):
        desk.register(name)
    id = desk.send("ana", "*")
    desk.ack("bob", desk.poll("bob")[0].id)
    report = desk.cancel(id)
    assert (report["status"], report["outcome"], desk.poll("cy")) == ("acked", "too_late", [])
    assert "too late for bob" in report["detail"] and "no reader at cy" in report["detail"]
