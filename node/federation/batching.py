"""When new outbox rows may leave: mail at once, receipts after a linger, and a flood at a throttled rate."""

import math
from dataclasses import dataclass

# Receipts linger this long for more rows. `queued` and `acked` then often travel as one, and mail is not held up.
LINGER_SECONDS = 0.06
# While more rows keep coming they linger on, but no longer than this.
_MAX_LINGER_SECONDS = 0.5
# A call costs as much as twenty messages. So mail that comes faster than it leaves waits after each batch, this long
# for each message in it: a short burst is hardly delayed, and a flood soon goes in large batches.
_THROTTLE_SECONDS = 0.002
MAX_THROTTLE_SECONDS = 0.06


@dataclass(slots=True)
class _Lingering:
    last_seq: int
    due: float
    deadline: float


class Batcher:
    """All its tables are by destination node."""

    def __init__(self) -> None:
        self._lingering: dict[str, _Lingering] = {}
        self._throttled_until: dict[str, float] = {}

    def add(self, node: str, last_seq: int, now: float, *, only_receipts: bool) -> None:
        """Notes new rows for a node, up to `last_seq`."""
        deadline = self._lingering[node].deadline if node in self._lingering else now + _MAX_LINGER_SECONDS
        if not only_receipts:
            deadline = min(deadline, self._throttled_until.get(node, now))
        self._lingering[node] = _Lingering(last_seq, min(now + LINGER_SECONDS, deadline), deadline)

    def release(self, now: float) -> dict[str, int]:
        """Removes the rows whose wait is over, and returns the last `seq` of each node's."""
        due = [node for node, rows in self._lingering.items() if rows.due <= now]
        return {node: self._lingering.pop(node).last_seq for node in due}

    def sent(self, node: str, messages: int, now: float) -> None:
        """Throttles a node after a batch of more than one message."""
        self._throttled_until = {other: until for other, until in self._throttled_until.items() if until > now}
        if messages > 1:
            self._throttled_until[node] = now + min(messages * _THROTTLE_SECONDS, MAX_THROTTLE_SECONDS)

    def flush(self) -> None:
        """Ends all throttling, so that the next `release` lets go of what it held back."""
        for node in self._throttled_until.keys() & self._lingering.keys():
            self._lingering[node].due = self._lingering[node].deadline = -math.inf
        self._throttled_until.clear()

    def next_release(self) -> float:
        return min((rows.due for rows in self._lingering.values()), default=math.inf)

    def throttled_until(self) -> float:
        return max(self._throttled_until.values(), default=-math.inf)
