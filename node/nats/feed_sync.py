"""Feed replication: keeping every feed in the stream, from its first record on, by the rule of record_sync.py."""

import contextlib
import math
from collections.abc import Iterable

import msgspec

from agent_comm.node.federation.wire import WAIT_SECONDS
from agent_comm.node.mesh import feeds
from agent_comm.node.mesh.feeds import Feed, FeedRecord, Position
from agent_comm.node.mesh.roster import Roster
from agent_comm.node.nats.record_sync import turn_seconds

KEY = "nats_feeds"

_PREFIX = 12


class _Run(msgspec.Struct, array_like=True):
    """The records of one feed that the stream holds, from the first of a generation and without a gap."""

    position: Position
    first_entry: int
    publishers: set[str]


class FeedReplicator:
    """Tracks how much of each feed the stream holds, and says which records to publish."""

    def __init__(self, saved: str = "") -> None:
        self._runs: dict[str, _Run] = {}
        with contextlib.suppress(msgspec.DecodeError):
            self._runs = msgspec.json.decode(saved, type=dict[str, _Run])
        self._first = 0
        self._missing: list[tuple[Feed, int]] = []
        self._missing_for: tuple[object, object] = None, None
        self._others_at: float | None = None
        self._lazy_at = -math.inf

    def text(self) -> str:
        return msgspec.json.encode(self._runs, order="sorted").decode()

    def starts_at(self, first: int) -> None:
        if first != self._first:
            self._first, self._missing_for = first, (None, None)

    def note(self, publisher: str, entry: int, records: Iterable[FeedRecord]) -> None:
        """Notes that the stream holds these records, whose signatures have been checked."""
        for record in records:
            label = feeds.label(record.record.signer, record.audience)
            run = self._runs.get(label)
            if record.seq == 0 and (
                run is None or (record.generation, entry) > (run.position.generation, run.first_entry)
            ):
                run = self._runs[label] = _Run(Position(record.generation, 0), entry, set())
            if run is not None and run.position == (record.generation, record.seq):
                run.position = Position(record.generation, record.seq + 1)
                run.publishers.add(publisher[:_PREFIX])
            self._missing_for = None, None

    def published(self, now: float) -> None:
        self._lazy_at = now + WAIT_SECONDS

    def due(self, roster: Roster, held: dict[str, Feed], now: float, *, caught_up: bool) -> list[tuple[Feed, int]]:
        """The feeds to publish now, each with the record to start at. Lazy records wait as they would for a pull."""
        if self._missing_for[0] is not roster or self._missing_for[1] is not held:
            self._missing_for, self._missing = (roster, held), self._find_missing(roster, held.values())
        wanted = [
            (feed, start)
            for feed, start in self._missing
            if start < feed.urgent or (now >= self._lazy_at and not _publishes_its_own(roster, feed.origin))
        ]
        if not (caught_up and any(feed.origin != roster.me for feed, _ in wanted)):
            self._others_at = None
        elif self._others_at is None:
            self._others_at = now + turn_seconds(roster)
        elif now >= self._others_at:
            return wanted
        return [(feed, start) for feed, start in wanted if feed.origin == roster.me]

    def _find_missing(self, roster: Roster, held: Iterable[Feed]) -> list[tuple[Feed, int]]:
        present, by_label = {node[:_PREFIX] for node in roster.membership.nodes}, {feed.label: feed for feed in held}
        self._runs = {
            label: run
            for label, run in self._runs.items()
            if label in by_label and run.first_entry >= self._first and run.publishers <= present
        }
        starts = (
            (feed, feed.next_for(self._runs[label].position) if label in self._runs else 0)
            for label, feed in by_label.items()
        )
        return [(feed, start) for feed, start in starts if start < feed.length and roster.inside]


def _publishes_its_own(roster: Roster, origin: str) -> bool:
    """Whether a feed's origin is another node that uses NATS."""
    return origin != roster.me and origin in roster.cards and roster.cards[origin].nats
