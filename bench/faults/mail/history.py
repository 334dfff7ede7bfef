"""What the logs of the senders, readers and auditors say, message by message."""

import bisect
import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from faults.logs import Entry


@dataclass(slots=True)
class Batch:
    origin: str
    destination: str
    ttl: float
    at: float
    files: int = 0
    """Their fingerprint."""
    bytes: int = 0
    done: float = math.inf
    refused: bool = False


@dataclass(slots=True)
class Call:
    """An ack or a retry. One that a kill cut short is never done, and may have counted all the same."""

    begun: float
    done: float = math.inf
    status: str = ""
    """The status that made the sender retry."""


class Poll(NamedTuple):
    node: str
    since: float
    at: float
    lease: float


class Offer(NamedTuple):
    poll: Poll
    id: str
    attempt: int
    sum: int
    files: int = 0


class Look(NamedTuple):
    """A status that was read at some moment between two times."""

    since: float
    at: float
    status: str


@dataclass(slots=True)
class Mail:
    """Without a batch nobody sent it. Without ids its send never returned."""

    batch: Batch | None = None
    sum: int = 0
    ids: tuple[str, ...] = ()
    offers: tuple[Offer, ...] = ()
    looks: tuple[Look, ...] = ()
    """In the order of reading. Several in one line of a log have the same times."""
    nacks: tuple[tuple[int, float], ...] = ()
    acks: tuple[Call, ...] = ()
    retries: tuple[Call, ...] = ()

    def looked(self, look: Look) -> None:
        place = bisect.bisect_right(self.looks, look.since, key=lambda earlier: earlier.since)
        self.looks = (*self.looks[:place], look, *self.looks[place:])


@dataclass
class History:
    mail: dict[int, Mail] = field(default_factory=lambda: defaultdict(Mail))
    notices: dict[str, dict[str, Look]] = field(default_factory=lambda: defaultdict(dict))
    """By the id of the message that they are about, then by their own."""
    emptied: dict[str, list[Poll]] = field(default_factory=lambda: defaultdict(list))
    """By node, the polls that left nothing in its inbox."""
    blind: dict[str, list[tuple[float, float]]] = field(default_factory=lambda: defaultdict(list))
    """By node, from a killed reader's last line to its successor's first: one poll in that time may be unlogged."""
    kept: list[tuple[str, int, int]] = field(default_factory=list)
    """A node, a serial number, and the fingerprint of the files that the node had for it at the end."""

    def add(self, node: str, log: Iterable[Entry]) -> None:
        mail, call, at = self.mail, Call(0), None
        for entry in log:
            before, at = at, entry["at"]
            match entry["event"]:
                case "sending":
                    batch = Batch(node, entry["to"], entry["ttl"], at, entry["files"], entry["bytes"])
                    for serial, sum in enumerate(entry["sums"], entry["first"]):
                        mail[serial].batch, mail[serial].sum = batch, sum
                case "sent":
                    batch = mail[entry["first"]].batch
                    batch.done = min(batch.done, at)
                    for serial, id in enumerate(entry["ids"], entry["first"]):
                        mail[serial].ids += (id,)
                case "refused":
                    mail[entry["first"]].batch.refused = True
                case "statuses":
                    looks = {status: Look(entry["since"], at, status) for status in set(entry["statuses"])}
                    for serial, status in zip(entry["serials"], entry["statuses"], strict=True):
                        mail[serial].looked(looks[status])
                case "polled":
                    self._polled(Poll(node, entry["since"], at, entry["lease"]), entry)
                case "nacking":
                    mail[entry["serial"]].nacks += ((entry["attempt"], at),)
                case "acking":
                    call = Call(at)
                    for serial in entry["serials"]:
                        mail[serial].acks += (call,)
                case "retrying":
                    mail[entry["serial"]].retries += (call := Call(at, status=entry["status"]),)
                case "acked" | "retried":
                    call.done = at
                case "not retried":
                    mail[entry["serial"]].retries = mail[entry["serial"]].retries[:-1]
                case "reading" if before is not None:
                    self.blind[node].append((before, at))
                case "kept":
                    self.kept.append((node, entry["serial"], entry["files"]))

    def _polled(self, poll: Poll, entry: Entry) -> None:
        for serial, *offer in entry["offers"]:
            self.mail[serial].offers += (Offer(poll, *offer),)
        for id, about, status in entry["notices"]:
            self.notices[about].setdefault(id, Look(-math.inf, poll.at, status))
        if entry["emptied"]:
            self.emptied[poll.node].append(poll)
