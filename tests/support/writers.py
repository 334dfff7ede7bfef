"""Real processes that keep a spool's write lock."""

import contextlib
import signal
import subprocess
import sys

import psutil

from agent_comm.node.spool.lock_holder import LOCK_TABLE
from support import wait_until

# Each says when it has the lock, and commits once it is sent a line.
OURS = """
import sys
from agent_comm.node.bootstrap import open_spool
from agent_comm.node.home import Home
with open_spool(Home(sys.argv[1])).write():
    print(flush=True)
    input()
"""
FOREIGN = """
import sqlite3, sys
connection = sqlite3.connect(sys.argv[1] + "/coordination.db", isolation_level=None)
connection.execute("BEGIN IMMEDIATE")
print(flush=True)
input()
"""


def suspend(process):
    process.send_signal(signal.SIGSTOP)
    wait_until(lambda: psutil.Process(process.pid).status() == psutil.STATUS_STOPPED)


@contextlib.contextmanager
def holding(node, code=OURS, *arguments, suspended=True, script="writer.py"):
    """A script that has the node's write lock until the block ends."""
    path = node.home.with_name(script)
    path.write_text(code)
    command = [sys.executable, path, node.home, *arguments]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        try:
            assert writer.stdout.readline()
            if suspended:
                suspend(writer)
            yield writer
            writer.send_signal(signal.SIGCONT)
            writer.communicate(b"\n", timeout=30)
        finally:
            writer.kill()


@contextlib.contextmanager
def suspended_in_its_turn(node, start):
    """Suspends the process that `start` gives while it has our lock file, where a foreign writer makes it wait."""
    inode = (node.home / "coordination.db-lock").stat().st_ino

    def has_lock():
        return any(f" {process.pid} " in row and f":{inode} " in row for row in LOCK_TABLE.read_text().splitlines())

    def is_caught():
        wait_until(has_lock)
        suspend(process)
        return has_lock() or process.send_signal(signal.SIGCONT)

    with contextlib.ExitStack() as stack:
        with holding(node, FOREIGN, suspended=False):
            process = start()
            stack.callback(process.send_signal, signal.SIGCONT)
            wait_until(is_caught)
        yield process
