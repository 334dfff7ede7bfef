"""What a worker costs while it is idle, and what its bridge adds to a turn of a warm session.

The agent is the tests' stand-in, which answers at once. The bridge's share is the time from a send until the reply is
polled, less the time that the same agent takes for a prompt when it is called directly.
"""

import asyncio
import contextlib
import shlex
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import acp
import psutil
from _rig import Node, answer_help, judge, report, scratch, wait
from acp import schema

from agent_comm import Client

AGENT = Path(__file__).parent.parent / "tests" / "support" / "acp_agent.py"
TURNS = 200
IDLE_SECONDS = 60
IDLE_TIMEOUT = 5


class Listener:
    async def session_update(self, **_: object) -> None:
        return


async def direct_turns(command: list[str], folder: Path) -> list[float]:
    async with acp.spawn_agent_process(Listener(), *command) as (agent, _):
        await agent.initialize(protocol_version=acp.PROTOCOL_VERSION)
        session, seconds = (await agent.new_session(cwd=str(folder))).session_id, []
        for number in range(TURNS):
            started = time.perf_counter()
            await agent.prompt(session_id=session, prompt=[schema.TextContentBlock(type="text", text=f"Turn {number}")])
            seconds.append(time.perf_counter() - started)
        return seconds


def turns_by_mail(ana: Client) -> tuple[float, list[float]]:
    """The seconds of the first turn, which starts the agent, and of the others."""
    seconds, conversation = [], f"bench-{time.time_ns()}"
    for number in range(TURNS + 1):
        started = time.perf_counter()
        id = ana.send("coder", f"Turn {number}", conversation_id=conversation)
        (reply,) = ana.poll(wait=60)
        seconds.append(time.perf_counter() - started)
        if reply.reply_to != id or reply.notice:
            raise SystemExit(f"Turn {number} got no answer: {reply.body}")
        ana.ack(reply.id)
        time.sleep(0.02)
    return seconds[0], seconds[1:]


def measure_idle(bridge: psutil.Process, when: str) -> None:
    wait(lambda: not bridge.children())
    before = sum(bridge.cpu_times()[:2])
    time.sleep(IDLE_SECONDS)
    judge(f"Idle {when}, % of a core", (sum(bridge.cpu_times()[:2]) - before) / IDLE_SECONDS * 100, maximum=0.5)
    judge(f"Idle {when}, MiB", bridge.memory_info().rss / 2**20, maximum=80)


@contextlib.contextmanager
def worker(node: Node, *flags: str) -> Iterator[psutil.Process]:
    limits = "--max-turns", str(10 * TURNS), "--idle-timeout", str(IDLE_TIMEOUT), "--permissions", "deny"
    command = [*node.command, "bridge", "coder", *limits, *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as bridge:
        try:
            if not (bridge.stdout and bridge.stdout.readline()):
                raise SystemExit("The bridge did not start.")
            yield psutil.Process(bridge.pid)
        finally:
            bridge.terminate()


def make_repository(folder: Path) -> None:
    identity = "-c", "user.name=bench", "-c", "user.email=bench@localhost"
    folder.mkdir()
    for number in range(1000):
        (folder / f"{number}.txt").write_text(f"{number}\n")
    for words in (["init"], ["add", "."], ["commit", "--message", "Start"]):
        subprocess.run(["git", *identity, *words], cwd=folder, check=True, capture_output=True)


def main() -> None:
    answer_help(__doc__)
    with scratch() as folder, Client("ana", folder / "home") as ana:
        node, project = Node(folder / "home"), folder / "project"
        make_repository(project)
        command = [sys.executable, str(AGENT), str(folder / "agent")]
        direct = statistics.median(asyncio.run(direct_turns(command, project)))
        report("The agent alone, ms a turn", f"{direct * 1000:.1f}")
        for flags, where in (((), "in its folder"), (("--worktree",), "in a worktree of 1,000 files")):
            with worker(node, "--acp", shlex.join(command), "--cwd", str(project), *flags) as bridge:
                if not flags:
                    measure_idle(bridge, "before any mail")
                first, warm = turns_by_mail(ana)
                report(f"The first turn {where}, s", f"{first:.2f}")
                judge(
                    f"Added to a warm turn {where}, median ms", (statistics.median(warm) - direct) * 1000, maximum=100
                )
                judge("The same, 95th percentile", (statistics.quantiles(warm, n=20)[-1] - direct) * 1000, maximum=100)
                measure_idle(bridge, f"after {TURNS} turns")


if __name__ == "__main__":
    main()
