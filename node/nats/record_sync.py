"""Keeping the stream stocked with records.

The rule: every record that a node passes on is in the stream, in a posting by a node that is in the mesh now. Whoever
finds one missing posts it: its signer at once, and any other node after a random wait in which someone else may.
That covers a wipe, old entries being dropped, a poster's revocation and nodes without NATS alike. The stream only
grows at its end, so nothing that is published can hide an earlier entry.
"""

import contextlib
import json
import math
import random
from collections.abc import Iterable, Iterator
from typing import Any

from agent_comm.crypto.encoding import Fields, dumps, loads
from agent_comm.crypto.records import MAX_RECORD_BYTES, Record
from agent_comm.node.errors import AgentCommError
from agent_comm.node.mesh.cards import CARD
from agent_comm.node.mesh.roster import Roster, short_id
from agent_comm.node.nats.wire import CARDS, MEMBERS, RECORDS, Draft

KEY = "nats_board"

_PREFIX = 12


def drafts(known: Roster, records: Iterable[Record]) -> Iterator[Draft]:
    """Admissions and revocations come after their poster's own chain, for a reader that does not know it yet."""
    given = list(records)
    for topic, opening in ((MEMBERS, known.membership.chain(known.me)), (CARDS, [])):
        batches: list[list[Record]] = []
        size = math.inf
        for record in (record for record in given if (record.kind == CARD) == (topic == CARDS)):
            if (size := size + len(record.text)) > MAX_RECORD_BYTES:
                batches.append(list(opening))
                size = len(record.text)
            batches[-1].append(record)
        for batch in batches:
            yield Draft(topic, RECORDS, dumps({"records": [r.to_wire() for r in dict.fromkeys(batch)]}).encode())


def records_in(topic: str, body: bytes) -> list[Any]:
    """Only those that belong under this topic, since cards are taken without regard to their order."""
    offered = Fields(loads(body)).values("records")
    return [wire for wire in offered if isinstance(wire, dict) and (wire.get("kind") == CARD) == (topic == CARDS)]


class Board:
    def __init__(self, saved: str = "") -> None:
        # By a record's short id: the first entry of its latest posting, and the start of the poster's id
        self._posted: dict[str, tuple[int, str]] = {}
        with contextlib.suppress(ValueError, TypeError, AttributeError):
            self._posted = {id: (seq, poster) for id, (seq, poster) in json.loads(saved).items()}
        self._first = 0
        self._missing: list[Record] = []
        self._judged: Roster | None = None
        self._others_at: float | None = None

    def text(self) -> str:
        return dumps(self._posted.copy())

    def starts_at(self, first: int) -> None:
        if first != self._first:
            self._first, self._judged = first, None

    def note(self, known: Roster, poster: str, seq: int, offered: list[Any]) -> None:
        """After merging them. A copy with a spoilt signature must not pass for the record."""
        for wire in offered:
            with contextlib.suppress(AgentCommError):
                record = known.records.get(id := short_id(wire))
                if record is not None and record.signature == wire.get("signature"):
                    self._posted[id], self._judged = (seq, poster[:_PREFIX]), None

    def due(self, known: Roster, now: float, *, caught_up: bool) -> list[Record]:
        """Until this node has read all that is there, it cannot tell that another's record is missing."""
        if not known.inside:
            return []
        if self._judged is not known:
            present = {node[:_PREFIX] for node in known.membership.nodes}
            self._judged, self._posted = (
                known,
                {
                    id: (seq, poster)
                    for id, (seq, poster) in self._posted.items()
                    if id in known.records and seq >= self._first and poster in present
                },
            )
            self._missing = [record for id, record in known.records.items() if id not in self._posted]
        if not (self._missing and caught_up):
            self._others_at = None
        elif self._others_at is None:
            self._others_at = now + random.uniform(1, 3 + len(known.peers) / 10)
        elif now >= self._others_at:
            return self._missing
        return [record for record in self._missing if record.signer == known.me]
