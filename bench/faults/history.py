"""What the logs of a run say, message by message. Times are seconds on the machine's monotonic clock."""

import bisect
import json
import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

Entry = dict[str, Any]


@dataclass(slots=True)
class Batch:
    origin: str
    destination: str
    ttl: float
    at: float
    refused: bool = False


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
    ack_begun: float = math.inf
    ack_done: float = math.inf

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
    clocks: dict[str, list[tuple[float, float, float]]] = field(default_factory=lambda: defaultdict(list))
    """By node: between which two times its clock was set, and its error from then on."""
    crashes: list[str] = field(default_factory=list)

    @classmethod
    def read(cls, logs: Path) -> "History":
        history = cls()
        for path in sorted(logs.glob("*.log")):
            node, _, role = path.stem.partition("-")
            if role not in ("relay", "keys"):
                with path.open(encoding="utf-8") as lines:
                    history.add(node, map(json.loads, lines))
        return history

    def add(self, node: str, log: Iterable[Entry]) -> None:
        mail, acking, at = self.mail, [], None
        for entry in log:
            before, at = at, entry["at"]
            match entry["event"]:
                case "sending":
                    batch = Batch(node, entry["to"], entry["ttl"], at)
                    for serial, sum in enumerate(entry["sums"], entry["first"]):
                        mail[serial].batch, mail[serial].sum = batch, sum
                case "sent":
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
                    acking = [mail[serial] for serial in entry["serials"]]
                    for one in acking:
                        one.ack_begun = min(one.ack_begun, at)
                case "acked":
                    for one in acking:
                        one.ack_done = min(one.ack_done, at)
                case "reading" if before is not None:
                    self.blind[node].append((before, at))
                case "clock":
                    self.clocks[entry["node"]].append((entry["since"], at, entry["error"]))
                case "crashed":
                    self.crashes.append(f"{entry['name']} ended by itself, with {entry['code']}")

    def _polled(self, poll: Poll, entry: Entry) -> None:
        for serial, *offer in entry["offers"]:
            self.mail[serial].offers += (Offer(poll, *offer),)
        for id, about, status in entry["notices"]:
            self.notices[about].setdefault(id, Look(-math.inf, poll.at, status))
        if entry["emptied"]:
            self.emptied[poll.node].append(poll)

    def most_elapsed(self, nodes: Iterable[str], since: float, until: float) -> float:
        """The most time that these nodes' clocks can have counted between them: real time, and their jumps forward."""
        elapsed = until - since
        for node in set(nodes):
            lowest = rise = 0.0
            for begun, done, error in self.clocks[node]:
                if done < since:
                    lowest = error
                elif begun <= until:
                    lowest, rise = min(lowest, error), max(rise, error - lowest)
            elapsed += rise
        return elapsed
