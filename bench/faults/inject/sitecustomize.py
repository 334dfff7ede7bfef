"""Python runs this first in each process of a fault run, so that the product needs no hook for it."""

import ctypes
import os
import signal
import sys
import time
from pathlib import Path

_PR_SET_PDEATHSIG = 1


def _prepare() -> None:
    # Whatever becomes of the run, none of its processes outlives it.
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    sys.path.append(str(Path(__file__).parents[2]))
    from faults.board import Board

    board, cell = Board(Path(os.environ["FAULTS_FOLDER"])), f"clock {os.environ['FAULTS_NODE']}"
    seconds, nanoseconds = time.time, time.time_ns
    time.time = lambda: seconds() + board[cell]
    time.time_ns = lambda: nanoseconds() + int(board[cell] * 1e9)
    for name in os.environ["FAULTS_SABOTAGE"].split():
        from faults import sabotage

        sabotage.WAYS[name].install()


try:
    _prepare()
except Exception as error:
    # Python would only warn, and the run would then count faults that never happened.
    print(f"The process cannot be prepared for the run: {error!r}", file=sys.stderr, flush=True)
    os._exit(1)
