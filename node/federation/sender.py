"""Choosing and sealing what goes to a peer next. It only reads the spool, so a busy writer never holds it up.

A *stream* is a sequence of rows for one peer, with its cursor in memory: the peer's own part of the outbox, the part of
an unreachable node (if the peer is a hub), or what this node holds for the peer (if this node is one). A peer has one
*batch* of envelopes in flight at a time, which keeps the order and makes batches grow under load.
"""

import math
from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass, field

import msgspec

from agent_comm.crypto.envelopes import Envelope, envelope_id
from agent_comm.crypto.errors import Refused
from agent_comm.node import counters
from agent_comm.node.federation import items, store
from agent_comm.node.federation.backoff import HUB_RESEND_SECONDS, MAX_BUSY_FAILURES, RESEND_SECONDS, backoff
from agent_comm.node.federation.batching import Batcher
from agent_comm.node.federation.confirms import Confirm, ConfirmQueue
from agent_comm.node.federation.wire import HEAD_BYTES, Acks, RawEnvelope, answer_timeout
from agent_comm.node.mail.outbox import MESSAGE
from agent_comm.node.mesh.keyring import Keyring
from agent_comm.node.mesh.roster import Roster
from agent_comm.node.spool.database import Row, Snapshot
from agent_comm.node.spool.errors import Busy

BATCH_ROWS = 512
BATCH_BYTES = 1024 * 1024
# Each lost batch halves the next, this many times.
_MAX_LOSSES = 4
# An envelope's head, the sealed box and the JSON around the items
_ENVELOPE_BYTES = 1024
# Stands for the destination of the stream of envelopes that this node holds for the peer.
_HELD = "held"


@dataclass(slots=True)
class _Stream:
    peer: str
    destination: str
    cursor: int = 0
    # The cursor at the last check for rows to resend, and when the next check is due
    checked: int = 0
    check_at: float = 0
    paused_until: float = -math.inf
    rejections: int = 0
    losses: int = 0
    error: str | None = None

    @property
    def to_hub(self) -> bool:
        return self.destination not in (self.peer, _HELD)

    def rows(self, db: Snapshot, after: int, limit: int) -> list[Row]:
        query = (
            store.NEXT_HELD if self.destination == _HELD else store.NEXT_FOR_HUB if self.to_hub else store.NEXT_DIRECT
        )
        return db.rows(query, self.destination, self.peer, db.now, after, limit)

    def pause(self, first: int, error: str | None, now: float) -> None:
        """Goes back to the row `first`, and backs off unless this is the first time that an ack was merely missing."""
        self.cursor = min(self.cursor, first - 1)
        self.paused_until, self.error = now + (backoff(self.rejections) if self.rejections or error else 0), error
        self.rejections += 1


@dataclass(slots=True)
class _Unacked:
    """An envelope that has been sent. Its bytes are not kept: its rows are read again if it is lost."""

    id: str
    stream: _Stream
    rows: list[int]
    size: int

    def rewind(self) -> None:
        """A proxy may not take large requests. So batches shrink, and then one large item is skipped for a while."""
        stream = self.stream
        if self.size > BATCH_BYTES >> _MAX_LOSSES:
            if stream.losses >= _MAX_LOSSES and len(self.rows) == 1:
                stream.error = f"An item of {self.size:,} bytes does not get through. Does a proxy limit request sizes?"
                return
            stream.losses = min(stream.losses + 1, _MAX_LOSSES)
        stream.cursor = min(stream.cursor, self.rows[0] - 1)


@dataclass(slots=True)
class _Window:
    """One peer's streams by destination, and its batch in flight."""

    streams: dict[str, _Stream] = field(default_factory=dict)
    in_flight: list[_Unacked] = field(default_factory=list)
    in_response: bool = False
    deadline: float = 0
    # Given up on, but a late ack still counts: otherwise a very slow connection would repeat one batch for ever.
    overdue: deque[_Unacked] = field(default_factory=lambda: deque(maxlen=64))


class _Budget:
    """The bytes left in a batch, and the limit on one item. An item may exceed the batch if it travels alone."""

    def __init__(self, left: int, limit: int, *, alone: bool) -> None:
        self._left, self.limit, self._alone = left - _ENVELOPE_BYTES, limit - _ENVELOPE_BYTES, alone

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

    def _last_row(self, stream: _Stream) -> int:
        if stream.destination == _HELD:
            return self._last_held.get(stream.peer, 0)
        return self._last_outbox.get(stream.destination, 0)

    def ready(self, roster: Roster, peer: str, through: Iterable[str], now: float) -> list[_Stream]:
        """The streams that have rows to send to a peer now."""
        window = self._windows[peer]
        if window.in_flight:
            if now < window.deadline:
                return []
            self.give_up(peer)
        ready, streams = [], window.streams
        for destination in (peer, _HELD, *through):
            stream = streams.get(destination) or streams.setdefault(destination, _Stream(peer, destination))
            sealable = destination == _HELD or destination in roster.cards
            if sealable and self._last_row(stream) > stream.cursor and stream.paused_until <= now:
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
    ) -> list[RawEnvelope]:
        """Up to `room` bytes of envelopes for a peer. They are in flight from now on."""
        batch: list[tuple[_Unacked, RawEnvelope]] = []
        size = 0
        # The stream that is furthest behind goes first, so that a flood in one starves no other.
        for stream in sorted(self.ready(roster, peer, through, now), key=lambda stream: stream.cursor):
            # What goes through a hub must also fit its destination.
            limit = min(room, roster.cards[stream.destination].limit - HEAD_BYTES) if stream.to_hub else room
            left = min(min(BATCH_BYTES, room) - size, limit, BATCH_BYTES >> stream.losses)
            budget = _Budget(left, limit, alone=not batch)
            if stream.destination == _HELD:
                batch += self._read_held(db, stream, budget)
            else:
                batch += self._seal(db, keys, roster, stream, budget, now)
            size = sum(unacked.size for unacked, _ in batch)
        if batch:
            window = self._windows[peer]
            window.in_flight = [unacked for unacked, _ in batch]
            window.in_response, window.deadline = in_response, now + answer_timeout(size)
            counters.carried("out", [unacked.size for unacked in window.in_flight])
        return [envelope for _, envelope in batch]

    def _read_held(self, db: Snapshot, stream: _Stream, budget: _Budget) -> list[tuple[_Unacked, RawEnvelope]]:
        found: list[tuple[_Unacked, RawEnvelope]] = []
        rows = stream.rows(db, stream.cursor, BATCH_ROWS)
        for seq, id, created_at, size in rows:
            if size <= budget.limit:
                if not budget.take(size):
                    return found
                data = db.value(store.HELD_ENVELOPE, seq)
                found.append((_Unacked(id, stream, [seq], len(data)), RawEnvelope(data, max(db.now - created_at, 0))))
            stream.cursor = seq
        if len(rows) < BATCH_ROWS:
            stream.cursor = max(stream.cursor, self._last_row(stream))
        return found

    def _seal(
        self, db: Snapshot, keys: Keyring, roster: Roster, stream: _Stream, budget: _Budget, now: float
    ) -> list[tuple[_Unacked, RawEnvelope]]:
        """One envelope with as many of a stream's next rows as fit, or none."""
        chosen: dict[int, bytes] = {}
        rows = stream.rows(db, stream.cursor, BATCH_ROWS)
        for row, item in items.build(db, rows, roster.epoch):
            if item is None:
                self.confirms.append(Confirm("spent", [row["seq"]]))
            elif (size := len(encoded := msgspec.json.encode(item)) + 1) > budget.limit:
                id = item["id"] if isinstance(item, dict) else item.id
                stream.error = f"{id} is larger than that node accepts. Raise its limits.request_bytes."
            elif budget.take(size):
                chosen[row["seq"]] = encoded
            else:
                break
            stream.cursor = row["seq"]
        else:
            if len(rows) < BATCH_ROWS:
                stream.cursor = max(stream.cursor, self._last_row(stream))
        if not chosen:
            return []
        to, key = stream.destination, roster.cards[stream.destination].key
        self.batcher.sent(to, sum(row["kind"] == MESSAGE for row in rows), now)
        try:
            data = Envelope.seal(keys.identity, roster.mesh, to, key, chosen.values()).to_bytes()
        except Refused as error:
            stream.pause(min(chosen), error.message, now)
            return []
        return [(_Unacked(envelope_id(data), stream, list(chosen), len(data)), RawEnvelope(data))]

    def acknowledge(self, peer: str, epoch: str, acks: Acks, now: float, *, ends_response: bool | None = None) -> None:
        """Confirms or rewinds the envelopes that a peer has acked or rejected.

        `ends_response` says that no more acks will come for a batch that went in a response (True) or in a request
        (False). Whatever is left of such a batch goes again.
        """
        window = self._windows[peer]
        confirmed, refused = set(acks.confirmed), {rejection.id: rejection for rejection in acks.refused}
        for sent in (*window.overdue, *window.in_flight):
            if sent.id not in confirmed and sent.id not in refused:
                continue
            (window.in_flight if sent in window.in_flight else window.overdue).remove(sent)
            stream, rejection = sent.stream, refused.get(sent.id)
            stream.losses = max(stream.losses - 1, 0)
            if stream.destination == _HELD:
                if rejection is None or not rejection.retry:
                    self.confirms.append(Confirm("collected", sent.rows))
            elif rejection is not None:
                if rejection.error == Busy.code:
                    stream.rejections = min(stream.rejections, MAX_BUSY_FAILURES)
                stream.pause(sent.rows[0], rejection.message, now)
            else:
                stream.rejections, stream.error = 0, None
                self.confirms.append(Confirm("relayed" if stream.to_hub else "delivered", sent.rows, peer, epoch))
        if window.in_response == ends_response:
            for sent in window.in_flight:
                sent.stream.pause(sent.rows[0], None, now)
            self.give_up(peer)

    def give_up(self, peer: str, *, only_request: bool = False) -> None:
        """Stops waiting for the batch in flight, so that its rows go again."""
        window = self._windows[peer]
        if not (only_request and window.in_response):
            for sent in window.in_flight:
                sent.rewind()
            window.overdue.extend(window.in_flight)
            window.in_flight = []

    def restart(self, node: str) -> None:
        """Sends everything to or through a node again, at once."""
        for window in self._windows.values():
            for stream in window.streams.values():
                if node in (stream.peer, stream.destination):
                    stream.cursor, stream.rejections, stream.paused_until = 0, 0, -math.inf

    def forget(self, peer: str) -> None:
        self._windows.pop(peer, None)

    def resend_unanswered(self, db: Snapshot, now: float) -> None:
        """Rewinds each stream whose oldest row had already been handed over at the last check."""
        for window in self._windows.values():
            for stream in window.streams.values():
                # Until the confirms are written, what a hub has just taken looks as if it had not.
                if now < stream.check_at or window.in_flight or (stream.to_hub and self.confirms):
                    continue
                stream.check_at = now + (HUB_RESEND_SECONDS if stream.to_hub else RESEND_SECONDS)
                if stream.cursor and any(oldest["seq"] <= stream.checked for oldest in stream.rows(db, 0, 1)):
                    stream.cursor = 0
                stream.checked = stream.cursor

    def error(self, peer: str, destination: str | None = None) -> str | None:
        """Why rows to a peer, or through it to one destination, do not leave."""
        streams = self._windows[peer].streams.values() if peer in self._windows else ()
        return next((each.error for each in streams if each.error and destination in (None, each.destination)), None)
