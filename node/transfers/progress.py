"""What an origin knows of how far its transfers have come, and the reports by which a destination tells it.

Nodes that call each other say what they have in every call. Only a destination that is out of the origin's reach sends
reports, which travel as events through a hub or NATS.
"""

from dataclasses import dataclass

import msgspec

from agent_comm.crypto.encoding import Json
from agent_comm.crypto.schema import LongText, convert
from agent_comm.node.agents.directory import BROKER, Directory
from agent_comm.node.federation import confirms
from agent_comm.node.federation.store import ADMITTED_PEER
from agent_comm.node.federation.wire import MAX_ERROR_CHARACTERS, TransferId
from agent_comm.node.mail.queries import TRANSFER_PROGRESS
from agent_comm.node.mail.transfers import all_segments
from agent_comm.node.mesh import events
from agent_comm.node.settings import DAY
from agent_comm.node.spool import doorbell
from agent_comm.node.spool.database import Transaction
from agent_comm.node.transfers import ranges, store
from agent_comm.node.transfers.reporting import Report
from agent_comm.node.transfers.wire import Key, WireRanges

REPORT = "transfer_report"


@dataclass(frozen=True, slots=True)
class Held:
    """What a holder has of a transfer, why it gets no more, and its epoch when it said so."""

    segments: int = 0
    error: str | None = None
    epoch: str | None = None


class _Report(msgspec.Struct):
    id: TransferId
    have: WireRanges = []
    missing: WireRanges = []
    error: LongText | None = None


def write(tx: Transaction, message: int, destination: str, holder: str, held: Held) -> None:
    """Stores what a holder has said, unless it has been restored or revoked since."""
    if holder != BROKER and ((peer := tx.row(ADMITTED_PEER, holder)) is None or peer["epoch"] != held.epoch):
        return
    tx.execute(store.SET_PROGRESS, message, destination, holder, ranges.to_bytes(held.segments), held.error)
    confirms.update_relayed(tx, message, destination)


def report(tx: Transaction, key: Key, due: Report) -> None:
    """Queues a report in place of any earlier one."""
    stream = f"transfer {key.id}"
    tx.execute(store.DROP_EARLIER_REPORT, key.origin, stream)
    data = _Report(key.id, ranges.to_wire(due.have), ranges.to_wire(due.missing), due.error)
    events.post(tx, key.origin, REPORT, msgspec.to_builtins(data), stream=stream, seconds=DAY)


def said_by(name: str, error: str) -> str:
    """Another node's error, as this node's user reads it."""
    return f"{name} says: {error[:MAX_ERROR_CHARACTERS]}"


def _apply_report(tx: Transaction, node: str, id: str, data: Json) -> None:
    given = convert(data, _Report)
    if (transfer := tx.row(store.OUTGOING, node, given.id)) is None:
        return
    message, whole = transfer["message"], all_segments(transfer["size"])
    have, missing = ranges.from_wire(given.have, whole), ranges.from_wire(given.missing, whole)
    for holder, segments, error in tx.rows(TRANSFER_PROGRESS, message, node):
        left = ranges.to_bytes(ranges.from_bytes(segments) & ~missing)
        tx.execute(store.SET_PROGRESS, message, node, holder, left, error)
    error = given.error and said_by(Directory(tx).node_name(node), given.error)
    tx.execute(store.SET_PROGRESS, message, node, node, ranges.to_bytes(have), error)
    confirms.update_relayed(tx, message, node)
    tx.ring(doorbell.TRANSFERS)


HANDLERS = {REPORT: events.Handler(_apply_report)}
