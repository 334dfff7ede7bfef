"""When a destination reports on a transfer to an origin that is out of its reach. No I/O: the time is handed in."""

import math
from typing import NamedTuple

from agent_comm.crypto.segments import SEGMENT_BYTES
from agent_comm.node.federation.backoff import MAX_RESEND_SECONDS
from agent_comm.node.settings import MIB

# It reports after this many new bytes, or after the seconds if there are any.
REPORT_BYTES = 4 * MIB
_REPORT_SECONDS = 3.0
# When no block has come for this long, it reports what it misses; then after twice as long, and so on.
_STALL_SECONDS = 10.0
# After a damaged segment it does so sooner.
_DAMAGED_SECONDS = 1.0


class Report(NamedTuple):
    have: int = 0
    missing: int = 0
    """The segments that the origin must not count on anyone to hold."""
    error: str | None = None
    is_stall: bool = False


class Reporting:
    def __init__(self, now: float) -> None:
        self._last, self._sent_at = Report(), -math.inf
        self._quiet_since, self._stall_seconds = now, _STALL_SECONDS

    def note_block(self, now: float, *, is_damaged: bool) -> None:
        self._quiet_since = now
        self._stall_seconds = min(self._stall_seconds, _DAMAGED_SECONDS if is_damaged else _STALL_SECONDS)

    def defer_stall(self, now: float) -> None:
        self._quiet_since = now

    def due(self, whole: int, have: int, offered: int, error: str | None, now: float) -> Report | None:
        """The report to send now, if any. `offered` are the segments that a hub within reach has."""
        if have != whole and not error and now - self._quiet_since >= self._stall_seconds:
            return Report(have, whole & ~have & ~offered, is_stall=True)
        is_far = (have ^ self._last.have).bit_count() * SEGMENT_BYTES >= REPORT_BYTES
        is_news = have not in (self._last.have, whole) and (is_far or now - self._sent_at >= _REPORT_SECONDS)
        return Report(have, error=error) if is_news or error != self._last.error else None

    def sent(self, report: Report, now: float) -> None:
        self._last, self._sent_at = report, now
        if report.is_stall:
            self._quiet_since = now
            self._stall_seconds = min(max(2 * self._stall_seconds, _STALL_SECONDS), MAX_RESEND_SECONDS)
