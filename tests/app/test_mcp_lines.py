"""What a real MCP server makes of a request that is too long or is not valid Unicode."""

import json
import subprocess

import psutil
import pytest

from support.nodes import Node

LIMIT = 100_000


class Stdio:
    def __init__(self, process):
        self.process = process

    def ask(self, *parts):
        """Writes one line, and returns the answer."""
        self.process.stdin.writelines((*parts, b"\n"))
        self.process.stdin.flush()
        return json.loads(self.process.stdout.readline())


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    node = Node(tmp_path_factory.mktemp("lines") / "home", "desk")
    node.configure(f"[limits]\nrequest_bytes = {LIMIT}")
    yield node
    node.close()


@pytest.fixture(scope="module")
def stdio(desk):
    command = [*desk.command, "mcp", "--agent", "ana"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}}
        server = Stdio(process)
        server.ask(json.dumps({"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": hello}).encode())
        process.stdin.write(b'{"jsonrpc":"2.0","method":"notifications/initialized"}\n')
        yield server


PING = b'{"jsonrpc":"2.0","id":1,"method":"ping"}'
CALL = b'"method":"tools/call","params":{"name":"comm_send","arguments":{"id":5,"body":"%s","id":6}}' % (b"x" * LIMIT)


@pytest.mark.parametrize(
    ("template", "id"),
    [
        (b'{"jsonrpc":"2.0","id":7,%s}', 7),
        (b'{ "id": "a\\"b", "jsonrpc": "2.0", %s}', 'a"b'),
        (b'{%s,"jsonrpc":"2.0","id":8}\r', 8),
        (b'{%s, "id": "c", "jsonrpc": "2.0"}', "c"),
        (b'{"jsonrpc":"2.0",%s}', None),
        (b"no JSON %s", None),
    ],
)
def test_a_line_over_the_limit_is_refused_under_its_own_id_and_serving_goes_on(stdio, template, id):
    answer = stdio.ask(template % CALL)
    assert (answer["id"], answer["error"]["code"]) == (id, -32600)
    assert "100,000 bytes" in answer["error"]["message"]
    assert "raise limits.request_bytes" in answer["error"]["message"]
    assert stdio.ask(PING)["result"] == {}


def test_the_limit_is_exact(stdio):
    assert stdio.ask(PING.ljust(LIMIT))["result"] == {}
    assert "error" in stdio.ask(PING.ljust(LIMIT + 1))


def test_a_line_over_the_limit_is_not_held_in_memory(stdio):
    server, megabyte = psutil.Process(stdio.process.pid), b"x" * 2**20
    before = server.memory_info().rss
    stdio.process.stdin.writelines([megabyte] * 200)
    assert server.memory_info().rss - before < 20 * 2**20
    assert "request_bytes" in stdio.ask()["error"]["message"]
