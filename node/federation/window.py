"""The batches that are in flight to one peer: when another may leave, and what follows when one is lost.

Rows that come while a batch is in flight wait for its ack, which makes batches grow under load. Over a long round trip
that wait would double their way, so there a few batches may *follow* the first. ordering.py keeps them in order.
"""

import itertools
import math
import secrets
from collections import deque
from collections.abc import Callable, Container
from dataclasses import dataclass

from agent_comm.node.federation.pacing import Pacer
from agent_comm.node.federation.streams import Cursors, Stream
from agent_comm.node.federation.wire import HEAD_BYTES, answer_timeout

# With its head, a batch stays under the 1 MiB that nginx takes by default.
BATCH_BYTES = 1024 * 1024 - HEAD_BYTES
_FIRST_BATCH_BYTES, _MIN_BATCH_BYTES = 32 * 1024, 8 * 1024
MAX_FLIGHTS = 4
# Below this, more calls cost more than the wait for an ack does.
_LONG_ROUND_TRIP_SECONDS = 0.015
# Each lost batch halves the next, this many times.
_MAX_LOSSES = 4
# After this long, a proxy's limit is tried again, since someone may have raised it.
_PROXY_SECONDS = 600.0

# A random start, so that a peer does not take a number for one from before this relay's restart.
_numbers = itertools.count(1 + secrets.randbits(40))


@dataclass(slots=True)
class Unacked:
    """An envelope that has been sent. Its bytes are not kept: its rows are read again if it is lost."""

    id: str
    stream: Stream
    rows: list[int]
    size: int
    before: Cursors
    """The stream's cursors before this batch."""
    by_transfer: frozenset[int] = frozenset()
    """The rows whose item only names its transfer."""

    def lost(self) -> None:
        """A proxy may drop large requests. So batches shrink, and then one large item is skipped for a while."""
        stream = self.stream
        if self.size > BATCH_BYTES >> _MAX_LOSSES:
            if stream.losses >= _MAX_LOSSES and len(self.rows) == 1:
                stream.error = f"An item of {self.size:,} bytes does not get through. Does a proxy limit request sizes?"
                return
            stream.losses = min(stream.losses + 1, _MAX_LOSSES)
        stream.rewind(self.before)

    def pause(self, error: str | None, now: float, paused: set[str]) -> None:
        """Rewinds and backs off. A batch is one failure of a stream, so `paused` collects the streams' destinations."""
        if self.stream.destination in paused:
            self.stream.rewind(self.before)
        else:
            self.stream.pause(self.before, error, now)
        paused.add(self.stream.destination)


@dataclass(slots=True)
class Flight:
    """A batch in flight."""

    number: int
    follows: int | None
    """The number of the batch that was the latest in flight when this one left."""
    unacked: list[Unacked]
    size: int
    ahead: int
    """The bytes that were in flight before it."""
    in_response: bool
    sent_at: float
    deadline: float = 0


class Window:
    def __init__(self) -> None:
        self.streams: dict[str, Stream] = {}
        """By destination."""
        self.flights: list[Flight] = []
        # The smallest batch that a proxy has refused in a request, and until when that counts
        self.refused_size, self.refused_until = 0, -math.inf
        self._pacer = Pacer(_FIRST_BATCH_BYTES, _MIN_BATCH_BYTES, BATCH_BYTES)
        # Given up on, but a late ack still counts: otherwise a very slow connection would repeat one batch for ever.
        self._overdue: deque[Unacked] = deque(maxlen=256)

    @property
    def free_bytes(self) -> int:
        return self._pacer.window - sum(flight.size for flight in self.flights)

    def has_room(self, now: float, keeps_order: bool) -> bool:
        """Whether a batch may leave, once what is overdue has been given up. `keeps_order` is said of the peer."""
        if self.flights and now >= self.flights[0].deadline:
            self.give_up()
        if not self.flights:
            return True
        is_far = _LONG_ROUND_TRIP_SECONDS <= self._pacer.round_trip < math.inf
        return keeps_order and is_far and len(self.flights) < MAX_FLIGHTS and self.free_bytes >= _MIN_BATCH_BYTES

    def add(self, batch: list[Unacked], now: float, *, in_response: bool) -> None:
        follows, ahead = self.flights[-1].number if self.flights else None, self._pacer.window - self.free_bytes
        size = sum(sent.size for sent in batch)
        self.flights.append(flight := Flight(next(_numbers), follows, batch, size, ahead, in_response, now))
        flight.deadline = now + self.timeout(size)

    def timeout(self, size: int) -> float:
        """How long an answer to so many bytes may take. Each loss allows for a link that is half as fast."""
        losses = max((sent.stream.losses for flight in self.flights for sent in flight.unacked), default=0)
        return answer_timeout((size + (self.flights[-1].ahead if self.flights else 0)) << losses)

    def take(self, answered: Container[str], now: float) -> list[Unacked]:
        """Removes and returns the envelopes with these ids."""
        taken = [sent for sent in self._overdue if sent.id in answered]
        for sent in taken:
            self._overdue.remove(sent)
        for flight in self.flights.copy():
            taken += [sent for sent in flight.unacked if sent.id in answered]
            flight.unacked = [sent for sent in flight.unacked if sent.id not in answered]
            if not flight.unacked:
                self.flights.remove(flight)
                self._pacer.answered(flight.ahead + flight.size, flight.sent_at, now)
        return taken

    def end(self, is_over: Callable[[Flight], bool], now: float) -> None:
        """Notes that no more acks will come for a batch. Whatever is left of it goes again."""
        if flight := next(filter(is_over, self.flights), None):
            paused = set[str]()
            for sent in flight.unacked:
                sent.pause(None, now, paused)
            self.give_up(is_over)

    def give_up(self, is_lost: Callable[[Flight], bool] = lambda _: True) -> None:
        """Stops waiting for the first batch that is lost and for those behind it, so that their rows go again."""
        if flight := next(filter(is_lost, self.flights), None):
            self._take_back(self.flights.index(flight) + 1)
            for sent in self.flights.pop().unacked:
                sent.lost()
                self._overdue.append(sent)
            self._pacer.lost()

    def take_back_followers(self) -> None:
        """Has the rows of the batches that follow an answered one go again."""
        if self.flights and self.flights[0].follows is not None:
            self._take_back(0)

    def refused_by_proxy(self, number: int | None, now: float) -> None:
        """Has a batch go again in smaller ones, since a proxy takes no request of its size."""
        if flight := next((flight for flight in self.flights if flight.number == number), None):
            self._take_back(self.flights.index(flight))
            self.refused_size, self.refused_until = flight.size, now + _PROXY_SECONDS

    def _take_back(self, index: int) -> None:
        """Has the rows of the batches from this one on go again, without counting them as lost."""
        for flight in self.flights[index:]:
            for sent in flight.unacked:
                sent.stream.rewind(sent.before)
                self._overdue.append(sent)
        del self.flights[index:]
