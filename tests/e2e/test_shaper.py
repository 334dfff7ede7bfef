"""The shaping proxy itself, on which the tests of links rest."""

import contextlib
import os
import socket
import threading
from types import SimpleNamespace

import pytest
from _shaper import MBIT, Link, Shaper

from support import wait_until


@pytest.fixture
def connect():
    """Makes a connection through a proxy of its own over a link, sends data, and returns the far end."""
    with contextlib.ExitStack() as stack:
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))

        def make(link, data):
            proxy = Shaper(SimpleNamespace(port=listener.getsockname()[1]), link)
            stack.callback(proxy.close)
            client = stack.enter_context(socket.create_connection(("127.0.0.1", proxy.port)))
            threading.Thread(target=lambda: (client.sendall(data), client.shutdown(socket.SHUT_WR))).start()
            return stack.enter_context(stack.enter_context(listener.accept()[0]).makefile("rb"))

        yield make


def test_a_link_counts_the_bytes_of_all_its_proxies_and_changes_only_the_bit_that_it_is_told_to(connect):
    link, data = Link(50 * MBIT, delay=0.01), os.urandom(300_000)
    link.flip_bit(after=100_000)
    arrived = b"".join(end.read() for end in [connect(link, data), connect(link, data)])
    assert (int.from_bytes(arrived) ^ int.from_bytes(data * 2)).bit_count() == link.flipped == 1
    assert link.carried == len(arrived) == 600_000


def test_a_paused_link_holds_the_rest_until_it_is_resumed(connect):
    link, data = Link(50 * MBIT), os.urandom(300_000)
    link.pause(after=100_000)
    end = connect(link, data)
    wait_until(lambda: link.is_paused)
    assert link.carried < 100_000 + link.packet_bytes
    link.resume()
    assert end.read() == data


def test_packets_leave_the_queue_in_turn_at_the_links_rate():
    link = Link(8)
    first, second, third = link.enter(1000), link.enter(10), link.enter(0)
    assert (second - first, third) == (pytest.approx(10), second)
