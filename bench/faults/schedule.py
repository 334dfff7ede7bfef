"""When each fault begins and ends."""

import math
import random
import time
from collections import Counter
from dataclasses import dataclass

from faults.mesh import Mesh
from faults.mishaps import Fault, Mishaps

_LASTS_SECONDS = (0.2, 1, 2, 3, 5, 8)


@dataclass
class _Ongoing:
    fault: Fault
    target: object
    ends_at: float


class Schedule:
    """Faults overlap, but never two with one target. The seed fixes the order in which they are dealt."""

    def __init__(self, mesh: Mesh, kinds: list[str], interval: float) -> None:
        self.counts: Counter[str] = Counter()
        self._mesh, self._interval = mesh, interval
        self._chance = random.Random(mesh.setup.seed)
        self._mishaps = Mishaps(mesh, self._chance)
        self._deck = self._mishaps.deal(kinds)
        self._ongoing: list[_Ongoing] = []
        self._planned = 0.0
        self._started: float | None = None

    def step(self, *, may_begin: bool) -> None:
        """Call it often. It keeps to its own count of time, so that a slow machine is dealt the same faults."""
        self._started = self._started or time.monotonic()
        now = time.monotonic() - self._started
        self._planned = self._planned if may_begin else max(self._planned, now)
        self._mend(min(now, self._planned))
        if now < self._planned or not may_begin:
            return
        target, fault = next(self._deck)
        lasts = self._chance.choice(_LASTS_SECONDS)
        if all(ongoing.target != target for ongoing in self._ongoing):
            self._ongoing.append(_Ongoing(fault, target, self._planned + lasts))
            self._count(next(fault, None))
        self._planned += self._chance.uniform(0, 2 * self._interval)

    def end(self) -> bool:
        """Mends the faults. Call it until it returns True."""
        self._mend(math.inf)
        if not self._ongoing:
            self._mishaps.catch_up_clocks()
        return not self._ongoing

    def _mend(self, now: float) -> None:
        for ongoing in [ongoing for ongoing in self._ongoing if ongoing.ends_at <= now]:
            try:
                self._count(next(ongoing.fault))
            except StopIteration:
                self._ongoing.remove(ongoing)

    def _count(self, what: str | None) -> None:
        if what:
            self.counts[what.partition(":")[0]] += 1
            self._mesh.note("fault", what=what)
