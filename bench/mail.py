"""Local cycles, throughput between two nodes, and one-way latency, with 1 KiB messages and every commit synced."""

import multiprocessing
import random
import sqlite3
import statistics
import time
from contextlib import closing
from multiprocessing.connection import Connection
from pathlib import Path

import _rig

from agent_comm import Client

BODY = "x" * 1024


def bare_cycles(count: int = 3000) -> float:
    """Three synced commits on one table: what this disk allows."""
    with _rig.scratch() as folder, closing(sqlite3.connect(folder / "bare.db", isolation_level=None)) as db:
        db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE mail (state, body)")
        started = time.perf_counter()
        for _ in range(count):
            row = db.execute("INSERT INTO mail VALUES (0, ?)", [BODY]).lastrowid
            for state in (1, 2):
                db.execute("UPDATE mail SET state = ? WHERE rowid = ?", [state, row])
        return count / (time.perf_counter() - started)


def local_cycles(count: int = 3000) -> float:
    with _rig.scratch() as home, Client("ana", home) as ana, Client("bob", home) as bob:
        started = time.perf_counter()
        for _ in range(count):
            ana.send("bob", BODY)
            bob.ack(bob.poll(limit=1)[0].id)
        return count / (time.perf_counter() - started)


def receive(home: Path, count: int, results: Connection, in_turn: bool) -> None:
    """Reports when each message was in hand, and when the last was acknowledged."""
    arrivals: dict[str, float] = {}
    with Client("bob", home) as bob:
        results.send("ready")
        while len(arrivals) < count and (messages := bob.poll(limit=256, wait=30)):
            arrivals |= dict.fromkeys((message.id for message in messages), time.monotonic())
            bob.ack(*(message.id for message in messages))
            if in_turn:
                results.send("next")
    results.send((arrivals, time.monotonic()))


def cross(nodes: list[_rig.Node], count: int, batch: int, pause: float | None = None) -> tuple[float, list[float]]:
    """Messages a second from the first send to the last ack, and each one's seconds from send to poll.

    With a `pause`, each message is sent about that long after the last was acknowledged.
    """
    ours, theirs = multiprocessing.Pipe()
    receiver = multiprocessing.Process(target=receive, args=(nodes[1].home, count, theirs, pause is not None))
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
            if pause is not None:
                ours.recv()
                time.sleep(random.uniform(0.5, 1.5) * pause)
        arrivals, finished = ours.recv()
        receiver.join()
        if arrivals.keys() != departures.keys():
            raise SystemExit(f"Only {len(arrivals)} of {count} messages arrived.")
        _rig.wait(lambda: ana.status(ids[-1])["status"] == "acked")
    return count / (finished - started), [arrivals[id] - departures[id] for id in departures]


def main() -> None:
    _rig.report("bare sqlite3, three commits", f"{bare_cycles():,.0f} /s")
    _rig.report("local send + poll + ack", f"{local_cycles():,.0f} /s")
    with _rig.mesh("laptop", "desk") as nodes:
        for how, count, pause in (("one after another", 1000, 0), ("after 20 ms of quiet", 300, 0.02)):
            ms = [seconds * 1e3 for seconds in statistics.quantiles(cross(nodes, count, 1, pause)[1], n=100)]
            _rig.report(f"two nodes, one way, {how}", f"p50 {ms[49]:.1f} ms, p99 {ms[98]:.1f} ms")
        _rig.report("two nodes, sent singly", f"{cross(nodes, 5000, 1)[0]:,.0f} /s")
        _rig.report("two nodes, sent in batches of 250", f"{cross(nodes, 20000, 250)[0]:,.0f} /s")


if __name__ == "__main__":
    main()
