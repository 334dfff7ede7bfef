"""Nothing shows a recipient mail that is not due yet, or that was cancelled unread."""

import pytest

from agent_comm.doctor import node_data
from agent_comm.node.mail import conversations, status
from agent_comm.node.monitor.tail import Tail
from agent_comm.node.team import brief
from support import refused
from support.persons import Person


@pytest.fixture
def desk(network):
    device = network.add("desk")
    for name in ("ana", "bob"):
        device.register(name)
    return device


def views_of(device, reader, conversation, id):
    """Whether each way of reading shows the message."""
    return {
        "body" in status.message_status(device.spool, id, reader=reader),
        "body" in status.message_status(device.spool, id, reader),
        id in [each.id for each in conversations.page(device.spool, conversation, reader=reader).messages],
        id in [each.id for each in conversations.page(device.spool, conversation, visible_to=reader).messages],
    }


def test_an_agent_sees_mail_for_later_once_it_is_due_and_cancelled_mail_never(network, desk):
    asked, tail = desk.send("bob", "ana", "When?"), Tail(desk.spool, "bob")
    later, cancelled = (desk.send("ana", "bob", reply_to=asked, delay_seconds=delay) for delay in (7200, 0))
    desk.cancel(cancelled)
    for id in (later, cancelled):
        assert (views_of(desk, "bob", asked, id), views_of(desk, "ana", asked, id)) == ({False}, {True})
    assert tail.look() == []
    assert asked in str(brief.facts(desk.spool, "bob")["questions"])
    network.clock.advance(7201)
    assert ([each.id for each in tail.look()], tail.look()) == ([later], [])
    assert (views_of(desk, "bob", asked, later), views_of(desk, "bob", asked, cancelled)) == ({True}, {False})
    assert [finding.message for finding in node_data.mail(desk.spool) if "for bob" in finding.message] == []


def test_a_persons_threads_have_neither(network, desk):
    ada = Person(desk)
    first = desk.send("ana", "ada", "First")
    later = desk.send("ana", "ada", "Later", subject="Surprise", delay_seconds=60)
    desk.send("ana", "ada", "Now", conversation_id=later)
    for options in ({}, {"conversation_id": first}):
        assert desk.cancel(desk.send("ana", "ada", "Oops", **options))["outcome"] == "uncertain"
    assert ([thread["body"] for thread in ada.threads()], ada.unread()) == (["Now", "First"], 2)
    assert "Surprise" not in str(ada.threads())
    assert [message.body for message in ada.thread(first)] == ["First"]
    network.clock.advance(61)
    network.settle(1)
    assert [message.body for message in ada.thread(later)] == ["Later", "Now"]


def test_an_answer_can_neither_wait_nor_be_taken_back(desk):
    asked = desk.send("ana", "bob", "Go?", choices=["yes", "no"])
    with refused("invalid_input", "cannot be sent for later"):
        desk.send("bob", "ana", "yes", reply_to=asked, delay_seconds=60)
    with refused("not_allowed", "closed a question"):
        desk.cancel(desk.send("bob", "ana", "yes", reply_to=asked))
