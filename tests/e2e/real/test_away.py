"""The permission prompts of a real client on laptop, put to ada on desk. The disk shows which commands ran."""

import pytest
from playwright.sync_api import expect

from agent_comm.node.agents.directory import Directory
from agent_comm.node.mail import questions
from agent_comm.node.person import admin, inbox, writing
from support import wait_until
from support.browser import PHONE, checked_page, chromium, enter
from support.inbox import tap_choice
from support.real.apis import Answer, Call
from support.real.clients import ClaudeCode, Codex
from support.real.scene import SECONDS

pytestmark = [pytest.mark.long, pytest.mark.timeout(400)]


class Away:
    def __init__(self, scene, kind):
        self.scene, self.kind, self._seen = scene, kind, set()
        admin.add(scene.desk.spool, "ada")
        self.window = scene.install(kind).open()
        wait_until(lambda: scene.laptop.cli("away", "on").code == 0)
        assert scene.laptop.json("away")["problems"] == []

    def touch(self, name):
        """A command that needs permission."""
        if self.kind is ClaudeCode:
            return Call("Bash", {"command": f"touch {name}", "description": "Make a file"})
        arguments = {"cmd": f"touch {name}", "sandbox_permissions": "require_escalated", "justification": "Make a file"}
        return Call("exec_command", arguments)

    def next_request(self):
        """Its id, once it has reached ada."""

        def new():
            threads = inbox.threads(self.scene.desk.spool, "ada")["threads"]
            return {thread["conversation_id"] for thread in threads} - self._seen

        (id,) = wait_until(new, SECONDS)
        self._seen.add(id)
        return id

    def answer(self, text):
        writing.answer(self.scene.desk.spool, self.next_request(), text)

    def await_withdrawn(self, id, reason):
        def seen_by_ada():
            with self.scene.desk.spool.read() as db:
                return questions.report(Directory(db), id)["reason"]

        assert reason in wait_until(seen_by_ada, SECONDS)

    def made(self):
        return {path.name for path in self.scene.folders[0].iterdir()}

    def await_end(self, prompt):
        wait_until(lambda: self.scene.model.has_done(prompt), SECONDS)
        self.scene.await_agent(activity="idle")
        assert not self.scene.model.heard("is waiting")


def test_a_command_of_claude_code_is_allowed_from_the_page_on_a_phone_and_another_is_denied(scene):
    away = Away(scene, ClaudeCode)
    # Longer than a phone is wide
    allowed, denied = (f"{'a-long-name-' * 8}{end}" for end in ("allowed", "denied"))
    with chromium(scene.sandbox.on_its_network) as browser, checked_page(browser, **PHONE) as phone:
        enter(phone, scene.desk)
        prompt = scene.prompt(away.window, away.touch(allowed), away.touch(denied), Answer("Finished"))
        for name, choice in ((allowed, "Allow"), (denied, "Deny")):
            phone.locator(f".threads .entry[href*='{away.next_request()}']").tap()
            blocks = phone.locator(".letters pre")
            expect(blocks).to_have_text([f"touch {name}", str(scene.folders[0])])
            assert blocks.first.evaluate("(block) => block.scrollWidth <= block.clientWidth")
            expect(phone.locator(".letters")).to_contain_text(f"{scene.name}@laptop asks to run a command.")
            scene.await_agent(activity="blocked")
            assert name not in away.made()
            tap_choice(phone, choice)
            expect(phone.locator(".outcome")).to_have_text(f"You answered: {choice}")
            phone.go_back()
    away.await_end(prompt)
    assert away.made() == {allowed}
    assert scene.model.heard("The user (ada@desk) denied this.")


def test_in_claude_code_the_keyboard_may_answer_first_and_no_answer_leaves_the_prompt(scene):
    away = Away(scene, ClaudeCode)
    prompt = scene.prompt(away.window, away.touch("keyboard"), Answer("Finished"))
    id = away.next_request()
    away.window.press_at("Do you want to proceed?", "Enter")
    away.await_withdrawn(id, "answered at the keyboard")
    away.await_end(prompt)

    task = scene.model.script(away.touch("helper"), Answer("Made"))
    scene.prompt(away.window, Call("Agent", {"prompt": task, "description": "Make", "run_in_background": True}))
    away.answer("Allow")
    away.await_end(task)

    scene.laptop.json("away", "on", "--timeout", "5s")
    scene.prompt(away.window, away.touch("unanswered"))
    away.await_withdrawn(away.next_request(), "No answer came in time")
    assert all(text in away.window.screen for text in ("touch unanswered", "Do you want to proceed?"))
    assert scene.agent()["activity"] == "blocked"
    assert away.made() == {"keyboard", "helper"}


def test_codex_is_allowed_and_denied_and_has_its_prompt_back_after_away_off(scene):
    away = Away(scene, Codex)
    prompt = scene.prompt(away.window, away.touch("allowed"), away.touch("denied"), Answer("Finished"))
    away.answer("Allow")
    away.answer("Not on a Friday")
    away.await_end(prompt)
    assert scene.model.heard("denied this, and said: Not on a Friday")

    scene.prompt(away.window, away.touch("interrupted"))
    id = away.next_request()
    away.window.press_at("agent-comm away off", "Escape")
    away.await_withdrawn(id, "no longer waiting")

    prompt = scene.prompt(away.window, away.touch("keyboard"), Answer("Finished"))
    id = away.next_request()
    scene.await_agent(activity="blocked")
    scene.laptop.json("away", "off")
    away.await_withdrawn(id, "Away was turned off")
    away.window.press_at("Yes, proceed", "Enter")
    away.await_end(prompt)
    assert away.made() == {"allowed", "keyboard"}
