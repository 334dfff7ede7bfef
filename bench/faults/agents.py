"""The agents. They use only the public SDK, and print what they are about to do and what came of it.

Each line is JSON, with `at` on the machine's monotonic clock, which no clock jump touches. A message is known by a
serial number that starts its body, so that a second copy shows even under another id.
"""

import json
import logging
import random
import sys
import time
import zlib
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from agent_comm import AgentCommError, Client, Message
from faults.board import AGENT, COMPARING, FINISHING, NODES, SENDING, Board

T = TypeVar("T")
Batch = dict[str, Any]

LEASE_SECONDS = 4.0

_POLL_LIMIT = 500
_DAY = 86400
# A sender has at most about this many messages on their way to one node.
_WINDOW = 2000
_TEXT = "".join(random.Random(0).choices('abcdefghij klmnop"\\\n{}äß中🌊', weights=[20] * 17 + [1] * 9, k=200_000))
_ENDED = ("acked", "failed", "expired")
# What the faults may cause. Any other error ends the agent, and fails the run.
_EXPECTED = ("disk_full", "spool_unusable", "spool_busy")


def say(event: str, **facts: object) -> None:
    sys.stdout.write(json.dumps({"event": event, "at": time.monotonic(), **facts}, separators=(",", ":")) + "\n")
    sys.stdout.flush()


def fingerprint(sender: str, subject: str | None, priority: str, body: str) -> int:
    return zlib.crc32(f"{sender} {subject} {priority} {body}".encode())


def persist(call: Callable[[], T]) -> T:
    while True:
        try:
            return call()
        except AgentCommError as error:
            if error.code not in _EXPECTED:
                raise
            time.sleep(0.1)


class Agent:
    def __init__(self, folder: Path, node: str, seed: str) -> None:
        self.folder = folder
        self.node = node
        self.board = Board(folder)
        self.chance = random.Random(f"{seed} {node} {self.board[f'serial {node}']}")
        self.client = self.client_on(node)
        self.sender_log = folder / "logs" / f"{node}-sender.log"

    def client_on(self, node: str) -> Client:
        return persist(lambda: Client(AGENT, self.folder / "homes" / node))

    def look(self, messages: list[tuple[int, str]]) -> list[str]:
        """Logs the statuses of these serials and ids."""
        since = time.monotonic()
        statuses = [persist(lambda id=id: self.client.status(id)).get("status", "not found") for _, id in messages]
        say("statuses", since=since, serials=[serial for serial, _ in messages], statuses=statuses)
        return statuses


class Sender(Agent):
    def run(self) -> None:
        self._finish_interrupted()
        on_the_way: dict[str, deque[tuple[int, str, int]]] = {node: deque() for node in NODES}
        recent: deque[tuple[int, str]] = deque(maxlen=300)
        while self.board["phase"] == SENDING:
            to = self.chance.choices(NODES, [1 if node == self.node else 5 for node in NODES])[0]
            room = int(self.board["allowance"] - self.board.total("sent"))
            if room <= 0 or self._is_crowded(on_the_way[to]):
                time.sleep(0.1)
            elif ids := self._send(batch := self._plan(to, room)):
                on_the_way[to].append((batch["first"], ids[0], len(ids)))
                recent.append((batch["first"] + len(ids) - 1, ids[-1]))
                self.look([*self.chance.choices(recent, k=3), recent[-1]])

    def _is_crowded(self, batches: deque[tuple[int, str, int]]) -> bool:
        while sum(count for *_, count in batches) > _WINDOW:
            if self.look([batches[0][:2]])[0] in ("outbound", "relayed"):
                return True
            batches.popleft()
        return False

    def _plan(self, to: str, room: int) -> Batch:
        chance, hasty = self.chance, self.chance.random() < 0.1
        count = min(room, chance.choice((1, 1, 1, 8) if hasty else (1, 1, 1, 16, 128, 256, 256)))
        used = int(self.board[f"serial {self.node}"])
        self.board[f"serial {self.node}"] = used + count
        return {
            "first": (NODES.index(self.node) + 1) * 10**9 + used,
            "count": count,
            "to": to,
            "ttl": chance.choice((0.05, 0.5, 3, 10)) if hasty else _DAY,
            "keyed": chance.random() < 0.5,
            "priority": chance.choice(("normal", "normal", "normal", "low", "high")),
        }

    def _drafts(self, batch: Batch) -> Iterator[dict[str, Any]]:
        """The same ones each time, so that a batch can be repeated from its line in the log."""
        shared = {"to": f"{AGENT}@{batch['to']}", "priority": batch["priority"], "ttl_hours": batch["ttl"] / 3600}
        for serial in range(batch["first"], batch["first"] + batch["count"]):
            start, length = serial * 7919 % 50_000, 150_000 if serial % 5003 == 0 else serial * 31 % 1000
            key = {"idempotency_key": str(serial)} if batch["keyed"] else {}
            yield {**shared, **key, "subject": f"No. {serial}", "body": f"{serial} {_TEXT[start : start + length]}"}

    def _store(self, drafts: list[dict[str, Any]]) -> list[str]:
        return [self.client.send(**drafts[0])] if len(drafts) == 1 else self.client.send_many(drafts)

    def _send(self, batch: Batch) -> list[str]:
        drafts = list(self._drafts(batch))
        sums = [fingerprint(f"{AGENT}@{self.node}", d["subject"], d["priority"], d["body"]) for d in drafts]
        say("sending", **batch, sums=sums)
        try:
            ids = self._store(drafts)
        except AgentCommError as error:
            if error.code not in _EXPECTED:
                raise
            say("refused", first=batch["first"], code=error.code)
            time.sleep(0.2)
            return []
        say("sent", first=batch["first"], ids=ids)
        self.board[f"sent {self.node}"] += len(ids)
        if batch["keyed"] and self.chance.random() < 0.03:
            self._repeat(batch)
        return ids

    def _repeat(self, batch: Batch) -> None:
        say("sent", first=batch["first"], ids=persist(lambda: self._store(list(self._drafts(batch)))))

    def _finish_interrupted(self) -> None:
        """A send that a kill cut short may or may not have been stored. With keys it is safe to make it again."""
        with self.sender_log.open("rb") as log:
            log.seek(max(self.sender_log.stat().st_size - 65536, 0))
            last = json.loads((log.read().splitlines() or ["{}"])[-1])
        if last.get("event") == "sending" and last["keyed"]:
            self._repeat(last)
            self.board[f"sent {self.node}"] += last["count"]


class Reader(Agent):
    """It acks most mail. Some it gives back once, some every time, and some it keeps until the lease runs out."""

    def run(self) -> None:
        say("reading")
        while True:
            finishing, since = self.board["phase"] == FINISHING, time.monotonic()
            mail = persist(lambda: self.client.poll(_POLL_LIMIT, LEASE_SECONDS, wait=0.5))
            letters = [(int(message.body.partition(" ")[0]), message) for message in mail if not message.notice]
            notices = [message for message in mail if message.notice]
            say(
                "polled",
                since=since,
                lease=LEASE_SECONDS,
                emptied=len(mail) < _POLL_LIMIT,
                offers=[[serial, m.id, m.attempt, self._fingerprint(m)] for serial, m in letters],
                notices=[[m.id, m.reply_to, m.payload_data["status"]] for m in notices],
            )
            self._deal_with(letters, notices)
            if finishing and not mail:
                return
            if len(mail) < _POLL_LIMIT // 10:
                time.sleep(self.chance.uniform(0, 0.1))

    def _fingerprint(self, message: Message) -> int:
        sender = message.from_agent if "@" in message.from_agent else f"{message.from_agent}@{self.node}"
        return fingerprint(sender, message.subject, message.priority, message.body)

    def _deal_with(self, letters: list[tuple[int, Message]], notices: list[Message]) -> None:
        done = []
        for serial, message in letters:
            lot, first = serial % 499, message.attempt == 1
            if lot == 0 or (first and lot in (100, 200)):
                say("nacking", serial=serial, attempt=message.attempt)
                persist(lambda m=message: self.client.nack(m.id, "On purpose.", attempt=m.attempt))
            elif not (first and lot == 300):
                done.append((serial, message.id))
        if done or notices:
            say("acking", serials=[serial for serial, _ in done])
            persist(lambda: self.client.ack(*(id for _, id in done), *(notice.id for notice in notices)))
            say("acked")


class Auditor(Agent):
    """After the faults, it follows every message that this node sent to its end."""

    def run(self) -> None:
        sent, destinations = {}, {}
        with self.sender_log.open() as log:
            for entry in (json.loads(line) for line in log if line.startswith('{"event":"sen')):
                if entry["event"] == "sending":
                    destinations[entry["first"]] = entry["to"]
                else:
                    sent |= {n: (id, destinations[entry["first"]]) for n, id in enumerate(entry["ids"], entry["first"])}
        unacked = self._follow(sent, lambda status, *_: status in _ENDED)
        # A late ack can still change these. Once the readers have gone, the destination's word is its last.
        while self.board["phase"] != COMPARING:
            time.sleep(0.05)
        there = {node: self.client_on(node) for node in {node for _, node in unacked.values()}}
        # A destination stores nothing of a long message that expires before all of it has come.
        self._follow(unacked, lambda status, id, node: status == there[node].status(id).get("status", "expired"))

    def _follow(self, pending: dict[int, tuple[str, str]], is_over: Callable[..., bool]) -> dict[int, tuple[str, str]]:
        """Returns those that ended without an ack."""
        unacked = {}
        while True:
            serials = list(pending)
            for part in (serials[start : start + 1000] for start in range(0, len(serials), 1000)):
                for serial, status in zip(part, self.look([(n, pending[n][0]) for n in part]), strict=True):
                    if status == "acked":
                        del pending[serial]
                    elif is_over(status, *pending[serial]):
                        unacked[serial] = pending.pop(serial)
                self.board[f"open {self.node}"] = len(pending)
            self.board[f"open {self.node}"] = len(pending)
            if not pending:
                return unacked
            time.sleep(0.5 + len(pending) / 2000)


if __name__ == "__main__":
    # That a relay is down is the point here, and no news.
    logging.getLogger("agent_comm").setLevel(logging.ERROR)
    folder, node, role, seed = sys.argv[1:]
    {"sender": Sender, "reader": Reader, "auditor": Auditor}[role.rstrip("0123456789")](Path(folder), node, seed).run()
