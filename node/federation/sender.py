"""Choosing and sealing what goes to a peer next. It only reads the spool, so a busy writer never holds it up.

Envelopes go in *batches*, and window.py says when another may leave. Rows are chosen by priority. Inside a batch they
keep the order of their queueing.
"""

import math
from collections import defaultdict
from collections.abc import Iterable

import msgspec

from agent_comm.crypto.envelopes import Envelope, envelope_id
from agent_comm.crypto.errors import Refused
from agent_comm.node import counters, uptime
from agent_comm.node.agents.directory import BROKER
from agent_comm.node.federation import outbox_items, store
from agent_comm.node.federation.backoff import MAX_BUSY_FAILURES
from agent_comm.node.federation.batching import Batcher
from agent_comm.node.federation.confirms import Confirm, ConfirmQueue
from agent_comm.node.federation.streams import BATCH_ROWS, HELD, Cursors, Stream
from agent_comm.node.federation.window import BATCH_BYTES, Unacked, Window
from agent_comm.node.federation.wire import HEAD_BYTES, PROXY_REMEDY, Acks, RawEnvelope
from agent_comm.node.mail.outbox import MESSAGE, NORMAL_PRIORITY
from agent_comm.node.mesh.keyring import Keyring
from agent_comm.node.mesh.roster import Roster
from agent_comm.node.release import PIPELINING, RECEIPT_RUNS, TRANSFERS
from agent_comm.node.spool.database import Row, Snapshot
from agent_comm.node.spool.errors import Busy

# A hub cannot split an envelope, and its link to the destination may be slower than this one.
_HELD_ENVELOPE_BYTES = 32 * 1024
# An envelope's head, the sealed box and the JSON around the items
_ENVELOPE_BYTES = 1024

_Batch = list[tuple[Unacked, RawEnvelope]]
# An item as JSON, with the rows that it stands for
_Chosen = tuple[list[Row], bytes]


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
        self._windows: dict[str, Window] = defaultdict(Window)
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
        if not window.has_room(now, peer in roster.cards and PIPELINING in roster.cards[peer].features):
            return []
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
            window.add([unacked for unacked, _ in batch], now, in_response=in_response)
            counters.carried("out", [unacked.size for unacked, _ in batch])
        return [envelope for _, envelope in batch]

    def _budget(self, roster: Roster, stream: Stream, room: int, used: int, meets_proxy: bool) -> _Budget:
        window, why_not = self._windows[stream.peer], "that node accepts. Raise its limits.request_bytes."
        # What goes through a hub must also fit its destination.
        limit = min(room, roster.cards[stream.destination].limit - HEAD_BYTES) if stream.to_hub else room
        batch = min(window.free_bytes, room)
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
            batch.append((Unacked(id, stream, [seq], len(envelope.data), before), envelope))
        return batch

    def _reached_end(self, stream: Stream, rows: list[Row]) -> None:
        if len(rows) < BATCH_ROWS:
            stream.exhausted(self._last_row(stream))

    def _choose(
        self, db: Snapshot, roster: Roster, stream: Stream, rows: list[Row], budget: _Budget, by_transfer: bool
    ) -> list[_Chosen]:
        """The items of as many of a stream's next rows as fit, in the order in which they were queued."""
        chosen, in_runs = [], RECEIPT_RUNS in roster.cards[stream.destination].features
        for run, item in outbox_items.build(db, rows, roster.epoch, by_transfer=by_transfer, in_runs=in_runs):
            row = run[0]
            if item is None:
                self.confirms.append(Confirm("spent", [row["seq"]]))
            elif (size := len(encoded := msgspec.json.encode(item)) + 1) > budget.limit:
                error = f"{item['id'] if isinstance(item, dict) else item.id} is larger than {budget.why_not}"
                stream.skipped = row["seq"], error
                self.confirms.append(Confirm("skipped", [row["seq"]], error=error))
            elif budget.take(size):
                chosen.append((run, encoded))
            else:
                break
            for row in run:
                stream.passed(row)
        else:
            self._reached_end(stream, rows)
        return sorted(chosen, key=lambda pair: pair[0][0]["seq"])

    def _seal(
        self,
        keys: Keyring,
        roster: Roster,
        stream: Stream,
        chosen: list[_Chosen],
        before: Cursors,
        by_transfer: bool,
        now: float,
    ) -> _Batch:
        if not chosen:
            return []
        to, key = stream.destination, roster.cards[stream.destination].key
        self.batcher.sent(to, sum(run[0]["kind"] == MESSAGE for run, _ in chosen), now)
        batch: _Batch = []
        for priority, part in (
            _split(chosen) if stream.to_hub and stream.peer != BROKER else [(NORMAL_PRIORITY, chosen)]
        ):
            try:
                data = Envelope.seal(keys.identity, roster.mesh, to, key, (item for _, item in part)).to_bytes()
            except Refused as error:
                stream.pause(before, error.message, now)
                return []
            seqs = [row["seq"] for run, _ in part for row in run]
            named = frozenset(run[0]["seq"] for run, _ in part if outbox_items.names_transfer(run[0], by_transfer))
            unacked = Unacked(envelope_id(data), stream, seqs, len(data), before, named)
            batch.append((unacked, RawEnvelope(data, priority=priority)))
        return batch

    def acknowledge(self, peer: str, epoch: str, acks: Acks, now: float) -> None:
        """Confirms or rewinds the envelopes that a peer has acked or rejected."""
        window, paused = self._windows[peer], set[str]()
        refused = {rejection.id: rejection for rejection in acks.refused}
        for sent in window.take({*acks.confirmed, *refused}, now):
            stream, rejection = sent.stream, refused.get(sent.id)
            stream.losses = max(stream.losses - 1, 0)
            if stream.destination == HELD:
                if rejection is None or not rejection.retry:
                    self.confirms.append(Confirm("collected", sent.rows))
            elif rejection is not None:
                if rejection.error == Busy.code:
                    stream.rejections = min(stream.rejections, MAX_BUSY_FAILURES)
                sent.pause(rejection.message, now, paused)
            else:
                self._confirm(sent, peer, epoch, is_healthy=stream.destination not in paused)
        if any(rejection.retry for rejection in acks.refused):
            # The peer stores nothing that follows an envelope which is to come again.
            window.take_back_followers()

    def _confirm(self, sent: Unacked, peer: str, epoch: str, *, is_healthy: bool) -> None:
        stream = sent.stream
        if is_healthy:
            stream.rejections, stream.error = 0, None
        if stream.skipped and stream.skipped[0] in sent.rows:
            stream.skipped = None
        self.confirms.append(
            Confirm("relayed" if stream.to_hub else "delivered", sent.rows, peer, epoch, sent.by_transfer)
        )

    def window(self, peer: str) -> Window:
        return self._windows[peer]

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
                if not (now < stream.check_at or window.flights or (stream.to_hub and self.confirms)):
                    stream.resend_unanswered(db, now)

    def error(self, peer: str, destination: str | None = None) -> str | None:
        """Why rows to a peer, or through it to one destination, do not leave."""
        streams = self._windows[peer].streams.values() if peer in self._windows else ()
        errors = (s.error or (s.skipped and s.skipped[1]) for s in streams if destination in (None, s.destination))
        return next(filter(None, errors), self.transfer_errors.get(peer))


def _split(chosen: list[_Chosen]) -> list[tuple[int, list[_Chosen]]]:
    """The items as small envelopes of one priority each, so that a hub can let urgent ones pass."""
    parts: list[tuple[int, list[_Chosen]]] = []
    room = 0
    for run, item in chosen:
        priority = run[0]["priority"] if run[0]["kind"] == MESSAGE else NORMAL_PRIORITY
        if not parts or parts[-1][0] != priority or len(item) > room:
            parts.append((priority, []))
            room = _HELD_ENVELOPE_BYTES
        parts[-1][1].append((run, item))
        room -= len(item)
    return parts
