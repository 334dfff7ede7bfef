"""The `ask` hook as a process. This one stands for its client."""

import contextlib
import json
import os
import subprocess
import time
from pathlib import Path

import pytest

from agent_comm.node.agents import activity, registry
from agent_comm.node.agents.directory import Directory
from agent_comm.node.mail import queries, questions
from agent_comm.node.person import admin, inbox, writing
from support import wait_until

LS = {"tool_name": "Bash", "tool_input": {"command": "ls", "description": "Look"}}


class Window:
    def __init__(self, node, stack, folder):
        self.node, self._stack, self.folder = node, stack, folder
        admin.add(node.spool, "ada")
        stack.enter_context(contextlib.closing(registry.attach(node.spool, "bob")))
        node.json("away", "on")

    def _payload(self, fields):
        return json.dumps({"session_id": "one", "cwd": str(self.folder)} | fields)

    def run(self, event, client="claude-code", **fields):
        """A hook that ends at once."""
        return self.node.cli("hook", event, "--client", client, "--agent", "bob", stdin=self._payload(fields).encode())

    def start(self, client="claude-code", **fields):
        command = [*self.node.command, "hook", "ask", "--client", client, "--agent", "bob"]
        with (self.folder / "input").open("w+") as given:
            given.write(self._payload(LS | fields))
            given.seek(0)
            hook = subprocess.Popen(command, stdin=given, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        self._stack.enter_context(hook)
        self._stack.callback(hook.kill)
        return hook

    def ask(self, client="claude-code", **fields):
        """A hook that waits, and the id of its request."""
        known, hook = self.threads(), self.start(client, **fields)
        (id,) = wait_until(lambda: self.threads() - known)
        return hook, id

    def threads(self):
        return {thread["conversation_id"] for thread in inbox.threads(self.node.spool, "ada")["threads"]}

    def message(self, id):
        with self.node.spool.read() as db:
            return queries.load(Directory(db), queries.deliveries(db, id)[0])

    def reason(self, id):
        with self.node.spool.read() as db:
            return questions.report(Directory(db), id)["reason"]

    @property
    def activity(self):
        return self.node.agent("bob@laptop")["activity"]


@pytest.fixture
def window(node, tmp_path):
    with contextlib.ExitStack() as stack:
        yield Window(node, stack, tmp_path.resolve())


def decision(hook):
    out, err = hook.communicate(timeout=30)
    assert (hook.returncode, err) == (0, "")
    if not out:
        return None
    ((key, output),) = json.loads(out).items()
    assert (key, output.pop("hookEventName"), list(output)) == ("hookSpecificOutput", "PermissionRequest", ["decision"])
    return output["decision"]


def test_prompts_at_once_each_get_their_own_answer_and_the_window_is_blocked_until_the_last(window):
    (first, one), (second, two) = window.ask("codex"), window.ask("codex", agent_id="helper")
    asked = window.message(one)
    assert (asked.choices, asked.priority, asked.ttl_hours) == (["Allow", "Deny"], "high", 12)
    facts = {"agent": "bob@laptop", "folder": str(window.folder), "tool": "Bash", "action": {"command": "ls"}}
    assert asked.payload_data == {"permission": facts}
    assert writing.answer(window.node.spool, two, "Use git ls-files").warning is None
    assert window.node.json("poll", "bob")["messages"] == []
    message = "The user (ada@laptop) denied this, and said: Use git ls-files"
    assert decision(second) == {"behavior": "deny", "message": message}
    assert window.run("tool", "codex").out == ""
    assert window.activity == "blocked"
    writing.answer(window.node.spool, one, "Allow")
    assert decision(first) == {"behavior": "allow"}
    assert window.activity == "working"


def test_the_approval_of_a_plan_repeats_the_plan(window):
    hook, id = window.ask(tool_name="ExitPlanMode", tool_input={"plan": "Do it"})
    writing.answer(window.node.spool, id, "Allow")
    assert decision(hook) == {"behavior": "allow", "updatedInput": {"plan": "Do it"}}


def test_nobody_is_asked_with_away_off_or_by_an_older_hook_or_a_headless_run_or_for_bad_input(window, monkeypatch):
    ran = [window.run("permission", **LS), window.run("ask", tool_name="Bash", tool_input="ls")]
    with monkeypatch.context() as headless:
        headless.setenv("CLAUDE_CODE_ENTRYPOINT", "sdk-cli")
        ran.append(window.run("ask", **LS))
    window.node.json("away", "off")
    ran.append(window.run("ask", **LS))
    assert {(each.code, each.out) for each in ran} == {(0, "")}
    assert ["names no tool call" in each.err for each in ran] == [False, True, False, False]
    assert (window.threads(), window.activity) == (set(), "blocked")


@pytest.mark.parametrize(
    ("call", "cause"),
    [({"tool_name": "AskUserQuestion"}, "a form"), ({"tool_input": {"command": "x" * 30_000}}, "too large to show")],
)
def test_a_prompt_that_cannot_be_sent_stays_at_the_keyboard_and_the_person_is_told(window, call, cause):
    hook, id = window.ask(**call)
    assert decision(hook) is None
    assert cause in window.message(id).body
    assert (window.message(id).choices, window.activity) == ([], "blocked")


def close(window, _):
    with window.node.spool.write() as tx:
        activity.close(tx, "bob")


def change_person(window, _):
    admin.add(window.node.spool, "eve")
    window.node.json("away", "on", "--person", "eve")


@pytest.mark.long
@pytest.mark.parametrize(
    ("end", "reason"),
    [
        (lambda window, _: window.node.json("away", "off"), "Away was turned off"),
        (change_person, "Another person"),
        (close, "window was closed"),
        (lambda _, hook: hook.terminate(), "no longer waiting"),
    ],
)
def test_a_wait_that_ends_otherwise_decides_nothing_and_withdraws_its_request(window, end, reason):
    hook, id = window.ask()
    end(window, hook)
    assert decision(hook) is None
    assert reason in window.reason(id)


@pytest.mark.long
@pytest.mark.parametrize("after", [lambda window: window.run("interrupt", "codex"), lambda window: window.node.serve()])
def test_the_request_of_a_killed_hook_is_withdrawn_by_the_next_hook_or_by_the_relay(window, after):
    hook, id = window.ask("codex")
    hook.kill()
    hook.wait()
    assert window.reason(id) is None
    after(window)
    assert "no longer waiting" in wait_until(lambda: window.reason(id))


@pytest.mark.long
def test_claude_codes_record_shows_a_yes_at_the_keyboard_but_says_nothing_of_a_subagents_prompt(window):
    (sessions := Path.home() / ".claude" / "sessions").mkdir(parents=True)
    (helper, of_helper), (hook, id) = window.ask(agent_id="helper"), window.ask()
    record = {"status": "busy", "statusUpdatedAt": time.time() * 1000}
    (sessions / f"{os.getpid()}.json").write_text(json.dumps(record))
    assert decision(hook) is None
    assert window.reason(id) == "It was answered at the keyboard."
    window.run("stop")
    wait_until(lambda: window.activity == "blocked")
    writing.answer(window.node.spool, of_helper, "Allow")
    assert decision(helper) == {"behavior": "allow"}
