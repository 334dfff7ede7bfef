"""Consuming the entries under a node's topics: its mailbox and blocks, the members, the cards and the directory."""

import logging
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import msgspec

from agent_comm.crypto.encoding import dumps, unframe
from agent_comm.crypto.errors import Refused
from agent_comm.crypto.schema import Text, convert
from agent_comm.node.errors import AgentCommError, InvalidInput, as_json
from agent_comm.node.federation import receiver
from agent_comm.node.federation.protocol import SyncProtocol
from agent_comm.node.federation.wire import RawEnvelope
from agent_comm.node.mesh import cards, feed_reader, pairing
from agent_comm.node.mesh.feeds import FeedRecord, Position
from agent_comm.node.mesh.membership import ADMISSION
from agent_comm.node.mesh.roster import Roster
from agent_comm.node.nats import record_sync, wire
from agent_comm.node.nats.publisher import Publisher
from agent_comm.node.nats.wire import (
    CARDS,
    DIRECTORY,
    MEMBERS,
    UNKNOWN_ORIGIN,
    ReplayFilter,
    StreamEntry,
    StreamMessage,
    UnsignedMessage,
)

log = logging.getLogger(__name__)

DROPPED = "nats_dropped"
# A joiner waits this long for its answer, so an older request would admit a node that never hears of it.
JOIN_SECONDS = 40.0


class _Addresses(msgspec.Struct):
    """The part of an envelope's head that must match its stream message."""

    origin: Text = msgspec.field(name="from")
    to: Text


@dataclass(frozen=True)
class Fetched:
    """A stream message with its whole body."""

    seq: int
    message: StreamMessage
    body: bytes
    held: float


@dataclass
class StoreResult:
    """What storing a batch leaves to be done on the protocol's thread."""

    dropped: list[str] = field(default_factory=list)
    offers: list[tuple[Fetched, list[Any]]] = field(default_factory=list)
    feeds: dict[int, list[FeedRecord]] = field(default_factory=dict)
    """The checked feed records of each offer, by its entry."""
    answers: list[UnsignedMessage] = field(default_factory=list)


class Consumer:
    """Call `screen` and `complete` for each entry; then `store` (in any thread) and `finish` for a batch."""

    def __init__(self, protocol: SyncProtocol, publisher: Publisher, counts: Counter[tuple[str, str]]) -> None:
        self._protocol, self._publisher, self._counts = protocol, publisher, counts
        self._replays = ReplayFilter()
        self._mesh, self._me = protocol.roster.mesh, protocol.roster.me
        self._own_card: cards.Card | None = None
        is_restricted = self._me in protocol.roster.membership.restricted
        self.record_topics = (MEMBERS, DIRECTORY) if is_restricted else (MEMBERS, CARDS, DIRECTORY)
        self.mailbox, self.blocks = wire.mailbox(self._me), wire.blocks(self._me)
        self.topics = *self.record_topics, self.mailbox, self.blocks

    def screen(self, topic: str, entry: StreamEntry) -> StreamMessage | None:
        """An entry's message, or None if it is not worth fetching the parts of."""
        limits = self._protocol.spool.settings.limits
        self._publisher.checkpoint.saw(entry.seq, entry.data)
        try:
            message = StreamMessage.read(entry.data, self._mesh, topic)
            kinds = (wire.RECORDS,) if topic in self.record_topics else (wire.ENVELOPE, wire.JOIN)
            if message.head.kind not in ((wire.BLOCK,) if topic == self.blocks else kinds):
                # The answer to this node's own join, or something from a later release
                return None
            is_join = message.head.kind == wire.JOIN
            if message.head.size > (limits.stranger_request_bytes if is_join else limits.request_bytes):
                raise Refused("The stream message is too large.", code="too_large")
            # A publisher of admissions may be introducing itself.
            if not is_join and topic != MEMBERS:
                self._check_signer(topic, entry.seq, message)
            self._replays.check(message, entry.seq)
        except Refused as error:
            self._counts[DROPPED, error.code] += 1
            return None
        return message

    def _check_signer(self, topic: str, seq: int, message: StreamMessage) -> None:
        try:
            message.check_signer(self._protocol.roster)
        except Refused as error:
            if error.code == UNKNOWN_ORIGIN:
                self._publisher.checkpoint.note_unknown(topic, message.signer, seq)
            raise

    def complete(self, entry: StreamEntry, message: StreamMessage, parts: list[bytes]) -> Fetched | None:
        try:
            return Fetched(entry.seq, message, message.body(parts), self._publisher.held(entry))
        except Refused as error:
            self._counts[DROPPED, error.code] += 1
            return None

    def store(self, topic: str, batch: list[Fetched]) -> StoreResult:
        """Stores a batch. It raises if the node itself fails, and the batch must then be read again."""
        try:
            return self._store(topic, batch)
        except (ArithmeticError, LookupError, RecursionError, TypeError, ValueError):
            # Otherwise it would be read again for ever, and block all that is behind it.
            if len(batch) == 1:
                log.exception("Failed on a stream message from %s", batch[0].message.signer)
                return StoreResult(dropped=["failed"])
        result = StoreResult()
        for part in (self.store(topic, [fetched]) for fetched in batch):
            result.dropped += part.dropped
            result.offers += part.offers
            result.feeds |= part.feeds
            result.answers += part.answers
        return result

    def _store(self, topic: str, batch: list[Fetched]) -> StoreResult:
        result = StoreResult()
        if topic not in self.record_topics:
            self._store_mail([each for each in batch if each.message.head.kind == wire.ENVELOPE], result)
            joins = (each for each in batch if each.message.head.kind == wire.JOIN and each.held < JOIN_SECONDS)
            result.answers = [self._admit(fetched, result) for fetched in joins]
            return result
        for fetched in batch:
            try:
                result.offers.append((fetched, record_sync.records_in(topic, fetched.body)))
            except Refused as error:
                result.dropped.append(error.code)
        (self._store_members if topic == MEMBERS else self._store_directory)(result)
        return result

    def _merge(self, roster: Roster, source: str, records: list[Any]) -> Roster:
        return receiver.merge_records(self._protocol.spool, self._protocol.keys, roster, source, records)

    def _store_members(self, result: StoreResult) -> None:
        """Merges membership records. A revocation takes effect at once, so its node's later messages do not count."""
        roster, merge = self._protocol.roster, self._merge
        # Admissions alone put nobody out, so a run of them is merged at once, as from this node.
        admissions: list[Any] = []
        for fetched, records in result.offers:
            signer = fetched.message.signer
            if signer not in roster.membership.nodes:
                roster, admissions = merge(merge(roster, self._me, admissions), signer, _admissions(records)), []
            if signer not in roster.membership.nodes:
                result.dropped.append("revoked_origin" if signer in roster.membership.revoked else UNKNOWN_ORIGIN)
            elif _admissions(records) == records:
                admissions += records
            else:
                roster, admissions = merge(merge(roster, self._me, admissions), signer, records), []
        merge(roster, self._me, admissions)

    def _store_directory(self, result: StoreResult) -> None:
        roster, others = self._protocol.roster, []
        for record in roster.news_in(each for _, records in result.offers for each in records):
            if record.signer != self._me:
                others.append(record.to_wire())
            elif (card := cards.parse(record)).outranks(self._own_card):
                self._own_card = card
        roster = self._merge(roster, self._me, others)
        result.feeds = {fetched.seq: feed_reader.checked(self._mesh, records) for fetched, records in result.offers}
        offered = [each for records in result.feeds.values() for each in records]
        receiver.merge_feeds(self._protocol.spool, self._protocol.keys, roster, offered)

    def has_own_card(self) -> bool:
        return self._own_card is not None

    def store_own_card(self) -> None:
        """Call it once all cards are read: a restored node that outbid each old one would take itself for a clone."""
        if self._own_card is not None:
            self._merge(self._protocol.roster, self._me, [self._own_card.record.to_wire()])
        self._own_card = None

    def _store_mail(self, batch: list[Fetched], result: StoreResult) -> None:
        protocol, roster = self._protocol, self._protocol.roster
        envelopes, origin = [], ""
        for fetched in batch:
            try:
                head = convert(unframe(fetched.body)[0], _Addresses)
                if (head.origin, head.to) != (fetched.message.signer, self._me):
                    raise Refused("The envelope is not from its publisher to this node.", code="misplaced")
                if fetched.message.signer not in roster.peers:
                    raise Refused("The envelope's origin is no peer.", code=UNKNOWN_ORIGIN)
            except Refused as error:
                result.dropped.append(error.code)
            else:
                envelopes.append(RawEnvelope(fetched.body, fetched.held))
                origin = fetched.message.signer
        if not envelopes:
            return
        # All are for this node, so it makes no difference which of the origins stands as the caller.
        acks = receiver.OpenedBatch(protocol.spool, protocol.keys, roster, origin, envelopes).commit()
        for rejection in acks.refused:
            if rejection.retry and rejection.error != UNKNOWN_ORIGIN:
                raise AgentCommError(rejection.message, code=rejection.error)
        result.dropped += [rejection.error for rejection in acks.refused]

    def _admit(self, fetched: Fetched, result: StoreResult) -> UnsignedMessage:
        joiner = fetched.message.signer
        try:
            answer = pairing.admit(self._protocol.spool, self._protocol.keys, joiner, fetched.body)
        except AgentCommError as error:
            if not isinstance(error, Refused | InvalidInput) and error.code != "not_allowed":
                raise
            result.dropped.append(error.code)
            answer = dumps(as_json(error)).encode()
        return UnsignedMessage(wire.mailbox(joiner), wire.ANSWER, answer, fetched.message.id)

    def finish(self, topic: str, result: StoreResult) -> None:
        """Counts what was dropped and notes which records the stream holds. Refresh the protocol first."""
        roster, checkpoint = self._protocol.roster, self._publisher.checkpoint
        self._counts.update((DROPPED, reason) for reason in result.dropped)
        for fetched, records in result.offers:
            signer = fetched.message.signer
            if signer in roster.membership.nodes:
                first, in_feeds = min([fetched.seq, *fetched.message.head.parts]), result.feeds.get(fetched.seq, [])
                self._publisher.records.note(roster, signer, first, records)
                self._publisher.feeds.note(signer, first, in_feeds)
                named = [r.signer for r in roster.news_in(records)] if topic != MEMBERS else []
                own = (each for each in in_feeds if each.record.signer == self._me)
                self._protocol.own_feeds_seen.update((r.audience, Position(r.generation, r.seq + 1)) for r in own)
                named += (each.record.signer for each in in_feeds)
            else:
                named = [signer]
            for node in named:
                if node not in roster.membership.nodes and node not in roster.membership.revoked:
                    checkpoint.note_unknown(topic, node, fetched.seq)


def _admissions(records: list[Any]) -> list[Any]:
    return [wire for wire in records if wire.get("kind") == ADMISSION]
