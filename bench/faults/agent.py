"""What the agents of all workloads share. They use only the SDK and the command line.

Each prints what it is about to do and what came of it. A line is JSON, with `at` on the machine's monotonic clock,
which no clock jump touches. What they send is known by a serial number, so that a copy shows even under another id.
"""

import contextlib
import io
import json
import logging
import random
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from agent_comm import AgentCommError, Client
from faults.board import SENDING, Board
from faults.logs import Entry, entries
from faults.topology import NODES

T = TypeVar("T")

LEASE_SECONDS = 4.0
# What the faults may cause. Any other error ends the agent, and fails the run.
EXPECTED = ("disk_full", "spool_unusable", "spool_busy")


def say(event: str, **facts: object) -> None:
    sys.stdout.write(json.dumps({"event": event, "at": time.monotonic(), **facts}, separators=(",", ":")) + "\n")
    sys.stdout.flush()


def persist(call: Callable[..., T], *arguments: Any, **options: Any) -> T:
    while True:
        try:
            return call(*arguments, **options)
        except AgentCommError as error:
            if error.code not in EXPECTED:
                raise
            time.sleep(0.1)


def attempt(refusals: Iterable[str], call: Callable[..., T], *arguments: Any, **options: Any) -> T | None:
    """As `persist`, but returns None if the call is refused with one of these codes."""
    try:
        return persist(call, *arguments, **options)
    except AgentCommError as error:
        if error.code not in refusals:
            raise
        return None


def command_line(home: Path, *arguments: str) -> Any:
    """Runs a command in this process, and returns its result or raises its error."""
    # Most agents never need it, and they are started often.
    from agent_comm.cli.main import run as run_cli

    out = io.TextIOWrapper(io.BytesIO(), encoding="utf-8")
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(io.StringIO()):
        code = run_cli(["--home", str(home), *arguments, "--json"])
    result = json.loads(out.detach().getvalue())
    if code:
        raise AgentCommError(result["message"], code=result["error"])
    return result


class Agent(ABC):
    workload: str

    def __init__(self, folder: Path, node: str, role: str, seed: str) -> None:
        self.folder, self.node, self.role = folder, node, role
        self.home, self.logs = folder / "disks" / node / "home", folder / "logs"
        self.board = Board(folder)
        self.chance = random.Random(f"{seed} {node} {role} {self.board[f'{self.workload} {node}']}")
        self.restores = self.board[f"restores {node}"]
        """A restore makes a node forget idempotency keys, so no send is repeated from before one."""

    @abstractmethod
    def run(self) -> None: ...

    def connect(self, name: str, **options: Any) -> Client:
        return persist(Client, name, self.home, **options)

    @property
    def is_sending(self) -> bool:
        return self.board["phase"] == SENDING

    def begins(self, chance: float) -> bool:
        """Whether to begin something in this turn. Small mail is costly one by one, so most runs do so less often."""
        return self.is_sending and self.chance.random() < chance * self.board["rate"]

    def serials(self, count: int = 1) -> int:
        """Takes so many numbers that no other node has, and returns the first."""
        cell = f"{self.workload} {self.node}"
        self.board[cell] += count
        return (NODES.index(self.node) + 1) * 10**9 + int(self.board[cell]) - count

    def earlier(self) -> Iterator[Entry]:
        """What its killed predecessors have logged."""
        return entries(self.logs / f"{self.node}-{self.role}.log")


class Watch:
    """Looks at things that take turns, and logs each change in how one stands.

    One that has ended is left alone while the faults go on. Afterwards all are watched, since a late ack or another
    node's restore can still change them.
    """

    _LOOKS_AT_ONCE = 50

    def __init__(self, agent: Agent, look: Callable[[Any], Any], has_ended: Callable[[Any], bool]) -> None:
        self._agent, self._look, self._has_ended = agent, look, has_ended
        self.seen: dict[Any, Any] = {e["key"]: e["seen"] for e in agent.earlier() if e["event"] == "stands"}
        self.open: dict[Any, None] = {}
        self._sweep_at: float | None = None

    def add(self, key: object) -> None:
        self.seen.setdefault(key, None)
        self.open[key] = None

    def note(self, key: object, seen: object) -> None:
        if seen != self.seen[key]:
            self.seen[key] = seen
            say("stands", key=key, seen=seen)
        self.open.pop(key, None)
        if not self._has_ended(seen):
            self.open[key] = None

    def turn(self) -> list[Any]:
        """Returns the keys of those that it looked at."""
        since = time.monotonic()
        # The first turn looks at all, since this node may just have been restored.
        is_sweep = self._sweep_at is None or (since >= self._sweep_at and not self._agent.is_sending)
        keys = list(self.seen) if is_sweep else list(self.open)[: self._LOOKS_AT_ONCE]
        for key in keys:
            self.note(key, self._look(key))
        if is_sweep:
            self._sweep_at = since + 1 + 10 * (time.monotonic() - since)
            say("swept", since=since)
        return keys


def main(**roles: type[Agent]) -> None:
    # That a relay is down is the point here, and no news.
    logging.getLogger("agent_comm").setLevel(logging.ERROR)
    folder, node, role, seed = sys.argv[1:]
    roles[role.rstrip("0123456789")](Path(folder), node, role, seed).run()
