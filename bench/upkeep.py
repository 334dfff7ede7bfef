"""The permanent record's size, and what a scrape, a backup and a restore cost on a large spool."""

import contextlib
import tempfile
import threading
import time
from pathlib import Path

from _rig import message_count

from agent_comm.node.agents import registry
from agent_comm.node.backup import create, restore
from agent_comm.node.bootstrap import open_spool
from agent_comm.node.home import Home
from agent_comm.node.mail import inbox, retention
from agent_comm.node.mail import send as mail_send
from agent_comm.node.mail.messages import Draft
from agent_comm.node.monitor import gauges


def send(spool, count, body):
    with spool.write() as tx:
        submission = mail_send.Submission(tx)
        for _ in range(count):
            submission.accept("ana", Draft("bob", body))


def record_bytes(folder, length):
    """The bytes that stay in the spool for each message of this length, once it has been cleaned."""
    now, sizes = time.time(), []
    with contextlib.closing(open_spool(Home(folder / str(length)), lambda: now)) as spool:
        registry.register(spool, "bob")
        for _ in range(12):
            send(spool, 500, "x" * length)
            inbox.ack(spool, "bob", [message.id for message in inbox.poll(spool, "bob", 500)])
            now += 86400
            retention.cleanup(spool, 86400)
            with spool.read() as db:
                sizes.append(db.value("PRAGMA page_count") * db.value("PRAGMA page_size"))
    return (sizes[-1] - sizes[-7]) / 3000


def beside_sends(spool, name, work):
    """Runs the work in a thread, and prints its time and that of sends made meanwhile."""
    cpu = []
    thread, waits = threading.Thread(target=lambda: (work(), cpu.append(time.thread_time()))), []
    started = time.perf_counter()
    thread.start()
    while thread.is_alive():
        before = time.perf_counter()
        mail_send.send(spool, "ana", Draft("ana", "meanwhile"))
        waits.append(time.perf_counter() - before)
        thread.join(0.01)
    took, middle = time.perf_counter() - started, sorted(waits)[len(waits) // 2]
    print(f"{name}: {took:.1f} s, {cpu[0]:.1f} s of CPU")
    print(f"  Sends meanwhile: median {middle * 1000:.1f} ms, longest {max(waits) * 1000:.0f} ms")


def main(count):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for length in (100, 300, 500, 1000, 3000, 20_000):
            print(f"Permanent record of a {length}-byte body: {record_bytes(folder, length):.0f} bytes")
        with contextlib.closing(open_spool(home := Home(folder / "large"))) as spool:
            registry.register(spool, "bob")
            for _ in range(count // 5000):
                send(spool, 5000, "x" * 100)
            print(f"{count:,} waiting messages take {home.spool.stat().st_size / 1e6:.0f} MB")
            beside_sends(spool, "Counting for /metrics", lambda: gauges.read(spool))
            beside_sends(spool, "Backup", lambda: create.save(home, folder / "backup"))
        started, cpu = time.perf_counter(), time.process_time()
        restore.restore(Home(folder / "restored"), folder / "backup")
        print(f"Restore: {time.perf_counter() - started:.1f} s, {time.process_time() - cpu:.1f} s of CPU")


if __name__ == "__main__":
    main(message_count(__doc__))
