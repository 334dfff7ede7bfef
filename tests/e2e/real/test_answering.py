"""What every real client must do. The model calls the tools, and the test never answers a prompt for one of ours."""

import pytest

from agent_comm.node.mail import cancelling
from support import wait_until
from support.real.apis import Answer, Call, Result
from support.real.clients import ClaudeCode, Codex, Copilot, Gemini, OpenCode
from support.real.model import Hold, polled
from support.real.scene import SECONDS

pytestmark = [pytest.mark.long, pytest.mark.timeout(400)]

WAKING = [ClaudeCode, Codex, OpenCode, Copilot]
ALL = [*WAKING, Gemini]
LOOK = Call("comm_discover_agents")


@pytest.mark.parametrize("kind", WAKING)
def test_mail_from_another_node_is_answered_and_acknowledged_with_no_keystroke(scene, kind):
    folder = scene.folders[0]
    scene.sandbox.run("git", "init", "--initial-branch", "tides", folder)
    window = scene.install(kind).open()
    if kind is Codex:
        # Codex tells nobody of a thread before its first prompt.
        scene.turn(window, Answer("Hello"))
    scene.await_agent(status="active", activity="idle", folder=str(folder), repo="shop", branch="tides")
    for body in ("first", "second"):
        reply = scene.await_answer(scene.send(body))
        assert (reply.from_agent, reply.body) == (f"{scene.name}@laptop", f"Re: {body}")
        scene.await_agent(activity="idle")
    called = [item.tool.rpartition("comm_")[2] for item in scene.model.prompts[-1].items if isinstance(item, Call)]
    assert (called.count("send"), called.count("ack")) == (2, 0)
    assert scene.model.heard(f"Your agent-comm address is {scene.name}@laptop.")
    assert scene.doctor() == []

    scene.turn(window, Call("team_handoff", {"action": "list"}), Answer("None"))
    assert scene.model.heard('{"count":0}')
    scene.prompt(window, Call("comm_cleanup"))
    scene.await_agent(activity="blocked")
    assert "prompt" in scene.laptop.json("send", "eve", scene.name, "hello")["warning"]


def test_gemini_answers_its_mail_at_the_end_of_a_turn(scene):
    window, hold = scene.install(Gemini).open(), Hold()
    scene.await_agent(status="active", activity="idle")
    scene.prompt(window, hold, Answer("Finished"))
    assert hold.reached.wait(SECONDS)
    assert scene.agent()["activity"] == "working"
    id = scene.send()
    hold.release.set()
    assert scene.await_answer(id).from_agent == "gemini-shop@laptop"
    assert scene.model.heard("Your agent-comm address is gemini-shop@laptop.")
    scene.await_agent(activity="idle")
    assert scene.doctor() == []
    scene.prompt(window, Call("comm_cleanup"))
    scene.await_agent(activity="blocked")


@pytest.mark.parametrize("kind", ALL)
def test_with_ask_the_client_stops_at_a_prompt_and_both_agents_and_doctor_say_so(scene, kind):
    window = scene.install(kind, "--ask").open()
    scene.prompt(window, Call("comm_send", {"to_agent": "ana@desk", "body": "hello"}))
    scene.await_agent(activity="blocked")
    assert scene.doctor() == ["client_would_stall"]
    assert scene.ana.poll() == []


# The tool that starts a subagent, its argument for the task, and its others
DELEGATING = {
    ClaudeCode: ("Agent", "prompt", {"description": "Look", "run_in_background": True}),
    Codex: ("spawn_agent", "message", {}),
    Gemini: ("invoke_agent", "prompt", {"agent_name": "generalist"}),
    OpenCode: ("task", "prompt", {"description": "Look", "subagent_type": "general"}),
    Copilot: ("task", "prompt", {"description": "Look", "agent_type": "general-purpose", "name": "look"}),
}
URGENT = "agent-comm: 1 high-priority message is waiting."


def test_a_window_is_woken_for_a_pools_task_and_told_between_tool_calls_when_one_is_cancelled(scene):
    window, hold = scene.install(ClaudeCode).open(), Hold()
    scene.await_agent(status="active", activity="idle")
    scene.turn(window, Call("comm_register_agent", {"capabilities": ["work"]}), Answer("Ready"))
    scene.model.after_poll += [hold, LOOK, Call("comm_poll")]
    first, second = (scene.ana.send("pool:work", body) for body in ("first", "second"))
    assert hold.reached.wait(SECONDS)
    assert scene.model.heard("is a task given to you alone")
    cancelling.cancel(scene.desk.spool, first)
    wait_until(lambda: "cancel" in scene.laptop.json("status", first)["deliveries"][0], SECONDS)
    hold.release.set()
    wait_until(lambda: scene.model.heard(URGENT) and scene.model.heard(f"Stop work on the message {first}"), SECONDS)
    wait_until(lambda: (second, "Re: second") in [(m.reply_to, m.body) for m in scene.ana.poll()], SECONDS)


@pytest.mark.parametrize("kind", ALL)
def test_urgent_mail_is_announced_between_tool_calls_and_other_mail_waits_for_the_end_of_the_turn(scene, kind):
    window, first, second = scene.install(kind).open(), Hold(), Hold()
    scene.prompt(window, first, LOOK, second, LOOK, Answer("Finished"))
    assert first.reached.wait(SECONDS)
    ordinary = scene.send("later")
    assert scene.is_unread(ordinary, after=3)
    first.release.set()
    assert second.reached.wait(SECONDS)
    assert not scene.model.heard("is waiting")
    urgent = scene.send("now", priority="urgent")
    second.release.set()
    wait_until(lambda: scene.ana.status(urgent)["status"] == "acked", SECONDS)
    assert not any(item == Answer("Finished") for item in scene.model.heard(URGENT)[0].items)


@pytest.mark.parametrize("kind", ALL)
def test_a_subagent_is_not_told_of_mail_and_takes_no_name_and_its_parent_is_told(scene, kind):
    window, child, parent = scene.install(kind).open(), Hold(), Hold()
    finish = Call("complete_task", {"result": "Looked"}) if kind is Gemini else Answer("Looked")
    task, (tool, argument, others) = scene.model.script(child, LOOK, finish), DELEGATING[kind]
    prompt = scene.prompt(window, Call(tool, {argument: task, **others}), parent, LOOK, Answer("Finished"))
    assert child.reached.wait(SECONDS)
    if kind in (ClaudeCode, Codex):
        # Their subagents run beside the parent, which must not take the announcement first.
        assert parent.reached.wait(SECONDS)
    id = scene.send(priority="urgent")
    child.release.set()
    wait_until(lambda: scene.model.has_done(task), SECONDS)
    parent.release.set()
    scene.await_answer(id)
    told, of_parent = scene.model.heard("is waiting"), scene.model.heard(prompt)
    assert any(each not in of_parent for each in scene.model.heard('"agents":'))
    assert scene.model.heard(URGENT)
    assert all(each in of_parent for each in told)
    assert {agent["agent_id"] for agent in scene.laptop.json("agents")["agents"]} == {"ana", scene.name}


@pytest.mark.parametrize("kind", ALL)
def test_a_headless_run_has_the_tools_under_its_own_name_and_leaves_a_closed_windows_mail(scene, kind):
    client = scene.install(kind)
    scene.turn(window := client.open(), Answer("Hello"))
    window.close()
    scene.await_agent(status="offline")
    id = scene.send(priority="urgent")
    steps = Call("comm_send", {"to_agent": "ana@desk", "body": "From a run"}), Call("comm_poll"), Answer("It is 42.")
    assert client.run(*kind.headless, scene.model.script(*steps)).strip().endswith("It is 42.")
    results = [item.text for item in scene.model.prompts[-1].items if isinstance(item, Result)]
    assert all(any(part in text for text in results) for part in ('"message_id"', '"count":0')), results
    (message,) = scene.ana.poll(wait=SECONDS)
    assert message.from_agent.startswith(f"{scene.name}-run-")
    assert scene.is_unread(id)
    assert not scene.model.heard("Call comm_poll")
    assert scene.agent()["status"] == "offline"


@pytest.mark.parametrize("kind", WAKING)
def test_a_window_wakes_again_by_itself_after_an_api_error(scene, kind):
    scene.turn(scene.install(kind).open(), Answer("Hello"))
    scene.model.is_failing = True
    id = scene.send()
    wait_until(lambda: scene.model.heard("is waiting"), SECONDS)
    scene.await_agent(activity="idle")
    assert scene.is_unread(id)
    scene.model.is_failing = False
    scene.await_answer(id)


@pytest.mark.parametrize("kind", WAKING)
def test_a_window_wakes_for_new_mail_after_esc_has_stopped_a_woken_turn(scene, kind):
    window, hold = scene.install(kind).open(), Hold()
    scene.turn(window, Answer("Hello"))
    scene.model.interruptions.append(hold)
    first = scene.send("first")
    assert hold.reached.wait(SECONDS)
    scene.client.interrupt(window)
    scene.await_agent(activity="idle")
    assert scene.is_unread(first, after=3)
    second = scene.send("second")
    for id in (first, second):
        scene.await_answer(id)


@pytest.mark.parametrize("kind", [ClaudeCode, OpenCode])
def test_mail_whose_reader_died_between_poll_and_ack_wakes_the_next_window(scene, kind):
    client, hold = scene.install(kind), Hold()
    window = client.open()
    scene.await_agent(activity="idle")
    scene.model.after_poll.append(hold)
    id = scene.send()
    assert hold.reached.wait(SECONDS)
    assert scene.laptop.json("status", id)["status"] == "leased"
    window.close()
    scene.await_agent(status="offline")
    client.open()
    scene.await_answer(id)
    assert polled(scene.model.prompts[-1].items)[0]["attempt"] == 2
