"""What a sender does when a peer, a hub or the node itself has lost what it knew. Custody never left the sender."""

from agent_comm.node.mail import outbox, queries, store
from agent_comm.node.mail.delivery import IN_TRANSIT, Delivery
from agent_comm.node.mesh import events
from agent_comm.node.spool.database import Snapshot, Transaction


def ask_again(tx: Transaction, node: str | None = None) -> None:
    """About every delivery whose receipt could still change: those to one node, or all."""
    tx.execute("UPDATE deliveries SET ask_at = ?1 WHERE ask_at IS NOT NULL AND node = ifnull(?2, node)", tx.now, node)
    if node is not None:
        _tell_kinds(tx, node, "started")


def _tell_kinds(tx: Transaction, node: str, news: events.PeerNews) -> None:
    for kind in events.handlers().values():
        if kind.peer_changed:
            kind.peer_changed(tx, node, news)


def asks_are_due(db: Snapshot) -> bool:
    return db.row("SELECT 1 FROM deliveries WHERE ask_at <= ? LIMIT 1", db.now) is not None


def queue_asks(tx: Transaction) -> None:
    for delivery in queries.due_for_asking(tx):
        tx.execute("UPDATE deliveries SET ask_at = ? WHERE id = ?", delivery.next_ask(tx.now), delivery.id)
        # A message that is being repeated gets the same answer as a question would.
        repeating = tx.row("SELECT 1 FROM outbox WHERE delivery = ? AND kind = ?", delivery.id, outbox.MESSAGE)
        if not repeating:
            outbox.queue(tx, delivery.node, outbox.ASK, delivery.id)


def node_restored(tx: Transaction, node: str, *, was_hub: bool) -> None:
    """It has a new epoch, so whatever is still open goes to it again."""

    def lost(delivery: Delivery) -> bool:
        delivery.destination_lost()
        return True

    tx.execute("DELETE FROM relayed WHERE item IN (SELECT seq FROM outbox WHERE node = ?)", node)
    for delivery in queries.unacked_for(tx, node):
        store.change(tx, delivery, lost)
        if delivery.status in IN_TRANSIT:
            outbox.queue(tx, node, outbox.MESSAGE, delivery.id)
    _tell_kinds(tx, node, "restored")
    ask_again(tx, node)
    if was_hub:
        hub_emptied(tx, node)


def hub_emptied(tx: Transaction, hub: str) -> None:
    """Its copies can no longer be counted on, nor the receipts that it held for this node."""
    tx.execute("DELETE FROM relayed WHERE hub = ?", hub)
    for delivery in queries.relayed_without_hub(tx):
        store.change(tx, delivery, Delivery.hub_lost)
    ask_again(tx)


def node_gone(tx: Transaction, node: str) -> None:
    """It was revoked or it left, or this node did."""
    for delivery in queries.unacked_for(tx, node):
        store.change(tx, delivery, Delivery.destination_gone)
    _tell_kinds(tx, node, "gone")
    tx.execute("DELETE FROM outbox WHERE node = ?", node)
    tx.execute("DELETE FROM held WHERE ?1 IN (origin, destination)", node)
    if tx.value("SELECT hub FROM peers WHERE id = ?", node):
        hub_emptied(tx, node)
