"""Giving mail to the cluster without giving it up: what goes there, what counts as `relayed`, and what goes again.

Use it from the exchange's thread. Only `save`, `release` and `recover` wait for the write lock, and may run in another.
"""

import math
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import replace

from agent_comm.crypto.encoding import Fields, unframe
from agent_comm.crypto.envelopes import envelope_id
from agent_comm.node import urls
from agent_comm.node.agents.directory import BROKER
from agent_comm.node.federation import confirms
from agent_comm.node.federation.confirms import Mark
from agent_comm.node.federation.protocol import Broker, Exchange
from agent_comm.node.federation.wire import HEAD_BYTES, Verdicts
from agent_comm.node.mesh import identity, recovery
from agent_comm.node.nats import checkpoint, record_sync, wire
from agent_comm.node.nats.checkpoint import Bookmark, Extent
from agent_comm.node.nats.record_sync import Board
from agent_comm.node.nats.wire import Draft, Entry
from agent_comm.node.spool.database import Spool, Transaction

# What a node that is online leaves unanswered for this long goes again, then after twice as long, and so on.
REPEAT_SECONDS = 20.0
_MAX_WAIT = 3600.0
_OLDEST = (
    "SELECT seq FROM outbox WHERE node = ? AND EXISTS (SELECT 1 FROM relayed WHERE item = seq AND hub = ?) LIMIT 1"
)


def announce(spool: Spool, servers: tuple[str, ...]) -> None:
    """At a relay's start. A relay without NATS cannot check on what an earlier one left there."""
    with spool.read() as db:
        if db.meta(urls.NATS_SERVERS) == " ".join(servers):
            return
    with spool.write() as tx:
        tx.set_meta(urls.NATS_SERVERS, " ".join(servers))
        if not servers:
            recovery.hub_emptied(tx, BROKER)
        identity.publish_card(tx, identity.load_keys(tx))


class Custody:
    def __init__(self, exchange: Exchange, broker: Broker) -> None:
        self.exchange = exchange
        self._broker = broker
        self._marks: deque[Mark] = deque()
        self._writing = threading.Lock()
        self._floor = threading.Lock()
        with exchange.spool.read() as db:
            self.bookmark = Bookmark.load(db)
            self._saved = {key: db.meta(key) for key in (checkpoint.KEY, record_sync.KEY)}
            self.board = Board(self._saved[record_sync.KEY] if self.bookmark.cursors else "")
        self._mailbox = wire.mailbox(exchange.roster.me)
        self._clock_offset = 0.0
        self._stalls: dict[str, tuple[int, float, float]] = {}
        self._pushed_out_at, self._rest = -math.inf, 0.0

    # Time held

    def set_clock(self, own: Entry) -> None:
        """From an entry that this node has just published."""
        self._clock_offset = own.time - self.exchange.timer()

    def held(self, entry: Entry) -> float:
        return max(self.exchange.timer() + self._clock_offset - entry.time, 0)

    # Sending

    def _destinations(self) -> list[str]:
        """A direct link comes first. Only a node whose call has failed, or must wait, is written to here."""
        exchange, now = self.exchange, self.exchange.timer()
        resting = now < self._pushed_out_at + self._rest
        found = []
        for node in exchange.owed:
            link, card = exchange.links.get(node), exchange.roster.cards.get(node)
            if link is None or card is None or not card.nats or link.is_direct(now):
                continue
            uncalled = link.dial_error is not None or not card.urls or node in exchange.passed_over
            if uncalled and (not resting or node in self._broker.online):
                found.append(node)
        return sorted(found)

    def has_mail(self) -> bool:
        exchange = self.exchange
        return self._broker.courier.has_work(exchange.roster, BROKER, self._destinations(), exchange.timer())

    def load(self) -> list[Draft]:
        """Each must be `stored` before the next load, or else `start_over` called."""
        exchange = self.exchange
        room = exchange.spool.settings.limits.request_bytes - HEAD_BYTES
        with exchange.spool.read() as db:
            carried = self._broker.courier.load(
                db,
                exchange.keys,
                exchange.roster,
                BROKER,
                self._destinations(),
                exchange.timer(),
                room,
                in_response=False,
            )
        self._collect(read_at_once=False)
        return [Draft(wire.mailbox(_destination(c.envelope)), wire.ENVELOPE, c.envelope) for c in carried]

    def stored(self, draft: Draft, first: int) -> None:
        """The cluster has confirmed it, in entries from `first` on."""
        verdicts = Verdicts([envelope_id(draft.body)])
        self._broker.courier.answered(BROKER, "", verdicts, self.exchange.timer(), closes=None)
        with self._floor:
            self.bookmark.floor = min(first, self.bookmark.floor or first)
            self._collect(read_at_once=_destination(draft.body) in self._broker.online)

    def _collect(self, *, read_at_once: bool) -> None:
        while self._broker.courier.marks:
            mark = self._broker.courier.marks.popleft()
            if read_at_once:
                # Receipts need not stay for other ways. If these are lost, their reader notices and asks.
                self._marks.append(Mark("delivered", mark.rows))
            self._marks.append(mark)

    def start_over(self) -> None:
        self._broker.courier.forget(BROKER)

    def stalled(self) -> list[str]:
        """The nodes to `release`. An item may have come too early, or been sealed to a key that is gone."""
        exchange, now, found = self.exchange, self.exchange.timer(), []
        before, self._stalls = self._stalls, {}
        with exchange.spool.read() as db:
            if not self._marks:
                self._broker.courier.repeat_unanswered(db, now)
            for node in exchange.owed & self._broker.online:
                if (oldest := db.value(_OLDEST, node, BROKER)) is None:
                    continue
                seq, since, wait = (
                    before[node] if before.get(node, (0,))[0] == oldest else (oldest, now, REPEAT_SECONDS)
                )
                if now - since >= wait:
                    found.append(node)
                    since, wait = now, min(2 * wait, _MAX_WAIT)
                self._stalls[node] = seq, since, wait
        return found

    def release(self, nodes: list[str]) -> None:
        """Then `start_over`, or restart these nodes' lanes."""
        with self.exchange.spool.write() as tx:
            tx.execute_many(
                "UPDATE relayed SET again_at = 0 WHERE hub = ? AND item IN (SELECT seq FROM outbox WHERE node = ?)",
                [(BROKER, node) for node in nodes],
            )

    # What the cluster has lost

    def checked(self, extent: Extent) -> bool:
        """The witnesses agree. Whether the stream has also dropped nothing that this node still counts on."""
        self.board.starts_at(extent.first)
        mine = self.bookmark
        if (mine.floor or math.inf) < extent.first or mine.cursors.get(self._mailbox, math.inf) + 1 < extent.first:
            return False
        mine.top, mine.top_time = extent.last, extent.last_time
        return True

    def recover(self, extent: Extent, *, wiped: bool) -> None:
        """While nothing is read or sent. Mail goes again, and this node asks after receipts that it may have missed."""
        with self._writing:
            after = Bookmark(self.bookmark.owner)
            if not wiped:
                cursors = {topic: max(seq, extent.first - 1) for topic, seq in self.bookmark.cursors.items()}
                after = replace(self.bookmark, cursors=cursors, floor=None)
            stocked = Board() if wiped else self.board
            self._write(after, stocked, lambda tx: recovery.hub_emptied(tx, BROKER))
            self._marks.clear()
            self.bookmark, self.board = after, stocked
        if not wiped:
            # A backlog that is larger than the stream pushes itself out, and must not do so without end.
            now = self.exchange.timer()
            again = now - self._pushed_out_at < self._rest + _MAX_WAIT / 6
            self._pushed_out_at, self._rest = now, min(max(2 * self._rest, REPEAT_SECONDS), _MAX_WAIT) * again

    # Writing it down

    def has_marks(self) -> bool:
        return bool(self._marks)

    def save(self) -> None:
        """Marks and witnesses commit together, so whatever says `relayed` can be checked after a restart."""
        with self._writing:
            written = self._marks.copy()
            if not written:
                with self.exchange.spool.read() as db:
                    answered = not db.row("SELECT 1 FROM relayed WHERE hub = ? LIMIT 1", BROKER)
                with self._floor:
                    if answered and not self._marks:
                        self.bookmark.floor = None
                if _texts(self.bookmark, self.board) == self._saved:
                    return

            def write_marks(tx: Transaction) -> None:
                for mark in written:
                    confirms.write(tx, mark)

            self._write(self.bookmark, self.board, write_marks)
            for _ in written:
                self._marks.popleft()

    def _write(self, mine: Bookmark, stocked: Board, change: Callable[[Transaction], None]) -> None:
        texts = _texts(mine, stocked)
        with self.exchange.spool.write() as tx:
            change(tx)
            for key, text in texts.items():
                if text != self._saved[key]:
                    tx.set_meta(key, text)
        self._saved = texts


def _texts(mine: Bookmark, stocked: Board) -> dict[str, str]:
    return {checkpoint.KEY: mine.text(), record_sync.KEY: stocked.text()}


def _destination(envelope: bytes) -> str:
    return Fields(unframe(envelope)[0]).text("to")
