"""A read that takes long holds up neither mail nor a stop. The reads here last until the test opens a gate."""

import contextlib
import http.client
import json
import sys

import pytest

from agent_comm.node.agents import token_admin
from support import wait_until
from support.api import Program

# Runs the relay's command with each slow read held inside its snapshot. The gate is a file in the home. The read is
# a series of short queries, mostly between two of them, where SQLite forgets an interrupt.
GATED = """
import runpy, sys, time
from pathlib import Path
from agent_comm.node.mail import status
from agent_comm.node.monitor import gauges, overview

home = Path(sys.argv[sys.argv.index("--home") + 1])
QUERY = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 20000) SELECT count(*) FROM n"

def gated(route, read):
    def held(first, *more):
        with getattr(first, "_spool", first).read() as db:
            (home / f"held-{route}").touch()
            while not (home / "open").exists():
                db.value(QUERY)
                time.sleep(0.03)
        return read(first, *more)
    return held

status.spool_stats, gauges.read = gated("mcp", status.spool_stats), gated("metrics", gauges.read)
overview.Overview.look = gated("dashboard", overview.Overview.look)
sys.argv = sys.argv[3:]
runpy.run_module("agent_comm", run_name="__main__")
"""
# asyncio's default executor has 32 threads at most.
MANY = 40
SLOW = ("mcp", "dashboard", "metrics")


class Gated:
    def __init__(self, node, stack):
        self.node, self._stack = node.serve(prefix=[sys.executable, "-c", GATED]), stack
        self._tokens = {scope: node.json("token", "create", "--scope", scope)["token"] for scope in SLOW[1:]}
        self._tokens["mcp"] = token_admin.create(node.spool, "reader", ["comm"])["token"]

    def start(self, route, tool="comm_spool_stats"):
        """Sends a request, and returns the connection on which its response will come."""
        call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": tool, "arguments": {}}}
        request = {
            "mcp": ("POST", "/mcp", json.dumps(call)),
            "dashboard": ("POST", "/dashboard/api/overview", "{}"),
            "metrics": ("GET", "/metrics", None),
        }[route]
        headers = {"accept": "application/json, text/event-stream", "content-type": "application/json"}
        connection = http.client.HTTPConnection("127.0.0.1", self.node.port, timeout=60)
        self._stack.callback(connection.close)
        connection.request(*request, headers | {"authorization": f"Bearer {self._tokens[route]}"})
        return connection

    def hold(self, route, count):
        """Starts slow reads, and returns their connections once one is under way."""
        connections = [self.start(route) for _ in range(count)]
        wait_until((self.node.home / f"held-{route}").exists)
        return connections


@pytest.fixture
def gated(node):
    with contextlib.ExitStack() as stack:
        yield Gated(node, stack)
    assert "Traceback" not in node.log.read_text(), node.log.read_text()


def test_health_sends_and_polls_are_answered_during_slow_reads_however_many(node, gated):
    ana, waiting = Program(node), []
    for route, count in (("mcp", 1), *((route, MANY) for route in SLOW)):
        waiting += gated.hold(route, count)
        assert ana.request("GET", "/api/v1/health").json() == {"ok": True}
        # This call takes the same steps as those before it, so by its answer they have all asked for a thread.
        assert b'"isError":false' in gated.start("mcp", "comm_poll").getresponse().read()
        id = ana.send(ana.name).json()["message_id"]
        assert [message["id"] for message in ana.poll()] == [id]
    (node.home / "open").touch()
    responses = [connection.getresponse() for connection in waiting]
    assert {(response.status, b'"isError":true' in response.read()) for response in responses} == {(200, False)}


@pytest.mark.skipif(sys.platform == "win32", reason="it has no SIGTERM")
def test_a_relay_stops_during_slow_reads_and_tells_their_callers(node, gated):
    waiting = [connection for route in SLOW for connection in gated.hold(route, 1)]
    node.stop()
    responses = [connection.getresponse() for connection in waiting]
    assert {(response.status, json.load(response)["error"]) for response in responses} == {(503, "stopping")}
    # A relay that waited for the reads would have left at its deadline, with this warning.
    assert "Stopping without waiting" not in node.log.read_text()
