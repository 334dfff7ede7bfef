"""How far a node has read the stream, and the fencing check: is the stream still the one that it read and wrote?

The cluster keeps nothing about its readers, and is not believed about its own history. A node remembers two entries
that it knows to have been there. If one is gone or different, the stream was wiped, restored or cut short.
"""

import contextlib
from dataclasses import dataclass
from typing import Self

import msgspec

from agent_comm.node.mesh.roster import Roster
from agent_comm.node.nats.wire import StreamEntry, digest
from agent_comm.node.spool.database import Snapshot

KEY = "nats_bookmark"

_MAX_UNKNOWN = 256


@dataclass(frozen=True)
class Extent:
    """What the stream holds. It drops its oldest entries when it is full or they are old."""

    first: int
    last: int
    last_time: float


class Checkpoint(msgspec.Struct):
    owner: str
    cursors: dict[str, int] = {}
    # For the fencing check: the stream's last entry at the last check, and the latest that this node read or wrote
    top: int = 0
    top_time: float = 0
    latest: int = 0
    latest_digest: str = ""
    # No entry before this one holds mail of this node's that is still unanswered.
    floor: int | None = None
    # By "topic node": the first entry that was dropped because that node was not known yet
    unknown: dict[str, int] = msgspec.field(default_factory=dict, name="strangers")

    @classmethod
    def load(cls, db: Snapshot) -> Self:
        owner = f"{db.meta('mesh')} {db.meta('node')}"
        with contextlib.suppress(msgspec.DecodeError):
            if (saved := msgspec.json.decode(db.meta(KEY), type=cls)).owner == owner:
                return saved
        return cls(owner)

    def saw(self, seq: int, data: bytes) -> None:
        if seq > self.latest:
            self.latest, self.latest_digest = seq, digest(data)

    def advance(self, topic: str, seq: int) -> None:
        self.cursors[topic] = max(self.cursors.get(topic, 0), seq)

    def note_unknown(self, topic: str, node: str, seq: int) -> None:
        self.unknown.setdefault(f"{topic} {node}", seq)
        if len(self.unknown) > _MAX_UNKNOWN:
            del self.unknown[next(iter(self.unknown))]

    def now_known(self, topic: str, roster: Roster) -> list[str]:
        """The keys of `unknown` under this topic whose nodes have since become peers."""
        return [key for key in self.unknown if key.startswith(f"{topic} ") and key.split()[1] in roster.peers]

    def resume(self, topic: str, roster: Roster) -> int:
        """The entry after which to read on. It goes back for what came from a node before that node's admission."""
        for key in self.now_known(topic, roster):
            self.cursors[topic] = min(self.cursors.get(topic, 0), self.unknown.pop(key) - 1)
        return self.cursors.get(topic, 0)

    def fencing_entries(self, extent: Extent) -> list[int]:
        """The entries to fetch for `is_intact`. One that the stream has dropped in the ordinary way shows nothing."""
        wanted = [self.top] if self.top_time and (self.top, self.top_time) != (extent.last, extent.last_time) else []
        return [seq for seq in (*wanted, *[self.latest] * (self.latest > self.top)) if seq >= max(extent.first, 1)]

    def is_intact(self, extent: Extent, found: dict[int, StreamEntry | None]) -> bool:
        """The fencing check. Make it on a copy from before `extent` was fetched, as reading and writing go on."""
        return max(self.top, self.latest) <= extent.last and all(
            entry and (entry.time == self.top_time if seq == self.top else digest(entry.data) == self.latest_digest)
            for seq, entry in found.items()
        )
