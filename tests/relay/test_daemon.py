"""Starting, stopping and finding relays."""

import contextlib
import socket
import sqlite3

import psutil
import pytest

from support import wait_until
from support.nodes import process


@pytest.mark.long
@pytest.mark.platform
def test_a_second_relay_on_the_same_home_or_port_refuses_and_names_the_first(node, make_node):
    assert f"agent-comm --home {node.home} serve" in node.cli("invite").err
    node.serve()
    assert node.facts["urls"] == [node.url]
    same_home = process("--home", node.home, "relay", "start", "--host", "127.0.0.1", "--port", "0")
    same_port = process("--home", make_node("desk").home, "serve", "--host", "127.0.0.1", "--port", node.port)
    # In a virtual environment on Windows, the process that was started is the relay's launcher.
    pids = [node.relay.pid, *(child.pid for child in psutil.Process(node.relay.pid).children())]
    for ran in (same_home, same_port):
        assert (ran.code, any(f"pid {pid}" in ran.err for pid in pids), str(node.port) in ran.err) == (1, True, True)

    # It outlives an upgrade only long enough to say so.
    with contextlib.closing(sqlite3.connect(node.home / "coordination.db")) as connection:
        connection.execute("PRAGMA user_version = 9999")
    assert node.relay.wait(30) == 1
    assert "Upgrade agent-comm" in node.log.read_text()


@pytest.mark.long
def test_every_url_on_a_card_is_tried_over_either_ip_version_and_the_good_one_is_remembered(make_node):
    try:
        with socket.create_server(("::1", 0), family=socket.AF_INET6) as free:
            port = free.getsockname()[1]
    except OSError:
        pytest.skip("this system has no IPv6 loopback")
    laptop, desk, other = make_node("laptop"), make_node("desk"), make_node("other").serve()
    desk.port = port
    with socket.create_server(("127.0.0.1", 0)) as silent:
        urls = [f"http://127.0.0.1:{silent.getsockname()[1]}", other.url, f"http://[::1]:{port}"]
        desk.serve(*(word for url in urls for word in ("--advertise", url)), host="::1")
        laptop.join(desk).serve("--no-listen").await_online("desk")
    assert laptop.peer("desk")["url"] == urls[2]
    desk.stop()
    error = wait_until(lambda: (text := laptop.peer("desk")["last_error"] or "").count("http://") == 3 and text)
    assert error.startswith(f"{urls[2]}: Connection refused")
    assert "signed by another node" in error
    assert "no address" in laptop.cli("invite").err
