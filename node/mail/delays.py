"""Mail for later. It leaves at once, and is `held` on its recipient's node until it is due.

A delay travels as the time that remains. Each node keeps its end by both the wall clock and the uptime, so that a
clock that is set forward makes no mail early.
"""

from agent_comm.node import uptime, validation
from agent_comm.node.errors import InvalidInput
from agent_comm.node.mail.delivery import OPEN, Delivery
from agent_comm.node.settings import DAY
from agent_comm.node.spool.database import Snapshot

MAX_DAYS = 366
MAX_SECONDS = MAX_DAYS * DAY


def checked(seconds: object) -> float:
    """A draft's delay. None and empty text mean none."""
    delay = validation.number(0 if seconds in (None, "") else seconds, "The delay in seconds")
    if delay > MAX_SECONDS:
        cause = f"Mail can wait for {MAX_DAYS} days at most, not {delay / DAY:,.0f}."
        raise InvalidInput(f"{cause} Send it nearer the time.", code="limit_exceeded")
    return delay


def seconds_until(db: Snapshot, not_before: float | None, stamp: str | None) -> float:
    return 0 if not_before is None else max(uptime.seconds_until(db.uptime, stamp, not_before - db.now), 0)


def seconds_left(db: Snapshot, delivery: Delivery) -> float:
    """How much of a delivery's delay is left, if it has one."""
    return seconds_until(db, delivery.not_before, delivery.not_before_uptime)


def due_at(db: Snapshot, delivery: Delivery) -> float | None:
    """When a delivery that waits for later is due, by this node's clock."""
    seconds = seconds_left(db, delivery) if delivery.status in (*OPEN, "held") else 0
    return db.now + seconds if seconds else None
