"""What a real MCP server makes of a request that is too long or is not valid Unicode."""

import json
import subprocess

import httpx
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


@pytest.mark.platform
def test_the_limit_is_exact(stdio):
    assert stdio.ask(PING.ljust(LIMIT))["result"] == {}
    assert "error" in stdio.ask(PING.ljust(LIMIT + 1))


def test_a_line_over_the_limit_is_not_held_in_memory(stdio):
    server, megabyte = psutil.Process(stdio.process.pid), b"x" * 2**20
    before = server.memory_info().rss
    stdio.process.stdin.writelines([megabyte] * 200)
    assert server.memory_info().rss - before < 20 * 2**20
    assert "request_bytes" in stdio.ask()["error"]["message"]


@pytest.fixture(scope="module", params=["stdio", "http"])
def ask(request, desk):
    """Sends a request as bytes, and returns the answer."""
    if request.param == "stdio":
        yield request.getfixturevalue("stdio").ask
        return
    headers = {
        "authorization": f"Bearer {desk.json('token', 'create', 'ana')['token']}",
        "accept": "application/json, text/event-stream",
        "content-type": "application/json",
    }
    with httpx.Client(base_url=desk.serve().url, headers=headers, trust_env=False, timeout=60) as client:
        yield lambda body: client.post("/mcp", content=body).json()


SEND = b'{"jsonrpc":"2.0","id":9,"method":"tools/call","params":{"name":"comm_send","arguments":{%s}}}'


@pytest.mark.parametrize(
    ("written", "stored"),
    [
        (rb"cut \ud83d", "cut \ufffd"),
        (rb"\uDE00 and \ud83d\ud83d\ude00", "\ufffd and \ufffd😀"),
        ("cut 😀".encode()[:-2], "cut \ufffd"),
        (rb"whole \ud83d\ude00", "whole 😀"),
        (rb"quoted \\ud83d", r"quoted \ud83d"),
    ],
)
def test_half_an_emoji_is_sent_as_u_fffd_with_a_warning(ask, desk, written, stored):
    bob = desk.client("bob")
    answer = ask(SEND % b'"to_agent":["bob"],"ttl_hours":0,"toolCallId":"c1","body":"%s"' % written)
    result = json.loads(answer["result"]["content"][0]["text"])
    assert (answer["id"], "toolCallId" in result["warning"]) == (9, True)
    assert ("U+FFFD" in result["warning"]) == ("\ufffd" in stored)
    assert [message.body for message in bob.poll()] == [stored]
