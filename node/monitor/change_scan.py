"""Noticing which deliveries have changed, with no help from whoever changed them.

A log of changes, or an index by time, would tax every send and ack for the sake of someone who rarely looks. So the
one who looks pays: it compares the deliveries block by block, and passes over the blocks in which all have ended.
"""

import time
from collections import deque

from agent_comm.node.mail.delivery import UNDELIVERED
from agent_comm.node.spool.database import Snapshot

BLOCK = 1024
IN_BLOCK = f"d.id >= ?1 * {BLOCK} AND d.id < (?1 + 1) * {BLOCK}"
# Of a delivery `d`: its status, or NULL once there is nothing more to do about it
OPEN_STATUS = f"""CASE WHEN d.status = 'acked' THEN NULL
    WHEN {" AND ".join(f"d.status != '{status}'" for status in UNDELIVERED)} THEN d.status
    WHEN NOT (SELECT cleaned FROM messages WHERE seq = d.message) THEN d.status END"""
# Whoever sweeps rests this many times as long as it worked, so that a huge backlog slows the looking and not the mail.
REST = 9
MAX_REST_SECONDS = 5.0

# Cleaned mail comes back to life if its sender retries it, so ended blocks are looked at too, a few at a time.
_ENDED_PER_SWEEP = 16
_STATE = f"SELECT group_concat({OPEN_STATUS}), total(d.attempt), total(d.updated_at) FROM deliveries d WHERE {IN_BLOCK}"


class ChangeScan:
    """For the snapshots of one Spool."""

    def __init__(self) -> None:
        self._states: dict[int, int] = {}
        self._open: list[int] = []
        self._ended: deque[int] = deque()
        self._newest = 0
        self._version: object = None
        self._rested_at = 0.0

    @property
    def is_rested(self) -> bool:
        return time.monotonic() >= self._rested_at

    def changed(self, db: Snapshot) -> list[int]:
        """The blocks that differ from the last time, oldest first."""
        started, version = time.monotonic(), db.data_version()
        due = [self._ended.popleft() for _ in range(min(len(self._ended), _ENDED_PER_SWEEP))]
        if version != self._version:
            newest = db.value("SELECT ifnull(max(id), 0) FROM deliveries") // BLOCK
            due += [*self._open, *range(self._newest, newest + 1)]
            self._open, self._newest, self._version = [], newest, version
        found = []
        for block in sorted(set(due)):
            state = tuple(db.rows(_STATE, block)[0])
            (self._open if state[0] or block == self._newest else self._ended).append(block)
            if self._states.get(block) != hash(state):
                self._states[block] = hash(state)
                found.append(block)
        ended = time.monotonic()
        self._rested_at = ended + min((ended - started) * REST, MAX_REST_SECONDS)
        return found
