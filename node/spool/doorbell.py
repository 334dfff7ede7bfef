"""Waking whoever waits for mail: an empty datagram on loopback, sent after the commit.

A waiter leaves a file named after its topic and port beside the spool. Waiters also look once a second, so a ring
that is lost, or cannot be set up at all, only delays them.
"""

import contextlib
import os
import select
import socket
import sys
import threading
import time
import zlib
from collections.abc import Awaitable, Callable, Container
from functools import lru_cache
from pathlib import Path
from typing import Self, TypeVar

LOOK_SECONDS = 1.0
RELAY = "relay"
# Rung beside RELAY for whatever is not bulk mail. While a relay throttles bulk mail, it listens only to this.
PROMPT = "prompt"
OUTBOUND = "outbound"
TRANSFERS = "transfers"
EVERYTHING = "all"

_LOOPBACK = "127.0.0.1"
_FIRST_PAUSE_SECONDS = 0.05
T = TypeVar("T")


@lru_cache(maxsize=64)
def inbox(agent: str) -> str:
    """The topic of an agent's inbox. Two agents that happen to share one only wake each other for nothing."""
    return f"{zlib.crc32(agent.encode()):08x}"


class Ringer:
    def __init__(self, folder: Path) -> None:
        self._folder = os.fspath(folder)
        self._socket: socket.socket | None = None
        self._making = threading.Lock()

    def ring(self, topics: Container[str]) -> None:
        try:
            for topic, port in _waiters(self._folder):
                if topic in topics or topic == EVERYTHING:
                    (self._socket or self._open()).sendto(b"", (_LOOPBACK, port))
        except OSError:
            pass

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


def _remove_stale_files(folder: Path) -> None:
    """Removes the files of waiters that have died, which shows in that their ports can be bound."""
    for topic, port in _waiters(folder):
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe, contextlib.suppress(OSError):
            probe.bind((_LOOPBACK, port))
            (folder / f"{topic}.{port}").unlink()


class Bell:
    """The long poll: look, wait, and look again. This base waits on a timer, for mail that rings no doorbell."""

    def __init__(self, max_pause: float = LOOK_SECONDS) -> None:
        self._pause, self._max_pause = _FIRST_PAUSE_SECONDS, max_pause
        self._looked_at = time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """A timer holds nothing."""

    def until(self, look: Callable[[], T], seconds: float) -> T:
        """Looks until something is found or the time is up, and returns the last look's result."""
        deadline = time.monotonic() + seconds
        while not (found := look()) and (left := deadline - time.monotonic()) > 0:
            self.wait(left)
        return found

    async def until_async(self, look: Callable[[], Awaitable[T]], seconds: float) -> T:
        """As `until`, for asyncio. The wait holds no thread."""
        deadline = time.monotonic() + seconds
        while not (found := await look()) and (left := deadline - time.monotonic()) > 0:
            await self.wait_async(left)
        return found

    def wait(self, seconds: float = LOOK_SECONDS) -> None:
        time.sleep(self._next_pause(seconds))

    async def wait_async(self, seconds: float = LOOK_SECONDS) -> bool:
        import asyncio

        return await asyncio.sleep(self._next_pause(seconds), False)

    def _next_pause(self, seconds: float) -> float:
        """Pauses double up to the maximum. The time that a look took counts as part of the pause."""
        now = time.monotonic()
        pause = max(min(self._looked_at + self._pause - now, seconds), 0)
        self._looked_at, self._pause = now + pause, min(self._pause * 2, self._max_pause)
        return pause


class Doorbell(Bell):
    """A bell that ends its wait as soon as its topic is rung."""

    def __init__(self, folder: Path, topic: str) -> None:
        self._socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self._socket.setblocking(False)
        self._file: Path | None = None
        with contextlib.suppress(OSError):
            folder.mkdir(mode=0o700, exist_ok=True)
            _remove_stale_files(folder)
            self._socket.bind((_LOOPBACK, 0))
            self._file = folder / f"{topic}.{self._socket.getsockname()[1]}"
        self._ensure_file()

    def close(self) -> None:
        if self._file is not None:
            with contextlib.suppress(OSError):
                self._file.unlink()
        self._socket.close()

    def wait(self, seconds: float = LOOK_SECONDS) -> None:
        seconds = max(min(seconds, LOOK_SECONDS), 0)
        if sys.platform == "win32":
            self._after_wait(bool(select.select([self._socket], [], [], seconds)[0]))
        else:
            # select() fails in a process that has over a thousand files open.
            poll = select.poll()
            poll.register(self._socket, select.POLLIN)
            self._after_wait(bool(poll.poll(seconds * 1000)))

    async def wait_async(self, seconds: float = LOOK_SECONDS) -> bool:
        """Waits for a ring, and returns whether one came."""
        import asyncio

        rung = False
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(min(seconds, LOOK_SECONDS)):
                await asyncio.get_running_loop().sock_recv(self._socket, 1)
                rung = True
        self._after_wait(rung)
        return rung

    def _after_wait(self, rung: bool) -> None:
        if not rung:
            self._ensure_file()
        else:
            self.clear()

    def clear(self) -> bool:
        """Discards the rings so far, and returns whether there were any."""
        rung = False
        with contextlib.suppress(OSError):
            for _ in range(1024):
                self._socket.recv(1)
                rung = True
        return rung

    def _ensure_file(self) -> None:
        if self._file is not None and not self._file.exists():
            with contextlib.suppress(OSError):
                self._file.touch(0o600)
