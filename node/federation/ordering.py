"""Storing a peer's batches in the order in which it sent them, although each may come on a connection of its own."""

from agent_comm.node.federation.window import MAX_FLIGHTS
from agent_comm.node.federation.wire import Acks, Sync

# How long a batch waits for the one that it follows. After that it is left unanswered, and its sender repeats both.
WAIT_SECONDS = 5.0


class ArrivalOrder:
    def __init__(self) -> None:
        self._handled: dict[int, bool] = {}
        """The latest batches by number, each with whether it needs no repeat."""

    def is_due(self, sync: Sync) -> bool:
        """Whether the batch that it follows, if any, has been dealt with."""
        return sync.follows is None or sync.follows in self._handled

    def may_store(self, sync: Sync) -> bool:
        return sync.follows is None or self._handled.get(sync.follows, False)

    def note(self, sync: Sync, acks: Acks | None) -> None:
        """Notes what became of a batch. Without `acks` it was not stored."""
        if sync.batch is not None:
            self._handled[sync.batch] = acks is not None and not any(rejection.retry for rejection in acks.refused)
            if len(self._handled) > 4 * MAX_FLIGHTS:
                del self._handled[next(iter(self._handled))]
