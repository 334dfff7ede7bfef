import json
import signal
import subprocess
import sys

import pytest

from agent_comm.node.agents import registry
from agent_comm.node.mail import inbox, send
from agent_comm.node.mail.messages import Draft
from agent_comm.node.monitor import change_scan
from agent_comm.node.monitor.store import BLOCK
from agent_comm.node.monitor.tail import StatusChange, Tail
from support import wait_until


@pytest.fixture(autouse=True)
def no_pause(monkeypatch):
    monkeypatch.setattr(change_scan, "PAUSE_FACTOR", 0)


def news(tail):
    return [one.delivery["status"] if isinstance(one, StatusChange) else one.body for one in tail.look()]


def test_each_message_and_each_change_is_told_once_even_for_older_mail(spool, clock):
    registry.register(spool, "bob")
    old = send.send_many(spool, "ana", [Draft("bob", "old", ttl_hours=9)] * (BLOCK + 5))[0].id
    tail = Tail(spool, statuses=True)
    assert news(tail) == []
    inbox.poll(spool, "bob", 1)
    assert news(tail) == ["leased"]
    inbox.ack(spool, "bob", [old])
    assert news(tail) == ["acked"]
    send.send(spool, "ana", Draft("bob", "quick", priority="urgent"))
    inbox.ack(spool, "bob", [inbox.poll(spool, "bob", 1)[0].id])
    assert news(tail) == ["quick", "acked"]
    send.send(spool, "ana", Draft("bob", "brief", ttl_hours=1))
    assert news(tail) == ["brief"]
    clock.advance(7200)
    notice, status = news(tail)
    assert ("expired before" in notice, status, news(tail)) == (True, "expired", [])


@pytest.mark.parametrize("agent", ["bob@desk", "BOB", "ana"])
def test_a_filter_names_an_agent_here_or_on_another_node(network, agent):
    laptop, desk = network.mesh("laptop", "desk")
    desk.register("bob")
    desk.register("cy")
    network.settle()
    tail = Tail(laptop.spool, agent, statuses=True)
    laptop.send("ana", "bob@desk", "there")
    laptop.send("dee", "cy@desk", "not theirs")
    assert news(tail) == ["there"]
    network.settle()
    assert news(tail) == ["queued"]
    desk.send("bob", "ana@laptop", "back")
    network.settle()
    assert news(tail) == ["back"]


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a closed pipe is noticed at the next line")
def test_watch_prints_changes_and_ends_quietly_on_ctrl_c_and_on_a_closed_pipe(node):
    bob, pipes = node.client("bob"), {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    plain = subprocess.Popen([*node.command, "watch"], **pipes)
    lines = subprocess.Popen([*node.command, "watch", "--json", "--status"], **pipes)
    with plain, lines:
        try:
            wait_until(lambda: len(list(node.home.glob("*-bells/all.*"))) == 2)
            id = bob.send("bob", "hi")
            assert json.loads(lines.stdout.readline())["id"] == id
            assert bob.status(id)["deliveries"][0]["attempt"] == 0
            bob.poll()
            change = {"event": "status", "from": "bob", **bob.status(id)["deliveries"][0]}
            assert json.loads(lines.stdout.readline()) == change
            assert [plain.stdout.readline() for _ in range(4)][3] == f"⏦ leased · bob ▶ bob · {id}\n"
            plain.send_signal(signal.SIGINT)
            lines.stdout.close()
            assert [(watch.wait(60), watch.stderr.read()) for watch in (plain, lines)] == [(130, ""), (0, "")]
        finally:
            plain.kill()
            lines.kill()
