"""Counts of the mail that stay cheap however large the spool grows: only what has changed is counted again."""

from collections import Counter
from collections.abc import Container, Iterator

from agent_comm.crypto.encoding import Json
from agent_comm.node.mail import queries
from agent_comm.node.mail.delivery import UNDELIVERED, Delivery
from agent_comm.node.monitor import store
from agent_comm.node.monitor.change_scan import ChangeScan
from agent_comm.node.spool.database import Snapshot

Queues = Counter[tuple[str, str, str]]

# Each plot's name, the seconds in one of its bars, and how many bars it has
_PLOTS = (("5 min", 5, 60), ("1 h", 60, 60), ("24 h", 1800, 48))
_DIRECTIONS = ("in", "out", "local")
_MAX_PLOT_SECONDS = max(seconds * bars for _, seconds, bars in _PLOTS)


class QueueStats:
    """Running counts for one Spool. Call `update` with each snapshot before the other methods."""

    def __init__(self) -> None:
        self.queues: Queues = Counter()
        """The number of open deliveries, by node, agent and status."""
        self._scan = ChangeScan()
        self._blocks: dict[int, Queues] = {}
        self._bars: dict[int, Counter[tuple[int, str]]] = {seconds: Counter() for _, seconds, _ in _PLOTS}
        self._counted = 0

    def update(self, db: Snapshot) -> None:
        """Counts what has changed. Under a huge backlog, the queues are counted only every few seconds."""
        for block in self._scan.changed(db) if self._scan.is_due else ():
            self.queues.subtract(self._blocks.pop(block, {}))
            if counts := Counter({(row[0], row[1], row[2]): row[3] for row in db.rows(store.BLOCK_QUEUES, block)}):
                self._blocks[block] = counts
                self.queues.update(counts)
        self.queues = +self.queues
        newest, since = db.value(store.NEWEST_DELIVERY), db.now - _MAX_PLOT_SECONDS
        for after in range(self._counted, newest, store.BLOCK):
            for tick, direction, count in db.rows(store.TRAFFIC, after, after + store.BLOCK, since):
                for seconds, bars in self._bars.items():
                    bars[tick * store.TICK_SECONDS // seconds, direction] += count
        self._counted = newest

    def traffic(self, db: Snapshot) -> list[Json]:
        """Plots of deliveries by when they were stored here. Each plot's last bar is still filling."""
        plots = []
        for name, seconds, length in _PLOTS:
            first = int(db.now // seconds) - length + 1
            bars = self._bars[seconds] = Counter({at: n for at, n in self._bars[seconds].items() if at[0] >= first})
            counts = {direction: [bars[first + bar, direction] for bar in range(length)] for direction in _DIRECTIONS}
            plots.append({"name": name, "start": first * seconds, "seconds": seconds, **counts})
        return plots

    def deliveries(self, db: Snapshot, wanted: Container[tuple[str, str, str]]) -> Iterator[int]:
        """The ids of the open deliveries that have one of these nodes, agents and statuses, oldest first."""
        for block in sorted(self._blocks):
            if any(key in wanted for key in self._blocks[block]):
                yield from (id for id, *key in db.rows(store.BLOCK_OPEN, block) if tuple(key) in wanted)

    def undelivered(self, db: Snapshot, limit: int) -> list[Delivery]:
        """The newest deliveries that `retry` could act on."""
        found: list[Delivery] = []
        for block in sorted(self._blocks, reverse=True):
            if len(found) < limit and any(status in UNDELIVERED for _, _, status in self._blocks[block]):
                start = block * store.BLOCK
                found += queries.undelivered_between(db, start, start + store.BLOCK, limit - len(found))
        return found
