"""Local mail: sending, leasing, ending and clearing away."""

import contextlib

import pytest

from agent_comm.node.agents import registry
from agent_comm.node.bootstrap import open_spool
from agent_comm.node.home import Home
from agent_comm.node.mail import conversations, dead_letters, inbox, request_reply, retention, search
from agent_comm.node.mail import send as mail_send
from agent_comm.node.mail.messages import Draft
from agent_comm.node.mail.queries import Among
from agent_comm.node.mail.status import message_status, spool_stats
from support import refused

MIB = 1024 * 1024


@pytest.fixture(autouse=True)
def agents(spool):
    for name in ("ana", "bob"):
        registry.register(spool, name)


def send(spool, body="hello", to="bob", sender="ana", **options):
    return mail_send.send(spool, sender, Draft(to, body, **options)).id


def status(spool, id):
    return message_status(spool, id)["status"]


def stored(spool):
    return spool_stats(spool)["total_messages"]


def nested(depth):
    return {"a": nested(depth - 1)} if depth > 1 else {}


def test_mail_comes_by_priority_and_then_in_the_order_sent(spool):
    for body, priority in [
        ("1", "low"),
        ("2", "routine"),
        ("3", "FLASH"),
        ("4", " High "),
        ("5", "normal"),
        ("6", "priority"),
    ]:
        send(spool, body, priority=priority)
    assert [(m.body, m.priority) for m in inbox.poll(spool, "bob")] == [
        *[("3", "urgent"), ("4", "high"), ("6", "high"), ("2", "normal"), ("5", "normal"), ("1", "low")]
    ]


def test_a_clock_that_is_set_back_does_not_change_the_order(spool, clock):
    send(spool, "first")
    clock.advance(-3600)
    send(spool, "second")
    assert [m.body for m in inbox.poll(spool, "bob")] == ["first", "second"]


def test_the_last_lease_running_out_fails_the_message_and_gives_the_sender_one_notice(spool, clock):
    id = send(spool)
    for attempt in (1, 2, 3):
        assert [m.attempt for m in inbox.poll(spool, "bob")] == [attempt]
        clock.advance(61)
    (notice,) = inbox.poll(spool, "ana")
    assert (notice.notice, notice.reply_to, notice.payload_data["status"]) == (True, id, "failed")
    inbox.ack(spool, "ana", [notice.id])
    assert (status(spool, id), inbox.poll(spool, "bob"), inbox.poll(spool, "ana")) == ("failed", [], [])
    assert [d["message_id"] for d in dead_letters.failed(spool)["deliveries"]] == [id]


def test_a_notice_that_fails_causes_no_other(spool, clock):
    send(spool, ttl_hours=0.5)
    clock.advance(1800)
    for _ in range(3):
        (notice,) = inbox.poll(spool, "ana")
        inbox.nack(spool, "ana", notice.id)
    assert (status(spool, notice.id), stored(spool)) == ("failed", 2)


def test_a_late_ack_counts_even_after_failure_and_is_final(spool, clock):
    id = send(spool)
    for _ in range(3):
        inbox.poll(spool, "bob")
        clock.advance(61)
    assert status(spool, id) == "failed"
    inbox.ack(spool, "bob", [id, id])
    inbox.nack(spool, "bob", id)
    assert (status(spool, id), inbox.poll(spool, "bob")) == ("acked", [])


def test_one_refused_id_keeps_a_whole_ack_from_counting(spool):
    id = send(spool)
    inbox.poll(spool, "bob")
    with refused("unknown_message"):
        inbox.ack(spool, "bob", [id, "msg_nope"])
    with refused("wrong_agent"):
        inbox.ack(spool, "ana", [id])
    assert status(spool, id) == "leased"


def test_an_asker_that_gives_up_does_not_end_another_readers_lease_on_the_reply(spool):
    question = send(spool)
    answer = send(spool, to="ana", sender="bob", reply_to=question)
    inbox.poll(spool, "ana")
    inbox.release(spool, "ana", [request_reply.take_reply(spool, "ana", question)])
    assert status(spool, answer) == "leased"


def test_mail_outlives_deregistration_and_cleanup(spool):
    id = send(spool)
    registry.deregister(spool, "bob")
    assert retention.cleanup(spool) == 0
    registry.register(spool, "bob")
    assert [m.id for m in inbox.poll(spool, "bob")] == [id]


def test_cleanup_removes_only_the_text_of_ended_mail_past_its_ttl(spool, clock):
    done, working = send(spool, "done", ttl_hours=1, idempotency_key="k"), send(spool, "working", ttl_hours=1)
    inbox.poll(spool, "bob", lease_seconds=99999)
    inbox.ack(spool, "bob", [done])
    waiting = send(spool, "waiting")
    assert retention.cleanup(spool) == 0
    clock.advance(3601)
    assert (retention.cleanup(spool), retention.cleanup(spool)) == (1, 0)
    assert [message_status(spool, id)["body"] for id in (done, working, waiting)] == [None, "working", "waiting"]
    assert (status(spool, done), send(spool, "done", ttl_hours=1, idempotency_key="k")) == ("acked", done)


def test_mail_whose_text_is_gone_cannot_be_retried(spool, clock):
    id = send(spool, ttl_hours=1)
    clock.advance(3601)
    retention.cleanup(spool)
    with refused("not_retryable", "clean-up"):
        dead_letters.retry(spool, id)


def test_awkward_text_arrives_exactly(spool):
    body = "\ufeff \"quoted\" 'single' back\\slash \\n\r\n\x00 🌊 潮汐 e\u0301\n" * 180
    assert len(body.encode()) > 7000
    send(spool, body, subject=" two\nlines ", payload_data={"text": body, "big": 2**70})
    (message,) = inbox.poll(spool, "bob")
    assert (message.body, message.subject, message.payload_type) == (body, " two\nlines ", "text")
    assert message.payload_data == {"text": body, "big": 2**70}


def test_what_is_exactly_at_a_limit_is_accepted(spool):
    send(spool, "é" * (MIB // 2), subject="s" * 1000)
    send(spool, payload_data=nested(64))
    assert stored(spool) == 2


@pytest.mark.parametrize(
    ("options", "code", "word"),
    [
        ({"body": "x" * (MIB + 1)}, "limit_exceeded", "message_bytes"),
        ({"body": "é" * (MIB // 2) + "x"}, "limit_exceeded", "1,048,576"),
        ({"body": "x" * (MIB - 5), "payload_data": {"a": "bc"}}, "limit_exceeded", "message_bytes"),
        ({"subject": "s" * 1001}, "limit_exceeded", "subject_characters"),
        ({"payload_data": nested(65)}, "limit_exceeded", "json_depth"),
        ({"payload_data": '{"a":' * 100000}, "limit_exceeded", "json_depth"),
        ({"payload_data": "{'a': 1}"}, "invalid_input", "not valid JSON"),
        ({"payload_data": [1]}, "invalid_input", "JSON object"),
        ({"payload_data": {"a": float("nan")}}, "invalid_input", "JSON cannot"),
        ({"payload_data": {"a": {1, 2}}}, "invalid_input", "JSON cannot"),
        ({"payload_data": {1: 2}}, "invalid_input", "key"),
        ({"payload_data": '{"a": "\\ud800"}'}, "invalid_input", "Unicode"),
        ({"payload_type": "gossip"}, "invalid_input", "task_assignment"),
        ({"body": "caf\udce9"}, "invalid_input", "UTF-8"),
        ({"body": b"bytes"}, "invalid_input", "text"),
        ({"priority": "asap"}, "invalid_input", "urgent"),
        *(
            ({"ttl_hours": ttl}, "invalid_input", "TTL")
            for ttl in (0, -1, float("nan"), float("inf"), 1e300, "1,5", True)
        ),
        ({"to": ""}, "invalid_input", "recipient"),
        ({"to": "../bob"}, "invalid_name", "letters"),
        ({"to": "bob@"}, "unknown_node", "peers"),
        ({"to": "bob@nowhere"}, "unknown_node", "nowhere"),
        ({"to": "bbo"}, "unknown_agent", "Did you mean bob?"),
        ({"to": "cap:flying"}, "unknown_agent", "flying"),
        ({"sender": "agent-comm"}, "invalid_name", "notices"),
        ({"sender": "ana@elsewhere"}, "invalid_name", "not on this node"),
        ({"conversation_id": "two\nlines"}, "invalid_input", "one line"),
    ],
    ids=lambda value: next(iter(value)) if isinstance(value, dict) else "",
)
def test_a_bad_message_is_refused_with_its_cause_and_nothing_is_stored(spool, options, code, word):
    with refused(code, word):
        send(spool, **{"sender": "newcomer", **options})
    assert (stored(spool), registry.list_agents(spool)["count"]) == (0, 2)


def test_a_batch_is_stored_whole_or_not_at_all(spool):
    with refused("unknown_agent"):
        mail_send.send_many(spool, "ana", [Draft("bob", "one"), Draft("nobody", "two")])
    assert stored(spool) == 0


def test_a_repeated_key_gives_the_first_message_and_other_content_is_a_conflict(spool, clock):
    first = send(spool, payload_data={"a": 1, "b": 2}, idempotency_key="k")
    clock.advance(5)
    assert send(spool, to=" BOB ", payload_data={"b": 2, "a": 1}, idempotency_key="k") == first
    for change in ({"body": "other"}, {"to": "ana"}, {"priority": "high"}):
        with refused("conflict", '"k"'):
            send(spool, **{"payload_data": {"a": 1, "b": 2}, "idempotency_key": "k", **change})
    assert send(spool, sender="bob", idempotency_key="k") != first
    assert stored(spool) == 2


def test_a_reply_inherits_the_conversation_and_pages_follow_each_other(spool):
    first = send(spool, "0")
    ids = [first]
    for number in range(1, 5):
        ids.append(send(spool, str(number), reply_to=ids[-1]))
    page = conversations.page(spool, first, limit=3).to_dict()
    rest = conversations.page(spool, first, limit=3, after=page["next"]).to_dict()
    assert [m["id"] for m in page["messages"] + rest["messages"]] == ids
    assert "next" not in rest


def test_a_chain_of_replies_halts_at_the_limit(spool):
    id = send(spool)
    for _ in range(100):
        id = send(spool, reply_to=id)
    with refused("limit_exceeded", "100 deep", "reply_depth"):
        send(spool, reply_to=id)


def test_a_full_inbox_refuses_until_it_is_read(tmp_path):
    (tmp_path / "config.toml").write_text("[limits]\ninbox_messages = 3\n")
    with contextlib.closing(open_spool(Home(tmp_path))) as spool:
        for name in ("ana", "bob"):
            registry.register(spool, name)
        for _ in range(3):
            send(spool)
        with refused("limit_exceeded", "inbox_messages"):
            send(spool)
        send(spool, to="ana")
        inbox.poll(spool, "bob", 1)
        send(spool)
        with refused("limit_exceeded"):
            send(spool)


def test_search_takes_its_text_literally_and_ignores_case(spool):
    wanted = send(spool, "100% of STRASSE_1 is É")
    send(spool, "100 of the rest")
    for text in ("0%", "straße_1", "e\u0301", "% of"):
        assert [m["id"] for m in search.search(spool, text)["messages"]] == [wanted]
    assert search.search(spool, "' OR 1 --")["count"] == 0


def test_a_poll_among_conversations_leaves_the_other_mail_queued(spool):
    first = mail_send.send(spool, "bob", Draft("bob", "first")).id
    for body, conversation in (("follow-up", first), ("other", None)):
        mail_send.send(spool, "bob", Draft("bob", body, conversation_id=conversation))
    inside, outside = Among([first], inside=True), Among([first], inside=False)
    assert [inbox.count_waiting(spool, "bob", among=among) for among in (inside, outside)] == [2, 1]
    assert [(m.body, m.attempt) for m in inbox.poll(spool, "bob", among=outside)] == [("other", 1)]
    assert not inbox.has_mail(spool, "bob", outside)
    assert [m.body for m in inbox.poll(spool, "bob", among=inside)] == ["first", "follow-up"]
