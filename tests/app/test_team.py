"""Spaces and handoffs on the command line and as tools."""

import json
import subprocess
import sys

import mcp
import pytest

from agent_comm import AsyncClient
from agent_comm.crypto.encoding import dumps
from agent_comm.mcp import budget, server, tools
from agent_comm.mcp.session import AgentSession
from support import refused
from support.nodes import Tools

BATON = {
    "objective": "Fix the café parser",
    "deliverable": "A patch",
    "context": "It fails on tabs.",
    "dead_ends": ["A regex, too slow", "eval"],
    "proof_bar": "Tests pass",
}
MARKDOWN = """It fails on tabs.

## Objective
Fix the café parser
## Deliverable: A patch
## Dead Ends
* A regex,
  too slow
2. eval

## Proof-bar
Tests pass
"""
LABELLED = "Objective: Fix the café parser\n**Deliverable:** A patch\nContext: It fails on tabs.\nDead ends:\n- A regex, too slow\n- eval\nproof_bar: Tests pass"  # noqa: E501
SAVED = {
    "a.json": json.dumps(BATON).encode(),
    "b.JSON": json.dumps({k.title().replace("_", ""): v for k, v in BATON.items()}).encode("utf-8-sig"),
    "c.toml": "\r\n".join(f"{k} = {json.dumps(v)}" for k, v in BATON.items()).encode(),
    "d.md": MARKDOWN.encode(),
    "e.txt": MARKDOWN.replace("\n", "\r\n").encode("utf-16"),
    "f": LABELLED.encode(),
    "g.md": f"```json\n{json.dumps(BATON)}\n```\n".encode(),
    "h.md": MARKDOWN.replace("## Objective", "Objective\n-----").replace("## Proof-bar", "**Proof bar**").encode(),
}


def connect(node, agent=None):
    session = AgentSession(node.spool, agent)
    return mcp.Client(server.build(tools.load("team"), lambda _: session))


@pytest.mark.parametrize("name", SAVED)
def test_a_baton_reads_the_same_however_it_was_saved(node, tmp_path, name):
    (tmp_path / name).write_bytes(SAVED[name])
    id = node.json("handoff", "offer", "ana", "bob@laptop", "--file", tmp_path / name)["handoff_id"]
    assert node.json("handoff", "show", id)["baton"] == BATON


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.json", b'{"proofbarr": "x"}', "no field"),
        ("a.json", b'{"risks": [1]}', "must be text"),
        ("a.json", b"{,}", "not valid JSON"),
        ("a.toml", b"risks = [", "not valid TOML"),
        ("a.yaml", b"risks: none", "YAML"),
        ("a.md", b"caf\xe9", "UTF-8"),
        ("a.md", b" \n", "empty"),
        ("a.md", None, "Cannot read"),
        pytest.param("a.iso", b"x" * (2**24 + 1), "more than 16 MiB", id="a disk image"),
    ],
)
def test_a_bad_baton_is_refused_by_its_cause(node, tmp_path, name, content, cause):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    ran = node.cli("handoff", "offer", "ana", "bob@laptop", "Fix", "--deliverable", "x", "--file", tmp_path / name)
    assert (ran.code, cause in ran.err) == (1, True), ran.err
    assert node.json("handoff", "list")["count"] == 0


def test_the_handoff_commands_run_a_job_and_print_no_control_codes(node):
    node.client("bob"), node.client("cy")
    offered = node.cli(
        "handoff", "offer", "ana", "bob", "Fix\x1b[2J", "--deliverable", "A patch", "--proof-bar", "Green"
    )
    id = offered.out.removeprefix("Offered: ").strip()
    assert (node.cli("handoff", "acept", id, "bob").code, node.cli("handoff", "approve", id, "bob").code) == (2, 1)
    steps = [
        ("accept", "bob", "accepted"),
        ("block", "bob", "blocked", "--note", "\x1b[31m"),
        ("update", "bob", "accepted", "--file", "-"),
        ("pass", "bob", "offered", "--to", "cy", "--next-action", "Review"),
        ("accept", "cy", "accepted"),
        ("submit", "cy", "submitted", "--proof", "12 passed"),
        ("approve", "ana", "closed"),
        ("reopen", "ana", "accepted"),
        ("decline", "cy", "declined"),
        ("cancel", "ana", "cancelled"),
    ]
    printed = ""
    for command, agent, state, *flags in steps:
        ran = node.cli("handoff", command, id, agent, *flags, stdin=b"# Risks\n- tabs")
        assert f"State: {state}" in ran.out, ran.err
        printed += ran.out
    printed += node.cli("handoff", "show", id).out + node.cli("handoff", "list", "cy", "--state", "cancelled").out
    assert "\x1b" not in printed
    assert "Risks:\n  - tabs\nNext action: Review" in printed
    assert printed.splitlines()[-1].split()[:2] == [id, "cancelled"]
    assert [e["move"] for e in node.json("handoff", "show", id)["events"]] == ["offer", *(step[0] for step in steps)]


def test_the_space_commands_run_and_repeating_one_is_harmless(node):
    node.client("bob")
    for arguments in (
        ("create", "Build", "ana"),
        ("invite", "#build", "ana", "bob"),
        ("join", "build", "bob", "--seat", "reviewer"),
        ("seat", "build", "ana", "lead"),
        ("status", "bob", "--state", "building", "--task", "the parser"),
    ):
        assert node.json("space", *arguments) == node.json("space", *arguments)
    node.json("send", "ana", "#build/reviewer", "one\x1b[2J\ntwo")
    assert node.cli("space", "members", "build").out.splitlines()[2].split() == [
        *("bob@laptop", "member", "reviewer", "active", "always", "building", "the", "parser")
    ]
    assert "ana@laptop to #Build/reviewer: one\\x1b[2J\n  two" in node.cli("space", "history", "build", "bob").out
    assert len(node.json("space", "history", "build")["events"]) == 4
    assert node.cli("space", "list", "bob").out.splitlines()[1].split() == ["#Build", "laptop", "invite-only", "member"]
    assert node.json("space", "status", "bob", "--clear")["current_task"] is None
    assert node.cli("space", "release", "build", "bob", "reviewer").out == "Released: reviewer in #Build\n"
    node.json("space", "remove", "build", "ana", "bob")
    assert node.cli("space", "members", "build", "bob", "--json").json["error"] == "unknown_space"
    node.json("space", "leave", "build", "ana")
    assert node.json("space", "list")["count"] == 0


@pytest.mark.anyio
async def test_the_team_toolset_is_at_most_6_tools_and_5000_bytes(node):
    async with connect(node) as client:
        listed = await client.list_tools()
    text = dumps(listed.model_dump(mode="json", by_alias=True, exclude_none=True))
    assert 0 < len(listed.tools) <= 6
    assert len(text.encode()) <= 5000
    assert "anyOf" not in text


@pytest.mark.anyio
async def test_the_tools_run_a_job_each_as_its_own_agent(node):
    async with connect(node, "ana") as first, connect(node, "bob") as second:
        ana, bob = Tools(first), Tools(second)
        await ana("team_space", action="create", space="build", open=True)
        assert (await bob("team_space", action="join", space="build", whom="", take=False))["success"]
        await bob("team_status", state="free", interruptibility="high")
        assert (await ana("team_space", action="members", space="build"))["members"][1]["state"] == "free"
        id = (await ana("team_handoff", action="offer", to="#build", baton=json.dumps(BATON)))["handoff_id"]
        for wrong, code in (
            ({"action": "acept", "handoff_id": id}, "invalid_input"),
            ({"action": "accept"}, "missing_argument"),
            ({"action": "show", "handoff_id": id, "note": "x"}, "unknown_argument"),
            ({"action": "cancel", "handoff_id": id, "agent_id": "ana"}, "wrong_agent"),
        ):
            assert (await bob("team_handoff", **wrong))["error"] == code
        assert (await bob("team_handoff", action="accept", handoff_id=id))["baton"] == BATON
        for _ in range(10):
            await bob("team_handoff", action="update", handoff_id=id, note="x" * 4000)
        await bob("team_handoff", action="submit", handoff_id=id, proof="12 passed")
        assert (await ana("team_handoff", action="approve", handoff_id=id))["state"] == "closed"
        shown = await ana("team_handoff", action="show", handoff_id=id)
        assert (shown["truncated"], shown["events"][-1]["move"], shown["baton"]) == (True, "approve", BATON)
        assert budget.size(shown) < budget.MAX_CHARACTERS
        assert (await bob("team_handoff", action="list", state="closed"))["count"] == 1
        node.client("ana").send("#build", "y" * 50_000)
        (post,) = (await bob("team_space", action="history", space="build"))["posts"]
        assert (post["truncated"], post["next_offset"]) == (True, len(post["body"]))


def test_a_note_is_written_from_text_a_file_or_stdin_and_read_back_as_a_file(node, tmp_path):
    node.json("space", "create", "build", "ana")
    note, text = ("build", "plan", "ana"), "# Plan\n\n- café\n"
    assert node.cli("space", "note", "write", *note, "one").out == "Saved: plan in #build, version 1\n"
    for version, encoding in enumerate(("utf-8-sig", "utf-16"), 1):
        (tmp_path / "plan.md").write_bytes(text.replace("\n", "\r\n").encode(encoding))
        node.json("space", "note", "write", *note, "--file", tmp_path / "plan.md", "--version", version)
        assert node.json("space", "note", "read", *note)["text"] == text
    assert node.cli("space", "note", "write", *note, "-", "--version", "3", stdin=text.encode()).code == 0
    ran = node.cli("space", "note", "read", "build", "plan")
    assert (ran.out, ran.err) == (text, "Version 4, by ana@laptop\n")
    for wrong, code in (
        (["x"], "stale_version"),
        ([], "invalid_input"),
        (["--file", tmp_path / "no"], "invalid_input"),
    ):
        assert node.cli("space", "note", "write", *note, *wrong, "--json").json["error"] == code
    node.json("space", "note", "write", *note, "\x1b[2J", "--version", "4")
    assert node.cli("space", "note", "read", *note).out == "\\x1b[2J\n"
    assert node.cli("space", "note", "list", "build").out.splitlines()[1].split()[:3] == ["plan", "5", "4"]
    assert node.cli("space", "note", "delete", *note, "--version", "5").out == "Deleted: plan in #build\n"


@pytest.mark.anyio
async def test_the_tools_and_the_async_client_share_notes_and_a_status_by_space(node):
    async with connect(node, "ana") as session, AsyncClient("bob", home=node.home) as bob:
        ana, plan = Tools(session), {"space": "build", "note": "plan"}
        await ana("team_space", action="create", space="build", open=True, history=True)
        assert (await ana("team_space", action="write", **plan, text="one", version=0))["version"] == 1
        await bob.spaces.join("build")
        await bob.spaces.write_note("build", "plan", "two", version=1)
        assert (await ana("team_space", action="write", **plan, text="x", version=1))["error"] == "stale_version"
        assert (await ana("team_space", action="read", space="build"))["error"] == "missing_argument"
        assert (await ana("team_space", action="read", **plan))["text"] == "two"
        await bob.spaces.write_note("build", "plan", '"' * 16_000, version=2)
        cut = await ana("team_space", action="read", **plan)
        assert (cut["truncated"], cut.get("version"), budget.size(cut) < budget.MAX_CHARACTERS) == (True, None, True)
        await ana("team_space", action="delete", **plan, version=3)
        assert (await ana("team_space", action="notes", space="build"))["count"] == 0
        await ana("team_status", state="planning", space="build")
        assert (await ana("team_status", space=""))["state"] is None
        assert (await bob.spaces.members("build"))[0]["state"] == "planning"


def test_a_post_loads_nothing_slow_and_other_mail_loads_no_team_code(node):
    node.json("space", "create", "build", "ana", "--open")
    node.json("space", "join", "build", "bob")
    script = """
import sys
from agent_comm.node import bootstrap
from agent_comm.node.mail import inbox, send
from agent_comm.node.home import Home
from agent_comm.node.mail.messages import Draft
spool = bootstrap.open_spool(Home.locate(sys.argv[1]))
for to in ("bob", "#build"):
    send.send(spool, "ana", Draft(to, "hi"))
    assert inbox.poll(spool, "bob")
    print([m for m in ("agent_comm.node.team.posts", "msgspec", "sqlmodel", "nacl", "httpx") if m in sys.modules])
"""
    ran = subprocess.run([sys.executable, "-c", script, node.home], capture_output=True, text=True, check=True)
    assert ran.stdout.splitlines() == ["[]", "['agent_comm.node.team.posts']"]


def test_taking_a_seat_needs_a_seat(node):
    ana = node.client("ana")
    ana.spaces.create("build")
    with refused("invalid_input", "Name the seat"):
        ana.spaces.seat("build", "")


def test_a_mistyped_command_gets_a_suggestion_that_reads_as_a_sentence(node):
    ran = node.cli("handoff", "acept", "ho_1", "ana")
    assert ran.code == 2 and "Did you mean 'accept'? See: agent-comm handoff --help" in ran.err
