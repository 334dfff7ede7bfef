"""What the checkers of all workloads share: what the run did to the nodes, and the count of allowances.

No checker imports anything of the product. Each goes by what the docs promise.
"""

import math
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import ClassVar, Self

from faults import logs
from faults.logs import Entry

Finding = tuple[str, str]
"""The kind of guarantee that was broken, and how."""


class Timeline:
    """The run's own log."""

    def __init__(self, log: Iterable[Entry] = ()) -> None:
        self.crashes: list[str] = []
        self._clocks: dict[str, list[tuple[float, float, float]]] = defaultdict(list)
        """By node: between which two times its clock was set, and its error from then on."""
        self._restores: dict[str, list[tuple[float, float]]] = defaultdict(list)
        """By node: when a backup began, and when the node was stopped to be restored from that."""
        self._stops: dict[str, list[float]] = defaultdict(list)
        """By node, when its worker was killed."""
        for entry in log:
            match entry["event"]:
                case "clock":
                    self._clocks[entry["node"]].append((entry["since"], entry["at"], entry["error"]))
                case "restore":
                    self._restores[entry["node"]].append((entry["since"], entry["at"]))
                case "worker killed":
                    self._stops[entry["node"]].append(entry["at"])
                case "crashed":
                    self.crashes.append(f"{entry['name']} ended by itself, with {entry['code']}")

    @classmethod
    def read(cls, folder: Path) -> Self:
        return cls(logs.entries(folder / "run.log"))

    def forgot(self, node: str, since: float, until: float, by: float = math.inf) -> bool:
        """Whether a restore before `by` may have undone what happened on a node at some moment between two times."""
        return any(backup < until and since < restore < by for backup, restore in self._restores.get(node, ()))

    def was_restored(self, nodes: Iterable[str], since: float, until: float = math.inf) -> bool:
        return any(self.forgot(node, since, until, until) for node in nodes)

    def last_restore(self, node: str, before: float) -> float:
        return max((restore for _, restore in self._restores.get(node, ()) if restore < before), default=-math.inf)

    def life(self, node: str, at: float) -> int:
        """How often a node had been restored by then."""
        return sum(restore < at for _, restore in self._restores.get(node, ()))

    def stops(self, node: str, since: float, until: float) -> int:
        """How often a node's worker was killed between two times."""
        return sum(since < at < until for at in self._stops[node])

    def most_elapsed(self, nodes: Iterable[str], since: float, until: float) -> float:
        """The most time that these nodes' clocks can have counted between them: real time, and their jumps forward."""
        elapsed = until - since
        for node in set(nodes):
            lowest = rise = 0.0
            for begun, done, error in self._clocks[node]:
                if done < since:
                    lowest = error
                elif begun <= until:
                    lowest, rise = min(lowest, error), max(rise, error - lowest)
            elapsed += rise
        return elapsed


class Judge(ABC):
    """The checker of one workload. It is given the log of each agent, and then asked for its findings."""

    kinds: ClassVar[tuple[str, ...]]
    roles: ClassVar[tuple[str, ...]]

    def __init__(self, timeline: Timeline) -> None:
        self.timeline = timeline
        self._allowed: set[tuple[str, object]] = set()

    @classmethod
    def read(cls, folder: Path) -> Self:
        judge = cls(Timeline.read(folder))
        for node, log in logs.of_roles(folder, *cls.roles):
            judge.add(node, log)
        return judge

    @abstractmethod
    def add(self, node: str, log: Iterable[Entry]) -> None: ...

    @abstractmethod
    def findings(self) -> Iterator[Finding]: ...

    @abstractmethod
    def summary(self) -> str: ...

    @property
    @abstractmethod
    def was_tried(self) -> bool:
        """Whether the workload got far enough for a lack of findings to mean something."""

    def allows(self, allowance: str, subject: object, applies: bool) -> bool:
        """Returns `applies`, and counts the subject if so. Ask only of what would otherwise be a finding."""
        if applies:
            self._allowed.add((allowance, subject))
        return applies

    def undone(
        self, allowance: str, subject: object, node: str, since: float, until: float, by: float = math.inf
    ) -> bool:
        """Allows what a restore of that node may have undone: see `Timeline.forgot`."""
        return self.allows(allowance, id(subject), self.timeline.forgot(node, since, until, by))

    @property
    def allowances(self) -> Counter[str]:
        return Counter(allowance for allowance, _ in self._allowed)


def tally(words: Iterable[str]) -> str:
    return ", ".join(f"{count:,} {word}" for word, count in Counter(words).most_common())
