"""The Bitcoin pulse in one shape, whether it comes from a file, from bitcoind or from a mempool.space server."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Any

from agent_comm.crypto.encoding import Json
from agent_comm.node.agent_state import parsing

TIERS = ("fastest", "halfHour", "hour", "economy", "minimum")


def build(height: object, hash: object, fees: object, count: object) -> Json:
    """`fees` has the tiers in sat/vB, under their names here or at mempool.space. Raises ValueError without a tip."""
    block = parsing.number(height)
    digest = None if hash is None else str(hash).strip().lower()
    if not isinstance(block, int) or block < 0:
        raise ValueError("it gives no block height")
    if digest is not None and not re.fullmatch(r"[0-9a-f]{64}", digest):
        raise ValueError("its block hash is not 64 hex digits")
    rates = members(fees)
    return {
        "tip": {"height": block, "hash": digest},
        "fees_sat_vb": {tier: _rate(rates.get(tier, rates.get(f"{tier}Fee"))) for tier in TIERS},
        "mempool_tx_count": parsing.number(count),
    }


def from_file(document: object) -> Json:
    saved = members(document)
    tip = members(saved.get("tip"))
    return build(tip.get("height"), tip.get("hash"), saved.get("fees_sat_vb"), saved.get("mempool_tx_count"))


def members(value: object) -> Mapping[str, Any]:
    return value if isinstance(value, dict) else {}


def _rate(value: object) -> float | None:
    """Rates below 1 sat/vB are real, so none is rounded to a whole number."""
    rate = parsing.number(value)
    return None if rate is None or rate < 0 else parsing.number(round(rate, 3))


_STEP = 1000
_SCALES = {"k": 1000, "m": 1_000_000}

_BALANCE = re.compile(
    r"""
    (?P<other> \b(?:previous|prev|prior|old|opening|starting|initial|target|goal|min|minimum|re|im)[\s_-] )?
    (?<![^\W_]) balance
    (?: [\s:=~≈"'–—→>] | -(?!\d) | \b(?:is|now|of|at|to|about|stands)\b ){0,12}
    (?: \d[\d,.]{0,20} \s? (?:sats?\s?)? (?:->|→|=>) \s? )?
    (?P<sign> [-−] )?
    (?: (?P<scaled> \d{1,6} (?:[.,]\d{1,3})? ) \s? (?P<scale> k | m(?=\s) )  # "msats" are thousandths
      | (?P<whole> [1-9]\d{0,2} (?P<mark>[,.'’_\s]) (?:\d{2,3}(?P=mark)){0,4} \d{3} | \d{1,15} ) (?:[.,]\d{1,3})?
    )
    \s{0,4} sat(?:oshi)?s? (?![^\W_])
    """,
    re.IGNORECASE | re.VERBOSE,
)


def micro_goal(descriptions: Iterable[str]) -> Json | None:
    """`descriptions` are newest first. Within one, the last balance is the newest."""
    for description in descriptions:
        plain = re.sub(r"[*`]", "", unicodedata.normalize("NFKC", description))
        if found := [match for match in _BALANCE.finditer(plain) if not match["other"]]:
            if found[-1]["sign"]:
                return None
            current = _sats(found[-1])
            target = (current // _STEP + 1) * _STEP
            return {"target": target, "current": current, "pct": (200 * current + target) // (2 * target)}
    return None


def _sats(match: re.Match[str]) -> int:
    if match["whole"]:
        return int(re.sub(r"\D", "", match["whole"]))
    return int(Decimal(match["scaled"].replace(",", ".")) * _SCALES[match["scale"].casefold()])
