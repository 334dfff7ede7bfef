"""Each node's planner and taker. A job's body is its serial number and what a taker is to do with it."""

import time
from typing import Any

from agent_comm import Message
from faults.agent import LEASE_SECONDS, Agent, Watch, attempt, main, persist, say
from faults.topology import CURRENT

Job = dict[str, Any]

_SLOTS = 4
# A planner has at most so many tasks open that are due, so that the pools are soon empty after the faults.
_WINDOW = 12
_JOBS_AT_ONCE = 2
_SLOW_SECONDS = 1.0
_ENDED = ("acked", "failed", "expired", "cancelled", "not found")


class Planner(Agent):
    """It sends jobs, some for later, cancels some, and follows each to its end."""

    workload = "jobs"

    def run(self) -> None:
        self.client = self.connect("planner")
        self.jobs: dict[int, Job] = {}
        self.watch = Watch(self, self._look, lambda seen: seen[0] in _ENDED and seen[2] != "requested")
        self._resume()
        while True:
            self.watch.turn()
            for _ in range(_JOBS_AT_ONCE * self.begins(1)):
                say("planning", **(job := self._plan()))
                self._send(job)
            self._cancel_due()
            time.sleep(self.chance.uniform(0.2, 0.6))

    def _resume(self) -> None:
        """Takes up the jobs of a killed predecessor. Their keys make it safe to repeat a send that was cut short."""
        for entry in self.earlier():
            match entry["event"]:
                case "planning":
                    self.jobs[entry["serial"]] = entry
                case "planned":
                    self.jobs[entry["serial"]]["id"] = entry["id"]
                    self.watch.add(entry["serial"])
                case "cancelling":
                    self.jobs[entry["serial"]]["cancel_at"] = None
        for job in [job for job in self.jobs.values() if "id" not in job and job["restores"] == self.restores]:
            self._send(job)

    def _plan(self) -> Job:
        chance, there = self.chance, self.chance.choice(CURRENT)
        waiting = (self.jobs[serial] for serial in self.watch.open)
        has_room = sum(job["to"].startswith("pool:") and not job["delay"] for job in waiting) < _WINDOW
        is_cancelled = chance.random() < 0.3
        fates = {"ack": 4 if is_cancelled else 20, "slow": 4, "keep": 1, "nack": 1, "refuse": 1}
        return {
            "serial": self.serials(),
            "to": chance.choice((f"taker@{there}", *("pool:work", f"pool:work@{there}") * has_room)),
            "delay": chance.choice((0, 0, 0, 0, 0.5, 2, 5)),
            "cancel_at": time.monotonic() + chance.choice((0, 0.2, 0.6, 2)) if is_cancelled else None,
            "fate": chance.choices(list(fates), list(fates.values()))[0],
            "restores": self.restores,
        }

    def _send(self, job: Job) -> None:
        serial = job["serial"]
        options = {"delay_seconds": job["delay"], "idempotency_key": str(serial)}
        job["id"] = persist(self.client.send, job["to"], f"{serial} {job['fate']}", **options)
        say("planned", serial=serial, id=job["id"])
        self.jobs[serial] = job
        self.watch.add(serial)

    def _cancel_due(self) -> None:
        for job in [self.jobs[serial] for serial in self.watch.open]:
            if job["cancel_at"] and job["cancel_at"] <= time.monotonic():
                job["cancel_at"] = None
                say("cancelling", serial=job["serial"])
                if report := attempt(["unknown_message"], self.client.cancel, job["id"]):
                    self.watch.note(job["serial"], _standing(report))

    def _look(self, serial: int) -> list[Any]:
        return _standing(persist(self.client.status, self.jobs[serial]["id"]))


def _standing(report: dict[str, Any]) -> list[Any]:
    delivery = (report["deliveries"] or [{}])[0]
    return [report.get("status", "not found"), delivery.get("holder"), delivery.get("cancel")]


class Taker(Agent):
    """It deals with a job as its fate says.

    It acks at once (`ack`) or after a while (`slow`), lets the first lease run out (`keep`), or gives back the first
    attempt (`nack`) or every one (`refuse`).
    """

    workload = "jobs"

    def run(self) -> None:
        client = self.connect("taker", capabilities=["work"], slots=_SLOTS)
        say("taking")
        held: list[tuple[float, int, Message]] = []
        while True:
            mail = persist(client.poll, 100, LEASE_SECONDS, wait=0.3 if held else 2)
            jobs = [(int(m.body.split()[0]), m.body.split()[1], m) for m in mail if not m.notice]
            say("took", serials=[serial for serial, *_ in jobs])
            persist(client.ack, *(m.id for m in mail if m.notice))
            for serial, fate, message in jobs:
                if fate == "refuse" or (fate, message.attempt) == ("nack", 1):
                    persist(client.nack, message.id, "On purpose.", attempt=message.attempt)
                elif (fate, message.attempt) != ("keep", 1):
                    held.append((time.monotonic() + _SLOW_SECONDS * (fate == "slow"), serial, message))
            for job in [job for job in held if job[0] <= time.monotonic()]:
                held.remove(job)
                say("finishing", serial=job[1])
                persist(client.ack, job[2].id)
                say("finished", serial=job[1])


if __name__ == "__main__":
    main(planner=Planner, taker=Taker)
