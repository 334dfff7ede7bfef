"""A worker's answers to requests for permission. The calls have the shapes that the real agents send."""

import asyncio
import contextlib

import pytest

from agent_comm.bridges.acp import tool_actions
from agent_comm.bridges.acp.turns import Diff, ToolCall
from agent_comm.bridges.worker import permissions
from agent_comm.bridges.worker.permissions import Policy, Verdict
from agent_comm.node.person import actions, admin, inbox, writing
from support.bridging import eventually

pytestmark = pytest.mark.anyio

COMMAND = ToolCall("execute", "make", {"command": "make"})


def claude(tool, kind="other", paths=(), **given):
    return ToolCall(kind, tool, given, paths=paths, meta={"claudeCode": {"toolName": tool}})


def codex_mcp(server, tool, **arguments):
    given = {"server": server, "tool": tool, "arguments": arguments}
    return ToolCall("execute", f"{server}: {tool}", given, meta={"is_mcp_tool_call": True})


def gemini_mcp(server, tool):
    return ToolCall(title=f"{tool}()", meta={"gemini-cli": {"mcp": {"server_name": server, "tool_name": tool}}})


def edit(*paths):
    return ToolCall("edit", diffs=(Diff(str(paths[-1]), None, "new"),), paths=tuple(map(str, paths[:-1])))


def shown(call):
    return actions.facts(tool_actions.action(call, "/shop"), "coder")["action"]


class Worker:
    def __init__(self, spool, root):
        self.spool, self.folder, self.files, self.waited = spool, root / "shop", root / "files", []
        self.folder.mkdir()
        self.files.mkdir()

    @contextlib.contextmanager
    def waiting(self, summary):
        self.waited.append(summary)
        yield

    async def decide(self, mode, call, person=None):
        policy = Policy(mode, person, 60)
        return await permissions.decide(
            self.spool, "coder", policy, call, self.folder, [self.files], self.waiting, "job", "ana: Build it"
        )

    async def allows(self, mode, *calls):
        """With nobody to ask."""
        return [(await self.decide(mode, call)).allowed for call in calls]

    async def request(self):
        (thread,) = await eventually(lambda: inbox.threads(self.spool, "ada")["threads"])
        assert thread["conversation_id"] == "job"
        return inbox.thread(self.spool, "ada", "job", 1)[0].messages[0].id


@pytest.fixture
def worker(spool, tmp_path):
    return Worker(spool, tmp_path)


@pytest.mark.parametrize(
    ("answer", "verdict"),
    [
        ("Allow", Verdict(True, "run a command")),
        ("Deny", Verdict(False, "run a command", "The person denied it.")),
        ("Use ninja", Verdict(False, "run a command", "The person denied it.", "Use ninja")),
    ],
)
async def test_the_person_decides_and_their_words_go_to_the_model_alone(worker, spool, answer, verdict):
    admin.add(spool, "ada")
    deciding = asyncio.create_task(worker.decide("edits", COMMAND))
    writing.answer(spool, await worker.request(), answer)
    assert (await deciding, worker.waited) == (verdict, ["run a command"])


async def test_no_person_no_answer_in_time_and_an_action_too_large_are_denials(worker, spool, clock):
    async def reason(call=COMMAND, mode="ask", person=None):
        verdict = await worker.decide(mode, call, person)
        assert not verdict.allowed
        return verdict.reason

    assert "No person has been added" in await reason()
    admin.add(spool, "ada")
    assert "No person is named" in await reason(person="eve")
    assert "--permissions deny" in await reason(mode="deny")
    assert "too large to show" in await reason(ToolCall("execute", "x", {"command": "x" * 30_000}))
    assert inbox.threads(spool, "ada")["threads"] == []

    deciding = asyncio.create_task(reason())
    await worker.request()
    clock.advance(61)
    assert await deciding == "No answer came in time."
    assert await worker.allows("all", COMMAND) == [True]


async def test_only_our_approved_tools_need_no_asking_and_no_title_or_argument_imitates_them(worker):
    ours = (
        claude("mcp__agent-comm__comm_send"),
        codex_mcp("agent-comm", "comm_send"),
        gemini_mcp("agent-comm", "comm_ack"),
    )
    assert all(await worker.allows("deny", *ours))
    others = (
        claude("mcp__agent-comm__comm_relay_gen_secret"),
        claude("mcp__agent-comm__x__comm_send"),
        codex_mcp("other", "comm_send"),
        gemini_mcp("other", "comm_send"),
        ToolCall("other", "agent-comm_comm_send", {"command": "agent-comm_comm_send"}),
        ToolCall("execute", "mcp__agent-comm__comm_send"),
        ToolCall("execute", "agent-comm: comm_send", {"server": "agent-comm", "tool": "comm_send"}),
    )
    assert not any(await worker.allows("deny", *others))


async def test_the_mails_files_may_be_read_and_nothing_more(worker, tmp_path):
    file, files, outside = str(worker.files / "a.txt"), str(worker.files), str(tmp_path / "secret")
    (worker.files / "link").symlink_to(outside)
    gemini = "The Agent needs access to read an attached file outside your workspace: "
    reads = (
        claude("Read", "read", (file,), file_path=file),
        ToolCall("other", files, {"filepath": file, "parentDir": files}, paths=(file, files)),
        ToolCall("read", text=gemini + file),
    )
    assert all(await worker.allows("deny", *reads))
    others = (
        *(ToolCall("read", paths=paths) for paths in [(), (file, outside), (f"{files}/link",), (f"{files}-2/a",)]),
        ToolCall("read", raw_input={"command": f"cat {file}; make"}, paths=(file,)),
        ToolCall("execute", text=gemini + file),
        ToolCall("read", text=gemini + outside),
        edit(file),
    )
    assert not any(await worker.allows("edits", *others))


async def test_edits_allows_ordinary_files_in_the_folder_alone(worker, spool, tmp_path):
    shop = worker.folder
    (shop / "out").symlink_to(tmp_path)
    (shop / "hooks").symlink_to(shop / ".git" / "hooks")
    (shop / ".gemini").symlink_to(shop / "plain")
    inside = edit(shop / "src" / "new.py"), edit(shop / "old", shop / ".gitignore")
    assert await worker.allows("edits", *inside) == [True, True]
    assert await worker.allows("ask", *inside) == [False, False]

    names = ["", "../a", "out/a", "out/../a", ".git", "lib/.GIT/config", "hooks/pre-commit", "a\0", ".mcp.json"]
    names += [".claude/settings.json", ".gemini/settings.json", "opencode.json"]
    others = [edit(shop / name) for name in names] + [edit("a"), edit("~/a"), edit(tmp_path / "a", shop / "a")]
    others += [ToolCall("edit"), ToolCall("edit", raw_input={"command": "make"}, paths=(str(shop / "a"),))]
    assert not any(await worker.allows("edits", *others))

    worker.folder = tmp_path
    assert await worker.allows("edits", edit(tmp_path / "a"), edit(spool.home.path / "config.toml")) == [True, False]
    worker.folder = spool.home.path / "worktree"
    assert await worker.allows("edits", edit(worker.folder / "a")) == [True]


def test_each_agents_command_is_shown_whole_with_where_it_runs():
    assert shown(claude("Bash", "execute", command="make", description="Build")) == {"command": "make"}
    assert shown(ToolCall("execute", "make", {"command": "make", "cwd": "/shop"})) == {"command": "make"}
    assert '"cwd": "/etc"' in shown(ToolCall("read", "Read", {"command": "cat a", "cwd": "/etc"}))["options"]
    assert shown(ToolCall("execute", "make", text="[in /etc]")) == {"command": "make", "details": "[in /etc]"}


def test_a_tool_is_shown_with_its_arguments_or_with_a_caution():
    assert shown(codex_mcp("db", "drop", table="a")) == {"tool": "db: drop", "arguments": '{\n  "table": "a"\n}'}
    assert list(shown(ToolCall("other", "db_drop"))) == ["call", "caution"]


def test_a_small_edit_of_a_large_file_shows_every_changed_line_and_every_path():
    old = [f"line {number}" for number in range(1, 50_001)]
    new = [*old[:999], "one", *old[1000:1100], *old[1101:]]
    diffs = Diff("/shop/b", "\n".join(old), "\n".join(new)), Diff("/shop/c", None, "text")
    facts = shown(ToolCall("edit", "Edit files", diffs=diffs, paths=("/shop/a", "/shop/b")))
    changed = [line for line in facts.pop("change").split("\n") if not line.startswith(" ")]
    assert changed == ["@@ line 997 @@", "-line 1000", "+one", "@@ line 1098 @@", "-line 1101"]
    assert facts == {"file": "/shop/a", "file 2": "/shop/b", "file 3": "/shop/c", "new content": "text"}
