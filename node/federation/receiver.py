"""Storing what a peer handed over. This is the part of an exchange that may wait for the write lock."""

from typing import Any

from agent_comm.crypto.envelopes import Envelope, envelope_id
from agent_comm.crypto.errors import Refused
from agent_comm.node import counters
from agent_comm.node.errors import AgentCommError
from agent_comm.node.federation import hub
from agent_comm.node.federation.auth import UNKNOWN_CALLER, Declined
from agent_comm.node.federation.item_handlers import Arrivals
from agent_comm.node.federation.items import read_ahead
from agent_comm.node.federation.wire import Carried, Refusal, Sync, Verdicts
from agent_comm.node.mesh import identity, roster
from agent_comm.node.mesh.cards import CARD
from agent_comm.node.mesh.keyring import Keyring
from agent_comm.node.mesh.roster import Roster
from agent_comm.node.spool.database import Spool, Transaction
from agent_comm.node.spool.errors import Busy

# Refusals that time or a record on its way can mend. A hub keeps an envelope that is refused so.
_PASSING = ("unknown_origin", "unknown_destination", "over_quota", "not_a_hub")


def take_in(spool: Spool, keys: Keyring, known: Roster, peer: str, sync: Sync) -> Verdicts:
    """Records first, since they may admit the peer or an envelope's origin. Raises if the peer is not in the mesh."""
    known = take_records(spool, keys, known, peer, sync.records)
    return Opened(spool, keys, known, peer, sync.carried).store()


class Opened:
    """A peer's envelopes, checked and opened, for which no lock is needed."""

    def __init__(self, spool: Spool, keys: Keyring, known: Roster, peer: str, envelopes: list[Carried]) -> None:
        check_standing(known, peer)
        self._spool = spool
        self._refused: list[Refusal] = []
        self._opened: list[tuple[str, Carried, Envelope, list[Any] | None]] = []
        if envelopes:
            counters.carried("in", [len(carried.envelope) for carried in envelopes])
        for carried in envelopes:
            id = envelope_id(carried.envelope)
            try:
                envelope, items = _open(keys, known, peer, carried.envelope)
                self._opened.append((id, carried, envelope, items and read_ahead(items, spool.settings)))
            except Refused as error:
                self._refused.append(_refusal(id, error))

    def store(self, *, blocking: bool = True) -> Verdicts:
        """Unless it is `blocking`, it raises Busy rather than wait for another writer, and can be called again."""
        stored = Verdicts()
        try:
            if self._opened:
                with self._spool.write(blocking=blocking) as tx:
                    for id, carried, envelope, items in self._opened:
                        try:
                            _store(tx, id, carried, envelope, items)
                            stored.confirmed.append(id)
                        except Refused as error:
                            stored.refused.append(_refusal(id, error))
        except AgentCommError as error:
            if isinstance(error, Busy) and not blocking:
                raise
            stored = Verdicts([], [_refusal(id, error) for id, *_ in self._opened])
        verdicts = Verdicts(stored.confirmed, self._refused + stored.refused)
        for refusal in verdicts.refused:
            counters.refusals["envelope", refusal.error] += 1
        return verdicts


def take_records(spool: Spool, keys: Keyring, known: Roster, peer: str, offered: list[Any]) -> Roster:
    """Revocations are taken only from a node that is in the mesh now, which is what keeps a thief from staying in."""
    news = known.news_in(offered) if known.inside else []
    if not news or (peer not in known.membership.nodes and not known.introduces(peer, news)):
        return known
    with spool.write() as tx:
        current = known if tx.meta("roster") == known.stamp else Roster(tx)
        if current.mesh != known.mesh:
            return current
        if not current.inside or peer not in current.membership.nodes:
            return roster.merge(tx, current.introduces(peer, news))
        own = [record for record in news if record.kind == CARD and record.signer == current.me]
        merged = roster.merge(tx, [record for record in news if record not in own], current)
        for record in current.news_in(record.to_wire() for record in own[-1:]):
            identity.met_own_card(tx, keys, record)
        return Roster(tx) if own else merged


def check_standing(known: Roster, peer: str) -> None:
    if peer in known.peers:
        return
    if not known.inside:
        raise Declined("That node is no longer in the mesh.", code="left", records=known.evidence_against(known.me))
    if peer in known.membership.revoked:
        raise Declined("The caller was revoked from the mesh.", code="revoked", records=known.evidence_against(peer))
    raise Declined(
        "That node does not know this one as part of its mesh.",
        code=UNKNOWN_CALLER,
        records=known.evidence_against(peer),
    )


def _open(keys: Keyring, known: Roster, peer: str, data: bytes) -> tuple[Envelope, list[Any] | None]:
    """The envelope and its items, or None for one that is only to be held."""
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


def _store(tx: Transaction, id: str, carried: Carried, envelope: Envelope, items: list[Any] | None) -> None:
    origin = tx.row("SELECT id, role, epoch FROM peers WHERE id = ? AND admitted", envelope.origin)
    if origin is None:
        raise Refused("The envelope's origin is not known yet.", code="unknown_origin")
    if items is None:
        hub.hold(tx, id, envelope, carried.envelope)
    else:
        Arrivals(tx, origin, carried.held).apply(items)


def _refusal(id: str, error: AgentCommError) -> Refusal:
    return Refusal(id, error.code, error.message, retry=not isinstance(error, Refused) or error.code in _PASSING)
