"""Storing other nodes' feed records, and applying those that this node can read."""

import contextlib
from collections.abc import Iterable

from agent_comm.crypto import keys, schema
from agent_comm.crypto.encoding import loads
from agent_comm.crypto.errors import Refused
from agent_comm.crypto.records import Record
from agent_comm.node.errors import AgentCommError
from agent_comm.node.mesh import feeds, membership, remote_agents, store
from agent_comm.node.mesh.feeds import FEED, Changes, FeedRecord
from agent_comm.node.mesh.keyring import Keyring
from agent_comm.node.mesh.roster import Roster
from agent_comm.node.settings import MIB
from agent_comm.node.spool.database import Snapshot, Transaction

# What is kept of one node's feeds. A node that keeps to the limits of a listing starts over long before.
_MAX_BYTES = 256 * MIB
# Counting a node's rows takes a scan, so it is done only each time that this much has been applied.
_COUNT_AFTER_BYTES = MIB


def checked(mesh: str, offered: Iterable[object]) -> list[FeedRecord]:
    """The well-formed feed records of this mesh among records in their wire form. A bad one spoils no other."""
    found = []
    for wire in filter(feeds.is_feed, offered):
        with contextlib.suppress(AgentCommError):
            if membership.belongs_to(record := Record.from_wire(wire), mesh):
                found.append(feeds.parse(record))
    return found


def is_news(db: Snapshot, new: FeedRecord) -> bool:
    origin = new.record.signer
    generation = db.value(store.GENERATION_OF, origin) or 0
    if new.generation != generation:
        return bool(new.generation > generation)
    return db.row(store.FEED_RECORD, origin, new.audience, new.seq) is None


def merge(tx: Transaction, roster: Roster, keyring: Keyring, records: list[FeedRecord]) -> None:
    """Stores the records of peers, in any order, and applies as much as is then readable without a gap."""
    grown: dict[tuple[str, str], None] = {}
    for new in sorted(records, key=lambda new: -new.generation):
        origin = new.record.signer
        if origin in roster.peers and is_news(tx, new) and _make_room(tx, origin, new.audience, new.generation):
            feeds.add(tx, new)
            grown[origin, new.audience] = None
            for id in new.sealed_keys.keys() & keyring.by_id.keys():
                take_key(tx, origin, new.audience, new.generation, keyring.by_id[id], new.sealed_keys[id])
    for origin, audience in grown:
        apply(tx, origin, audience)


def _make_room(tx: Transaction, origin: str, audience: str, generation: int) -> bool:
    """Starts the generation and the feed if need be. Returns False if it is outdated, or its origin has no room."""
    if generation < (held := tx.value(store.GENERATION_OF, origin) or 0):
        return False
    if generation > held:
        tx.execute(store.DELETE_FEEDS_OF, origin)
        tx.execute(store.DELETE_FEED_RECORDS_OF, origin)
    others, size = tx.rows(store.FEEDS_USAGE, audience, origin)[0]
    if others >= feeds.MAX_RESTRICTED + 2 or size > _MAX_BYTES:
        tx.execute(store.SET_UNLISTED, None, origin)
        return False
    tx.execute(store.ADD_FEED, origin, audience, generation, "")
    return True


def take_key(
    tx: Transaction, origin: str, audience: str, generation: int, own_key: keys.EncryptionKey, sealed: bytes
) -> None:
    """Keeps a feed's key, even if none of its records has come yet."""
    with contextlib.suppress(Refused):
        key = keys.SharedKey(own_key.open(sealed))
        if _make_room(tx, origin, audience, generation):
            tx.execute(store.SET_FEED_KEY, key.secret, origin, audience)


def apply(tx: Transaction, origin: str, audience: str) -> None:
    """Applies a feed's records in order, up to the first gap or the first box for which there is no key yet."""
    feed = tx.row(store.FEED, origin, audience)
    if feed is None or audience not in (feeds.PUBLIC, feeds.MEMBERS, tx.meta("node")):
        return
    key = feed["key"] and keys.SharedKey(feed["key"])
    generation, applied, uncounted, has_room = feed["generation"], feed["applied"], _COUNT_AFTER_BYTES, True
    while applied < feed["length"]:
        record = feeds.parse(Record(FEED, *tx.rows(store.FEED_RECORD, origin, audience, applied)[0]))
        if record.box and not key:
            break
        changes = _open(tx, key, record) if record.box else Changes()
        if changes.agents or changes.grants:
            if uncounted >= _COUNT_AFTER_BYTES:
                has_room, uncounted = remote_agents.make_room(tx, origin, audience, generation), 0
            uncounted += len(record.box)
        if record.whole and has_room and audience != feeds.MEMBERS:
            changes.omitted = changes.omitted or 0
        remote_agents.apply(tx, origin, audience, generation, changes if has_room else Changes(gone=changes.gone))
        if record.whole:
            remote_agents.drop_older(tx, origin, audience, generation)
        applied += 1
    tx.execute(store.SET_APPLIED, applied, origin, audience)


def _open(tx: Transaction, key: keys.SharedKey, record: FeedRecord) -> Changes:
    """A box's content. One that cannot be read holds up none after it, but its node's agents count as incomplete."""
    try:
        return schema.convert(loads(key.decrypt(record.box)), Changes)
    except Refused:
        tx.execute(store.SET_UNLISTED, None, record.record.signer)
        return Changes()
