"""Each node's sender, readers and auditor. A message's serial number starts its body."""

import errno
import random
import time
import zlib
from collections import Counter, deque
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from agent_comm import AgentCommError, Client, Message
from faults import logs
from faults.agent import EXPECTED, LEASE_SECONDS, Agent, attempt, main, persist, say
from faults.board import COMPARING, FINISHING
from faults.judge import Timeline
from faults.mail import parcels
from faults.topology import CURRENT, NODES, RESTORED

Batch = dict[str, Any]

_NAME = "worker"
_POLL_LIMIT = 500
_DAY = 86400
# A sender has at most about this many messages on their way to one node. So many bytes of files count as one.
_WINDOW, _BYTES_AS_ONE = 1000, 64 * 1024
# A node that is restored sends this share of all mail, and gets as much of each sender's. So does the sender's own.
_SMALL_SHARE = 0.06
# A serial number modulo this says what a reader does with the message. With 0, it gives it back until the fifth time.
_LOTS = 499
_TEXT = "".join(random.Random(0).choices('abcdefghij klmnop"\\\n{}äß中🌊', weights=[20] * 17 + [1] * 9, k=200_000))
_ENDED = ("acked", "failed", "expired", "not found")


def fingerprint(sender: str, subject: str | None, priority: str, body: str) -> int:
    return zlib.crc32(f"{sender} {subject} {priority} {body}".encode())


class _MailAgent(Agent):
    workload = "mail"

    @cached_property
    def client(self) -> Client:
        return self.connect(_NAME)

    def look(self, messages: list[tuple[int, str]]) -> list[str]:
        """Logs the statuses of these serials and ids."""
        since = time.monotonic()
        statuses = [persist(self.client.status, id).get("status", "not found") for _, id in messages]
        say("statuses", since=since, serials=[serial for serial, _ in messages], statuses=statuses)
        return statuses


class Sender(_MailAgent):
    @property
    def _parcel(self) -> Path:
        return self.folder / "parcels" / self.node

    def run(self) -> None:
        self._finish_interrupted()
        on_the_way: dict[str, deque[tuple[int, str, int]]] = {node: deque() for node in NODES}
        recent: deque[tuple[int, str]] = deque(maxlen=300)
        doomed: deque[tuple[int, str]] = deque(maxlen=40)
        counts: Counter[str] = Counter()
        while self.is_sending:
            to = self.chance.choice([node for node in NODES if not self._has_had_share(node, counts)])
            if self._is_crowded(on_the_way[to]) or not (batch := self._plan(to)):
                time.sleep(0.1)
            elif sent := list(enumerate(self._send(batch), batch["first"])):
                counts[to] += len(sent)
                on_the_way[to].append((*sent[0], len(sent) + batch["bytes"] // _BYTES_AS_ONE))
                recent.append(sent[-1])
                doomed.extend(each for each in sent if batch["ttl"] < _DAY or each[0] % _LOTS == 0)
                self.look([*self.chance.choices(recent, k=3), recent[-1]])
            self._retry_one(doomed)

    def _has_had_share(self, to: str, counts: Counter[str]) -> bool:
        return to in (self.node, *RESTORED) and counts[to] > _SMALL_SHARE * counts.total()

    def _is_crowded(self, batches: deque[tuple[int, str, int]]) -> bool:
        while sum(count for *_, count in batches) > _WINDOW:
            if self.look([batches[0][:2]])[0] in ("outbound", "relayed"):
                return True
            batches.popleft()
        return False

    def _plan(self, to: str) -> Batch | None:
        chance, ends, board = self.chance, {self.node, to}, self.board
        room = board["allowed messages"] - board.total("sent")
        if self.node in RESTORED and board[f"sent {self.node}"] > _SMALL_SHARE * board.total("sent"):
            return None
        is_large = ends.isdisjoint(RESTORED) and board["allowed bytes"] > board.total("attached")
        has_files = ends <= set(CURRENT) and chance.random() < (0.3 if is_large else 0.03 * (room > 0))
        if room <= 0 and not has_files:
            return None
        try:
            size, files = parcels.pack(self._parcel, chance, is_large=is_large) if has_files else (0, 0)
        except OSError as error:
            # A limit on file size also holds outside the home.
            if error.errno != errno.EFBIG:
                raise
            return None
        is_hasty = chance.random() < 0.1 and not is_large
        counts = (8,) if is_hasty else (128, 256, 256, 256) if ends.isdisjoint(RESTORED) else (16, 64)
        count = 1 if has_files else int(min(room + 1, chance.choice((1, 1, *counts))))
        return {
            "first": self.serials(count),
            "count": count,
            "to": to,
            "ttl": chance.choice((0.05, 0.5, 3, 10)) if is_hasty else _DAY,
            "keyed": chance.random() < 0.5,
            "priority": chance.choice(("normal", "normal", "normal", "low", "high")),
            "bytes": size,
            "files": files,
            "restores": self.restores,
        }

    def _drafts(self, batch: Batch) -> Iterator[dict[str, Any]]:
        """The same ones each time, so that a batch can be repeated from its line in the log."""
        shared = {"to": f"{_NAME}@{batch['to']}", "priority": batch["priority"], "ttl_hours": batch["ttl"] / 3600}
        shared |= {"attachments": [self._parcel]} if batch["files"] else {}
        for serial in range(batch["first"], batch["first"] + batch["count"]):
            start, length = serial * 7919 % 50_000, 150_000 if serial % 5003 == 0 else serial * 31 % 1000
            key = {"idempotency_key": str(serial)} if batch["keyed"] else {}
            yield {**shared, **key, "subject": f"No. {serial}", "body": f"{serial} {_TEXT[start : start + length]}"}

    def _store(self, drafts: list[dict[str, Any]]) -> list[str]:
        return [self.client.send(**drafts[0])] if len(drafts) == 1 else self.client.send_many(drafts)

    def _send(self, batch: Batch) -> list[str]:
        drafts = list(self._drafts(batch))
        sums = [fingerprint(f"{_NAME}@{self.node}", d["subject"], d["priority"], d["body"]) for d in drafts]
        say("sending", **batch, sums=sums)
        try:
            ids = self._store(drafts)
        except AgentCommError as error:
            if error.code not in EXPECTED:
                raise
            say("refused", first=batch["first"], code=error.code)
            time.sleep(0.2)
            return []
        say("sent", first=batch["first"], ids=ids)
        self._count(batch)
        if batch["keyed"] and self.chance.random() < 0.03:
            self._repeat(batch)
        return ids

    def _count(self, batch: Batch) -> None:
        self.board[f"sent {self.node}"] += batch["count"]
        self.board[f"attached {self.node}"] += batch["bytes"]

    def _repeat(self, batch: Batch) -> None:
        say("sent", first=batch["first"], ids=persist(self._store, list(self._drafts(batch))))

    def _finish_interrupted(self) -> None:
        """A send that a kill cut short may or may not have been stored. With keys it is safe to make it again."""
        last = logs.last_entry(self.logs / f"{self.node}-sender.log")
        if last.get("event") == "sending" and last["keyed"] and last["restores"] == self.restores:
            self._repeat(last)
            self._count(last)

    def _retry_one(self, doomed: deque[tuple[int, str]]) -> None:
        """Looks at one that is likely not to be delivered, and then mostly retries it."""
        if not doomed:
            return
        serial, id = doomed.popleft()
        (status,) = self.look([(serial, id)])
        if status in ("failed", "expired", "unconfirmed"):
            if self.chance.random() < 0.3:
                return
            say("retrying", serial=serial, status=status)
            # A late ack or receipt can come between the look and the retry.
            is_done = attempt(["not_retryable"], lambda: self.client.retry(id) or True)
            say("retried" if is_done else "not retried", serial=serial)
        if status != "acked":
            doomed.append((serial, id))


class Reader(_MailAgent):
    """It acks most mail. Some it gives back once, some many times, and some it keeps until the lease runs out."""

    def run(self) -> None:
        say("reading")
        # Its predecessor may have held leases too.
        self._leased_at = time.monotonic()
        while True:
            since = time.monotonic()
            is_last = self.board["phase"] == FINISHING and since > self._leased_at + LEASE_SECONDS
            mail = persist(self.client.poll, _POLL_LIMIT, LEASE_SECONDS, wait=0.5)
            letters = [(int(message.body.partition(" ")[0]), message) for message in mail if not message.notice]
            notices = [message for message in mail if message.notice]
            say(
                "polled",
                since=since,
                lease=LEASE_SECONDS,
                emptied=len(mail) < _POLL_LIMIT,
                offers=[[serial, m.id, m.attempt, *self._fingerprints(m)] for serial, m in letters],
                notices=[[m.id, m.reply_to, m.payload_data["status"]] for m in notices],
            )
            self._deal_with(letters, notices)
            if is_last and not mail:
                return
            if len(mail) < _POLL_LIMIT // 10:
                time.sleep(self.chance.uniform(0, 0.1))

    def _fingerprints(self, message: Message) -> Iterator[int]:
        """Of its text, and of its files if it has any. The first release knows no files."""
        sender = message.from_agent if "@" in message.from_agent else f"{message.from_agent}@{self.node}"
        yield fingerprint(sender, message.subject, message.priority, message.body)
        if files := getattr(message, "attachments", None):
            yield parcels.fingerprint((file.name, file.path) for file in files)

    def _deal_with(self, letters: list[tuple[int, Message]], notices: list[Message]) -> None:
        done = []
        for serial, message in letters:
            lot, first = serial % _LOTS, message.attempt == 1
            if (lot == 0 and message.attempt != 5) or (first and lot in (100, 200)):
                say("nacking", serial=serial, attempt=message.attempt)
                persist(self.client.nack, message.id, "On purpose.", attempt=message.attempt)
            elif first and lot == 300:
                self._leased_at = time.monotonic()
            else:
                done.append((serial, message))
        if done or notices:
            with_files = [[serial, m.id] for serial, m in done if getattr(m, "attachments", None)]
            say("acking", serials=[serial for serial, _ in done], with_files=with_files)
            persist(self.client.ack, *(m.id for _, m in done), *(notice.id for notice in notices))
            say("acked")


class Auditor(_MailAgent):
    """After the faults, it follows every message that this node sent to its end, and reads the stored files again."""

    def run(self) -> None:
        sent, with_files = self._sent()
        unacked = self._follow(sent, lambda _, status: status in _ENDED)
        # A late ack can still change these. Once the readers have gone, each of their acks must be reported.
        while self.board["phase"] != COMPARING:
            time.sleep(0.05)
        acked = set()
        for node, entry in self._acks():
            acked.update(serial for serial in entry["serials"] if serial in unacked)
            with_files.update(entry["with_files"] if node == self.node else ())
        self._follow(unacked, lambda serial, status: status in (("not found",) if serial in acked else _ENDED))
        while with_files:
            serial, id = with_files.popitem()
            if (report := persist(self.client.status, id))["found"]:
                files = ((file["name"], file["path"]) for file in report.get("attachments", ()))
                say("kept", serial=serial, files=parcels.fingerprint(files))
            self.board[f"open {self.node}"] = len(with_files)

    def _sent(self) -> tuple[dict[int, str], dict[int, str]]:
        """The ids by serial number: of all, and of those with files."""
        sent, with_files = {}, set()
        for entry in logs.entries(self.logs / f"{self.node}-sender.log", "sending", "sent"):
            sent.update(enumerate(entry.get("ids", ()), entry["first"]))
            with_files.update([entry["first"]] if entry.get("files") else ())
        return sent, {serial: sent[serial] for serial in with_files & sent.keys()}

    def _acks(self) -> Iterator[tuple[str, logs.Entry]]:
        """The node and the `acking` line of each ack that succeeded, and that no restore may have undone."""
        timeline = Timeline.read(self.logs)
        for node, log in logs.of_roles(self.logs, "reader", events=("acking", "acked")):
            for entry in log:
                if entry["event"] == "acking":
                    begun = entry
                elif not timeline.forgot(node, begun["at"], entry["at"]):
                    yield node, begun

    def _follow(self, pending: dict[int, str], is_over: Callable[[int, str], bool]) -> dict[int, str]:
        """Returns those that ended without an ack."""
        unacked = {}
        while True:
            serials = list(pending)
            for part in (serials[start : start + 1000] for start in range(0, len(serials), 1000)):
                for serial, status in zip(part, self.look([(n, pending[n]) for n in part]), strict=True):
                    if status == "acked":
                        del pending[serial]
                    elif is_over(serial, status):
                        unacked[serial] = pending.pop(serial)
                self.board[f"open {self.node}"] = len(pending)
            self.board[f"open {self.node}"] = len(pending)
            if not pending:
                return unacked
            time.sleep(0.5 + len(pending) / 2000)


if __name__ == "__main__":
    main(sender=Sender, reader=Reader, auditor=Auditor)
