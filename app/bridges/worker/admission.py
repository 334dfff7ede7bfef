"""Whether a worker may start a turn now: within its turns an hour, and not straight after its agent was unavailable."""

import contextlib
import time
from collections.abc import Callable, Iterator

from agent_comm.bridges.runner import MAX_PAUSE_SECONDS
from agent_comm.bridges.target import Unavailable
from agent_comm.bridges.worker.options import Options
from agent_comm.node.mail import responder
from agent_comm.node.spool.database import Spool

_HOUR = 3600.0


class Deferred(Unavailable):
    """Nothing is wrong, but a conversation's mail must wait until `is_over`."""

    def __init__(self, message: str, is_over: Callable[[], bool]) -> None:
        super().__init__(message)
        self.is_over = is_over


class Admission:
    def __init__(self, spool: Spool, agent: str, options: Options) -> None:
        self._spool, self._options = spool, options
        # Stored, so that a bridge which keeps being restarted gets no more turns for it.
        self._key = f"worker-turns:{agent}"
        self._starts: list[float] = responder.load_note(spool, self._key).get("starts", [])
        self._outage, self._pause, self._retry_at = "", 0.0, 0.0

    def _has_turns_left(self) -> bool:
        now = self._spool.clock()
        self._starts = [start for start in self._starts if abs(now - start) < _HOUR]
        return len(self._starts) < self._options.turns_an_hour

    def check_turns(self) -> None:
        if not self._has_turns_left():
            cause = f"This worker has had its {self._options.turns_an_hour:,} turns of the last hour (--max-turns)."
            raise Deferred(cause, self._has_turns_left)

    @contextlib.contextmanager
    def counted(self, has_acted: Callable[[], bool]) -> Iterator[None]:
        """Counts a turn before its agent starts, so that two cannot take the last one. An outage gives it back."""
        self._save([*self._starts, self._spool.clock()])
        try:
            yield
        except Unavailable:
            if not has_acted():
                self._save(self._starts[:-1])
            raise

    def _save(self, starts: list[float]) -> None:
        responder.save_note(self._spool, self._key, {"starts": starts})
        self._starts = starts

    def may_retry(self) -> bool:
        return time.monotonic() >= self._retry_at

    def check_agent(self) -> None:
        """Repeats a recent outage, so that each waiting conversation does not start a process to learn of it."""
        if not self.may_retry():
            raise Unavailable(self._outage)

    def note_outage(self, error: Unavailable) -> None:
        """Pauses for twice as long as after the outage before, unless that pause still lasts."""
        if self.may_retry():
            self._outage = error.message
            self._pause = max(self._options.pause_seconds, min(self._pause * 2, MAX_PAUSE_SECONDS))
            self._retry_at = time.monotonic() + self._pause

    def note_recovery(self) -> None:
        self._pause = self._retry_at = 0.0
