"""When a target is told of new mail. No I/O: the time is handed in.

The rules:
- Mail that arrives together is told together: a notification waits for a short lull, but not for long.
- Each notification that the person does not act on doubles the gap before the next. Acting on one, or a quiet spell,
  starts anew.
- Questions and urgent mail are pressing. Their gaps are short, and ordinary mail never uses up their turn.
- A failure is retried with a back-off, for as long as the mail is unread.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

from agent_comm.node.person.notify_targets import Target


class Doubling(NamedTuple):
    """A wait in seconds that doubles each time, up to a maximum."""

    first: float
    longest: float

    def after(self, times: int) -> float:
        return min(self.first * 2.0 ** min(times - 1, 20), self.longest)


LULL_SECONDS = 0.5
MAX_LULL_WAIT_SECONDS = 2.0
QUIET_SECONDS = 1800.0
GAP, PRESSING_GAP = Doubling(60, 900), Doubling(10, 60)
RETRY, PRESSING_RETRY = Doubling(2, 900), Doubling(2, 60)


@dataclass(frozen=True, slots=True)
class News:
    """The unread mail that a target has not been told of."""

    count: int
    questions: int
    urgent: int
    last_delivery: int
    first_queued_at: float
    last_queued_at: float
    conversation: str | None
    """The thread that holds all of it, if one does."""
    newest: int
    """The `seq` of its newest message."""

    @property
    def is_pressing(self) -> bool:
        return bool(self.questions or self.urgent)


def streak(target: Target, acted: bool, now: float) -> int:
    """How many notifications in a row the person has let pass. `acted` is whether they read or answered the last."""
    return 0 if acted or _since(target.notified_at, now) >= QUIET_SECONDS else target.streak


def wait(target: Target, news: News, streak: int, now: float) -> float:
    """The seconds until the target may be told of the news, or 0."""
    lull = LULL_SECONDS - _since(news.last_queued_at, now)
    waits = [0, min(lull, MAX_LULL_WAIT_SECONDS - _since(news.first_queued_at, now))]
    if streak and (target.was_pressing or not news.is_pressing):
        waits.append((PRESSING_GAP if news.is_pressing else GAP).after(streak) - _since(target.notified_at, now))
    if target.failures:
        retry = PRESSING_RETRY if news.is_pressing else RETRY
        waits.append(retry.after(target.failures) - _since(target.failed_at, now))
    return max(waits)


def _since(moment: float | None, now: float) -> float:
    """The seconds since a moment. One that the clock has been set back behind holds nothing up."""
    return math.inf if moment is None or moment > now else now - moment
