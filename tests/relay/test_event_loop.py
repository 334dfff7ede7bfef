"""The relay's event loop, on connections that end badly."""

import socket
import struct
import sys

import httpx
import pytest

pytestmark = pytest.mark.platform


def reset(port, sent):
    with socket.create_connection(("127.0.0.1", port), 30) as connection:
        linger = struct.pack("hh" if sys.platform == "win32" else "ii", 1, 0)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
        connection.sendall(sent)


@pytest.mark.long
def test_connections_that_are_reset_neither_close_the_port_nor_fill_the_log(node):
    node.serve()
    logged = node.log.read_text()
    for sent in (b"", b"GET /api/v1/he", b"GET /api/v1/health HTTP/1.1\r\n\r\n"):
        for _ in range(50):
            reset(node.port, sent)
        assert httpx.get(f"{node.url}/api/v1/health", timeout=30).status_code == 200
    assert node.log.read_text() == logged
