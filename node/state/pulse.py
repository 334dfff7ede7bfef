"""The Bitcoin pulse in one shape, whether it comes from a file, from bitcoind or from a mempool.space server."""

import re
from collections.abc import Mapping
from typing import Any

from agent_comm.crypto.encoding import Json
from agent_comm.node.state import fields

TIERS = ("fastest", "halfHour", "hour", "economy", "minimum")


def build(height: object, hash: object, fees: object, count: object) -> Json:
    """`fees` has the tiers in sat/vB, under their names here or at mempool.space. Raises ValueError without a tip."""
    block = fields.number(height)
    digest = None if hash is None else str(hash).strip().lower()
    if not isinstance(block, int) or block < 0:
        raise ValueError("it gives no block height")
    if digest is not None and not re.fullmatch(r"[0-9a-f]{64}", digest):
        raise ValueError("its block hash is not 64 hex digits")
    rates = members(fees)
    return {
        "tip": {"height": block, "hash": digest},
        "fees_sat_vb": {tier: _rate(rates.get(tier, rates.get(f"{tier}Fee"))) for tier in TIERS},
        "mempool_tx_count": fields.number(count),
    }


def from_file(document: object) -> Json:
    saved = members(document)
    tip = members(saved.get("tip"))
    return build(tip.get("height"), tip.get("hash"), saved.get("fees_sat_vb"), saved.get("mempool_tx_count"))


def members(value: object) -> Mapping[str, Any]:
    return value if isinstance(value, dict) else {}


def _rate(value: object) -> float | None:
    """Rates below 1 sat/vB are real, so none is rounded to a whole number."""
    rate = fields.number(value)
    return None if rate is None or rate < 0 else fields.number(round(rate, 3))
