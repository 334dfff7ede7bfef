"""One node reads others through real relays, by the command line."""

import contextlib
import json
import os
import queue
import signal
import subprocess
import threading

import pytest

from support import bytes_in, wait_until
from support.nats import fleet
from support.proxy import Proxy

pytestmark = pytest.mark.long


def allow(owner, reader):
    owner.json("supervise", "allow", reader.name)
    wait_until(lambda: owner.name in [each["name"] for each in reader.json("supervise", "list")["supervised"]])


def is_watched(node):
    """Whether a query is being held there for news."""
    with node.spool.read() as db:
        return db.row("SELECT 1 FROM state_queries WHERE json_extract(data, '$.wait')")


@contextlib.contextmanager
def watch(node, *arguments):
    """Gives the process, and a function that returns its next line of either stream."""
    lines, command = queue.Queue(), [*node.command, "watch", *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, encoding="utf-8") as process:
        reading = threading.Thread(target=lambda: list(map(lines.put, process.stdout)))
        reading.start()
        try:
            yield process, lambda: lines.get(timeout=60).rstrip("\n")
        finally:
            process.kill()
            reading.join()


def test_a_member_searches_reads_and_watches_a_node_that_allows_it_until_that_ends(pair):
    laptop, desk = pair
    ana, bob, cy = laptop.client("ana"), desk.client("bob"), desk.client("cy")
    long = "tide \x1b[2J" + "é" * 150_000 + " the end"
    local, shared = bob.send("cy", long, subject="Tables"), bob.send("ana@laptop", "tide for ana")
    assert [mail.id for mail in ana.poll(wait=30)] == [shared]
    own = ana.send("ana", "tide for me")
    refusal = laptop.cli("search", "tide", "--node", "desk", "--json")
    assert (refusal.code, refusal.json["error"]) == (1, "not_supervised")
    assert "run on desk: agent-comm supervise allow laptop" in refusal.err

    allow(desk, laptop)
    for node, words, marks in (
        (desk, "laptop may read", [True, False]),
        (laptop, "conversations of desk", [False, True]),
    ):
        assert words in node.cli("doctor").out
        (peer,) = node.json("peers")["peers"]
        assert [peer["supervisor"], peer["supervised"]] == marks
    assert "reads this node" in desk.cli("peers").out and "is read from here" in laptop.cli("supervise", "show").out

    found = laptop.json("search", "tide", "--all-nodes")
    assert [(m["id"], m["node"], m["from"], m["to"], m.get("also_on"), m.get("cut")) for m in found["messages"]] == [
        (own, "laptop", "ana", "ana", None, None),
        (shared, "laptop", "bob@desk", "ana", ["desk"], None),
        (local, "desk", "bob@desk", "cy@desk", None, True),
    ]
    assert (found["nodes"], found["missing"]) == (["laptop", "desk"], [])
    alone = laptop.json("search", "tide")
    assert (list(alone), [m.get("node") for m in alone["messages"]]) == (["count", "messages"], [None, None])
    assert laptop.json("conversation", local, "--node", "Desk")["messages"][0]["body"] == long
    for ran in (laptop.cli("search", "tide", "--node", "desk"), laptop.cli("conversation", local, "--node", "desk")):
        assert "bob@desk" in ran.out and "\\x1b[2J" in ran.out and "\x1b" not in ran.out
    assert desk.json("status", local)["deliveries"][0]["attempt"] == 0

    with watch(laptop, "cy", "--node", "desk") as (process, line):
        wait_until(lambda: is_watched(desk))
        bob.send("bob", "not for cy")
        id = bob.send("cy", "⏦⏦⏦ from ana", subject="Live")
        heading = "⏦⏦⏦ on desk · from bob@desk ▶ to cy@desk · normal · Live"
        assert [line() for _ in range(3)] == [heading, "> ⏦⏦⏦ from ana", ""]
        assert [mail.id for mail in cy.poll()] == [local, id]
        assert [line(), line()] == [f"⏦ on desk · leased · bob@desk ▶ cy@desk · {each}" for each in (local, id)]
        desk.json("supervise", "deny", "laptop")
        assert line().startswith("Error: desk does not let laptop read") and process.wait(30) == 1


def test_through_a_hub_a_watch_outlasts_a_sleep_and_no_wire_or_other_disk_has_the_text(make_node):
    hub = make_node("hub").serve("--hub")
    with contextlib.closing(Proxy(hub)) as proxy:
        laptop, desk = (make_node(name).join(hub) for name in ("laptop", "desk"))
        for node in (laptop, desk):
            node.json("peers", "set-url", "hub", proxy.url)
            node.serve("--no-listen")
        laptop.await_online("desk")
        desk.await_online("laptop")
        ana, bob = laptop.client("ana"), desk.client("bob")

        def event():
            shown = json.loads(line())
            return shown["node"], shown.get("body") or shown["state"]

        with watch(laptop, "--all-nodes", "--json") as (_, line):
            wait_until(lambda: list(laptop.home.glob("*-bells/all.*")))
            allow(desk, laptop)
            wait_until(lambda: is_watched(desk))
            bob.send("bob", "kelp one")
            assert event() == ("desk", "kelp one")
            desk.stop()
            assert event() == ("desk", "missing")
            bob.send("bob", "kelp two")
            ana.send("bob@desk", "both have this")
            assert event() == ("laptop", "both have this")
            found = laptop.json("search", "both", "--all-nodes")
            assert (found["count"], [(m["node"], m["error"]) for m in found["missing"]]) == (
                1,
                [("desk", "unreachable")],
            )
            desk.serve("--no-listen")
            assert [event(), event()] == [("desk", "back"), ("desk", "kelp two")]
            wait_until(lambda: desk.json("search", "both")["count"])
            bob.send("bob", "kelp three")
            assert event() == ("desk", "kelp three")
        assert laptop.json("search", "kelp", "--node", "desk")["count"] == 3
        assert laptop.peer("desk")["via"] == "hub"
        wire = b"".join(packet.body for pair in proxy.seen for packet in pair if packet)
    assert len(wire) > 10_000
    for data in (wire, bytes_in(hub.home), hub.log.read_bytes()):
        assert b"kelp " not in data and b'"kelp"' not in data
    assert [b"kelp two" in bytes_in(node.home) for node in (desk, laptop)] == [True, False]


@pytest.mark.skipif(os.name != "posix", reason="it suspends a process")
def test_a_node_that_has_just_fallen_asleep_is_named_although_it_still_seems_online(pair):
    laptop, desk = pair
    allow(desk, laptop)
    laptop.client("ana").send("ana", "tide")
    desk.relay.send_signal(signal.SIGSTOP)
    ran = laptop.cli("search", "tide", "--all-nodes")
    assert (ran.code, "ana" in ran.out, laptop.peer("desk")["online"]) == (0, True, True)
    assert "desk was not searched. desk did not answer" in ran.err
    laptop.stop()
    assert "No relay is running on this node" in laptop.cli("search", "tide", "--node", "desk").err


def test_nodes_that_share_only_a_nats_server_are_read_the_same_way(nats_server, make_node):
    laptop, desk = fleet(make_node, [nats_server], "laptop", "desk")
    allow(desk, laptop)
    id = desk.client("bob").send("bob", body := "tide " * 30_000)
    assert laptop.json("conversation", id, "--node", "desk")["messages"][0]["body"] == body
    assert laptop.peer("desk")["via"] == "NATS"
