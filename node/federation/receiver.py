"""Storing what a peer handed over. This is the only part of a call that may wait for the write lock."""

from typing import Any

from agent_comm.crypto.envelopes import Envelope, envelope_id
from agent_comm.crypto.errors import Refused
from agent_comm.node import counters
from agent_comm.node.errors import AgentCommError
from agent_comm.node.federation import hub, items, store
from agent_comm.node.federation.auth import UNKNOWN_CALLER, Declined
from agent_comm.node.federation.item_handlers import ItemHandlers
from agent_comm.node.federation.wire import Acks, RawEnvelope, Rejection, Sync
from agent_comm.node.mesh import cards, copies, feed_reader, roster
from agent_comm.node.mesh.cards import CARD
from agent_comm.node.mesh.feeds import FeedRecord
from agent_comm.node.mesh.keyring import Keyring
from agent_comm.node.mesh.roster import Roster
from agent_comm.node.spool.database import Spool, Transaction
from agent_comm.node.spool.errors import Busy

# Rejections that time or a record on its way can mend. A hub keeps an envelope that is rejected so.
_TRANSIENT = ("unknown_origin", "unknown_destination", "over_quota", "not_a_hub")


def receive(spool: Spool, keys: Keyring, known: Roster, peer: str, sync: Sync) -> Acks:
    """Stores a sync: records first, since they may admit the peer or an origin. Raises if the peer is no member."""
    known = merge_records(spool, keys, known, peer, sync.records)
    if peer in known.peers:
        merge_feeds(spool, keys, known, feed_reader.checked(known.mesh, sync.records))
    return OpenedBatch(spool, keys, known, peer, sync.envelopes).commit()


class OpenedBatch:
    """A peer's envelopes, checked, opened and parsed, for which no lock is needed."""

    def __init__(self, spool: Spool, keys: Keyring, known: Roster, peer: str, envelopes: list[RawEnvelope]) -> None:
        check_membership(known, peer)
        self._spool = spool
        self._refused: list[Rejection] = []
        self._opened: list[tuple[str, RawEnvelope, Envelope, list[items.Parsed] | None]] = []
        if envelopes:
            counters.carried("in", [len(raw.data) for raw in envelopes])
        for raw in envelopes:
            id = envelope_id(raw.data)
            try:
                envelope, found = _open(keys, known, peer, raw.data)
                self._opened.append((id, raw, envelope, found and items.parse(found, envelope.origin, spool.settings)))
            except Refused as error:
                self._refused.append(_rejection(id, error))

    def commit(self, *, blocking: bool = True) -> Acks:
        """Stores the batch. If it raises Busy, which it does at once unless `blocking`, it may be repeated."""
        acks = Acks([], self._refused.copy())
        try:
            if self._opened:
                with self._spool.write(blocking=blocking) as tx:
                    for id, raw, envelope, parsed in self._opened:
                        try:
                            _store(tx, id, raw, envelope, parsed)
                            acks.confirmed.append(id)
                        except Refused as error:
                            acks.refused.append(_rejection(id, error))
        except AgentCommError as error:
            if isinstance(error, Busy):
                raise
            acks = Acks([], self._refused + [_rejection(id, error) for id, *_ in self._opened])
        for rejection in acks.refused:
            counters.refusals["envelope", rejection.error] += 1
        return acks


def merge_records(spool: Spool, keys: Keyring, known: Roster, peer: str, offered: list[Any]) -> Roster:
    """Stores new records. Revocations count only from a node that is in the mesh now, which keeps a thief out."""
    news = known.news_in(offered) if known.inside else []
    if not news or (peer not in known.membership.nodes and not known.introduces(peer, news)):
        return known
    with spool.write() as tx:
        current = known if tx.meta("roster") == known.version else Roster(tx)
        if current.mesh != known.mesh:
            return current
        if not current.inside or peer not in current.membership.nodes:
            return roster.merge(tx, current.introduces(peer, news))
        own = [record for record in news if record.kind == CARD and record.signer == current.me]
        merged = roster.merge(tx, [record for record in news if record not in own], current)
        for record in current.news_in(record.to_wire() for record in own[-1:]):
            copies.outrank(tx, keys, (card := cards.parse(record)).version, is_copied=card.copied)
        return Roster(tx) if own else merged


def merge_feeds(spool: Spool, keys: Keyring, known: Roster, records: list[FeedRecord]) -> None:
    """Stores the new ones among checked feed records."""
    if not records:
        return
    with spool.read() as db:
        news = [record for record in records if record.record.signer in known.peers and feed_reader.is_news(db, record)]
    if news:
        with spool.write() as tx:
            current = known if tx.meta("roster") == known.version else Roster(tx)
            if current.mesh == known.mesh:
                feed_reader.merge(tx, current, keys, news)


def check_membership(known: Roster, peer: str) -> None:
    """Raises Declined, with the records that say why, unless both this node and the peer are in the mesh."""
    if peer in known.peers:
        return
    if not known.inside:
        raise Declined("That node is no longer in the mesh.", code="left", records=known.evidence_against(known.me))
    if peer in known.membership.revoked:
        raise Declined("The caller was revoked from the mesh.", code="revoked", records=known.evidence_against(peer))
    cause = "That node does not know this one as part of its mesh."
    raise Declined(cause, code=UNKNOWN_CALLER, records=known.evidence_against(peer))


def _open(keys: Keyring, known: Roster, peer: str, data: bytes) -> tuple[Envelope, list[Any] | None]:
    """The envelope and its items, with None for the items of one that is only to be held."""
    envelope = Envelope.from_bytes(data)
    if envelope.mesh != known.mesh:
        raise Refused("The envelope belongs to another mesh.", code="wrong_mesh")
    if envelope.origin in known.membership.revoked:
        raise Refused("The envelope's origin was revoked.", code="revoked_origin")
    if envelope.destination != known.me:
        if envelope.origin != peer:
            raise Refused("A hub makes one hop, so it takes envelopes only from their origin.", code="second_hop")
        return envelope, None
    if envelope.key not in keys.by_id:
        raise Refused("The envelope is sealed to a key that the destination does not have.", code="unknown_key")
    return envelope, envelope.open(keys.by_id[envelope.key])


def _store(tx: Transaction, id: str, raw: RawEnvelope, envelope: Envelope, parsed: list[items.Parsed] | None) -> None:
    origin = tx.row(store.ADMITTED_PEER, envelope.origin)
    if origin is None:
        raise Refused("The envelope's origin is not known yet.", code="unknown_origin")
    if parsed is None:
        hub.hold(tx, id, envelope, raw)
    else:
        ItemHandlers(tx, origin, raw.held).apply(parsed)


def _rejection(id: str, error: AgentCommError) -> Rejection:
    return Rejection(id, error.code, error.message, retry=not isinstance(error, Refused) or error.code in _TRANSIENT)
