import os
import sys

import pytest

from agent_comm.bridges.acp import session as sessions
from agent_comm.bridges.acp.program import Program
from agent_comm.bridges.acp.session import Session
from support import acp_agent


class Watcher:
    """An observer that notes what it is told, and allows everything unless `decide` is replaced."""

    def __init__(self):
        self.steps, self.calls = [], []

    def step(self, text):
        self.steps.append(text)

    async def permit(self, call):
        self.calls.append(call)
        return await self.decide(call)

    async def decide(self, call):
        return True


class Rig:
    """Opens sessions of the stand-in agent."""

    def __init__(self, path):
        self.state, self.folder = path / "state", path / "work"
        self.state.mkdir()
        self.folder.mkdir()
        self.watcher, self.opened = Watcher(), []

    def program(self, *flags, words=None, variables=None, **fields):
        words = tuple(words or acp_agent.command(self.state, *flags))
        environment = {"PATH": os.environ["PATH"], **(variables or {})}
        return Program(words, environment, "bot", "Install the bot.", "Run: bot login", **fields)

    async def open(self, *flags, resume=None, tools=("comm", "mcp"), max_bytes=1_000_000, **fields):
        program = self.program(*flags, **fields)
        self.opened.append(await Session.open(program, self.folder, tools, resume, max_bytes=max_bytes))
        return self.opened[-1]

    def prompt(self, session, text, files=()):
        return session.prompt(text, files, self.watcher)

    async def answer(self, session, text, files=()):
        return (await self.prompt(session, text, files)).text

    def calls(self, method):
        return acp_agent.calls(self.state, method)

    def pids(self):
        """Those of the agent's processes, oldest first."""
        return [entry["pid"] for entry in acp_agent.log(self.state) if "argv" in entry]


@pytest.fixture
async def rig(tmp_path, monkeypatch):
    if sys.platform == "win32":
        pytest.skip("the stand-in's commands are for sh")
    monkeypatch.setattr(sessions, "RESUME_PAUSES", (0,) * len(sessions.RESUME_PAUSES))
    # A loaded machine must not turn an orderly cancellation into a kill.
    monkeypatch.setattr(sessions, "CANCEL_SECONDS", 60)
    made = Rig(tmp_path)
    yield made
    for session in made.opened:
        await session.close()
