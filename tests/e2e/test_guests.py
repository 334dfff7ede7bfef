"""A restricted guest beside real relays, a real NATS server and a real bridge, with every byte on its wire kept."""

import contextlib
import shlex
import subprocess
import sys
from functools import partial

import pytest

from agent_comm.node.agents import access
from faults.links import Link
from support import bytes_in, wait_until
from support.forge import Forge

pytestmark = pytest.mark.long


def findings(node, code):
    return [finding for finding in node.cli("doctor", "--json").json["findings"] if finding["code"] == code]


@pytest.fixture
def bridge(tmp_path):
    """Starts a bridge whose program leaves a file, and returns that file's path."""
    with contextlib.ExitStack() as stack:

        def start(node, agent):
            ran = tmp_path / f"{agent}.ran"
            program = shlex.join([sys.executable, "-c", f"open({str(ran)!r}, 'w'); print('done')"])
            running = stack.enter_context(subprocess.Popen([*node.command, "bridge", agent, "--exec", program]))
            stack.callback(running.terminate)
            wait_until(lambda: (node.agent(f"{agent}@{node.name}") or {}).get("profile") == "bridge")
            return ran

        yield start


@pytest.mark.parametrize("way", ["directly", "through a hub", "through NATS"])
def test_it_sees_and_reaches_only_what_is_shared(make_node, request, bridge, tmp_path, way):
    wire = []

    def tap(port):
        link = Link(port, wire.append)
        request.addfinalizer(link.close)
        return link.url

    laptop, desk, guest = map(make_node, ("laptop", "desk", "guest"))
    if way == "through NATS":
        server = request.getfixturevalue("nats_server")
        tapped = tap(lambda: server.port).replace("http", "nats")
        flags = {
            node: ("--no-listen", "--nats", tapped if node is guest else server.url) for node in (laptop, desk, guest)
        }
    else:
        flags = {node: ("--advertise", tap(partial(getattr, node, "port"))) for node in (laptop, desk, guest)}
    if way == "through a hub":
        flags = {laptop: (*flags[laptop], "--hub"), desk: ("--no-listen",), guest: ("--no-listen",)}
    laptop.serve(*flags[laptop])
    desk.join(laptop).serve(*flags[desk])
    planner, helper = laptop.client("secret-planner", capabilities=["secret-skill"]), desk.client("helper")
    ran = bridge(desk, "secret-deployer")
    desk.json("state", "share", "secret-deployer", Forge(tmp_path / "forge").path)
    wait_until(lambda: laptop.agent("secret-deployer@desk") and desk.agent("secret-planner@laptop"))

    token = laptop.json("invite", "--guest", "--share", "helper@desk")["token"]
    guest.json("join", token, *(("--url", tapped) if way == "through NATS" else ()))
    eve = guest.serve(*flags[guest]).client("eve")
    desk.json("register", "secret-latecomer")
    wait_until(lambda: guest.agent("helper@desk") and desk.agent("eve@guest") and laptop.agent("secret-latecomer@desk"))
    desk.json("trust", "grant", "eve@guest", "member", "--mesh")
    guest.json("trust", "grant", "eve", "member")
    laptop.json("space", "create", "secret-space", "secret-planner", "--open")
    planner.send("*", "to the members")
    question = eve.send("helper@desk", "a question")
    wait_until(lambda: question in [message.id for message in helper.poll(wait=1)], 90)
    helper.send("eve@guest", "an answer", reply_to=question)
    assert [message.body for message in eve.poll(wait=90)] == ["an answer"]
    for arguments in (
        ("send", "secret-planner", "eve@guest", "hi"),
        ("space", "invite", "secret-space", "secret-planner", "eve@guest"),
    ):
        assert laptop.cli(*arguments, "--json").json["error"] == "not_allowed"

    assert {agent["address"] for agent in guest.json("agents")["agents"]} == {"helper@desk", "eve@guest"}
    files, heard = bytes_in(guest.home) + guest.log.read_bytes(), b"".join(wire)
    assert b"helper" in files and guest.id.encode() in heard
    assert b"secret-" not in files + heard

    # Now it guesses a name, and tries every way in.
    target = "secret-deployer@desk"
    id = eve.send(target, "run this", reply_to=question)
    wait_until(lambda: eve.status(id)["status"] == "failed", 90)
    assert eve.status(id)["deliveries"][0]["last_error"] == access.REFUSAL
    for address in ("*", "cap:secret-skill"):
        assert guest.cli("send", "eve", address, "run this", "--json").json["error"] == "not_allowed"
    guest.configure("[state]\nwait_seconds = 60")
    assert guest.cli("state", "forge", target, "--as", "eve", "--json").json["error"] == "not_shared"
    guest.json("space", "create", "lure", "eve")
    assert guest.cli("space", "invite", "lure", "eve", target, "--json").json["error"] == "not_allowed"
    guest.json("handoff", "offer", "eve", target, "Run this", "--deliverable", "Its output")
    last = eve.send("helper@desk", "after all that")
    wait_until(lambda: last in [message.id for message in helper.poll(wait=1)], 90)
    with desk.spool.read() as db:
        to_bridge = (
            "FROM deliveries d JOIN messages m ON m.seq = d.message WHERE agent = 'secret-deployer' AND node = ''"
        )
        assert [row[0] for row in db.rows(f"SELECT m.body {to_bridge}")] == ["to the members"]
    assert findings(desk, "guest_reaches_bridge") == []

    # Its own node lets the guest in, and is warned.
    wait_until(ran.exists)
    ran.unlink()
    desk.json("access", "allow", "secret-deployer", "members", "*@guest")
    wait_until(lambda: guest.agent(target), 90)
    assert eve.ask(target, "run this", timeout=90).body.strip() == "done" and ran.exists()
    (finding,) = findings(desk, "guest_reaches_bridge")
    assert desk.cli(*shlex.split(finding["remedy"].partition(f"--home {desk.home}")[2])).code == 0
    wait_until(lambda: not guest.agent(target), 90)
