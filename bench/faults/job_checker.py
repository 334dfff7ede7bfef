"""Judges pools, cancels and delays by the logs of job_agents.py. It imports nothing of the product.

Times are on the machine's monotonic clock, which no clock jump touches.
"""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from faults.history import Entry

JOB_LOST, MISCOUNTED, WRONGLY_CANCELLED, EARLY = KINDS = (
    *("jobs lost", "acks miscounted"),
    *("wrongly cancelled", "early"),
)

_ATTEMPTS = 3
# A delay travels rounded to milliseconds.
_SLACK_SECONDS = 0.005


class Look(NamedTuple):
    at: float
    status: str
    holder: str | None
    cancel: str | None


@dataclass
class Job:
    to: str = ""
    at: float = 0
    delay: float = 0
    id: str | None = None
    cancel_begun: float = math.inf
    looks: list[Look] = field(default_factory=list)
    offers: list[float] = field(default_factory=list)
    """When each poll that handed it out had returned."""
    acks_begun: dict[str, float] = field(default_factory=dict)
    """By the taker's address."""
    is_acked: bool = False

    @property
    def is_task(self) -> bool:
        return self.to.startswith("pool:")


class Jobs:
    def __init__(self) -> None:
        self.jobs: dict[int, Job] = defaultdict(Job)
        self._blind: list[tuple[str, float, float]] = []
        """A killed taker's address, its last line and its successor's first: one poll between may be unlogged."""

    @classmethod
    def read(cls, logs: Path) -> "Jobs":
        jobs = cls()
        for path in (*logs.glob("*-planner.log"), *logs.glob("*-taker.log")):
            with path.open(encoding="utf-8") as lines:
                jobs.add(path.stem.partition("-")[0], map(json.loads, lines))
        return jobs

    def add(self, node: str, log: Iterable[Entry]) -> None:
        taker, at = f"taker@{node}", None
        for entry in log:
            before, at = at, entry["at"]
            job = self.jobs[entry["serial"]] if "serial" in entry else Job()
            match entry["event"]:
                case "planning":
                    job.to, job.at, job.delay = entry["to"], at, entry["delay"]
                case "planned":
                    job.id = entry["id"]
                case "cancelling":
                    job.cancel_begun = min(job.cancel_begun, at)
                case "stands":
                    job.looks.append(Look(at, *entry["seen"]))
                case "taking" if before is not None:
                    self._blind.append((taker, before, at))
                case "took":
                    for serial in entry["serials"]:
                        self.jobs[serial].offers.append(at)
                case "finishing":
                    job.acks_begun.setdefault(taker, at)
                case "finished":
                    job.is_acked = True

    def findings(self) -> Iterator[tuple[str, str]]:
        for serial, job in self.jobs.items():
            for kind, text in dict((*_timing(job), *_cancels(job), *_acks(job), *self._ending(job))).items():
                yield kind, f"job {serial} to {job.to} ({job.id or 'no id'}): {text}"

    def _ending(self, job: Job) -> Iterator[tuple[str, str]]:
        last = job.looks[-1] if job.looks else Look(math.inf, "never looked at", None, None)
        # A taker that is killed just after a poll has used an attempt without logging it.
        attempts = len(job.offers) + sum(
            (job.is_task or taker == job.to) and job.at < end and start < last.at for taker, start, end in self._blind
        )
        if last.status not in ("acked", "failed", "cancelled"):
            yield JOB_LOST, f"it ended as {last.status}, after {len(job.offers)} offers"
        elif last.cancel == "requested":
            yield JOB_LOST, "its cancel was never answered"
        elif job.is_acked and last.status == "failed":
            yield MISCOUNTED, "it ended as failed, though it was acked"
        elif last.status == "failed" and attempts < (1 if last.cancel else _ATTEMPTS):
            yield JOB_LOST, f"it failed after {len(job.offers)} offers"

    def summary(self) -> str:
        jobs = self.jobs.values()
        endings = Counter(job.looks[-1].status for job in jobs if job.looks)
        return (
            f"{len(jobs):,} jobs: {', '.join(f'{count:,} {status}' for status, count in endings.most_common())}\n"
            f"Of these: {sum(job.is_task for job in jobs):,} in pools, {sum(job.delay > 0 for job in jobs):,} for "
            f"later, {sum(job.cancel_begun < math.inf for job in jobs):,} with a cancel, "
            f"{sum(len(job.offers) > 1 for job in jobs):,} offered again"
        )


def _timing(job: Job) -> Iterator[tuple[str, str]]:
    if (early := job.at + job.delay - min(job.offers, default=math.inf)) > _SLACK_SECONDS:
        yield EARLY, f"it was offered {early:.3f} s before its time"


def _cancels(job: Job) -> Iterator[tuple[str, str]]:
    for look in job.looks:
        if look.status == "cancelled" and job.offers:
            yield WRONGLY_CANCELLED, "a reader had it"
        elif (look.status == "cancelled" or look.cancel) and look.at < job.cancel_begun:
            yield WRONGLY_CANCELLED, "nobody had cancelled it"


def _acks(job: Job) -> Iterator[tuple[str, str]]:
    counted = None
    for look in job.looks:
        if counted and (look.status, look.holder) != ("acked", counted.holder):
            yield MISCOUNTED, f"{look.status} by {look.holder}, after the ack of {counted.holder} had counted"
        elif look.status == "acked":
            counted, taker = look, look.holder if job.is_task else job.to
            if look.at < job.acks_begun.get(taker or "", math.inf):
                yield MISCOUNTED, f"it counts as acked by {taker}, who had not acked it"
