"""The body of a `sync` request or response. Both directions have the same shape."""

import hashlib
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from agent_comm.crypto.encoding import MAX_INTEGER, Fields, frame, unframe
from agent_comm.crypto.errors import Refused

SYNC_PATH = "/federation/v1/sync"
JOIN_PATH = "/federation/v1/join"

# The longest that a request waits for mail: under the idle time-outs of common proxies and NATs.
WAIT_SECONDS = 25.0
# Of a node's limit, this much is left for the head and a few records.
HEAD_BYTES = 64 * 1024


def patience(size: int) -> float:
    """How long an answer may take: enough for a slow disk, and for the bytes at 20 kB/s."""
    return 15.0 + size / 20_000


@dataclass(frozen=True, slots=True)
class Carried:
    envelope: bytes
    held: float = 0


@dataclass(frozen=True, slots=True)
class Refusal:
    id: str
    error: str
    message: str
    retry: bool


@dataclass(slots=True)
class Verdicts:
    """What became of the envelopes that the other side handed over."""

    confirmed: list[str] = field(default_factory=list)
    refused: list[Refusal] = field(default_factory=list)


@dataclass(slots=True)
class Sync:
    epoch: str
    limit: int
    have: list[str]
    records: list[Any] = field(default_factory=list)
    carried: list[Carried] = field(default_factory=list)
    verdicts: Verdicts = field(default_factory=Verdicts)
    take: bool = False
    wait: float = 0
    online: list[str] | None = None
    base: str | None = None
    lack: list[str] = field(default_factory=list)

    def encode(self) -> bytes:
        optional = {
            "records": self.records,
            "envelopes": [{"size": len(c.envelope), "held": round(c.held, 3)} for c in self.carried],
            "confirmed": self.verdicts.confirmed,
            "refused": [
                {"id": r.id, "error": r.error, "message": r.message, "retry": r.retry} for r in self.verdicts.refused
            ],
            "take": self.take,
            "wait": self.wait,
            "lack": self.lack,
        }
        head = {"epoch": self.epoch, "limit": self.limit, "have": self.have}
        head |= {name: value for name, value in optional.items() if value}
        if self.online is not None:
            head["online"] = self.online
        if self.base is not None:
            head["base"] = self.base
        return frame(head, *(c.envelope for c in self.carried))

    @classmethod
    def decode(cls, body: bytes) -> "Sync":
        raw, tail = unframe(body)
        head = Fields(raw)
        carried, start = [], 0
        for entry in map(Fields, head.values("envelopes")):
            end = start + entry.integer("size")
            if end == start or end > len(tail):
                raise Refused("The sizes of the envelopes do not match the body.")
            carried.append(Carried(tail[start:end], entry.number("held", 0)))
            start = end
        refused = [
            Refusal(r.text("id"), r.text("error"), r.text("message", "", maximum=MAX_INTEGER)[:1000], r.flag("retry"))
            for r in map(Fields, head.values("refused"))
        ]
        return cls(
            epoch=head.text("epoch"),
            limit=head.integer("limit"),
            have=head.texts("have"),
            records=head.values("records"),
            carried=carried,
            verdicts=Verdicts(head.texts("confirmed"), refused),
            take=head.flag("take"),
            wait=min(head.number("wait", 0), WAIT_SECONDS),
            online=None if head.raw.get("online") is None else head.texts("online"),
            base=None if head.raw.get("base") is None else head.text("base"),
            lack=head.texts("lack"),
        )


# Up to this many, the whole list costs less than a request's headers.
_SHORT_LIST = 64
_REMEMBERED = 32


@lru_cache(maxsize=256)
def _digest(ids: frozenset[str]) -> str:
    return hashlib.sha256(" ".join(sorted(ids)).encode()).hexdigest()[:32]


class Holdings:
    def __init__(self) -> None:
        self._said: dict[str, frozenset[str]] = {}

    def say(self, sync: Sync, mine: frozenset[str], theirs: frozenset[str] | None) -> None:
        """`theirs` is what the other side last said that it has, if it can read a difference."""
        sync.have = list(mine)
        if len(mine) <= _SHORT_LIST:
            return
        self._said[_digest(mine)] = mine
        if len(self._said) > _REMEMBERED:
            del self._said[next(iter(self._said))]
        sync.base = ""
        if theirs is not None and len(theirs) > _SHORT_LIST:
            sync.base, sync.have, sync.lack = _digest(theirs), list(mine - theirs), list(theirs - mine)

    def hear(self, sync: Sync, mine: frozenset[str]) -> frozenset[str] | None:
        """None if it speaks of a list that is forgotten here. The next whole list from this side mends that."""
        if not sync.base:
            return frozenset(sync.have)
        base = mine if sync.base == _digest(mine) else self._said.get(sync.base)
        if base is None or not (sync.have or sync.lack):
            return base
        return base.difference(sync.lack).union(sync.have)
