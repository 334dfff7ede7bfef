import contextlib
import json
from pathlib import Path

import mcp
import pytest

from agent_comm.mcp import budget, remote_tools, server, tools
from agent_comm.mcp.session import AgentSession
from agent_comm.node.agents import registry
from agent_comm.node.attachments.finding import Upload
from agent_comm.node.mail import send
from agent_comm.node.mail.messages import Draft
from agent_comm.team import Handoffs
from support.files import contents, kept, read_tree, write_tree
from support.nodes import Tools

pytestmark = pytest.mark.anyio

BATON = {"objective": "Fix it", "deliverable": "A patch"}


@pytest.fixture
def work(tmp_path):
    write_tree(tmp_path, {"outside": "s"})
    return write_tree(tmp_path / "work", {"fix.diff": "+1", "[id].tsx": "x", ".env": "s"})


@contextlib.asynccontextmanager
async def connected(spool, agent, folder=None):
    """The tools of a window in a folder or, without one, of a token's holder."""
    for name in ("ana", "bob", "cy"):
        registry.register(spool, name)
    session = AgentSession(spool, agent, folder=folder and str(folder))
    offered = tools.load("comm,team") if folder else remote_tools.load(("comm", "team"), agent)
    async with mcp.Client(server.build(offered, lambda ctx: session)) as client:
        yield Tools(client)


def length(result):
    return len(json.dumps(result, separators=(",", ":"), ensure_ascii=False))


async def test_a_stdio_server_attaches_from_its_working_folder_and_saves_into_it(node, work):
    async with node.mcp("--agent", "ana", cwd=work) as call:
        id = (await call("comm_send", to_agent="ana", body="x", attachments=["fix.diff"]))["message_id"]
        (entry,) = (await call("comm_poll"))["messages"][0]["attachments"]
        assert list(entry) == ["name", "size", "sha256", "media_type", "path"]
        assert contents([entry]) == {"fix.diff": "+1"}
        saved = await call("comm_message_status", message_id=id, save_to="in")
        assert (saved["saved"], saved["attachments"]) == (True, [entry | {"path": str(work / "in/fix.diff")}])
    assert read_tree(work / "in") == {"fix.diff": "+1"}


@pytest.mark.parametrize("given", ["[id].tsx", '["[id].tsx"]', ["[id].tsx"]], ids=str)
async def test_one_path_may_stand_for_a_list(spool, work, given):
    async with connected(spool, "ana", work) as call:
        await call("comm_send", to_agent="ana", body="x", attachments=given)
        assert contents((await call("comm_poll"))["messages"][0]["attachments"]) == {"[id].tsx": "x"}


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("comm_send", {"to_agent": "bob", "body": "x"}),
        ("team_message", {"action": "send", "to": "bob", "body": "x"}),
        ("team_handoff", {"action": "offer", "to": "bob", "baton": BATON}),
    ],
)
async def test_every_tool_that_attaches_does_so_in_the_sandbox_and_never_for_a_token(spool, work, tool, arguments):
    async with connected(spool, "ana", work) as call, connected(spool, "ana") as holder:
        for path in ("../outside", ".env", str(spool.home.spool)):
            assert (await call(tool, **arguments, attachments=["fix.diff", path]))["error"] == "not_allowed"
        assert "Did you mean attachments" in (await call(tool, **arguments, files=["fix.diff"]))["message"]
        assert (await holder(tool, **arguments, attachments=[str(work / "fix.diff")]))["error"] == "unknown_argument"
        assert kept(spool) == (0, 0)
        assert (await call(tool, **arguments, attachments=["fix.diff"]))["success"]
    assert kept(spool)[1] == 1


async def test_a_bound_server_saves_only_its_agents_files_and_only_in_the_sandbox(spool, work):
    async with connected(spool, "bob", work) as bob, connected(spool, "cy", work) as cy:
        id = send.send(spool, "ana", Draft("bob", "x", attachments=[Upload("a", b"a")])).id
        assert (await cy("comm_message_status", message_id=id, save_to="in"))["error"] == "wrong_agent"
        path = (await bob("comm_poll"))["messages"][0]["attachments"][0]["path"]
        assert (await cy("comm_send", to_agent="cy", body="x", attachments=[path]))["error"] == "not_allowed"
        assert (await bob("comm_message_status", message_id=id, save_to="../in"))["error"] == "not_allowed"
        assert "saved" not in await bob("comm_message_status", message_id=id, save_to="")
    assert not (work / "in").exists() and not (work.parent / "in").exists()


async def test_a_tokens_holder_sees_no_path_and_saves_nothing(spool, work):
    async with connected(spool, "bob") as call:
        uploads = [Upload(f"logs/{n}", b"") for n in range(30)]
        handoff = Handoffs(spool, "ana").offer("bob", "Fix it", deliverable="A patch", attachments=uploads)
        polled = await call("comm_poll")
        id = polled["messages"][1]["id"]
        for result in (
            polled,
            await call("comm_message_status", message_id=id),
            await call("comm_get_conversation", conversation_id=handoff),
            await call("team_message", action="frame", message_id=id),
            await call("team_handoff", action="show", handoff_id=handoff),
            await call("team_handoff", action="accept", handoff_id=handoff),
        ):
            assert "logs/0" in str(result) and spool.home.path.parent.name not in str(result)
        assert (await call("comm_message_status", message_id=id, save_to=str(work)))["error"] == "unknown_argument"
        listed = {tool.name: tool for tool in (await call.client.list_tools()).tools}
    assert listed["comm_message_status"].annotations.read_only_hint
    assert "save" not in listed["comm_message_status"].model_dump_json()


async def test_a_large_folder_is_a_summary_in_every_result_and_can_be_read_in_pages(spool, work):
    names = [*(f"logs/{'long' * 50}{n}" for n in range(200)), "fix.diff"]
    uploads = [Upload(name, b"a") for name in names]
    async with connected(spool, "bob", work) as call:
        question = {"to_agent": "ana", "body": "?", "idempotency_key": "k"}
        asked = (await call("comm_send", **question))["message_id"]
        id = send.send(spool, "ana", Draft("bob", "x" * 50_000, reply_to=asked, attachments=uploads)).id
        Handoffs(spool, "ana").offer("bob", "Fix it", deliverable="A patch", context="x" * 15_000, attachments=uploads)
        reply = await call("comm_send", **question, wait_reply_seconds=5)
        polled, status = await call("comm_poll"), await call("comm_message_status", message_id=id, body_offset=0)
        conversation = await call("comm_get_conversation", conversation_id=asked, after=asked)
        accepted = await call("team_handoff", action="accept", handoff_id=polled["messages"][0]["conversation_id"])
        assert max(map(length, (reply, polled, status, conversation, accepted))) <= budget.MAX_CHARACTERS
        for shown in (reply["reply"], polled["messages"][1], status, conversation["messages"][0], accepted["files"][0]):
            summary = shown["all_attachments"]
            assert (shown["attachments"][0]["name"], summary["count"], summary["size"]) == ("fix.diff", 201, 201)
            assert len(shown["attachments"]) <= 5 and len(read_tree(Path(summary["folder"]))) == 201
        seen = status["attachments"]
        while offset := status.get("next_attachment_offset"):
            status = await call("comm_message_status", message_id=id, attachment_offset=offset)
            seen += status["attachments"]
    assert sorted(entry["name"] for entry in seen) == sorted(names)
