"""How many changes to the mesh's records a peer may make this node store."""

import contextlib
import math
from collections import Counter
from dataclasses import dataclass
from typing import Any

from agent_comm.crypto import schema
from agent_comm.crypto.records import Record
from agent_comm.node.errors import AgentCommError
from agent_comm.node.mesh.membership import ADMISSION, MEMBER, REVOCATION
from agent_comm.node.mesh.roster import Roster

# The records of one signer in one sync are one change, and one more for each `_CHANGE_BYTES` of them.
_CHANGE_BYTES = 128 * 1024
_RECORD_BYTES = 1024


@dataclass(slots=True)
class TokenBucket:
    per_minute: float
    burst: float
    _tokens: float = math.inf
    _at: float = 0

    def take(self, cost: float, now: float) -> bool:
        """Takes the tokens unless none is left. One large cost may overdraw it, so that nothing is too large."""
        self._tokens, self._at = min(self._tokens + max(now - self._at, 0) * self.per_minute / 60, self.burst), now
        if self._tokens < 1:
            return False
        self._tokens -= cost
        return True

    def add(self, tokens: float, max_debt: float) -> None:
        """Corrects an earlier cost, in either direction."""
        self._tokens = max(self._tokens + tokens, -max_debt)


class Throttle:
    """Counts by peer and signer together. So a hub is not held back by one node, and a forgery costs only its maker."""

    def __init__(self, per_minute: int) -> None:
        self._per_minute = per_minute
        self._buckets: dict[tuple[str, str], TokenBucket] = {}
        self.held_back: set[str] = set()
        """The nodes whose records have been dropped since the caller last emptied this."""

    def admit(self, roster: Roster, peer: str, offered: list[Any], now: float) -> list[Any]:
        """The records to store. The peer offers the others again within a minute."""
        if peer not in roster.peers:
            return offered
        costs, signed = Counter[str](), []
        for wire in offered:
            with contextlib.suppress(AgentCommError):
                record = schema.convert(wire, Record)
                signer = record.signer if record.signer in roster.peers else ""
                is_member = signer and roster.membership.role(signer) == MEMBER
                # A member's revocation must never wait.
                is_free = is_member and record.kind in (ADMISSION, REVOCATION)
                signed.append((wire, None if is_free else signer))
                costs.update({} if is_free else {signer: len(record.text) + _RECORD_BYTES})
        over = {signer for signer, size in costs.items() if not self._take(peer, signer, size, now)}
        self.held_back |= {signer or peer for signer in over}
        return [wire for wire, signer in signed if signer not in over]

    def _take(self, peer: str, signer: str, size: int, now: float) -> bool:
        bucket = self._buckets.setdefault((peer, signer), TokenBucket(self._per_minute, self._per_minute))
        return bucket.take(1 + size / _CHANGE_BYTES, now)

    def forget(self, node: str) -> None:
        self._buckets = {pair: bucket for pair, bucket in self._buckets.items() if node not in pair}
