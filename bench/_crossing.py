"""One way of timing mail between two nodes, for agent-comm and for the reference alike."""

import multiprocessing
import random
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Protocol

import _rig


class System(Protocol):
    def local_cycles(self, bodies: list[str]) -> list[str]:
        """Sends, takes and acknowledges each in turn, and returns what it read."""

    def send(self, batches: Iterator[list[str]]) -> None:
        """Each batch is confirmed before the next is asked for."""

    def receive(self, count: int, sender: Connection, in_turn: bool) -> list[tuple[str, float]]:
        """Each message's label and when it was in hand. Says "ready" first, and "next" after each if `in_turn`."""


@dataclass(frozen=True)
class Crossing:
    rate: float
    seconds: list[float]


def check_once(sent: list[str], arrived: list[str]) -> None:
    wrong = Counter(arrived)
    wrong.subtract(sent)
    if any(wrong.values()):
        raise SystemExit(
            f"Of {len(sent):,} messages, {(-wrong).total()} were lost and {(+wrong).total()} too many came."
        )


def local_rate(system: System, count: int) -> float:
    bodies = _rig.bodies(count)
    started = time.perf_counter()
    read = system.local_cycles(bodies)
    seconds = time.perf_counter() - started
    check_once(bodies, read)
    return count / seconds


def _receive(system: System, count: int, sender: Connection, in_turn: bool) -> None:
    sender.send((system.receive(count, sender, in_turn), time.monotonic()))


def cross(system: System, count: int, batch: int = 1, pause: float | None = None) -> Crossing:
    """The reader is a process of its own. With a `pause`, each message is sent about that long after the last's ack."""
    bodies, departures = _rig.bodies(count), dict[str, float]()
    ours, theirs = multiprocessing.Pipe()
    receiver = multiprocessing.Process(target=_receive, args=(system, count, theirs, pause is not None), daemon=True)
    receiver.start()
    theirs.close()
    ours.recv()

    def batches() -> Iterator[list[str]]:
        for start in range(0, count, batch):
            some = bodies[start : start + batch]
            departures.update(dict.fromkeys(map(_rig.label, some), time.monotonic()))
            yield some
            if pause is not None:
                ours.recv()
                time.sleep(random.uniform(0.5, 1.5) * pause)

    system.send(batches())
    sender_done = time.monotonic()
    arrivals, reader_done = ours.recv()
    receiver.join()
    check_once(list(departures), [label for label, _ in arrivals])
    rate = count / (max(sender_done, reader_done) - min(departures.values()))
    return Crossing(rate, [at - departures[label] for label, at in arrivals])
