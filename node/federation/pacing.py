"""How many bytes to keep in flight to a peer: enough to fill the link, and too few to hold up what comes next."""

import math

# What is in flight may add this much to a round trip. Urgent mail waits that long in the link's queue.
_QUEUE_SECONDS = 0.3
# After a pause this long, nothing of ours is in any queue, and the way to the peer may be another.
_IDLE_SECONDS = 10.0


class Pacer:
    """A congestion window that follows delay, as LEDBAT's does. It at most doubles in a round trip."""

    def __init__(self, start: int, minimum: int, maximum: int) -> None:
        self.window = start
        self._minimum, self._maximum = minimum, maximum
        self.round_trip, self._answered_at = math.inf, -math.inf

    def answered(self, in_flight: int, sent_at: float, now: float) -> None:
        """Notes the answer to a request that brought the bytes in flight up to `in_flight`."""
        seconds, was_idle = now - sent_at, sent_at - self._answered_at > _IDLE_SECONDS
        self.round_trip, self._answered_at = seconds if was_idle else min(self.round_trip, seconds), now
        if not in_flight:
            return
        ratio = min((self.round_trip + _QUEUE_SECONDS) / max(seconds, 1e-6), 2)
        # A small request that was quick says nothing against a larger window.
        fitting = max(self.window, in_flight * ratio) if ratio >= 1 else min(self.window, in_flight * ratio)
        self.window = int(min(max(fitting, self._minimum), self._maximum))

    def lost(self) -> None:
        """Halves the window, and forgets the round trip, since the next request may take another way."""
        self.window, self.round_trip = max(self.window // 2, self._minimum), math.inf
