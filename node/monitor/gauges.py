"""How much of everything a spool holds. It reads every delivery, so call it from a thread."""

from dataclasses import dataclass

from agent_comm.node.mail import outbox
from agent_comm.node.mail.delivery import STATUSES
from agent_comm.node.spool.database import Snapshot, Spool

MAX_INBOXES = 20
# No agent can have this name.
OTHERS = "(others)"

_DELIVERIES = f"""SELECT {", ".join(f"total(status = '{status}')" for status in STATUSES)},
    min(CASE WHEN status = 'queued' AND node = '' THEN created_at END),
    min(CASE WHEN status IN ('outbound', 'relayed') THEN created_at END) FROM deliveries"""
_INBOXES = "SELECT agent, count(*) FROM deliveries WHERE node = '' AND status = 'queued' GROUP BY agent ORDER BY 2 DESC"


@dataclass(frozen=True)
class Gauges:
    at: float
    deliveries: dict[str, float]
    inboxes: dict[str, float]
    outbox: dict[str, float]
    oldest_seconds: dict[str, float]
    held_envelopes: float
    held_bytes: float
    free_bytes: float


def read(spool: Spool) -> Gauges:
    with spool.read() as db:
        return _read(db)


def _read(db: Snapshot) -> Gauges:
    *counts, in_inbox, in_outbox = db.rows(_DELIVERIES)[0]
    inboxes = [(agent, count) for agent, count in db.rows(_INBOXES)]
    items, messages = db.rows("SELECT count(*), total(kind = ?) FROM outbox", outbox.MESSAGE)[0]
    held, held_bytes = db.rows("SELECT count(*), total(size) FROM held")[0]
    return Gauges(
        at=db.now,
        deliveries=dict(zip(STATUSES, counts, strict=True)),
        inboxes=dict(inboxes[:MAX_INBOXES]) | {OTHERS: sum(count for _, count in inboxes[MAX_INBOXES:])},
        outbox={"message": messages, "other": items - messages},
        oldest_seconds={
            place: 0 if since is None else max(db.now - since, 0)
            for place, since in (("inbox", in_inbox), ("outbox", in_outbox))
        },
        held_envelopes=held,
        held_bytes=held_bytes,
        free_bytes=db.value("PRAGMA freelist_count") * db.value("PRAGMA page_size"),
    )
