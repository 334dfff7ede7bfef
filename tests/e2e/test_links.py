"""Mail over links as bad as real ones: slow, shared, behind a proxy, and through a hub with little room."""

import contextlib
import sys
from pathlib import Path

import pytest
from _shaper import MBIT, Link

from agent_comm.node.settings import MIB
from agent_comm.team import Spaces
from support import wait_until
from support.links import DIRECT, HUB, Route, await_file, delivery, random_file, random_text, send_file
from support.nginx import Nginx

pytestmark = pytest.mark.long

LONG_BODY = 900 * 1024
# What 1 Mbit/s carries in 2 s. Counting bytes keeps the time that a busy machine stands still out of it.
URGENT_BYTES = 2 * MBIT // 8


@pytest.mark.parametrize("way", [*DIRECT, HUB])
@pytest.mark.parametrize("backlog", ["long messages", "a file", "small messages"])
def test_urgent_mail_passes_a_backlog_within_two_seconds_of_a_slow_link(links, tmp_path, way, backlog):
    route = links.route(way, MBIT, delay=0.025)
    ana, cy = route.laptop.client("ana"), route.desk.client("cy")
    if backlog == "a file":
        last = send_file(route.laptop, random_file(tmp_path / "data", 9))
    else:
        count, size = (10, LONG_BODY) if backlog == "long messages" else (5000, 1024)
        last = ana.send_many([{"to": "bob@desk", "body": random_text(size)} for _ in range(count)])[-1]
    for _ in range(2):
        # Long enough for the link's queues to fill
        wait_until(lambda mark=route.into.carried + URGENT_BYTES: route.into.carried > mark)
        id = ana.send("cy@desk", "Stop!", priority="urgent")
        before = route.out.carried, route.into.carried
        assert [message.id for message in cy.poll(wait=60, lease_seconds=999)] == [id]
        assert max(route.out.carried - before[0], route.into.carried - before[1]) <= URGENT_BYTES
    assert ana.status(last)["status"] in ("outbound", "relayed")


@pytest.mark.timeout(400)
def test_long_messages_that_share_a_very_slow_uplink_all_arrive_and_none_starts_again(links, make_node, full_size):
    size, uplink, downlink = LONG_BODY if full_size else 200 * 1024, Link(200_000, 0.025), Link(8 * MBIT, 0.025)
    laptop = make_node("laptop").serve()
    others = [make_node(name).join(laptop) for name in ("desk", "pi", "lab")]
    for node in others:
        links.listen(node).await_online("laptop")
    laptop.stop()
    for node in others:
        links.connect(laptop, node, uplink, downlink)
    links.start(laptop).await_online("desk", "pi", "lab")
    bodies, before = {node: random_text(size) for node in others}, uplink.carried
    laptop.client("ana").send_many([{"to": f"bob@{node.name}", "body": body} for node, body in bodies.items()])
    for node, body in bodies.items():
        assert [message.body == body for message in node.client("bob").poll(wait=300)] == [True]
    assert 3 * size < uplink.carried - before < 3 * size * 1.2


@pytest.mark.parametrize("way", DIRECT)
def test_long_mail_and_a_file_pass_nginxs_default_limit_and_the_link_stays_up(links, make_node, tmp_path, way):
    laptop, desk = make_node("laptop"), make_node("desk")
    dialling, listening = (laptop, desk) if way == DIRECT[0] else (desk, laptop)
    nginx = links.enter_context(contextlib.closing(Nginx(tmp_path / "nginx", listening)))
    links.connect(dialling, links.listen(listening), Link(200 * MBIT, 0.005), Link(200 * MBIT, 0.005), front=nginx)
    links.start(dialling).await_online(listening.name)
    listening.await_online(dialling.name)
    logs = {node: node.log.read_text() for node in (laptop, desk)}
    ana, cy = laptop.client("ana"), desk.client("cy")
    # The longest that there is, and then enough short ones to make a batch longer than the limit
    bodies = [random_text(MIB), *(random_text(30_000) for _ in range(200))]
    ana.send_many([{"to": "cy@desk", "body": body} for body in bodies])
    id = send_file(laptop, path := random_file(tmp_path / "data", 20))
    await_file(Route(laptop, desk), id, path)
    arrived = []
    wait_until(lambda: arrived.extend(cy.poll(limit=100, lease_seconds=999)) or len(arrived) >= len(bodies))
    assert sorted(message.body for message in arrived) == sorted(bodies)
    # A relay logs each peer that goes offline or comes back.
    assert {node: node.log.read_text() for node in logs} == logs
    assert laptop.peer("desk")["last_error"] is None
    assert nginx.statuses().count(200) > 20


def test_a_long_post_to_twenty_agents_on_one_node_crosses_once(links):
    route = links.route(DIRECT[0], 100 * MBIT)
    ana, readers = route.laptop.client("ana"), [route.desk.client(f"reader{number}") for number in range(20)]
    spaces = Spaces(route.laptop.spool, "ana")
    spaces.create("tides", open=True)
    wait_until(lambda: route.desk.cli("space", "join", "tides@laptop", "reader0").code == 0)
    for number in range(1, 20):
        Spaces(route.desk.spool, f"reader{number}").join("tides@laptop")
    wait_until(lambda: len(spaces.members("tides")) == 21)
    body, before = random_text(LONG_BODY), route.out.carried
    id = ana.send("#tides", body)
    wait_until(lambda: [d["status"] for d in ana.status(id)["deliveries"]] == ["queued"] * 20)
    assert all(body in [message.body for message in reader.poll(limit=100)] for reader in readers)
    assert LONG_BODY < route.out.carried - before < LONG_BODY * 1.15


@pytest.mark.parametrize("size", [20_000, 300_000])
def test_mail_for_one_sleeping_node_leaves_room_at_the_hub_for_the_others(links, make_node, size):
    (hub := make_node("hub")).configure("[limits]\norigin_bytes = 4_000_000\n")
    route = links.route(HUB, 100 * MBIT, hub=hub)
    links.connect(make_node("pi"), hub)
    wait_until(lambda: route.laptop.peer("pi"))
    route.desk.stop()
    ana = route.laptop.client("ana")
    flood = ana.send_many([{"to": "bob@desk", "body": random_text(size)} for _ in range(6_000_000 // size)])
    wait_until(lambda: "origin_bytes" in f"{route.laptop.json('peers')} {ana.status(flood[-1])['deliveries']}", 60)
    others = [ana.send("dee@pi", random_text(length)) for length in (100, 20_000, 300_000)]
    wait_until(lambda: {ana.status(id)["status"] for id in others} == {"relayed"}, 60)
    assert delivery(route.laptop, flood[-1])["status"] == "outbound"
    links.start(route.desk)
    wait_until(lambda: {ana.status(id)["status"] for id in flood} == {"queued"}, 120)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads a process's peak memory from /proc")
def test_a_peers_restore_does_not_make_the_senders_relay_load_its_backlog(links, tmp_path, full_size):
    def peak_mib():
        status = Path(f"/proc/{laptop.relay.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) / 1024

    route = links.route(DIRECT[0], MBIT)
    laptop, desk = route.laptop, route.desk
    desk.json("backup", tmp_path / "backup")
    laptop.stop()
    desk.stop()
    desk.close()
    desk.json("restore", tmp_path / "backup", "--replace")
    for _ in range(200 if full_size else 60):
        laptop.client("ana").send_many([{"to": "bob@desk", "body": "x" * 100}] * 1000)
    links.start(laptop)
    before = peak_mib()
    links.start(desk)
    assert desk.client("bob").poll(wait=90)
    # Loading it takes over a KiB a message. SQLite's caches fill meanwhile, and they have a bound.
    assert peak_mib() - before < 50


def test_mail_goes_on_over_a_new_connection_when_the_old_ones_fall_silent(links):
    route = links.route(DIRECT[0], delay=0.025)
    ana, bob = route.laptop.client("ana"), route.desk.client("bob")
    ana.send("bob@desk", "before")
    assert bob.poll(wait=60, lease_seconds=999)
    links.proxies[0].silence_connections()
    there, back = [ana.send("bob@desk", str(number)) for number in range(3)], bob.send("ana@laptop", "back")
    assert [message.id for message in ana.poll(wait=60)] == [back]
    wait_until(lambda: ana.status(there[-1])["status"] == "queued")
    assert [message.id for message in bob.poll()] == there
    # No call had to time out first.
    assert "went silent" in route.laptop.log.read_text() and "no answer within" not in route.laptop.log.read_text()
