"""Reading another node through two real relays: how long it takes, and what an open `watch` costs in commits."""

import asyncio
import contextlib
import json
import sqlite3
import statistics
import subprocess
import time
from collections.abc import Callable

import _rig

from agent_comm import Client
from agent_comm.node.bootstrap import open_spool
from agent_comm.node.home import Home
from agent_comm.transports import supervision

MESSAGES, REPEATS = 2000, 9
QUIET_SECONDS, BUSY_SECONDS, BUSY_PER_SECOND = 50, 30, 10


def median_ms(work: Callable[[], object]) -> str:
    times = []
    for _ in range(REPEATS):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return f"{statistics.median(times) * 1000:,.0f} ms"


def commits(node: _rig.Node, seconds: float, each_tick: Callable[[], object] = lambda: None) -> float:
    """A node's commits a minute, counted by looking every millisecond. `each_tick` runs BUSY_PER_SECOND a second."""
    with contextlib.closing(sqlite3.connect(Home(node.home).spool)) as connection:
        versions, started, ticks = set(), time.monotonic(), 0
        while (elapsed := time.monotonic() - started) < seconds:
            versions.add(connection.execute("PRAGMA data_version").fetchone()[0])
            if elapsed * BUSY_PER_SECOND > ticks:
                ticks += 1
                each_tick()
            time.sleep(0.001)
    return (len(versions) - 1) * 60 / seconds


def read(laptop: _rig.Node, desk: _rig.Node, bob: Client) -> None:
    bodies = _rig.bodies(MESSAGES)
    for body in bodies:
        bob.send("bob", f"tide {body}")
    long = bob.send("bob", "".join(bodies[:1000]))
    node = desk.run("init")["id"]
    with contextlib.closing(open_spool(Home(laptop.home))) as spool:

        def search() -> None:
            assert asyncio.run(supervision.search(spool, [node], "tide", 50))["count"] == 50

        def whole() -> None:
            (mail,) = asyncio.run(supervision.conversation(spool, node, long, None, None)).messages
            assert len(mail.body) == 1000 * 1024

        _rig.report("A search with 50 hits of 1 KiB, median", median_ms(search))
        _rig.report("A message of 1,000 KiB, whole, median", median_ms(whole))


def watch(laptop: _rig.Node, bob: Client) -> None:
    _rig.report("Commits a minute on the reader: no watch", f"{commits(laptop, QUIET_SECONDS):.0f}")
    command = [*laptop.command, "watch", "--node", "desk", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout is not None
        try:
            time.sleep(5)
            _rig.report("Commits a minute on the reader: a quiet watch", f"{commits(laptop, QUIET_SECONDS):.0f}")
            started = time.perf_counter()
            sent = [bob.send("bob", "first")]
            shown = [json.loads(process.stdout.readline())["id"]]
            _rig.report(
                "From a send to its line, after a quiet spell", f"{(time.perf_counter() - started) * 1000:.0f} ms"
            )
            busy = commits(laptop, BUSY_SECONDS, lambda: sent.append(bob.send("bob", "more")))
            _rig.report(f"Commits a minute on the reader: {BUSY_PER_SECOND} messages a second", f"{busy:.0f}")
            shown += [json.loads(process.stdout.readline())["id"] for _ in sent[1:]]
            assert shown == sent
        finally:
            process.kill()


def main() -> None:
    _rig.answer_help(__doc__)
    with _rig.mesh("laptop", "desk") as (laptop, desk), Client("bob", desk.home) as bob:
        desk.run("register", "bob")
        desk.run("supervise", "allow", "laptop")
        read(laptop, desk, bob)
        watch(laptop, bob)


if __name__ == "__main__":
    main()
