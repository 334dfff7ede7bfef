"""Hooks leave a worker's name alone, and stay silent inside the agent that a worker has started."""

import json
import subprocess
import sys

import pytest

from agent_comm.hooks import headless
from agent_comm.node.agents import bridged
from support.marked_worker import working

PAYLOAD = {"session_id": "one", "cwd": "/", "tool_name": "Bash", "tool_input": {"command": "ls"}}
# Runs the command in its first argument. Its other arguments make it look like a worker to the processes below it.
PARENT = "import json, subprocess, sys; sys.exit(subprocess.call(json.loads(sys.argv[1])))"


def hook(node, event, *flags):
    ran = node.cli("hook", event, "--client", "claude-code", *flags, stdin=json.dumps(PAYLOAD).encode())
    assert (ran.code, ran.err) == (0, "")
    return ran.out


def test_a_window_under_a_running_workers_name_gets_no_wake_and_reports_nothing(node):
    with working(node.spool):
        bridged.report(node.spool, "coder", "working", "/srv/shop", None, None)
        node.client("ana").send("coder", "Fix it", priority="high")
        assert [hook(node, event, "--agent", "coder") for event in ("start", "prompt", "tool", "stop")] == [""] * 4
        assert [node.agent("coder@laptop")[key] for key in ("activity", "folder")] == ["working", "/srv/shop"]
    assert "1 message is waiting" in hook(node, "stop", "--agent", "coder")


def test_hooks_in_a_workers_agent_take_no_name_and_ask_nobody(node, monkeypatch):
    node.json("person", "add", "ada")
    node.json("away", "on")
    monkeypatch.setenv(headless.SESSION_VARIABLE, "coder")
    assert [hook(node, event) for event in ("start", "prompt", "ask", "stop")] == [""] * 4
    assert hook(node, "ask", "--agent", "ana") == ""
    assert (node.json("agents")["count"], node.json("stats")["total_messages"]) == (1, 0)


@pytest.mark.long
@pytest.mark.parametrize(("words", "is_silent"), [(["--acp", "codex"], True), (["--exec", "codex --acp"], False)])
def test_without_the_variable_a_worker_is_known_among_the_processes_above(node, words, is_silent):
    command = json.dumps([*node.command, "hook", "start", "--client", "claude-code"])
    parent = [sys.executable, "-c", PARENT, command, "bridge", "coder", *words]
    done = subprocess.run(parent, input=json.dumps(PAYLOAD), capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr, done.stdout == "") == (0, "", is_silent)
