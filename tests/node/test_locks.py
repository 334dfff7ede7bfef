import contextlib
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from agent_comm.node import locks
from support import wait_until

pytestmark = pytest.mark.platform

HOLDER = """
import pathlib, sys
from agent_comm.node.locks import FileLock
lock = FileLock(pathlib.Path(sys.argv[1]))
print(lock.acquire(), flush=True)
input()
"""


def test_two_who_look_at_a_free_lock_never_take_each_other_for_its_holder(tmp_path):
    (path := tmp_path / "lock").touch()
    with ThreadPoolExecutor() as threads:
        assert list(threads.map(lambda _: sum(locks.is_held(path) for _ in range(1000)), range(2))) == [0, 0]


def test_a_lock_has_one_holder_until_it_is_released_or_closed(tmp_path):
    path = tmp_path / "lock"
    with contextlib.closing(locks.FileLock(path)) as first, contextlib.closing(locks.FileLock(path)) as second:
        assert (first.acquire(), second.acquire(), locks.is_held(path)) == (True, False, True)
        first.release()
        assert (locks.is_held(path), second.acquire(), first.acquire()) == (False, True, False)
        second.close()
        assert first.acquire(30)


def test_a_kill_releases_a_lock(tmp_path):
    path, pipe = tmp_path / "lock", subprocess.PIPE
    with subprocess.Popen([sys.executable, "-c", HOLDER, path], stdin=pipe, stdout=pipe, text=True) as holder:
        assert (holder.stdout.readline(), locks.is_held(path)) == ("True\n", True)
        holder.kill()
        wait_until(lambda: not locks.is_held(path))


def test_a_lock_that_an_earlier_release_holds_on_windows_still_counts(tmp_path):
    msvcrt = pytest.importorskip("msvcrt", reason="only Windows has these locks")
    with (tmp_path / "lock").open("wb") as file, contextlib.closing(locks.FileLock(tmp_path / "lock")) as lock:
        msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
        assert (locks.is_held(tmp_path / "lock"), lock.acquire()) == (True, False)
