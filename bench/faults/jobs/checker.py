"""Judges pools, cancels and delays."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from faults.judge import Finding, Judge, Timeline, tally
from faults.logs import Entry
from faults.topology import CURRENT

JOB_LOST, MISCOUNTED, WRONGLY_CANCELLED, EARLY = KINDS = (
    *("jobs lost", "acks miscounted"),
    *("wrongly cancelled", "early"),
)

# What docs/guides/backup.md and docs/reference/delivery.md say that a restore does
FORGOTTEN = "jobs forgotten by their restored planner"
UNACKED = "acks of jobs that a restore undid"
UNCERTAIN = "cancels that a restore made uncertain"
UNCANCELLED = "cancelled jobs that a restored node offered before it met their planner"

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
    origin: str = ""
    to: str = ""
    at: float = 0
    delay: float = 0
    id: str | None = None
    sent_at: float = math.inf
    cancel_begun: float = math.inf
    looks: list[Look] = field(default_factory=list)
    offers: list[float] = field(default_factory=list)
    """When each poll that handed it out had returned."""
    takers: set[str] = field(default_factory=set)
    """The nodes on which it was handed out."""
    acks_begun: dict[str, float] = field(default_factory=dict)
    """By the taker's address."""
    acks: list[tuple[str, float]] = field(default_factory=list)
    """The node and the time of each that was done."""

    @property
    def is_task(self) -> bool:
        return self.to.startswith("pool:")

    @property
    def destination(self) -> str:
        """The node of its pool, or of its one taker."""
        return self.to.partition("@")[2] or self.origin


class Jobs(Judge):
    kinds, roles = KINDS, ("planner", "taker")

    def __init__(self, timeline: Timeline) -> None:
        super().__init__(timeline)
        self.jobs: dict[int, Job] = defaultdict(Job)
        self._routes: dict[tuple[str, str], list[Job]] = defaultdict(list)
        self._blind: list[tuple[str, float, float]] = []
        """A killed taker's address, its last line and its successor's first: one poll between may be unlogged."""

    def add(self, node: str, log: Iterable[Entry]) -> None:
        taker, at = f"taker@{node}", None
        for entry in log:
            before, at = at, entry["at"]
            job = self.jobs[serial] if (serial := entry.get("serial") or entry.get("key")) else Job()
            match entry["event"]:
                case "planning":
                    job.origin, job.to, job.at, job.delay = node, entry["to"], at, entry["delay"]
                    self._routes[node, job.destination].append(job)
                case "planned":
                    job.id, job.sent_at = entry["id"], at
                case "cancelling":
                    job.cancel_begun = min(job.cancel_begun, at)
                case "stands":
                    job.looks.append(Look(at, *entry["seen"]))
                case "taking" if before is not None:
                    self._blind.append((taker, before, at))
                case "took":
                    for serial in entry["serials"]:
                        self.jobs[serial].offers.append(at)
                        self.jobs[serial].takers.add(node)
                case "finishing":
                    job.acks_begun.setdefault(taker, at)
                case "finished":
                    job.acks.append((node, at))

    def findings(self) -> Iterator[Finding]:
        for serial, job in self.jobs.items():
            found = *_timing(job), *self._cancels(job), *self._acks(job), *self._ending(job)
            for kind, text in dict(found).items():
                yield kind, f"job {serial} to {job.to} ({job.id or 'no id'}): {text}"

    def _ending(self, job: Job) -> Iterator[Finding]:
        last = job.looks[-1] if job.looks else Look(math.inf, "never looked at", None, None)
        # A taker that is killed just after a poll has used an attempt without logging it.
        attempts = len(job.offers) + sum(
            (job.is_task or taker == job.to) and job.at < end and start < last.at
            for taker, start, end in self._blind * (last.status == "failed")
        )
        if last.status == "not found" or not job.id:
            if not self.undone(FORGOTTEN, job, job.origin, job.at, job.sent_at):
                yield JOB_LOST, "its planner's node does not know it"
        elif last.status not in ("acked", "failed", "cancelled"):
            yield JOB_LOST, f"it ended as {last.status}, after {len(job.offers)} offers"
        elif last.cancel == "requested":
            yield JOB_LOST, "its cancel was never answered"
        elif last.status == "failed" and any(self._stands(job, *ack) for ack in job.acks):
            yield MISCOUNTED, "it ended as failed, though it was acked"
        elif last.cancel == "uncertain":
            # Only the pool's node knows to which takers a task was assigned.
            hops = [(job.origin, job.destination), *((job.destination, node) for node in CURRENT * job.is_task)]
            if not self.allows(UNCERTAIN, id(job), any(self._has_news(*hop, job.at, last.at) for hop in hops)):
                yield JOB_LOST, "its cancel is uncertain, though no restore came between"
        elif last.status == "failed" and attempts < (1 if last.cancel else _ATTEMPTS):
            yield JOB_LOST, f"it failed after {len(job.offers)} offers"

    def _has_news(self, sender: str, node: str, since: float, until: float) -> bool:
        """Whether a sender may have learnt of a node's restore between two times. It cannot tell when that was."""
        restored = self.timeline.last_restore(node, until)
        if restored == -math.inf or sender == node:
            return restored > since
        restored = max(restored, self.timeline.last_restore(sender, until))
        # A receipt other than an ack counts only once the sender knows the node's new epoch.
        return not any(
            restored < job.at and any(look.status == "queued" and look.at < since for look in job.looks)
            for job in self._routes[sender, node]
        )

    def _stands(self, job: Job, node: str, at: float) -> bool:
        """The pool's node hears of an ack later, and may forget it then."""
        is_undone = self.timeline.forgot(node, job.acks_begun[f"taker@{node}"], at)
        is_undone |= job.is_task and self.timeline.was_restored([job.destination], job.at, job.looks[-1].at)
        return not self.allows(UNACKED, id(job), is_undone)

    def _cancels(self, job: Job) -> Iterator[Finding]:
        for look in job.looks:
            if look.status == "cancelled" and job.offers and not self._is_uncancelled(job, look):
                yield WRONGLY_CANCELLED, "a reader had it"
            elif (look.status == "cancelled" or look.cancel) and look.at < job.cancel_begun:
                yield WRONGLY_CANCELLED, "nobody had cancelled it"

    def _is_uncancelled(self, job: Job, look: Look) -> bool:
        """Whether only a node that was restored to before the cancel offered it, and the status says so in the end."""
        nodes, first = {job.destination, *job.takers}, min(job.offers)
        is_undone = any(self.timeline.forgot(node, job.cancel_begun, look.at, first) for node in nodes)
        return self.allows(UNCANCELLED, id(job), is_undone and job.looks[-1].status != "cancelled")

    def _acks(self, job: Job) -> Iterator[Finding]:
        counted = None
        for look in job.looks:
            if counted and (look.status, look.holder) != ("acked", counted.holder):
                if self.undone(UNACKED, job, job.origin, counted.at, counted.at, look.at):
                    counted = None
                else:
                    yield MISCOUNTED, f"{look.status} by {look.holder}, after the ack of {counted.holder} had counted"
            if look.status == "acked" and not counted:
                counted, taker = look, look.holder if job.is_task else job.to
                if look.at < job.acks_begun.get(taker or "", math.inf):
                    yield MISCOUNTED, f"it counts as acked by {taker}, who had not acked it"

    @property
    def was_tried(self) -> bool:
        return any(job.offers for job in self.jobs.values())

    def summary(self) -> str:
        jobs = [job for job in self.jobs.values() if job.looks and job.looks[-1].status != "not found"]
        return (
            f"{len(jobs):,} jobs: {tally(job.looks[-1].status for job in jobs)}\n"
            f"    {sum(job.is_task for job in jobs):,} in pools, {sum(job.delay > 0 for job in jobs):,} for "
            f"later, {sum(job.cancel_begun < math.inf for job in jobs):,} with a cancel, "
            f"{sum(len(job.offers) > 1 for job in jobs):,} offered again"
        )


def _timing(job: Job) -> Iterator[Finding]:
    if (early := job.at + job.delay - min(job.offers, default=math.inf)) > _SLACK_SECONDS:
        yield EARLY, f"it was offered {early:.3f} s before its time"
