import asyncio
import logging
import time
import tracemalloc

import psutil
import pytest

from agent_comm.bridges.acp import client, pipes, updates
from agent_comm.bridges.acp import session as sessions
from agent_comm.bridges.acp.excerpts import Excerpts
from agent_comm.bridges.acp.turns import Answer
from agent_comm.bridges.target import Failed, Unavailable, Unretryable
from support.bridging import eventually

pytestmark = pytest.mark.anyio


async def error_of(rig, work):
    """The type and text of the error that `work` ends in, after which no process of the agent may be left."""
    with pytest.raises((Failed, Unavailable)) as caught:
        await work
    assert not any(map(psutil.pid_exists, rig.pids()))
    return caught.type, caught.value.message


async def test_a_program_that_cannot_start_is_unavailable_with_a_remedy(rig, tmp_path):
    found = await error_of(rig, rig.open(words=["no-such-agent"]))
    assert found == (Unavailable, 'The program "no-such-agent" was not found. Install the bot.')
    script = tmp_path / "agent"
    script.write_bytes(b"#!/bin/sh\r\n")
    script.chmod(0o755)
    kind, text = await error_of(rig, rig.open(words=[str(script)]))
    assert kind is Unavailable and "check its #! line" in text
    rig.folder.rmdir()
    kind, text = await error_of(rig, rig.open())
    assert kind is Unavailable and "does not exist" in text


@pytest.mark.parametrize(
    ("flag", "kind", "start"),
    [
        ("--crash-at-start", Unavailable, "bot exited with status 3: boom. Run its command by hand"),
        ("--junk-at-start", Unavailable, "bot wrote a message that is not valid ACP: {"),
        ("--version-2", Unavailable, "bot speaks version 2 of ACP, and agent-comm speaks version 1. Upgrade"),
        ("--login", Unavailable, "bot needs a log-in. Run: bot login"),
        ("--error-at-mode", Failed, "bot could not set the mode plan: Something broke."),
    ],
)
async def test_a_session_that_does_not_open_ends_in_a_clear_error(rig, flag, kind, start):
    found, text = await error_of(rig, rig.open(flag, modes=("plan",)))
    assert (found, text[: len(start)]) == (kind, start)


async def test_an_agent_that_offers_none_of_the_wanted_modes_is_not_used(rig):
    kind, text = await error_of(rig, rig.open(modes=("careful",)))
    assert kind is Unavailable and text.startswith("bot does not offer the mode careful")


async def test_an_agent_that_prints_its_log_in_prompt_needs_a_log_in(rig):
    found = await error_of(rig, rig.open("--banner", "--hang-at-start", login_prompt="Welcome"))
    assert found == (Unavailable, "bot needs a log-in. Run: bot login")


async def test_a_program_that_never_speaks_acp_is_given_up_with_what_it_printed(rig, monkeypatch):
    monkeypatch.setattr(client, "START_SECONDS", 0.2)
    start = pipes.Pipes.start

    async def start_and_await_the_banner(program):
        started = await start(program)
        await eventually((rig.state / "printed").exists)
        return started

    monkeypatch.setattr(pipes.Pipes, "start", start_and_await_the_banner)
    words = ["sh", "-c", f"echo 'Press a key'; touch {rig.state}/printed; exec sleep 120"]
    kind, text = await error_of(rig, rig.open(words=words))
    assert kind is Unavailable and text.startswith("bot did not start within 0.2 s. It printed: Press a key.")


async def test_a_hang_at_the_opening_of_a_session_is_a_failure(rig, monkeypatch):
    monkeypatch.setattr(client, "OPEN_SECONDS", 0.1)
    assert await error_of(rig, rig.open("--hang-at-new")) == (Failed, "bot did not open a session within 0.1 s.")


@pytest.mark.parametrize(
    ("prompt", "kind", "text"),
    [
        (
            "[[narrate Half]] [[crash no use for hunter2hunter2]]",
            Failed,
            "bot exited with status 3: no use for [hidden]",
        ),
        ("[[crash TypeError: x\n    at f\n\nNode.js v22.1.0]]", Failed, "bot exited with status 3: TypeError: x"),
        ("[[run kill -KILL $PPID]]", Failed, "bot was ended by signal 9."),
        ("[[junk]]", Failed, 'bot wrote a message that is not valid ACP: {"jsonrpc": "2.0", "id":'),
        ("[[stop bored]]", Failed, "bot was asked to finish the turn, and its reply is not valid ACP."),
        (f"[[error -32603 {'x' * 5000}]]", Failed, f"bot could not finish the turn: {'x' * 297}..."),
        ("[[error -32000 Authentication required]]", Unavailable, "bot needs a log-in. Run: bot login"),
        ("[[error -32003 Resets at 5]]", Unavailable, "bot has used up its quota. It said: Resets at 5."),
        ("[[error -32004 Overloaded]]", Unavailable, "bot is overloaded. It said: Overloaded."),
        ("[[flood line]]", Failed, "bot wrote a line of more than 16,777,216 bytes."),
        (
            "[[flood chunks]]",
            Unretryable,
            "bot wrote an answer of more than 1,000,000 bytes (limits.message_bytes), and was stopped.",
        ),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "",
)
async def test_a_turn_that_goes_wrong_ends_in_a_clear_error_and_closes_the_session(rig, prompt, kind, text):
    session = await rig.open(variables={"API_KEY": "hunter2hunter2"})
    assert await error_of(rig, rig.prompt(session, prompt)) == (kind, text)
    assert not session.is_alive


@pytest.mark.parametrize(
    "reply",
    [
        {"id": 1, "result": ["junk"]},
        {"id": 1, "error": "junk"},
        {"id": 1, "result": None, "error": {"code": 1}},
        {"id": 1},
        {"id": "1", "result": {}},
        {"id": None, "error": {"code": -32700}},
        {"method": ["junk"]},
    ],
)
def test_a_reply_that_the_sdk_would_misread_is_not_well_formed(reply):
    assert not pipes._is_well_formed({"jsonrpc": "2.0", **reply})


async def test_a_death_between_turns_is_noticed(rig):
    session = await rig.open()
    psutil.Process(rig.pids()[0]).kill()
    await eventually(lambda: not session.is_alive)
    assert await error_of(rig, rig.prompt(session, "hello")) == (Failed, "bot was ended by signal 9.")


async def test_an_agent_that_will_not_stop_its_turn_is_ended(rig, monkeypatch):
    monkeypatch.setattr(sessions, "CANCEL_SECONDS", 0.1)
    session = await rig.open()
    turn = asyncio.create_task(rig.prompt(session, "[[narrate So far]] [[step Work]] [[hang]]"))
    await eventually(lambda: rig.watcher.steps)
    await session.interrupt()
    assert await turn == Answer("So far", "cancelled")
    assert not (session.is_alive or psutil.pid_exists(rig.pids()[0]))


async def test_an_agent_that_stops_reading_is_ended(rig, monkeypatch):
    session = await rig.open()
    await rig.prompt(session, "[[deaf]]")
    monkeypatch.setattr(pipes, "WRITE_SECONDS", 0.1)
    assert await error_of(rig, rig.prompt(session, "x" * 2_000_000)) == (Failed, "bot stopped reading its input.")


async def test_a_crash_withdraws_the_open_question(rig):
    async def kill_and_wait(call):
        psutil.Process(rig.pids()[0]).kill()
        try:
            await asyncio.Event().wait()
        finally:
            rig.watcher.steps.append("withdrawn")

    session, rig.watcher.decide = await rig.open(), kill_and_wait
    assert await error_of(rig, rig.prompt(session, "[[ask true]]")) == (Failed, "bot was ended by signal 9.")
    assert rig.watcher.steps == ["true", "withdrawn"]


async def test_a_flood_of_requests_puts_one_question_to_the_person(rig):
    session, rig.watcher.decide = await rig.open(), lambda call: asyncio.Event().wait()
    found = await error_of(rig, rig.prompt(session, "[[flood permissions]]"))
    assert (found, len(rig.watcher.calls)) == ((Failed, "bot made more than 64 requests at once."), 1)


@pytest.mark.long
@pytest.mark.parametrize("kind", ["stderr", "thoughts", "calls", "junk"])
async def test_a_flood_ends_with_little_memory_little_log_and_a_live_event_loop(rig, monkeypatch, caplog, kind):
    monkeypatch.setattr(pipes, "ALLOWANCE", 5000)
    monkeypatch.setattr(pipes, "_REGAINED_A_SECOND", 0)
    caplog.set_level(logging.INFO)
    session = await rig.open()
    tracemalloc.start()
    try:
        turn = asyncio.create_task(error_of(rig, rig.prompt(session, f"[[flood {kind}]]")))
        longest = 0.0
        while not turn.done():
            # Time on the processor, which a loaded machine does not stretch
            before = time.thread_time()
            await asyncio.sleep(0.001)
            longest = max(longest, time.thread_time() - before)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert turn.result()[0] is Failed and turn.result()[1].startswith("bot flooded its output, and was stopped.")
    assert longest < 0.5 and peak < 8_000_000 and len(caplog.text) < 2000


def test_the_oldest_open_tool_calls_are_forgotten_when_they_take_too_much_room(monkeypatch):
    monkeypatch.setattr(updates, "MAX_OPEN_CALL_CHARACTERS", 2500)
    seen = updates.Updates("bot", 100)
    for id in "abc":
        seen.call(updates.schema.ToolCallUpdate(tool_call_id=id, title=id * 1000))
    titles = [seen.call(updates.schema.ToolCallUpdate(tool_call_id=id)).title[:1] for id in "cba"]
    assert titles == ["c", "b", ""]


@pytest.mark.parametrize(
    ("said", "shown"),
    [
        ("bad key: sk-ant-api03-abcdefghijkl", "bad key: [hidden]"),
        ("Authorization: Bearer abcdef.ghijkl=", "Authorization: Bearer [hidden]"),
        ("GET https://ana:pw@example.com/a@b", "GET https://[hidden]@example.com/a@b"),
        ("x" * 295 + "hunter2hunter2", "x" * 295 + "[h..."),
        ("task-abcdefghijklmn in /home/ana, true", "task-abcdefghijklmn in /home/ana, true"),
    ],
    ids=range(5),
)
def test_an_excerpt_hides_secrets_and_nothing_else(said, shown):
    assert Excerpts({"MY_SECRET": "hunter2hunter2", "HOME": "/home/ana", "USE_KEY": "true"}).line(said) == shown
