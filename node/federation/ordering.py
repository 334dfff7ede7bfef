"""Storing a peer's batches in the order in which it sent them, although each may come on a connection of its own."""

from collections.abc import Awaitable, Callable

from agent_comm.node.federation.window import MAX_FLIGHTS
from agent_comm.node.federation.wire import Acks, Sync

# How long a batch waits for the one that it follows. After that it is left unanswered, and its sender repeats both.
_WAIT_SECONDS = 5.0
# Each batch that waits holds its bytes and a connection. There is room for a window that was given up, and the next.
_MAX_WAITING = 2 * MAX_FLIGHTS

# Waits until a condition holds or the seconds are over.
Until = Callable[[Callable[[], bool], float], Awaitable[None]]


class ArrivalOrder:
    def __init__(self) -> None:
        self._handled: dict[int, bool] = {}
        """The latest batches by number, each with whether it needs no repeat."""
        self._waiting = 0

    async def await_turn(self, sync: Sync, until: Until) -> None:
        """Waits until the batch that it follows, if any, has been dealt with."""
        if sync.follows is None or sync.follows in self._handled or self._waiting >= _MAX_WAITING:
            return
        self._waiting += 1
        try:
            await until(lambda: sync.follows in self._handled, _WAIT_SECONDS)
        finally:
            self._waiting -= 1

    def may_store(self, sync: Sync) -> bool:
        return sync.follows is None or self._handled.get(sync.follows, False)

    def note(self, sync: Sync, acks: Acks | None) -> None:
        """Notes what became of a batch. Without `acks` it was not stored."""
        if sync.follows in self._handled:
            # Any number of batches may follow one whose ack is slow to reach its sender, so that one is kept.
            self._handled[sync.follows] = self._handled.pop(sync.follows)
        if sync.batch is not None:
            self._handled[sync.batch] = acks is not None and not any(rejection.retry for rejection in acks.refused)
            if len(self._handled) > 4 * MAX_FLIGHTS:
                del self._handled[next(iter(self._handled))]
