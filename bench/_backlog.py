"""A node that comes back to a great deal of mail."""

import contextlib
import time
from collections.abc import Iterator

import _agents
import _crossing
import _rig
import psutil

from agent_comm import Client

_BATCH = 1000
_CYCLES = 100


class Backlog:
    def __init__(self, agents: _agents.Agents, bob: Client, count: int) -> None:
        self._bob = bob
        self.sent: list[str] = []
        self.read: list[str] = []
        agents.far.stop()
        with Client("ana", agents.near.home) as ana:
            for _ in range(count // _BATCH):
                bodies = _rig.bodies(_BATCH)
                last = ana.send_many([{"to": "bob@desk", "body": body} for body in bodies])[-1]
                self.sent += map(_rig.label, bodies)
            # Both start afresh, so that each finds the whole backlog at once.
            agents.near.stop()
            for node in (agents.near, agents.far):
                node.serve()
            relays = [psutil.Process(node.relay.pid) for node in (agents.near, agents.far) if node.relay]
            started, self.peak_mib = time.monotonic(), 0.0

            def has_arrived() -> bool:
                self.peak_mib = max(self.peak_mib, *(relay.memory_info().rss / 2**20 for relay in relays))
                return ana.status(last)["status"] == "queued"

            _rig.wait(has_arrived, 60 + count / 1000)
            self.rate = count / (time.monotonic() - started)

    def poll_and_ack(self) -> float:
        """Milliseconds for one message."""
        started = time.perf_counter()
        for _ in range(_CYCLES):
            (message,) = self._bob.poll(limit=1)
            self._bob.ack(message.id)
            self.read.append(_rig.label(message.body))
        return (time.perf_counter() - started) / _CYCLES * 1e3


@contextlib.contextmanager
def waiting(count: int) -> Iterator[Backlog]:
    with _agents.nodes() as agents, Client("bob", agents.far.home) as bob:
        yield (backlog := Backlog(agents, bob, count))
        for node in (agents.near, agents.far):
            node.stop()
        rest = _agents.drain(agents.far.home, "bob", count - len(backlog.read))
        _crossing.check_once(backlog.sent, backlog.read + rest)
