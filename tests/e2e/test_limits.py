"""Each limit refuses by name on each interface that reaches it, in processes whose memory and time are capped."""

import contextlib
import json
import os
import select
import socket
import subprocess
import sys
import time

import pytest

from agent_comm.crypto import signatures
from agent_comm.crypto.keys import Identity
from agent_comm.node.a2a import caller_admin
from agent_comm.node.agents import token_admin
from agent_comm.node.federation.wire import CODE_PATH, JOIN_PATH, SYNC_PATH
from agent_comm.node.mail import signal_admin, status
from agent_comm.node.mesh import identity
from agent_comm.node.settings import MIB
from agent_comm.node.transfers.wire import BLOCKS_PATH
from support import wait_until
from support.api import Program, signed
from support.caps import CAPPED, MEMORY_BYTES, capped
from support.nodes import Node

pytestmark = [pytest.mark.long, pytest.mark.skipif(sys.platform != "linux", reason="the caps need Linux")]

SDK = """
import json, logging, sys
from agent_comm import AgentCommError, Client

logging.basicConfig(stream=sys.stdout)
try:
    Client("sdk", sys.argv[1]).send(**json.load(sys.stdin))
except AgentCommError as error:
    print(error.code, error)
"""
ACCEPT = {"accept": "application/json, text/event-stream", "content-type": "application/json"}
A2A_HEADERS = {"a2a-version": "1.0", "content-type": "application/json"}
A2A_SEND = (
    b'{"jsonrpc":"2.0","id":1,"method":"SendMessage","params":{"configuration":{"returnImmediately":true},'
    b'"message":{"messageId":"m","role":"ROLE_USER","parts":[%b]}}}'
)


def nested(depth):
    return {"a": nested(depth - 1)} if depth > 1 else {}


def tool_call(draft, tool="comm_send"):
    arguments = {"to_agent" if name == "to" else name: value for name, value in draft.items()}
    return {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": tool, "arguments": arguments}}


class Interfaces:
    """Each sends a draft from the node, and returns the words that came back."""

    def __init__(self, node, peer, stack):
        self.node, self.peer, self.program = node, peer, Program(node)
        self.bearer = {"authorization": f"Bearer {token_admin.create(node.spool, 'web', ['comm'])['token']}"}
        self.a2a = {"authorization": f"Bearer {caller_admin.create(node.spool, 'bob', 'outsider')['token']}"}
        command, pipe = [*CAPPED, *node.command, "mcp", "--agent", "window"], subprocess.PIPE
        self._server = stack.enter_context(subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True))
        hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}}
        self._ask_server({"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": hello})
        print(json.dumps({"jsonrpc": "2.0", "method": "notifications/initialized"}), file=self._server.stdin)

    def _ask_server(self, message):
        print(json.dumps(message), file=self._server.stdin, flush=True)
        return self._server.stdout.readline()

    def sdk(self, **draft):
        return capped(sys.executable, "-c", SDK, self.node.home, input=json.dumps(draft))

    def cli(self, to, body, **options):
        flags = {"ttl_hours": "--ttl", "payload_data": "--payload-data", "reply_to": "--reply-to", "subject": "-s"}
        words = [w for name, v in options.items() for w in (flags[name], json.dumps(v) if isinstance(v, dict) else v)]
        return capped(*self.node.command, "send", "cli", to, "-", *words, "--json", input=body)

    def mcp(self, tool="comm_send", **draft):
        return self._ask_server(tool_call(draft, tool))

    def mcp_http(self, **draft):
        return self.program.request("POST", "/mcp", json=tool_call(draft), headers=self.bearer | ACCEPT).text

    def api(self, to, body, subject=None, payload_data=None, **routing):
        payload = {"payload": {"type": "text", "data": payload_data}} if payload_data else {}
        return self.program.send(to, body, subject=subject, routing=routing, **payload).text

    def source(self, to):
        return {"authorization": f"Bearer {signal_admin.add(self.node.spool, f'ci-{to}', to)['token']}"}

    def signal(self, to, payload_data=None, **draft):
        data = {"data": payload_data} if payload_data else {}
        return self.program.request("POST", "/signal", json=draft | data, headers=self.source(to)).text


@pytest.fixture(scope="module")
def interfaces(tmp_path_factory):
    """Only the inbox's limit is lowered: bench/ fills one of the real size."""
    folder = tmp_path_factory.mktemp("limits")
    with contextlib.ExitStack() as stack:
        node, peer = (stack.enter_context(contextlib.closing(Node(folder / name, name))) for name in ("desk", "laptop"))
        node.configure("[limits]\ninbox_messages = 200\n")
        peer.configure(
            "[limits]\nmessage_bytes = 8_000_000\njson_depth = 99\nsubject_characters = 9999\nreply_depth = 999\n"
        )
        peer.join(node.serve(prefix=CAPPED)).serve().await_online("desk")
        for name in ("bob", "full", "thanker"):
            node.client(name)
        node.client("filler").send_many([{"to": "full", "body": "x"}] * 200)
        yield Interfaces(node, peer, stack)
        assert node.relay.poll() is None
    assert "Traceback" not in node.log.read_text(), node.log.read_text()


def chain(node, to):
    """The id of the hundredth reply in a chain."""
    client, id = node.client("thanker"), None
    for _ in range(101):
        id = client.send(to, "Thank you", reply_to=id)
    client.ack(*(message.id for message in client.poll(200)))
    return id


PAST_A_LIMIT = {
    "message_bytes": {"to": "bob", "body": "x" * (MIB + 1)},
    "json_depth": {"to": "bob", "body": "x", "payload_data": nested(65)},
    "subject_characters": {"to": "bob", "body": "x", "subject": "s" * 1001},
    "inbox_messages": {"to": "full", "body": "x"},
}


def test_each_limit_on_a_message_refuses_on_each_interface_and_stores_nothing(interfaces, subtests):
    node = interfaces.node
    cases = PAST_A_LIMIT | {"reply_depth": {"to": "bob", "body": "x", "reply_to": chain(node, "thanker")}}
    at_the_limits = {"to": "bob", "body": "x", "payload_data": nested(64), "subject": "s" * 1000}
    for interface in (
        interfaces.sdk,
        interfaces.cli,
        interfaces.mcp,
        interfaces.mcp_http,
        interfaces.api,
        interfaces.signal,
    ):
        stored = status.spool_stats(node.spool)["total_messages"]
        # A signal cannot be a reply, nor choose its TTL.
        for limit, draft in list(cases.items())[: 4 if interface == interfaces.signal else None]:
            with subtests.test(interface=interface.__name__, limit=limit):
                answer = interface(**draft)
                assert "limit_exceeded" in answer and f"limits.{limit}" in answer, answer[:500]
        interface(**at_the_limits)
        interface(to="bob", body="x" * MIB)
        assert status.spool_stats(node.spool)["total_messages"] == stored + 2, interface
        if interface != interfaces.signal:
            assert "cut to 30 days" in interface(to="ana@laptop", body="x", ttl_hours=1e5), interface


def test_a_destination_holds_a_peer_to_its_own_limits(interfaces):
    ana = interfaces.peer.client("ana")
    cases = PAST_A_LIMIT | {"reply_depth": {"to": "bob", "body": "x", "reply_to": chain(interfaces.peer, "thanker")}}
    wide = {"to": "bob", "body": "x", "payload_data": {"a": [[]] * 2_500_000}}
    for limit, draft in (*cases.items(), ("message_bytes", wide)):
        id = ana.send(**draft | {"to": f"{draft['to']}@desk"})
        wait_until(lambda id=id: ana.status(id)["status"] != "outbound", 90)
        (delivery,) = ana.status(id)["deliveries"]
        assert (delivery["status"], f"limits.{limit}" in delivery["last_error"]) == ("failed", True), delivery


@pytest.mark.parametrize("command", [("send", "cli", "bob", "-"), ("join", "-")], ids=" ".join)
def test_standard_input_that_never_ends_is_refused(node, command):
    with open("/dev/zero", "rb") as endless:
        assert "more than 1,048,576 bytes" in capped(*node.command, *command, stdin=endless)


def test_choices_delays_acks_and_a2a_parts_past_their_limits_are_refused_and_store_nothing(interfaces):
    stored = status.spool_stats(interfaces.node.spool)["total_messages"]
    drafts = {
        "at most 12 choices": {"choices": list(map(str, range(100_000)))},
        "200 characters": {"choices": ["x" * 201]},
        "366 days at most": {"delay_seconds": 367 * 86400},
    }
    for words, draft in drafts.items():
        for interface in (interfaces.sdk, interfaces.mcp, interfaces.mcp_http):
            assert words in interface(to="bob", body="x", **draft), interface
        assert words in interfaces.program.send("bob", **draft).text
    assert "at most 1,000" in interfaces.mcp("comm_ack", message_ids=list(map(str, range(100_000))))
    # What stands inside a string is no value.
    parts = {"limits.message_bytes": {"text": '\\"[,' * (MIB // 4 + 1)}, "100,000 JSON": {"data": ["\\"] * 100_000}}
    for words, part in parts.items():
        call = A2A_SEND % json.dumps(part).encode()
        answer = interfaces.program.request("POST", "/a2a", content=call, headers=interfaces.a2a | A2A_HEADERS)
        assert words in answer.text
    assert answer.status_code == 413
    assert status.spool_stats(interfaces.node.spool)["total_messages"] == stored


def test_each_command_refuses_input_past_its_limit_and_stores_nothing(node, tmp_path, subtests):
    huge, many, lines, blank = (tmp_path / name for name in ("huge", "many", "lines", "blank"))
    huge.touch()
    os.truncate(huge, 1024 * 1024 * MIB)
    many.mkdir()
    for number in range(10_001):
        (many / str(number)).touch()
    lines.write_bytes(b"xy\n" * (21 * MIB))
    blank.write_bytes(b"\r" * (63 * MIB) + b"\0")
    bob = node.client("bob")
    node.json("space", "create", "lab", "bob")
    cases = [
        ("limits.attachment_bytes", "send", "bob", "bob", "x", "--attach", huge),
        ("limits.attachments", "send", "bob", "bob", "x", "--attach", many),
        ("more than 64 MiB", "map", "bob", "pool:work", huge),
        ("limits.inbox_messages", "map", "bob", "pool:work", lines),
        ("Line 66060289 has a NUL", "map", "bob", "pool:work", blank),
        ("1,000 rules", "access", "deny", "bob", ",".join(f"a{number}@{node.name}" for number in range(1001))),
        ("a note holds 16,000", "space", "note", "write", "lab", "plan", "bob", "x" * 16_001),
        ("more than 16 MiB", "space", "note", "write", "lab", "plan", "bob", "--file", huge),
        ("more than 16 MiB", "handoff", "offer", "bob", "#lab", "x", "--file", huge),
        ("100 files by name", "state", "share", "bob", many, *(f"--file={number}" for number in range(101))),
        ("at most 1000", "register", "bob", "--slots", 1001),
    ]
    stored = status.spool_stats(node.spool)["total_messages"]
    for words, *command in cases:
        with subtests.test(words):
            assert words in capped(*node.command, *command)
    assert status.spool_stats(node.spool)["total_messages"] == stored
    bob.send_many({"to": f"pool:p{number}", "body": "x"} for number in range(100))
    assert "already has 100 pools" in capped(*node.command, "send", "bob", "pool:more", "x")


def post(port, path, headers, framing, chunk=b""):
    """Sends the chunk again and again until an answer comes. Returns that, and how many bytes had gone by then."""
    lines = [f"{name}: {value if isinstance(value, str) else value.decode()}\r\n" for name, value in headers.items()]
    with socket.create_connection(("127.0.0.1", port), timeout=60) as connection:
        connection.sendall(f"POST {path} HTTP/1.1\r\nhost: x\r\n{''.join(lines)}{framing}\r\n\r\n".encode())
        sent, answer = 0, b""
        while chunk and not is_readable(connection):
            assert sent < 2 * MEMORY_BYTES
            connection.sendall(b"%x\r\n%b\r\n" % (len(chunk), chunk))
            sent += len(chunk)
        while not answer.endswith(b"}"):
            answer += connection.recv(65536) or b"}"
        return answer.decode(), sent


def is_readable(connection):
    return bool(select.select([connection], [], [], 0)[0])


def test_a_request_past_its_limit_is_refused_on_each_route_without_waiting_for_its_end(interfaces):
    with interfaces.peer.spool.read() as db:
        member = identity.load_keys(db).identity

    def as_node(caller, path):
        return path, signatures.sign_request(caller, interfaces.node.id, path, b"", "nonce", time.time())

    routes = [
        ("request_bytes", "/api/v1/send", signed(interfaces.program.name, interfaces.program.secret, b"")),
        ("request_bytes", "/mcp", interfaces.bearer | ACCEPT),
        ("request_bytes", "/signal", interfaces.source("bob")),
        ("request_bytes", "/a2a", interfaces.a2a),
        ("request_bytes", *as_node(member, SYNC_PATH)),
        ("request_bytes", *as_node(member, BLOCKS_PATH)),
        *(("stranger_request_bytes", *as_node(Identity(), path)) for path in (SYNC_PATH, JOIN_PATH, CODE_PATH)),
    ]
    for limit, path, headers in routes:
        maximum = 8 * MIB if limit == "request_bytes" else 64 * 1024
        announced, _ = post(interfaces.node.port, path, headers, f"content-length: {maximum + 1}")
        streamed, sent = post(interfaces.node.port, path, headers, "transfer-encoding: chunked", b" " * 65536)
        for answer in (announced, streamed):
            assert answer.startswith("HTTP/1.1 413") and f"limits.{limit}" in answer, (path, answer)
        assert sent > maximum


COSTLY = {
    "very deep": b'{"a":' * 1_000_000,
    "very wide": b'{"a":[' + b"[]," * 2_500_000 + b"[]]}",
    "as wide as is parsed": b'{"a":[' + b"[[[[[[[[]]]]]]]]," * 130_000 + b"[]]}",
}


@pytest.mark.parametrize("shape", COSTLY)
def test_json_that_costs_the_most_within_a_request_s_limit_is_refused(interfaces, shape):
    data = COSTLY[shape]
    request, call = (
        interfaces.program.request,
        json.dumps(tool_call({"to": "bob", "body": "x", "payload_data": 7})).encode(),
    )
    answers = [
        interfaces.program.post("/send", b'{"to":"bob","body":"x","payload":{"data":%b}}' % data),
        request(
            *("POST", "/signal"),
            content=b'{"body":"x","data":%b}' % data,
            headers=interfaces.source("bob") | {"content-type": "application/json"},
        ),
        request(
            *("POST", "/a2a"),
            content=A2A_SEND % b'{"data":%b}' % data,
            headers=interfaces.a2a | A2A_HEADERS,
        ),
        request("POST", "/mcp", content=call.replace(b": 7", b": " + data), headers=interfaces.bearer | ACCEPT),
    ]
    for answer in answers:
        assert answer.status_code in (400, 413) or "limit_exceeded" in answer.text, answer.text[:300]
