"""A kill leaves the system's cache whole, so it cannot show a power cut. The order of the system calls can."""

import ast
import contextlib
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass

import pytest

from agent_comm.crypto.envelopes import Envelope
from agent_comm.node.federation.wire import Sync
from agent_comm.node.mesh import identity
from support import wait_until

pytestmark = [pytest.mark.long, pytest.mark.skipif(not shutil.which("strace"), reason="it needs strace")]

# It says on stdout what it is about to do and what has returned, and goes on whenever stdin gives it a line.
DESK = """
import os, subprocess, sys
from agent_comm import Client

def step(name, act):
    os.write(1, f"before {name}\\n".encode())
    act()
    os.write(1, f"after {name}\\n".encode())

command = [sys.executable, "-m", "agent_comm", "--home", sys.argv[1], "serve", "--no-listen"]
relay = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
try:
    with Client("bob", sys.argv[1]) as bob:
        [message] = bob.poll(wait=120)
        input()
        step("ack", lambda: bob.ack(message.id))
        input()
        step("send", lambda: bob.send("bob", "a local one"))
        step("send_many", lambda: bob.send_many([{"to": "ana@laptop", "body": "a remote one"}] * 3))
finally:
    relay.terminate()
    relay.wait()
"""

# SQLite then syncs only at checkpoints, which is its usual setting for a write-ahead log.
WITHOUT_SYNCING = """
import sqlite3

def connect(*given, real=sqlite3.connect, **options):
    connection = real(*given, **options)
    connection.execute("PRAGMA synchronous = NORMAL")
    connection.set_authorizer(lambda act, name, *_: sqlite3.SQLITE_IGNORE * (name == "synchronous"))
    return connection

sqlite3.connect = connect
"""


@dataclass
class Call:
    """With the lines of the trace at which it began and ended."""

    thread: str
    text: str
    began: int
    ended: float

    def is_on_log(self, names):
        return re.match(rf"({names})\(\d+<[^>]*coordination\.db-wal>", self.text)

    def tells(self, keys):
        """What it sends to the node with these keys: the statuses in its receipts, and whether it confirms mail."""
        texts = re.findall(r'"((?:[^"\\]|\\.)*)"', self.text) if "<socket:" in self.text else []
        _, opening, rest = b"".join(ast.literal_eval(f'b"{text}"') for text in texts).partition(b'{"epoch"')
        if not opening:
            return set()
        sync = Sync.decode(opening + rest)
        items = [item for each in sync.envelopes for item in Envelope.from_bytes(each.data).open(keys.current)]
        return {item.get("status") for item in items} | ({"confirmed"} if sync.confirmed else set())


def parse(trace):
    calls, unfinished = [], {}
    for number, line in enumerate(trace.splitlines()):
        thread, text = line.split(None, 1)
        if text.startswith("<..."):
            unfinished.pop(thread).ended = number
        elif text.endswith("<unfinished ...>"):
            calls.append(unfinished.setdefault(thread, Call(thread, text, number, float("inf"))))
        else:
            calls.append(Call(thread, text, number, number))
    return calls


def unsynced(calls, keys):
    """The promises that were made before the write that they rest on had been synced."""
    writes = [call for call in calls if call.is_on_log("pwrite64|pwritev|write")]
    syncs = [call for call in calls if call.is_on_log("fsync|fdatasync")]

    def first_to_tell(*words):
        return next(call for call in calls if call.tells(keys) & set(words))

    def said(line):
        return next(call for call in calls if call.text.startswith("write(1<") and f'"{line}\\n"' in call.text)

    def last_write(step):
        before, after = said(f"before {step}"), said(f"after {step}")
        return [call for call in writes if call.thread == after.thread and before.began < call.began < after.began][-1]

    promises = {step: (last_write(step), said(f"after {step}")) for step in ("ack", "send", "send_many")}
    arrival = next(call for call in writes if "worth keeping" in call.text)
    promises["receipt queued"] = arrival, first_to_tell("queued", "confirmed")
    promises["receipt acked"] = last_write("ack"), first_to_tell("acked")
    return {
        name
        for name, (write, promise) in promises.items()
        if not any(write.ended < sync.began and sync.ended < promise.began for sync in syncs)
    }


@pytest.mark.parametrize("syncing", [True, False], ids=["as it is", "with syncing switched off"])
def test_the_log_is_synced_before_a_send_returns_and_before_a_receipt_leaves(make_node, tmp_path, syncing):
    laptop, desk = make_node("laptop").serve(), make_node("desk")
    desk.join(laptop)
    ana = laptop.client("ana")
    id = ana.send("bob@desk", "worth keeping")
    (tmp_path / "sitecustomize.py").write_text("" if syncing else WITHOUT_SYNCING)
    traced = "trace=write,writev,pwrite64,pwritev,sendto,sendmsg,fsync,fdatasync"
    # A slow disk, so that whatever does not wait for it overtakes it
    slow = "inject=fsync,fdatasync:delay_enter=250000"
    strace = ["strace", "-f", "--seccomp-bpf", "-qq", "-y", "-s", "8192", "-e", traced, "-e", slow, "-e", "signal=none"]
    command = [*strace, "-o", tmp_path / "trace", sys.executable, "-c", DESK, desk.home]
    environment = {**os.environ, "PYTHONPATH": str(tmp_path)}
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment) as running:
        for status in ("queued", "acked"):
            wait_until(lambda status=status: ana.status(id)["status"] == status or running.poll() is not None, 90)
            with contextlib.suppress(BrokenPipeError):
                os.write(running.stdin.fileno(), b"\n")
        running.communicate(timeout=90)
    assert running.returncode == 0

    with laptop.spool.read() as db:
        broken = unsynced(parse((tmp_path / "trace").read_text()), identity.load_keys(db))
    assert broken == (set() if syncing else {"send", "send_many", "ack", "receipt queued", "receipt acked"})
