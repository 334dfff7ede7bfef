"""What SIGINT and SIGTERM do to a relay."""

import asyncio
import contextlib
import logging
import os
import signal
import threading
from collections.abc import Callable, Iterator

log = logging.getLogger(__name__)

MOST_SECONDS = 8.0

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


@contextlib.contextmanager
def on_signal(loop: asyncio.AbstractEventLoop, stop: Callable[[], None]) -> Iterator[None]:
    """The first signal calls `stop`, and the block then has MOST_SECONDS to end. Later ones change nothing."""
    deadline = threading.Timer(MOST_SECONDS, _leave)
    deadline.daemon = True
    signalled = threading.Lock()

    def handle(*_: object) -> None:
        if not signalled.acquire(blocking=False):
            return
        deadline.start()
        if not loop.is_closed():
            loop.call_soon_threadsafe(stop)

    for number in _SIGNALS:
        signal.signal(number, handle)
    try:
        yield
    finally:
        deadline.cancel()
        # Python gives the default action back as it exits, and a second Ctrl-C would then spoil the exit status.
        # Not in `handle`: Python prints a traceback for a signal that was already pending when it became ignored.
        if signalled.locked():
            for number in _SIGNALS:
                signal.signal(number, signal.SIG_IGN)


def _leave() -> None:
    """A thread that waits for the write lock cannot be interrupted. Leaving it behind only causes repeats."""
    log.warning("Stopping without waiting longer for a busy spool. No mail is lost, and some may be sent twice.")
    os._exit(0)
