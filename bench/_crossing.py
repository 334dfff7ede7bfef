"""One way of timing mail between two nodes, for agent-comm and for the reference alike."""

import multiprocessing
import random
import statistics
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from multiprocessing.connection import Connection
from multiprocessing.synchronize import Barrier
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


def _send_singly(system: System, bodies: list[str], start: Barrier) -> None:
    def batches() -> Iterator[list[str]]:
        start.wait(120)
        yield from ([body] for body in bodies)

    system.send(batches())


def crowd_rate(system: System, senders: int, each: int) -> float:
    """Messages a second while several processes send singly to one reader."""
    bodies, start = _rig.bodies(senders * each), multiprocessing.Barrier(senders + 1)
    ours, receiver = _start_receiver(system, len(bodies), in_turn=False)
    crowd = [
        multiprocessing.Process(target=_send_singly, args=(system, bodies[n::senders], start), daemon=True)
        for n in range(senders)
    ]
    for sender in crowd:
        sender.start()
    start.wait(120)
    started = time.monotonic()
    arrivals, _ = ours.recv()
    for process in (*crowd, receiver):
        process.join()
    check_once(list(map(_rig.label, bodies)), [label for label, _ in arrivals])
    return len(bodies) / (time.monotonic() - started)


def _start_receiver(system: System, count: int, *, in_turn: bool) -> tuple[Connection, multiprocessing.Process]:
    ours, theirs = multiprocessing.Pipe()
    receiver = multiprocessing.Process(target=_receive, args=(system, count, theirs, in_turn), daemon=True)
    receiver.start()
    theirs.close()
    ours.recv()
    return ours, receiver


def cross(system: System, count: int, batch: int = 1, pause: float | None = None) -> Crossing:
    """The reader is a process of its own. With a `pause`, each message is sent about that long after the last's ack."""
    bodies, departures = _rig.bodies(count), dict[str, float]()
    ours, receiver = _start_receiver(system, count, in_turn=pause is not None)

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


def one_way(system: System, count: int, pause: float) -> float:
    """The median in milliseconds."""
    return statistics.median(cross(system, count, pause=pause).seconds) * 1e3
