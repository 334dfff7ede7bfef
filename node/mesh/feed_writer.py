"""Writing this node's own feeds: a snapshot when a generation starts, and then the changes."""

import contextlib
import hashlib
import json
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator

from agent_comm.crypto import keys
from agent_comm.crypto.encoding import MAX_INTEGER, Json, b64, dumps
from agent_comm.crypto.errors import Refused
from agent_comm.crypto.records import Record
from agent_comm.node.agents.trust import GRANTS_VERSION
from agent_comm.node.mesh import feeds, own_agents, store
from agent_comm.node.mesh.feeds import FEED, MEMBERS, PUBLIC
from agent_comm.node.mesh.keyring import Keyring
from agent_comm.node.mesh.own_agents import Change, Comparison, Listed
from agent_comm.node.mesh.roster import SMALL_MESH, Roster
from agent_comm.node.spool import doorbell
from agent_comm.node.spool.database import Row, Snapshot, Transaction

# The `meta` key that holds, by audience, the position at which the generation before this one ended
LAST_ENDS = "feed_ends"

# Signs of life gather for this long. Every node stores every record, so in a large mesh they gather for longer.
_LAZY_SECONDS = 5.0
# A card that lists agents is signed anew for signs of life no faster than this.
_CARD_BYTES_A_SECOND = 2000
# So that a record fits any request, and one transaction does not hold the write lock for long
_BOX_BYTES = 32 * 1024
_KEYS_A_RECORD = 256
_MAX_CHANGES = 2000
# A generation ends when its log is this many times its snapshot, so that snapshots add a third to a change's cost.
_MAX_GROWTH = 4
_MIN_LOG_BYTES = 64 * 1024

# A field of `feeds.Changes`, and one element of its list as JSON
_Item = tuple[str, str]


def delay(db: Snapshot, roster: Roster) -> float:
    """How long after the last `write` the next is due: 0 for news, and infinity if there is nothing to write."""
    if not roster.peers:
        return math.inf
    own = db.rows(store.OWN_FEEDS, roster.me)
    if _is_stale(own, _basis(db, roster)):
        return 0
    crowd, wait = max(len(roster.peers) / SMALL_MESH, 1), math.inf
    for change in Comparison(db, roster.me, roster.membership).changes(_MAX_CHANGES):
        if _is_urgent(roster, change):
            return 0
        card = roster.cards.get(roster.me)
        wait = max(_LAZY_SECONDS * crowd**2, len(card.record.text) / _CARD_BYTES_A_SECOND if card else 0)
    if any(feed["key"] and _new_readers(roster, feed["audience"], json.loads(feed["readers"])) for feed in own):
        return min(wait, _LAZY_SECONDS * crowd if roster.is_large else 0)
    return wait


def _is_urgent(roster: Roster, change: Change) -> bool:
    before, after = change.before, change.after
    if (before.entry, before.status) != (after.entry, after.status):
        return True
    return before.details != after.details and (not roster.is_large or before.guests != after.guests)


def _basis(db: Snapshot, roster: Roster) -> str:
    """Two digests: of all that a generation holds fixed, and of the nodes that are out of the mesh."""
    membership = roster.membership
    shares = sorted(admission.record.id for admissions in membership.restricted.values() for admission in admissions)
    # A relay that starts may have been restored by hand, and the feeds' keys are replaced with the node's own.
    versions = map(db.meta, ("run", "keys", GRANTS_VERSION))
    fixed = roster.mesh, roster.epoch, *versions, membership.role(roster.me), *shares
    gone = sorted(membership.ever.keys() - membership.nodes)
    return " ".join(hashlib.sha256(" ".join(parts).encode()).hexdigest()[:32] for parts in (fixed, gone))


def _is_stale(own: list[Row], basis: str) -> bool:
    return not own or own[0]["basis"].split()[0] != basis.split()[0]


def has_lost(db: Snapshot, me: str, audience: str, seen: feeds.Position) -> bool:
    """Whether another node has a part of this node's feed that the spool knows nothing of having written."""
    if (current := db.row(store.FEED_POSITION, me, audience)) is None or seen.generation > MAX_INTEGER // 2:
        return False
    previous = json.loads(db.meta(LAST_ENDS) or "{}").get(audience, current)
    ends = {previous[0]: previous[1], current[0]: current[1]}
    return bool(seen.length > ends[seen.generation] if seen.generation in ends else seen.generation > min(ends))


def write(tx: Transaction, roster: Roster, keyring: Keyring, above: int) -> None:
    """Brings the feeds up to date. A new generation gets a higher number than `above`."""
    if not roster.peers:
        return
    own, basis = tx.rows(store.OWN_FEEDS, roster.me), _basis(tx, roster)
    if is_stale := _is_stale(own, basis):
        tx.execute(store.MAKE_ALL_DUE)
    changes = list(Comparison(tx, roster.me, roster.membership).changes(-1 if is_stale else _MAX_CHANGES))
    own_agents.save(tx, changes)
    if len(changes) >= _MAX_CHANGES:
        tx.ring(doorbell.RELAY)
    changes = [change for change in changes if change.before != change.after]
    if is_stale or (changes and _has_ended(roster, own, basis)):
        tx.set_meta(LAST_ENDS, dumps({feed["audience"]: [feed["generation"], feed["length"]] for feed in own}))
        # A number from the clock is also above those of any generations that a restore has lost.
        generation = max(above, own[0]["generation"] if own else 0, int(tx.now * 1000)) + 1
        _start_generation(tx, roster, keyring, generation, basis)
        return
    is_urgent = any(_is_urgent(roster, change) for change in changes)
    items = _by_audience(changes)
    is_left_out = (listed.status and not listed.entry for change in changes for listed in (change.before, change.after))
    omitted = own_agents.omitted(tx) if is_urgent and any(is_left_out) else None
    for feed in own:
        told = omitted if feed["audience"] == PUBLIC else None
        _append(tx, roster, keyring, feed, _boxes(items[feed["audience"]], told), lazy=not is_urgent)


def _has_ended(roster: Roster, own: list[Row], basis: str) -> bool:
    """Whether the log has grown too long, or a node that is no longer a reader may have one of its keys."""
    growth = sum(feed["size"] - _MAX_GROWTH * feed["snapshot_size"] for feed in own)
    # Any node that is out counts, since its inviter may have given it the key.
    if growth > _MIN_LOG_BYTES or own[0]["basis"] != basis:
        return True
    sealed_to = ((node, feed["audience"]) for feed in own for node in json.loads(feed["readers"]))
    return not all(feeds.is_reader(roster.membership, node, audience) for node, audience in sealed_to)


def _start_generation(tx: Transaction, roster: Roster, keyring: Keyring, generation: int, basis: str) -> None:
    tx.execute(store.DELETE_FEEDS_OF, roster.me)
    tx.execute(store.DELETE_FEED_RECORDS_OF, roster.me)
    items = _by_audience(Change(name, Listed(), listed, None, False) for name, listed in own_agents.listed(tx))
    for node, agent, tier, version in tx.rows(store.GRANTS_BY, roster.me):
        grant = {"node": node or roster.me, "agent": agent, "tier": tier, "version": version}
        items[MEMBERS].append(("grants", dumps(grant)))
    guests = sorted(roster.membership.restricted.keys() - {roster.me})[: feeds.MAX_RESTRICTED]
    for audience in (PUBLIC, MEMBERS, *guests):
        tx.execute(store.ADD_FEED, roster.me, audience, generation, basis)
        boxes = _boxes(items.pop(audience, []), (audience == PUBLIC and own_agents.omitted(tx)) or None)
        _append(tx, roster, keyring, tx.rows(store.FEED, roster.me, audience)[0], boxes, whole=True)
    tx.execute(store.END_OWN_SNAPSHOT, roster.me)


def _by_audience(changes: Iterable[Change]) -> dict[str, list[_Item]]:
    items = defaultdict[str, list[_Item]](list)
    for name, before, after, *_ in changes:
        items[PUBLIC] += _difference(name, before, after)
        if before.details != after.details:
            items[MEMBERS].append(("agents", after.details) if after.details else ("gone", dumps(name)))
        had, has = before.guests, after.guests
        for guest in {*had, *has}:
            items[guest] += _difference(name, before if guest in had else Listed(), after if guest in has else Listed())
    return items


def _difference(name: str, before: Listed, after: Listed) -> list[_Item]:
    if before.entry != after.entry:
        return [("agents", after.full_entry()) if after.entry else ("gone", dumps(name))]
    if after.entry and (before.status, before.last_seen) != (after.status, after.last_seen):
        return [("seen", dumps({"name": name, "status": after.status, "last_seen": after.last_seen}))]
    return []


def _boxes(items: list[_Item], omitted: int | None) -> list[bytes]:
    """The plain texts of the boxes that hold the items."""
    groups: list[dict[str, list[str]]] = []
    size = math.inf
    for field, text in items:
        if (size := size + len(text.encode())) > _BOX_BYTES:
            groups.append({})
            size = len(text.encode())
        groups[-1].setdefault(field, []).append(text)
    boxes = [[f'"{field}":[{",".join(texts)}]' for field, texts in group.items()] for group in groups]
    if omitted is not None:
        boxes = boxes or [[]]
        boxes[-1].append(f'"omitted":{omitted}')
    return [f"{{{','.join(fields)}}}".encode() for fields in boxes]


def _append(
    tx: Transaction,
    roster: Roster,
    keyring: Keyring,
    feed: Row,
    boxes: list[bytes],
    *,
    whole: bool = False,
    lazy: bool = False,
) -> None:
    """Adds the boxes to a feed, after its key for readers that lack it. A feed that never said anything has no key."""
    audience, readers = feed["audience"], json.loads(feed["readers"])
    key = keys.SharedKey(feed["key"]) if feed["key"] or boxes else None
    bodies: list[Json] = []
    if key:
        new = _new_readers(roster, audience, readers)
        bodies += ({"keys": sealed} for sealed in _sealed(key, [roster.cards[node].key for node in new]))
        bodies += ({"box": b64(key.encrypt(box)), **({"lazy": True} if lazy else {})} for box in boxes)
        readers |= new
    if whole:
        bodies = bodies or [{}]
        bodies[-1]["whole"] = True
    if not bodies and readers == json.loads(feed["readers"]):
        return
    head = {"mesh": roster.mesh, "audience": audience, "generation": feed["generation"]}
    for seq, body in enumerate(bodies, feed["length"]):
        record = Record.sign(keyring.identity, FEED, {**head, "seq": seq, **body})
        feeds.add(tx, feeds.parse(record))
    tx.execute(store.SET_OWN_KEY, key and key.secret, dumps(readers), roster.me, audience)


def _new_readers(roster: Roster, audience: str, sealed_to: dict[str, str]) -> dict[str, str]:
    """The readers that lack the feed's key, or have another encryption key by now, with that key's id."""
    return {
        node: id
        for node, id in roster.key_ids.items()
        if sealed_to.get(node) != id and feeds.is_reader(roster.membership, node, audience)
    }


def _sealed(key: keys.SharedKey, readers: list[bytes]) -> Iterator[Json]:
    for start in range(0, len(readers), _KEYS_A_RECORD):
        sealed = {}
        for public in readers[start : start + _KEYS_A_RECORD]:
            # One card with a useless key must not silence the feed for all.
            with contextlib.suppress(Refused):
                sealed[keys.key_id(public)] = b64(keys.seal(public, key.secret))
        yield sealed
