"""agent-comm beside bare sqlite3 and NATS JetStream: 1 KiB messages, default settings, every message checked off.

Each round measures every system in turn, so a slow minute of the machine falls on all of them. A ratio is the median of
the rounds' own ratios.
"""

import argparse
import contextlib
import multiprocessing
import os
import platform
import sqlite3
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from multiprocessing.synchronize import Event
from pathlib import Path

import _agents
import _backlog
import _crossing
import _jetstream
import _rig
import psutil
from _comparing import ALWAYS, DEFAULT, OURS, interleaved, show
from _crossing import one_way

from agent_comm import Client

BARE, EMPTY = "bare sqlite3", "empty typer"
_EMPTY_COMMAND = "import typer\ntyper.run(lambda: None)\n"
_MAX_FLOOD = 200_000


def bare_rate(count: int) -> float:
    """Three synced commits on one table without an index: what this disk allows."""
    bodies = _rig.bodies(count)
    with _rig.scratch() as folder, contextlib.closing(sqlite3.connect(folder / "bare.db", isolation_level=None)) as db:
        db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON")
        db.execute("CREATE TABLE mail (state, body)")

        def cycle(body: str) -> str:
            row = db.execute("INSERT INTO mail VALUES (0, ?)", [body]).lastrowid
            ((read,),) = db.execute("UPDATE mail SET state = 1 WHERE rowid = ? RETURNING body", [row]).fetchall()
            db.execute("UPDATE mail SET state = 2 WHERE rowid = ?", [row])
            return read

        for body in bodies[:500]:
            cycle(body)
        started = time.perf_counter()
        read = [cycle(body) for body in bodies]
        seconds = time.perf_counter() - started
    _crossing.check_once(bodies, read)
    return count / seconds


def _flood(home: Path, started: Event, stop: Event, labels: "multiprocessing.Queue[list[str]]") -> None:
    sent = []
    with Client("noisy", home) as noisy:
        while not stop.is_set() and len(sent) < _MAX_FLOOD:
            (body,) = _rig.bodies(1)
            noisy.send("sink@desk", body)
            sent.append(_rig.label(body))
            if len(sent) == 100:
                started.set()
    labels.put(sent)


def one_way_in_flood(agents: _agents.Agents) -> float:
    started, stop, labels = multiprocessing.Event(), multiprocessing.Event(), multiprocessing.Queue()
    flood = multiprocessing.Process(target=_flood, args=(agents.near.home, started, stop, labels), daemon=True)
    flood.start()
    started.wait(60)
    p50 = one_way(agents, 150, 0.02)
    stop.set()
    sent = labels.get(timeout=60)
    flood.join()
    _crossing.check_once(sent, _agents.drain(agents.far.home, "sink", len(sent)))
    return p50


def mail(rounds: int) -> None:
    with _agents.nodes() as ours, _jetstream.servers(always=True) as always, _jetstream.servers(always=False) as usual:
        systems: dict[str, _crossing.System] = {OURS: ours, ALWAYS: always, DEFAULT: usual}

        def each(measure: Callable[[_crossing.System], float]) -> dict[str, Callable[[], float]]:
            return {name: partial(measure, system) for name, system in systems.items()}

        # Until a log has been reused, each sync also has to grow its file.
        for system in systems.values():
            _crossing.cross(system, 256 * 40, 256)
            _crossing.local_rate(system, 500)
        figures = interleaved(rounds, each(lambda system: _crossing.cross(system, 256 * 100, 256).rate))
        show("Two nodes, batches of 256, until acked", figures, "/s", ALWAYS, minimum=5)
        figures = interleaved(rounds, each(lambda system: _crossing.cross(system, 5000).rate))
        show("Two nodes, sent singly, until acked", figures, "/s", ALWAYS, minimum=1.5)
        figures = interleaved(rounds, each(lambda system: one_way(system, 400, 0)))
        show("One-way p50, one after another", figures, "ms", ALWAYS, maximum=2.5)
        figures = interleaved(rounds, each(lambda system: one_way(system, 100, 0.02)))
        show("One-way p50, after 20 ms of quiet", figures, "ms", ALWAYS, maximum=2.5)
        flooded = statistics.median(one_way_in_flood(ours) for _ in range(rounds))
        print("\nOne-way p50, while another sender floods a different inbox singly")
        _rig.judge("  agent-comm, ms", flooded, maximum=25)
        local = each(lambda system: _crossing.local_rate(system, 1500)) | {BARE: partial(bare_rate, 1500)}
        show("Local send + poll + ack", interleaved(rounds, local), "/s", BARE, minimum=0.55)
        ours.check_nothing_is_left()


def command_line(rounds: int) -> None:
    def milliseconds(*command: str) -> float:
        started = time.perf_counter()
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return (time.perf_counter() - started) * 1e3

    with _rig.scratch() as folder:
        node, bodies = _rig.Node(folder / "home"), _rig.bodies(rounds * 6)
        node.run("register", "bob")
        (folder / "empty.py").write_text(_EMPTY_COMMAND)
        unsent = iter(bodies)
        measures = {
            OURS: lambda: milliseconds(*node.command, "send", "ana", "bob", next(unsent)),
            EMPTY: lambda: milliseconds(sys.executable, str(folder / "empty.py")),
        }
        show("CLI send", interleaved(len(bodies), measures), "ms", EMPTY, maximum=1.5)
        _crossing.check_once([_rig.label(body) for body in bodies], _agents.drain(node.home, "bob", len(bodies)))


def idle(rounds: int, seconds: float = 50) -> None:
    with _agents.nodes() as agents:
        relays = [psutil.Process(node.relay.pid) for node in (agents.near, agents.far) if node.relay]
        time.sleep(5)
        before = [sum(relay.cpu_times()[:2]) for relay in relays]
        time.sleep(seconds)
        used = max(sum(relay.cpu_times()[:2]) - start for relay, start in zip(relays, before, strict=True))
        print(f"\nAn idle relay with one peer, over {seconds:g} s")
        _rig.judge("  percent of a core", used / seconds * 100, maximum=0.5)
        _rig.judge("  MiB", max(relay.memory_info().rss for relay in relays) / 2**20, maximum=120)


def backlog(rounds: int) -> None:
    with _backlog.waiting(10_000) as short, _backlog.waiting(1_000_000) as long:
        print(f"\nDraining 1,000,000 from one node to the other, at {long.rate:,.0f} /s")
        _rig.judge("  most MiB in either relay", long.peak_mib, maximum=200)
        figures = interleaved(rounds * 2, {OURS: long.poll_and_ack, "with 10,000": short.poll_and_ack})
        show("Poll and ack with 1,000,000 waiting", figures, "ms", "with 10,000", maximum=1.5)


def main() -> None:
    parts = {part.__name__: part for part in (mail, command_line, idle, backlog)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=parts, help="one part; may be repeated")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    chosen = arguments.only or list(parts)
    nats = f", nats-server {_jetstream.version()}" if "mail" in chosen else ""
    print(f"{os.cpu_count()} cores, Python {platform.python_version()}, SQLite {sqlite3.sqlite_version}{nats}")
    for name in chosen:
        parts[name](arguments.rounds)


if __name__ == "__main__":
    main()
