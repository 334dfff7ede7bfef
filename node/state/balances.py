"""The micro-goal, from the balance that an agent notes in its activity log."""

import re
import unicodedata
from collections.abc import Iterable
from decimal import Decimal

from agent_comm.crypto.encoding import Json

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
