"""Acknowledging several messages at once, and in a call that the model makes anyway."""

import pytest

from agent_comm.node.mail import send, status
from agent_comm.node.mail.messages import Draft
from support.tool_calls import connected

pytestmark = pytest.mark.anyio


def statuses(spool, ids):
    return [status.message_status(spool, id)["status"] for id in ids]


async def polled(call, spool, count):
    ids = [send.send(spool, "ana", Draft("bob", str(number))).id for number in range(count)]
    assert (await call("comm_poll"))["count"] == count
    return ids


async def test_a_reply_with_ack_does_both_and_a_refused_one_does_neither(spool):
    async with connected(spool, "bob") as call:
        (id,) = await polled(call, spool, 1)
        unpolled = send.send(spool, "ana", Draft("bob", "later")).id
        reply = {"to_agent": "ana", "body": "Done", "reply_to": id, "ack": True}
        for change, code in (
            ({"to_agent": "nobody"}, "unknown_agent"),
            ({"reply_to": unpolled}, "not_leased"),
            ({"reply_to": "msg_none"}, "unknown_message"),
            ({"reply_to": None}, "invalid_input"),
        ):
            assert (await call("comm_send", **reply | change))["error"] == code
        await call("comm_send", **reply | {"ack": False})
        assert (statuses(spool, [id, unpolled]), status.spool_stats(spool)["total_messages"]) == (
            ["leased", "queued"],
            3,
        )
        sent = await call("comm_send", **reply)
        assert statuses(spool, [id, sent["message_id"]]) == ["acked", "queued"]


async def test_a_typed_reply_acknowledges_too(spool):
    async with connected(spool, "bob", "comm,team") as call:
        ids = await polled(call, spool, 1)
        await call("team_message", action="send", to="ana", body="On it", status="building", reply_to=ids[0], ack=True)
        assert statuses(spool, ids) == ["acked"]


@pytest.mark.parametrize(
    ("tool", "key"), [("comm_ack", "message_ids"), ("comm_ack", "message_id"), ("comm_poll", "ack_ids")]
)
async def test_several_messages_are_acknowledged_in_one_call_or_none_is(spool, tool, key):
    async with connected(spool, "bob") as call:
        ids = await polled(call, spool, 5)
        assert (await call(tool, **{key: [*ids, "msg_none"]}))["error"] == "unknown_message"
        assert (await call(tool, **{key: list(map(str, range(1001)))}))["error"] == "limit_exceeded"
        assert (await call(tool, **{key: [{"id": ids[0]}]}))["error"] == "invalid_input"
        assert statuses(spool, ids) == ["leased"] * 5
        for given in (ids[:2], f'["{ids[2]}"]', f" {ids[3]} "):
            assert "error" not in await call(tool, **{key: given})
        assert statuses(spool, ids) == ["acked"] * 4 + ["leased"]


async def test_an_ack_names_what_it_took_and_a_refused_poll_acknowledges_nothing(spool):
    async with connected(spool, "bob") as call:
        ids = await polled(call, spool, 2)
        assert (await call("comm_poll", ack_ids=ids, limit=-1))["error"] == "invalid_input"
        assert (await call("comm_ack", message_id="", message_ids=[]))["error"] == "missing_argument"
        assert statuses(spool, ids) == ["leased"] * 2
        assert await call("comm_ack", message_ids=ids) == {"success": True, "message_id": ids[0], "message_ids": ids}
