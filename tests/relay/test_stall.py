"""Real relays, while a suspended process keeps the write lock of one."""

import contextlib
import sys
import time

import httpx
import pytest

from agent_comm.node.agents import peer_list
from agent_comm.node.agents.directory import ONLINE_SECONDS
from agent_comm.node.bootstrap import open_spool
from agent_comm.node.federation.wire import answer_timeout
from agent_comm.node.home import Home
from support import wait_until
from support.writers import holding, suspend

pytestmark = [pytest.mark.long, pytest.mark.skipif(sys.platform == "win32", reason="no SIGSTOP")]


def peer_at(node, moment):
    """The node's only peer, as `peers` would show it at that moment if nothing more were written."""
    with contextlib.closing(open_spool(Home(node.home), lambda: moment)) as spool:
        return peer_list.list_peers(spool)["peers"][0]


@pytest.mark.usefixtures("managers")
@pytest.mark.parametrize("flags", [(), ("--no-listen",)], ids=["listening", "dialling"])
def test_the_link_stays_up_presence_stays_true_and_nothing_is_lost(make_node, flags):
    desk, laptop = make_node("desk").serve(), make_node("laptop")
    laptop.join(desk).serve(*flags)
    laptop.json("register", "ana")
    desk.json("register", "bob")
    wait_until(lambda: laptop.agent("bob@desk") and desk.agent("ana@laptop") and desk.peer("laptop")["online"])
    laptop.await_online("desk")
    with holding(laptop) as writer:
        began, logged = time.time(), {node: len(node.log.read_text()) for node in (desk, laptop)}
        desk.json("register", "cy")
        id = desk.json("send", "bob", "ana@laptop", "hello")["message_id"]
        # By then a call that waited for the lock has timed out, and every mark in the spool has lapsed.
        outlasted = began + answer_timeout(0) + 3
        wait_until(lambda: peer_at(laptop, outlasted + ONLINE_SECONDS)["online"], 60)
        assert laptop.agent("bob@desk")["status"] == "active"
        assert "Online: desk." in laptop.cli("doctor").out
        assert all("offline" not in node.log.read_text()[start:] for node, start in logged.items())
        seen = desk.peer("laptop")
        assert seen["online"] and "write lock" in seen["last_error"] and "writer.py" not in desk.log.read_text()
        assert f"kill -CONT {writer.pid}" in laptop.log.read_text()
        assert desk.json("status", id)["status"] == "outbound"
        assert not peer_at(laptop, time.time() + 2 * ONLINE_SECONDS)["online"]
        desk.kill()
        wait_until(lambda: not laptop.peer("desk")["online"])
    # Its sender is gone, so only the relay's memory has this card.
    wait_until(lambda: laptop.agent("cy@desk") and not (laptop.home / "relay.presence").exists())
    assert not laptop.peer("desk")["online"]
    desk.serve()
    wait_until(lambda: desk.json("status", id)["status"] == "queued")


def test_callers_of_the_relay_are_not_told_of_its_processes(node):
    node.configure("lock_seconds = 0.3")
    token = node.json("token", "create", "ana")["token"]
    headers = {"authorization": f"Bearer {token}", "accept": "application/json, text/event-stream"}
    node.serve()

    def call(tool, **arguments):
        request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": tool, "arguments": arguments}}
        return httpx.post(f"{node.url}/mcp", json=request, headers=headers, timeout=60).text

    with holding(node) as writer:
        answer = call("comm_send", to_agent="ana", body="hello")
        assert "spool_busy" in answer and str(writer.pid) not in answer and "writer.py" not in answer


def test_an_open_dashboard_does_not_wait_for_the_lock(node):
    node.configure("lock_seconds = 3600")
    token = node.json("token", "create", "--scope", "dashboard")["token"]
    node.serve()
    with holding(node):
        headers = {"authorization": f"Bearer {token}"}
        answer = httpx.post(f"{node.url}/dashboard/api/overview", json={}, headers=headers, timeout=30)
        assert answer.json()["view"]["node"]["name"] == "laptop"


def test_a_suspended_relay_is_given_as_the_reason_why_peers_are_offline(pair):
    laptop, _ = pair
    with laptop.spool.write():
        suspend(laptop.relay)
    seen = peer_at(laptop, time.time() + ONLINE_SECONDS + 1)
    assert not seen["online"] and "relay is suspended" in seen["last_error"]
