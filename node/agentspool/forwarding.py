"""Mail for agents that were registered with a relay's URL: what is to be done next, and what the answers mean.

Such a delivery has that URL as its `node`, and waits in the outbox like any remote one. The relay sends no receipts,
so it is asked. It may be an agentspool, which knows neither `expired` nor `retry`.
"""

from dataclasses import dataclass

from agent_comm.crypto.encoding import Json
from agent_comm.node.agents import secrets
from agent_comm.node.agents.directory import Directory, is_url
from agent_comm.node.agentspool import store
from agent_comm.node.mail import message_v2, messages, outbox, queries
from agent_comm.node.mail.delivery import IN_TRANSIT, Delivery, Receipt
from agent_comm.node.mail.store import change, expire_due
from agent_comm.node.spool.database import Snapshot, Spool, Transaction

_BATCH = 50
_FIRST_ASK_SECONDS = 1.0
# The TTL travels in whole hours, so the relay may offer a message for this much longer than we asked.
_ROUNDING_SECONDS = 3600.0


@dataclass(frozen=True, slots=True)
class Stream:
    """One sender's mail to one relay. It keeps its order, and a sender whose secret is refused holds up no other."""

    url: str
    sender: str


@dataclass(frozen=True, slots=True)
class Job:
    """A message to hand over or, without a document, to ask about."""

    row: int | None
    delivery: Delivery
    ids: list[str]
    """The ids that the relay may know it by: its own, and one for each retry, as a failed copy stays failed there."""
    document: Json | None


def streams(spool: Spool) -> list[Stream]:
    with spool.read() as db:
        return [Stream(*row) for row in db.rows(store.STREAMS)]


def credentials(spool: Spool, stream: Stream) -> tuple[str, list[bytes]]:
    """The sender's name as the relay knows it, and its secrets: the relay may not have the newest yet."""
    with spool.read() as db:
        keys = [secret.key for secret in secrets.valid(db, stream.sender)]
        return Directory(db).canonical_display_name(stream.sender), keys


def jobs(spool: Spool, stream: Stream) -> list[Job]:
    """A stream's next jobs: mail to hand over before status requests, and each in its order."""
    expire_due(spool)
    with spool.read() as db:
        rows = db.rows(store.STREAM_ROWS, stream.url, stream.sender, outbox.MESSAGE, _BATCH)
        return [_job(db, seq, queries.delivery(db, id)) for seq, id in rows]


def open_jobs(spool: Spool, id: str) -> list[tuple[Stream, Job]]:
    """A job for each of a message's deliveries to a relay that is not acknowledged yet."""
    with spool.read() as db:
        found = [d for d in queries.deliveries(db, id) if is_url(d.node) and d.status != "acked"]
        return [(Stream(d.node, d.sender), _job(db, None, d)) for d in found]


def _job(db: Snapshot, row: int | None, d: Delivery) -> Job:
    directory, header = Directory(db), queries.header_by_seq(db, d.message)
    # A relay takes one recipient for each id.
    id = f"{header['id']}.{d.id}" if messages.is_group(header["address"]) else header["id"]
    ids = [id, *(f"{id}.r{generation}" for generation in range(1, d.generation + 1))]
    if d.status not in IN_TRANSIT:
        return Job(row, d, ids, None)
    document = message_v2.write(queries.load(directory, d), round((d.expires_at - db.now) / 3600, 6))
    names = {"from": directory.canonical_display_name(d.sender), "to": directory.canonical_display_name(d.agent)}
    return Job(row, d, ids, document | names)


def _current(tx: Transaction, job: Job) -> Delivery | None:
    """The job's delivery as it stands now, or None if a retry has overtaken the job."""
    d = job.delivery
    current = queries.deliveries(tx, queries.header_by_seq(tx, d.message)["id"])
    return next((c for c in current if (c.id, c.node, c.generation) == (d.id, d.node, d.generation)), None)


def record(spool: Spool, job: Job, state: Json | None) -> None:
    """Stores a job's result. `state` is the delivery as the relay reports it, or None if it has no such message."""
    with spool.write() as tx:
        tx.execute(store.DELETE_OUTBOX_ROW, job.row, outbox.ASK)
        if (delivery := _current(tx, job)) is None:
            return
        if state is not None:
            receipt = _receipt(delivery, state, tx.now)
            said = (receipt.status, receipt.attempt, receipt.error)
            if said != (delivery.status, delivery.attempt, delivery.last_error):
                change(tx, delivery, lambda d: d.receive(receipt))
        elif delivery.status == job.delivery.status == "queued":
            change(tx, delivery, Delivery.destination_lost)
        if delivery.status == "queued":
            pause = max(_FIRST_ASK_SECONDS, (tx.now - delivery.created_at) / 4)
            tx.execute(store.ASK_NO_LATER_THAN, tx.now + pause, delivery.id)


def _receipt(d: Delivery, state: Json, now: float) -> Receipt:
    status = state["status"]
    if status == "cancelled":
        return Receipt("failed", d.generation, d.revision + 1, 0, d.max_attempts, "The relay's owner cancelled it.")
    if status not in ("acked", "failed", "expired"):
        status = "expired" if status == "queued" and now > d.expires_at + _ROUNDING_SECONDS else "queued"
    attempt, limit = state.get("attempt", d.attempt), state.get("max_attempts", d.max_attempts)
    return Receipt(status, d.generation, d.revision + 1, attempt, limit, state.get("last_error"))


def postpone(spool: Spool, stream: Stream, why: str) -> None:
    """Notes in each waiting delivery of a stream why it has not left, for `status` to show."""
    with spool.read() as db:
        news = db.row(store.STREAM_LACKS_ERROR, why, stream.url, stream.sender)
    if news:
        with spool.write() as tx:
            tx.execute(store.SET_STREAM_ERROR, why, stream.url, stream.sender)
