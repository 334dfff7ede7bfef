"""Counts of the mail that stay cheap however large the spool grows: only what has changed is counted again."""

from collections import Counter

from agent_comm.crypto.encoding import Json
from agent_comm.node.mail import queries
from agent_comm.node.mail.delivery import UNDELIVERED, Delivery
from agent_comm.node.monitor.change_scan import BLOCK, IN_BLOCK, OPEN_STATUS, ChangeScan
from agent_comm.node.spool.database import Snapshot

Queues = Counter[tuple[str, str, str]]

# Each plot's name, the seconds in one of its bars, and how many bars it has
PLOTS = (("5 min", 5, 60), ("1 h", 60, 60), ("24 h", 1800, 48))
WAYS = ("in", "out", "local")

_TICK = min(seconds for _, seconds, _ in PLOTS)
_SPAN = max(seconds * bars for _, seconds, bars in PLOTS)
_QUEUES = f"""SELECT d.node, d.agent, {OPEN_STATUS} s, count(*) FROM deliveries d
    WHERE {IN_BLOCK} AND s IS NOT NULL GROUP BY 1, 2, 3"""
# Of the deliveries to this node, only those from another have a revision, which spares a look at the message.
_WAY = "iif(node != '', 'out', iif(revision, 'in', 'local'))"
_TRAFFIC = f"""SELECT CAST(created_at / {_TICK} AS INTEGER), {_WAY}, count(*) FROM deliveries
    WHERE id > ? AND id <= ? AND created_at > ? GROUP BY 1, 2"""


class QueueStats:
    """For the snapshots of one Spool. Call `update` with each before the rest."""

    def __init__(self) -> None:
        self.queues: Queues = Counter()
        """The deliveries that are not done with, by node, agent and status."""
        self._sweep = ChangeScan()
        self._blocks: dict[int, Queues] = {}
        self._bars: dict[int, Counter[tuple[int, str]]] = {seconds: Counter() for _, seconds, _ in PLOTS}
        self._counted = 0

    def update(self, db: Snapshot) -> None:
        """Under a huge backlog the queues are counted only every few seconds."""
        for block in self._sweep.changed(db) if self._sweep.is_rested else ():
            self.queues.subtract(self._blocks.pop(block, {}))
            if counts := Counter({(row[0], row[1], row[2]): row[3] for row in db.rows(_QUEUES, block)}):
                self._blocks[block] = counts
                self.queues.update(counts)
        self.queues = +self.queues
        newest = db.value("SELECT ifnull(max(id), 0) FROM deliveries")
        for after in range(self._counted, newest, BLOCK):
            for tick, way, count in db.rows(_TRAFFIC, after, after + BLOCK, db.now - _SPAN):
                for seconds, bars in self._bars.items():
                    bars[tick * _TICK // seconds, way] += count
        self._counted = newest

    def traffic(self, db: Snapshot) -> list[Json]:
        """Deliveries by when they were stored here. Each plot's last bar is still filling."""
        plots = []
        for name, seconds, length in PLOTS:
            first = int(db.now // seconds) - length + 1
            bars = self._bars[seconds] = Counter({at: n for at, n in self._bars[seconds].items() if at[0] >= first})
            counts = {way: [bars[first + bar, way] for bar in range(length)] for way in WAYS}
            plots.append({"name": name, "start": first * seconds, "seconds": seconds, **counts})
        return plots

    def undelivered(self, db: Snapshot, limit: int) -> list[Delivery]:
        """The newest of what `retry` could act on."""
        found: list[Delivery] = []
        for block in sorted(self._blocks, reverse=True):
            if len(found) < limit and any(status in UNDELIVERED for _, _, status in self._blocks[block]):
                found += queries.undelivered_between(db, block * BLOCK, (block + 1) * BLOCK, limit - len(found))
        return found
