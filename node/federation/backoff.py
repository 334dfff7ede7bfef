"""Retry back-off: how long a relay waits before it calls again, or sends again what got no receipt."""

import random

MAX_BACKOFF_SECONDS = 60.0
# New mail is worth another call sooner than the back-off would allow, but not more often than this.
EAGER_SECONDS = 5.0
# A connection that lasted this long was a success, so the next failure starts the back-off anew.
STABLE_SECONDS = 5.0
# A peer whose write lock is kept can store mail the moment it is free, so that back-off stops growing, at 4 to 8 s.
MAX_BUSY_FAILURES = 5

# A row that is still in the outbox this long after it was handed over goes again. Through NATS the wait then doubles.
RESEND_SECONDS = 20.0
MAX_RESEND_SECONDS = 3600.0
# What goes through a hub is checked this often, but a hub that confirmed a row gets it again only after the longer
# time, then after twice as long, and so on.
HUB_RESEND_SECONDS = 120.0
HUB_CONFIRMED_RESEND_SECONDS = 3600.0


def backoff(failures: int) -> float:
    """The seconds to wait after this many failures in a row: exponential, capped, and with jitter."""
    return min(MAX_BACKOFF_SECONDS, 0.25 * 2.0 ** min(failures, 10)) * random.uniform(0.5, 1)
