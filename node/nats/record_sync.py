"""Record replication: keeping every membership record and card in the stream.

The rule: every record that a node passes on is in the stream, in a message from a node that is in the mesh now. Whoever
finds one missing publishes it: its signer at once, and any other node after a random wait in which someone else may.
That covers a wipe, old entries being dropped, a publisher's revocation and nodes without NATS alike. The stream only
grows at its end, so nothing that is published can hide an earlier entry.
"""

import contextlib
import math
import random
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from agent_comm.crypto.encoding import dumps, loads
from agent_comm.crypto.records import MAX_RECORD_BYTES, Record
from agent_comm.crypto.schema import convert
from agent_comm.node.errors import AgentCommError
from agent_comm.node.mesh import cards
from agent_comm.node.mesh.cards import CARD
from agent_comm.node.mesh.feeds import FEED
from agent_comm.node.mesh.roster import Roster, short_id
from agent_comm.node.nats.wire import CARDS, DIRECTORY, MEMBERS, RECORDS, UnsignedMessage

KEY = "nats_board"

_PREFIX = 12


class _Body(msgspec.Struct):
    records: list[Any] = []


def messages(roster: Roster, records: Iterable[Record]) -> Iterator[UnsignedMessage]:
    """The messages that publish records. Membership records follow this node's own chain, for a new reader."""
    given = list(records)
    for topic, opening in ((MEMBERS, roster.membership.chain(roster.me)), (CARDS, []), (DIRECTORY, [])):
        batches: list[list[Record]] = []
        size = math.inf
        for record in (record for record in given if _topic(record) == topic):
            if (size := size + len(record.text)) > MAX_RECORD_BYTES:
                batches.append(list(opening))
                size = len(record.text)
            batches[-1].append(record)
        for batch in batches:
            yield UnsignedMessage(
                topic, RECORDS, dumps({"records": [r.to_wire() for r in dict.fromkeys(batch)]}).encode()
            )


def _topic(record: Record) -> str:
    if record.kind == CARD:
        return CARDS if cards.parse(record).lists_agents else DIRECTORY
    return DIRECTORY if record.kind == FEED else MEMBERS


def records_in(topic: str, body: bytes) -> list[Any]:
    """The records in a body that belong under this topic. Others are ignored, since cards are merged in any order."""
    offered = convert(loads(body), _Body).records
    is_members = topic == MEMBERS
    return [wire for wire in offered if isinstance(wire, dict) and (wire.get("kind") in (CARD, FEED)) != is_members]


def turn_seconds(roster: Roster) -> float:
    """How long to wait before publishing another node's record, in which time someone else may."""
    return random.uniform(1, 3 + len(roster.peers) / 10)


class RecordReplicator:
    """Tracks which records the stream holds, and says which to publish."""

    def __init__(self, saved: str = "") -> None:
        # By a record's short id: the first entry of its latest message, and the start of the publisher's id
        self._published: dict[str, tuple[int, str]] = {}
        with contextlib.suppress(msgspec.DecodeError):
            self._published = msgspec.json.decode(saved, type=dict[str, tuple[int, str]])
        self._first = 0
        self._missing: list[Record] = []
        self._missing_for: Roster | None = None
        self._others_at: float | None = None

    def text(self) -> str:
        return dumps(self._published.copy())

    def starts_at(self, first: int) -> None:
        if first != self._first:
            self._first, self._missing_for = first, None

    def note(self, roster: Roster, publisher: str, seq: int, offered: list[Any]) -> None:
        """Notes that the stream holds these merged records. A copy with a spoilt signature does not count."""
        for wire in offered:
            with contextlib.suppress(AgentCommError):
                record = None if wire.get("kind") == FEED else roster.records.get(id := short_id(wire))
                if record is not None and record.signature == wire.get("signature"):
                    self._published[id], self._missing_for = (seq, publisher[:_PREFIX]), None

    def due(self, roster: Roster, now: float, *, caught_up: bool) -> list[Record]:
        """The records to publish now. Until it has `caught_up`, a node cannot tell that another's are missing."""
        if not roster.inside:
            return []
        if self._missing_for is not roster:
            present = {node[:_PREFIX] for node in roster.membership.nodes}
            self._missing_for = roster
            self._published = {
                id: (seq, publisher)
                for id, (seq, publisher) in self._published.items()
                if id in roster.records and seq >= self._first and publisher in present
            }
            self._missing = [record for id, record in roster.records.items() if id not in self._published]
        if not (self._missing and caught_up):
            self._others_at = None
        elif self._others_at is None:
            self._others_at = now + turn_seconds(roster)
        elif now >= self._others_at:
            return self._missing
        return [record for record in self._missing if record.signer == roster.me]
