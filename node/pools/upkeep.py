"""A relay's part in pools: reporting on the tasks that its workers hold, and taking tasks back from silent nodes.

A worker's node repeats the receipt of each open assignment. The pool's node goes by its own timer, and counts only the
time in which it was listening: one that has slept takes no task back for that.
"""

import math

from agent_comm.node.agents.directory import LOCAL, Directory
from agent_comm.node.mail import queries, transfers
from agent_comm.node.mail import store as mail_store
from agent_comm.node.mail.delivery import IN_TRANSIT, Delivery
from agent_comm.node.pools import dispatch, store
from agent_comm.node.settings import DAY
from agent_comm.node.spool.database import Snapshot, Spool, Transaction

REPORT_SECONDS = 4.0
SILENCE_SECONDS = 20.0
# While it opens a large transfer, a node that is online has nothing to report.
_TRANSFER_SILENCE_SECONDS = 120.0
# A relay runs this every few seconds. After a longer gap it has been asleep or suspended.
_GAP_SECONDS = 10.0


class Upkeep:
    def __init__(self, spool: Spool) -> None:
        self._spool = spool
        self._reported_at = -math.inf
        self._ran_at = -math.inf, -math.inf
        self._heard: dict[int, tuple[object, float]] = {}
        """By assignment: what was last known of it, and since when."""

    def run(self, now: float) -> None:
        """`now` is on a steady timer. It takes the write lock only if there is something to write."""
        with self._spool.read() as db:
            # The timer stands still while the device sleeps.
            if now - self._ran_at[0] > _GAP_SECONDS or db.now - self._ran_at[1] > _GAP_SECONDS:
                self._heard.clear()
            self._ran_at = now, db.now
            is_report_due = now - self._reported_at >= REPORT_SECONDS and bool(_to_report(db))
            if not (self._silent(db, now) or is_report_due or dispatch.is_due(db)):
                return
        with self._spool.write() as tx:
            for assignment in self._silent(tx, now):
                mail_store.change(tx, assignment, lambda d: d.destination_silent("Its node fell silent."))
            for assignment in _to_report(tx) if is_report_due else ():
                mail_store.report_again(tx, assignment)
            tx.defer(dispatch.give_out)
        self._reported_at = now if is_report_due else self._reported_at

    def _silent(self, db: Snapshot, now: float) -> list[Delivery]:
        heard, silent, directory = {}, [], Directory(db)
        for d in (d for d in queries.open_assignments(db) if d.pool == LOCAL and d.node):
            moved = transfers.progress(db, d.message, d.node)[0] if d.status in IN_TRANSIT else None
            state, last = (d.generation, d.revision, moved), self._heard.get(d.id)
            _, since = heard[d.id] = last if last and last[0] == state else (state, now)
            is_opening = moved and directory.may_be_online(directory.peers[d.node])
            if now - since >= (_TRANSFER_SILENCE_SECONDS if is_opening else SILENCE_SECONDS):
                silent.append(d)
        self._heard = heard
        return silent


def _to_report(db: Snapshot) -> list[Delivery]:
    """The open assignments from other nodes. A hub collects no reports for a node that sleeps."""
    directory = Directory(db)
    return [d for d in queries.open_assignments(db) if d.pool and directory.may_be_online(directory.peers[d.pool])]


def drop_old_counts(tx: Transaction) -> None:
    tx.execute(store.DROP_OLD_COUNTS, tx.now - tx.settings.keep_days * DAY)
