"""The membership records in the spool: reading them, merging others' into them, and what follows from a change."""

import contextlib
import os
from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from weakref import WeakValueDictionary

from agent_comm.crypto import keys, schema
from agent_comm.crypto.records import Record
from agent_comm.node.agents import persons
from agent_comm.node.agents.directory import LOCAL, canonical_name
from agent_comm.node.errors import AgentCommError
from agent_comm.node.mesh import cards, feeds, keyring, membership, recovery, remote_agents, store
from agent_comm.node.mesh.cards import CARD, Card
from agent_comm.node.mesh.membership import ADMISSION, Membership, Revocation
from agent_comm.node.settings import MIB
from agent_comm.node.spool import doorbell
from agent_comm.node.spool.database import Snapshot, Transaction

# Enough of a record's id to tell which ones a peer has.
SHORT_ID = 16
# With more peers than this, a node no longer keeps a connection to each: see federation/peer_selection.py.
SMALL_MESH = 32

# Admissions and revocations are kept for good, so they have a quota: by signer, and for the mesh. Each counts as at
# least `_RECORD_BYTES`, which allows 1,024 and 8,192 of them.
_SIGNER_QUOTA = 2 * MIB
_MESH_QUOTA = 16 * MIB
_RECORD_BYTES = 2048

# What some Roster still holds, so that it is read, hashed and parsed once, and freed when no roster needs it
_records = WeakValueDictionary[tuple[str, str], Record]()
_memberships = WeakValueDictionary[tuple[str, frozenset[str]], Membership]()


def _record(db: Snapshot, id: str, signature: str) -> Record:
    known = _records.get((id, signature))
    return known or _records.setdefault((id, signature), Record(*db.rows(store.RECORD, id)[0]))


def short_id(wire: object) -> str:
    """The short id of a record in its wire form. It does not check the signature, which costs far more."""
    return schema.convert(wire, Record).id[:SHORT_ID]


def _membership(mesh: str, records: list[Record]) -> Membership:
    """The membership of these records. Most changes are new cards, which leave it as it was."""
    key = mesh, frozenset(record.id for record in records)
    return _memberships.get(key) or _memberships.setdefault(key, Membership(mesh, set(records)))


class Roster:
    """What this node knows of its mesh at one moment. It never changes, so threads may share it."""

    def __init__(self, db: Snapshot) -> None:
        self.version = db.meta("roster")
        self.me = db.meta("node")
        self.mesh = db.meta("mesh")
        self.epoch = db.meta("epoch")
        self._stored = records = [_record(db, *row) for row in db.rows(store.RECORD_IDS)]
        self.membership = _membership(self.mesh, [record for record in records if record.kind != CARD])
        self.cards = {record.signer: cards.parse(record) for record in records if record.kind == CARD}
        self.inside = self.me in self.membership.nodes
        self.peers = self.membership.nodes - {self.me} if self.inside else frozenset()

    def name(self, node: str) -> str:
        return self.membership.name(node, self.cards[node].name if node in self.cards else "")

    def is_hub(self, node: str) -> bool:
        return node in self.cards and self.cards[node].hub

    @property
    def is_large(self) -> bool:
        return len(self.peers) > SMALL_MESH

    @cached_property
    def key_ids(self) -> dict[str, str]:
        """The id of the encryption key of each peer that reads feeds."""
        readers = (node for node in self.peers if node in self.cards and self.cards[node].has_feeds)
        return {node: keys.key_id(self.cards[node].key) for node in readers}

    @cached_property
    def first_release_peers(self) -> list[str]:
        """The peers that read no feeds, and know nothing of restricted guests."""
        return sorted(node for node in self.peers if node in self.cards and not self.cards[node].has_feeds)

    @property
    def lists_agents(self) -> bool:
        """Whether this node's card lists its agents. An older node would pass such a card on to any guest."""
        return bool(self.first_release_peers) and not self.membership.restricted

    @cached_property
    def records(self) -> dict[str, Record]:
        """The records to pass on, by short id: each admission after its signer's, then revocations, then cards."""
        current = [card.record for node, card in self.cards.items() if node in self.membership.nodes]
        return {record.id[:SHORT_ID]: record for record in (*self.membership.records(), *current)}

    @cached_property
    def ids(self) -> frozenset[str]:
        return frozenset(self.records)

    @cached_property
    def _private(self) -> frozenset[str]:
        return frozenset(card.record.id[:SHORT_ID] for card in self.cards.values() if card.lists_agents)

    def withheld_from(self, node: str) -> frozenset[str]:
        """The ids of the records that a node must not be sent: for a restricted guest, the cards that list agents."""
        return self._private if node in self.membership.restricted else frozenset()

    @cached_property
    def spreads_all(self) -> bool:
        """Whether other nodes' cards and feeds are worth a call by this node. Its own always are."""
        # Without a hub, those of a large mesh have no other way than from neighbour to neighbour.
        return self.is_hub(self.me) or (self.is_large and not any(map(self.is_hub, self.peers)))

    @cached_property
    def urgent(self) -> frozenset[str]:
        """The ids of the records worth a call of their own."""
        if self.spreads_all:
            return self.ids
        return frozenset(id for id, r in self.records.items() if r.kind != CARD or r.signer == self.me)

    def carries(self, node: str, audience: str) -> bool:
        """Whether a node is sent the feeds for an audience: to read them, or to pass them on."""
        is_member = self.membership.role(node) == membership.MEMBER
        return is_member or self.is_hub(node) or feeds.is_reader(self.membership, node, audience)

    @cached_property
    def _quota_used(self) -> Counter[str]:
        used = Counter[str]()
        for record in self.membership.records():
            used[record.signer] += _cost(record)
        return used

    def has_quota(self, signer: str, extra: Counter[str] | None = None) -> bool:
        """Whether another admission or revocation of that node's would be kept."""
        used = self._quota_used + extra if extra else self._quota_used
        return used[signer] < _SIGNER_QUOTA and used.total() < _MESH_QUOTA

    def evidence_against(self, node: str) -> list[Record]:
        """The records that show a node that was once admitted why it is out."""
        if node not in self.membership.ever:
            return []
        involved = {node, *(record.signer for record in self.membership.chain(node))}
        revocations = [r.record for r in self.membership.revocations if r.node in involved]
        return [each for record in revocations for each in (*self.membership.chain(record.signer), record)]

    def news_in(self, offered: Iterable[object]) -> list[Record]:
        """The well-formed records of this mesh that are not known yet. One bad record spoils no other."""
        news, taken, revoked = [], Counter[str](), set[str]()
        for wire in offered:
            with contextlib.suppress(AgentCommError):
                if feeds.is_feed(wire) or short_id(wire) in self.records:
                    continue
                record = Record.from_wire(wire)
                if not membership.belongs_to(record, self.mesh):
                    continue
                if record.kind == CARD:
                    news += [record] if self._is_new(cards.parse(record)) else []
                    continue
                parsed = membership.parse(record)
                # No quota may keep a node in the mesh.
                is_needed = isinstance(parsed, Revocation) and parsed.node in self.membership.nodes - revoked
                if is_needed or self.has_quota(record.signer, taken):
                    news.append(record)
                    taken[record.signer] += _cost(record) * (record.signer in self.membership.ever)
                    revoked.update([parsed.node] * is_needed)
        return news

    def _is_new(self, card: Card) -> bool:
        known = self.cards.get(card.record.signer)
        if known is not None and card.record.signer == self.me:
            return card.version >= known.version and card.record.id != known.record.id
        return card.outranks(known)

    def with_records(self, records: Iterable[Record]) -> Membership:
        return _membership(self.mesh, [*self.membership.records(), *(r for r in records if r.kind != CARD)])

    def introduces(self, node: str, records: Iterable[Record]) -> list[Record]:
        """The records to take from an unknown caller: its own chain of admissions if that holds, and else none."""
        extended = self.with_records(record for record in records if record.kind == ADMISSION)
        return extended.chain(node) if node in extended.nodes else []


def _cost(record: Record) -> int:
    return max(len(record.text), _RECORD_BYTES)


def merge(tx: Transaction, records: list[Record], before: Roster | None = None) -> Roster:
    """Stores records that passed `Roster.news_in` or were made here. `before` saves reading the roster again."""
    before = before or Roster(tx)
    merged = before.membership
    if any(record.kind != CARD for record in records):
        merged = before.with_records(records)
        for record in set(merged.records()) - set(before.membership.records()):
            _insert(tx, record)
    newest = dict(before.cards)
    for card in (cards.parse(record) for record in records if record.kind == CARD):
        node = card.record.signer
        if node in merged.nodes and card.outranks(newest.get(node)):
            newest[node] = card
            tx.execute(store.DELETE_RECORDS_BY, CARD, node)
            _insert(tx, card.record)
    return _project(tx, before)


def reset(tx: Transaction, mesh: str) -> None:
    """Forgets every record, to start on another mesh or none."""
    before = Roster(tx)
    tx.execute(store.DELETE_ALL_RECORDS)
    remote_agents.forget(tx, before.me)
    tx.execute(store.DELETE_ALL_INVITATIONS)
    tx.set_meta("mesh", mesh)
    tx.set_meta("warning", "")
    _project(tx, before)


def touch(tx: Transaction) -> None:
    """Makes a running relay read the roster and the peers' addresses again."""
    tx.set_meta("roster", os.urandom(8).hex())
    tx.ring(doorbell.RELAY)


def _insert(tx: Transaction, record: Record) -> None:
    tx.execute(store.ADD_RECORD, record.id, record.kind, record.signer, record.signature, record.text)


def _project(tx: Transaction, before: Roster) -> Roster:
    """Copies the roster into plain tables, from which senders resolve addresses without any cryptography."""
    touch(tx)
    after = Roster(tx)
    for node in before.peers - after.peers:
        tx.execute(store.UNADMIT_PEER, node)
        persons.note_former(tx, node)
        remote_agents.forget(tx, node)
        recovery.node_gone(tx, node)
    same_members = after.membership is before.membership
    for node in after.peers:
        old, new = before.cards.get(node) if node in before.peers else None, after.cards.get(node)
        same_card = old is not None and new is not None and new.record == old.record
        if same_card and (same_members or _standing(after, node) == _standing(before, node)):
            continue
        _project_peer(tx, after, node)
        if new is not None and not same_card:
            _card_changed(tx, old, new)
    if not same_members and (after.membership.restricted or before.membership.restricted):
        _project_shares(tx, after)
    tx.set_meta("role", after.membership.role(after.me) if after.inside else "")
    if not same_members:
        tx.set_meta("restricted", "1" * (after.me in after.membership.restricted))
    if after.inside != before.inside:
        tx.set_meta("warning", _why_outside(after))
    return after


def project_again(tx: Transaction) -> None:
    """Copies what an earlier release has stored without understanding it: releases, features and shares."""
    current = Roster(tx)
    for node in current.peers:
        _project_peer(tx, current, node)
    _project_shares(tx, current)


def _standing(roster: Roster, node: str) -> tuple[str, str, bool]:
    return roster.name(node), roster.membership.role(node), node in roster.membership.restricted


def _project_peer(tx: Transaction, roster: Roster, node: str) -> None:
    tx.execute(store.ADMIT_PEER, node, *_standing(roster, node), roster.is_hub(node))
    if card := roster.cards.get(node):
        tx.execute(store.SET_FROM_CARD, card.release, " ".join(card.features), card.copied, node)


def _project_shares(tx: Transaction, roster: Roster) -> None:
    tx.execute(store.DELETE_GUEST_SHARES)
    for guest, admissions in roster.membership.restricted.items():
        for admission in admissions:
            if roster.me in (admission.share or {}):
                for name in admission.shared_on(keyring.load(tx.home, roster.me).identity):
                    tx.execute(store.ADD_GUEST_SHARE, canonical_name(tx, LOCAL, name), guest)


def _card_changed(tx: Transaction, old: Card | None, new: Card) -> None:
    node = new.record.signer
    remote_agents.apply_card(tx, new)
    epoch = tx.value(store.PEER_EPOCH, node)
    tx.execute(store.SET_PEER_EPOCH, new.epoch, node)
    if epoch not in (None, new.epoch):
        recovery.node_restored(tx, node, was_hub=new.hub or (old is not None and old.hub))
    elif old is None or old.run != new.run:
        # It may have been restored by hand while it was stopped, without knowing.
        recovery.ask_again(tx, node)


def _why_outside(roster: Roster) -> str:
    if roster.inside or roster.me not in roster.membership.ever:
        return ""
    if roster.me in roster.membership.revoked:
        return "This node was revoked from its mesh. To come back with new keys: agent-comm leave, then join."
    return "This node's admission is void, because the node that admitted it was revoked. Join with a new invitation."
