"""Choosing and sealing what goes to a peer next. It only reads the spool, so a busy writer never holds it up.

A *lane* is one stream of rows to one peer, with its cursor in memory: the peer's own part of the outbox, the part of
an absent node (if the peer is a hub), or what this node holds for the peer (if this node is one). A peer has one
*flight* of envelopes unanswered at a time, which keeps the order and makes batches grow under load.
"""

import math
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field

from agent_comm.crypto.envelopes import Envelope, encode_item, envelope_id
from agent_comm.crypto.errors import Refused
from agent_comm.node import counters
from agent_comm.node.federation import items
from agent_comm.node.federation.confirms import Mark
from agent_comm.node.federation.peer import backoff
from agent_comm.node.federation.wire import HEAD_BYTES, Carried, Verdicts, patience
from agent_comm.node.mail.outbox import MESSAGE, RECEIPT
from agent_comm.node.mesh.keyring import Keyring
from agent_comm.node.mesh.roster import Roster
from agent_comm.node.spool.database import Snapshot

BATCH_ROWS = 512
BATCH_BYTES = 1024 * 1024
# Each lost batch halves the next, this many times.
_MAX_LOSSES = 4
# A row that is still there this long after it was handed over goes again. For a hub, marks then hold it back further.
_REPEAT_SECONDS = 20.0
_HUB_REPEAT_SECONDS = 120.0
# Receipts wait this long for company. `queued` and `acked` then often travel as one, and mail has the line to itself.
LINGER_SECONDS = 0.06
# While more keep coming they wait on, but no longer than this.
_MAX_LINGER_SECONDS = 0.5
# An exchange costs as much as twenty messages. So mail that comes faster than it leaves waits after each batch, this
# long for each message in it: a short burst is hardly delayed, and a flood soon goes in large batches.
_PACE_SECONDS = 0.002
MAX_PACE_SECONDS = 0.06
# An envelope's head, the sealed box and the JSON around the items
_ENVELOPE_BYTES = 1024

_HELD = ""
_NEW_HELD = "SELECT destination, max(seq) FROM held NOT INDEXED WHERE seq > ? GROUP BY destination"
# A slice at a time, since grouping sorts its rows in memory.
_SLICE = 10_000
_NEW_OUTBOX = f"""SELECT node, max(seq), max(kind != '{RECEIPT}'), count(*)
    FROM (SELECT node, seq, kind FROM outbox WHERE seq > ? ORDER BY seq LIMIT {_SLICE}) GROUP BY node"""
_UNMARKED = "NOT EXISTS (SELECT 1 FROM relayed WHERE item = seq AND hub = ?2 AND again_at > ?3)"


@dataclass(slots=True)
class _Lane:
    peer: str
    destination: str
    cursor: int = 0
    checked: int = 0
    check_at: float = 0
    paused_until: float = -math.inf
    refusals: int = 0
    losses: int = 0
    error: str | None = None

    def select(self, db: Snapshot, columns: str, after: int, limit: int) -> tuple[str, tuple[object, ...]]:
        if self.destination == _HELD:
            source = "held WHERE destination = ?2"
        else:
            source = f"outbox WHERE node = ?1 AND {'1' if self.destination == self.peer else _UNMARKED}"
        return f"SELECT {columns} FROM {source} AND seq > ?4 ORDER BY seq LIMIT ?5", (
            *(self.destination, self.peer, db.now, after, limit),
        )


@dataclass(slots=True)
class _Parcel:
    id: str
    lane: _Lane
    rows: list[int]
    carried: Carried | None
    size: int = 0


@dataclass(slots=True)
class _Flight:
    parcels: list[_Parcel]
    in_response: bool
    deadline: float


@dataclass(slots=True)
class _Route:
    lanes: dict[str, _Lane] = field(default_factory=dict)
    flight: _Flight | None = None
    # Given up on, but a late answer still counts: otherwise a very slow link would repeat one batch for ever.
    overdue: deque[_Parcel] = field(default_factory=lambda: deque(maxlen=64))


@dataclass(slots=True)
class _Lingering:
    top: int
    due: float
    latest: float


class Courier:
    def __init__(self) -> None:
        self.marks: deque[Mark] = deque()
        self._routes: dict[str, _Route] = {}
        self._outbox_top: dict[str, int] = {}
        self._held_top: dict[str, int] = {}
        self._lingering: dict[str, _Lingering] = {}
        self._paced: dict[str, float] = {}
        self._seen = 0

    def look(self, db: Snapshot, now: float) -> list[str]:
        """Notices new rows, and returns the nodes that they are for."""
        news = []
        for node, top in db.rows(_NEW_HELD, max(self._held_top.values(), default=0)):
            self._held_top[node] = top
            news.append(node)
        more = True
        while more:
            found = db.rows(_NEW_OUTBOX, self._seen)
            for node, top, pressing, _ in found:
                self._seen = max(self._seen, top)
                earlier = self._lingering.get(node)
                latest = earlier.latest if earlier else now + _MAX_LINGER_SECONDS
                if pressing:
                    latest = min(latest, self._paced.get(node, now))
                self._lingering[node] = _Lingering(top, min(now + LINGER_SECONDS, latest), latest)
                news.append(node)
            more = sum(row[3] for row in found) == _SLICE
        for node in [node for node, rows in self._lingering.items() if rows.due <= now]:
            self._outbox_top[node] = self._lingering.pop(node).top
        return news

    def pace(self, now: float) -> float:
        return max(max(self._paced.values(), default=now) - now, 0)

    def hurry(self) -> None:
        for node in self._paced.keys() & self._lingering.keys():
            self._lingering[node].due = self._lingering[node].latest = -math.inf
        self._paced.clear()

    def next_look(self) -> float:
        return min((rows.due for rows in self._lingering.values()), default=math.inf)

    def _top(self, lane: _Lane) -> int:
        return (
            self._held_top.get(lane.peer, 0) if lane.destination == _HELD else self._outbox_top.get(lane.destination, 0)
        )

    def _ready(self, known: Roster, peer: str, absent: Iterable[str], now: float) -> list[_Lane]:
        route = self._routes.setdefault(peer, _Route())
        if route.flight is not None:
            if now < route.flight.deadline:
                return []
            self.lose(peer)
        ready = []
        for destination in (peer, _HELD, *absent):
            lane = route.lanes.get(destination) or route.lanes.setdefault(destination, _Lane(peer, destination))
            sealable = destination == _HELD or destination in known.cards
            if sealable and self._top(lane) > lane.cursor and lane.paused_until <= now:
                ready.append(lane)
        return ready

    def has_work(self, known: Roster, peer: str, absent: Iterable[str], now: float) -> bool:
        """`absent` are the nodes whose mail this peer, a hub, should be given."""
        return bool(self._ready(known, peer, absent, now))

    def load(
        self,
        db: Snapshot,
        keys: Keyring,
        known: Roster,
        peer: str,
        absent: Iterable[str],
        now: float,
        room: int,
        *,
        in_response: bool,
    ) -> list[Carried]:
        parcels: list[_Parcel] = []
        size = 0
        # The lane that is furthest behind goes first, so that a flood in one starves no other.
        for lane in sorted(self._ready(known, peer, absent, now), key=lambda lane: lane.cursor):
            # What goes through a hub must also fit its destination.
            card = known.cards.get(lane.destination)
            most = min(room, card.limit - HEAD_BYTES) if card and lane.destination != peer else room
            space = _Space(
                min(min(BATCH_BYTES, room) - size, most, BATCH_BYTES >> lane.losses), most, alone=not parcels
            )
            found = (
                self._held(db, lane, space)
                if lane.destination == _HELD
                else self._seal(db, keys, known, lane, space, now)
            )
            parcels += found
            size += sum(len(parcel.carried.envelope) for parcel in found if parcel.carried)
        carried = [parcel.carried for parcel in parcels if parcel.carried]
        if carried:
            counters.carried("out", [len(each.envelope) for each in carried])
        for parcel in parcels:
            parcel.size, parcel.carried = len(parcel.carried.envelope) if parcel.carried else 0, None
        if parcels:
            self._routes[peer].flight = _Flight(parcels, in_response, now + patience(size))
        return carried

    def _held(self, db: Snapshot, lane: _Lane, space: "_Space") -> list[_Parcel]:
        parcels: list[_Parcel] = []
        rows = db.cursor(*lane.select(db, "seq, id, created_at, size", lane.cursor, BATCH_ROWS)).fetchall()
        for seq, id, created_at, size in rows:
            if space.could_ever_hold(size):
                if not space.take(size):
                    return parcels
                envelope = db.value("SELECT envelope FROM held WHERE seq = ?", seq)
                parcels.append(_Parcel(id, lane, [seq], Carried(envelope, max(db.now - created_at, 0))))
            lane.cursor = seq
        if len(rows) < BATCH_ROWS:
            lane.cursor = max(lane.cursor, self._top(lane))
        return parcels

    def _seal(
        self, db: Snapshot, keys: Keyring, known: Roster, lane: _Lane, space: "_Space", now: float
    ) -> list[_Parcel]:
        batch: dict[int, bytes] = {}
        rows = db.cursor(*lane.select(db, "*", lane.cursor, BATCH_ROWS)).fetchall()
        for row, item in items.build(db, rows, known.epoch):
            if item is None:
                self.marks.append(Mark("spent", [row["seq"]]))
            elif not space.could_ever_hold(size := len(encoded := encode_item(item)) + 1):
                lane.error = f"{item['id']} is larger than that node accepts. Raise its limits.request_bytes."
            elif space.take(size):
                batch[row["seq"]] = encoded
            else:
                break
            lane.cursor = row["seq"]
        else:
            if len(rows) < BATCH_ROWS:
                lane.cursor = max(lane.cursor, self._top(lane))
        if not batch:
            return []
        self._paced = {node: until for node, until in self._paced.items() if until > now}
        if (mail := sum(row["kind"] == MESSAGE for row in rows)) > 1:
            self._paced[lane.destination] = now + min(mail * _PACE_SECONDS, MAX_PACE_SECONDS)
        key = known.cards[lane.destination].key
        try:
            data = Envelope.seal_encoded(keys.identity, known.mesh, lane.destination, key, batch.values()).to_bytes()
        except Refused as error:
            self._pause(lane, min(batch), error.message, now)
            return []
        return [_Parcel(envelope_id(data), lane, list(batch), Carried(data))]

    def answered(self, peer: str, epoch: str, verdicts: Verdicts, now: float, *, closes: bool | None) -> None:
        """`closes` says which flight these verdicts are the last word on: one sent in a response, or in a request."""
        route = self._routes.setdefault(peer, _Route())
        confirmed, refused = set(verdicts.confirmed), {refusal.id: refusal for refusal in verdicts.refused}
        flying = route.flight.parcels if route.flight else []
        for parcel in [p for p in (*route.overdue, *flying) if p.id in confirmed or p.id in refused]:
            (flying if parcel in flying else route.overdue).remove(parcel)
            lane, refusal = parcel.lane, refused.get(parcel.id)
            lane.losses = max(lane.losses - 1, 0)
            if lane.destination == _HELD:
                if refusal is None or not refusal.retry:
                    self.marks.append(Mark("collected", parcel.rows))
            elif refusal is not None:
                self._pause(lane, parcel.rows[0], refusal.message, now)
            else:
                lane.refusals, lane.error = 0, None
                self.marks.append(
                    Mark("delivered" if lane.destination == peer else "relayed", parcel.rows, peer, epoch)
                )
        if route.flight is not None and (not flying or route.flight.in_response == closes):
            for parcel in flying:
                self._pause(parcel.lane, parcel.rows[0], None, now)
            self.lose(peer)

    @staticmethod
    def _pause(lane: _Lane, first: int, error: str | None, now: float) -> None:
        lane.cursor = min(lane.cursor, first - 1)
        lane.paused_until, lane.error = now + (backoff(lane.refusals) if lane.refusals or error else 0), error
        lane.refusals += 1

    def lose(self, peer: str, *, in_response: bool | None = None) -> None:
        """The flight will not be answered, so its rows go again."""
        route = self._routes.setdefault(peer, _Route())
        if route.flight is not None and in_response in (None, route.flight.in_response):
            for parcel in route.flight.parcels:
                self._lost(parcel)
            route.overdue.extend(route.flight.parcels)
            route.flight = None

    @staticmethod
    def _lost(parcel: _Parcel) -> None:
        """Something on the way may not take large requests. Batches shrink, and then one large item waits its turn."""
        lane = parcel.lane
        if parcel.size > BATCH_BYTES >> _MAX_LOSSES:
            if lane.losses >= _MAX_LOSSES and len(parcel.rows) == 1:
                lane.error = f"An item of {parcel.size:,} bytes does not get through. Does a proxy limit request sizes?"
                return
            lane.losses = min(lane.losses + 1, _MAX_LOSSES)
        lane.cursor = min(lane.cursor, parcel.rows[0] - 1)

    def restart(self, node: str) -> None:
        """Everything to or through a node goes again, at once."""
        for route in self._routes.values():
            for lane in route.lanes.values():
                if node in (lane.peer, lane.destination):
                    lane.cursor, lane.refusals, lane.paused_until = 0, 0, -math.inf

    def forget(self, node: str) -> None:
        self._routes.pop(node, None)

    def repeat_unanswered(self, db: Snapshot, now: float) -> None:
        """Rewinds each lane whose oldest row had already been handed over at the last check."""
        for route in self._routes.values():
            for lane in route.lanes.values():
                to_hub = lane.destination not in (lane.peer, _HELD)
                # Until the marks are written, what a hub has just taken looks as if it had not.
                if now < lane.check_at or route.flight is not None or (to_hub and self.marks):
                    continue
                lane.check_at = now + (_HUB_REPEAT_SECONDS if to_hub else _REPEAT_SECONDS)
                oldest = db.cursor(*lane.select(db, "seq", 0, 1)).fetchone() if lane.cursor else None
                if oldest is not None and oldest[0] <= lane.checked:
                    lane.cursor = 0
                lane.checked = lane.cursor

    def error(self, peer: str, destination: str | None = None) -> str | None:
        lanes = self._routes[peer].lanes if peer in self._routes else {}
        if destination is not None:
            return lanes[destination].error if destination in lanes else None
        return next((lane.error for lane in lanes.values() if lane.error), None)


class _Space:
    """The bytes left in a flight. One item may exceed a batch if it travels alone."""

    def __init__(self, left: int, room: int, *, alone: bool) -> None:
        self._left, self._room, self._alone = left - _ENVELOPE_BYTES, room - _ENVELOPE_BYTES, alone

    def could_ever_hold(self, size: int) -> bool:
        return size <= self._room

    def take(self, size: int) -> bool:
        if size > self._left and not self._alone:
            return False
        self._left, self._alone = self._left - size, False
        return True
