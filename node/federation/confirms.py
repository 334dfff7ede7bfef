"""Notes of what has been handed over. They are written when the lock can be had, since a repeat is harmless."""

from dataclasses import dataclass

from agent_comm.node.agents.directory import BROKER
from agent_comm.node.mail import outbox, queries, store
from agent_comm.node.mail.delivery import Delivery
from agent_comm.node.spool.database import Transaction

# The same hub gets an item again after this long, then twice as long, and so on.
RELAY_AGAIN_SECONDS = 3600.0

# Nothing answers these, so handing them over is the end of them.
_UNANSWERED = f"kind IN ('{outbox.RECEIPT}', '{outbox.ASK}')"


@dataclass(frozen=True, slots=True)
class Mark:
    what: str
    """`delivered` to the destination, `relayed` to a hub, `spent` (nothing to say), or `collected` from this hub."""
    rows: list[int]
    hub: str = ""
    epoch: str = ""


def write(tx: Transaction, mark: Mark) -> None:
    among = "seq IN (SELECT value FROM json_each(?))"
    if mark.what == "relayed":
        _relayed(tx, mark)
    elif mark.what == "collected":
        tx.execute(f"DELETE FROM held WHERE {among}", str(mark.rows))
    else:
        tx.execute(
            f"DELETE FROM outbox WHERE {among} AND {'1' if mark.what == 'spent' else _UNANSWERED}", str(mark.rows)
        )


def _relayed(tx: Transaction, mark: Mark) -> None:
    unchanged = "SELECT 1 FROM peers WHERE id = ? AND admitted AND epoch = ?"
    if mark.hub != BROKER and not tx.row(unchanged, mark.hub, mark.epoch):
        return
    for seq in mark.rows:
        tx.execute(
            """INSERT INTO relayed (item, hub, rounds, again_at) SELECT seq, ?1, 1, ?2 + ?3 FROM outbox WHERE seq = ?4
            ON CONFLICT (item, hub) DO UPDATE SET rounds = rounds + 1, again_at = ?2 + ?3 * (1 << min(rounds, 10))""",
            *(mark.hub, tx.now, RELAY_AGAIN_SECONDS, seq),
        )
        # These stay a while for other hubs and for the destination, but are gone before this hub's next turn.
        tx.execute(
            f"UPDATE outbox SET drop_at = min(ifnull(drop_at, ?1), ?1) WHERE seq = ?2 AND {_UNANSWERED}",
            *(tx.now + RELAY_AGAIN_SECONDS / 2, seq),
        )
        for delivery in queries.of_outbox_row(tx, seq):
            store.change(tx, delivery, Delivery.hub_holds)
