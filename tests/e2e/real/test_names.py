"""Names follow the conversation and the folder, in the real clients."""

import json
import re
from pathlib import Path

import pytest

from support import wait_until
from support.real.apis import Answer, Call
from support.real.clients import ClaudeCode, Codex, Copilot, Gemini, OpenCode
from support.real.model import Hold, polled
from support.real.scene import SECONDS

pytestmark = [pytest.mark.long, pytest.mark.timeout(400)]

ASK = Call("comm_send", {"to_agent": "ana@desk", "body": "Shall I drop the table?"})
BRIEF = "Your agent-comm address is {}@laptop."


def close(scene, window, name=None):
    window.close()
    scene.await_agent(name, status="offline")


@pytest.mark.parametrize("kind", [ClaudeCode, Codex, Gemini, OpenCode, Copilot])
def test_a_resumed_conversation_gets_its_own_name_back_and_leaves_the_other_windows_mail(scene, kind):
    client = scene.install(kind)
    second_name = f"{scene.name}-2"
    scene.turn(first := client.open(), Answer("One"))
    register = Call("comm_register_agent", {"capabilities": ["review"]})
    scene.turn(second := client.open(), register, Answer("Two"), name=second_name)
    thread = scene.thread(second_name)
    close(scene, first)
    close(scene, second, second_name)
    for_first = scene.send("for the first")

    resumed = client.open(*kind.resume, thread)
    scene.turn(resumed, ASK, Answer("Asked"), name=second_name)
    assert [message.from_agent for message in scene.ana.poll(wait=SECONDS)] == [f"{second_name}@laptop"]
    assert scene.agent(second_name)["capabilities"] == ["review"]
    assert scene.is_unread(for_first, after=2)
    assert scene.agent()["status"] == "offline"


def test_an_answer_for_one_folder_reaches_no_window_in_another_and_is_marked_for_the_next_in_its_own(scene):
    client, (ours, theirs) = scene.install(ClaudeCode), scene.folders
    register = Call("comm_register_agent", {"capabilities": ["migrations"], "metadata": {"task": "tables"}})
    scene.turn(window := client.open(folder=ours), register, ASK, Answer("Asked"))
    close(scene, window)
    (question,) = scene.ana.poll(wait=SECONDS)
    id = scene.send("Yes, drop the table", reply_to=question.id)

    scene.turn(client.open(folder=theirs), Call("comm_poll"), Answer("Nothing"), name="claude-code-shop-2")
    assert scene.agent("claude-code-shop-2")["folder"] == str(theirs)
    assert scene.is_unread(id)

    client.open(folder=ours)
    wait_until(lambda: scene.ana.status(id)["status"] == "acked", SECONDS)
    (reply,) = polled(scene.model.prompts[-1].items)
    assert (reply["earlier_session"], reply["question"]) == (True, "Shall I drop the table?")
    assert (scene.agent()["capabilities"], scene.agent()["metadata"]) == ([], {})


def test_a_conversation_that_is_resumed_inside_a_window_takes_its_name_with_it(scene):
    client = scene.install(ClaudeCode)
    scene.turn(first := client.open(), Answer("One"))
    scene.laptop.json("rename", scene.name, "reviewer")
    thread = scene.thread(scene.name)
    close(scene, first, "reviewer")
    window = client.open()
    scene.await_agent("claude-code-shop-2", status="active")
    window.type(f"/resume {thread}")
    scene.await_agent("claude-code-shop-2", status="offline")
    assert scene.await_answer(scene.send(to="reviewer")).from_agent == "reviewer@laptop"


@pytest.mark.parametrize(
    ("kind", "command"),
    [
        *((kind, "/compact") for kind in (ClaudeCode, Codex, OpenCode, Copilot)),
        (ClaudeCode, "/clear"),
        (OpenCode, "/new"),
        (Copilot, "/clear"),
    ],
)
def test_a_window_is_briefed_and_still_wakes_after_its_context_is_cleared_or_compacted(scene, kind, command):
    window = scene.install(kind).open()
    scene.turn(window, ASK, Answer("Asked"))
    (question,) = scene.ana.poll(wait=SECONDS)
    thread = scene.thread(scene.name)
    window.type(command)
    if command == "/compact":
        window.await_text(kind.compacted)
    elif kind is OpenCode:
        window.await_text("Ask anything")
    else:
        wait_until(lambda: scene.thread(scene.name) != thread, SECONDS)
    assert scene.await_answer(scene.send()).from_agent == f"{scene.name}@laptop"
    said = "\n".join(getattr(item, "text", "") for item in scene.model.prompts[-1].items)
    assert re.search(rf"{BRIEF.format(scene.name)}[^<]*{question.id}", said)


def test_claude_code_wakes_after_esc_at_a_permission_prompt(scene):
    window = scene.install(ClaudeCode).open()
    scene.await_answer(scene.send())
    scene.await_agent(activity="idle")
    scene.prompt(window, Call("comm_cleanup"))
    scene.await_agent(activity="blocked")
    id = scene.send()
    window.press("Escape")
    scene.await_answer(id)


def test_claude_code_in_the_background_wakes(scene):
    prompt = scene.model.script(Answer("Hello"))
    scene.install(ClaudeCode).run("--bg", prompt)
    wait_until(lambda: scene.model.has_done(prompt), SECONDS)
    scene.await_agent(activity="idle")
    assert scene.await_answer(scene.send()).from_agent == f"{scene.name}@laptop"


def test_a_closed_codex_window_does_no_more_work_and_the_next_window_does(scene):
    client, hold = scene.install(Codex), Hold()
    window = client.open()
    scene.prompt(window, hold, Answer("Finished"))
    assert hold.reached.wait(SECONDS)
    window.close()
    id = scene.send()
    hold.release.set()
    # The daemon would keep the thread, and its name, for a minute.
    wait_until(lambda: scene.agent()["status"] == "offline", 30)
    assert scene.is_unread(id, after=5)
    assert not scene.model.heard("is waiting")
    scene.prompt(client.open(), Answer("Hello"))
    assert scene.await_answer(id).from_agent == "codex-shop@laptop"


def test_of_two_codex_windows_in_one_folder_only_the_open_one_goes_on(scene):
    client = scene.install(Codex)
    scene.turn(client.open(), Answer("One"))
    scene.turn(second := client.open(), Answer("Two"), name="codex-shop-2")
    second.close()
    for_closed = scene.send(to="codex-shop-2")
    scene.await_answer(scene.send())
    assert scene.is_unread(for_closed, after=5)


def test_doctor_finds_codex_hooks_that_nobody_has_trusted(scene):
    client = scene.install(Codex)
    assert scene.doctor() == ["client_hooks_off"]
    client.open()
    wait_until(lambda: scene.doctor() == [])


@pytest.mark.parametrize(
    ("kind", "file", "kept"),
    [(ClaudeCode, ".claude/settings.json", ("stop", "idle")), (Codex, ".codex/hooks.json", ("start", "stop", "idle"))],
)
def test_the_hooks_that_the_first_release_wrote_still_wake_a_window(scene, kind, file, kept):
    client = scene.install(kind)
    config = json.loads((Path.home() / file).read_text())
    config["hooks"] = {event: config["hooks"][event] for event in ("SessionStart", "Stop")}
    for (group,) in config["hooks"].values():
        group["hooks"] = [hook for hook in group["hooks"] if hook["command"].split()[-5] in kept]
    client.write(file, config)
    scene.prompt(client.open(), Answer("Hello"))
    scene.await_agent(status="active")
    for _ in range(2):
        scene.await_answer(scene.send())
    assert scene.agent()["activity"] is None
    assert "client_out_of_date" in scene.doctor()
