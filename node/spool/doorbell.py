"""Waking whoever waits for mail: an empty datagram on loopback, sent after the commit.

A waiter leaves a file named after its topic and port beside the spool. Waiters also look once a second, so a ring
that is lost, or cannot be set up at all, only delays.
"""

import contextlib
import os
import select
import socket
import sys
import threading
import time
import zlib
from collections.abc import Callable, Container, Iterator
from pathlib import Path
from typing import Self, TypeVar

LOOK_SECONDS = 1.0
RELAY = "relay"
# Rung beside RELAY for mail and events that are no part of a flood. While it paces one, a relay hears only this.
PROMPT = "prompt"
OUTBOUND = "outbound"
EVERYTHING = "all"

_LOOPBACK = "127.0.0.1"
_MAX_SPARES = 8
# Of the times that file systems keep
_COARSEST_SECONDS = 2.0
T = TypeVar("T")


def inbox(agent: str) -> str:
    """Two agents that share a topic only wake each other for nothing."""
    return f"{zlib.crc32(agent.encode()):08x}"


class Ringer:
    def __init__(self, folder: Path) -> None:
        self._folder = os.fspath(folder)
        self._socket: socket.socket | None = None
        self._listing: tuple[float | None, list[tuple[str, int]]] = None, []
        self._making = threading.Lock()

    def ring(self, topics: Container[str]) -> None:
        try:
            for topic, port in self._waiters():
                if topic in topics or topic == EVERYTHING:
                    (self._socket or self._open()).sendto(b"", (_LOOPBACK, port))
        except OSError:
            pass

    def _waiters(self) -> list[tuple[str, int]]:
        """A listing is used again until the folder's time changes, unless that time was too recent to tell by."""
        changed, (listed, found) = os.stat(self._folder).st_mtime, self._listing
        if changed != listed:
            is_old = time.time() - changed > _COARSEST_SECONDS
            self._listing = changed if is_old else None, (found := _waiters(self._folder))
        return found

    def _open(self) -> socket.socket:
        with self._making:
            self._socket = self._socket or socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
            return self._socket

    def close(self) -> None:
        if self._socket is not None:
            self._socket.close()


def _waiters(folder: Path | str) -> list[tuple[str, int]]:
    names = (name.partition(".") for name in os.listdir(folder))
    return [(topic, int(port)) for topic, _, port in names if port.isdecimal() and int(port) < 65536]


def _forget_the_dead(folder: Path) -> None:
    """A port that can be bound has nobody behind it."""
    for topic, port in _waiters(folder):
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe, contextlib.suppress(OSError):
            probe.bind((_LOOPBACK, port))
            (folder / f"{topic}.{port}").unlink()


class Doorbell:
    def __init__(self, folder: Path, topic: str) -> None:
        self._socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self._socket.setblocking(False)
        self._file: Path | None = None
        with contextlib.suppress(OSError):
            folder.mkdir(mode=0o700, exist_ok=True)
            _forget_the_dead(folder)
            self._socket.bind((_LOOPBACK, 0))
            self._file = folder / f"{topic}.{self._socket.getsockname()[1]}"
        self._announce()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._file is not None:
            with contextlib.suppress(OSError):
                self._file.unlink()
        self._socket.close()

    def wait(self, seconds: float = LOOK_SECONDS) -> None:
        seconds = max(min(seconds, LOOK_SECONDS), 0)
        if sys.platform == "win32":
            self._settle(bool(select.select([self._socket], [], [], seconds)[0]))
        else:
            # select() fails in a process that has over a thousand files open.
            poll = select.poll()
            poll.register(self._socket, select.POLLIN)
            self._settle(bool(poll.poll(seconds * 1000)))

    async def wait_async(self, seconds: float = LOOK_SECONDS) -> bool:
        """Whether it rang."""
        import asyncio

        rung = False
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(min(seconds, LOOK_SECONDS)):
                await asyncio.get_running_loop().sock_recv(self._socket, 1)
                rung = True
        self._settle(rung)
        return rung

    def until(self, look: Callable[[], T], seconds: float) -> T:
        """Looks until something is found or the time is up, and returns the last look's result."""
        deadline = time.monotonic() + seconds
        while not (found := look()) and (left := deadline - time.monotonic()) > 0:
            self.wait(left)
        return found

    async def until_async(self, look: Callable[[], T], seconds: float) -> T:
        """The same, with each look in a thread. A look should change nothing, since cancelling drops its result."""
        import asyncio

        deadline = time.monotonic() + seconds
        while not (found := await asyncio.to_thread(look)) and (left := deadline - time.monotonic()) > 0:
            await self.wait_async(left)
        return found

    def _settle(self, rung: bool) -> None:
        if not rung:
            self._announce()
        else:
            self.clear()

    def clear(self) -> bool:
        """Whether it had rung."""
        rung = False
        with contextlib.suppress(OSError):
            for _ in range(1024):
                self._socket.recv(1)
                rung = True
        return rung

    def _announce(self) -> None:
        if self._file is not None and not self._file.exists():
            with contextlib.suppress(OSError):
                self._file.touch(0o600)


class Spares:
    """Bells that are kept between waits, since putting one up and taking it down costs as much as a poll."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._kept: dict[str, Doorbell] = {}
        self._closed = False

    @contextlib.contextmanager
    def lend(self, topic: str) -> Iterator[Doorbell]:
        bell = self._kept.pop(topic, None) or Doorbell(self._folder, topic)
        try:
            bell.clear()
            yield bell
        finally:
            if len(self._kept) >= _MAX_SPARES or self._kept.setdefault(topic, bell) is not bell:
                bell.close()
            if self._closed:
                self.close()

    def close(self) -> None:
        self._closed = True
        with contextlib.suppress(KeyError):
            while True:
                self._kept.popitem()[1].close()
