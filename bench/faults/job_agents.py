"""The agents that share out work. A *job* is a pool's task or mail to one taker, and may be for later, or cancelled.

They log as those of agents.py do. A job's body is its serial number and what a taker is to do with it.
"""

import json
import logging
import random
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from agent_comm import Client, Message
from faults.agents import LEASE_SECONDS, persist, say
from faults.board import COMPARING, FINISHING, NODES, SENDING, Board

Job = dict[str, Any]

_SLOTS = 4
# A planner has at most so many tasks open that are due, so that the pools are soon empty after the faults.
_WINDOW = 12
_JOBS_AT_ONCE = 3
_LOOKS_AT_ONCE = 30
_SLOW_SECONDS = 1.0
_ENDED = ("acked", "failed", "expired", "cancelled", "not found")


def _entries(*logs: Path) -> Iterator[dict[str, Any]]:
    for log in logs:
        yield from map(json.loads, log.read_text().splitlines())


class Planner:
    """It sends jobs, cancels some, and follows each to its end."""

    def __init__(self, folder: Path, node: str, seed: str) -> None:
        self.node, self.board, self.logs = node, Board(folder), folder / "logs"
        self.chance = random.Random(f"{seed} {node} {self.board[f'planned {node}']}")
        self.client = persist(lambda: Client("planner", folder / "homes" / node))
        self.jobs: dict[int, Job] = {}
        self.open: dict[int, Job] = {}

    def run(self) -> None:
        self._resume()
        while self.board["phase"] != COMPARING:
            for _ in range(_JOBS_AT_ONCE if self.board["phase"] == SENDING else 0):
                say("planning", **(job := self._plan()))
                self._send(job)
            self._cancel_due()
            self._look(set())
            time.sleep(self.chance.uniform(0.2, 0.6))
        # A late ack can still change how a job ended. Once the takers have gone, each of their acks must be reported.
        acked = {e["serial"] for e in _entries(*self.logs.glob("*-taker.log")) if e["event"] == "finished"}
        self.open = {serial: job for serial, job in self.jobs.items() if job.get("seen", [""])[0] != "acked"}
        while self.open:
            self._look(acked)
            time.sleep(0.05)

    def _resume(self) -> None:
        """Takes up the jobs of a killed predecessor. Their keys make it safe to repeat a send that was cut short."""
        for entry in _entries(self.logs / f"{self.node}-planner.log"):
            if entry["event"] == "planning":
                self.jobs[entry["serial"]] = entry
            elif entry["event"] == "planned":
                self.jobs[entry["serial"]]["id"] = entry["id"]
        self.open = self.jobs.copy()
        for job in [job for job in self.jobs.values() if "id" not in job]:
            self._send(job)

    def _plan(self) -> Job:
        chance, there = self.chance, self.chance.choice(NODES)
        has_room = sum(job["to"].startswith("pool:") and not job["delay"] for job in self.open.values()) < _WINDOW
        is_cancelled = chance.random() < 0.3
        self.board[f"planned {self.node}"] += 1
        return {
            "serial": (NODES.index(self.node) + 1) * 10**9 + int(self.board[f"planned {self.node}"]),
            "to": chance.choice((f"taker@{there}", *("pool:work", f"pool:work@{there}") * has_room)),
            "delay": chance.choice((0, 0, 0, 0, 0.5, 2, 5)),
            "cancel_at": time.monotonic() + chance.choice((0, 0.2, 0.6, 2)) if is_cancelled else None,
            "fate": chance.choices(("ack", "slow", "keep", "nack", "refuse"), (4 if is_cancelled else 20, 4, 1, 1, 1))[
                0
            ],
        }

    def _send(self, job: Job) -> None:
        serial = job["serial"]
        options = {"delay_seconds": job["delay"], "idempotency_key": str(serial)}
        job["id"] = persist(lambda: self.client.send(job["to"], f"{serial} {job['fate']}", **options))
        say("planned", serial=serial, id=job["id"])
        self.jobs[serial] = self.open[serial] = job

    def _cancel_due(self) -> None:
        for job in self.open.values():
            if job["cancel_at"] and job["cancel_at"] <= time.monotonic():
                job["cancel_at"] = None
                say("cancelling", serial=job["serial"])
                self._note(job, persist(lambda job=job: self.client.cancel(job["id"])))

    def _look(self, acked: set[int]) -> None:
        """Reads the statuses of some open jobs, which take turns."""
        for serial in list(self.open)[:_LOOKS_AT_ONCE]:
            job = self.open.pop(serial)
            status, _, cancel = self._note(job, persist(lambda job=job: self.client.status(job["id"])))
            if status not in _ENDED or cancel == "requested" or (serial in acked and status != "acked"):
                self.open[serial] = job
        self.board[f"jobs {self.node}"] = len(self.open) + (self.board["phase"] == SENDING)

    def _note(self, job: Job, report: dict[str, Any]) -> list[Any]:
        delivery = (report["deliveries"] or [{}])[0]
        seen = [report.get("status", "not found"), delivery.get("holder"), delivery.get("cancel")]
        if seen != job.get("seen"):
            job["seen"] = seen
            say("stands", serial=job["serial"], seen=seen)
        return seen


class Taker:
    """It deals with a job as its fate says.

    It acks at once (`ack`) or after a while (`slow`), lets the first lease run out (`keep`), or gives back the first
    attempt (`nack`) or every one (`refuse`).
    """

    def __init__(self, folder: Path, node: str, _: str) -> None:
        self.board = Board(folder)
        self.client = persist(lambda: Client("taker", folder / "homes" / node, capabilities=["work"], slots=_SLOTS))

    def run(self) -> None:
        say("taking")
        held: list[tuple[float, int, Message]] = []
        while held or self.board["phase"] < FINISHING:
            mail = persist(lambda: self.client.poll(100, LEASE_SECONDS, wait=0.3))
            jobs = [(int(m.body.split()[0]), m.body.split()[1], m) for m in mail if not m.notice]
            say("took", serials=[serial for serial, *_ in jobs])
            persist(lambda mail=mail: self.client.ack(*(m.id for m in mail if m.notice)))
            for serial, fate, message in jobs:
                if fate == "refuse" or (fate, message.attempt) == ("nack", 1):
                    persist(lambda m=message: self.client.nack(m.id, "On purpose.", attempt=m.attempt))
                elif (fate, message.attempt) != ("keep", 1):
                    held.append((time.monotonic() + _SLOW_SECONDS * (fate == "slow"), serial, message))
            for job in [job for job in held if job[0] <= time.monotonic()]:
                held.remove(job)
                say("finishing", serial=job[1])
                persist(lambda job=job: self.client.ack(job[2].id))
                say("finished", serial=job[1])


if __name__ == "__main__":
    logging.getLogger("agent_comm").setLevel(logging.ERROR)
    folder, node, role, seed = sys.argv[1:]
    {"planner": Planner, "taker": Taker}[role](Path(folder), node, seed).run()
