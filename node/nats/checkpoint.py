"""How far a node has read the stream, and what tells it that the stream is still the one that it read and wrote.

The cluster keeps nothing about its readers, and is not believed about its own history. A node remembers *witnesses*:
entries that it knows to have been there. If one is gone or different, the stream was wiped, restored or cut short.
"""

import contextlib
import json
from dataclasses import dataclass, field

from agent_comm.crypto.encoding import dumps
from agent_comm.node.mesh.roster import Roster
from agent_comm.node.nats.wire import Entry, digest
from agent_comm.node.spool.database import Snapshot

KEY = "nats_bookmark"

_STRANGERS = 256


@dataclass(frozen=True)
class Extent:
    """What the stream holds. It drops its oldest entries when it is full or they are old."""

    first: int
    last: int
    last_time: float


@dataclass
class Bookmark:
    owner: str
    cursors: dict[str, int] = field(default_factory=dict)
    # The witnesses: the stream's last entry at the last check, and the latest that this node has read or written
    top: int = 0
    top_time: float = 0
    latest: int = 0
    latest_digest: str = ""
    # No entry before this one holds mail of this node's that is still unanswered.
    floor: int | None = None
    # By "topic node": the first entry that was dropped because that node was not known yet
    strangers: dict[str, int] = field(default_factory=dict)

    @classmethod
    def load(cls, db: Snapshot) -> "Bookmark":
        owner = f"{db.meta('mesh')} {db.meta('node')}"
        with contextlib.suppress(ValueError, TypeError):
            if (saved := cls(**json.loads(db.meta(KEY)))).owner == owner:
                return saved
        return cls(owner)

    def text(self) -> str:
        return dumps({**vars(self), "cursors": self.cursors.copy(), "strangers": self.strangers.copy()})

    def saw(self, seq: int, data: bytes) -> None:
        if seq > self.latest:
            self.latest, self.latest_digest = seq, digest(data)

    def advance(self, topic: str, seq: int) -> None:
        self.cursors[topic] = max(self.cursors.get(topic, 0), seq)

    def met_stranger(self, topic: str, node: str, seq: int) -> None:
        self.strangers.setdefault(f"{topic} {node}", seq)
        if len(self.strangers) > _STRANGERS:
            del self.strangers[next(iter(self.strangers))]

    def recognised(self, topic: str, known: Roster) -> list[str]:
        return [key for key in self.strangers if key.startswith(f"{topic} ") and key.split()[1] in known.peers]

    def resume(self, topic: str, known: Roster) -> int:
        """The entry after which to read on. It goes back for what came from a node before that node's admission."""
        for key in self.recognised(topic, known):
            self.cursors[topic] = min(self.cursors.get(topic, 0), self.strangers.pop(key) - 1)
        return self.cursors.get(topic, 0)


@dataclass(frozen=True)
class Witnesses:
    """Taken before the stream's extent is asked for, since reading and writing go on meanwhile."""

    top: int
    top_time: float
    latest: int
    latest_digest: str

    @classmethod
    def of(cls, bookmark: Bookmark) -> "Witnesses":
        return cls(bookmark.top, bookmark.top_time, bookmark.latest, bookmark.latest_digest)

    def to_fetch(self, extent: Extent) -> list[int]:
        """One that the stream has dropped in the ordinary way can say nothing, and neither can what came before it."""
        wanted = [self.top] if self.top_time and (self.top, self.top_time) != (extent.last, extent.last_time) else []
        return [seq for seq in (*wanted, *[self.latest] * (self.latest > self.top)) if seq >= max(extent.first, 1)]

    def agree(self, extent: Extent, found: dict[int, Entry | None]) -> bool:
        def agrees(seq: int, entry: Entry | None) -> bool:
            if entry is None:
                return False
            return entry.time == self.top_time if seq == self.top else digest(entry.data) == self.latest_digest

        return max(self.top, self.latest) <= extent.last and all(agrees(*pair) for pair in found.items())
