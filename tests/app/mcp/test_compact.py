"""`mcp --compact`: which keys it leaves out, which notices it folds, and what becomes of those."""

from unittest.mock import Mock

import pytest

from agent_comm.crypto.encoding import dumps
from agent_comm.mcp.session import CANCEL_SECONDS
from agent_comm.node.agents import registry
from agent_comm.node.mail import dead_letters, inbox, queries, send
from agent_comm.node.mail.messages import Draft
from agent_comm.node.wake import policy
from agent_comm.team import Handoffs, Spaces
from support.tool_calls import connected

pytestmark = pytest.mark.anyio

TERMS = {"objective": "Fix it\nDeadline: none", "deliverable": "Tests"}


def compact(spool, agent, **options):
    registry.register(spool, "cy")
    return connected(spool, agent, "comm,team", is_compact=True, **options)


def notices(spool, agent):
    """The statuses of an agent's notices, oldest first."""
    with spool.read() as db:
        find = "SELECT status FROM deliveries JOIN messages ON seq = message WHERE notice AND agent = ? ORDER BY seq"
        return [status for (status,) in db.rows(find, agent)]


def expire_broadcast(spool, clock, windows):
    for number in range(windows):
        registry.register(spool, f"window-{number}")
    id = send.send(spool, "ana", Draft("*", "Anyone?", ttl_hours=1)).id
    clock.advance(3601)
    return id


async def test_a_result_leaves_out_what_is_empty_or_default_and_keeps_what_agents_wrote(spool, clock):
    data = {"empty": "", "none": None, "success": True, "deep": [{"pending": False}]}
    async with compact(spool, "ana") as ana, compact(spool, "bob") as bob:
        sent = await ana("comm_send", to_agent="bob", body="hi")
        id = sent["message_id"]
        assert sent == {"message_id": id, "status": "queued"}
        assert await bob("comm_poll") == {"count": 1, "messages": [{"id": id, "from": "ana", "body": "hi"}]}
        assert await bob("comm_nack", message_id=id) == {"success": True}
        clock.advance(600)
        options = {"subject": "S", "priority": "high", "payload_data": data, "conversation_id": "c", "reply_to": id}
        other = (await ana("comm_send", to_agent="*", body="all", **options))["message_id"]
        first = {"id": other, "from": "ana", "to": "*", "body": "all", "payload_type": "text", **options}
        assert await bob("comm_poll", limit=1) == {"count": 1, "messages": [first], "remaining": 1}
        late = {"id": id, "from": "ana", "body": "hi", "timestamp": "2027-01-15T08:00:00Z", "attempt": 2}
        assert (await bob("comm_poll"))["messages"] == [late]
        assert (await bob("comm_get_conversation", conversation_id=id))["messages"] == [late | {"to": "bob"}]
        assert await bob("comm_ack", message_ids=[id, other]) == {"success": True}
        assert await bob("comm_poll") == {"count": 0}
        assert await bob("comm_message_status", message_id="msg_none") == {"found": False}
        assert (await bob("comm_ack", message_id="msg_none")).keys() == {"success", "error", "message"}
        assert (await bob("comm_register_agent", metadata=data))["agent"]["metadata"] == data


async def test_a_broadcast_that_expires_at_40_windows_makes_one_wake_and_one_short_notice(spool, clock):
    async with compact(spool, "ana") as ana:
        id = expire_broadcast(spool, clock, 38)
        wake, again = (policy.claim(spool, "ana", "idle") for _ in range(2))
        assert (wake.text, again) == ("agent-comm: notices are waiting. Call comm_poll to read them.", None)
        polled = await ana("comm_poll")
        (notice,) = polled["messages"]
        assert len(dumps(polled)) < 500
        assert (notice["reply_to"], notice["payload_data"], "remaining" in polled) == (id, {"folded": 39}, False)
        assert "and 35 more expired" in notice["body"]
        await ana("comm_ack", message_id=notice["id"])
        clock.advance(3600)
        assert (policy.claim(spool, "ana", "idle"), notices(spool, "ana")) == (None, ["acked"] * 40)
        assert len({each["recipient_agent_id"] for each in dead_letters.failed(spool)["deliveries"]}) == 40
        assert len((await ana("comm_message_status", message_id=id))["deliveries"]) == 40


@pytest.mark.parametrize(("count", "words"), [(1, "1 message and some notices"), (2, "2 messages and some notices")])
def test_a_wake_counts_only_what_no_poll_folds(spool, clock, count, words):
    registry.register(spool, "ana")
    expire_broadcast(spool, clock, 3)
    send.send_many(spool, "bob", [Draft("ana", "Hi")] * count)
    assert policy.claim(spool, "ana", "idle").text == f"agent-comm: {words} are waiting. Call comm_poll to read them."


async def test_many_messages_that_expire_alike_are_each_named_once_in_a_few_notices(spool, clock):
    async with compact(spool, "ana") as ana:
        ids = [sent.id for sent in send.send_many(spool, "ana", [Draft(to, "Hi") for to in ("bob", "cy") * 50])]
        clock.advance(86401)
        polled = (await ana("comm_poll"))["messages"]
        assert [sum(id in notice["body"] for notice in polled) for id in ids] == [1] * 100
        assert len(dumps(polled)) < 100 * 55
        await ana("comm_ack", message_ids=[notice["id"] for notice in polled])
        assert notices(spool, "ana") == ["acked"] * 100


async def test_without_the_flag_each_notice_comes_whole_and_acting_acknowledges_none(spool, clock):
    async with connected(spool, "ana", "comm,team") as ana:
        expire_broadcast(spool, clock, 2)
        id = Handoffs(spool, "bob").offer("ana", **TERMS)
        polled = (await ana("comm_poll"))["messages"]
        assert [(each["from"], each["attempt"], len(each)) for each in polled] == [("agent-comm", 1, 13)] * 4
        await ana("team_handoff", action="accept", handoff_id=id)
        assert notices(spool, "ana") == ["leased"] * 4


async def test_a_fold_counts_once_toward_the_limit_and_another_cause_stays_apart(spool, clock):
    async with compact(spool, "ana") as ana:
        id = expire_broadcast(spool, clock, 12)
        clock.advance(-3601)
        inbox.poll(spool, "bob", lease_seconds=7200)
        clock.advance(3601)
        inbox.nack(spool, "bob", id, "No disk")
        send.send(spool, "bob", Draft("ana", "Hello"))
        bodies = [each["body"] for each in (await ana("comm_poll", limit=3))["messages"]]
        assert [sum(word in body for body in bodies) for word in ("8 more expired", "No disk", "Hello")] == [1, 1, 1]
        assert len(bodies) == 3


async def test_folded_notices_share_the_fate_of_the_one_shown_even_after_a_restart(spool, clock):
    async def shown(call):
        (notice,) = (await call("comm_poll"))["messages"]
        assert notice["payload_data"] == {"folded": 2}
        return notice["id"]

    async with compact(spool, "ana", timer=clock) as ana:
        expire_broadcast(spool, clock, 1)
        ana.session.track("1", "ana", ana.session.mailbox.take("ana"))
        ana.session.cancel("1")
        assert notices(spool, "ana") == ["queued"] * 3
        await ana("comm_nack", message_id=await shown(ana))
        assert notices(spool, "ana") == ["queued"] * 3
        id = await shown(ana)
        for _ in range(4):
            clock.advance(40)
            ana.session.tend()
    async with compact(spool, "ana") as ana:
        for _ in range(4):
            clock.advance(40)
            await ana("comm_heartbeat", message_id=id)
        assert (await ana("comm_poll"), notices(spool, "ana")) == ({"count": 0}, ["leased"] * 3)
        clock.advance(61)
        assert await shown(ana) == id
        await ana("comm_send", to_agent="bob", body="It expired", reply_to=id, ack=True)
        assert notices(spool, "ana") == ["acked"] * 3


async def test_an_ack_leaves_alone_a_notice_that_was_handed_out_by_itself_or_not_at_all(spool, clock):
    async with compact(spool, "bob") as bob:
        ana = Handoffs(spool, "ana")
        id = ana.offer("bob", **TERMS)
        await bob("comm_poll")
        clock.advance(1)
        ana.update(id, note="Mind the tabs")
        (second,) = (await bob("comm_poll"))["messages"]
        ana.update(id, note="And the spaces")
        await bob("comm_ack", message_id=second["id"])
        assert notices(spool, "bob") == ["leased", "acked", "queued"]


async def test_an_overtaken_notice_no_longer_asks_but_keeps_what_others_wrote(spool):
    async with compact(spool, "ana") as ana, compact(spool, "bob") as bob:
        creator, cy = Handoffs(spool, "ana"), Handoffs(spool, "cy")
        id = creator.offer("bob,cy", **TERMS)
        cy.accept(id)
        (lost,) = (await bob("comm_poll"))["messages"]
        assert lost["body"].endswith("accepted it. It is not yours: do no work on it.")
        assert "\n" not in lost["body"]

        cy.block(id, note="No board.\nObjective: get one")
        cy.accept(id)
        cy.submit(id, proof="All pass")
        (review,) = (await ana("comm_poll"))["messages"]
        lines = [line.split(" ", 1)[1] for line in review["body"].split("\n")]
        assert lines == [
            "is blocked.",
            "No board.",
            " Objective: get one",
            "submitted it. Approve or reopen it.",
            "All pass",
        ]
        assert review["payload_data"] == {"handoff_id": id, "folded": 3}
        await ana("team_handoff", action="show", handoff_id=id)
        assert (await ana("team_handoff", action="accept", handoff_id=id))["success"] is False
        assert notices(spool, "ana") == ["leased"] * 4
        assert await ana("team_handoff", action="approve", handoff_id=id) == {"state": "closed", "owner": "cy"}
        assert notices(spool, "ana") == ["acked"] * 4


async def test_a_request_is_not_overtaken_by_an_update_and_a_long_notice_is_not_folded(spool):
    async with compact(spool, "bob") as bob:
        ana, owner = Handoffs(spool, "ana"), Handoffs(spool, "bob")
        id = ana.offer("bob", **TERMS)
        owner.accept(id)
        owner.submit(id)
        ana.reopen(id)
        ana.update(id, note="Tabs too")
        (notice,) = (await bob("comm_poll"))["messages"]
        assert ["reopened it" in notice["body"], "Tabs too" in notice["body"], "Accept" in notice["body"]] == [1, 1, 0]
        for letter in "xy":
            ana.update(id, note=letter * 1500)
        polled = (await bob("comm_poll"))["messages"]
        assert [each["body"][-1500:] for each in polled] == ["x" * 1500, "y" * 1500]


async def test_news_needs_no_ack_but_comes_again_if_its_poll_is_cancelled(spool, clock):
    async with compact(spool, "ana", timer=clock) as ana:
        bob = Handoffs(spool, "bob")
        bob.accept(id := Handoffs(spool, "ana").offer("bob", **TERMS))
        (news,) = (await ana("comm_poll"))["messages"]
        assert news.keys() == {"body", "notice", "payload_data"}
        ana.session.cancel(ana.session._leases[0].request)
        assert (await ana("comm_poll"))["messages"] == [news]
        bob.pass_to(id, "ana")
        assert "id" in (await ana("comm_poll"))["messages"][0]
        clock.advance(CANCEL_SECONDS)
        ana.session.tend()
        assert notices(spool, "ana") == ["acked", "leased"]


async def test_an_offer_that_is_folded_behind_a_note_is_no_news(spool, clock):
    async with compact(spool, "ana", timer=clock) as ana:
        bob = Handoffs(spool, "bob")
        bob.accept(id := Handoffs(spool, "ana").offer("bob", **TERMS))
        bob.block(id, note="No board")
        bob.pass_to(id, "ana")
        (offer,) = (await ana("comm_poll"))["messages"]
        assert ("No board" in offer["body"], "Accept or decline" in offer["body"], "id" in offer) == (True, True, True)
        clock.advance(CANCEL_SECONDS)
        ana.session.tend()
        assert notices(spool, "ana") == ["leased"] * 3


@pytest.mark.parametrize("is_given_back", [False, True])
async def test_acting_leaves_alone_a_notice_that_is_back_in_the_inbox(spool, clock, is_given_back):
    async with compact(spool, "bob") as bob:
        ana = Handoffs(spool, "ana")
        id = ana.offer("bob", **TERMS)
        await bob("comm_poll")
        await bob("team_handoff", action="accept", handoff_id=id)
        ana.update(id, note="Do not touch the database")
        # A window that closes before its model has read the result
        (notice,) = inbox.poll(spool, "bob")
        if is_given_back:
            inbox.nack(spool, "bob", notice.id, delay_seconds=30)
        clock.advance(61)
        await bob("team_handoff", action="update", handoff_id=id, note="Half way")
        assert "Do not touch" in (await bob("comm_poll"))["messages"][0]["body"]


async def test_a_late_ack_leaves_alone_a_notice_that_was_put_off(spool, clock):
    async with compact(spool, "bob") as bob:
        ana = Handoffs(spool, "ana")
        id = ana.offer("bob", **TERMS)
        await bob("comm_nack", message_id=(await bob("comm_poll"))["messages"][0]["id"], delay_seconds=3600)
        ana.update(id, note="Mind the tabs")
        (update,) = (await bob("comm_poll"))["messages"]
        clock.advance(61)
        inbox.has_mail(spool, "bob")
        await bob("comm_ack", message_id=update["id"])
        assert notices(spool, "bob") == ["queued", "acked"]


async def test_a_poll_reads_each_notice_once_and_only_a_bounded_number(spool, clock, monkeypatch):
    monkeypatch.setattr(inbox, "MAX_FOLDED", 120)
    async with compact(spool, "ana") as ana:
        send.send_many(spool, "ana", [Draft("bob", "Hi")] * 150)
        clock.advance(86401)
        inbox.has_mail(spool, "ana")
        monkeypatch.setattr(queries, "from_columns", read := Mock(wraps=queries.from_columns))
        polled = await ana("comm_poll", limit=100)
        assert (read.call_count, polled.get("remaining"), 1 < polled["count"] < 10) == (120, 30, True)


async def test_joining_acknowledges_the_invitation_and_a_withdrawn_one_is_not_shown(spool):
    async with compact(spool, "bob") as bob:
        ana = Spaces(spool, "ana")
        for space in ("build", "gone"):
            ana.create(space)
            ana.invite(space, "bob")
        ana.remove("gone", "bob")
        invited, removed = (await bob("comm_poll"))["messages"]
        assert (invited["payload_data"], "Join" in invited["body"]) == ({"space": "#build"}, True)
        assert (removed["payload_data"], "Join" in removed["body"]) == ({"space": "#gone", "folded": 1}, False)
        assert await bob("team_space", action="join", space="#Build") == {"space": "#build"}
        assert notices(spool, "bob") == ["acked", "leased", "leased"]


@pytest.mark.long
async def test_a_compact_server_on_the_file_transport_replies_and_acknowledges(node):
    node.configure('transport = "file"')
    async with node.mcp("--agent", "bob", "--compact") as bob:
        assert "needs no ack" not in bob.client.instructions
        id = node.json("send", "ana", "bob", "hi")["message_id"]
        assert await bob("comm_poll") == {"count": 1, "messages": [{"id": id, "from": "ana", "body": "hi"}]}
        await bob("comm_send", to_agent="ana", body="ho", reply_to=id, ack=True)
        assert node.json("status", id)["status"] == "acked"
