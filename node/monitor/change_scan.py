"""Finding which deliveries have changed, at no cost to whoever changed them.

A log of changes, or an index by time, would slow every send and ack for the sake of a rare reader. So the reader pays:
it compares the deliveries block by block, and mostly skips the blocks in which all have ended.
"""

import time
from collections import deque

from agent_comm.node.monitor import store
from agent_comm.node.spool.database import Snapshot

# A scan is followed by a pause this many times as long, so that a huge backlog slows the scans and not the mail.
PAUSE_FACTOR = 9
MAX_PAUSE_SECONDS = 5.0

# A retry reopens cleaned mail, so ended blocks are compared too, this many in each scan.
_ENDED_PER_SCAN = 16


class ChangeScan:
    """Compares the snapshots of one Spool, each with the last."""

    def __init__(self) -> None:
        self._fingerprints: dict[int, int] = {}
        self._open: list[int] = []
        self._ended: deque[int] = deque()
        self._newest = 0
        self._version: object = None
        self._due_at = 0.0

    @property
    def is_due(self) -> bool:
        """Whether the pause after the last scan is over."""
        return time.monotonic() >= self._due_at

    def changed(self, db: Snapshot) -> list[int]:
        """The numbers of the blocks that differ from the last scan, oldest first."""
        started, version = time.monotonic(), db.data_version()
        due = [self._ended.popleft() for _ in range(min(len(self._ended), _ENDED_PER_SCAN))]
        if version != self._version:
            newest = db.value(store.NEWEST_DELIVERY) // store.BLOCK
            due += [*self._open, *range(self._newest, newest + 1)]
            self._open, self._newest, self._version = [], newest, version
        found = []
        for block in sorted(set(due)):
            state = tuple(db.rows(store.BLOCK_FINGERPRINT, block)[0])
            (self._open if state[0] or block == self._newest else self._ended).append(block)
            if self._fingerprints.get(block) != hash(state):
                self._fingerprints[block] = hash(state)
                found.append(block)
        ended = time.monotonic()
        self._due_at = ended + min((ended - started) * PAUSE_FACTOR, MAX_PAUSE_SECONDS)
        return found
