"""The Bitcoin pulse in one shape, whether it comes from a file, from bitcoind or from a mempool.space server."""

import re

from agent_comm.crypto.encoding import Json
from agent_comm.node.agent_state import parsing

TIERS = ("fastest", "halfHour", "hour", "economy", "minimum")


def build(height: object, hash: object, fees: object, count: object) -> Json:
    """The pulse, or ValueError without a tip. `fees` has the tiers in sat/vB, named as here or at mempool.space."""
    block = parsing.number(height)
    digest = None if hash is None else str(hash).strip().lower()
    if not isinstance(block, int) or block < 0:
        raise ValueError("it gives no block height")
    if digest is not None and not re.fullmatch(r"[0-9a-f]{64}", digest):
        raise ValueError("its block hash is not 64 hex digits")
    rates = parsing.mapping(fees)
    tiers = {tier: _rate(rates.get(tier, rates.get(f"{tier}Fee"))) for tier in TIERS}
    return {"tip": {"height": block, "hash": digest}, "fees_sat_vb": tiers, "mempool_tx_count": parsing.number(count)}


def _rate(value: object) -> float | None:
    """A fee rate to three decimals, since rates below 1 sat/vB are real."""
    rate = parsing.number(value)
    return None if rate is None or rate < 0 else parsing.number(round(rate, 3))
