"""Making the items that travel in envelopes from the rows of the outbox."""

import contextlib
import json
from collections.abc import Iterator
from itertools import groupby

import msgspec

from agent_comm.crypto.encoding import Json
from agent_comm.node import release
from agent_comm.node.agents import access
from agent_comm.node.agents.directory import LOCAL, AgentRef, Directory
from agent_comm.node.federation import store
from agent_comm.node.federation.items import (
    CANCEL,
    AskItem,
    Assignment,
    CancelItem,
    EventItem,
    Item,
    MessageItem,
    ReceiptItem,
    TransferItem,
    TransferRef,
    WireContent,
)
from agent_comm.node.mail import delays, groups, messages, outbox, pooling, queries
from agent_comm.node.mail.delivery import reported
from agent_comm.node.mesh import events
from agent_comm.node.spool.cache import cached
from agent_comm.node.spool.database import Row, Snapshot

# The ids in one receipt are about this long in all, so that it fits the smallest batch.
_RUN_CHARACTERS = 4096


def names_transfer(row: Row, by_transfer: bool) -> bool:
    """Whether an outbox row's item names its transfer. Files have no other way, even if the node will refuse them."""
    return row["transfer"] is not None and (by_transfer or bool(row["has_files"]))


def build(
    db: Snapshot, rows: list[Row], epoch: str, *, by_transfer: bool = False, in_runs: bool = False
) -> Iterator[tuple[list[Row], Item | Json | None]]:
    """Outbox rows with their item, or None if they have nothing to send. Bodies are read only as far as asked for.

    An item has one row, unless receipts may go `in_runs`.
    """

    def shape(row: Row) -> tuple[str | None, bool]:
        return row["delivery"] and row["kind"], names_transfer(row, by_transfer)

    for (kind, is_named), grouped in groupby(rows, shape):
        run = list(grouped)
        if kind is None:
            yield from (([row], None if _has_expired(db, row) else _stored_item(db, row, epoch)) for row in run)
            continue
        query = store.MESSAGE_COLUMNS if kind == outbox.MESSAGE else store.RECEIPT_COLUMNS
        query = store.MESSAGE_COLUMNS_WITHOUT_TEXTS if is_named else query
        with contextlib.closing(db.cursor(query, (str([row["delivery"] for row in run]),))) as cursor:
            pairs = zip(run, cursor, strict=True)
            if kind == outbox.RECEIPT:
                yield from _receipts(db, pairs, epoch, in_runs)
            else:
                yield from (([row], _about_own_mail(db, row, found, is_named)) for row, found in pairs)


def _about_own_mail(db: Snapshot, row: Row, found: Row, is_named: bool) -> Item | None:
    """The ask, cancel or message that an outbox row stands for. `found` has its delivery's columns."""
    if _has_expired(db, row) or outbox.is_from_previous_identity(db, found[0]):
        return None
    if row["kind"] == outbox.ASK:
        return AskItem(outbox.ASK, found["id"], found["agent"])
    if found["cancel"]:
        is_done = found["pool"] is not None and db.row(store.IS_FINISHED_TASK, found["seq"]) is not None
        return CancelItem(CANCEL, found["id"], found["agent"], found["generation"], is_done)
    item = _message(db, found, row["node"])
    return _with_transfer(db, item, row["transfer"]) if item and is_named else item


def _receipts(
    db: Snapshot, pairs: Iterator[tuple[Row, Row]], epoch: str, in_runs: bool
) -> Iterator[tuple[list[Row], Item | None]]:
    """Makes one receipt of neighbours that differ only in their message, if they may go `in_runs`.

    They go under a new identity too, since their sender may have sent the message on to that.
    """
    item, rows, room = None, list[Row](), 0
    shared: object = None
    for row, found in pairs:
        # An ack counts whatever its revision, so acks that were made one by one can share a receipt too.
        before, shared = shared, (found[2:5], found[3] == "acked" or found[5], found[6:], _has_expired(db, row))
        room -= len(found[1])
        if item and shared == before and room >= 0:
            item.also.append(found[1])
            rows.append(row)
            continue
        if rows:
            yield rows, item
        item, rows = None if _has_expired(db, row) else _receipt(db, found, row["node"], epoch), [row]
        room = _RUN_CHARACTERS if in_runs and item and not item.aliases else 0
    yield rows, item


def _has_expired(db: Snapshot, row: Row) -> bool:
    return row["drop_at"] is not None and row["drop_at"] <= db.now


def _seconds_until(db: Snapshot, time: float) -> float:
    return round(max(time - db.now, 0), 3)


def _stored_item(db: Snapshot, row: Row, epoch: str) -> EventItem | Json:
    """The item of a row that holds its own content: an event, or a receipt that belongs to no delivery."""
    data = json.loads(row["content"])
    if row["item_id"] is None:
        return {"kind": outbox.RECEIPT, "epoch": epoch, **data}
    item = EventItem(row["kind"], row["item_id"], data)
    if (since := data.pop(events.SINCE, None)) is not None:
        item.age = round(max(db.now - since, 0), 3)
    if row["drop_at"] is not None:
        item.ttl = _seconds_until(db, row["drop_at"])
    if row["stream"]:
        # Only an event that still awaits its receipt is named, so a destination never waits for one that will not come.
        item.after = db.value(store.PREVIOUS_EVENT, row["node"], row["stream"], row["seq"])
    return item


def _receipt(db: Snapshot, row: Row, node: str, epoch: str) -> ReceiptItem:
    _, id, agent, status, generation, revision, attempt, max_attempts, error, holder, cancel, available_at = row
    return ReceiptItem(
        outbox.RECEIPT,
        id,
        to=agent,
        epoch=epoch,
        status=reported(status),
        generation=generation,
        revision=revision,
        attempt=attempt,
        max_attempts=max_attempts,
        error=error,
        aliases=_aliases(db, agent, node),
        holder=holder and (holder + db.meta("node") if holder.endswith("@") else holder),
        cancel=cancel,
        delay=available_at and (_seconds_until(db, available_at) or None),
    )


@cached
def _aliases(db: Snapshot, agent: str, node: str) -> list[str]:
    """An agent's other names, any of which the sender may have used. One that is hidden by now keeps them to itself."""
    if access.is_hidden(db, AgentRef(LOCAL, agent), node):
        return []
    return [alias for (alias,) in db.rows(store.LOCAL_ALIASES, agent)]


@cached
def _counts_hops(db: Snapshot, node: str) -> bool:
    return (peer := Directory(db).peers.get(node)) is not None and peer.supports(release.HOPS)


def _message(db: Snapshot, row: Row, node: str) -> MessageItem | None:
    """A delivery's message item, or None once retention has removed its text."""
    seq, id, agent, status, generation, created_at, expires_at, position, sender, address, priority = row[:11]
    timestamp, conversation, ttl_hours, reply_to, depth, subject, choices, from_person = row[11:19]
    _, not_before, stamp, pool, attempt, author, payload_type, body, payload_data, metadata = row[19:]
    if body is None:
        return None
    content = WireContent(
        sender=sender,
        priority="" if priority == outbox.NORMAL_PRIORITY else messages.PRIORITIES[priority],
        timestamp=timestamp,
        conversation_id=None if conversation == id else conversation,
        # An older node's bridges would take a stream of such mail for replies to replies, and halt it.
        depth=depth if depth and (reply_to or _counts_hops(db, node)) else None,
        ttl_hours=ttl_hours,
        body=body,
        reply_to=reply_to,
        subject=subject,
        payload_type=payload_type,
        payload_data=payload_data and json.loads(payload_data),
        metadata=metadata and json.loads(metadata),
        choices=choices and json.loads(choices),
        from_person=bool(from_person),
    )
    if messages.is_group(address):
        post = {} if address == "*" else groups.addressing().mark(db, seq, created_at)
        content.group, content.space = post.get("group", address), post.get("space")
    ttl = 0 if status == "unconfirmed" else _seconds_until(db, expires_at)
    item = MessageItem(outbox.MESSAGE, id, agent, generation, position=position, ttl=ttl, content=content)
    if not_before and (delay := delays.seconds_until(db, not_before, stamp)):
        # The TTL on the wire starts when the delay ends.
        item.delay, item.ttl = delay, max(round(expires_at - not_before, 3), 0)
    if pool is not None:
        item.assignment = Assignment(pooling.pool_name(address), author or db.meta("node"), attempt)
    return item


def _with_transfer(db: Snapshot, item: MessageItem, message: int) -> TransferItem:
    # Without a body, a node that knows no transfers refuses the message rather than store it empty.
    item.content = {name: value for name, value in msgspec.to_builtins(item.content).items() if name != "body"}
    return TransferItem(**msgspec.structs.asdict(item), transfer=TransferRef(*db.rows(queries.TRANSFER, message)[0]))
