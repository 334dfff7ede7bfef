"""The directory with 10, 1,000 and 10,000 agents on a node: its completeness, a heartbeat's cost, and a busy guest.

Each size has a mesh of its own, and they run side by side: three members and then a guest, with every link counted.
"""

import argparse
import contextlib
import os
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import _rig
import psutil

from agent_comm.node.agents import registry
from agent_comm.node.bootstrap import open_spool
from agent_comm.node.federation.wire import WAIT_SECONDS
from agent_comm.node.home import Home
from agent_comm.node.mesh import identity
from agent_comm.node.spool.database import Spool
from faults.links import Link

SIZES = (10, 1000, 10_000)
HEARTBEAT_SECONDS = 5.0
# A whole number of long polls, so that two windows hold the same number of them
WINDOW_SECONDS = 3 * WAIT_SECONDS
GUEST_CHANGES_A_SECOND = 10


class Mesh(contextlib.ExitStack):
    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._folder, self._sizes = folder, list[int]()
        self.nodes: dict[str, _rig.Node] = {}

    def add(self, name: str, *invite: str) -> Spool:
        node = _rig.Node(self._folder / name)
        node.run("init", "--name", name)
        if self.nodes:
            node.run("join", next(iter(self.nodes.values())).run("invite", *invite)["token"])
        link = self.enter_context(
            contextlib.closing(Link(lambda: node.port, lambda data: self._sizes.append(len(data))))
        )
        self.callback(node.stop)
        node.serve("--advertise", link.url)
        self.nodes[name] = node
        return self.enter_context(contextlib.closing(open_spool(Home(node.home))))

    def bytes_during(self, work: Callable[[], object]) -> int:
        """Both ways on every link, with HTTP's headers."""
        self._sizes.clear()
        work()
        return sum(self._sizes)

    def memory(self, name: str) -> float:
        relay = self.nodes[name].relay
        assert relay is not None
        return psutil.Process(relay.pid).memory_info().rss / 2**20


def register(spool: Spool, count: int) -> None:
    with spool.write() as tx:
        for number in range(count):
            metadata = {"project": f"project-{number}", "model": "a model's name"}
            registry.update(tx, f"agent-{number}", ["code", "review"], device="tower", metadata=metadata)


def await_known(reader: Spool, origin: Spool) -> None:
    """Until the reader has every agent of the origin, with its latest metadata."""

    def metadata(spool: Spool, sql: str, *parameters: str) -> dict[str, str]:
        with spool.read() as db:
            return dict(map(tuple, db.rows(sql, *parameters)))

    with origin.read() as db:
        node = db.meta("node")
    wanted = metadata(origin, "SELECT name, metadata FROM agents")
    _rig.wait(lambda: metadata(reader, "SELECT name, metadata FROM remote_agents WHERE node = ?", node) == wanted, 300)


def repeat(work: Callable[[int], object], seconds: float, period: float) -> int:
    started, count = time.monotonic(), 0
    while time.monotonic() - started < seconds:
        work(count)
        count += 1
        time.sleep(max(started + count * period - time.monotonic(), 0))
    return count


def heartbeat(spool: Spool, _: int) -> None:
    with spool.write() as tx:
        registry.heartbeat(tx, "agent-0")


def change(guest: Spool, size: int, number: int) -> None:
    """Registers an agent anew with the largest metadata, and publishes that at once, as no relay would by itself."""
    with guest.write() as tx:
        registry.update(tx, f"agent-{number % min(size, 1000)}", metadata={"notes": os.urandom(4000).hex()})
        identity.publish(tx, identity.load_keys(tx))


def run(size: int, guest_seconds: float) -> None:
    with _rig.scratch() as folder, Mesh(folder) as mesh:
        desk, *peers = (mesh.add(name) for name in ("desk", "laptop", "pi"))
        _rig.wait(lambda: all(peer["online"] for node in mesh.nodes.values() for peer in node.run("peers")["peers"]))
        register(desk, size)
        started = time.monotonic()
        for peer in peers:
            await_known(peer, desk)
        _rig.report(f"{size:,} agents, all known to both peers after", f"{time.monotonic() - started:.1f} s")

        time.sleep(WAIT_SECONDS + 5)
        idle = mesh.bytes_during(partial(time.sleep, WINDOW_SECONDS))
        beat = partial(repeat, partial(heartbeat, desk), period=HEARTBEAT_SECONDS)
        # A heartbeat may wait for the next poll, so the window starts when as many arrive as are made.
        beat(WAIT_SECONDS)
        cost = (mesh.bytes_during(partial(beat, WINDOW_SECONDS)) - idle) / (WINDOW_SECONDS / HEARTBEAT_SECONDS)
        _rig.judge(f"{size:,} agents, bytes a heartbeat a peer", cost / len(peers), maximum=1000)

        guest = mesh.add("guest", "--guest")
        register(guest, size)
        before, highest = mesh.memory("laptop"), [0.0]

        def step(number: int) -> None:
            change(guest, size, number)
            highest[0] = max(highest[0], *map(mesh.memory, ("desk", "laptop", "pi")))

        changes, started = repeat(step, guest_seconds, 1 / GUEST_CHANGES_A_SECOND), time.monotonic()
        _rig.report(f"{size:,} agents, a member's relay before the guest's {changes:,} changes", f"{before:.0f} MiB")
        _rig.judge(f"{size:,} agents, its most MiB in {guest_seconds:g} s of them", highest[0], maximum=150)
        await_known(peers[0], guest)
        _rig.report(f"{size:,} agents, the guest's last change known after", f"{time.monotonic() - started:.0f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", type=int, nargs="*", default=SIZES, metavar="AGENTS")
    parser.add_argument("--seconds", type=float, default=600, help="how long the guest keeps changing its agents")
    given = parser.parse_args()
    with ProcessPoolExecutor(len(given.sizes)) as pool:
        list(pool.map(partial(run, guest_seconds=given.seconds), given.sizes))


if __name__ == "__main__":
    main()
