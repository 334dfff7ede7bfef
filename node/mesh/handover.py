"""The feeds that pass in a join. The joiner then knows the agents of nodes that sleep, and the inviter its agents."""

from typing import Any

import msgspec

from agent_comm.crypto import keys, schema
from agent_comm.crypto.encoding import Json, b64
from agent_comm.node.mesh import entries, feed_reader, feeds, store
from agent_comm.node.mesh.keyring import Keyring
from agent_comm.node.mesh.roster import Roster
from agent_comm.node.spool.database import Snapshot, Transaction


class _FeedKey(msgspec.Struct):
    origin: schema.Text
    audience: schema.Text
    generation: schema.Integer
    sealed: bytes


def records_for(db: Snapshot, current: Roster, node: str, max_bytes: int, *, only_own: bool = False) -> list[Json]:
    """Feed records that the node carries, this node's own first, as many as fit. Sync brings the rest."""
    found: list[Json] = []
    for feed in sorted(feeds.held(db), key=lambda feed: feed.origin != current.me):
        if feed.origin != node and current.carries(node, feed.audience) and (feed.origin == current.me or not only_own):
            for record in feed.records(db, 0, max_bytes):
                if (max_bytes := max_bytes - feeds.wire_bytes(record.text)) < 0:
                    return found
                found.append(record.to_wire())
    return found


def keys_for(db: Snapshot, current: Roster, joiner: str) -> list[Json]:
    """The keys of other nodes' feeds that the joiner may read, sealed to it."""
    public = current.cards[joiner].key
    return [
        {"origin": origin, "audience": audience, "generation": generation, "sealed": b64(keys.seal(public, key))}
        for origin, audience, generation, key in db.rows(store.READ_FEEDS, current.me)
        if origin != joiner and feeds.is_reader(current.membership, joiner, audience)
    ]


def take(tx: Transaction, current: Roster, keyring: Keyring, records: list[Any], feed_keys: list[Any]) -> None:
    """Stores the feed records among `records`, and applies those that the keys open."""
    feed_reader.merge(tx, current, keyring, feed_reader.checked(current.mesh, records))
    for key in entries.read_each(_FeedKey, feed_keys):
        if key.origin in current.peers:
            feed_reader.take_key(tx, key.origin, key.audience, key.generation, keyring.current, key.sealed)
            feed_reader.apply(tx, key.origin, key.audience)
