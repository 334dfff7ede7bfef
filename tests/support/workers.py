"""The worker `coder`, with the stand-in coding agent, in this process or as a real bridge."""

import asyncio
import contextlib
import shlex
import subprocess

import psutil

from agent_comm.bridges.worker import options
from agent_comm.bridges.worker.scheduler import Scheduler
from agent_comm.bridges.worker.worker import Worker
from agent_comm.node.agents import bridged, registry
from support import acp_agent


class Coder:
    """`place` is a Node, or a Device of network.py. `root` gets the agent's state, and by default its folder."""

    def __init__(self, place, root, folder=None):
        self.place, self.state, self.folder = place, root / "agent", folder or root / "project"
        for each in (self.state, self.folder):
            each.mkdir(parents=True, exist_ok=True)
        self.command = shlex.join(acp_agent.command(self.state))
        registry.register(place.spool, "coder")

    def switch(self, name, on=True):
        """Makes or removes a file that is one of the agent's flags, or that it waits for."""
        (self.state / name).touch() if on else (self.state / name).unlink()

    def has(self, name):
        return (self.state / name).exists()

    @property
    def prompts(self):
        return acp_agent.prompts(self.state)

    @property
    def starts(self):
        return [entry for entry in acp_agent.log(self.state) if "argv" in entry]

    @property
    def alive(self):
        return [start["pid"] for start in self.starts if not is_gone(start["pid"])]

    @contextlib.asynccontextmanager
    async def _scheduler(self, timeout=60, pause=0.05, **flags):
        spool = self.place.spool
        chosen = options.checked(spool, "coder", self.command, {}, timeout, pause, cwd=str(self.folder), **flags)
        worker = Worker(spool, "coder", chosen)
        with bridged.answering_for(spool, "coder", worker=True):
            try:
                yield Scheduler(spool, "coder", worker)
            finally:
                await worker.close()

    async def once(self, **flags):
        async with self._scheduler(**flags) as scheduler:
            await scheduler.once()
        return scheduler.counts

    async def forever(self, **flags):
        async with self._scheduler(**flags) as scheduler:
            await scheduler.forever()

    @contextlib.asynccontextmanager
    async def running(self, **flags):
        async with self._scheduler(**flags) as scheduler:
            task = asyncio.create_task(scheduler.forever())
            try:
                yield
            finally:
                task.cancel()
                with contextlib.suppress(asyncio.CancelledError):
                    await task

    def arguments(self, *flags):
        return ["bridge", "coder", "--acp", self.command, "--cwd", str(self.folder), *flags]

    @contextlib.contextmanager
    def process(self, *flags, prefix=()):
        with self.place.log.open("ab") as log:
            bridge = subprocess.Popen(
                [*prefix, *self.place.command, *self.arguments(*flags)], stdout=subprocess.PIPE, stderr=log
            )
        with bridge:
            try:
                assert b"Answering for coder" in bridge.stdout.readline(), self.place.log.read_text()
                yield bridge
            finally:
                bridge.terminate()


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def offer(ana, objective, to="coder", **options):
    return ana.handoffs.offer(to, objective, deliverable="An answer", **options)


def moves(agent, id):
    shown = agent.handoffs.show(id)
    return [event["move"] for event in shown["events"] + shown["pending"]]


def last_note(agent, id):
    return agent.handoffs.show(id)["events"][-1].get("note", "")


def commit(name):
    return (
        f"[[once run echo {name} >{name}; git add .; git -c user.name=C -c user.email=c@example.com commit -qm {name}]]"
    )
