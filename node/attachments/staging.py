"""Writing a message's files into the home, before the message itself is stored."""

import hashlib
import io
import os
import sys
from collections import deque
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Self

from agent_comm.node import files
from agent_comm.node.attachments import folders
from agent_comm.node.home import Home
from agent_comm.node.settings import MIB

CHUNK_BYTES = MIB

# A disk takes many syncs at once in little more time than one.
_THREADS = 16
# A large file is synced this often while it is written, so that little is left for the last sync.
_SYNC_BYTES = 64 * MIB
# Beyond this many files, one sync of the whole file system is ten times quicker than one for each. Only Linux has it.
_MANY_FILES = 200
_NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)


class Staging:
    """A temporary folder that `commit` makes a message's own. Leaving the block without that removes it."""

    def __init__(self, home: Home, name: str | None = None) -> None:
        """With a `name`, it takes the place of any folder that was left under that name."""
        self.manifest = ""
        self.size = 0
        self.warnings: list[str] = []
        self.seq: int | None = None
        """The message that it was committed to."""
        self._home, self._path = home, folders.temporary(home, name)
        folders.remove(self._path)
        self._count = 0
        self._folders: set[str] = set()
        self._syncs: deque[Future[None]] = deque()
        self._threads = ThreadPoolExecutor(_THREADS)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._threads.shutdown()
        folders.remove(self._path)

    def add(self, name: str, chunks: Iterable[bytes], *, executable: bool) -> str:
        """Writes a read-only file under a checked name, and returns its SHA-256."""
        path, digest, unsynced = files.unlimited(f"{self._path}/{name}"), hashlib.sha256(), 0
        hashing: Future[None] | None = None
        with folders.storage_errors():
            self._make_folder(os.path.dirname(path))
            mode = 0o500 if executable else 0o400
            with io.BufferedWriter(io.FileIO(os.open(path, _NEW_FILE, mode), "w")) as file:
                for chunk in chunks:
                    # Hashing is half the work, so a large chunk is hashed beside the writing and the next read.
                    if hashing:
                        hashing.result()
                    if len(chunk) >= CHUNK_BYTES // 4:
                        hashing = self._threads.submit(digest.update, chunk)
                    else:
                        digest.update(chunk)
                    self.size += file.write(chunk)
                    if (unsynced := unsynced + len(chunk)) >= _SYNC_BYTES:
                        unsynced = 0
                        self._sync_later(file.fileno())
                if hashing:
                    hashing.result()
                file.flush()
                self._count += 1
                if not self._syncs_whole_disk:
                    self._sync_later(file.fileno())
        return digest.hexdigest()

    @property
    def _syncs_whole_disk(self) -> bool:
        return sys.platform == "linux" and self._count > _MANY_FILES

    def _make_folder(self, folder: str) -> None:
        if folder not in self._folders:
            if folder != files.unlimited(str(self._home.path)):
                self._make_folder(os.path.dirname(folder))
                os.makedirs(folder, 0o700, exist_ok=True)
            self._folders.add(folder)

    def _sync_later(self, descriptor: int) -> None:
        """Syncs an open file in a thread. Few wait at a time, since each keeps a descriptor."""
        self._syncs.append(self._threads.submit(_sync_and_close, os.dup(descriptor)))
        if len(self._syncs) > 4 * _THREADS:
            self._syncs.popleft().result()

    def finish(self, manifest: str) -> None:
        """Returns once all that was added is on the disk."""
        with folders.storage_errors():
            if self._syncs_whole_disk:
                _sync_file_system(self._path)
            else:
                self._syncs.extend(self._threads.submit(files.sync_folder, Path(folder)) for folder in self._folders)
            while self._syncs:
                self._syncs.popleft().result()
        self.manifest = manifest

    def commit(self, seq: int) -> None:
        """Gives the folder to a message. Call it inside the transaction that stores that message.

        A failure is an OSError. Nothing takes that for a refusal of one message, so it undoes the whole transaction.
        """
        assert self.seq is None, "Staged files belong to one message."
        target = folders.of_message(self._home, seq)
        folders.remove(target)
        files.move(self._path, target)
        self.seq = seq
        files.sync_folder(target.parent)


def _sync_file_system(folder: Path) -> None:
    import ctypes

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        if ctypes.CDLL(None, use_errno=True).syncfs(descriptor):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    finally:
        os.close(descriptor)


def _sync_and_close(descriptor: int) -> None:
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
