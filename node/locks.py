"""Locks between processes, which the system releases when their holder dies.

The lock libraries cost 120 ms to import and, used by path, 0.2 ms a turn: more than a whole send.
"""

import os
import sys
import time
from pathlib import Path

if sys.platform == "win32":
    import msvcrt

    def _try(descriptor: int, shared: bool) -> bool:
        try:
            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        except PermissionError:
            return False
        return True

    def _release(descriptor: int) -> None:
        msvcrt.locking(descriptor, msvcrt.LK_UNLCK, 1)

else:
    import fcntl

    def _try(descriptor: int, shared: bool) -> bool:
        try:
            fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def _release(descriptor: int) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_UN)


class FileLock:
    def __init__(self, path: Path) -> None:
        self._file = open(path, "r+b", 0, opener=lambda name, flags: os.open(name, flags | os.O_CREAT, 0o600))  # noqa: SIM115

    def acquire(self, seconds: float = 0) -> bool:
        started = time.monotonic()
        while not _try(self._file.fileno(), shared=False):
            if (waited := time.monotonic() - started) >= seconds:
                return False
            time.sleep(min(0.0001 + waited / 10, 0.005))
        return True

    def release(self) -> None:
        _release(self._file.fileno())

    def close(self) -> None:
        self._file.close()


def is_held(path: Path | str) -> bool:
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except FileNotFoundError:
        return False
    try:
        if is_free := _try(descriptor, shared=True):
            _release(descriptor)
        return not is_free
    finally:
        os.close(descriptor)


class FairLock:
    """A lock that a busy holder cannot keep to itself.

    The next waiter holds a second lock, the turnstile, which the holder must pass before its own next turn. That only
    orders waiters, so one that is stuck in it (a suspended process, say) is bypassed after a second.
    """

    _TURNSTILE_SECONDS = 1.0

    def __init__(self, path: Path) -> None:
        self._lock = FileLock(path)
        self._turnstile = FileLock(path.with_name(path.name + "-next"))

    def acquire(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        in_turnstile = self._turnstile.acquire(min(seconds, self._TURNSTILE_SECONDS))
        if not in_turnstile and seconds <= 0:
            return False
        try:
            return self._lock.acquire(deadline - time.monotonic())
        finally:
            if in_turnstile:
                self._turnstile.release()

    def release(self) -> None:
        self._lock.release()

    def close(self) -> None:
        self._lock.close()
        self._turnstile.close()
