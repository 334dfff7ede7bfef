"""Mail for agents that were registered with a relay's URL: what is to be done next, and what the answers mean.

Such a delivery has that URL as its `node`, and waits in the outbox like any remote one. The relay sends no receipts,
so it is asked. It may be an agentspool, which knows neither `expired` nor `retry`.
"""

from dataclasses import dataclass

from agent_comm.crypto.encoding import Json
from agent_comm.node.agents import secrets
from agent_comm.node.agents.directory import Directory, is_url
from agent_comm.node.mail import message_v2, messages, outbox, store
from agent_comm.node.mail.delivery import IN_TRANSIT, Delivery, Receipt
from agent_comm.node.spool.database import Snapshot, Spool, Transaction

_BATCH = 50
_FIRST_ASK_SECONDS = 1.0
# The TTL travels in whole hours, so the relay may offer a message for this much longer than we asked.
_ROUNDING_SECONDS = 3600.0
_ROWS = """FROM outbox o JOIN deliveries d ON d.id = o.delivery JOIN messages m ON m.seq = d.message
    WHERE o.node > 'http:' AND o.node < 'httpt' AND o.node LIKE '%://%'"""


@dataclass(frozen=True, slots=True)
class Lane:
    """One sender's mail to one relay. It keeps its order, and a sender whose secret is refused holds up no other."""

    url: str
    sender: str


@dataclass(frozen=True, slots=True)
class Errand:
    """A message to hand over or, without a document, to ask about."""

    row: int | None
    delivery: Delivery
    ids: list[str]
    """What the relay may know it as: its own id, then one more for each retry, as a failed copy stays failed there."""
    document: Json | None


def lanes(spool: Spool) -> list[Lane]:
    with spool.read() as db:
        return [Lane(*row) for row in db.rows(f"SELECT DISTINCT o.node, m.sender {_ROWS}")]


def credentials(spool: Spool, lane: Lane) -> tuple[str, list[bytes]]:
    """The sender's name as the relay knows it, and its secrets: the relay may not have the newest yet."""
    with spool.read() as db:
        return Directory(db).first_name(lane.sender), [secret.key for secret in secrets.valid(db, lane.sender)]


def errands(spool: Spool, lane: Lane) -> list[Errand]:
    """Mail before questions, and each in its order."""
    store.expire_due(spool)
    with spool.read() as db:
        rows = db.rows(
            f"SELECT o.seq, d.id {_ROWS} AND o.node = ? AND m.sender = ? ORDER BY o.kind != ?, o.seq LIMIT ?",
            *(lane.url, lane.sender, outbox.MESSAGE, _BATCH),
        )
        return [_errand(db, seq, store.find(db, "d.id = ?", id)[0]) for seq, id in rows]


def open_errands(spool: Spool, id: str) -> list[tuple[Lane, Errand]]:
    """For each of one message's deliveries to a relay that has not ended well."""
    with spool.read() as db:
        found = [d for d in store.find(db, "m.id = ? AND d.status != 'acked'", id) if is_url(d.node)]
        sender = found and db.value("SELECT sender FROM messages WHERE id = ?", id)
        return [(Lane(d.node, str(sender)), _errand(db, None, d)) for d in found]


def _errand(db: Snapshot, row: int | None, d: Delivery) -> Errand:
    directory = Directory(db)
    id, sender, address = db.rows("SELECT id, sender, address FROM messages WHERE seq = ?", d.message)[0]
    # A relay takes one recipient for each id.
    id = f"{id}.{d.id}" if messages.is_group(address) else id
    ids = [id, *(f"{id}.r{generation}" for generation in range(1, d.generation + 1))]
    if d.status not in IN_TRANSIT:
        return Errand(row, d, ids, None)
    document = message_v2.write(store.load(directory, d), round((d.expires_at - db.now) / 3600, 6))
    names = {"from": directory.first_name(sender), "to": directory.first_name(d.agent)}
    return Errand(row, d, ids, document | names)


def _current(tx: Transaction, errand: Errand) -> Delivery | None:
    """None if a retry or the like has overtaken the errand."""
    d = errand.delivery
    found = store.find(tx, "d.id = ? AND d.node = ? AND d.generation = ?", d.id, d.node, d.generation)
    return found[0] if found else None


def record(spool: Spool, errand: Errand, state: Json | None) -> None:
    """`state` is the relay's word on the delivery, or None if it knows no such message."""
    with spool.write() as tx:
        tx.execute("DELETE FROM outbox WHERE seq = ? AND kind = ?", errand.row, outbox.ASK)
        if (delivery := _current(tx, errand)) is None:
            return
        if state is not None:
            receipt = _receipt(delivery, state, tx.now)
            said = (receipt.status, receipt.attempt, receipt.error)
            if said != (delivery.status, delivery.attempt, delivery.last_error):
                store.change(tx, delivery, lambda d: d.receive(receipt))
        elif delivery.status == errand.delivery.status == "queued":
            store.change(tx, delivery, _lost)
        if delivery.status == "queued":
            pause = max(_FIRST_ASK_SECONDS, (tx.now - delivery.created_at) / 4)
            tx.execute("UPDATE deliveries SET ask_at = min(ask_at, ?) WHERE id = ?", tx.now + pause, delivery.id)


def _lost(delivery: Delivery) -> bool:
    """It goes again or, if its TTL is over, becomes unconfirmed."""
    delivery.destination_lost()
    return True


def _receipt(d: Delivery, state: Json, now: float) -> Receipt:
    status = state["status"]
    if status not in ("acked", "failed", "expired"):
        status = "expired" if status == "queued" and now > d.expires_at + _ROUNDING_SECONDS else "queued"
    attempt, most = state.get("attempt", d.attempt), state.get("max_attempts", d.max_attempts)
    return Receipt(status, d.generation, d.revision + 1, attempt, most, state.get("last_error"))


def postpone(spool: Spool, lane: Lane, why: str) -> None:
    """Tells whoever asks for the status why the lane's mail is still here."""
    where = f"""id IN (SELECT d.id {_ROWS} AND o.node = ?2 AND m.sender = ?3)
        AND status = 'outbound' AND last_error IS NOT ?1"""
    with spool.read() as db:
        news = db.row(f"SELECT 1 FROM deliveries WHERE {where} LIMIT 1", why, lane.url, lane.sender)
    if news:
        with spool.write() as tx:
            tx.execute(f"UPDATE deliveries SET last_error = ?1 WHERE {where}", why, lane.url, lane.sender)
