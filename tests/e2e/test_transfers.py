"""A file arrives whole, and little of it crosses twice, whatever happens on the way."""

import base64
import subprocess
import sys

import pytest
from _shaper import MBIT

from agent_comm.node.settings import MIB
from support import nats, wait_until
from support.links import DIRECT, HUB, Route, await_file, delivery, random_file, send_file, sha256
from support.small_disk import SmallDiskNode

pytestmark = pytest.mark.long

BLOCK_BYTES = MIB
# Seals, signatures and headers, as a share of the file
OVERHEAD = 0.02
SECRET = b"the lighthouse key is in the blue tin"

_SEARCH = """
import mmap, pathlib, sys
files = [path.open("rb") for path in pathlib.Path().rglob("*") if path.is_file() and path.stat().st_size]
contents = [mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) for file in files]
print(*(text for text in sys.argv[1:] if any(content.find(bytes.fromhex(text)) >= 0 for content in contents)))
"""


def found_in(folder, *texts):
    """Those of the texts that some file in a folder holds. As in `bytes_in`, another process reads them."""
    command = [sys.executable, "-c", _SEARCH, *(text.hex() for text in texts)]
    found = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, text=True, check=True).stdout
    return set(map(bytes.fromhex, found.split()))


def parts(node):
    return list(node.home.glob("transfers/*"))


@pytest.mark.timeout(900)
def test_a_file_crosses_a_hub_that_learns_nothing_although_each_node_is_killed_midway(links, tmp_path, full_size):
    route, mib = links.route(HUB), 1024 if full_size else 160
    size, path = mib * MIB, random_file(tmp_path / "lighthouse-plans.bin", mib, SECRET)
    route.out.pause(after=size // 4)
    route.into.pause(after=size * 3 // 4)
    id = send_file(route.laptop, path, SECRET.decode())

    wait_until(lambda: route.out.is_paused, 200)
    route.laptop.kill()
    route.out.pause(after=size // 4)
    links.start(route.laptop)

    wait_until(lambda: route.out.is_paused, 200)
    route.hub.kill()
    route.out.resume()
    assert 0 < delivery(route.laptop, id)["transfer"]["done"] < size
    links.start(route.hub)

    wait_until(lambda: route.into.is_paused, 200)
    route.desk.kill()
    route.into.resume()
    wait_until(lambda: delivery(route.laptop, id)["status"] == "relayed", 200)
    assert route.desk.json("poll", "bob")["messages"] == []
    with route.laptop.spool.read() as db:
        digests = sha256(path), bytes.fromhex(db.value("SELECT head_sha256 FROM transfers"))
    plain = {SECRET, path.name.encode(), *(digest.hex().encode() for digest in digests)}
    encoded = [form for digest in digests for form in (digest, base64.b64encode(digest)[:40])]
    assert found_in(route.laptop.home, *plain) == plain
    assert [part.stat().st_size > size for part in parts(route.hub)] == [True]
    assert found_in(route.hub.home, *plain, *encoded) == set()
    assert not any(text in route.hub.log.read_bytes() for text in plain)
    links.start(route.desk)

    await_file(route, id, path, 300)
    assert size < route.out.carried < size * 1.1 and size < route.into.carried < size * 1.1
    wait_until(lambda: not parts(route.hub) and not parts(route.desk))
    for copy in tmp_path.rglob(path.name):
        copy.unlink()


@pytest.mark.parametrize(("way", "leg"), [(DIRECT[0], "out"), (DIRECT[1], "out"), (HUB, "out"), (HUB, "into")])
def test_a_bit_that_flips_on_the_way_costs_one_block(links, tmp_path, way, leg):
    route, path = links.route(way), random_file(tmp_path / "data", 24)
    getattr(route, leg).flip_bit(after=12 * MIB)
    await_file(route, send_file(route.laptop, path), path)
    assert getattr(route, leg).flipped == 1
    assert max(route.out.carried, route.into.carried) < 24 * MIB * (1 + OVERHEAD) + BLOCK_BYTES


def test_a_bit_that_flips_on_the_hubs_disk_costs_one_block(links, tmp_path):
    route, path = links.route(HUB), random_file(tmp_path / "data", 24)
    route.desk.stop()
    id = send_file(route.laptop, path)
    wait_until(lambda: delivery(route.laptop, id)["status"] == "relayed", 60)
    (part,) = parts(route.hub)
    with part.open("r+b") as file:
        file.seek(12 * MIB)
        (byte,) = file.read(1)
        file.seek(12 * MIB)
        file.write(bytes([byte ^ 1]))
    before = route.out.carried
    links.start(route.desk)
    await_file(route, id, path)
    assert 16 * 1024 < route.out.carried - before < BLOCK_BYTES
    assert route.into.carried < 24 * MIB * (1 + OVERHEAD) + BLOCK_BYTES


@pytest.mark.parametrize(("way", "full"), [(DIRECT[0], "desk"), (DIRECT[1], "desk"), (HUB, "desk"), (HUB, "hub")])
def test_a_disk_without_room_delays_a_file_says_so_and_lets_small_mail_pass(links, make_node, tmp_path, way, full):
    node, path = make_node(full, SmallDiskNode), random_file(tmp_path / "data", 12)
    route = links.route(way, **{full: node})
    node.fill(leaving=8 * MIB)
    id = send_file(route.laptop, path)
    error = wait_until(lambda: delivery(route.laptop, id)["last_error"], 60)
    assert full in error and "disk" in error
    for there, code in ((route.laptop, "transfer_held_up"), *[(node, "transfer_not_stored")] * (full == "desk")):
        wait_until(lambda there=there, code=code: code in there.cli("doctor", "--json").out)
    route.laptop.json("send", "ana", "cy@desk", "small")
    assert [m["body"] for m in route.desk.json("poll", "cy", "--wait", "30")["messages"]] == ["small"]
    assert route.desk.json("poll", "bob")["messages"] == []
    node.free()
    await_file(route, id, path)


@pytest.mark.parametrize("full", ["desk", "hub"])
def test_a_disk_that_fills_to_the_last_byte_midway_delays_a_file_and_says_so(links, make_node, tmp_path, full):
    node, path = make_node(full, SmallDiskNode), random_file(tmp_path / "data", 12)
    route = links.route(HUB if full == "hub" else DIRECT[0], **{full: node})
    route.out.pause(after=4 * MIB)
    id = send_file(route.laptop, path)
    wait_until(lambda: route.out.is_paused)
    node.fill()
    route.out.resume()
    error = wait_until(lambda: delivery(route.laptop, id)["last_error"], 60)
    assert full in error and "disk" in error
    node.free()
    await_file(route, id, path)


def test_a_senders_full_disk_refuses_a_new_file_and_loses_none_that_is_under_way(links, make_node, tmp_path):
    laptop, path = make_node("laptop", SmallDiskNode), random_file(tmp_path / "data", 12)
    route = links.route(DIRECT[0], laptop=laptop)
    route.out.pause(after=4 * MIB)
    id = send_file(laptop, path)
    wait_until(lambda: route.out.is_paused)
    laptop.fill()
    assert laptop.cli("send", "ana", "bob@desk", "More.", "--attach", path, "--json").json["error"] == "disk_full"
    route.out.resume()
    wait_until(lambda: "disk" in laptop.log.read_text())
    assert delivery(laptop, id)["status"] == "outbound"
    laptop.free()
    await_file(route, id, path)
    await_file(route, send_file(laptop, path), path)


@pytest.mark.parametrize("name", ["laptop", "hub", "desk"])
def test_a_file_arrives_although_a_node_is_restored_from_a_backup_made_midway(links, tmp_path, name):
    route, path = links.route(HUB, 400 * MBIT), random_file(tmp_path / "data", 24)
    route.out.pause(after=12 * MIB)
    id, node = send_file(route.laptop, path), getattr(route, name)
    wait_until(lambda: route.out.is_paused and parts(route.desk))
    node.json("backup", tmp_path / "backup")
    node.close()
    route.out.resume()
    node.json("restore", tmp_path / "backup", "--replace")
    links.start(node)
    await_file(route, id, path)


def test_a_file_crosses_nats_sealed_while_its_receiver_is_away(make_node, nats_server, tmp_path):
    laptop, desk = nats.fleet(make_node, [nats_server], "laptop", "desk")
    route, path = Route(laptop, desk), random_file(tmp_path / "lighthouse-plans.bin", 24, SECRET)
    await_file(route, send_file(laptop, path), path)
    desk.stop()
    id = send_file(laptop, path)
    wait_until(lambda: delivery(laptop, id)["status"] == "relayed", 60)
    assert nats_server.stream()["state"]["bytes"] > 24 * MIB
    assert found_in(nats_server.store, SECRET, path.name.encode(), sha256(path), sha256(path).hex().encode()) == set()
    nats.serve(desk, nats_server)
    await_file(route, id, path)
