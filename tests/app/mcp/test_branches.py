import contextlib
import os

import mcp
import pytest

from agent_comm.mcp import remote_tools, server, tools
from agent_comm.mcp.session import AgentSession
from agent_comm.node.agents import registry
from support.nodes import Tools
from support.repositories import Repo, needs_git

pytestmark = [pytest.mark.anyio, needs_git]
OFFER = {"action": "offer", "to": "bob", "baton": {"objective": "Fix it"}, "branch": "HEAD"}


@contextlib.asynccontextmanager
async def handoff_tool(spool, agent, folder=None):
    """The tool of a window in a folder or, without one, of a token's holder."""
    for name in ("ana", "bob"):
        registry.register(spool, name)
    session = AgentSession(spool, agent, folder=folder and str(folder))
    offered = tools.load("team") if folder else remote_tools.load(("team",), agent)
    async with mcp.Client(server.build(offered, lambda ctx: session)) as client:
        yield lambda **arguments: Tools(client)("team_handoff", **arguments)


async def test_a_window_sends_and_fetches_within_its_folder_and_a_tokens_holder_does_neither(spool, tmp_path):
    mine, theirs = Repo.create(tmp_path / "mine"), Repo.create(tmp_path / "theirs" / "shop")
    mine.git("worktree", "add", tmp_path / "linked")
    async with handoff_tool(spool, "ana", tmp_path / "linked") as ana:
        id = (await ana(**OFFER))["handoff_id"]
    async with handoff_tool(spool, "bob", theirs.path.parent) as bob:
        fetched = await bob(action="fetch", handoff_id=id, repo="shop", branch="work")
        assert fetched["head"] == theirs.head("work") == mine.head()
        assert (await bob(action="fetch", handoff_id=id, repo=str(mine.path)))["error"] == "not_allowed"
        assert (await bob(action="accept", handoff_id=id, branch="work"))["error"] == "invalid_input"
    async with handoff_tool(spool, "bob") as holder:
        assert (await holder(action="fetch", handoff_id=id))["error"] == "not_allowed"
        assert (await holder(**OFFER | {"to": "ana"}))["error"] == "unknown_argument"


async def test_a_tool_reaches_no_repository_outside_sends_no_secret_and_runs_no_filter(spool, tmp_path):
    outside, inside = Repo.create(tmp_path / "outside"), Repo.create(tmp_path / "work" / "shop")
    (tmp_path / "work" / "link").symlink_to(outside.path)
    Repo(tmp_path / "work").write({"pointer/.git": f"gitdir: {outside.path}/.git"})
    inside.commit("Filter", {".gitattributes": "* filter=mark\n"})
    inside.git("config", "filter.mark.clean", f"touch {tmp_path}/ran; cat")
    os.utime(inside.path / "README", (0, 0))
    async with handoff_tool(spool, "ana", tmp_path / "work") as ana:
        for repo in ("../outside", "link", "pointer"):
            assert (await ana(**OFFER, repo=repo))["error"] == "not_allowed"
        assert (await ana(**OFFER, repo="shop"))["success"] and not (tmp_path / "ran").exists()
        inside.commit("Secret", {"config/.env": "A=1"})
        assert "config/.env" in (await ana(**OFFER, repo="shop"))["message"] and (tmp_path / "ran").exists()
    outside.write({"below/a": ""})
    async with handoff_tool(spool, "ana", outside.path / "below") as ana:
        assert (await ana(**OFFER))["error"] == "not_allowed"
