"""A transfer as far as it has arrived, still sealed: one file in the home's `transfers`, at a destination or a hub.

The file starts with a bit for each segment, which is set once that segment is written. Each segment has a fixed place
after that. So a transfer resumes after a kill with no help from the spool. After a power cut a bit may be set for a
segment that was lost; the destination then finds that it does not open, and asks for it again.
"""

import contextlib
import hashlib
import os
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path

from agent_comm.crypto import segments
from agent_comm.crypto.errors import Refused
from agent_comm.crypto.segments import SEALED_BYTES, SEGMENT_BYTES, SegmentCipher
from agent_comm.node import files
from agent_comm.node.attachments import folders
from agent_comm.node.home import Home
from agent_comm.node.mail.transfers import all_segments
from agent_comm.node.transfers import ranges
from agent_comm.node.transfers.wire import Key

FOLDER = "transfers"

# This many blocks wait opened in memory for a reader, which spares reading and opening them again.
_MAX_RECENT = 16


def _path(home: Home, key: Key) -> Path:
    return home.path / FOLDER / hashlib.sha256(" ".join(key).encode()).hexdigest()[:32]


def remove_others(home: Home, kept: Iterable[Key], older_than: float) -> None:
    """Removes the files of transfers that have ended. A newer file may be of one that began after `kept` was read."""
    for path in set((home.path / FOLDER).glob("*")) - {_path(home, key) for key in kept}:
        with contextlib.suppress(OSError):
            if path.stat().st_mtime < older_than:
                path.unlink()


class Partial:
    """Any thread may use it. A hub has no `secret`, and so cannot check what it is given."""

    def __init__(self, home: Home, key: Key, size: int, secret: bytes | None) -> None:
        self.size = size
        self.cipher = SegmentCipher(secret, key.id) if secret else None
        self._home, self._path = home, _path(home, key)
        self._map_bytes, self._sealed_size = -(-segments.count(size) // 8), segments.sealed_size(size)
        self.name = self._path.name
        self._lock = threading.Condition()
        self._recent: dict[int, list[bytes | None]] | None = None
        self._followed_to = 0
        self._is_removed = False
        self.have = 0
        with contextlib.suppress(OSError), open(self._path, "rb") as file:
            self.have = ranges.from_bytes(file.read(self._map_bytes)) & all_segments(size)

    def check_space(self) -> None:
        """Raises `disk_full` unless the rest fits. A destination needs room for the opened files too."""
        missing = max(self._sealed_size - self.have.bit_count() * SEALED_BYTES, 0)
        unopened = max(self.size - self._followed_to * SEGMENT_BYTES, 0) if self.cipher else 0
        with folders.storage_errors():
            folders.check_space(self._home, missing + unopened)

    def write(self, first: int, block: bytes | memoryview) -> int:
        """Stores a block, and returns the set of its segments that are damaged and so were left out."""
        start, count = first * SEALED_BYTES, -(-len(block) // SEALED_BYTES)
        if start + len(block) != min(start + count * SEALED_BYTES, self._sealed_size):
            raise Refused("The block does not end where a segment of its transfer does.")
        opened = self.cipher.open(first, block) if self.cipher else []
        damaged = sum(1 << index for index, segment in enumerate(opened, first) if segment is None)
        is_new = not self.have
        with folders.storage_errors():
            self._path.parent.mkdir(mode=0o700, exist_ok=True)
            with self._lock:
                if self._is_removed:
                    return 0
                with open(self._path, "r+b", opener=_create) as file:
                    for begin, end in ranges.runs(good := ranges.run(first, count) & ~damaged):
                        file.seek(self._map_bytes + begin * SEALED_BYTES)
                        file.write(block[begin * SEALED_BYTES - start : end * SEALED_BYTES - start])
                    have = self.have | good
                    file.seek(0)
                    file.write(have.to_bytes(self._map_bytes, "little"))
                    file.flush()
                    # What a hub confirms, its origin may report as `relayed`. A destination only confirms by receipt.
                    if not self.cipher:
                        os.fsync(file.fileno())
                if is_new and not self.cipher:
                    files.sync_folder(self._path.parent)
                self.have = have
                if self._recent is not None and not damaged and len(self._recent) < _MAX_RECENT:
                    self._recent[first] = opened
                self._lock.notify_all()
        return damaged

    @contextlib.contextmanager
    def followed(self) -> Iterator[None]:
        """The block reads the transfer from its start, with `next_opened`."""
        self._recent = {}
        try:
            yield
        finally:
            with self._lock:
                self._recent, self._followed_to = None, 0

    def next_opened(self, first: int, limit: int, seconds: float) -> list[bytes | None]:
        """The opened segments from `first` on, with None for a damaged one. It is empty if none comes in time."""
        assert self.cipher is not None and self._recent is not None
        with self._lock:
            if not self._lock.wait_for(lambda: self.have >> first & 1, seconds):
                return []
            self._followed_to, opened = first, self._recent.get(first)
            self._recent = {index: block for index, block in self._recent.items() if index > first}
            # A read ends where a recent block begins, so that one can be used next.
            count = min(
                ranges.first_run(self.have >> first, limit)[1], min(self._recent, default=first + limit) - first
            )
        return opened or self.cipher.open(first, self.read(first, count))

    def read(self, first: int, count: int) -> bytes:
        """Sealed segments. Whatever the file lacks reads as zeros, which the destination then reports as damaged."""
        size = min((first + count) * SEALED_BYTES, self._sealed_size) - first * SEALED_BYTES
        with folders.storage_errors(), contextlib.suppress(FileNotFoundError), open(self._path, "rb") as file:
            file.seek(self._map_bytes + first * SEALED_BYTES)
            return file.read(size).ljust(size, b"\0")
        return bytes(size)

    def forget(self, damaged: int) -> None:
        with self._lock, folders.storage_errors():
            self.have &= ~damaged
            with contextlib.suppress(FileNotFoundError), open(self._path, "r+b") as file:
                file.write(self.have.to_bytes(self._map_bytes, "little"))

    def remove(self) -> None:
        with self._lock, contextlib.suppress(OSError):
            self._is_removed = True
            self._path.unlink()


def _create(name: str, flags: int) -> int:
    return os.open(name, flags | os.O_CREAT, 0o600)
