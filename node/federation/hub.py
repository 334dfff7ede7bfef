"""Envelopes and transfers that this node holds for others. It can check who sent them, and cannot open them."""

from agent_comm.crypto.envelopes import Envelope
from agent_comm.crypto.errors import Refused
from agent_comm.node import uptime
from agent_comm.node.federation import store
from agent_comm.node.federation.wire import RawEnvelope
from agent_comm.node.settings import DAY
from agent_comm.node.spool import doorbell
from agent_comm.node.spool.database import Snapshot, Transaction

# What a row costs besides its envelope, so that the quota also bounds a flood of tiny ones. A transfer has a file too.
_ROW_BYTES = 256
_TRANSFER_BYTES = 4096
# One destination may fill this share of what the others leave of an origin's quota, so that some is always left.
_DESTINATION_SHARE = 0.75
# Transfers may fill this share of that, so that they never keep out small mail.
_TRANSFER_SHARE = 0.95
# From one origin to one destination, at a hub or at that destination
MAX_TRANSFERS = 4096


def hold(tx: Transaction, id: str, envelope: Envelope, raw: RawEnvelope) -> None:
    """Stores an envelope until its destination collects it."""
    _check_destination(tx, envelope.destination)
    if tx.row(store.IS_HELD, id):
        return
    size = len(raw.data) + _ROW_BYTES
    _check_quota(tx, envelope.origin, envelope.destination, size, 1)
    described = id, envelope.origin, envelope.destination, size, tx.now
    tx.execute(store.HOLD, *described, raw.data, raw.priority, uptime.stamp(tx.uptime))
    tx.ring(doorbell.RELAY)


def check_transfer(db: Snapshot, origin: str, destination: str, size: int) -> None:
    """Raises unless there is room for all of a transfer. Parts of many could fill the quota, and none be finished."""
    _check_destination(db, destination)
    if db.value(store.COUNT_INCOMING, origin, destination) >= MAX_TRANSFERS:
        raise Refused(f"The hub holds {MAX_TRANSFERS:,} long messages for that node already.", code="over_quota")
    _check_quota(db, origin, destination, size + _TRANSFER_BYTES, _TRANSFER_SHARE)


def hold_transfer(tx: Transaction, origin: str, id: str, destination: str, size: int, priority: int) -> None:
    """Makes or keeps room for a transfer, until its origin releases it or has long stopped asking about it."""
    drop_at = tx.now + tx.settings.limits.remote_ttl_days * DAY
    if held := tx.row(store.INCOMING, origin, id, destination):
        tx.execute(store.KEEP_INCOMING_UNTIL, drop_at, held["seq"])
    else:
        check_transfer(tx, origin, destination, size)
        tx.execute(store.ADD_INCOMING, origin, id, destination, size, priority, None, drop_at)


def _check_destination(db: Snapshot, destination: str) -> None:
    if not db.meta("hub"):
        raise Refused("This node is not a hub, and the envelope is for another.", code="not_a_hub")
    if not db.row(store.ADMITTED_PEER, destination):
        raise Refused("The hub does not know the envelope's destination.", code="unknown_destination")


def _check_quota(db: Snapshot, origin: str, destination: str, size: int, share: float) -> None:
    limit = db.settings.limits.origin_bytes
    for_all, for_destination = db.rows(store.HELD_BYTES, origin, destination, _TRANSFER_BYTES)[0]
    if for_destination + size > (limit - for_all + for_destination) * _DESTINATION_SHARE * share:
        raise Refused(
            f"The hub holds at most {limit:,} bytes for one origin, and three quarters of that for one destination "
            "(limits.origin_bytes in its config.toml). The mail waits with its sender.",
            code="over_quota",
        )
