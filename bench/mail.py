"""Local cycles, throughput between two nodes, and one-way latency, with 1 KiB messages and every commit synced."""

import multiprocessing
import random
import statistics
import time
from multiprocessing.connection import Connection
from pathlib import Path

import _rig

from agent_comm import Client

BODY = "x" * 1024


def local_cycles(count: int = 3000) -> float:
    with _rig.scratch() as home, Client("ana", home) as ana, Client("bob", home) as bob:
        started = time.perf_counter()
        for _ in range(count):
            ana.send("bob", BODY)
            bob.ack(bob.poll(limit=1)[0].id)
        return count / (time.perf_counter() - started)


def receive(home: Path, count: int, results: Connection) -> None:
    """Reports when each message was in hand, and when the last was acknowledged."""
    arrivals: dict[str, float] = {}
    with Client("bob", home) as bob:
        results.send("ready")
        while len(arrivals) < count and (messages := bob.poll(limit=256, wait=30)):
            arrivals |= dict.fromkeys((message.id for message in messages), time.monotonic())
            bob.ack(*(message.id for message in messages))
    results.send((arrivals, time.monotonic()))


def cross(nodes: list[_rig.Node], count: int, batch: int, pause: float = 0) -> tuple[float, list[float]]:
    """Messages a second from the first send to the last ack, and each one's seconds from send to poll."""
    ours, theirs = multiprocessing.Pipe()
    receiver = multiprocessing.Process(target=receive, args=(nodes[1].home, count, theirs))
    receiver.start()
    ours.recv()
    departures: dict[str, float] = {}
    with Client("ana", nodes[0].home) as ana:
        _rig.wait(lambda: any(agent["address"] == "bob@desk" for agent in ana.discover()))
        started = time.monotonic()
        for _ in range(count // batch):
            now = time.monotonic()
            ids = ana.send_many([{"to": "bob@desk", "body": BODY}] * batch)
            departures |= dict.fromkeys(ids, now)
            if pause:
                time.sleep(random.uniform(0.5, 1.5) * pause)
        arrivals, finished = ours.recv()
        receiver.join()
        if arrivals.keys() != departures.keys():
            raise SystemExit(f"Only {len(arrivals)} of {count} messages arrived.")
        _rig.wait(lambda: ana.status(ids[-1])["status"] == "acked")
    return count / (finished - started), [arrivals[id] - departures[id] for id in departures]


def main() -> None:
    _rig.report("local send + poll + ack", f"{local_cycles():,.0f} /s")
    with _rig.mesh("laptop", "desk") as nodes:
        latencies = statistics.quantiles(cross(nodes, 300, 1, pause=0.02)[1], n=100)
        _rig.report(
            "two nodes, one way, about 20 ms apart",
            f"p50 {latencies[49] * 1e3:.1f} ms, p99 {latencies[98] * 1e3:.1f} ms",
        )
        _rig.report("two nodes, sent singly", f"{cross(nodes, 5000, 1)[0]:,.0f} /s")
        _rig.report("two nodes, sent in batches of 250", f"{cross(nodes, 20000, 250)[0]:,.0f} /s")


if __name__ == "__main__":
    main()
