"""Feeds: how a node's agents travel, as small signed changes that any other node can pass on.

A feed is one node's log of records for one *audience*. What the records say is encrypted with the feed's key, and that
key is sealed to each *reader*. So a hub, NATS or a guest may carry a feed without learning a name from it.

| Audience | Its readers | What it says |
|---|---|---|
| PUBLIC | Every node but restricted guests | All agents |
| MEMBERS | Members | The agents' details, and trust grants |
| A restricted guest's id | That guest | The agents that it may know of |

A node's feeds start over together, in a new *generation* with new keys. That begins with a snapshot, whose last record
is marked `whole`. Of two generations the higher number counts.
"""

import os
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec

from agent_comm.crypto import keys, schema
from agent_comm.crypto.errors import Refused
from agent_comm.crypto.records import Record
from agent_comm.node.mesh import store
from agent_comm.node.mesh.membership import MEMBER, Membership
from agent_comm.node.spool import doorbell
from agent_comm.node.spool.database import Snapshot, Transaction

FEED = "feed"
PUBLIC, MEMBERS = "public", "members"
# Each restricted guest takes a feed of every node's.
MAX_RESTRICTED = 64

# The `meta` key whose value changes whenever a feed does
VERSION = "feeds"

_MARK_PREFIX = 12


class Position(NamedTuple):
    """How far a feed has come: `length` counts the generation's records from its first, with no gap."""

    generation: schema.Integer
    length: schema.Integer


class FeedRecord(msgspec.Struct, frozen=True):
    record: Record
    audience: schema.Text
    generation: schema.Integer
    seq: schema.Integer
    sealed_keys: dict[schema.Text, bytes] = msgspec.field(default={}, name="keys")
    """The feed's key, by the id of the encryption key to which it is sealed."""
    box: bytes = b""
    """Encrypted `Changes`."""
    whole: bool = False
    lazy: bool = False
    """It is not worth a call of its own, and waits for one that is made anyway."""


class Changes(msgspec.Struct):
    """The content of a box. entries.py has the schemas of what the lists hold."""

    agents: list[Any] = []
    """Each is an Entry, or in the members' feed its Details."""
    seen: list[Any] = []
    gone: list[schema.Text] = []
    grants: list[Any] = []
    omitted: schema.Integer | None = None
    """How many agents the node has beyond the limits of a listing."""


def is_feed(wire: object) -> bool:
    """Whether a record in its wire form claims to be of a feed."""
    return isinstance(wire, dict) and wire.get("kind") == FEED


def parse(record: Record) -> FeedRecord:
    parsed = schema.convert(record.content | {"record": record}, FeedRecord)
    if record.kind != FEED:
        raise Refused("The record is not of a feed.")
    if parsed.audience not in (PUBLIC, MEMBERS):
        keys.node_id(parsed.audience)
    return parsed


def is_reader(membership: Membership, node: str, audience: str) -> bool:
    if audience == PUBLIC:
        return node not in membership.restricted
    return membership.role(node) == MEMBER if audience == MEMBERS else node == audience


def label(origin: str, audience: str) -> str:
    """A feed's short name, by which nodes tell each other what they have."""
    return f"{origin[:_MARK_PREFIX]}/{audience[:_MARK_PREFIX]}"


@dataclass(frozen=True, slots=True)
class Feed:
    """What the spool holds of a feed."""

    origin: str
    audience: str
    generation: int
    length: int
    urgent: int
    """How many of its records, from the first, are worth a call of their own."""

    @property
    def label(self) -> str:
        return label(self.origin, self.audience)

    @property
    def position(self) -> Position:
        return Position(self.generation, self.length)

    def next_for(self, theirs: Position) -> int:
        """The first record that a node at that position lacks, or `length` if it lacks none."""
        return 0 if theirs.generation < self.generation else min(theirs, self.position).length

    def records(self, db: Snapshot, start: int, max_bytes: int) -> list[Record]:
        """Its records from `start` on, as many as fit but at least one. None if the spool has a newer generation."""
        found: list[Record] = []
        for text, signature in db.cursor(store.FEED_RECORDS, (self.origin, self.audience, self.generation, start)):
            max_bytes -= wire_bytes(text)
            if start + len(found) >= self.length or (found and max_bytes < 0):
                break
            found.append(Record(FEED, text, signature))
        return found


def wire_bytes(text: str) -> int:
    """At least the size of a record in its wire form."""
    return len(text.encode()) + text.count('"') + text.count("\\") + 200


def held(db: Snapshot) -> list[Feed]:
    return [Feed(*row) for row in db.rows(store.FEEDS)]


def add(tx: Transaction, new: FeedRecord) -> bool:
    """Stores a record of a feed's current generation, and returns whether it is new. It may come before its turn."""
    record, feed = new.record, (new.record.signer, new.audience)
    if not tx.execute(store.ADD_FEED_RECORD, *feed, new.seq, record.signature, record.text).rowcount:
        return False
    length = tx.rows(store.FEED_POSITION, *feed)[0]["length"]
    while tx.row(store.FEED_RECORD, *feed, length):
        length += 1
    tx.execute(store.GROW_FEED, length, 0 if new.lazy else new.seq + 1, len(record.text), *feed)
    touch(tx)
    return True


def touch(tx: Transaction) -> None:
    """Makes a running relay read the feeds' positions again."""
    tx.set_meta(VERSION, os.urandom(8).hex())
    tx.ring(doorbell.RELAY)
