"""`bridge --acp` as its user runs it."""

# ruff: noqa: F811
import sys

import pytest

from support import acp_agent, wait_until
from support.bridging import ana, bodies, delivery  # noqa: F401
from support.repositories import Repo, needs_git
from support.workers import Coder, is_gone

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="it sends signals")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--acp", "no-such-agent"], "was not found"),
        (["--acp", " "], "--acp is empty"),
        (["--cwd", "nowhere"], "does not exist"),
        (["--cwd", ""], "Give --cwd"),
        (["--permissions", "some"], "ask, deny, edits, all"),
        (["--max-sessions", "0"], "--max-sessions"),
        (["--exec", "cat"], "Name one target"),
        pytest.param(["--worktree"], "repository", marks=needs_git),
    ],
)
@pytest.mark.parametrize("how", ["--once", "--check"])
def test_a_mistake_is_named_and_starts_nothing(node, ana, coder, flags, words, how):
    id = ana.send("coder", "waits")
    ran = node.cli(*coder.arguments(how, *flags))
    assert (ran.code, words in ran.err, delivery(ana, id)["attempt"], coder.starts) == (1, True, 0, []), ran.err


@pytest.mark.parametrize("flags", [["--cwd", "."], ["--worktree"], ["--idle-timeout", "0"]])
def test_a_workers_flag_is_refused_for_another_target(node, flags):
    ran = node.cli("bridge", "bot", "--exec", "cat", "--once", *flags)
    assert (ran.code, f"{flags[0]} works only with --acp" in ran.err) == (1, True)


@needs_git
def test_check_finds_a_missing_log_in_and_person_and_sends_no_prompt(node, ana, tmp_path):
    coder = Coder(node, tmp_path, Repo.create(tmp_path / "shop").path)
    coder.switch("login")
    ran = node.cli(*coder.arguments("--worktree", "--check"))
    assert (ran.code, "unavailable" in ran.err, "log" in ran.err) == (1, True, True), ran.err
    coder.switch("login", on=False)
    assert "person add" in node.json(*coder.arguments("--worktree", "--check"))["warning"]
    node.json("person", "add", "ada")
    assert "warning" not in node.json(*coder.arguments("--check"))
    assert (coder.prompts, coder.alive) == ([], [])


@pytest.mark.long
@pytest.mark.parametrize("ending", ["kill", "terminate"])
def test_a_bridge_ended_mid_turn_leaves_no_process_and_tells_the_resumed_session_of_the_repeat(ana, coder, ending):
    with coder.process() as bridge:
        id = ana.send("coder", "[[once child orphan]] [[once touch started]] [[once wait never]] [[say First.]]")
        wait_until(lambda: coder.has("started"))
        ana.send("coder", "[[say Second.]]", conversation_id=id)
        getattr(bridge, ending)()
        bridge.wait()
    wait_until(lambda: not coder.alive and is_gone(int((coder.state / "orphan").read_text())))
    assert ana.poll() == []
    assert coder.place.json(*coder.arguments("--once"))["replied"] == 2
    assert bodies(ana) == ["First.", "Second."]
    assert ["This is a repeat" in prompt for prompt in coder.prompts] == [False, True, False]
    assert len(acp_agent.calls(coder.state, "session/new")) == 1


@pytest.mark.long
def test_a_handoff_that_outlasts_its_attempts_is_blocked_and_not_left_accepted(node, ana, coder):
    node.configure("max_attempts = 1")
    id = node.json("handoff", "offer", "ana", "coder", "[[touch started]] [[wait never]]", "--deliverable", "x")[
        "handoff_id"
    ]
    with coder.process() as bridge:
        wait_until(lambda: coder.has("started"))
        bridge.kill()
    node.json(*coder.arguments("--once"))
    shown = ana.handoffs.show(id)
    assert (shown["state"], "cut off" in shown["events"][-1]["note"], len(coder.prompts)) == ("blocked", True, 1)
