"""The first release, installed by pip and at work, is upgraded in place. `--full-size` gives it 1,000,000 messages."""

import contextlib
import re
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest

from agent_comm import __version__
from agent_comm.node.settings import MIB
from support import installations, wait_until
from support.installations import Environment, InstalledNode

pytestmark = [
    pytest.mark.long,
    pytest.mark.timeout(1200),
    pytest.mark.skipif(sys.platform != "linux", reason="peak memory is read from /proc"),
]

# The first release's own code stores the mail. A tenth is for a node that sleeps.
FILL = """
import sys
from agent_comm.node import sending
from agent_comm.node.home import Home
from agent_comm.node.messages import Draft
from agent_comm.node.opening import open_spool
spool = open_spool(Home(sys.argv[1]))
for first in range(0, int(sys.argv[2]), 1000):
    with spool.write() as tx:
        post = sending.Post(tx)
        for number in range(first, first + 1000):
            post.accept("bob", Draft("reader" if number % 10 else "cy@pi", f"{number:0100}"))
"""
# The command line, and then its peak memory and CPU time. The peak that a parent is given counts the parent's too.
MEASURED = """
import sys, time
from agent_comm.cli.main import run
status = run(sys.argv[1:])
print(open("/proc/self/status").read(), time.process_time())
sys.exit(status)
"""


def peak_mib(status):
    return int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) * 1024 / MIB


def collect(client, count):
    """The bodies of that many messages and any more that wait, each with how often it came."""
    bodies = Counter()
    while messages := client.poll(limit=500, wait=60 if bodies.total() < count else 0):
        bodies.update(message.body for message in messages)
        client.ack(*(message.id for message in messages))
    return bodies


@contextlib.contextmanager
def streaming(client, address):
    """Sends a few messages a second during the block, and yields the list of their bodies."""
    sent, ended = [], threading.Event()

    def send():
        for number in range(20_000):
            client.send(address, body := f"in transit {number}")
            sent.append(body)
            if ended.wait(0.05):
                return

    with ThreadPoolExecutor(1) as pool:
        sending = pool.submit(send)
        try:
            yield sent
        finally:
            ended.set()
        sending.result()


def test_everything_arrives_once_in_little_memory_and_there_is_a_way_back(make_node, tmp_path, full_size):
    count = 1_000_000 if full_size else 3000
    sources = installations.first_release_source(tmp_path / "first"), installations.present_source(tmp_path / "present")
    with ThreadPoolExecutor(2) as pool:
        first, present = pool.map(installations.wheel_of, sources)
    environment = Environment(tmp_path / "venv")
    environment.pip_install(first)
    desk = make_node("desk", partial(InstalledNode, environment))
    assert desk.cli("--version").out == "agent-comm 0.1.0\n"
    laptop, pi = make_node("laptop").serve(), make_node("pi")
    ana = laptop.client("ana")
    pi.join(laptop).json("register", "cy")
    desk.json("register", "reader")
    desk.join(laptop).serve()
    echo, tools = desk.start("echo-peer"), desk.start_mcp("--agent", "bob")
    # The first release imports on first use, which must be over before its files are replaced.
    wait_until(lambda: laptop.agent("echo@desk"), 90)
    ana.send("echo@desk", "before")
    assert collect(ana, 1) == {"before": 1}
    subprocess.run([environment.python, "-c", FILL, desk.home, str(count)], check=True)

    with streaming(ana, "echo@desk") as streamed:
        wait_until(lambda: streamed, 90)
        environment.pip_install(present)
        started = time.monotonic()
        command = [environment.python, "-c", MEASURED, "--home", desk.home, "upgrade"]
        upgraded = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        seconds = time.monotonic() - started
        assert "was upgraded from format 9" in upgraded
        size, cpu = (desk.home / "coordination.db-before-upgrade").stat().st_size / MIB, float(upgraded.split()[-1])
        print(f"{count:,} messages in {size:.0f} MiB: upgraded in {seconds:.1f} s, with {cpu:.1f} s of CPU")
        print(f"Peak memory of the upgrade: {peak_mib(upgraded):.0f} MiB", flush=True)

        # The old relay and bridge exit with a failure, at which a service manager starts them again.
        assert (desk.relay.wait(60), echo.wait(60)) == (1, 1)
        assert desk.log.read_text().count("then restart this program") >= 2
        assert tools("comm_send", to_agent="reader", body="refused")["error"] == "spool_newer"
        desk.kill()
        desk.serve().start("echo-peer")
        findings = desk.cli("doctor", "--json").json["findings"]
        (outdated,) = [each for each in findings if each["code"] == "program_outdated"]
        assert f"Process {tools.process.pid} (agent-comm mcp)" in outdated["message"]
        assert "Reconnect" in outdated["remedy"]

    pi.serve()
    stored = [f"{number:0100}" for number in range(count)]
    assert collect(pi.client("cy"), count // 10) == Counter(stored[::10])
    assert collect(desk.client("reader"), count * 9 // 10) == Counter(stored) - Counter(stored[::10])
    assert collect(ana, len(streamed)) == Counter(streamed)
    relay_peak = peak_mib(Path(f"/proc/{desk.relay.pid}/status").read_text())
    print(f"Peak memory of the new relay: {relay_peak:.0f} MiB. {len(streamed)} were sent meanwhile.", flush=True)
    assert max(peak_mib(upgraded), relay_peak) < 200
    assert laptop.peer("desk")["release"] == __version__

    desk.json("backup", "--before-upgrade", tmp_path / "earlier.backup")
    desk.close()
    unread = ana.send("after@desk", "sent while desk goes back")
    environment.pip_install(first)
    assert desk.cli("stats", "--json").json["error"] == "spool_newer"
    assert desk.json("restore", tmp_path / "earlier.backup", "--replace")["messages"] >= count
    desk.json("register", "after")
    desk.serve()
    assert [message["id"] for message in desk.json("poll", "after", "--wait", "60")["messages"]] == [unread]
    assert desk.json("poll", "reader")["messages"][0]["body"] == stored[1]
    wait_until(lambda: laptop.peer("desk")["release"] == "0.1.0")
