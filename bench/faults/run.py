"""The course of a run: agents work while faults strike, and then all that they began is followed to its end."""

import argparse
import math
import shutil
import time
from collections.abc import Callable, Iterator
from functools import partial

from faults import board, logs
from faults.mesh import Mesh
from faults.mishaps import POWER_CUT
from faults.processes import Process
from faults.schedule import Schedule
from faults.verdict import JUDGES

GIB = 2**30

_PROGRESS_SECONDS = 10.0
_STALLED_SECONDS = 180.0
_RATE_BESIDE_MAIL = 0.25
_FAULTS_AHEAD = 4
# Unless a size is asked for
_FILE_BYTES_A_SECOND = 4 * 2**20
# On however slow a machine, a workload uses so many serial numbers. Sabotage needs more, to be sure to strike.
_MIN_SERIALS = {"mail": 500, "jobs": 30, "teams": 30, "asks": 12}
_TO_SABOTAGE = {"mail": 2000, "jobs": 300, "teams": 350, "asks": 60}


class Run:
    def __init__(self, mesh: Mesh, given: argparse.Namespace) -> None:
        self._mesh, self._board, self._given = mesh, mesh.board, given
        self.schedule = Schedule(mesh, given.kinds, given.interval)
        self._started = self._told = time.monotonic()
        self._free_at_start = self._least_free = shutil.disk_usage(mesh.logs).free

    @property
    def disk_bytes(self) -> int:
        """The most by which the free space has shrunk, whoever used it."""
        return self._free_at_start - self._least_free

    def _pause(self, progress: Callable[[], str]) -> None:
        time.sleep(0.05)
        now = time.monotonic()
        self._least_free = min(self._least_free, shutil.disk_usage(self._mesh.logs).free)
        for node in self._mesh.nodes:
            for process in (*node.processes, node.auditor):
                if process.exit_code or (process.is_service and process.exit_code == 0):
                    self._revive(process)
        if now - self._told >= _PROGRESS_SECONDS:
            self._told = now
            print(f"{now - self._started:5.0f} s  {progress()}", flush=True)

    def _revive(self, process: Process) -> None:
        # A service that cannot record its start says so and ends. One that runs must outlast a full disk.
        if not process.is_service or process.is_ready or process.started_at > process.node.full_until:
            self._mesh.note("crashed", name=process.name, code=f"{process.exit_code}, after: {process.last_words}")
        process.kill()
        if process.role != "auditor":
            process.start()

    def _agents(self, *workloads: str) -> Iterator[Process]:
        return (agent for node in self._mesh.nodes for name in workloads for agent in node.agents.get(name, ()))

    def strike(self) -> None:
        given, cells, counts = self._given, self._board, self.schedule.counts
        cells["rate"] = rate = _RATE_BESIDE_MAIL if "mail" in given.workloads else 1
        for agent in self._agents(*given.workloads):
            agent.start()

        def step() -> bool:
            # Messages and files wait for the faults, and the faults for them, however fast the machine is.
            share = min((counts.total() + 1) / (given.faults + 1), (counts[POWER_CUT] + 1) / (given.power_cuts + 1), 1)
            cells["allowed messages"] = given.messages * share or math.inf
            cells["allowed bytes"] = given.gib * GIB * share or _FILE_BYTES_A_SECOND * self._seconds
            # A fault before the agents are at work would prove nothing.
            if cells.total(given.workloads[0]):
                sizes = {"sent": given.messages, "attached": given.gib * GIB}
                due = share - _FAULTS_AHEAD / (given.faults + 1)
                is_on_time = all(cells.total(what) >= size * due for what, size in sizes.items())
                cells["rate"] = rate if is_on_time else rate / 4
                self.schedule.step(may_begin=is_on_time)
            return not any(self._missing())

        def mend() -> bool:
            # A restore that is still under way will take back some of what was sent, so the senders may have to go on.
            return self.schedule.end() and not any(self._missing())

        for condition in (step, mend):
            if not self._await(condition, lambda: sum(self._missing()), self._progress):
                self._mesh.note("crashed", name="The run", code=f"no progress at: {self._progress()}")
            cells["allowed messages"], cells["allowed bytes"] = given.messages, given.gib * GIB
        cells["phase"] = board.SETTLING

    @property
    def _seconds(self) -> float:
        return time.monotonic() - self._started

    def _progress(self) -> str:
        sent, gib = self._board.total("sent"), self._board.total("attached") / GIB
        return f"{sent:>9,} messages and {gib:.2f} GiB sent, {self.schedule.counts.total()} faults"

    def _missing(self) -> list[int]:
        """By how much the run falls short of each size that it is to reach."""
        given, total, counts = self._given, self._board.total, self.schedule.counts
        least = _TO_SABOTAGE if given.sabotage else _MIN_SERIALS
        sizes = (
            *((given.seconds, self._seconds), (given.faults, counts.total()), (given.power_cuts, counts[POWER_CUT])),
            *((given.messages, total("sent")), (given.gib * GIB, total("attached"))),
            *((least[name], total(name)) for name in given.workloads if name != "mail" or not given.messages),
        )
        return [max(math.ceil(wanted - reached), 0) for wanted, reached in sizes]

    def settle(self) -> None:
        """What has not ended when the patience runs out is left for the checkers to name."""
        mended = time.monotonic()
        if "mail" in self._given.workloads:
            self._settle_mail()
        self._settle_others([name for name in self._given.workloads if name != "mail"], mended)

    def _settle_mail(self) -> None:
        nodes, agents, left = self._mesh.nodes, list(self._agents("mail")), partial(self._board.total, "open")

        def until(condition: Callable[[], bool]) -> bool:
            return self._await(condition, left, lambda: f"{left():>9,} messages still to be followed to their end")

        for node in nodes:
            # Never 0 before its auditor has counted
            self._board[f"open {node.name}"] = self._board[f"sent {node.name}"] + 1
        _stop([agent for agent in agents if agent.role == "sender"], until)
        for node in nodes:
            node.auditor.start()
        has_ended = until(lambda: not self._board.total("open"))
        self._board["phase"] = board.FINISHING
        _stop(agents, until)
        self._board["phase"] = board.COMPARING
        if has_ended:
            _stop([node.auditor for node in nodes], until)

    def _settle_others(self, workloads: list[str], mended: float) -> None:
        """Their agents keep looking, and their checkers say when all has ended as it should."""
        agents = [agent for agent in self._agents(*workloads) if not agent.is_service]
        left, judged = 0, -math.inf

        def is_settled() -> bool:
            nonlocal left, judged
            if time.monotonic() < judged + 1:
                return False
            judges = (JUDGES[name].read(self._mesh.logs) for name in workloads)
            left = sum(len(list(judge.findings())) for judge in judges) + self._not_swept(agents, mended)
            judged = time.monotonic()
            return not left

        def progress() -> str:
            return f"{left:>9,} jobs, logs, posts and asks still to be followed to their end"

        while True:
            was_settled = self._await(is_settled, lambda: left, progress)
            for agent in agents:
                agent.kill()
            # An agent may have begun something between the last look and its end.
            judged = -math.inf
            if not was_settled or is_settled():
                return
            for agent in agents:
                agent.start()

    def _not_swept(self, agents: list[Process], since: float) -> int:
        """The number of agents that watch things, and have not looked at them all since that time."""
        sweeps = ([e["since"] for e in logs.entries(self._mesh.logs / f"{a.name}.log", "swept")] for a in agents)
        return sum(max(times, default=math.inf) < since for times in sweeps)

    def _await(self, condition: Callable[[], bool], count: Callable[[], int], progress: Callable[[], str]) -> bool:
        """False if the count stays the same for as long as the patience lasts."""
        patience = _STALLED_SECONDS if self._board["phase"] == board.SENDING else self._given.patience
        left, changed = count(), time.monotonic()
        while not condition():
            if left != count():
                left, changed = count(), time.monotonic()
            if time.monotonic() - changed > patience:
                return False
            self._pause(progress)
        return True


def _stop(agents: list[Process], until: Callable[[Callable[[], bool]], bool]) -> None:
    """Waits for agents that end by themselves. Their logs are whole only after this."""
    until(lambda: not any(agent.running for agent in agents))
    for agent in agents:
        agent.kill()
