"""Envelopes that this node holds for others. It can check who signed them, and cannot open them."""

from agent_comm.crypto.envelopes import Envelope
from agent_comm.crypto.errors import Refused
from agent_comm.node.settings import DAY
from agent_comm.node.spool import doorbell
from agent_comm.node.spool.database import Transaction

# What a row costs besides its envelope, so that the quota also bounds a flood of tiny ones.
_ROW_BYTES = 256
_MAX_DROPPED = 64


def hold(tx: Transaction, id: str, envelope: Envelope, data: bytes) -> None:
    if not tx.meta("hub"):
        raise Refused("This node is not a hub, and the envelope is for another.", code="not_a_hub")
    if not tx.value("SELECT admitted FROM peers WHERE id = ?", envelope.destination):
        raise Refused("The hub does not know the envelope's destination.", code="unknown_destination")
    if tx.row("SELECT 1 FROM held WHERE id = ?", id):
        return
    size, limit = len(data) + _ROW_BYTES, tx.settings.limits.origin_bytes
    if tx.value("SELECT total(size) FROM held WHERE origin = ?", envelope.origin) + size > limit:
        raise Refused(
            f"The hub holds at most {limit:,} bytes for one origin (limits.origin_bytes in its config.toml). The mail "
            "waits with its sender.",
            code="over_quota",
        )
    tx.execute(
        "INSERT INTO held (id, origin, destination, size, created_at, envelope) VALUES (?, ?, ?, ?, ?, ?)",
        *(id, envelope.origin, envelope.destination, size, tx.now, data),
    )
    tx.ring(doorbell.RELAY)


def drop_old(tx: Transaction) -> bool:
    """A few at a time, since each may be large. Returns whether there may be more."""
    dropped = tx.execute(
        "DELETE FROM held WHERE seq IN (SELECT seq FROM held WHERE created_at < ? LIMIT ?)",
        *(tx.now - tx.settings.limits.remote_ttl_days * DAY, _MAX_DROPPED),
    )
    return dropped.rowcount == _MAX_DROPPED
