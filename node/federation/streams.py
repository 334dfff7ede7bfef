"""A stream: a sequence of rows for one peer, with a cursor in memory for each priority.

It is the peer's own part of the outbox, the part of an unreachable node (if the peer is a hub), or what this node holds
for the peer (if this node is one).
"""

import math
from dataclasses import dataclass, field

from agent_comm.node.federation import store
from agent_comm.node.federation.backoff import HUB_RESEND_SECONDS, RESEND_SECONDS, backoff
from agent_comm.node.mail.messages import PRIORITIES
from agent_comm.node.spool.database import Row, Snapshot

# Stands for the destination of the stream of envelopes that this node holds for the peer.
HELD = "held"
BATCH_ROWS = 512

Cursors = list[int]


def _at_start() -> Cursors:
    return [0] * len(PRIORITIES)


@dataclass(slots=True)
class Stream:
    peer: str
    destination: str
    cursors: Cursors = field(default_factory=_at_start)
    # The cursors at the last check for rows to resend, and when the next check is due
    checked: Cursors = field(default_factory=_at_start)
    check_at: float = 0
    paused_until: float = -math.inf
    rejections: int = 0
    losses: int = 0
    error: str | None = None
    # The latest row that was too large to go, and why
    skipped: tuple[int, str] | None = None

    @property
    def to_hub(self) -> bool:
        return self.destination not in (self.peer, HELD)

    def _rows(self, db: Snapshot, priority: int, after: int, limit: int) -> list[Row]:
        query = (
            store.NEXT_HELD if self.destination == HELD else store.NEXT_FOR_HUB if self.to_hub else store.NEXT_DIRECT
        )
        return db.rows(query, self.destination, self.peer, db.now, priority, after, limit)

    def next_rows(self, db: Snapshot) -> list[Row]:
        """Up to a batch of the rows after the cursors, the highest priority first."""
        found: list[Row] = []
        for priority in reversed(range(len(self.cursors))):
            found += self._rows(db, priority, self.cursors[priority], BATCH_ROWS - len(found))
        return found

    def passed(self, row: Row) -> None:
        self.cursors[row["priority"]] = row["seq"]

    def exhausted(self, last: int) -> None:
        """Notes that no row up to `last` is left to send."""
        self.cursors = [max(cursor, last) for cursor in self.cursors]

    def rewind(self, to: Cursors) -> None:
        self.cursors = list(map(min, self.cursors, to))

    def pause(self, back_to: Cursors, error: str | None, now: float) -> None:
        """Rewinds, and backs off unless this is the first time that an ack was merely missing."""
        self.rewind(back_to)
        self.paused_until, self.error = now + (backoff(self.rejections) if self.rejections or error else 0), error
        self.rejections += 1

    def restart(self) -> None:
        self.cursors, self.rejections, self.paused_until = _at_start(), 0, -math.inf

    def resend_unanswered(self, db: Snapshot, now: float) -> None:
        """Rewinds each priority whose oldest row had already been handed over at the last check."""
        self.check_at = now + (HUB_RESEND_SECONDS if self.to_hub else RESEND_SECONDS)
        for priority, checked in enumerate(self.checked):
            if checked and any(oldest["seq"] <= checked for oldest in self._rows(db, priority, 0, 1)):
                self.cursors[priority] = 0
        self.checked = self.cursors.copy()
        if self.skipped and not db.row(store.IS_QUEUED, self.skipped[0]):
            self.skipped = None
