"""Choosing and sealing what goes to a peer next. It only reads the spool, so a busy writer never holds it up.

A peer has one *batch* of envelopes in flight at a time, which makes batches grow under load, as far as the link carries
one in a fraction of a second. Rows are chosen by priority. Inside a batch they keep the order of their queueing.
"""

import math
from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass, field

import msgspec

from agent_comm.crypto.envelopes import Envelope, envelope_id
from agent_comm.crypto.errors import Refused
from agent_comm.node import counters, uptime
from agent_comm.node.agents.directory import BROKER
from agent_comm.node.federation import outbox_items, store
from agent_comm.node.federation.backoff import MAX_BUSY_FAILURES
from agent_comm.node.federation.batching import Batcher
from agent_comm.node.federation.confirms import Confirm, ConfirmQueue
from agent_comm.node.federation.pacing import Pacer
from agent_comm.node.federation.streams import BATCH_ROWS, HELD, Cursors, Stream
from agent_comm.node.federation.wire import HEAD_BYTES, PROXY_REMEDY, Acks, RawEnvelope, answer_timeout
from agent_comm.node.mail.outbox import MESSAGE, NORMAL_PRIORITY
from agent_comm.node.mesh.keyring import Keyring
from agent_comm.node.mesh.roster import Roster
from agent_comm.node.release import TRANSFERS
from agent_comm.node.spool.database import Row, Snapshot
from agent_comm.node.spool.errors import Busy

# With its head, a batch stays under the 1 MiB that nginx takes by default.
BATCH_BYTES = 1024 * 1024 - HEAD_BYTES
_FIRST_BATCH_BYTES, _MIN_BATCH_BYTES = 32 * 1024, 8 * 1024
# A hub cannot split an envelope, and its link to the destination may be slower than this one.
_HELD_ENVELOPE_BYTES = 32 * 1024
# Each lost batch halves the next, this many times.
_MAX_LOSSES = 4
# An envelope's head, the sealed box and the JSON around the items
_ENVELOPE_BYTES = 1024
# After this long, a proxy's limit is tried again, since someone may have raised it.
_PROXY_SECONDS = 600.0


@dataclass(slots=True)
class _Unacked:
    """An envelope that has been sent. Its bytes are not kept: its rows are read again if it is lost."""

    id: str
    stream: Stream
    rows: list[int]
    size: int
    before: Cursors
    """The stream's cursors before this batch."""
    by_transfer: frozenset[int] = frozenset()
    """The rows whose item only names its transfer."""

    def rewind(self) -> None:
        """A proxy may drop large requests. So batches shrink, and then one large item is skipped for a while."""
        stream = self.stream
        if self.size > BATCH_BYTES >> _MAX_LOSSES:
            if stream.losses >= _MAX_LOSSES and len(self.rows) == 1:
                stream.error = f"An item of {self.size:,} bytes does not get through. Does a proxy limit request sizes?"
                return
            stream.losses = min(stream.losses + 1, _MAX_LOSSES)
        stream.rewind(self.before)


_Batch = list[tuple[_Unacked, RawEnvelope]]


@dataclass(slots=True)
class _Window:
    """One peer's streams by destination, and its batch in flight."""

    streams: dict[str, Stream] = field(default_factory=dict)
    pacer: Pacer = field(default_factory=lambda: Pacer(_FIRST_BATCH_BYTES, _MIN_BATCH_BYTES, BATCH_BYTES))
    in_flight: list[_Unacked] = field(default_factory=list)
    in_response: bool = False
    size: int = 0
    sent_at: float = 0
    deadline: float = 0
    # Given up on, but a late ack still counts: otherwise a very slow connection would repeat one batch for ever.
    overdue: deque[_Unacked] = field(default_factory=lambda: deque(maxlen=256))
    # The smallest batch that a proxy has refused in a request, and until when that counts
    refused_size: int = 0
    refused_until: float = -math.inf


class _Budget:
    """The bytes left in a batch, and the limit on one item. An item may exceed the batch if it travels alone."""

    def __init__(self, left: int, limit: int, why_not: str, *, alone: bool) -> None:
        self._left, self.limit, self._alone = left - _ENVELOPE_BYTES, limit - _ENVELOPE_BYTES, alone
        self.why_not = why_not

    def take(self, size: int) -> bool:
        if size > self._left and not self._alone:
            return False
        self._left, self._alone = self._left - size, False
        return True


class Sender:
    """Wherever a method takes `through`, those are the nodes whose mail the peer, a hub, should be given."""

    def __init__(self) -> None:
        self.confirms = ConfirmQueue()
        self.batcher = Batcher()
        self.transfer_errors: dict[str, str] = {}
        """By peer: why it gets no more of some transfer."""
        self._windows: dict[str, _Window] = defaultdict(_Window)
        # By node: the last row that may leave
        self._last_outbox: dict[str, int] = {}
        self._last_held: dict[str, int] = {}
        self._scanned = 0

    def scan(self, db: Snapshot, now: float) -> list[str]:
        """Notices new rows, and returns the nodes that they are for."""
        held = dict(map(tuple, db.rows(store.NEW_HELD, max(self._last_held.values(), default=0))))
        self._last_held |= held
        nodes, more = list(held), True
        while more:
            found = db.rows(store.NEW_OUTBOX, self._scanned)
            for node, last, has_mail, _ in found:
                self._scanned = max(self._scanned, last)
                self.batcher.add(node, last, now, only_receipts=not has_mail)
                nodes.append(node)
            more = sum(row[3] for row in found) == store.SLICE_ROWS
        self._last_outbox |= self.batcher.release(now)
        return nodes

    def _last_row(self, stream: Stream) -> int:
        if stream.destination == HELD:
            return self._last_held.get(stream.peer, 0)
        return self._last_outbox.get(stream.destination, 0)

    def ready(self, roster: Roster, peer: str, through: Iterable[str], now: float) -> list[Stream]:
        """The streams that have rows to send to a peer now."""
        window = self._windows[peer]
        if window.in_flight:
            if now < window.deadline:
                return []
            self.give_up(peer)
        ready, streams = [], window.streams
        for destination in (peer, HELD, *through):
            stream = streams.get(destination) or streams.setdefault(destination, Stream(peer, destination))
            sealable = destination == HELD or destination in roster.cards
            if sealable and self._last_row(stream) > min(stream.cursors) and stream.paused_until <= now:
                ready.append(stream)
        return ready

    def next_batch(
        self,
        db: Snapshot,
        keys: Keyring,
        roster: Roster,
        peer: str,
        through: Iterable[str],
        now: float,
        room: int,
        in_response: bool = False,
        holds_transfers: bool = True,
    ) -> list[RawEnvelope]:
        """Up to `room` bytes of envelopes for a peer. They are in flight from now on.

        Unless the peer `holds_transfers`, long mail that goes through it stays in its envelope.
        """
        window, size = self._windows[peer], 0
        batch: _Batch = []
        waiting = [(stream, stream.next_rows(db)) for stream in self.ready(roster, peer, through, now)]
        # Between equal priorities the stream that is furthest behind goes first, so that a flood starves no other.
        waiting.sort(key=lambda pair: [(-row["priority"], row["seq"]) for row in pair[1][:1]])
        for stream, rows in waiting:
            budget = self._budget(roster, stream, room, size, not in_response and now < window.refused_until)
            if stream.destination == HELD:
                batch += self._read_held(db, stream, rows, budget)
            else:
                card = roster.cards[stream.destination]
                by_transfer = TRANSFERS in card.features and (holds_transfers or not stream.to_hub)
                before, chosen = stream.cursors.copy(), self._choose(db, roster, stream, rows, budget, by_transfer)
                batch += self._seal(keys, roster, stream, chosen, before, by_transfer, now)
            size = sum(unacked.size for unacked, _ in batch)
        if batch:
            window.in_flight = [unacked for unacked, _ in batch]
            window.in_response, window.size, window.sent_at = in_response, size, now
            window.deadline = now + self.timeout(peer, size)
            counters.carried("out", [unacked.size for unacked in window.in_flight])
        return [envelope for _, envelope in batch]

    def timeout(self, peer: str, size: int) -> float:
        """How long an answer to so many bytes may take. Each loss allows for a link that is half as fast."""
        return answer_timeout(size << max((sent.stream.losses for sent in self._windows[peer].in_flight), default=0))

    def _budget(self, roster: Roster, stream: Stream, room: int, used: int, meets_proxy: bool) -> _Budget:
        window, why_not = self._windows[stream.peer], "that node accepts. Raise its limits.request_bytes."
        # What goes through a hub must also fit its destination.
        limit = min(room, roster.cards[stream.destination].limit - HEAD_BYTES) if stream.to_hub else room
        batch = min(window.pacer.window, room)
        if meets_proxy:
            batch = min(batch, window.refused_size // 2)
            if window.refused_size <= limit:
                limit, why_not = window.refused_size - 1, f"a proxy on the way accepts (HTTP 413). {PROXY_REMEDY}"
        return _Budget(min(batch - used, limit, BATCH_BYTES >> stream.losses), limit, why_not, alone=not used)

    def _read_held(self, db: Snapshot, stream: Stream, rows: list[Row], budget: _Budget) -> _Batch:
        before, chosen = stream.cursors.copy(), []
        for row in rows:
            if row["size"] <= budget.limit:
                if not budget.take(row["size"]):
                    break
                chosen.append(row)
            stream.passed(row)
        else:
            self._reached_end(stream, rows)
        batch: _Batch = []
        for seq, id, created_at, stamp, *_ in sorted(map(tuple, chosen)):
            held = -uptime.seconds_until(db.uptime, stamp, created_at - db.now)
            envelope = RawEnvelope(db.value(store.HELD_ENVELOPE, seq), max(held, 0))
            batch.append((_Unacked(id, stream, [seq], len(envelope.data), before), envelope))
        return batch

    def _reached_end(self, stream: Stream, rows: list[Row]) -> None:
        if len(rows) < BATCH_ROWS:
            stream.exhausted(self._last_row(stream))

    def _choose(
        self, db: Snapshot, roster: Roster, stream: Stream, rows: list[Row], budget: _Budget, by_transfer: bool
    ) -> list[tuple[Row, bytes]]:
        """As many of a stream's next rows as fit, each with its item, in the order in which they were queued."""
        chosen = []
        for row, item in outbox_items.build(db, rows, roster.epoch, by_transfer=by_transfer):
            if item is None:
                self.confirms.append(Confirm("spent", [row["seq"]]))
            elif (size := len(encoded := msgspec.json.encode(item)) + 1) > budget.limit:
                error = f"{item['id'] if isinstance(item, dict) else item.id} is larger than {budget.why_not}"
                stream.skipped = row["seq"], error
                self.confirms.append(Confirm("skipped", [row["seq"]], error=error))
            elif budget.take(size):
                chosen.append((row, encoded))
            else:
                break
            stream.passed(row)
        else:
            self._reached_end(stream, rows)
        return sorted(chosen, key=lambda pair: pair[0]["seq"])

    def _seal(
        self,
        keys: Keyring,
        roster: Roster,
        stream: Stream,
        chosen: list[tuple[Row, bytes]],
        before: Cursors,
        by_transfer: bool,
        now: float,
    ) -> _Batch:
        if not chosen:
            return []
        to, key = stream.destination, roster.cards[stream.destination].key
        self.batcher.sent(to, sum(row["kind"] == MESSAGE for row, _ in chosen), now)
        batch: _Batch = []
        for priority, part in (
            _split(chosen) if stream.to_hub and stream.peer != BROKER else [(NORMAL_PRIORITY, chosen)]
        ):
            try:
                data = Envelope.seal(keys.identity, roster.mesh, to, key, (item for _, item in part)).to_bytes()
            except Refused as error:
                stream.pause(before, error.message, now)
                return []
            seqs = [row["seq"] for row, _ in part]
            named = frozenset(row["seq"] for row, _ in part if outbox_items.names_transfer(row, by_transfer))
            unacked = _Unacked(envelope_id(data), stream, seqs, len(data), before, named)
            batch.append((unacked, RawEnvelope(data, priority=priority)))
        return batch

    def acknowledge(self, peer: str, epoch: str, acks: Acks, now: float, *, ends_response: bool | None = None) -> None:
        """Confirms or rewinds the envelopes that a peer has acked or rejected.

        `ends_response` says that no more acks will come for a batch that went in a response (True) or in a request
        (False). Whatever is left of such a batch goes again.
        """
        window, paused = self._windows[peer], set[str]()
        confirmed, refused = set(acks.confirmed), {rejection.id: rejection for rejection in acks.refused}
        was_in_flight = bool(window.in_flight)

        def pause(sent: _Unacked, error: str | None) -> None:
            """A batch counts as one failure of a stream, however many envelopes it has."""
            if sent.stream.destination in paused:
                sent.stream.rewind(sent.before)
            else:
                sent.stream.pause(sent.before, error, now)
            paused.add(sent.stream.destination)

        for sent in (*window.overdue, *window.in_flight):
            if sent.id not in confirmed and sent.id not in refused:
                continue
            (window.in_flight if sent in window.in_flight else window.overdue).remove(sent)
            stream, rejection = sent.stream, refused.get(sent.id)
            stream.losses = max(stream.losses - 1, 0)
            if stream.destination == HELD:
                if rejection is None or not rejection.retry:
                    self.confirms.append(Confirm("collected", sent.rows))
            elif rejection is not None:
                if rejection.error == Busy.code:
                    stream.rejections = min(stream.rejections, MAX_BUSY_FAILURES)
                pause(sent, rejection.message)
            else:
                self._confirm(sent, peer, epoch, is_healthy=stream.destination not in paused)
        if was_in_flight and not window.in_flight:
            window.pacer.answered(window.size, window.sent_at, now)
        if window.in_response == ends_response:
            for sent in window.in_flight:
                pause(sent, None)
            self.give_up(peer)

    def _confirm(self, sent: _Unacked, peer: str, epoch: str, *, is_healthy: bool) -> None:
        stream = sent.stream
        if is_healthy:
            stream.rejections, stream.error = 0, None
        if stream.skipped and stream.skipped[0] in sent.rows:
            stream.skipped = None
        self.confirms.append(
            Confirm("relayed" if stream.to_hub else "delivered", sent.rows, peer, epoch, sent.by_transfer)
        )

    def give_up(self, peer: str, *, only_request: bool = False) -> None:
        """Stops waiting for the batch in flight, so that its rows go again."""
        window = self._windows[peer]
        if window.in_flight and not (only_request and window.in_response):
            for sent in window.in_flight:
                sent.rewind()
            window.overdue.extend(window.in_flight)
            window.in_flight = []
            window.pacer.lost()

    def refused_by_proxy(self, peer: str, now: float) -> None:
        """Has the batch in flight go again in smaller ones, since a proxy takes no request of its size."""
        window = self._windows[peer]
        for sent in window.in_flight:
            sent.stream.rewind(sent.before)
        window.in_flight, window.refused_size, window.refused_until = [], window.size, now + _PROXY_SECONDS

    def restart(self, node: str) -> None:
        """Sends everything to or through a node again, at once."""
        for window in self._windows.values():
            for stream in window.streams.values():
                if node in (stream.peer, stream.destination):
                    stream.restart()
        if node in self._windows:
            self._windows[node].refused_until = -math.inf

    def forget(self, peer: str) -> None:
        self._windows.pop(peer, None)

    def resend_unanswered(self, db: Snapshot, now: float) -> None:
        for window in self._windows.values():
            for stream in window.streams.values():
                # Until the confirms are written, what a hub has just taken looks as if it had not.
                if not (now < stream.check_at or window.in_flight or (stream.to_hub and self.confirms)):
                    stream.resend_unanswered(db, now)

    def error(self, peer: str, destination: str | None = None) -> str | None:
        """Why rows to a peer, or through it to one destination, do not leave."""
        streams = self._windows[peer].streams.values() if peer in self._windows else ()
        errors = (s.error or (s.skipped and s.skipped[1]) for s in streams if destination in (None, s.destination))
        return next(filter(None, errors), self.transfer_errors.get(peer))


def _split(chosen: list[tuple[Row, bytes]]) -> list[tuple[int, list[tuple[Row, bytes]]]]:
    """The items as small envelopes of one priority each, so that a hub can let urgent ones pass."""
    parts: list[tuple[int, list[tuple[Row, bytes]]]] = []
    room = 0
    for row, item in chosen:
        priority = row["priority"] if row["kind"] == MESSAGE else NORMAL_PRIORITY
        if not parts or parts[-1][0] != priority or len(item) > room:
            parts.append((priority, []))
            room = _HELD_ENVELOPE_BYTES
        parts[-1][1].append((row, item))
        room -= len(item)
    return parts
