"""Connections that never authenticate neither delay members nor grow the relay, which runs under caps here."""

import contextlib
import http.client
import select
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from agent_comm.node.a2a import caller_admin
from agent_comm.node.agents import token_admin
from agent_comm.node.mail import signal_admin
from agent_comm.node.settings import MIB
from agent_comm.relay.http.admission import BURST, PER_SECOND
from support import wait_until
from support.api import Program, signed
from support.caps import CAPPED, DESCRIPTORS
from support.nodes import Node

pytestmark = [pytest.mark.long, pytest.mark.skipif(sys.platform != "linux", reason="the caps need Linux")]

HEALTH = b"GET /api/v1/health HTTP/1.1\r\nhost: x\r\n\r\n"
# A few times more than the relay has descriptors
CROWD = 3 * DESCRIPTORS


class Hall:
    """A relay, a member that can only call it, and unauthenticated connections."""

    def __init__(self, node, member):
        self.node, self.member = node, member
        self.ana, self.bob = member.client("ana"), node.client("bob")
        self.program = Program(node)
        self.connections = []

    def connect(self, data=b"", source="127.0.0.1"):
        connection = socket.create_connection(("127.0.0.1", self.node.port), 60, (source, 0))
        self.connections.append(connection)
        with contextlib.suppress(ConnectionError):
            connection.sendall(data)
        return connection

    def claim(self, size):
        """The head of a request that names a real agent, whose body the relay must therefore read."""
        headers = b"".join(b"%b: %b\r\n" % (k.encode(), v) for k, v in signed(self.program.name, "00", b"").items())
        return b"POST /api/v1/send HTTP/1.1\r\nhost: x\r\ncontent-length: %d\r\n%b\r\n" % (size, headers)

    def mail_flows(self):
        self.bob.send("ana@laptop", "there")
        self.ana.send("bob@hall", "and back")
        for client in (self.ana, self.bob):
            (message,) = client.poll(wait=60)
            client.ack(message.id)

    @property
    def memory(self):
        return psutil.Process(self.node.relay.pid).memory_info().rss


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("connections")
    with contextlib.closing(Node(folder / "hall", "hall")) as node:
        node.serve(prefix=CAPPED)
        with contextlib.closing(Node(folder / "laptop", "laptop")) as member:
            member.join(node).serve("--no-listen").await_online("hall")
            yield Hall(node, member)


@pytest.fixture
def hall(shared):
    """Whatever a test does, the member's mail flows, and neither relay has anything to complain of."""
    shared.mail_flows()
    logs = [(node.log, node.log.stat().st_size) for node in (shared.node, shared.member)]
    yield shared
    shared.mail_flows()
    for log, size in logs:
        news = log.read_bytes()[size:].decode()
        assert not any(word in news for word in ("offline", "WARNING", "ERROR")), news
    while shared.connections:
        shared.connections.pop().close()


def is_closed(connection):
    """Reads whatever has come."""
    watch = select.poll()
    watch.register(connection, select.POLLIN)
    try:
        while watch.poll(0):
            if not connection.recv(MIB):
                return True
    except ConnectionError:
        return True
    return False


OPENINGS = {
    "idle": lambda hall: b"",
    "half a head": lambda hall: b"POST /federation/v1/sync HTTP/1.1\r\nhost: x\r\nsigna",
    "half a body": lambda hall: hall.claim(1000) + b"{",
    "idle after an answer": lambda hall: HEALTH,
    "many requests at once": lambda hall: HEALTH * 2000,
    "not HTTP": lambda hall: b"\x16\x03\x01\x02\x00",
}


@pytest.mark.parametrize("opening", OPENINGS)
def test_a_crowd_past_the_descriptor_limit_leaves_room_for_members(hall, opening):
    before = hall.memory
    crowd = [hall.connect(OPENINGS[opening](hall)) for _ in range(CROWD)]
    # On a new connection, so that it is answered after the whole crowd has been let in
    assert hall.program.send("bob").status_code == 200
    hall.bob.ack(hall.bob.poll()[0].id)
    hall.mail_flows()
    assert psutil.Process(hall.node.relay.pid).num_fds() < DESCRIPTORS / 2
    assert sum(map(is_closed, crowd)) >= CROWD - DESCRIPTORS / 4
    assert hall.memory - before < 50 * MIB


def test_a_crowd_pushes_out_no_request_that_waits_no_known_caller_and_nobody_at_another_address(hall):
    poller, known = Program(hall.node), http.client.HTTPConnection("127.0.0.1", hall.node.port, timeout=60)

    def register():
        known.request("POST", "/api/v1/agents/register", b"{}", signed(poller.name, poller.secret, b"{}"))
        with known.getresponse() as response:
            return response.status, response.read()

    with ThreadPoolExecutor(1) as pool, contextlib.closing(known):
        assert register()[0] == 200
        bells = len(list(hall.node.spool.bells.iterdir()))
        waiting = pool.submit(poller.poll, wait_seconds=50)
        wait_until(lambda: len(list(hall.node.spool.bells.iterdir())) > bells)
        elsewhere = hall.connect(HEALTH[:10], source="127.0.0.2")
        crowd = [hall.connect() for _ in range(CROWD)]
        wait_until(lambda: is_closed(crowd[CROWD // 2]))
        elsewhere.sendall(HEALTH[10:])
        assert elsewhere.recv(12) == b"HTTP/1.1 200"
        assert register()[0] == 200
        hall.bob.send(poller.name, "at last")
        assert [message["body"] for message in waiting.result()] == ["at last"]


def test_large_bodies_that_never_end_share_one_budget(hall):
    before, body = hall.memory, b" " * (8 * MIB - 1)
    # Held whole, they would be more than the relay's cap.
    crowd = [hall.connect(hall.claim(8 * MIB) + body) for _ in range(64)]
    wait_until(lambda: sum(map(is_closed, crowd)) >= 64 - 8)
    assert hall.memory - before < 200 * MIB


@pytest.mark.parametrize(
    ("start", "more"),
    [
        (b"GET /", b"a"),
        (b"GET / HTTP/1.1\r\nname: ", b"a"),
        (b"GET / HTTP/1.1\r\n", b"a:b\r\n"),
        (b"", b"\r\n"),
        (b"POST /nowhere HTTP/1.1\r\ncontent-length: 99999999999\r\n\r\n", b"a"),
        (b"POST /nowhere HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n0\r\n", b"a:b\r\n"),
    ],
    ids=["path", "header", "headers", "blank lines", "body", "trailers"],
)
def test_a_request_that_never_ends_is_cut(hall, start, more):
    connection = hall.connect(start)
    with pytest.raises(ConnectionError):
        for _ in range(100):
            connection.sendall(more * MIB)


def test_a_head_that_is_too_large_is_told_so(hall):
    for head in (b"a:b\r\n" * 101 + b"\r\n", b"name: " + b"a" * 65536):
        assert hall.connect(b"GET / HTTP/1.1\r\n" + head).recv(12) == b"HTTP/1.1 431"


def test_callers_that_drip_or_say_nothing_run_out_of_time(hall):
    silent = hall.connect()
    dripping = [hall.connect(start) for start in (b"GET /", HEALTH + b"GET / HTTP/1.1\r\na: ", hall.claim(100_000))]

    def drip():
        for connection in dripping:
            with contextlib.suppress(ConnectionError):
                connection.send(b"a")
        return all(map(is_closed, (silent, *dripping)))

    wait_until(drip, 120)


def test_a_flood_of_whole_requests_is_held_to_the_rate_while_members_and_programs_are_served(hall):
    def flood(_):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", hall.node.port, timeout=60)) as connection:
            for _ in range((BURST + 3 * PER_SECOND) // 10):
                connection.request("GET", "/api/v1/health")
                assert connection.getresponse().read() == b'{"ok":true}'

    began = time.monotonic()
    with ThreadPoolExecutor(10) as pool:
        floods = pool.map(flood, range(10))
        hall.mail_flows()
        assert hall.program.poll() == []
        list(floods)
    assert time.monotonic() - began > 2.9


def test_a_get_with_a_valid_token_or_ticket_does_not_count_toward_the_rate(hall, tmp_path):
    spool, program = hall.node.spool, Program(hall.node)
    (tmp_path / "a.txt").write_text("a")
    program.poll()
    hall.bob.send(program.name, "file", attachments=[tmp_path / "a.txt"])
    ticket = program.poll()[0]["attachments"][0]["url"].rpartition("/")[2]
    tokens = {
        "/metrics": token_admin.create_scoped(spool, "metrics")["token"],
        "/mcp": token_admin.create(spool, "web", ["comm"])["token"],
        "/signal": signal_admin.add(spool, "ci", "bob")["token"],
        "/.well-known/agent-card.json": caller_admin.create(spool, "bob", "outsider")["token"],
        f"/api/v1/files/{ticket}": "",
        f"/dashboard/files/{ticket}": "",
    }

    def get(path):
        """On a new connection, as through a proxy without keep-alive."""
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", hall.node.port, timeout=60)) as connection:
            connection.request("GET", path, headers={"authorization": f"Bearer {tokens.get(path)}"})
            return connection.getresponse().read()

    def delayed():
        return [line for line in get("/metrics").splitlines() if b"requests_delayed" in line]

    def is_spent():
        before = delayed()
        hall.connect(hall.claim(4 * MIB) + bytes(4 * MIB)).recv(1)
        return delayed() != before

    for path in tokens:
        get(path)
    wait_until(is_spent)
    before = delayed()
    for path in 20 * [*tokens]:
        get(path)
    assert delayed() == before
