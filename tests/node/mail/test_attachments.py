import os

import pytest

from agent_comm.node.agents import registry
from agent_comm.node.attachments.finding import Upload
from agent_comm.node.mail import access_admin, attachments, inbox, retention, send, status
from agent_comm.node.mail.messages import Draft
from agent_comm.node.settings import DAY
from agent_comm.node.wake import policy
from support import refused
from support.files import contents, kept, write_tree


@pytest.fixture(autouse=True)
def agents(spool):
    for name in ("ana", "bob", "cy"):
        registry.register(spool, name)


def draft(to="bob", data=b"a", **options):
    return Draft(to, "here", attachments=[Upload("a.txt", data)], **options)


def test_all_recipients_share_one_copy(spool):
    send.send(spool, "ana", draft("*"))
    assert inbox.poll(spool, "bob")[0].attachments == inbox.poll(spool, "cy")[0].attachments != []
    assert kept(spool) == (1, 1)


@pytest.mark.parametrize(
    ("last", "code"),
    [
        (draft("nobody"), "unknown_agent"),
        (draft(priority="now"), "invalid_input"),
        (Draft("bob", "x", attachments=["missing"]), "invalid_input"),
        (Draft("bob", "x", attachments="a.txt"), "invalid_input"),
    ],
)
def test_a_refused_batch_keeps_none_of_its_files(spool, last, code):
    with refused(code):
        send.send_many(spool, "ana", [draft(), last])
    assert kept(spool) == (0, 0)


def test_a_key_makes_the_same_files_a_repeat_and_others_a_conflict(spool):
    first, again = (send.send(spool, "ana", draft(idempotency_key="k")) for _ in range(2))
    assert (again.id, again.duplicate) == (first.id, True)
    for other in (draft(data=b"b", idempotency_key="k"), Draft("bob", "here", idempotency_key="k")):
        with refused("conflict"):
            send.send(spool, "ana", other)
    assert kept(spool) == (1, 1)
    assert contents(attachments.of_message(spool, first.id)) == {"a.txt": "a"}


def test_only_the_sender_and_those_who_got_the_mail_have_its_files(spool):
    access_admin.add(spool, "deny", "cy", ["ana"])
    id = send.send(spool, "ana", draft("*")).id
    assert attachments.of_message(spool, id, "ana") == attachments.of_message(spool, id, "Bob")
    for outsider in ("cy", "nobody"):
        with refused("wrong_agent"):
            attachments.of_message(spool, id, outsider)
    with refused("unknown_message"):
        attachments.of_message(spool, "nope", "bob")
    with refused("no_attachments", "None was sent"):
        attachments.of_message(spool, send.send(spool, "ana", Draft("bob", "x")).id)


def test_a_status_lists_the_files_and_gives_their_paths_only_to_the_nodes_owner(spool):
    id = send.send(spool, "ana", draft()).id
    assert contents(status.message_status(spool, id)["attachments"]) == {"a.txt": "a"}
    assert list(status.message_status(spool, id, "bob")["attachments"][0]) == ["name", "size", "sha256", "media_type"]
    assert "attachments" not in status.message_status(spool, id, "cy")


def test_files_go_with_their_mails_text_and_no_sooner(spool, clock):
    old, new = (send.send(spool, "ana", draft(ttl_hours=hours)).id for hours in (1, 100))
    inbox.ack(spool, "bob", [message.id for message in inbox.poll(spool, "bob")])
    clock.advance(DAY)
    assert retention.cleanup(spool) == 1
    assert kept(spool) == (2, 1)
    assert contents(attachments.of_message(spool, new)) == {"a.txt": "a"}
    with refused("no_attachments", "clean-up"):
        attachments.of_message(spool, old)


def test_clean_up_removes_what_a_killed_send_left_and_spares_a_running_one(spool):
    folder = write_tree(spool.home.path / "files", {"123/a": "", ".tmp-killed/a": ""})
    os.utime(folder / ".tmp-killed", (0, 0))
    with attachments.staged(spool, [draft()]) as (ready,):
        retention.cleanup(spool)
        id = send.send(spool, "ana", ready).id
    assert kept(spool) == (1, 1)
    assert contents(attachments.of_message(spool, id)) == {"a.txt": "a"}


def test_a_wake_says_nothing_of_files(spool):
    send.send(spool, "ana", draft())
    assert policy.claim(spool, "bob", "stop").text == "agent-comm: 1 message is waiting. Call comm_poll to read it."
