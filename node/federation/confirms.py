"""Publisher confirms: notes of which rows have been handed over. They are written lazily, as a repeat is harmless."""

import contextlib
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from agent_comm.node.agents.directory import BROKER
from agent_comm.node.federation import store
from agent_comm.node.federation.backoff import HUB_CONFIRMED_RESEND_SECONDS
from agent_comm.node.mail import queries, transfers
from agent_comm.node.mail.delivery import Delivery
from agent_comm.node.mail.store import change
from agent_comm.node.spool.database import Spool, Transaction

_DELETE = {"delivered": store.DELETE_ONE_WAY, "spent": store.DELETE_OUTBOX, "collected": store.DELETE_HELD}


@dataclass(frozen=True, slots=True)
class Confirm:
    outcome: Literal["delivered", "relayed", "spent", "collected", "skipped"]
    """`delivered` to the destination, `relayed` to a hub, `spent` (nothing to send), `collected` from this hub, or
    `skipped` as too large."""
    rows: list[int]
    hub: str = ""
    epoch: str = ""
    by_transfer: frozenset[int] = frozenset()
    """The rows whose item only named its transfer."""
    error: str = ""


class ConfirmQueue(deque[Confirm]):
    """The confirms that are not written yet. One thread may append while another commits."""

    @contextlib.contextmanager
    def commit(self, spool: Spool) -> Iterator[Transaction]:
        """A transaction that has written the confirms so far. They leave the queue only if it commits."""
        written = self.copy()
        with spool.write() as tx:
            for confirm in written:
                if confirm.outcome == "relayed":
                    _write_relayed(tx, confirm)
                elif confirm.outcome == "skipped":
                    tx.execute(store.NOTE_SKIPPED, confirm.error, *confirm.rows)
                else:
                    tx.execute(_DELETE[confirm.outcome], str(confirm.rows))
            yield tx
        for _ in written:
            self.popleft()


def _write_relayed(tx: Transaction, confirm: Confirm) -> None:
    if confirm.hub != BROKER:
        # A hub that has been revoked or restored since it confirmed may hold nothing any more.
        hub = tx.row(store.ADMITTED_PEER, confirm.hub)
        if hub is None or hub["epoch"] != confirm.epoch:
            return
    for seq in confirm.rows:
        tx.execute(store.NOTE_RELAYED, confirm.hub, tx.now, HUB_CONFIRMED_RESEND_SECONDS, seq)
        # Receipts and asks stay a while for other hubs and the destination, but go before this hub's next turn.
        tx.execute(store.DROP_ONE_WAY_BY, tx.now + HUB_CONFIRMED_RESEND_SECONDS / 2, seq)
        for delivery in queries.of_outbox_row(tx, seq):
            if seq not in confirm.by_transfer or transfers.is_held(tx, delivery.message, delivery.node, confirm.hub):
                change(tx, delivery, Delivery.hub_holds)


def update_relayed(tx: Transaction, message: int, destination: str) -> None:
    """Has mail with a transfer say `relayed` exactly while one hub holds both its item and its segments."""
    for (seq,) in tx.rows(store.TRANSFER_ROWS, message, destination):
        is_held = any(transfers.is_held(tx, message, destination, hub) for (hub,) in tx.rows(store.HUBS_OF_ROW, seq))
        for delivery in queries.of_outbox_row(tx, seq):
            change(tx, delivery, Delivery.hub_holds if is_held else Delivery.hub_lost)
