"""How much of everything a spool holds. It reads every delivery, so call it from a thread."""

from dataclasses import dataclass

from agent_comm.node.mail import outbox
from agent_comm.node.mail.delivery import STATUSES
from agent_comm.node.monitor import file_usage, store
from agent_comm.node.pools import report
from agent_comm.node.spool.database import Spool

MAX_INBOXES = 20
# The label for all further inboxes. No agent can have this name.
OTHERS = "(others)"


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
    usage: file_usage.FileUsage
    transfers: dict[str, float]
    transfers_held_up: dict[str, float]
    tasks: dict[tuple[str, str], float]
    """By pool and state."""


def read(spool: Spool) -> Gauges:
    with spool.read() as db:
        *counts, in_inbox, in_outbox = db.rows(store.DELIVERY_TOTALS)[0]
        inboxes = [(agent, count) for agent, count in db.rows(store.INBOXES)]
        items, messages = db.rows(store.OUTBOX_TOTALS, outbox.MESSAGE)[0]
        held, held_bytes, free_bytes = map(db.value, (store.HELD_COUNT, store.HELD_BYTES, store.FREE_BYTES))
        usage, ways = file_usage.read(db), db.rows(store.TRANSFER_TOTALS)
        tasks = {(pool, s): float(tally[s]) for pool, tally in report.tallies(db).items() for s in report.STATES}
    transfers, held_up = ({row[0]: row[column] for row in ways} for column in (1, 2))
    deliveries = dict(zip(STATUSES, counts, strict=True))
    deepest = dict(inboxes[:MAX_INBOXES]) | {OTHERS: sum(count for _, count in inboxes[MAX_INBOXES:])}
    outgoing = {"message": messages, "other": items - messages}
    oldest = {"inbox": in_inbox, "outbox": in_outbox}
    ages = {place: 0 if since is None else max(db.now - since, 0) for place, since in oldest.items()}
    sizes = held, held_bytes, free_bytes
    return Gauges(db.now, deliveries, deepest, outgoing, ages, *sizes, usage, transfers, held_up, tasks)
