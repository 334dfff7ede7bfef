"""Mail where loopback flatters it: over a long round trip, on a slow disk, on a link that goes silent, in a flood.

The comparisons are those of speed.py, and need the same nats-server. The slow disk needs strace.
"""

import argparse
import os
import random
import statistics
import subprocess
import sys
import time
from functools import partial

import _agents
import _crossing
import _flood
import _jetstream
import _rig
import _shaper
from _comparing import ALWAYS, OURS, interleaved, show

from agent_comm import Client

ROUND_TRIP = 0.05
SYNC_MICROSECONDS = 5000
QUIET = "without the flood"
_UNDER_STRACE = "BENCH_SYNCS_ARE_SLOW"


def round_trip(rounds: int) -> None:
    with (
        _shaper.cable(ROUND_TRIP) as cable,
        _agents.nodes(cable) as ours,
        _jetstream.servers(always=True, cable=cable) as always,
    ):
        systems: dict[str, _crossing.System] = {OURS: ours, ALWAYS: always}

        def rate(system: _crossing.System, count: int, batch: int) -> float:
            return _crossing.cross(system, count, batch).rate

        for system in systems.values():
            rate(system, 256 * 40, 256)
        for what, count, batch in (("batches of 256", 256 * 100, 256), ("sent singly", 5000, 1)):
            figures = interleaved(rounds, {name: partial(rate, each, count, batch) for name, each in systems.items()})
            show(f"50 ms round trip, {what}, until acked", figures, "/s", ALWAYS, minimum=1)
        for what, pause in (("one after another", 0), ("after 20 ms of quiet", 0.02)):
            measures = {name: partial(_crossing.one_way, each, 100, pause) for name, each in systems.items()}
            show(f"50 ms round trip, one-way p50, {what}", figures := interleaved(rounds, measures), "ms", ALWAYS)
            _rig.judge("  agent-comm, ms", statistics.median(figures[OURS]), maximum=35)
        ours.check_nothing_is_left()


def slow_disk(rounds: int) -> None:
    """Runs itself again under strace, which holds up every sync of every process that follows."""
    if not os.environ.get(_UNDER_STRACE):
        syncs = "fsync,fdatasync"
        slowed = ["-e", f"trace={syncs}", "-e", f"inject={syncs}:delay_exit={SYNC_MICROSECONDS}", "-e", "signal=none"]
        again = [sys.executable, __file__, "--only", "slow_disk", "--rounds", str(rounds)]
        command = ["strace", "-f", "--seccomp-bpf", "-qq", "-o", os.devnull, *slowed, *again]
        subprocess.run(command, check=True, env=os.environ | {_UNDER_STRACE: "1"})
        return
    with _agents.nodes() as ours, _jetstream.servers(always=True) as always:
        measures = {
            name: partial(_crossing.crowd_rate, each, 10, 100) for name, each in ((OURS, ours), (ALWAYS, always))
        }
        show(
            "Each sync slowed to 5 ms, ten senders, until acked", interleaved(rounds, measures), "/s", ALWAYS, minimum=1
        )
        ours.check_nothing_is_left()


def wire(rounds: int) -> None:
    print("\nBytes on the wire, both ways and with HTTP's, for each byte of 1 KiB mail")
    with _shaper.cable() as cable, _agents.nodes(cable) as ours:

        def ratio(count: int, batch: int, pause: float | None = None) -> float:
            before = cable.carried()
            _crossing.cross(ours, count, batch, pause)
            return (cable.carried() - before) / (count * 1024)

        _rig.judge("  batches of 256", statistics.median(ratio(256 * 40, 256) for _ in range(rounds)), maximum=1.3)
        _rig.judge("  sent singly", statistics.median(ratio(5000, 1) for _ in range(rounds)), maximum=1.3)
        _rig.report("  each after the last one's ack", f"{ratio(100, 1, 0.02):.2f}")


def silence(rounds: int) -> None:
    """Every open connection falls silent at a random moment, and new ones work. Mail is sent just after that."""
    print(f"\nSeconds until mail flows again after a link has gone silent, slowest of {rounds}")
    for way, closed, sender in (("both dial", (), 0), ("to the dialler", ("laptop",), 0), ("from it", ("laptop",), 1)):
        with _shaper.cable(ROUND_TRIP) as cable, _rig.mesh("desk", "laptop", cable=cable, closed=closed) as nodes:
            near, far = nodes[sender], nodes[1 - sender]
            with Client("ana", near.home) as ana, Client("bob", far.home) as bob:
                seconds = [_cross_silence(cable, ana, bob) for _ in range(rounds)]
            _rig.judge(f"  {way} (fastest {min(seconds):.1f})", max(seconds), maximum=10)


def _cross_silence(cable: _shaper.Cable, ana: Client, bob: Client) -> float:
    def cross() -> None:
        id = ana.send(bob.address, "Are you there?")
        if [message.id for message in bob.poll(wait=120)] != [id]:
            raise SystemExit("The message did not come, or not once.")
        bob.ack(id)

    _rig.wait(lambda: any(agent["address"] == bob.address for agent in ana.discover()))
    cross()
    time.sleep(random.uniform(6, 12))
    cable.silence_connections()
    started = time.monotonic()
    cross()
    return time.monotonic() - started


def flood(rounds: int) -> None:
    """It comes from the members' own address to the reader's relay, and has used up its burst before the timing."""
    with _agents.nodes() as ours:
        one_way = partial(_crossing.one_way, ours, 150, 0.02)

        def flooded(keep_alive: bool) -> float:
            with _flood.running(ours.far.port, 64, keep_alive=keep_alive):
                return one_way()

        for what, keep_alive in (("each on one connection", True), ("on a new connection each time", False)):
            figures = interleaved(rounds, {OURS: partial(flooded, keep_alive), QUIET: one_way})
            show(f"One-way p50 while 64 strangers call, {what}", figures, "ms", QUIET, maximum=2)


def main() -> None:
    parts = {part.__name__: part for part in (round_trip, slow_disk, wire, silence, flood)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=parts, help="one part; may be repeated")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    for name in arguments.only or parts:
        parts[name](arguments.rounds)


if __name__ == "__main__":
    main()
