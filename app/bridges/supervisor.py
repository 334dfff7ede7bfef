"""The process between a bridge and a long-lived program. It ends all that the program started, however either stops.

A process group is not enough: a child can leave it, and nobody signals it when the bridge is killed.

This file is run as a script, and imports nothing of agent-comm. Its arguments are the bridge's process id and the
length of the JSON that stdin starts with: the program's `arguments`, `environment` and `creationflags`. From then
on stdin, stdout and stderr are the program's. It exits with the status that a shell would report for the program.
"""

import contextlib
import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from queue import Empty, SimpleQueue

import psutil

_CANNOT_START, _SIGNALLED = 126, 128
_POLL_SECONDS = 0.2
# Short, so that the program of a killed bridge is gone before the next bridge has started its own.
_GRACE_SECONDS = 1.0
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36


def main(bridge_pid: int, length: int) -> int:
    bridge = psutil.Process(bridge_pid)
    # Holds the program's status once it has exited. A signal handler may use this kind of queue.
    exits: SimpleQueue[int] = SimpleQueue()
    signal.signal(signal.SIGTERM, lambda number, _: exits.put(-number))
    order = json.loads(_read(length))
    try:
        program = subprocess.Popen(
            order["arguments"],
            # Windows passes on only the streams that are named.
            stdin=0,
            stdout=1,
            stderr=2,
            env=order["environment"],
            preexec_fn=_adopt_orphans(),
            # A bridge that runs during an upgrade starts this file with the order of its own release.
            creationflags=order.get("creationflags", 0),
        )
    except OSError as error:
        print(f"Cannot start {order['arguments'][0]}: {error.strerror}.", file=sys.stderr)
        return _CANNOT_START
    family: set[psutil.Process] = set()
    try:
        _let_go_of_pipes()
        threading.Thread(target=_reap, args=(program, exits.put), daemon=True).start()
        while _is_running(bridge):
            if sys.platform != "linux":
                # Here an orphan goes to the system, so it must be noted while it still has its parent.
                family = _descendants(family)
            with contextlib.suppress(Empty):
                status = exits.get(timeout=_POLL_SECONDS)
                return status if status >= 0 else _SIGNALLED - status
        return 1
    finally:
        _end(family)


def _read(length: int) -> bytes:
    """Reads without a buffer, which would take bytes that are the program's."""
    data = b""
    while len(data) < length and (more := os.read(0, length - len(data))):
        data += more
    return data


def _adopt_orphans() -> Callable[[], object] | None:
    """Makes this process the parent of the program's orphans, and returns what ties the program's life to its own."""
    if sys.platform != "linux":
        return None
    import ctypes

    prctl = ctypes.CDLL(None).prctl
    prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    return lambda: prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL), 0, 0, 0)


def _let_go_of_pipes() -> None:
    """Lets the bridge see it when the program closes its input or output."""
    with open(os.devnull, "r+b") as nothing:
        os.dup2(nothing.fileno(), 0)
        os.dup2(nothing.fileno(), 1)


def _reap(program: subprocess.Popen[bytes], report: Callable[[int], None]) -> None:
    """Reports the program's status, and waits for every adopted orphan, which would otherwise stay as a zombie."""
    if sys.platform != "linux":
        report(program.wait())
        return
    with contextlib.suppress(ChildProcessError):
        while True:
            pid, status = os.wait()
            if pid == program.pid:
                program.returncode = os.waitstatus_to_exitcode(status)
                report(program.returncode)


def _is_running(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def _descendants(known: set[psutil.Process]) -> set[psutil.Process]:
    """The descendants, and the `known` orphans that still run. A zombie counts, since nobody else may reap it."""
    found = set(psutil.Process().children(recursive=True))
    for orphan in filter(_is_running, known - found):
        with contextlib.suppress(psutil.Error):
            found |= {orphan, *orphan.children(recursive=True)}
    return found


def _end(family: set[psutil.Process]) -> None:
    """Ends every descendant, with SIGTERM before SIGKILL. It looks again each time, as they may still start others."""
    began = time.monotonic()
    asked: set[psutil.Process] = set()
    while (family := _descendants(family)) and (waited := time.monotonic() - began) < 3 * _GRACE_SECONDS:
        for process in family:
            with contextlib.suppress(psutil.Error):
                if waited > _GRACE_SECONDS:
                    process.kill()
                elif process not in asked:
                    process.terminate()
        asked |= family
        time.sleep(0.02)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]), int(sys.argv[2])))
