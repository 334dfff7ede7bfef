"""What holds for every transport, seen through the Client that uses it."""

import contextlib
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from agent_comm import AgentCommError, Client
from agent_comm.node.agents import secrets
from support import refused, wait_until
from support.api import shared_relay


@pytest.fixture(scope="module")
def relay(tmp_path_factory):
    with shared_relay(tmp_path_factory) as node:
        yield node


@pytest.fixture(params=["sqlite", "file", "http"])
def make(request, tmp_path, monkeypatch):
    def client(name):
        name = f"{name}-{uuid.uuid4().hex[:6]}"
        if request.param != "http":
            monkeypatch.setenv("AGENT_COMM_TRANSPORT", request.param)
            return stack.enter_context(Client(name, tmp_path))
        node = request.getfixturevalue("relay")
        secret = secrets.generate(node.spool, name)["secret_hex"]
        return stack.enter_context(Client(name, relay_url=node.url, secret=secret))

    with contextlib.ExitStack() as stack:
        yield client


@pytest.fixture
def ana(make):
    return make("Ana")


@pytest.fixture
def bob(make):
    return make("Бob")


def test_a_message_arrives_whole_and_its_status_follows_it(ana, bob):
    body, data = 'Smörgås "a" \\ b\r\n潮 🌊\n', {"n": [1, 2.5, None], "é": {}}
    id = ana.send(bob.name, body, subject="Hi", priority="FLASH", payload_type="task_result", payload_data=data)
    assert ana.status(id)["status"] == "queued"
    (m,) = bob.poll()
    assert (m.id, m.from_agent, m.to_agent, m.subject, m.body) == (id, ana.name, bob.name, "Hi", body)
    assert (m.priority, m.payload_type, m.payload_data) == ("urgent", "task_result", data)
    assert (m.conversation_id, m.reply_to, m.attempt, m.ttl_hours, m.metadata) == (id, None, 1, 24, {})
    assert (ana.status(id)["status"], bob.poll()) == ("leased", [])
    bob.ack(id)
    (delivery,) = ana.status(id)["deliveries"]
    assert (delivery["recipient_agent_id"], delivery["status"], delivery["attempt"]) == (bob.name, "acked", 1)


def test_a_reply_with_ack_does_both_and_a_refused_reply_acknowledges_nothing(ana, bob):
    id = ana.send(bob.name, "Well?")
    (message,) = bob.poll()
    with refused("invalid_input"):
        bob.reply(message, "Yes", ack=True, priority="soon")
    with refused("invalid_input"):
        bob.send(ana.name, "Yes", ack=True)
    assert ana.status(id)["status"] == "leased"
    reply = bob.reply(message, "Yes", ack=True)
    assert (ana.status(id)["status"], [m.id for m in ana.poll()]) == ("acked", [reply])


def test_a_reply_whose_ack_is_refused_is_not_sent_or_through_a_relay_warns(request, ana, bob, caplog):
    unpolled = ana.send(bob.name, "Well?")
    is_remote = request.node.callspec.params["make"] == "http"
    with contextlib.nullcontext() if is_remote else refused("not_leased"):
        bob.send(ana.name, "Yes", reply_to=unpolled, ack=True)
    assert (len(ana.poll()), "the ack failed" in caplog.text) == (is_remote, is_remote)


def test_a_number_is_sent_as_its_text(ana, bob):
    ana.send(bob.name, 42, subject=0.5)
    assert [(m.body, m.subject) for m in bob.poll()] == [("42", "0.5")]


def test_a_blank_body_is_sent_with_a_warning_unless_a_payload_is_the_point(ana, bob, caplog):
    ana.send(bob.name, "", payload_data={"a": 1})
    assert not caplog.messages
    ana.send(bob.name, " \n", subject="The log")
    assert (caplog.messages, len(bob.poll())) == (["The body is empty, and the message was sent so."], 2)


def test_a_nack_warns_if_its_delay_outlasts_the_ttl_or_the_attempts(ana, bob, caplog):
    for _ in range(2):
        ana.send(bob.name, "soon", ttl_hours=1)
    short, long = bob.poll()
    bob.nack(short.id, delay_seconds=3000)
    assert not caplog.messages
    bob.nack(long.id, delay_seconds=7200)
    assert "before the delay of 2h does, so it will expire" in caplog.text
    caplog.clear()
    id = ana.send(bob.name, "hard")
    for delay in (0, 0, 5):
        bob.poll()
        bob.nack(id, delay_seconds=delay)
    assert caplog.messages == ["That was its last attempt, so it has failed and will not come again."]


def test_a_mistyped_name_in_a_full_address_gets_a_suggestion(ana, bob, caplog):
    node = bob.address.partition("@")[2]
    ana.send(f"{bob.name[1]}{bob.name[0]}{bob.name[2:]}@{node}", "hi")
    assert f"The mail will wait. Did you mean {bob.address}" in caplog.text


def test_files_are_saved_by_their_sender_and_recipient_only(request, make, ana, bob, tmp_path):
    (path := tmp_path / "fix.diff").write_bytes(b"+1")
    with refused("no_attachments"):
        bob.save(ana.send(bob.name, "plain"), tmp_path / "got")
    with refused("unknown_message"):
        bob.save("msg_none", tmp_path / "got")
    if request.node.callspec.params["make"] == "file":
        with refused("not_supported"):
            ana.send(bob.name, "see", attachments=[path])
        return
    id = ana.send(bob.name, "see", attachments=[path])
    for client, which in ((bob, bob.poll()[1]), (ana, id)):
        (saved,) = client.save(which, to := tmp_path / client.name)
        assert (saved.path, saved.url, (to / "fix.diff").read_bytes()) == (str(to / "fix.diff"), None, b"+1")
    with refused("wrong_agent"):
        make("eve").save(id, tmp_path / "eve")


def test_mail_comes_by_priority_then_in_order_and_within_the_limit(ana, bob):
    for number, priority in enumerate(["low", "normal", "urgent", "normal", "normal"]):
        ana.send(bob.name, str(number), priority=priority)
    assert [m.body for m in bob.poll(limit=3)] == ["2", "1", "3"]
    assert [m.body for m in bob.poll()] == ["4", "0"]


def test_a_second_ack_succeeds_and_a_nack_revives_nothing(ana, bob):
    id = ana.send(bob.name, "x")
    bob.poll()
    bob.ack(id)
    bob.ack(id)
    bob.nack(id)
    assert (bob.poll(), ana.status(id)["status"]) == ([], "acked")


def test_the_third_nack_fails_a_message_and_a_late_ack_still_counts(ana, bob):
    id = ana.send(bob.name, "x")
    for attempt in (1, 2, 3):
        assert [m.attempt for m in bob.poll()] == [attempt]
        bob.nack(id, f"try {attempt}")
    (delivery,) = ana.status(id)["deliveries"]
    assert (bob.poll(), delivery["status"], delivery["last_error"]) == ([], "failed", "try 3")
    bob.ack(id)
    assert ana.status(id)["status"] == "acked"


def test_a_lease_that_runs_out_offers_the_message_again_and_the_old_nack_is_void(ana, bob):
    id = ana.send(bob.name, "x")
    bob.poll(lease_seconds=0.01)
    assert [(m.id, m.attempt) for m in wait_until(bob.poll)] == [(id, 2)]
    bob.nack(id, attempt=1)
    assert ana.status(id)["status"] == "leased"


def test_a_nack_with_a_delay_holds_the_message_back(ana, bob):
    id = ana.send(bob.name, "x")
    bob.poll()
    bob.nack(id, delay_seconds=600)
    assert (bob.poll(), ana.status(id)["status"]) == ([], "queued")


def test_expired_mail_is_not_offered(ana, bob):
    id = ana.send(bob.name, "x", ttl_hours=1e-6)
    wait_until(lambda: ana.status(id)["status"] == "expired")
    assert bob.poll() == []


def test_only_a_recipient_that_was_handed_a_message_settles_it(ana, bob):
    id = ana.send(bob.name, "x")
    with refused("not_leased"):
        bob.ack(id)
    bob.poll()
    with refused("wrong_agent"):
        ana.ack(id)
    with refused("unknown_message"):
        bob.nack("../no such id")
    assert ana.status("../no such id") == {"found": False, "message_id": "../no such id", "deliveries": []}


def test_an_idempotency_key_gives_one_copy_and_refuses_other_content(ana, bob):
    id = ana.send(bob.name, "x", idempotency_key="k")
    bob.ack(bob.poll()[0].id)
    assert ana.send(bob.name, "x", idempotency_key="k") == id
    with refused("conflict"):
        ana.send(bob.name, "y", idempotency_key="k")
    assert bob.poll() == []


def test_a_bad_message_in_a_batch_sends_none(ana, bob):
    with refused("invalid_input", "priority"):
        ana.send_many([{"to": bob.name, "body": "1"}, {"to": bob.name, "body": "2", "priority": "soon"}])
    with refused("limit_exceeded", "message_bytes"):
        ana.send(bob.name, "x" * (2**20 + 1))
    assert bob.poll() == []


def test_ask_gets_its_answer_from_a_waiting_poll_and_leaves_other_mail(ana, bob):
    def answer():
        (question,) = bob.poll(wait=60)
        bob.send(ana.name, "unrelated")
        bob.reply(question, "yes")

    with ThreadPoolExecutor() as pool:
        answering = pool.submit(answer)
        reply = ana.ask(bob.name, "ready?", conversation_id="talk", timeout=60)
        answering.result()
    assert (reply.body, reply.conversation_id, bob.status(reply.id)["status"]) == ("yes", "talk", "acked")
    assert [(m.body, m.attempt) for m in ana.poll()] == [("unrelated", 1)]


def test_ask_says_why_no_answer_came(ana, bob):
    with refused("timeout"):
        ana.ask(bob.name, "hello?", timeout=0.01)
    with refused("undelivered", "expired"):
        ana.ask(bob.name, "hello?", ttl_hours=1e-6, timeout=60)


def test_readers_that_poll_at_once_get_each_message_once(ana, bob):
    ids = ana.send_many([{"to": bob.name, "body": str(n)} for n in range(12)])
    with ThreadPoolExecutor(4) as pool:
        got = [m.id for batch in pool.map(lambda _: bob.poll(limit=3), range(6)) for m in batch]
    assert sorted(got) == sorted(ids)


def test_a_closed_client_says_so(ana):
    ana.close()
    with refused("closed"):
        ana.poll()


def test_a_recipient_may_be_written_as_a_mention_or_a_list_of_one(ana, bob):
    forms = [f"@{bob.name}", f" @{bob.address}", [bob.name], (f"@{bob.name}",)]
    sent = [ana.send(to, "hello") for to in forms]
    assert [(message.id, message.to_agent) for message in bob.poll()] == [(id, bob.name) for id in sent]
    for wrong in ("@", f"@@{bob.name}", "@*", [bob.name, ana.name], []):
        with pytest.raises(AgentCommError):
            ana.send(wrong, "hello")


def test_ask_waits_on_when_an_earlier_reply_expired_unread(ana, bob):
    id = ana.send(bob.name, "?", idempotency_key="k")
    (question,) = bob.poll()
    stale = bob.reply(question, "stale", ttl_hours=1e-9)
    wait_until(lambda: bob.status(stale)["status"] == "expired")
    bob.reply(question, "fresh")
    answer = ana.ask(bob.name, "?", idempotency_key="k", timeout=30)
    assert (answer.body, answer.reply_to) == ("fresh", id)


on_a_node = pytest.mark.parametrize("make", ["sqlite", "file"], indirect=True)


@on_a_node
def test_a_heartbeat_renews_the_lease_on_a_message_that_was_just_polled(ana, bob):
    id = ana.send(bob.name, "work")
    with refused("not_leased"):
        bob.heartbeat(id)
    bob.poll(lease_seconds=30)
    before = ana.status(id)["deliveries"][0]["lease_until"]
    bob.heartbeat(id)
    assert ana.status(id)["deliveries"][0]["lease_until"] > before
    with refused("wrong_agent"):
        ana.heartbeat(id)
    with refused("unknown_message"):
        bob.heartbeat("msg_none")
    bob.ack(id)
    with refused("not_leased"):
        bob.heartbeat(id)


@on_a_node
def test_a_lease_is_renewed_only_for_its_holder_and_a_release_costs_no_attempt(ana, bob):
    ana.send(bob.name, "work")
    mailbox, held = bob._mailbox, bob.poll()
    assert mailbox.renew(bob.name, held) == held
    mailbox.release(bob.name, held)
    assert mailbox.renew(bob.name, held) == []
    assert [message.attempt for message in bob.poll()] == [1]


@on_a_node
def test_a_conversation_is_read_in_order_and_in_pages_and_leases_nothing(ana, bob):
    id = ana.send(bob.name, "one")
    ana.send(bob.name, "elsewhere")
    second = bob.reply(bob.poll(1)[0], "two")
    ana.send(bob.name, "three", reply_to=second)
    assert [message.body for message in ana.conversation(id)] == ["one", "two", "three"]
    page = ana._mailbox.conversation(id, 1, after=id).to_dict()
    assert ([message["body"] for message in page["messages"]], page["next"]) == (["two"], second)
    with refused("invalid_input", "not in this conversation"):
        ana._mailbox.conversation(id, after="msg_none")
    assert [message.attempt for message in ana.poll()] == [1]


def test_a_delay_a_task_and_a_cancel_each_work_or_are_refused(ana, bob, request):
    transport = request.node.callspec.params["make"]
    if transport == "file":
        for to, delay in ((bob.name, 60), ("pool:work", None)):
            with refused("not_supported", "file transport"):
                ana.send(to, "hi", delay_seconds=delay)
    else:
        later, task = ana.send_many([{"to": bob.name, "body": "", "delay_seconds": 60}, {"to": "pool:x", "body": ""}])
        assert "due_at" in ana.status(later)["deliveries"][0]
        assert ana.status(task)["deliveries"][0]["recipient_agent_id"] == "pool:x"
    assert bob.poll() == []
    id = ana.send(bob.name, "hi")
    if transport == "sqlite":
        with refused("wrong_agent"):
            bob.cancel(id)
        assert (ana.cancel(id)["outcome"], bob.poll()) == ("cancelled", [])
    else:
        with refused("not_supported"):
            ana.cancel(id)
