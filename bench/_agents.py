"""agent-comm's side of a comparison, through the public SDK with default settings."""

import contextlib
import time
from collections.abc import Iterator
from multiprocessing.connection import Connection
from pathlib import Path

import _rig
from _shaper import Cable

from agent_comm import Client


class Agents:
    def __init__(self, near: _rig.Node, far: _rig.Node, alone: _rig.Node) -> None:
        self.near, self.far, self._alone = near, far, alone

    def local_cycles(self, bodies: list[str]) -> list[str]:
        with Client("ana", self._alone.home) as ana, Client("bob", self._alone.home) as bob:
            read = []
            for body in bodies:
                ana.send("bob", body)
                (message,) = bob.poll(limit=1)
                bob.ack(message.id)
                read.append(message.body)
            return read

    def send(self, batches: Iterator[list[str]]) -> None:
        """It ends when the sender itself sees `acked`, which is more than the reference's sender ever learns."""
        with Client("ana", self.near.home) as ana:
            for batch in batches:
                if len(batch) == 1:
                    last = ana.send("bob@desk", batch[0])
                else:
                    last = ana.send_many([{"to": "bob@desk", "body": body} for body in batch])[-1]
            _rig.wait(lambda: ana.status(last)["status"] == "acked", 600)

    def receive(self, count: int, sender: Connection, in_turn: bool) -> list[tuple[str, float]]:
        arrivals: list[tuple[str, float]] = []
        with Client("bob", self.far.home) as bob:
            sender.send("ready")
            while len(arrivals) < count and (messages := bob.poll(limit=256, wait=60)):
                now = time.monotonic()
                arrivals += [(_rig.label(message.body), now) for message in messages]
                bob.ack(*(message.id for message in messages))
                if in_turn:
                    sender.send("next")
        return arrivals

    def check_nothing_is_left(self) -> None:
        if any(drain(self.far.home, agent, 0) for agent in ("bob", "sink")):
            raise SystemExit("A message came a second time.")


def drain(home: Path, agent: str, count: int) -> list[str]:
    """The labels of `count` messages, and of any that are there beyond those."""
    labels: list[str] = []
    with Client(agent, home) as reader:
        while messages := reader.poll(limit=1000, wait=60 if len(labels) < count else 0):
            labels += [_rig.label(message.body) for message in messages]
            reader.ack(*(message.id for message in messages))
    return labels


@contextlib.contextmanager
def nodes(cable: Cable | None = None) -> Iterator[Agents]:
    with _rig.mesh("laptop", "desk", cable=cable) as (near, far), _rig.scratch() as folder:
        for agent in ("bob", "sink"):
            far.run("register", agent)
        _rig.wait(lambda: near.run("agents")["count"] == 2)
        # The last client to leave takes the log with it, and a server's or a relay's log stays.
        with Client("keeper", folder):
            yield Agents(near, far, _rig.Node(folder))
