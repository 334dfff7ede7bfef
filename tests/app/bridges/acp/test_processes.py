import asyncio
import json
import subprocess
import sys

import psutil
import pytest

from agent_comm.bridges.acp import pipes
from agent_comm.bridges.acp.turns import Answer
from agent_comm.bridges.target import Failed
from support import acp_agent
from support.bridging import eventually

pytestmark = pytest.mark.anyio
on_linux = pytest.mark.skipif(
    sys.platform != "linux", reason="elsewhere, a child that is orphaned at once is not found"
)

BRIDGE = """
import asyncio, json, os, pathlib, sys
from agent_comm.bridges.acp.program import Program
from agent_comm.bridges.acp.session import Session

async def main():
    program = Program(json.loads(sys.argv[1]), os.environ, "bot", "", "")
    session = await Session.open(program, pathlib.Path.cwd(), (), None, max_bytes=1000)
    await session.prompt("[[child pid]] [[hang]]", (), None)

asyncio.run(main())
"""


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


async def family(rig):
    """The supervisor, the agent and the orphan of [[child pid]]."""
    await eventually((rig.state / "pid").exists)
    agent = psutil.Process(rig.pids()[0])
    return [agent.parent(), agent, psutil.Process(int((rig.state / "pid").read_text()))]


@on_linux
@pytest.mark.long
async def test_closing_ends_a_stubborn_agent_and_its_orphan_though_it_is_cancelled_twice(rig, monkeypatch):
    monkeypatch.setattr(pipes, "EXIT_SECONDS", 0.05)
    session = await rig.open("--stubborn")
    await rig.prompt(session, "[[child pid]]")
    processes = await family(rig)
    closing = asyncio.create_task(session.close())
    for _ in range(2):
        await asyncio.sleep(0)
        closing.cancel()
    await asyncio.wait([closing])
    assert closing.cancelled() and all(map(is_gone, processes))
    await session.close()


@on_linux
async def test_a_crash_leaves_no_orphan(rig):
    turn = asyncio.create_task(rig.prompt(await rig.open(), "[[child pid]] [[wait go]] [[crash]]"))
    processes = await family(rig)
    (rig.state / "go").touch()
    with pytest.raises(Failed, match="exited with status 3: boom"):
        await turn
    assert all(map(is_gone, processes))


@on_linux
@pytest.mark.long
async def test_a_killed_bridge_leaves_nothing_behind(rig):
    words = json.dumps(acp_agent.command(rig.state, "--stubborn"))
    with subprocess.Popen([sys.executable, "-c", BRIDGE, words]) as bridge:
        try:
            processes = await family(rig)
        finally:
            bridge.kill()
        # It is not reaped yet: a zombie must count as dead.
        await eventually(lambda: all(map(is_gone, processes)))


@on_linux
async def test_the_agent_does_not_outlive_its_supervisor(rig):
    session = await rig.open("--stubborn")
    agent = psutil.Process(rig.pids()[0])
    agent.parent().kill()
    await eventually(lambda: is_gone(agent) and not session.is_alive)


@on_linux
async def test_orphans_that_end_by_themselves_do_not_pile_up_as_zombies(rig):
    session = await rig.open()
    orphan = int(await rig.answer(session, "[[run sleep 120 >/dev/null 2>&1 & echo $!]]"))
    psutil.Process(orphan).kill()
    await eventually(lambda: not psutil.pid_exists(orphan))
    assert await rig.answer(session, "[[say Still here.]]") == "Still here."


async def test_closing_in_a_turn_cancels_it(rig):
    session = await rig.open()
    turn = asyncio.create_task(rig.prompt(session, "[[step Work]] [[wait never]]"))
    await eventually(lambda: rig.watcher.steps)
    await session.close()
    assert await turn == Answer("", "cancelled")
    assert not psutil.pid_exists(rig.pids()[0])


@pytest.mark.long
@pytest.mark.parametrize("when", ["at once", "initialize", "session/new"])
async def test_a_cancelled_opening_leaves_nothing_behind(rig, when):
    before = set(psutil.Process().children())
    opening = asyncio.create_task(rig.open("--hang-at-start" if when == "initialize" else "--hang-at-new"))
    if when == "at once":
        while set(psutil.Process().children()) <= before:
            await asyncio.sleep(0)
    else:
        await eventually(lambda: rig.calls(when))
    opening.cancel()
    await asyncio.wait([opening])
    assert opening.cancelled() and set(psutil.Process().children()) <= before
    assert not any(map(psutil.pid_exists, rig.pids()))


@pytest.mark.long
def test_the_sdk_is_loaded_only_for_a_session_and_builds_only_the_models_in_use():
    script = """
import asyncio, sys
from agent_comm.bridges.acp import sdk, session
print("acp" in sys.modules)
asyncio.run(sdk.load())
import pydantic
from acp import schema
print(schema.SessionNotification.__pydantic_complete__, schema.CreateTerminalRequest.__pydantic_complete__)
print(pydantic.BaseModel.model_config)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\nTrue False\n{}\n"
