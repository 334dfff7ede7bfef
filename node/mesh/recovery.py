"""What a sender does when a peer, a hub or the node itself has lost what it knew. The sender still has its mail."""

from agent_comm.node.agents.directory import LOCAL
from agent_comm.node.mail import cancelling, outbox, queries
from agent_comm.node.mail.delivery import Delivery
from agent_comm.node.mail.store import change
from agent_comm.node.mesh import events, store
from agent_comm.node.spool.database import Snapshot, Transaction


def ask_again(tx: Transaction, node: str | None = None) -> None:
    """Makes an ask due now for every delivery whose receipt could still change: those to one node, or all."""
    tx.execute(store.ASK_NOW, tx.now, node)
    if node is not None:
        _tell_handlers(tx, node, "started")


def _tell_handlers(tx: Transaction, node: str, news: events.PeerNews) -> None:
    for handler in events.handlers().values():
        if handler.peer_changed:
            handler.peer_changed(tx, node, news)


def asks_are_due(db: Snapshot) -> bool:
    return db.row(store.ANY_ASK_DUE, db.now) is not None


def queue_asks(tx: Transaction) -> None:
    for delivery in queries.due_for_asking(tx):
        tx.execute(store.SET_ASK_AT, delivery.next_ask(tx.now), delivery.id)
        # A message that is being repeated gets the same answer as an ask would.
        if not tx.row(store.IS_IN_OUTBOX, delivery.id, outbox.MESSAGE):
            outbox.queue(tx, delivery.node, outbox.ASK, delivery.id)


def own_node_restored(tx: Transaction) -> None:
    """Stops counting on what this node's backup says of its hubs and its readers, and asks about its mail."""
    tx.execute(store.DELETE_ALL_RELAYED)
    cancelling.note_restored(tx, LOCAL)
    ask_again(tx)


def node_restored(tx: Transaction, node: str, *, was_hub: bool) -> None:
    """Sends whatever is still open again to a peer that has a new epoch."""
    cancelling.note_restored(tx, node)
    tx.execute(store.DELETE_RELAYED_FOR, node)
    tx.execute(store.DELETE_PROGRESS_AT, node)
    for delivery in queries.unacked_for(tx, node):
        change(tx, delivery, Delivery.destination_lost)
        if delivery.needs_sending:
            outbox.queue(tx, node, outbox.MESSAGE, delivery.id)
    _tell_handlers(tx, node, "restored")
    ask_again(tx, node)
    if was_hub:
        hub_emptied(tx, node)


def hub_emptied(tx: Transaction, hub: str) -> None:
    """Stops counting on a hub's copies of this node's mail, and on the receipts that it held for this node."""
    tx.execute(store.DELETE_RELAYED_AT_HUB, hub)
    tx.execute(store.DELETE_PROGRESS_AT, hub)
    for delivery in queries.relayed_without_hub(tx):
        change(tx, delivery, Delivery.hub_lost)
    ask_again(tx)


def node_gone(tx: Transaction, node: str) -> None:
    """Ends all that was on its way to a node that is no longer a peer: it was revoked or left, or this node did."""
    for delivery in queries.unacked_for(tx, node):
        change(tx, delivery, Delivery.destination_gone)
    _tell_handlers(tx, node, "gone")
    tx.execute(store.DELETE_OUTBOX_FOR, node)
    tx.execute(store.DELETE_HELD_OF, node)
    if tx.value(store.IS_HUB, node):
        hub_emptied(tx, node)
