"""The body of a `sync` request or response: a line of JSON, then the envelopes. Both directions have the same shape."""

import hashlib
from dataclasses import dataclass, field
from typing import Annotated, Any, Self

import msgspec

from agent_comm.crypto.encoding import unframe
from agent_comm.crypto.errors import Refused
from agent_comm.crypto.schema import Integer, LongText, Number, Text, convert

SYNC_PATH = "/federation/v1/sync"
JOIN_PATH = "/federation/v1/join"
CODE_PATH = "/federation/v1/code"

# The longest that a pull waits for mail: under the idle time-outs of common proxies and NATs.
WAIT_SECONDS = 25.0
# Of a node's limit on a request, this much is left for the head and a few records.
HEAD_BYTES = 64 * 1024
MAX_ERROR_CHARACTERS = 1000

# The code of the error when a proxy, and not the peer, has refused a request for its size
PROXY_LIMIT = "proxy_limit"
PROXY_REMEDY = "Raise that limit (client_max_body_size in nginx), or upgrade the node so that it takes mail in blocks."

# Up to this many record ids, the whole list costs less than a request's headers.
_SHORT_LIST = 64
_MAX_LISTS = 32

# A peer's list of records is remembered, so it has a bound: enough for 900 nodes, each with a feed for 64 guests.
_Ids = Annotated[list[Annotated[LongText, msgspec.Meta(max_length=64)]], msgspec.Meta(max_length=65_536)]

# Unlike Number, it leaves an integer as it is, so that what is written or hashed again has the same bytes.
Amount = Integer | Number
Priority = Annotated[int, msgspec.Meta(ge=0, le=3)]
TransferId = Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{32}\Z")]


def crossing_seconds(size: int) -> float:
    """How long so many bytes may take on the slowest link that is allowed for."""
    return size / 20_000


def answer_timeout(size: int) -> float:
    """How long an answer may take: enough for a slow disk, and for `size` bytes to cross."""
    return 15.0 + crossing_seconds(size)


class RawEnvelope(msgspec.Struct, frozen=True):
    """An envelope's bytes, the seconds for which a hub has held them, and its place in a hub's queue."""

    data: bytes
    held: float = 0
    priority: int = 1


class Rejection(msgspec.Struct):
    """Why an envelope was not stored, and whether to offer it again."""

    id: Text
    error: Text
    message: LongText = ""
    retry: bool = False


@dataclass(slots=True)
class Acks:
    """What became of the envelopes that the other side handed over."""

    confirmed: list[str] = field(default_factory=list)
    refused: list[Rejection] = field(default_factory=list)


class _EnvelopeEntry(msgspec.Struct):
    size: Integer
    held: Amount = 0
    priority: Priority | msgspec.UnsetType = msgspec.UNSET

    @classmethod
    def of(cls, envelope: RawEnvelope) -> Self:
        priority = msgspec.UNSET if envelope.priority == 1 else envelope.priority
        return cls(len(envelope.data), round(envelope.held, 3), priority)


class _Entries(msgspec.Struct):
    """The lists of objects in a head. Each object is converted by itself, since it may have nulls of its own."""

    envelopes: list[Any] = []
    refused: list[Any] = []


class Sync(msgspec.Struct, omit_defaults=True):
    """One request or response. docs/internals/protocol.md describes each field."""

    epoch: Text
    limit: Integer
    have: _Ids
    records: list[Any] = []
    envelopes: list[RawEnvelope] = []
    confirmed: list[LongText] = []
    refused: list[Rejection] = []
    pull: bool = msgspec.field(default=False, name="take")
    wait: Amount = 0
    lack: _Ids = []
    online: _Ids | None = None
    base: Text | None = None
    batch: Integer | None = None
    follows: Integer | None = None
    reset: bool = False

    def encode(self) -> bytes:
        entries = list(map(_EnvelopeEntry.of, self.envelopes))
        head = msgspec.json.encode(msgspec.structs.replace(self, envelopes=entries))
        return b"".join((head, b"\n", *(each.data for each in self.envelopes)))

    @classmethod
    def decode(cls, body: bytes) -> Self:
        head, tail = unframe(body)
        entries, start = convert(head, _Entries), 0
        # `have` is always written, but need not be there.
        have = [] if head.get("have") is None else head["have"]
        sync = convert(head | {"have": have, "envelopes": None, "refused": None}, cls)
        sync.refused = [convert(each, Rejection) for each in entries.refused]
        for rejection in sync.refused:
            rejection.message = rejection.message[:MAX_ERROR_CHARACTERS]
        sync.wait = min(sync.wait, WAIT_SECONDS)
        for entry in (convert(each, _EnvelopeEntry) for each in entries.envelopes):
            end = start + entry.size
            if end == start or end > len(tail):
                raise Refused("The sizes of the envelopes do not match the body.")
            priority = 1 if entry.priority is msgspec.UNSET else entry.priority
            sync.envelopes.append(RawEnvelope(tail[start:end], entry.held, priority))
            start = end
        return sync


def _digest(ids: frozenset[str]) -> str:
    return hashlib.sha256(" ".join(sorted(ids)).encode()).hexdigest()[:32]


class RecordDigests:
    """Anti-entropy: a sync lists the records that its sender has. A long list travels as a digest and a difference."""

    def __init__(self) -> None:
        self._sent: dict[str, frozenset[str]] = {}
        self._latest = frozenset[str](), ""

    def _digest(self, ids: frozenset[str], *, is_mine: bool) -> str:
        if ids is self._latest[0]:
            return self._latest[1]
        digest = _digest(ids)
        if is_mine:
            self._latest = ids, digest
        return digest

    def write(self, sync: Sync, mine: frozenset[str], theirs: frozenset[str] | None) -> None:
        """Puts this node's list into a sync. `theirs` is the peer's last list, if the peer can read a difference."""
        sync.have = list(mine)
        if len(mine) <= _SHORT_LIST:
            return
        self._sent[self._digest(mine, is_mine=True)] = mine
        if len(self._sent) > _MAX_LISTS:
            del self._sent[next(iter(self._sent))]
        sync.base = ""
        if theirs is not None and len(theirs) > _SHORT_LIST:
            sync.base, sync.have = self._digest(theirs, is_mine=False), list(mine - theirs)
            sync.lack = list(theirs - mine)

    def read(self, sync: Sync, mine: frozenset[str]) -> frozenset[str] | None:
        """The peer's list, or None if its base is forgotten here. The next whole list from this side mends that."""
        if not sync.base:
            return frozenset(sync.have)
        base = mine if sync.base == self._digest(mine, is_mine=True) else self._sent.get(sync.base)
        if base is None or not (sync.have or sync.lack):
            return base
        return base.difference(sync.lack).union(sync.have)
