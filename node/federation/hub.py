"""Envelopes that this node holds for others. It can check who signed them, and cannot open them."""

from agent_comm.crypto.envelopes import Envelope
from agent_comm.crypto.errors import Refused
from agent_comm.node.federation import store
from agent_comm.node.spool import doorbell
from agent_comm.node.spool.database import Transaction

# What a row costs besides its envelope, so that the quota also bounds a flood of tiny ones.
_ROW_BYTES = 256


def hold(tx: Transaction, id: str, envelope: Envelope, data: bytes) -> None:
    """Stores an envelope until its destination collects it."""
    if not tx.meta("hub"):
        raise Refused("This node is not a hub, and the envelope is for another.", code="not_a_hub")
    if not tx.row(store.ADMITTED_PEER, envelope.destination):
        raise Refused("The hub does not know the envelope's destination.", code="unknown_destination")
    if tx.row(store.IS_HELD, id):
        return
    size, limit = len(data) + _ROW_BYTES, tx.settings.limits.origin_bytes
    if tx.value(store.HELD_BYTES, envelope.origin) + size > limit:
        raise Refused(
            f"The hub holds at most {limit:,} bytes for one origin (limits.origin_bytes in its config.toml). The mail "
            "waits with its sender.",
            code="over_quota",
        )
    tx.execute(store.HOLD, id, envelope.origin, envelope.destination, size, tx.now, data)
    tx.ring(doorbell.RELAY)
