"""A process's sign of life for the pool tasks that it holds.

A task goes back to its pool when its lease ends, as any mail would. With a pulse it also goes back soon after its
reader's process is killed or suspended, however long the lease. A process that ends before the work does, as
`agent-comm poll` does, polls without one.
"""

import contextlib
import threading

from agent_comm.node.errors import AgentCommError
from agent_comm.node.mail import queries, store
from agent_comm.node.mail.delivery import Delivery
from agent_comm.node.spool.database import Spool

TIMEOUT_SECONDS = 15.0
INTERVAL_SECONDS = 4.0


class Pulse:
    """It has a thread only while it holds a task."""

    def __init__(self, spool: Spool) -> None:
        self._spool = spool
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._is_running = False
        self._held: set[tuple[int, int]] = set()
        """The id and attempt of each assignment. One that has ended leaves at the next beat."""

    def begin(self, now: float, delivery: Delivery) -> None:
        """Watches over an assignment. Call it inside the event that leases it."""
        delivery.pulse(now + TIMEOUT_SECONDS)
        with self._lock:
            self._held.add((delivery.id, delivery.attempt))
            if not self._is_running:
                threading.Thread(target=self._run, name="agent-comm pulse", daemon=True).start()
                self._is_running = True

    def close(self) -> None:
        self._closed.set()

    def beat(self) -> None:
        with self._spool.write() as tx, self._lock:
            for id, attempt in self._held.copy():
                delivery = queries.find_delivery(tx, id)
                if delivery and (delivery.status, delivery.attempt) == ("leased", attempt):
                    store.change(tx, delivery, lambda d: d.pulse(tx.now + TIMEOUT_SECONDS))
                else:
                    self._held.remove((id, attempt))

    def _run(self) -> None:
        while not self._closed.wait(INTERVAL_SECONDS):
            # A spool that is busy or full costs one beat.
            with contextlib.suppress(AgentCommError):
                self.beat()
            with self._lock:
                if not self._held:
                    self._is_running = False
                    return
