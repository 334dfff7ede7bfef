"""The way from one node to another: a TCP proxy on loopback that can be cut, or made slow."""

import contextlib
import math
import socket
import threading
from collections.abc import Callable

import _shaper

# Connections are dropped; nothing passes; or requests pass and their answers do not.
RESET, SILENT, DEAF = CUTS = ("reset", "silent", "deaf")


class _Called:
    """The far end of a link, as a shaper wants it. Nothing listens on port 0."""

    def __init__(self, port: Callable[[], int | None]) -> None:
        self._port = port

    @property
    def port(self) -> int:
        return self._port() or 0


class Link:
    def __init__(self, port: Callable[[], int | None], on_data: Callable[[bytes], object] = len) -> None:
        """`port` gives the called relay's port, or None while it does not run. `on_data` sees all that passes."""
        self._port, self._on_data = port, on_data
        self._cuts: list[str] = []
        self._detour: _shaper.Shaper | None = None
        self._open: set[socket.socket] = set()
        self._spoilt: set[socket.socket] = set()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port: int = self._listener.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self, how: str) -> None:
        self._cuts.append(how)
        if how == RESET:
            _drop(*self._open)

    def mend(self, how: str, *, tell: bool) -> None:
        """A connection that has lost bytes stays dead. Unless `tell`, its ends must find that out by themselves."""
        self._cuts.remove(how)
        if tell:
            _drop(*self._spoilt)

    def slow_down(self, up: _shaper.Link, down: _shaper.Link) -> None:
        """Connections are dropped, and new ones cross this bottleneck, as when a device changes its network."""
        self._detour = _shaper.Shaper(_Called(self._port), up, down)
        _drop(*self._open)

    def speed_up(self) -> None:
        detour, self._detour = self._detour, None
        if detour is not None:
            # A connection that is still being made outlives its shaper.
            for way in (detour.up, detour.down):
                way.rate, way.delay = math.inf, 0
            detour.close()
            _drop(*self._open)

    def close(self) -> None:
        self.speed_up()
        _drop(self._listener, *self._open)
        self._listener.close()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=[self._listener.accept()[0]], daemon=True).start()

    def _serve(self, caller: socket.socket) -> None:
        with caller, contextlib.suppress(OSError):
            port = detour.port if (detour := self._detour) else self._port()
            if port is None or RESET in self._cuts:
                return
            with socket.create_connection(("127.0.0.1", port)) as called:
                ends = {caller, called}
                self._open |= ends
                back = threading.Thread(target=self._pump, args=[called, caller, {RESET, SILENT, DEAF}], daemon=True)
                back.start()
                self._pump(caller, called, {RESET, SILENT})
                back.join()
                self._open -= ends
                self._spoilt -= ends

    def _pump(self, source: socket.socket, sink: socket.socket, stopped_by: set[str]) -> None:
        with contextlib.suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(256 * 1024):
                if source in self._spoilt or stopped_by.intersection(self._cuts):
                    self._spoilt.add(source)
                else:
                    self._on_data(data)
                    sink.sendall(data)
        _drop(source, sink)


def _drop(*sockets: socket.socket) -> None:
    for end in sockets:
        with contextlib.suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)
