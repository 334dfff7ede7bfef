"""What a real worker shows of itself: on another node's command line, and on the dashboard."""

import contextlib
import json
import subprocess

import pytest
from playwright.sync_api import expect

from agent_comm.node.mail import steps
from agent_comm.node.mail.messages import Draft
from agent_comm.node.person import admin, writing
from support import wait_until
from support.browser import HOSTILE, enter
from support.marked_worker import working
from support.workers import Coder

pytestmark = pytest.mark.long


def at_a_terminal(node, *words):
    pty = pytest.importorskip("pty")
    ours, theirs = pty.openpty()
    with open(ours, "rb", 0) as screen:
        with open(theirs, "wb") as terminal:
            subprocess.run([*node.command, *words], stdout=terminal, check=True, timeout=120)
        shown = b""
        # Linux ends a terminal's output with an error.
        with contextlib.suppress(OSError):
            while part := screen.read(4096):
                shown += part
    return shown.decode()


def test_a_sender_follows_a_turn_answers_its_question_and_sees_the_step_go_with_a_kill(pair, tmp_path):
    laptop, desk = pair
    coder, ana = Coder(desk, tmp_path), laptop.client("ana")

    def step():
        return ana.status(id)["deliveries"][0].get("step")

    with coder.process() as bridge:
        question = json.dumps({"to_agent": "ana@laptop", "body": "Which port?", "wait_reply_seconds": 50})
        id = ana.send("coder@desk", f"[[tool comm_send {question}]]")
        (asked,) = ana.poll(wait=60)
        assert (asked.body, asked.conversation_id) == ("Which port?", id)
        ana.reply(asked, "8420")
        (answer,) = ana.poll(wait=60)
        assert (answer.reply_to, json.loads(answer.body)["reply"]["body"]) == (id, "8420")

        id = ana.send("coder@desk", "[[step Run the tests]] [[wait never]]")
        wait_until(lambda: step() == "Run the tests")
        assert "coder@desk is working: Run the tests (" in at_a_terminal(laptop, "status", id)
        wait_until(lambda: laptop.agent("coder@desk")["activity"] == "working")
        bridge.kill()
        wait_until(lambda: step() is None and laptop.agent("coder@desk")["folder"] is None)


def test_the_page_shows_a_step_as_text_until_the_work_is_done(node, page):
    ana, coder = node.client("ana"), node.client("coder")
    admin.add(node.spool, "ada")
    with working(node.spool):
        id = writing.send(node.spool, "ada", Draft("coder", "Fix it")).id
        handoff = ana.handoffs.offer("coder", "Port the parser", deliverable="A branch")
        coder.handoffs.accept(handoff)
        for conversation in (id, handoff):
            steps.report(node.spool, "coder", conversation, id if conversation == id else None, [], "blocked", HOSTILE)
        assert f"Now: blocked: {HOSTILE} (" in node.cli("handoff", "show", handoff).out
        link = enter(page, node.serve()).partition("#")[0]
        views = {f"inbox/{id}": ".letter", f"conversation/{id}": ".message", f"handoff/{handoff}": ".facts"}
        for view, part in views.items():
            page.goto(f"{link}#/{view}")
            expect(page.locator(f"{part} .step")).to_contain_text(f"blocked {HOSTILE} · for ")
        coder.handoffs.submit(handoff)
        expect(page.locator(".facts .step")).to_have_count(0)
        assert page.title() != "run"
