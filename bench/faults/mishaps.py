"""The faults, and their schedule. Each is a generator: it strikes, yields what it did, and mends when resumed."""

import math
import random
import signal
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from faults import links
from faults.mesh import Mesh, Node, Process

Fault = Iterator[str | None]

_GAP_SECONDS = 1.6
_LASTS_SECONDS = (0.2, 1, 2, 3, 5, 8)
# No node's clock is ever off by more than this, which is far from the default TTL: such mail has no excuse to expire.
_MOST_SKEW_SECONDS = 2 * 3600.0


@dataclass
class _Ongoing:
    fault: Fault
    target: object
    ends_at: float


class Mishaps:
    """They overlap, but never two of a sort on one target. The seed fixes their order, targets and lengths."""

    def __init__(self, mesh: Mesh, seed: int) -> None:
        self.counts: Counter[str] = Counter()
        self._mesh = mesh
        self._chance = random.Random(seed)
        self._deck = self._deal()
        self._ongoing: list[_Ongoing] = []
        self._latest = dict.fromkeys(mesh.nodes, 0.0)
        self._planned = 0.0
        self._started = time.monotonic()

    def _deal(self) -> Iterator[tuple[object, Fault]]:
        """Every kind comes up once in each round."""
        nodes, choose = self._mesh.nodes, self._chance.choice
        agents = [process for node in nodes for process in (node.sender, *node.readers)]
        sharers = [process for node in nodes for process in (node.planner, node.taker, node.taker)]
        while True:
            one, other = self._chance.sample(nodes, 2)
            kinds = [
                *((self._kill, target) for target in (choose(nodes).relay, choose(agents), choose(agents))),
                *((self._suspend, target) for target in (choose(nodes).relay, choose(agents))),
                *((kind, choose(sharers)) for kind in (self._kill, self._suspend)),
                (self._cut, (one, other)),
                (self._cut, (choose(nodes),)),
                *((kind, choose(nodes)) for kind in (self._fill_disk, self._jump_clock, self._rotate_key)),
            ]
            self._chance.shuffle(kinds)
            for kind, target in kinds:
                dice = random.Random(self._chance.random())
                yield (target if isinstance(target, Process) else (kind, target)), kind(target, dice)

    def step(self) -> None:
        """Call it often. It keeps to its own count of time, so that a slow machine gets the same faults."""
        now = time.monotonic() - self._started
        self._mend(min(now, self._planned))
        if now < self._planned:
            return
        target, fault = next(self._deck)
        lasts = self._chance.choice(_LASTS_SECONDS)
        if all(ongoing.target != target for ongoing in self._ongoing):
            self._ongoing.append(_Ongoing(fault, target, self._planned + lasts))
            self._count(next(fault))
        self._planned += self._chance.uniform(0, 2 * _GAP_SECONDS)

    def end(self) -> None:
        while self._ongoing:
            self._mend(math.inf)
            time.sleep(0.05)
        # What was stamped before a clock went back is due only when the clock gets there again.
        for node, latest in self._latest.items():
            self._set_clock(node, latest)

    def _mend(self, now: float) -> None:
        for ongoing in [ongoing for ongoing in self._ongoing if ongoing.ends_at <= now]:
            try:
                self._count(next(ongoing.fault))
            except StopIteration:
                self._ongoing.remove(ongoing)

    def _count(self, what: str | None) -> None:
        if what:
            self.counts[what.partition(":")[0]] += 1
            self._mesh.note("fault", what=what)

    def _kill(self, process: Process, _: random.Random) -> Fault:
        process.kill()
        yield f"SIGKILL of {_noun(process)}: {process.name}"
        process.start()

    def _suspend(self, process: Process, _: random.Random) -> Fault:
        process.signal(signal.SIGSTOP)
        yield f"SIGSTOP of {_noun(process)}: {process.name}"
        process.signal(signal.SIGCONT)

    def _cut(self, ends: tuple[Node, ...], dice: random.Random) -> Fault:
        """Between two nodes, or all around one."""
        how, tell = dice.choice(links.CUTS), dice.random() < 0.8
        cut = [link for pair, link in self._mesh.links.items() if set(ends) <= set(pair)]
        for link in cut:
            link.cut(how)
        yield f"cut link: {how}, {' and '.join(node.name for node in ends)}"
        for link in cut:
            link.mend(how, tell=tell)

    def _fill_disk(self, node: Node, _: random.Random) -> Fault:
        node.full_until = math.inf
        if node.disk is not None:
            yield f"full disk (tmpfs): {node.name}" if node.disk.fill() else None
            node.disk.free()
        else:
            _limit_files(node, True)
            yield f"full disk (file-size limit): {node.name}"
            _limit_files(node, False)
        node.full_until = time.monotonic()

    def _jump_clock(self, node: Node, dice: random.Random) -> Fault:
        before = self._mesh.board[f"clock {node.name}"]
        jump = dice.choice((-1, 1)) * dice.choice((2, 45, 600, _MOST_SKEW_SECONDS))
        jump = jump if abs(before + jump) <= _MOST_SKEW_SECONDS else -math.copysign(jump, before)
        self._set_clock(node, before + jump)
        yield f"clock jump: {node.name}, {jump:+g} s"

    def _set_clock(self, node: Node, error: float) -> None:
        since = time.monotonic()
        self._mesh.board[f"clock {node.name}"] = error
        self._latest[node] = max(self._latest[node], error)
        self._mesh.note("clock", node=node.name, since=since, error=error)

    def _rotate_key(self, node: Node, dice: random.Random) -> Fault:
        """It counts only if it succeeds. Now and then one that is still at work when its time is up is killed."""
        command = node.command("keys", "keys", "rotate")
        command.start()
        patient = dice.random() < 0.8
        yield None
        while patient and command.running:
            yield None
        succeeded = command.exit_code == 0
        command.kill()
        yield f"key rotation: {node.name}" if succeeded else None


def _noun(process: Process) -> str:
    return "a relay" if process.role == "relay" else "an agent"


def _limit_files(node: Node, limited: bool) -> None:
    node.limited = limited
    for process in node.processes:
        process.limit_files()
