"""The membership records in the spool: reading them, merging others' into them, and what follows from a change."""

import contextlib
import os
from collections.abc import Iterable
from functools import cached_property, lru_cache

from agent_comm.crypto import schema
from agent_comm.crypto.encoding import dumps
from agent_comm.crypto.records import Record
from agent_comm.node.errors import AgentCommError
from agent_comm.node.mesh import cards, membership, recovery, store
from agent_comm.node.mesh.cards import CARD, Card
from agent_comm.node.mesh.membership import ADMISSION, Membership
from agent_comm.node.spool import doorbell
from agent_comm.node.spool.database import Snapshot, Transaction

# Enough of a record's id to tell which ones a peer has.
SHORT_ID = 16
# With more peers than this, a node no longer keeps a connection to each: see federation/peer_selection.py.
SMALL_MESH = 32


@lru_cache(maxsize=2048)
def _record(kind: str, text: str, signature: str) -> Record:
    """The same object for the same row, so that it is hashed and parsed once."""
    return Record(kind, text, signature)


def short_id(wire: object) -> str:
    """The short id of a record in its wire form. It does not check the signature, which costs far more."""
    return schema.convert(wire, Record).id[:SHORT_ID]


@lru_cache(maxsize=16)
def _membership(mesh: str, records: frozenset[Record]) -> Membership:
    """The membership of these records. It is cached, since most changes are new cards, which leave it as it was."""
    return Membership(mesh, records)


class Roster:
    """What this node knows of its mesh at one moment. It never changes, so threads may share it."""

    def __init__(self, db: Snapshot) -> None:
        self.version = db.meta("roster")
        self.me = db.meta("node")
        self.mesh = db.meta("mesh")
        self.epoch = db.meta("epoch")
        records = [_record(*row) for row in db.rows(store.RECORDS)]
        self.membership = _membership(self.mesh, frozenset(record for record in records if record.kind != CARD))
        self.cards = {record.signer: cards.parse(record) for record in records if record.kind == CARD}
        self.inside = self.me in self.membership.nodes
        self.peers = self.membership.nodes - {self.me} if self.inside else frozenset()

    def name(self, node: str) -> str:
        return self.membership.name(node, self.cards[node].name if node in self.cards else "")

    def is_hub(self, node: str) -> bool:
        return node in self.cards and self.cards[node].hub

    @cached_property
    def records(self) -> dict[str, Record]:
        """The records to pass on, by short id: each admission after its signer's, then revocations, then cards."""
        current = [card.record for node, card in self.cards.items() if node in self.membership.nodes]
        return {record.id[:SHORT_ID]: record for record in (*self.membership.records(), *current)}

    @cached_property
    def ids(self) -> frozenset[str]:
        return frozenset(self.records)

    @cached_property
    def urgent(self) -> frozenset[str]:
        """The ids of the records worth a call of their own. A node spreads its own card, and a hub everyone's."""
        # Without a hub, the cards of a large mesh have no other way than from neighbour to neighbour.
        if self.is_hub(self.me) or (len(self.peers) > SMALL_MESH and not any(map(self.is_hub, self.peers))):
            return self.ids
        return frozenset(id for id, r in self.records.items() if r.kind != CARD or r.signer == self.me)

    def evidence_against(self, node: str) -> list[Record]:
        """The records that show a node that was once admitted why it is out."""
        if node not in self.membership.ever:
            return []
        involved = {node, *(record.signer for record in self.membership.chain(node))}
        revocations = [r.record for r in self.membership.revocations if r.node in involved]
        return [each for record in revocations for each in (*self.membership.chain(record.signer), record)]

    def news_in(self, offered: Iterable[object]) -> list[Record]:
        """The well-formed records of this mesh that are not known yet. One bad record spoils no other."""
        news = []
        for wire in offered:
            with contextlib.suppress(AgentCommError):
                if short_id(wire) in self.records:
                    continue
                record = Record.from_wire(wire)
                if membership.belongs_to(record, self.mesh):
                    parsed = cards.parse(record) if record.kind == CARD else membership.parse(record)
                    if not isinstance(parsed, Card) or self._is_new(parsed):
                        news.append(record)
        return news

    def _is_new(self, card: Card) -> bool:
        known = self.cards.get(card.record.signer)
        if known is not None and card.record.signer == self.me:
            return card.version >= known.version and card.record.id != known.record.id
        return card.outranks(known)

    def with_records(self, records: Iterable[Record]) -> Membership:
        return _membership(self.mesh, frozenset([*self.membership.records(), *(r for r in records if r.kind != CARD)]))

    def introduces(self, node: str, records: Iterable[Record]) -> list[Record]:
        """The records to take from an unknown caller: its own chain of admissions if that holds, and else none."""
        extended = self.with_records(record for record in records if record.kind == ADMISSION)
        return extended.chain(node) if node in extended.nodes else []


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
        tx.execute(store.DELETE_REMOTE_AGENTS, node)
        recovery.node_gone(tx, node)
    same_members = after.membership is before.membership
    for node in after.peers:
        old, new = before.cards.get(node) if node in before.peers else None, after.cards.get(node)
        same_card = old is not None and new is not None and new.record == old.record
        if same_card and (same_members or _name_and_role(after, node) == _name_and_role(before, node)):
            continue
        tx.execute(store.ADMIT_PEER, node, *_name_and_role(after, node), after.is_hub(node))
        if new is not None and not same_card:
            _card_changed(tx, old, new)
    tx.set_meta("role", after.membership.role(after.me) if after.inside else "")
    if after.inside != before.inside:
        tx.set_meta("warning", _why_outside(after))
    return after


def _name_and_role(roster: Roster, node: str) -> tuple[str, str]:
    return roster.name(node), roster.membership.role(node)


def _card_changed(tx: Transaction, old: Card | None, new: Card) -> None:
    node = new.record.signer
    tx.execute(store.DELETE_REMOTE_AGENTS, node)
    tx.execute(store.DELETE_ALIASES, node)
    for agent in new.agents():
        tx.execute(
            store.ADD_REMOTE_AGENT,
            *(node, agent.name, agent.display_name, agent.status, agent.last_seen, agent.transport),
            *(agent.device or None, dumps(agent.capabilities), dumps(agent.metadata), agent.profile, agent.source),
        )
        for alias in agent.aliases:
            tx.execute(store.ADD_ALIAS, alias, node, agent.name)
    epoch = tx.value(store.PEER_EPOCH, node)
    tx.execute(store.SET_PEER_EPOCH, new.epoch, node)
    tx.execute(store.SET_PEER_RELEASE, new.release, " ".join(new.features), node)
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
