"""A TCP proxy on loopback that is as slow as a real link, for the benchmarks and the tests.

A `Link` is one direction of a bottleneck. Every connection that crosses it, through any number of proxies, shares its
rate and its first-in, first-out queue. A new connection costs a round trip. Loss, slow start and the bytes of TCP's own
headers are not modelled.
"""

import contextlib
import math
import multiprocessing.managers
import queue
import socket
import struct
import threading
import time
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Protocol

MBIT = 1_000_000

_SEGMENT_BYTES = 1460
_MAX_PACKET_BYTES = 256 * 1024
# A fast link carries several segments as one packet of this length, so that it costs little CPU.
_PACKET_SECONDS = 0.004


class Link:
    def __init__(self, rate: float = math.inf, delay: float = 0, queue_seconds: float = 0.1) -> None:
        """`rate` is in bits a second, and `delay` is one way. Senders are held back once the queue is that long."""
        self.rate, self.delay, self.queue_seconds = rate, delay, queue_seconds
        self.carried = 0
        """The bytes that have come out at the far end."""
        self.flipped = 0
        self._busy_until = 0.0
        self._flip_at = self._pause_at = math.inf
        self._changed = threading.Condition()

    def flip_bit(self, after: int = 0) -> None:
        """Damages one packet, once this many more bytes have crossed. It is a full one, to spare HTTP's headers."""
        self._flip_at = self.carried + after

    def pause(self, after: int = 0) -> None:
        """Carries nothing once this many more bytes have crossed, until `resume` or another `pause`."""
        with self._changed:
            self._pause_at = self.carried + after
            self._changed.notify_all()

    def resume(self) -> None:
        with self._changed:
            self._pause_at = math.inf
            self._changed.notify_all()

    @property
    def is_paused(self) -> bool:
        return self.carried >= self._pause_at

    @property
    def packet_bytes(self) -> int:
        return int(min(max(self.rate / 8 * _PACKET_SECONDS, _SEGMENT_BYTES), _MAX_PACKET_BYTES))

    def enter(self, size: int) -> float:
        """Queues a packet, and returns the time at which it will have left the queue."""
        with self._changed:
            self._busy_until = max(self._busy_until, time.monotonic()) + size * 8 / self.rate
            return self._busy_until

    def leave(self, packet: bytes) -> bytes:
        """Counts a packet that has crossed, and returns it as it arrives."""
        with self._changed:
            self._changed.wait_for(lambda: not self.is_paused)
            if self.carried >= self._flip_at and len(packet) >= _SEGMENT_BYTES:
                self._flip_at, self.flipped = math.inf, self.flipped + 1
                packet = packet[:-1] + bytes([packet[-1] ^ 1])
            self.carried += len(packet)
        return packet


class Listener(Protocol):
    port: int


class Shaper:
    """Passes connections on to the port that `server` has at the time. What a client sends crosses `up`."""

    def __init__(self, server: Listener, up: Link | None = None, down: Link | None = None) -> None:
        self.up, self.down = up or Link(), down or Link()
        self._server = server
        self._listener = _socket(self.up)
        self._listener.bind(("127.0.0.1", 0))
        self._listener.listen(128)
        self.port: int = self._listener.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self._open = {self._listener}
        self._silent: set[socket.socket] = set()
        threading.Thread(target=self._accept, daemon=True).start()

    def drop_connections(self) -> None:
        _cut(*self._open - {self._listener})

    def silence_connections(self) -> None:
        """Has the open connections carry nothing more, not even their end, as after a change of network."""
        self._silent |= self._open

    def close(self) -> None:
        _cut(*self._open)
        self.up.resume()
        self.down.resume()

    def _accept(self) -> None:
        with self._listener, contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._connect, args=[self._listener.accept()[0]], daemon=True).start()

    def _connect(self, client: socket.socket) -> None:
        with client, _socket(self.down) as server:
            for link in (self.up, self.down):
                _sleep_until(link.enter(0) + link.delay)
            try:
                server.connect(("127.0.0.1", self._server.port))
            except OSError:
                # The nearest thing to a refusal is a reset.
                client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                return
            self._open |= {client, server}
            back = threading.Thread(target=_carry, args=[server, self.down, client, self._silent], daemon=True)
            back.start()
            _carry(client, self.up, server, self._silent)
            back.join()
            self._open -= {client, server}


class Cable:
    """A link of unlimited rate, which any number of proxies share."""

    def __init__(self, round_trip: float) -> None:
        self._links = Link(delay=round_trip / 2), Link(delay=round_trip / 2)
        self._shapers: list[Shaper] = []

    def to(self, port: int) -> int:
        """The port at which a server is reached through the link."""
        self._shapers.append(Shaper(SimpleNamespace(port=port), *self._links))
        return self._shapers[-1].port

    def carried(self) -> int:
        return sum(link.carried for link in self._links)

    def silence_connections(self) -> None:
        for shaper in self._shapers:
            shaper.silence_connections()


class _Manager(multiprocessing.managers.BaseManager):
    pass


_Manager.register("Cable", Cable)


@contextlib.contextmanager
def cable(round_trip: float = 0) -> Iterator[Cable]:
    """A cable in a process of its own, where it does not wait for the interpreter of a busy sender."""
    with _Manager() as manager:
        yield manager.Cable(round_trip)


def _socket(incoming: Link) -> socket.socket:
    made = socket.socket()
    made.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if incoming.packet_bytes == _SEGMENT_BYTES:
        # With loopback's huge segments and buffers, a sender would be rid of a minute's bytes at once.
        made.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 16 * 1024)
        with contextlib.suppress(OSError):
            made.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, _SEGMENT_BYTES)
    return made


def _carry(source: socket.socket, link: Link, target: socket.socket, silent: set[socket.socket]) -> None:
    """Moves one direction of a connection across a link, until it ends."""
    # Room for all that the link holds, and little more, so that a reader that stops also stops its sender.
    seconds = link.delay + link.queue_seconds * math.isfinite(link.rate)
    on_the_way: queue.Queue[tuple[float, bytes]] = queue.Queue(2 + int(2 * seconds / _PACKET_SECONDS))
    delivery = threading.Thread(target=_deliver, args=[on_the_way, link, silent, source, target], daemon=True)
    delivery.start()
    with contextlib.suppress(OSError):
        while packet := source.recv(link.packet_bytes):
            left_at = link.enter(len(packet))
            on_the_way.put((left_at + link.delay, packet))
            _sleep_until(left_at - link.queue_seconds)
    on_the_way.put((link.enter(0) + link.delay, b""))
    delivery.join()


def _deliver(
    on_the_way: queue.Queue[tuple[float, bytes]], link: Link, silent: set[socket.socket], *ends: socket.socket
) -> None:
    while True:
        arrives_at, packet = on_the_way.get()
        _sleep_until(arrives_at)
        try:
            if ends[0] in silent:
                pass
            elif packet:
                ends[1].sendall(link.leave(packet))
            else:
                ends[1].shutdown(socket.SHUT_WR)
        except OSError:
            _cut(*ends)
        if not packet:
            return


def _cut(*sockets: socket.socket) -> None:
    for one in sockets:
        with contextlib.suppress(OSError):
            one.shutdown(socket.SHUT_RDWR)


def _sleep_until(at: float) -> None:
    if (seconds := at - time.monotonic()) > 0:
        time.sleep(seconds)
