import asyncio
import json
import logging
import sys

import pytest

from agent_comm.bridges.acp import session as sessions
from agent_comm.bridges.acp.turns import Answer, Diff, ToolCall
from agent_comm.bridges.target import Failed, Unavailable
from agent_comm.node.attachments.manifest import Attachment
from support import acp_agent
from support.bridging import eventually

pytestmark = pytest.mark.anyio


def update(kind, /, **fields):
    return f"[[update {json.dumps({'sessionUpdate': kind, **fields})}]]"


def chunk(text, **fields):
    return update("agent_message_chunk", content={"type": "text", "text": text}, **fields)


def request(method, **params):
    return f"[[request {json.dumps({'method': method, 'params': params})}]]"


def permission(*kinds, **call):
    options = [{"optionId": kind, "name": kind, "kind": kind} for kind in kinds]
    return request("session/request_permission", toolCall={"toolCallId": "c", **call}, options=options)


async def test_a_session_gets_its_folder_tools_mode_and_exactly_its_environment(rig):
    variables = {"PYTHONHOME": "/nowhere", "GREETING": "grüß", "LC_ALL": "C.UTF-8"}
    fields = {"variables": variables, "modes": ("absent", "plan", "default"), "meta": {"vendor": {"a": 1}}}
    session = await rig.open(**fields)
    server = {"name": "agent-comm", "command": "comm", "args": ["mcp"], "env": []}
    setting = {"cwd": str(rig.folder), "mcpServers": [server]}
    assert rig.calls("session/new") == [setting | {"_meta": {"vendor": {"a": 1}}}]
    assert rig.calls("session/set_mode") == [{"sessionId": session.id, "modeId": "plan"}]
    assert acp_agent.log(rig.state)[0]["environment"] == rig.program(**fields).environment
    assert (session.is_alive, session.not_resumed) == (True, None)


async def test_only_what_the_agent_offers_is_used(rig):
    session = await rig.open("--mode-option", modes=("default",))
    assert rig.calls("session/set_config_option") == [{"sessionId": session.id, "configId": "how", "value": "default"}]


async def test_a_file_in_the_sessions_folder_never_becomes_the_command(rig, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "agent.py").symlink_to(acp_agent.__file__)
    (rig.folder / "agent.py").write_text("raise SystemExit('The branch was run.')")
    session = await rig.open(words=[sys.executable, "-S", "agent.py", str(rig.state)])
    assert await rig.answer(session, "[[run pwd -P]]") == str(rig.folder.resolve())


async def test_the_agent_is_offered_no_files_and_no_terminal(rig):
    session = await rig.open()
    assert rig.calls("initialize")[0]["clientCapabilities"] == {"session": {"notices": {}}}
    assert json.loads(await rig.answer(session, request("fs/read_text_file", path=__file__)))["code"] == -32601
    assert await rig.answer(session, request("terminal/create", command="true")) == "null"


async def test_files_go_as_links_whatever_their_names(rig, tmp_path):
    name = "a b#c%20ü?.png"
    (tmp_path / name).write_text("pixels")
    file = Attachment(f"shots/{name}", 6, "", "image/png", path=str(tmp_path / name))
    assert await rig.answer(await rig.open(), "[[files]]", [file]) == f"shots/{name}: pixels"
    link = rig.calls("session/prompt")[0]["prompt"][1]
    assert (link["type"], link["mimeType"], link["size"]) == ("resource_link", "image/png", 6)


@pytest.mark.parametrize("flags", [(), ("--message-ids",)])
async def test_the_answer_is_the_turns_last_words_alone(rig, flags):
    session = await rig.open(*flags)
    text = {"type": "text", "text": "Not ours"}
    params = {"sessionId": "other", "update": {"sessionUpdate": "agent_message_chunk", "content": text}}
    elsewhere = f"[[print {json.dumps({'jsonrpc': '2.0', 'method': 'session/update', 'params': params})}]]"
    subagent = {"_meta": {"claudeCode": {"parentToolUseId": "task"}}}
    cases = {
        "[[narrate Let me see.]] [[step Read]] [[think Hmm.]] [[warn Old model]] [[say Done.]]": "Done.",
        "[[narrate First a plan.]] [[plan Test]] [[say Done.]]": "Done.",
        "[[narrate All I said.]] [[step Read]] [[narrate \n]] [[silent]]": "All I said.",
        "[[think Hmm.]] [[silent]]": "",
        f"{elsewhere} {chunk('Inner words', **subagent)} [[say Ours.]] [[late Too late.]]": "Ours.",
        f"{update('of_a_later_version')} [[say     indented\n\nÜ🙂]]": "    indented\n\nÜ🙂",
    }
    for prompt, answer in cases.items():
        assert await rig.prompt(session, prompt) == Answer(answer, "end_turn")


async def test_chunks_are_joined_by_message_and_an_adapters_own_words_stay_out(rig):
    session = await rig.open()
    cases = {
        chunk("Warning: old") + chunk("Yes.", messageId="1") + chunk("Compacted."): "Yes.",
        chunk("[MODE_UPDATE] plan") + chunk("Yes."): "Yes.",
        chunk("One.", messageId="1") + chunk("Two.", messageId="2"): "One.\n\nTwo.",
        chunk("Half ", messageId="1") + "[[plan Test]]" + chunk("and half.", messageId="1"): "Half and half.",
        chunk("Looking.", messageId="1") + "[[step Read]]" + chunk("Error 500"): "Looking.\n\nError 500",
        chunk("\ud83d") + chunk("\ude42 \ud83d"): "🙂 \ufffd",
        update("agent_message_chunk", content={"type": "image", "data": "", "mimeType": "image/png"}): (
            "[Content that is not text was left out.]"
        ),
    }
    for prompt, answer in cases.items():
        assert await rig.answer(session, f"{prompt} [[silent]]") == answer
    assert await rig.prompt(session, "[[say Cut]] [[stop max_tokens]]") == Answer("Cut", "max_tokens")


async def test_steps_are_short_printable_lines_without_secrets(rig):
    session = await rig.open(variables={"DEPLOY_TOKEN": "hunter2hunter2"})
    steps = "[[step Read]] [[step Read]] [[plan Test]] [[step curl\n\x1b[31m-u hunter2hunter2\x07]]"
    await rig.prompt(session, f"{steps} [[step {'x' * 500}]]")
    assert rig.watcher.steps == ["Read", "Test", "curl -u [hidden]\ufffd", "x" * 117 + "..."]


async def test_warnings_and_banners_are_logged_within_bounds(rig, caplog):
    caplog.set_level(logging.INFO)
    session = await rig.open("--banner")
    noise = "[[warn Old model]] [[print noise]] [[print [1] ]]" + update("of_a_later_version")
    assert await rig.answer(session, noise * 30 + "[[say Fine.]]") == "Fine."
    assert len(caplog.records) == 11
    assert "Welcome to the stand-in!" in caplog.messages[0]
    assert caplog.messages[-1] == "bot says: Old model (Further notices are not logged.)"


async def test_a_request_for_permission_carries_all_that_was_said_of_the_call(rig):
    session = await rig.open()
    start = update("tool_call", toolCallId="c", title="Edit", kind="edit", _meta={"vendor": {"tool": "Edit"}})
    content = [
        {"type": "diff", "path": "/a", "oldText": "1", "newText": "2"},
        {"type": "content", "content": {"type": "text", "text": "Why"}},
    ]
    more = update("tool_call_update", toolCallId="c", content=content, locations=[{"path": "/a"}], rawInput="text")
    await rig.prompt(session, start + more + permission("allow_once", title="Edit a", _meta={"vendor": {"n": 1}}))
    meta = {"vendor": {"tool": "Edit", "n": 1}}
    assert rig.watcher.calls == [
        ToolCall("edit", "Edit a", {"input": "text"}, (Diff("/a", "1", "2"),), ("/a",), meta, "Why")
    ]


async def test_a_verdict_is_never_for_always_and_an_error_is_a_denial(rig):
    async def decide(call):
        return {"yes": True, "no": False}[call.title]

    session, rig.watcher.decide = await rig.open(), decide
    every = ("allow_always", "reject_always", "allow_once", "reject_once")
    cases = [
        ("yes", every, "allow_once"),
        ("no", every, "reject_once"),
        ("broken", every, "reject_once"),
        ("yes", ("allow_always", "reject_once"), "reject_once"),
        ("no", ("allow_once", "reject_always"), None),
    ]
    for title, kinds, chosen in cases:
        outcome = json.loads(await rig.answer(session, permission(*kinds, title=title)))["outcome"]
        assert outcome == ({"outcome": "selected", "optionId": chosen} if chosen else {"outcome": "cancelled"})


async def test_an_interruption_withdraws_the_question_and_the_session_goes_on(rig):
    withdrawn = []

    async def never(call):
        try:
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0)
            withdrawn.append(call.title)

    session, rig.watcher.decide = await rig.open(), never
    await session.interrupt()
    turn = asyncio.create_task(rig.prompt(session, "[[ask touch done]]"))
    await eventually(lambda: rig.watcher.calls)
    await session.interrupt()
    assert (await turn, withdrawn) == (Answer("", "cancelled"), ["touch done"])
    assert not (rig.folder / "done").exists()
    assert await rig.answer(session, "[[say Next.]]") == "Next."


@pytest.mark.parametrize("loop_turns", [1, 2, 3])
async def test_cancelling_a_prompt_cancels_the_turn_however_early(rig, monkeypatch, loop_turns):
    monkeypatch.setattr(sessions, "_CANCEL_AGAIN_SECONDS", 0.05)
    session = await rig.open()
    turn = asyncio.create_task(rig.prompt(session, "[[wait never]] [[touch done]]"))
    for _ in range(loop_turns):
        await asyncio.sleep(0)
    turn.cancel()
    await asyncio.wait([turn])
    assert turn.cancelled() and rig.calls("session/cancel")
    assert await rig.answer(session, "[[say Next.]]") == "Next."
    assert not (rig.state / "done").exists()


@pytest.mark.parametrize(("flags", "method"), [((), "session/resume"), (("--no-resume",), "session/load")])
async def test_a_session_is_resumed_in_a_new_process_without_its_replay(rig, flags, method):
    first = await rig.open(*flags)
    await rig.prompt(first, "one")
    await first.close()
    second = await rig.open(*flags, resume=first.id, modes=("default",))
    assert (second.id, second.not_resumed, first.is_alive) == (first.id, None, False)
    assert (await rig.answer(second, "[[recall]]"), rig.watcher.steps) == ("Earlier: one", [])
    assert rig.calls(method)[0]["mcpServers"][0]["name"] == "agent-comm"
    assert rig.calls("session/set_mode") == [{"sessionId": first.id, "modeId": "default"}]


@pytest.mark.parametrize(
    ("flags", "reason", "starts"),
    [
        ((), "bot no longer has the session.", 1),
        (("--forgetful",), "bot cannot resume sessions.", 1),
        (("--error-at-resume",), "bot could not resume the session: Something broke.", 4),
        pytest.param(("--crash-at-resume",), "bot exited with status 3: boom", 4, marks=pytest.mark.long),
    ],
)
async def test_a_session_that_cannot_be_resumed_gives_way_to_a_new_one(rig, flags, reason, starts):
    session = await rig.open(*flags, resume="old")
    assert (session.id != "old", session.not_resumed, len(rig.pids())) == (True, reason, starts)
    assert await rig.answer(session, "[[recall]]") == "Earlier: nothing"


@pytest.mark.long
async def test_a_passing_failure_never_costs_the_session(rig):
    first = await rig.open()
    await rig.prompt(first, "one")
    await first.close()
    with pytest.raises(Unavailable, match="needs a log-in"):
        await rig.open("--login", resume=first.id)
    with pytest.raises(Failed, match="could not open a session"):
        await rig.open("--error-at-resume", "--error-at-new", resume=first.id)
    second = await rig.open("--crash-once-at-resume", resume=first.id)
    assert (second.not_resumed, await rig.answer(second, "[[recall]]")) == (None, "Earlier: one")


async def test_check_names_the_agent_and_sends_no_prompt(rig):
    assert await sessions.check(rig.program("--auth-status"), rig.folder) == "stand-in 1.0"
    assert not rig.calls("session/prompt")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (("--login",), "bot needs a log-in. Run: bot login"),
        (("--login-at-prompt", "--auth-status"), "bot needs a log-in. Run: bot login"),
        (("--crash-at-new",), "bot exited with status 3: boom"),
    ],
)
async def test_check_says_why_the_agent_could_take_no_prompt(rig, flags, cause):
    with pytest.raises(Unavailable) as caught:
        await sessions.check(rig.program(*flags), rig.folder)
    assert caught.value.message == cause
