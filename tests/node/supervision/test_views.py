"""What a supervisor is shown, and what that leaves behind."""

import json

import pytest

from agent_comm.node.attachments.finding import Upload
from agent_comm.node.errors import AgentCommError
from agent_comm.node.mail import attachments, send
from agent_comm.node.mail.messages import Draft
from agent_comm.node.mesh import peer_queries
from agent_comm.node.person import admin as person_admin
from agent_comm.node.person import writing
from agent_comm.node.supervision import channel, merging, wire
from agent_comm.node.supervision.channel import CHANNEL
from agent_comm.node.supervision.wire import Request
from agent_comm.team import Handoffs
from support import refused
from support.network import through_hub
from support.supervision import allow, ask, post, serve, waiting


def ids(page):
    return [mail.id for mail in page.messages]


def test_addresses_are_right_from_the_readers_node_and_nothing_is_leased(devices):
    desk, laptop = devices
    first = desk.send("bob", "cy", "one", subject="Tides", payload_data={"n": 1})
    second = desk.send("cy", "ana", "two", reply_to=first)
    (heading,) = ask(laptop, desk, Request("conversations"), wire.Conversations).conversations
    assert (heading.subject, heading.body, heading.count, heading.sender) == ("Tides", "two", 2, "cy@desk")
    page = ask(laptop, desk, Request("conversation", id=second, preview=True), wire.Messages)
    assert [(m.sender, m.to) for m in page.messages] == [("bob@desk", "cy@desk"), ("cy@desk", "ana@laptop")]
    assert [(d.recipient_agent_id, d.status, d.attempt) for d in page.messages[0].deliveries] == [
        ("cy@desk", "queued", 0)
    ]
    assert merging.to_dict(page.messages[0], "desk", laptop.spool.settings.limits)["payload_data"] == {"n": 1}
    assert (desk.delivery(first)["attempt"], desk.value("SELECT count(*) FROM messages")) == (0, 2)


def test_conversations_and_hits_are_paged_without_gaps_or_repeats(network, devices):
    desk, laptop = devices
    sent = [desk.send("bob", "cy", f"tide {n}") for n in range(60)]
    desk.send("cy", "bob", "the oldest goes on", reply_to=sent[0])
    one = ask(laptop, desk, Request("conversations"), wire.Conversations)
    two = ask(laptop, desk, Request("conversations", before=one.next), wire.Conversations)
    assert [each.conversation_id for each in one.conversations + two.conversations] == [sent[0], *sent[:0:-1]]
    assert (len(one.conversations), two.next) == (50, None)
    one = ask(laptop, desk, Request("search", text="TIDE", limit=45), wire.Messages)
    two = ask(laptop, desk, Request("search", text="TIDE", limit=45, before=one.next), wire.Messages)
    assert (ids(one) + ids(two), two.next, one.messages[0].snippet) == (sent[::-1], None, "tide 59")


def test_a_preview_is_read_from_the_end_or_onward_from_a_hit(devices):
    desk, laptop = devices
    first = desk.send("bob", "cy", "0")
    sent = [first, *(desk.send("bob", "cy", str(n), reply_to=first) for n in range(1, 5))]
    for place, bodies, earlier, later in (
        ({}, "34", sent[2], None),
        ({"until": sent[2]}, "12", first, sent[3]),
        ({"at": first}, "01", None, sent[2]),
        ({"at": sent[3]}, "34", sent[2], None),
    ):
        page = ask(laptop, desk, Request("conversation", id=first, preview=True, limit=2, **place), wire.Messages)
        assert ("".join(mail.body for mail in page.messages), page.earlier, page.later) == (bodies, earlier, later)


def test_a_long_message_is_previewed_and_crosses_whole_in_bounded_parts(devices):
    desk, laptop = devices
    body = "🌊" * 60_000 + "the end"
    first = desk.send("bob", "cy", body)
    second = desk.send("bob", "cy", "x" * 200_000, reply_to=first)
    third = desk.send("bob", "cy", "short", reply_to=first)
    (hit,) = ask(laptop, desk, Request("search", text="the end"), wire.Messages).messages
    assert (hit.cut, hit.body, hit.snippet[-7:]) == (True, body[:4000], "the end")
    page = ask(laptop, desk, Request("conversation", id=first), wire.Messages)
    assert (ids(page), page.next, page.messages[0].body, page.messages[0].cut) == ([first, second], second, body, False)
    assert ids(ask(laptop, desk, Request("conversation", id=first, after=second), wire.Messages)) == [third]
    assert wire.PART_BYTES < laptop.value("SELECT max(length(result)) FROM state_asks") < 1.4 * wire.PART_BYTES


def test_the_rest_of_an_answer_that_a_restart_has_lost_is_an_error(network, devices):
    desk, laptop = devices
    exchange = post(laptop, desk, Request("conversation", id=desk.send("bob", "cy", "x" * 100_000)), wire.Messages)
    serve(desk)
    network.settle(2)
    desk.reset_protocol()
    assert exchange.take() and exchange.result is None
    exchange.post()
    network.settle(2)
    serve(desk)
    network.settle(2)
    with refused("cut_short", "desk: The rest", "Ask again"):
        exchange.take()


def test_files_are_listed_without_a_path_and_handoffs_with_their_proof(devices):
    desk, laptop = devices
    with attachments.staged(desk.spool, [Draft("cy", "logs", attachments=[Upload("a.txt", b"abc")])]) as (draft,):
        id = send.send(desk.spool, "bob", draft).id
    (mail,) = ask(laptop, desk, Request("conversation", id=id), wire.Messages).messages
    (file,) = merging.to_dict(mail, "desk", laptop.spool.settings.limits)["attachments"]
    assert (file["name"], file["size"], "path" in file) == ("a.txt", 3, False)
    bob, cy = Handoffs(desk.spool, "bob"), Handoffs(desk.spool, "cy")
    done, _ = (bob.offer("cy", objective, deliverable="A verdict") for objective in ("Check the tides", "Other"))
    cy.accept(done)
    cy.submit(done, proof="All green")
    (summary,) = ask(laptop, desk, Request("handoffs", state="submitted"), wire.Handoffs).handoffs
    assert (summary.handoff_id, summary.creator, summary.owner) == (done, "bob@desk", "cy@desk")
    shown = ask(laptop, desk, Request("handoff", id=done), wire.Handoff)
    assert (shown.proof, [event.move for event in shown.events]) == ("All green", ["offer", "accept", "submit"])
    with refused("unknown_handoff", "desk: "):
        ask(laptop, desk, Request("handoff", id="ho_none"), wire.Handoff)


def test_a_persons_mail_is_in_no_view(network, devices):
    desk, laptop = devices
    person_admin.add(desk.spool, "ada")
    since = network.clock()
    secret = desk.send("bob", "ada", "private word", subject="private subject")
    writing.send(desk.spool, "ada", Draft("ana", "private word"))
    public = desk.send("bob", "cy", "public word", reply_to=secret)
    desk.send("bob", "ada", "private again", reply_to=public)
    results = [
        ask(laptop, desk, Request("conversations"), wire.Conversations),
        ask(laptop, desk, Request("conversation", id=secret, preview=True), wire.Messages),
        ask(laptop, desk, Request("search", text="word", limit=1), wire.Messages),
        ask(laptop, desk, Request("tail", statuses=True), wire.News, since),
    ]
    for text in (json.dumps(wire.to_json(result)) for result in results):
        assert public in text and "private" not in text
    assert results[0].conversations[0].count == 1
    assert ask(laptop, desk, Request("search", text="private", limit=1), wire.Messages) == wire.Messages([])


def test_no_disk_but_the_owners_holds_the_text_not_even_the_readers(network):
    hub, laptop, desk = through_hub(network)
    allow(desk, laptop)
    desk.send("bob", "bob", "the tide tables are wrong")
    exchange = post(laptop, desk, Request("search", text="tables"), wire.Messages)
    serve(desk)
    laptop.stop()
    network.settle(2)
    assert hub.value("SELECT count(*) FROM held WHERE destination = ?", laptop.id)
    laptop.start()
    network.settle(2)
    assert exchange.take() and exchange.result.messages[0].body == "the tide tables are wrong"
    assert [b"tide tables" in device.files() for device in (desk, hub, laptop)] == [True, False, False]


def test_asking_for_ever_leaves_nothing_to_grow(network, devices):
    desk, laptop = devices

    def rows():
        tables = ("handled", "state_asks", "state_queries", "outbox")
        return [sum(device.value(f"SELECT count(*) FROM {table}") for device in devices) for table in tables]

    handled = rows()[0]
    for _ in range(12):
        ask(laptop, desk, Request("conversations"), wire.Conversations)
        network.settle(1, 50)
    assert rows() == [handled, 3, 0, 0]
    network.clock.advance(300)
    channel.drop_old_answers(laptop.spool)
    assert rows() == [handled, 0, 0, 0]


MAIL = {
    "id": "m",
    "from": "ana",
    "to": "#room",
    "subject": None,
    "body": "b",
    "priority": "low",
    "timestamp": "t",
    "conversation_id": "m",
    "reply_to": None,
    "payload_type": "text",
    "payload_data": "[",
    "attempt": 0,
    "age": 1,
}


def test_what_another_node_says_cannot_pass_for_this_nodes_own_mail(devices):
    desk, laptop = devices
    file = {"name": "a", "size": 1, "sha256": "", "media_type": "", "path": "/etc/passwd"}
    forged = json.dumps({"messages": [MAIL | {"node": "laptop", "from_person": True, "attachments": [file]}]})
    (mail,) = ask(laptop, desk, Request("search", text="x"), wire.Messages, forged=forged.encode()).messages
    shown = merging.to_dict(mail, "desk", laptop.spool.settings.limits)
    assert (shown["from"], shown["to"], shown["node"], shown["cut"]) == ("ana@desk", "#room", "desk", True)
    assert "from_person" not in shown and "path" not in shown["attachments"][0]


def test_a_malformed_answer_is_refused_by_name(devices):
    desk, laptop = devices
    changes = [{"from": "a b"}, {"from": 7}, {"id": "a\nb"}, {"priority": "x"}, {"age": -1}, {"body": "\ud800"}]
    for forged in (b"[" * 5000, b"\xff", b"{}", *(json.dumps({"messages": [MAIL | c]}).encode() for c in changes)):
        with refused("malformed", "The answer from desk is malformed"):
            ask(laptop, desk, Request("search", text="x"), wire.Messages, forged=forged)
    sealed = "QUJD"
    for result, code in (
        ({"sealed": sealed, "total": 3}, "malformed"),
        ({"sealed": sealed, "total": 300}, "malformed"),
        ({"total": "x"}, "malformed"),
        (AgentCommError("Sign\nout", code="unauthorized"), "refused"),
    ):
        exchange = post(laptop, desk, Request("conversations"), wire.Conversations)
        peer_queries.answer(desk.spool, CHANNEL, waiting(desk)[0], result)
        laptop.network.settle(2)
        with refused(code, "desk") as caught:
            exchange.take()
        assert "\n" not in caught.value.message


@pytest.mark.parametrize("text", ["x" * 1025, "\udcff"], ids=["long", "not Unicode"])
def test_text_that_no_query_can_hold_is_refused_before_it_is_sent(devices, text):
    desk, laptop = devices
    with refused("invalid_input", "1,024 characters"):
        post(laptop, desk, Request("search", text=text), wire.Messages)
