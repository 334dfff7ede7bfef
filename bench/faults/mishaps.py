"""The faults. Each is a generator: it strikes, yields what it did, and mends when it is resumed.

One that yields None has nothing to count yet. Once its time is up, it is resumed until it ends.
"""

import math
import random
import shutil
import signal
import time
from collections.abc import Callable, Generator, Iterator
from typing import Any

import _shaper

from faults import links, sabotage, topology
from faults.mesh import Mesh, Node
from faults.processes import Process

Fault = Iterator[str | None]

KINDS = ("kill", "suspend", "cut", "slow", "fill", "clock", "keys", "nats", "restore", "power")
POWER_CUT = "power cut"

# No node's clock is ever off by more than this, which is far from the default TTL: such mail has no excuse to expire.
_MOST_SKEW_SECONDS = 2 * 3600.0


class Mishaps:
    def __init__(self, mesh: Mesh, chance: random.Random) -> None:
        self._mesh, self._chance = mesh, chance
        self._latest = dict.fromkeys(mesh.nodes, 0.0)

    def deal(self, kinds: list[str]) -> Iterator[tuple[object, Fault]]:
        """Gives targets and their faults without end, in rounds. Every kind comes up in each round."""
        while True:
            hand = [card for kind, cards in self._round().items() if kind in kinds for card in cards]
            self._chance.shuffle(hand)
            for target, fault, *given in hand:
                yield target, fault(*given, random.Random(self._chance.random()))
            if not hand:
                yield None, iter(())

    def _round(self) -> dict[str, list[tuple[object, Callable[..., Fault], Any]]]:
        """By kind: what a fault has to itself while it lasts, the fault, and what it strikes."""
        nodes, choose, setup = self._mesh.nodes, self._chance.choice, self._mesh.setup
        relays, agents = [node.relay for node in nodes], [each for node in nodes for each in node.processes[1:]]
        pair = tuple(self._chance.sample(nodes, 2))

        def on(fault: Callable[..., Fault], *targets: object) -> list[Any]:
            return [(target if isinstance(target, Process) else (fault, target), fault, target) for target in targets]

        return {
            "kill": on(self._kill, choose(relays), *self._chance.sample(agents, 3)),
            "suspend": on(self._suspend, choose(relays), *self._chance.sample(agents, 2)),
            "cut": on(self._cut, pair, (choose(nodes),)),
            "slow": [("slow", self._slow_down, choose(nodes))],
            "fill": on(self._fill_disk, choose(nodes)),
            "clock": on(self._jump_clock, choose(nodes)),
            "keys": on(self._rotate_key, choose(nodes)),
            "nats": on(self._break_nats, self._mesh.nats) * setup.has_nats,
            "restore": [("restore", self._restore, choose([n for n in nodes if n.name in topology.RESTORED]))],
            "power": on(self._cut_power, *self._chance.sample(nodes, 2)) * setup.has_disks,
        }

    def _kill(self, process: Process, _: random.Random) -> Fault:
        if process.running:
            self._note_workers([process])
            process.hold()
            yield f"SIGKILL of {_noun(process)}: {process.name}"
            process.release()

    def _note_workers(self, killed: list[Process]) -> None:
        """A kill costs a worker's prompt one of its attempts."""
        for process in (process for process in killed if process.role == "bridge"):
            self._mesh.note("worker killed", node=process.node.name)

    def _suspend(self, process: Process, _: random.Random) -> Fault:
        if process.running:
            process.signal(signal.SIGSTOP)
            yield f"SIGSTOP of {_noun(process)}: {process.name}"
            process.signal(signal.SIGCONT)

    def _cut(self, ends: tuple[Node, ...], dice: random.Random) -> Fault:
        how, tell, cut = dice.choice(links.CUTS), dice.random() < 0.8, self._mesh.links_of(*ends)
        for link in cut:
            link.cut(how)
        yield f"cut link: {how}, {' and '.join(node.name for node in ends)}"
        for link in cut:
            link.mend(how, tell=tell)

    def _slow_down(self, node: Node, dice: random.Random) -> Fault:
        """All that a node sends shares one bottleneck, and all that it gets another."""
        mbits, delay = dice.choice((0.5, 2, 20)), dice.choice((0.025, 0.1, 0.3))
        out, back = (_shaper.Link(mbits * _shaper.MBIT, delay) for _ in range(2))
        called = [link for pair, link in self._mesh.links.items() if pair[1] is node]
        for link in self._mesh.links_of(node):
            link.slow_down(*((back, out) if link in called else (out, back)))
        yield f"slow link: {node.name}, {mbits} Mbit/s, {delay} s each way"
        for link in self._mesh.links_of(node):
            link.speed_up()

    def _fill_disk(self, node: Node, dice: random.Random) -> Fault:
        node.full_until = math.inf
        if node.disk is not None and dice.random() < 0.7:
            node.disk.fill()
            yield f"full disk: {node.name}"
            node.disk.free()
        else:
            _limit_files(node, True)
            yield f"file-size limit: {node.name}"
            _limit_files(node, False)
        node.full_until = time.monotonic()

    def _jump_clock(self, node: Node, dice: random.Random) -> Fault:
        before = self._mesh.board[f"clock {node.name}"]
        jump = dice.choice((-1, 1)) * dice.choice((2, 45, 600, _MOST_SKEW_SECONDS))
        jump = jump if abs(before + jump) <= _MOST_SKEW_SECONDS else -math.copysign(jump, before)
        self._set_clock(node, before + jump)
        yield f"clock jump: {node.name}, {jump:+g} s"

    def catch_up_clocks(self) -> None:
        """What was stamped before a clock went back is due only when the clock gets there again."""
        for node, latest in self._latest.items():
            if self._mesh.board[f"clock {node.name}"] < latest:
                self._set_clock(node, latest)

    def _set_clock(self, node: Node, error: float) -> None:
        since = time.monotonic()
        self._mesh.board[f"clock {node.name}"] = error
        self._latest[node] = max(self._latest[node], error)
        self._mesh.note("clock", node=node.name, since=since, error=error)

    def _rotate_key(self, node: Node, dice: random.Random) -> Fault:
        """It counts only if it succeeds. Now and then one that is still at work when its time is up is killed."""
        if node.is_down:
            return
        command, patient = node.begin("keys", "rotate"), dice.random() < 0.8
        yield None
        while patient and command.running:
            yield None
        succeeded = command.exit_code == 0
        command.kill()
        yield f"key rotation: {node.name}" if succeeded else None

    def _break_nats(self, server: Any, dice: random.Random) -> Fault:
        is_wiped = dice.random() < 0.5
        server.wipe() if is_wiped else server.kill()
        yield "NATS wiped" if is_wiped else "SIGKILL of NATS"
        server.start()

    def _cut_power(self, node: Node, _: random.Random) -> Fault:
        if node.disk is not None and not node.is_down:
            self._note_workers(node.processes)
            node.go_down()
            node.disk.cut_power()
            yield f"{POWER_CUT}: {node.name}"
            node.come_up()

    def _restore(self, node: Node, dice: random.Random) -> Fault:
        """Backs a node up while it works, lets it work on, and then puts it back: over its home, or in its place."""
        board, file, is_home_lost = self._mesh.board, self._mesh.setup.folder / "backup", dice.random() < 0.5
        yield from _until(lambda: not node.is_down)
        counts = {name: board[name] for name in (f"sent {node.name}", f"attached {node.name}")}
        since = yield from self._carry_out(node, "backup", str(file))
        if "stale" in self._mesh.setup.sabotage:
            yield from _pause(sabotage.STALE_SECONDS)
            since = time.monotonic()
        yield from _pause(dice.choice((0.2, 2, 5)))
        yield from _until(lambda: not node.is_down)
        self._note_workers(node.processes)
        node.go_down()
        self._mesh.note("restore", node=node.name, since=since)
        board[f"restores {node.name}"] += 1
        # What the node is about to forget does not count toward the size of the run.
        for name, count in counts.items():
            board[name] = count
        if is_home_lost:
            shutil.rmtree(node.home)
        yield from self._carry_out(node, "restore", str(file), "--replace", while_down=True)
        for replaced in node.home.glob("replaced-*"):
            shutil.rmtree(replaced)
        file.unlink()
        node.come_up()
        yield f"restore: {node.name}, {'into an empty home' if is_home_lost else 'with --replace'}"

    def _carry_out(self, node: Node, *arguments: str, while_down: bool = False) -> Generator[None, None, float]:
        """Runs a command, again if another fault stops it. Returns the time at which its last run began."""
        while True:
            yield from _until(lambda: node.full_until < math.inf and (while_down or not node.is_down))
            command = node.begin(*arguments)
            yield from _until(lambda command=command: not command.running)
            code = command.exit_code
            command.kill()
            if code == 0:
                return command.started_at
            if code and command.started_at > node.full_until and command.error != "spool_busy":
                raise SystemExit(f"On {node.name}, {arguments[0]} failed without a cause: {command.last_words}")


def _until(condition: Callable[[], bool]) -> Iterator[None]:
    while not condition():
        yield None


def _pause(seconds: float) -> Iterator[None]:
    end = time.monotonic() + seconds
    return _until(lambda: time.monotonic() >= end)


def _noun(process: Process) -> str:
    return {"relay": "a relay", "bridge": "a worker"}.get(process.role, "an agent")


def _limit_files(node: Node, limited: bool) -> None:
    node.limited = limited
    for process in node.processes:
        process.limit_files()
