"""Which feed records a peer lacks.

A node that reads feeds adds *marks* to the list of records that it has, so that they travel by the same differences:

| Mark | Meaning |
|---|---|
| `feeds` | It reads feeds, and the other marks are complete |
| `LABEL/GENERATION/LENGTH` | How far it has one feed |
| `=ORIGIN` | It is in touch with that node, so others need not pass on that node's feeds. Not in a large mesh |
"""

import contextlib
from collections.abc import Iterable
from dataclasses import dataclass, field

from agent_comm.crypto.encoding import Json
from agent_comm.node.mesh import feeds
from agent_comm.node.mesh.feeds import Feed, Position
from agent_comm.node.mesh.membership import MEMBER
from agent_comm.node.mesh.roster import Roster
from agent_comm.node.spool.database import Snapshot

_READS_FEEDS = "feeds"
_NOTHING = Position(0, 0)
# Of one sync, so that a snapshot never keeps mail waiting for long
_MAX_BYTES = 256 * 1024


def _direct_mark(origin: str) -> str:
    return f"={feeds.label(origin, '')[:-1]}"


@dataclass(slots=True)
class PeerFeeds:
    """What a relay remembers about one peer's feeds."""

    offered: dict[str, Position] = field(default_factory=dict)
    """By label: how far the records reach that are on their way to it."""
    behind: list[tuple[Feed, Position]] = field(default_factory=list)
    # What `behind` was worked out from
    sources: tuple[object, object, object] = (None, None, None)


class FeedExchange:
    def __init__(self) -> None:
        self._version: str | None = None
        self._feeds: dict[str, Feed] = {}
        self._listed: tuple[tuple[object, ...], frozenset[str]] = (), frozenset()
        self.own_seen: set[tuple[str, Position]] = set()
        """By audience, how far others have this node's own feeds. The housekeeper takes these, to notice a restore."""

    @property
    def held(self) -> dict[str, Feed]:
        """This node's feeds and those of others, by mark. It is the same object until one changes."""
        return self._feeds

    def refresh(self, db: Snapshot) -> None:
        if (version := db.meta(feeds.VERSION)) != self._version:
            self._version = version
            self._feeds = {f"{feed.label}/{feed.generation}/{feed.length}": feed for feed in feeds.held(db)}

    def listed(self, roster: Roster, direct: list[str]) -> frozenset[str]:
        """The ids of the roster's records, with the marks. It is the same object for as long as it does not change."""
        sources = roster, self._version, direct
        if self._listed[0] != sources:
            self._listed = sources, roster.ids.union(self._feeds, map(_direct_mark, direct), [_READS_FEEDS])
        return self._listed[1]

    def lacking(self, roster: Roster, node: str, have: frozenset[str], peer: PeerFeeds) -> list[tuple[Feed, int]]:
        """The feeds of which a peer lacks records that are not on their way to it, each with the first of those."""
        sources = roster, self._feeds, have
        if any(old is not new for old, new in zip(peer.sources, sources, strict=True)):
            peer.sources, peer.behind = sources, self._behind(roster, node, have)
        starts = ((f, f.next_for(max(theirs, peer.offered.get(f.label, _NOTHING)))) for f, theirs in peer.behind)
        return [(feed, start) for feed, start in starts if start < feed.length]

    def _behind(self, roster: Roster, node: str, have: frozenset[str]) -> list[tuple[Feed, Position]]:
        if _READS_FEEDS not in have or not (marks := self._feeds.keys() - have):
            return []
        positions, found = _positions(have.difference(roster.ids, self._feeds)), []
        for feed in map(self._feeds.__getitem__, marks):
            theirs = positions.get(feed.label, _NOTHING)
            if feed.origin == roster.me and roster.membership.role(node) == MEMBER:
                self.own_seen.add((feed.audience, theirs))
            is_wanted = feed.origin == roster.me or (feed.origin != node and _direct_mark(feed.origin) not in have)
            if is_wanted and feed.next_for(theirs) < feed.length and roster.carries(node, feed.audience):
                found.append((feed, theirs))
        return sorted(found, key=lambda pair: (pair[0].origin != roster.me, pair[0].label))


def _positions(marks: Iterable[str]) -> dict[str, Position]:
    found = {}
    for mark in marks:
        with contextlib.suppress(ValueError):
            label, generation, length = mark.rsplit("/", 2)
            found[label] = Position(int(generation), max(int(length), 0))
    return found


def take(db: Snapshot, lacking: list[tuple[Feed, int]], peer: PeerFeeds, room: int, *, alone: bool) -> list[Json]:
    """The lacking records that fit, which then count as on their way. If they go `alone`, one fits in any case."""
    found: list[Json] = []
    room = min(room, _MAX_BYTES)
    for feed, start in lacking:
        records = feed.records(db, start, room)
        size = sum(feeds.wire_bytes(record.text) for record in records)
        if size > room and (found or not alone):
            break
        room -= size
        found += (record.to_wire() for record in records)
        # A feed that has just started over has no records of this generation, and must not be asked for them again.
        peer.offered[feed.label] = Position(feed.generation, start + len(records) if records else feed.length)
    return found
