"""What a relay remembers about each peer. It is all in memory and does no I/O: losing it only causes repeats."""

import math
import random
from dataclasses import dataclass, field

from agent_comm.node.federation.auth import Caller
from agent_comm.node.federation.wire import Verdicts

MAX_BACKOFF_SECONDS = 60.0
# New mail is worth another call sooner than the backoff would allow, but not more often than this.
_EAGER_SECONDS = 5.0
# A peer that calls us is between two waiting requests for no longer than this.
_GAP_SECONDS = 3.0
# A connection that lasted this long was a success, so the next failure starts the backoff anew.
_SETTLED_SECONDS = 5.0


def backoff(failures: int) -> float:
    return min(MAX_BACKOFF_SECONDS, 0.25 * 2.0 ** min(failures, 10)) * random.uniform(0.5, 1)


@dataclass(slots=True)
class Link:
    caller: Caller
    # Membership records: those that it says it has (None until it has said), and those on their way to it
    have: frozenset[str] | None = None
    offered: set[str] = field(default_factory=set)
    unknown_to_it: bool = False
    reads_differences: bool = False
    # The urgent records, and its list, when it was last found to have them all
    content_with: tuple[object, object] = (None, None)
    # Its own words
    limit: int | None = None
    epoch: str = ""
    vouches_for: frozenset[str] = frozenset()
    # Our words to it
    owed: Verdicts = field(default_factory=Verdicts)
    told_online: frozenset[str] | None = None
    # Our calls to it
    url: str | None = None
    connected_at: float | None = None
    failures: int = 0
    failed_at: float = -math.inf
    dial_at: float = -math.inf
    dial_error: str | None = None
    # Its calls to us
    waiting: int = 0
    takes: int = 0
    called_at: float = -math.inf

    def connect(self, now: float, url: str) -> None:
        self.url, self.connected_at, self.dial_error = url, now, None

    def fail(self, now: float, error: str) -> None:
        if self.connected_at is not None and now - self.connected_at > _SETTLED_SECONDS:
            self.failures = 0
        self.failures += 1
        self.connected_at, self.failed_at, self.dial_error = None, now, error
        self.dial_at = now + backoff(self.failures)
        self._forget_connection()

    def hang_up(self) -> None:
        """The connection was good, and is no longer needed."""
        self.connected_at, self.failures = None, 0
        self._forget_connection()

    def _forget_connection(self) -> None:
        """A hub says who is online only in its responses, so its calls to us do not keep that word true."""
        self.offered.clear()
        self.vouches_for = frozenset()

    def dial_now(self) -> None:
        self.failures, self.dial_at = 0, -math.inf

    def dial_soon(self, now: float) -> None:
        if not self.is_calling(now):
            self.dial_at = min(self.dial_at, self.failed_at + _EAGER_SECONDS)

    def called(self, now: float) -> None:
        """Only its return restarts the backoff: a peer that calls all day may still be one that cannot be dialled."""
        if not self.is_calling(now):
            self.dial_now()
        self.called_at = now
        self.takes += 1

    def is_calling(self, now: float) -> bool:
        return self.waiting > 0 or now - self.called_at < _GAP_SECONDS

    def is_direct(self, now: float) -> bool:
        return self.connected_at is not None or self.is_calling(now)

    def needs_hub(self, now: float) -> bool:
        """The destination itself is tried first."""
        return self.dial_error is not None and not self.is_direct(now)
