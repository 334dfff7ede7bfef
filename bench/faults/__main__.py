"""Five real relays on loopback go through faults while agents use them. Then a checker reads the agents' logs.

python bench/faults --seconds 60 --seed 1
python bench/faults --messages 1000000 --faults 400

It runs on Linux, and ends with 1 if a guarantee was broken. docs/internals/reliability.md has the rest.
"""

import argparse
import contextlib
import random
import signal
import sys
import time
from collections.abc import Callable
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from _rig import scratch

from faults import board, checker, disks, sabotage
from faults.agents import LEASE_SECONDS
from faults.mesh import Mesh
from faults.mishaps import Mishaps

_PROGRESS_SECONDS = 10.0
# Among this many jobs, each way of sabotage is sure to find some.
_JOBS_TO_SABOTAGE = 300


class Run:
    def __init__(self, mesh: Mesh, given: argparse.Namespace) -> None:
        self._mesh = mesh
        self._board = mesh.board
        self._given = given
        self.mishaps = Mishaps(mesh, given.seed)
        self._started = self._told = time.monotonic()

    def _pause(self, progress: Callable[[], str]) -> None:
        time.sleep(0.05)
        now = time.monotonic()
        for node in self._mesh.nodes:
            for process in (*node.processes, node.auditor):
                if process.exit_code or (process is node.relay and process.exit_code == 0):
                    # A relay that cannot record its start says so and ends. One that runs must outlast a full disk.
                    if process is not node.relay or process.is_ready or process.started_at > node.full_until:
                        said = (node.logs / f"{process.name}.err").read_text(errors="replace")[-500:]
                        self._mesh.note("crashed", name=process.name, code=f"{process.exit_code}, after: {said}")
                    process.kill()
                    if process is not node.auditor:
                        process.start()
        if now - self._told >= _PROGRESS_SECONDS:
            self._told = now
            print(f"{now - self._started:5.0f} s  {progress()}", flush=True)

    def strike(self) -> None:
        given, counts = self._given, self.mishaps.counts
        # Sabotage of mail would hit jobs too, and so break more than the one guarantee.
        has_jobs = sabotage.OF_MAIL.keys().isdisjoint(given.sabotage)
        min_jobs = _JOBS_TO_SABOTAGE if has_jobs and given.sabotage else 0
        for node in self._mesh.nodes:
            self._board[f"jobs {node.name}"] = has_jobs
            for agent in (node.sender, *node.readers, *(node.planner, node.taker) * has_jobs):
                agent.start()
        while True:
            sent = self._board.total("sent")
            is_enough = counts.total() >= given.faults and self._board.total("planned") >= min_jobs
            if is_enough and (
                sent >= given.messages if given.messages else sent and time.monotonic() - self._started > given.seconds
            ):
                break
            # A number of messages is spread over the faults, however fast the machine is.
            self._board["allowance"] = (given.messages or 10**12) * min((counts.total() + 1) / (given.faults + 1), 1)
            # Whatever the checker finds after sabotage is then the sabotage's doing.
            if not given.sabotage:
                self.mishaps.step()
            self._pause(lambda sent=sent: f"{sent:>9,} messages sent, {counts.total()} faults")
        self._board["phase"] = board.SETTLING
        self.mishaps.end()

    def settle(self) -> None:
        """What has not ended at the timeout is left for the checker to name."""
        nodes, mended = self._mesh.nodes, time.monotonic()
        for node in nodes:
            # Never 0 before its auditor has counted
            self._board[f"open {node.name}"] = self._board[f"sent {node.name}"] + 1
        self._await(lambda: not any(node.sender.running for node in nodes))
        for node in nodes:
            node.sender.kill()
            node.auditor.start()
        ended = self._await(lambda: not self._left())
        self._await(lambda: time.monotonic() > mended + LEASE_SECONDS)
        self._board["phase"] = board.FINISHING
        self._await(lambda: not any(reader.running for node in nodes for reader in (*node.readers, node.taker)))
        for node in nodes:
            # Its log is whole only after this.
            node.taker.kill()
        self._board["phase"] = board.COMPARING
        self._await(lambda: not ended or not any(node.auditor.running or node.planner.running for node in nodes))

    def _left(self) -> int:
        return self._board.total("open") + self._board.total("jobs")

    def _await(self, condition: Callable[[], bool]) -> bool:
        left, changed = self._left(), time.monotonic()
        while not condition() and time.monotonic() - changed < self._given.patience:
            if left != self._left():
                left, changed = self._left(), time.monotonic()
            self._pause(lambda left=left: f"{left:>9,} messages still to be followed to their end")
        return condition()


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    length = parser.add_mutually_exclusive_group()
    length.add_argument("--seconds", type=float, default=60, help="how long the faults go on (60)")
    length.add_argument("--messages", type=int, help="go on until this many have been sent")
    parser.add_argument("--faults", type=int, default=0, help="and until there have been this many faults")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="for the faults (a random one)")
    parser.add_argument("--patience", type=float, default=180, help="seconds without progress after the faults (180)")
    parser.add_argument("--sabotage", choices=sabotage.WAYS, nargs="+", default=[], help="in place of faults")
    parser.add_argument(
        "--keep", type=Path, metavar="FOLDER", help="make this folder and leave the logs and homes in it"
    )
    given = parser.parse_args()
    if sys.platform != "linux":
        parser.error("It runs only on Linux.")
    if given.sabotage and given.faults:
        parser.error("A run with --sabotage has no faults.")
    if given.keep and given.keep.exists():
        parser.error(f"{given.keep} exists. Name a new folder.")
    return given


def main() -> int:
    given, started = _arguments(), time.monotonic()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("Stopped."))
    small_disks = disks.can_mount()
    with scratch() as temporary, contextlib.ExitStack() as stack:
        folder = given.keep.resolve() if given.keep else temporary
        folder.mkdir(parents=True, exist_ok=True)
        print(f"Seed {given.seed}. A full disk is {'a tmpfs on two nodes, elsewhere ' * small_disks}a file-size limit.")
        mesh = Mesh(folder, given.seed, given.sabotage)
        stack.callback(lambda: [node.disk.remove(keep=bool(given.keep)) for node in mesh.nodes if node.disk])
        with contextlib.closing(mesh):
            mesh.form(small_disks=small_disks)
            run = Run(mesh, given)
            run.strike()
            run.settle()
        counts = run.mishaps.counts
        print(f"{counts.total()} faults: {', '.join(f'{count} {kind}' for kind, count in sorted(counts.items()))}")
        code = checker.main(folder)
    relays = sum(node.relay.processor_seconds for node in mesh.nodes)
    agents = sum(p.processor_seconds for node in mesh.nodes for p in (node.auditor, *node.processes)) - relays
    print(
        f"It took {time.monotonic() - started:.0f} s. Processor time: {relays:.0f} s in relays, "
        f"{agents:.0f} s in agents, {time.process_time():.0f} s in links and the checker."
    )
    return code


sys.exit(main())
