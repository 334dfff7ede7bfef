"""What a node makes of the entries under its three topics: its mailbox, the members, and the cards."""

import logging
from collections import Counter
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from agent_comm.crypto.encoding import Fields, dumps, unframe
from agent_comm.crypto.errors import Refused
from agent_comm.node.errors import AgentCommError, InvalidInput, as_json
from agent_comm.node.federation import receiver
from agent_comm.node.federation.wire import Carried, Sync
from agent_comm.node.mesh import cards, pairing
from agent_comm.node.mesh.membership import ADMISSION
from agent_comm.node.nats import record_sync, wire
from agent_comm.node.nats.publisher import Custody
from agent_comm.node.nats.wire import CARDS, MEMBERS, UNKNOWN_ORIGIN, Draft, Entry, Posting, Replays

log = logging.getLogger(__name__)

DROPPED = "nats_dropped"
# A joiner waits this long for its answer, so an older request would admit a node that never hears of it.
JOIN_SECONDS = 40.0


@dataclass(frozen=True)
class Arrival:
    seq: int
    posting: Posting
    body: bytes
    held: float


@dataclass
class Outcome:
    """What storing a batch leaves to be done on the exchange's own thread."""

    dropped: list[str] = field(default_factory=list)
    offers: list[tuple[Arrival, list[Any]]] = field(default_factory=list)
    answers: list[Draft] = field(default_factory=list)


class Reader:
    """For each entry `screen` and `complete`; then for a batch `store`, which may run in a thread, and `settle`."""

    def __init__(self, custody: Custody, counts: Counter[tuple[str, str]]) -> None:
        self._custody = custody
        self._exchange = custody.exchange
        self._counts = counts
        self._replays = Replays()
        self._mesh, self._me = self._exchange.roster.mesh, self._exchange.roster.me
        self._own_card: cards.Card | None = None
        self.topics = MEMBERS, CARDS, wire.mailbox(self._me)

    def screen(self, topic: str, entry: Entry) -> Posting | None:
        """None for an entry that is not worth fetching the parts of."""
        limits = self._exchange.spool.settings.limits
        self._custody.bookmark.saw(entry.seq, entry.data)
        try:
            posting = Posting.read(entry.data, self._mesh, topic)
            kinds = (wire.RECORDS,) if topic in (MEMBERS, CARDS) else (wire.ENVELOPE, wire.JOIN)
            if posting.kind not in kinds:
                # The answer to this node's own join, or something from a later release
                return None
            if posting.size > (limits.stranger_request_bytes if posting.kind == wire.JOIN else limits.request_bytes):
                raise Refused("The posting is too large.", code="too_large")
            # A poster of admissions may be introducing itself.
            if posting.kind != wire.JOIN and topic != MEMBERS:
                self._check_signer(topic, entry.seq, posting)
            self._replays.check(posting, entry.seq)
        except Refused as error:
            self._counts[DROPPED, error.code] += 1
            return None
        return posting

    def _check_signer(self, topic: str, seq: int, posting: Posting) -> None:
        try:
            posting.check_signer(self._exchange.roster)
        except Refused as error:
            if error.code == UNKNOWN_ORIGIN:
                self._custody.bookmark.met_stranger(topic, posting.signer, seq)
            raise

    def complete(self, entry: Entry, posting: Posting, parts: list[bytes]) -> Arrival | None:
        try:
            return Arrival(entry.seq, posting, posting.body(parts), self._custody.held(entry))
        except Refused as error:
            self._counts[DROPPED, error.code] += 1
            return None

    def store(self, topic: str, batch: list[Arrival]) -> Outcome:
        """Raises if the node itself fails, and the batch must then be read again."""
        try:
            return self._store(topic, batch)
        except (ArithmeticError, LookupError, RecursionError, TypeError, ValueError):
            # It would be read again for ever, and nothing behind it ever.
            if len(batch) == 1:
                log.exception("Failed on a posting from %s", batch[0].posting.signer)
                return Outcome(dropped=["failed"])
        outcome = Outcome()
        for part in (self.store(topic, [arrival]) for arrival in batch):
            outcome.dropped += part.dropped
            outcome.offers += part.offers
            outcome.answers += part.answers
        return outcome

    def _store(self, topic: str, batch: list[Arrival]) -> Outcome:
        outcome = Outcome()
        if topic not in (MEMBERS, CARDS):
            self._store_mail([a for a in batch if a.posting.kind == wire.ENVELOPE], outcome)
            joins = (a for a in batch if a.posting.kind == wire.JOIN and a.held < JOIN_SECONDS)
            outcome.answers = [self._admit(arrival, outcome) for arrival in joins]
            return outcome
        for arrival in batch:
            try:
                outcome.offers.append((arrival, record_sync.records_in(topic, arrival.body)))
            except Refused as error:
                outcome.dropped.append(error.code)
        (self._store_members if topic == MEMBERS else self._store_cards)(outcome)
        return outcome

    def _store_members(self, outcome: Outcome) -> None:
        """A revocation takes effect before the next posting, so that the revoked node has no say in that."""
        exchange, known = self._exchange, self._exchange.roster
        take = partial(receiver.take_records, exchange.spool, exchange.keys)
        # Admissions alone put nobody out, so a run of them is merged at once, as from this node.
        admissions: list[Any] = []
        for arrival, records in outcome.offers:
            poster = arrival.posting.signer
            if poster not in known.membership.nodes:
                known, admissions = take(take(known, self._me, admissions), poster, _admissions(records)), []
            if poster not in known.membership.nodes:
                outcome.dropped.append("revoked_origin" if poster in known.membership.revoked else UNKNOWN_ORIGIN)
            elif _admissions(records) == records:
                admissions += records
            else:
                known, admissions = take(take(known, self._me, admissions), poster, records), []
        take(known, self._me, admissions)

    def _store_cards(self, outcome: Outcome) -> None:
        exchange, others = self._exchange, []
        for record in exchange.roster.news_in(each for _, records in outcome.offers for each in records):
            if record.signer != self._me:
                others.append(record.to_wire())
            elif (card := cards.parse(record)).outranks(self._own_card):
                self._own_card = card
        receiver.take_records(exchange.spool, exchange.keys, exchange.roster, self._me, others)

    def has_own_card(self) -> bool:
        return self._own_card is not None

    def store_own_card(self) -> None:
        """Once all cards are read. A restored node that outbid each of its old ones would take itself for a clone."""
        exchange, card = self._exchange, self._own_card
        if card is not None:
            receiver.take_records(exchange.spool, exchange.keys, exchange.roster, self._me, [card.record.to_wire()])
        self._own_card = None

    def _store_mail(self, batch: list[Arrival], outcome: Outcome) -> None:
        exchange, known = self._exchange, self._exchange.roster
        carried, origin = [], ""
        for arrival in batch:
            try:
                head = Fields(unframe(arrival.body)[0])
                if (head.text("from"), head.text("to")) != (arrival.posting.signer, self._me):
                    raise Refused("The envelope is not from its poster to this node.", code="misplaced")
                if arrival.posting.signer not in known.peers:
                    raise Refused("The envelope's origin is no peer.", code=UNKNOWN_ORIGIN)
            except Refused as error:
                outcome.dropped.append(error.code)
            else:
                carried.append(Carried(arrival.body, arrival.held))
                origin = arrival.posting.signer
        if not carried:
            return
        # All are for this node, so it makes no difference which of the origins stands as the caller.
        verdicts = receiver.take_in(exchange.spool, exchange.keys, known, origin, Sync("", 0, [], carried=carried))
        for refusal in verdicts.refused:
            if refusal.retry and refusal.error != UNKNOWN_ORIGIN:
                raise AgentCommError(refusal.message, code=refusal.error)
        outcome.dropped += [refusal.error for refusal in verdicts.refused]

    def _admit(self, arrival: Arrival, outcome: Outcome) -> Draft:
        joiner = arrival.posting.signer
        try:
            answer = pairing.admit(self._exchange.spool, self._exchange.keys, joiner, arrival.body)
        except AgentCommError as error:
            if not isinstance(error, Refused | InvalidInput) and error.code != "not_allowed":
                raise
            outcome.dropped.append(error.code)
            answer = dumps(as_json(error)).encode()
        return Draft(wire.mailbox(joiner), wire.ANSWER, answer, arrival.posting.head.id)

    def settle(self, topic: str, outcome: Outcome) -> None:
        """After the exchange has been refreshed."""
        known, bookmark = self._exchange.roster, self._custody.bookmark
        self._counts.update((DROPPED, reason) for reason in outcome.dropped)
        for arrival, records in outcome.offers:
            poster = arrival.posting.signer
            if poster in known.membership.nodes:
                self._custody.board.note(known, poster, min([arrival.seq, *arrival.posting.parts]), records)
                named = [r.signer for r in known.news_in(records)] if topic == CARDS else []
            else:
                named = [poster]
            for node in named:
                if node not in known.membership.nodes and node not in known.membership.revoked:
                    bookmark.met_stranger(topic, node, arrival.seq)


def _admissions(records: list[Any]) -> list[Any]:
    return [wire for wire in records if wire.get("kind") == ADMISSION]
