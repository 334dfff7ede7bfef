"""What a relay remembers about one transfer. It is all in memory, and losing it only causes repeats."""

import math
from dataclasses import dataclass, field

from agent_comm.node.mail.transfers import all_segments
from agent_comm.node.transfers.original import Original
from agent_comm.node.transfers.partial import Partial
from agent_comm.node.transfers.progress import Held
from agent_comm.node.transfers.reporting import Reporting
from agent_comm.node.transfers.wire import Key

_NOTHING = Held()


@dataclass(eq=False)
class Transfer:
    key: Key
    size: int
    priority: int
    seq: int
    holders: dict[str, Held] = field(default_factory=dict, init=False)
    """What other nodes, and NATS, have of it."""
    used_at: float = field(default=-math.inf, init=False)

    def __post_init__(self) -> None:
        self.whole = all_segments(self.size)
        # Of equal priority, one that is many times smaller goes first, so that a diff does not wait for a disk image.
        self.rank = -self.priority, self.size.bit_length() // 4, self.seq

    def at(self, holder: str) -> int:
        return self.holders.get(holder, _NOTHING).segments

    def error_at(self, holder: str) -> str | None:
        return self.holders.get(holder, _NOTHING).error

    def at_others(self, *but: str) -> int:
        """The segments that any holder has, besides these."""
        found = 0
        for holder, held in self.holders.items():
            found |= 0 if holder in but else held.segments
        return found


@dataclass(eq=False)
class Outgoing(Transfer):
    """A transfer of this node's own mail to one destination."""

    content: Original


@dataclass(eq=False)
class Incoming(Transfer):
    """A transfer that is for this node or, at a hub, for another."""

    content: Partial
    error: str | None
    """Why it cannot be stored now."""
    reporting: Reporting
    arrived_at: float = -math.inf
    """When its last block came."""
    renewed_at: float = -math.inf
    """At a hub: when its time was last extended."""
    was_followed: bool = False
    """Whether opening it has begun once before it was whole."""
    fetching: int = 0
    """The segments that are being downloaded, from any holder."""
    damaged: dict[str, int] = field(default_factory=dict)
    """By holder: the segments that did not open, and of which it has not been told."""
    retry_at: float = -math.inf
    """When to try again, after writing or opening it has failed."""
