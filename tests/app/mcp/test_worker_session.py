"""The tools of a worker's session, which keep to one conversation."""

import asyncio
import contextlib
import json
import sys

import mcp
import pytest

from agent_comm.install import launch
from agent_comm.mcp import server, tools, worker_tools
from agent_comm.mcp.worker_session import TURN_REPORT_SECONDS, WorkerSession
from agent_comm.node import liveness
from agent_comm.node.agents import registry
from agent_comm.node.attachments.finding import Upload
from agent_comm.node.branches import bundles
from agent_comm.node.home import Home
from agent_comm.node.mail import inbox, send, signal_admin, status, steps
from agent_comm.node.mail.messages import Draft
from agent_comm.node.team import handoff_files, handoffs
from support.marked_worker import working
from support.nodes import Tools

pytestmark = pytest.mark.anyio


@contextlib.asynccontextmanager
async def session_of(spool, conversation, **options):
    session = WorkerSession(spool, "coder", conversation, "/work", **options)
    offered = worker_tools.narrowed(tools.load(launch.DEFAULT_TOOLSETS), session)
    async with mcp.Client(server.build(offered, lambda ctx: session)) as client:
        call = Tools(client)
        call.session = session
        yield call


def mail(spool, sender, body, to="coder", **options):
    return send.send(spool, sender, Draft(to, body, **options)).id


def standing(spool, id):
    return status.message_status(spool, id)["status"]


def offer(spool, sender="ana", to="coder", **options):
    return handoffs.offer(spool, sender, to, None, objective="Fix it", deliverable="Tests", **options)["handoff_id"]


@pytest.fixture
def prompt(spool):
    """The id of the question that the bridge holds, which is also that of its conversation."""
    for name in ("ana", "bob"):
        registry.register(spool, name)
    with working(spool):
        id = mail(spool, "ana", "Fix it?", choices=["Done", "No"])
        inbox.poll(spool, "coder", lease_seconds=3600)
        steps.report(spool, "coder", id, id, [], "working", "Thinking")
        yield id


async def test_a_session_reads_only_its_conversation_and_nothing_that_may_not_start_the_worker(spool, prompt):
    signal_admin.add(spool, "ci", "coder")
    refused = mail(spool, "ci", "A signal", conversation_id=prompt, priority="high")
    elsewhere, overheard = mail(spool, "bob", "Another job"), mail(spool, "ana", "Psst", "bob", conversation_id=prompt)
    first = mail(spool, "ana", "One more thing", conversation_id=prompt, attachments=[Upload(bundles.NAME, b"x")])
    second = mail(spool, "ana", "And another", conversation_id=prompt)
    async with session_of(spool, prompt) as call:
        polled = await call("comm_poll", limit=1)
        assert ([each["id"] for each in polled["messages"]], polled["remaining"]) == ([first], 1)
        read = await call("comm_get_conversation")
        assert [each["id"] for each in read["messages"]] == [prompt, first, second]
        assert (await call("comm_get_conversation", limit=1, after=prompt))["messages"][0]["id"] == first
        assert (await call("comm_get_conversation", conversation_id=elsewhere))["error"] == "not_allowed"
        assert (await call("comm_message_status", message_id=first))["body"] == "One more thing"
        for id in (refused, elsewhere, overheard):
            assert (await call("comm_message_status", message_id=id, save_to="in"))["error"] == "unknown_message"
            assert (await call("team_message", action="frame", message_id=id))["error"] == "unknown_message"
        assert (await call("team_space", action="History", space="tides"))["error"] == "not_allowed"
    assert {standing(spool, id) for id in (refused, elsewhere, second)} == {"queued"}


async def test_a_session_passes_on_no_file_of_another_conversation(spool, prompt):
    async with session_of(spool, prompt) as call:
        for conversation, outcome in ((prompt, None), ("another", "not_allowed")):
            id = mail(spool, "bob", "A file", conversation_id=conversation, attachments=[Upload("a.txt", b"x")])
            path = status.find_message(spool, id).attachments[0].path
            assert (await call("comm_send", to_agent="ana", body="See", attachments=[path])).get("error") == outcome


async def test_a_session_settles_only_the_mail_that_it_polled(spool, prompt):
    own, returned = (mail(spool, "ana", "More", conversation_id=prompt) for _ in range(2))
    async with session_of(spool, prompt) as call:
        await call("comm_poll")
        assert (await call("comm_ack", message_id=own))["success"]
        assert (await call("comm_nack", message_id=returned))["success"]
        inbox.poll(spool, "coder")
        for tool in ("comm_ack", "comm_nack"):
            for id in (prompt, returned):
                assert "acknowledged for you" in (await call(tool, message_id=id))["message"]
        answered = await call("comm_send", to_agent="ana", body="Done", reply_to=prompt)
        assert "Your final answer is sent as the answer" in answered["message"]
    assert [standing(spool, id) for id in (own, prompt, returned)] == ["acked", "leased", "leased"]


async def test_mail_that_a_turn_polled_and_left_waits_again_when_the_turn_ends(spool, prompt, clock):
    left, done = (mail(spool, "ana", "More", conversation_id=prompt) for _ in range(2))
    async with session_of(spool, prompt, timer=clock) as call:
        await call("comm_poll", lease_seconds=9999)
        await call("comm_ack", message_id=done)
        clock.advance(TURN_REPORT_SECONDS)
        call.session.tend()
        assert standing(spool, left) == "leased"
        steps.report(spool, "coder", prompt, None, [], None, "")
        call.session.tend()
    assert [each.id for each in inbox.poll(spool, "coder")] == [left]


@pytest.mark.parametrize("as_reply", [True, False])
async def test_an_answer_comes_back_to_the_session_that_asked(spool, prompt, as_reply):
    earlier = mail(spool, "bob", "Written before the question", conversation_id=prompt)
    async with session_of(spool, prompt) as call:
        asking = asyncio.create_task(call("comm_send", to_agent="bob", body="Which port?", wait_reply_seconds=50))
        with inbox.bell(spool, "bob") as bell:
            (question,) = await bell.until_async(lambda: asyncio.to_thread(inbox.poll, spool, "bob"), 50)
        aside = mail(spool, "ana", "Not the answer", conversation_id=prompt)
        mail(spool, "bob", "8420", **{"reply_to": question.id} if as_reply else {"conversation_id": prompt})
        assert (question.conversation_id, (await asking)["reply"]["body"]) == (prompt, "8420")
        elsewhere = mail(spool, "bob", "Another job")
        for thread in ("reply_to", "conversation_id"):
            assert (await call("comm_send", to_agent="bob", body="Hi", **{thread: elsewhere}))["error"] == "not_allowed"
    assert {standing(spool, id) for id in (earlier, aside)} == {"queued"}


async def test_a_session_leaves_its_handoff_to_the_bridge_and_sees_no_other(spool, prompt):
    with handoff_files.staged(spool, [Upload("notes.txt", b"x")]) as files:
        id = offer(spool, files=files)
    other = offer(spool, "bob")
    handoffs.run(spool, "accept", id, "coder")
    async with session_of(spool, id) as call:
        assert await call("comm_poll") == {"count": 0, "messages": [], "remaining": 0}
        assert (await call("team_handoff", action="update", handoff_id=id, note="Halfway"))["state"] == "accepted"
        for action, which in (("submit", id), ("decline", id), ("show", other), ("accept", other)):
            assert (await call("team_handoff", action=action, handoff_id=which))["error"] == "not_allowed"
        baton = {"objective": "Review it", "deliverable": "A verdict"}
        delegated = (await call("team_handoff", action="offer", to="bob", baton=baton))["handoff_id"]
        listed = await call("team_handoff", action="list")
        assert {each["handoff_id"] for each in listed["handoffs"]} == {id, delegated}


async def test_a_session_cannot_change_what_the_worker_is(spool, prompt):
    before = registry.list_agents(spool)
    async with session_of(spool, prompt) as call:
        for tool in ("comm_deregister", "comm_register_agent", "comm_cleanup", "comm_relay_gen_secret", "team_signal"):
            assert (await call(tool))["error"] == "unknown_tool"
        for change in ({"action": "rename", "name": "boss"}, {"action": "profile", "profile": "listener"}):
            assert not (await call("team_agent", **change))["success"]
        assert (await call("comm_send", from_agent="ana", to_agent="bob", body="Hi"))["error"] == "wrong_agent"
        assert (await call("team_agent", action="trust", address="ana"))["tier"]
    assert registry.list_agents(spool) == before


@pytest.mark.long
async def test_the_real_server_uses_the_spool_takes_no_name_and_offers_no_channel(node):
    conversation = "--${HOME} é"
    with working(node.spool):
        id = mail(node.spool, "ana", "More", conversation_id=conversation)
    node.configure('transport = "file"')
    command = launch.session_server(Home(node.home), "coder", conversation)
    assert "${HOME}" not in json.dumps(command)
    started = mcp.StdioServerParameters(command=sys.executable, args=command[1:])
    async with mcp.Client(started, client_info=mcp.types.Implementation(name="claude-code", version="1")) as client:
        assert "coder@laptop, a worker" in client.instructions
        assert not client.server_capabilities.experimental
        assert [each["id"] for each in (await Tools(client)("comm_poll"))["messages"]] == [id]
        assert not liveness.is_live(node.spool.home, "coder")


@pytest.mark.parametrize("words", [("--worker-session", "61"), ("--agent", "coder", "--worker-session", "no hex")])
def test_a_server_that_names_no_session_is_refused(node, words):
    assert node.cli("mcp", *words, "--json").json["error"] == "invalid_input"


async def test_a_session_cancels_only_what_it_sent_in_its_own_conversation(spool):
    with working(spool):
        registry.register(spool, "ana")
        asked, elsewhere = mail(spool, "ana", "Fix it"), mail(spool, "coder", "Other work", to="ana")
        async with session_of(spool, asked) as call:
            own = (await call("comm_send", to_agent="ana", body="Later", delay_seconds=60))["message_id"]
            results = [await call("team_message", action="cancel", message_id=id) for id in (own, asked, elsewhere)]
    assert [each.get("outcome") or each["error"] for each in results] == ["cancelled", "wrong_agent", "unknown_message"]


async def test_a_session_acknowledges_by_a_reply_or_a_poll_only_what_it_was_handed(spool, prompt):
    held = mail(spool, "ana", "Also in the prompt", conversation_id=prompt)
    inbox.poll(spool, "coder")
    first, second = (mail(spool, "ana", body, conversation_id=prompt) for body in ("One", "Two"))
    async with session_of(spool, prompt, is_compact=True) as call:
        assert (await call("comm_poll"))["messages"][0].keys() == {"id", "from", "body", "conversation_id"}
        reply = {"to_agent": "ana", "body": "Noted", "ack": True}
        assert (await call("comm_send", **reply, reply_to=held))["error"] == "not_allowed"
        assert (await call("comm_poll", ack_ids=[second, held]))["error"] == "not_allowed"
        assert inbox.count_waiting(spool, "ana") == 0
        await call("comm_send", **reply, reply_to=first)
        await call("comm_poll", ack_ids=[second])
    assert [standing(spool, id) for id in (held, first, second)] == ["leased", "acked", "acked"]
