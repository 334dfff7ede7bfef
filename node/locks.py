"""Locks between processes, which the system releases when their holder dies.

The lock libraries cost 120 ms to import and, used by path, 0.2 ms a turn: more than a whole send.
"""

import os
import sys
import time
from pathlib import Path

from agent_comm.node import files

if sys.platform == "win32":
    import ctypes
    import msvcrt
    from ctypes import wintypes

    # msvcrt.locking has no shared locks. These lock the first byte, as it does in earlier releases.
    _kernel = ctypes.WinDLL("kernel32", use_last_error=True)
    _FAIL_AT_ONCE, _EXCLUSIVE, _LOCK_VIOLATION = 1, 2, 33
    # An OVERLAPPED of zeros, which names the offset 0
    _Start = ctypes.c_uint64 * 4

    def _try(descriptor: int, shared: bool) -> bool:
        handle = wintypes.HANDLE(msvcrt.get_osfhandle(descriptor))
        if _kernel.LockFileEx(handle, _FAIL_AT_ONCE | (0 if shared else _EXCLUSIVE), 0, 1, 0, _Start()):
            return True
        if (error := ctypes.get_last_error()) != _LOCK_VIOLATION:
            raise ctypes.WinError(error)
        return False

    def _release(descriptor: int) -> None:
        if not _kernel.UnlockFileEx(wintypes.HANDLE(msvcrt.get_osfhandle(descriptor)), 0, 1, 0, _Start()):
            raise ctypes.WinError(ctypes.get_last_error())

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
        descriptor = files.once_free(lambda: os.open(path, os.O_RDONLY))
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
