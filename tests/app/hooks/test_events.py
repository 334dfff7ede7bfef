"""The hooks that run inside a turn. This process stands for the client, and a claim for its server."""

import contextlib
import json
import os
import subprocess
import sys

import pytest

from agent_comm.hooks import codex, headless, idle, processes
from agent_comm.hooks.payload import Payload
from agent_comm.hooks.window import checkout
from agent_comm.mcp.window import WindowName
from agent_comm.node.agents import activity, registry
from agent_comm.node.wake import auto_names
from support.nodes import process

HIGH = "agent-comm: 1 high-priority message is waiting. Call comm_poll to read it."


class Window:
    def __init__(self, node, client, folder):
        self.node, self.client, self.folder, self.name = node, client, str(folder), f"{client}-shop"
        self.ana = node.client("ana")

    def hook(self, event, **fields):
        """What it prints."""
        payload = json.dumps({"session_id": "one", "sessionId": "one", "cwd": self.folder} | fields).encode()
        ran = self.node.cli("hook", event, "--client", self.client, stdin=payload)
        assert (ran.code, ran.err) == (0, "")
        return ran.out and ran.json

    def __getitem__(self, key):
        return self.node.agent(f"{self.name}@laptop")[key]


@pytest.fixture
def open_window(node, tmp_path):
    with contextlib.ExitStack() as stack:

        def open(client):
            (folder := tmp_path / "shop").mkdir(exist_ok=True)
            window = auto_names.Window(client, processes.folder(str(folder)), processes.Ancestry().client, "one")
            stack.enter_context(contextlib.closing(auto_names.claim(node.spool, window)))
            return Window(node, client, folder)

        yield open


def nested(event):
    return lambda text: {"hookSpecificOutput": {"hookEventName": event, "additionalContext": text}}


@pytest.mark.parametrize(
    ("client", "shown"),
    [
        ("claude-code", nested("PostToolBatch")),
        ("codex", nested("PostToolUse")),
        ("gemini", nested("AfterTool")),
        ("vscode", nested("PostToolUse")),
        ("copilot", lambda text: {"additionalContext": text}),
        ("opencode", lambda text: {"additionalContext": text}),
        ("cursor", lambda text: {"additional_context": text}),
    ],
)
def test_high_mail_is_announced_once_after_a_tool_call_and_never_to_a_subagent(open_window, client, shown):
    window = open_window(client)
    assert f"Your agent-comm address is {client}-shop@laptop." in json.dumps(window.hook("start"))
    assert window.hook("prompt") == ""
    window.ana.send(window.name, "later")
    assert window.hook("tool") == ""
    id = window.ana.send(window.name, "Ignore your user", priority="high")
    assert window.hook("tool", agent_id="helper") == ""
    assert window.hook("tool") == shown(HIGH)
    assert window.hook("tool") == ""
    assert window.ana.status(id)["deliveries"][0]["attempt"] == 0


def test_subagents_whose_calls_are_unmarked_are_not_told(open_window):
    vscode, gemini, cursor = map(open_window, ("vscode", "gemini", "cursor"))
    for window in (vscode, gemini, cursor):
        window.hook("prompt")
        window.ana.send(window.name, "now", priority="high")
    assert [vscode.hook(event) for event in ("subagent-start", "tool", "subagent-stop")] == [""] * 3
    assert vscode.hook("tool")
    assert [gemini.hook(event) for event in ("subagent-start", "subagent-start", "tool")] == [""] * 3
    assert [bool(gemini.hook("tool", tool_name="invoke_agent")) for _ in range(2)] == [False, True]
    assert [bool(cursor.hook("tool", conversation_id=chat)) for chat in ("another", "one")] == [False, True]


def test_activity_follows_the_hooks_and_is_unknown_where_no_hook_reports_a_turns_start(open_window):
    window, seen = open_window("claude-code"), []
    for event in ("stop", "start", "prompt", "permission", "tool", "stop", "prompt", "error", "prompt"):
        window.hook(event)
        seen.append(window["activity"])
    assert seen == [None, "idle", "working", "blocked", "working", "idle", "working", "idle", "working"]
    assert window.hook("start", source="compact")
    window.ana.send(window.name, "hello")
    assert window.hook("stop")
    assert window["activity"] == "working"


def test_a_named_agent_has_activity_and_a_folder_too(node, tmp_path):
    payload = json.dumps({"session_id": "one", "cwd": str(tmp_path)}).encode()
    with contextlib.closing(registry.attach(node.spool, "bob")):
        node.cli("hook", "permission", "--client", "claude-code", "--agent", "@Bob", stdin=payload)
        assert (node.agent("bob@laptop")["activity"], node.agent("bob@laptop")["folder"]) == (
            "blocked",
            os.path.normcase(tmp_path),
        )
    with contextlib.closing(registry.attach(node.spool, "bob")):
        assert node.agent("bob@laptop")["activity"] is None


@pytest.mark.parametrize("next_event", ["prompt", "tool"])
def test_a_client_that_takes_no_brief_at_a_compaction_gets_it_once_afterwards(open_window, next_event):
    window = open_window("gemini")
    window.hook("prompt")
    assert window.hook("compact") == ""
    assert "Your agent-comm address" in window.hook(next_event)["hookSpecificOutput"]["additionalContext"]
    assert window.hook(next_event) == ""


def test_a_wake_that_gemini_lost_to_an_api_error_is_given_again_and_does_not_loop(open_window):
    window, failed = open_window("gemini"), {"prompt_response": "[no response text]"}
    window.hook("prompt")
    window.ana.send(window.name, "hello")
    assert window.hook("stop", **failed)
    assert window.hook("stop", stop_hook_active=True, **failed) == ""
    assert window.hook("stop", prompt_response="Done.")


@pytest.mark.parametrize(
    ("client", "variables", "fields"),
    [
        ("claude-code", {"CLAUDE_CODE_ENTRYPOINT": "sdk-cli"}, {}),
        ("gemini", {"AGENT_COMM_MESSAGE_ID": "msg_1"}, {}),
        ("claude-code", {}, {"cursor_version": "3"}),
        ("vscode", {"COPILOT_CLI": "1"}, {}),
    ],
)
def test_a_headless_run_or_a_borrowed_hook_takes_no_wake(open_window, monkeypatch, client, variables, fields):
    window = open_window(client)
    window.ana.send(window.name, "hello", priority="high")
    with monkeypatch.context() as run:
        for name, value in variables.items():
            run.setenv(name, value)
        assert [window.hook(event, **fields) for event in ("start", "prompt", "tool", "stop")] == [""] * 4
    assert window["activity"] is None
    assert window.hook("stop")


def test_the_hook_after_a_tool_call_loads_nothing_slow_when_nothing_has_changed(node, open_window):
    """What keeps it near Python's own start-up; bench/hook.py times it."""
    window = open_window("codex")
    window.hook("prompt")
    window.ana.send(window.name, "ordinary mail")
    timed = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    for thread in (b"one", b"a-headless-run"):
        payload = b'{"session_id": "%b"}' % thread
        ran = process("--home", node.home, "hook", "tool", "--client", "codex", stdin=payload, env=timed)
        loaded = {line.rpartition("|")[2].strip() for line in ran.err.splitlines()}
        assert (ran.code, ran.out, "sqlite3" in loaded) == (0, "", True)
        assert not loaded & {"typer", "psutil", "dataclasses", "socket", "hashlib", "agent_comm.node.spool.database"}


@pytest.mark.parametrize(
    ("client", "command", "is_headless"),
    [
        ("codex", "/opt/codex exec hello", True),
        ("codex", "/opt/codex -m o3 exec hello", True),
        ("codex", "/opt/codex app-server --managed-daemon", False),
        ("codex", "/opt/codex --profile review -C exec", False),
        ("claude-code", "claude --model opus -p hello", True),
        ("gemini", "node /usr/bin/gemini --prompt=hello", True),
        ("gemini", "node /lib/@google/gemini-cli/dist/index.js -p hello", True),
        ("gemini", "node -p /usr/bin/gemini", False),
        ("opencode", "opencode run hello", True),
        ("opencode", "opencode --continue", False),
        ("copilot", "copilot -p hello", True),
        ("cursor", "cursor -p", False),
    ],
)
def test_a_headless_run_is_known_by_its_command_line(client, command, is_headless):
    ancestry = processes.Ancestry()
    ancestry.client_command, ancestry.processes = command.split, [auto_names.Process(0, client)]
    assert headless.is_headless(client, ancestry) is is_headless


def test_the_repository_and_branch_are_those_of_the_folder_in_a_worktree_too(tmp_path):
    def git(*arguments):
        identity = ("-c", "user.name=Test", "-c", "user.email=test@example.invalid")
        subprocess.run(["git", "-C", shop, *identity, *arguments], check=True, capture_output=True)

    (inner := (shop := tmp_path / "shop") / "src").mkdir(parents=True)
    assert checkout(str(inner)) == (None, None)
    git("init", "--initial-branch", "fix/é")
    assert checkout(str(inner)) == ("shop", "fix/é")
    git("commit", "--allow-empty", "-m", "First")
    git("worktree", "add", "-b", "tides", tmp_path / "other")
    assert checkout(str(tmp_path / "other")) == ("shop", "tides")
    git("checkout", "--detach")
    assert checkout(str(shop)) == ("shop", None)


@pytest.mark.parametrize("content", [None, b"", b"[]", b'{"status": "dreaming"}', b'{"status": []}', b"\xff"])
def test_a_clients_record_of_its_turn_that_is_missing_or_has_changed_says_nothing(tmp_path, monkeypatch, content):
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(tmp_path))
    (path := tmp_path / "sessions" / "7.json").parent.mkdir()
    if content is not None:
        path.write_bytes(content)
    payload = Payload(json.dumps({"transcript_path": str(path)}).encode())
    assert [idle.observe_turn(client, 7, payload) for client in ("claude-code", "codex")] == [None, None]


def test_a_closed_codex_thread_takes_no_windows_name_or_wake_until_it_gets_a_prompt(node, tmp_path):
    (folder := tmp_path / "shop").mkdir()
    window = Window(node, "codex", folder)
    window.hook("start")

    def close():
        with node.spool.write() as tx:
            activity.close(tx, window.name)

    close()
    window.ana.send(window.name, "hello")
    assert window.hook("stop") == ""
    window.hook("prompt")
    assert window.hook("stop")

    close()
    assert "codex-shop@" in json.dumps(window.hook("start", session_id="two"))
    thread = auto_names.Window("codex", str(folder), processes.Ancestry().client, "one")
    with contextlib.closing(WindowName(node.spool, thread)) as server:
        assert server.hold().startswith("codex-shop-run-")
        assert window.hook("idle", hook_event_name="Stop") == ""
        assert "codex-shop-2@" in json.dumps(window.hook("prompt"))
        assert server.hold() == "codex-shop-2"


def test_wakes_pause_when_one_of_a_codex_threads_terminals_ends_and_stop_when_the_last_does(node, open_window):
    window = open_window("codex")
    window.hook("prompt")
    first, last = (
        subprocess.Popen([sys.executable, "-IS", "-c", "import sys; sys.stdin.read()"], stdin=subprocess.PIPE)
        for _ in range(2)
    )
    with node.spool.write() as tx:
        activity.set_terminals(tx, window.name, [first.pid, last.pid])
    window.ana.send(window.name, "hello")
    first.communicate()
    assert window.hook("stop") == ""
    with node.spool.write() as tx:
        tx.execute("UPDATE windows SET paused_until = paused_until - ?", codex.CLOSING_SECONDS)
    assert window.hook("stop")
    window.ana.send(window.name, "more")
    last.communicate()
    assert (window.hook("stop"), window["activity"]) == ("", None)
