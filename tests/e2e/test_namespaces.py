"""Two hosts on a link of their own, in network namespaces that have no other way out."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from support import wait_until
from support.services import script, stand_ins
from support.terminal import Terminal

# Looked up now, since the stand-ins for the service managers replace PATH
IP = shutil.which("ip")


def ip(*words):
    return subprocess.run([IP, *words], check=True, capture_output=True).stdout


class Host:
    def __init__(self, node):
        self.node = node
        self.namespace = f"ac-{os.getpid()}-{node.name}"
        self.inside = [IP, "netns", "exec", self.namespace]

    def ip(self, *words):
        return ip("-n", self.namespace, *words)

    def take_address(self, address):
        self.ip("address", "flush", "dev", "wire")
        self.ip("address", "add", f"{address}/24", "dev", "wire")

    def serve(self, *flags, env=None):
        self.node.serve(*flags, host="0.0.0.0", prefix=self.inside, env=env)

    def terminal(self, *words):
        """A command of a user who has a HOME of their own on this host, and at first no node."""
        (user := self.node.home.with_name(f"{self.node.name}-user")).mkdir(exist_ok=True)
        env = {"HOME": str(user), "PATH": str(self.managers / "bin")}
        return Terminal(*self.inside, sys.executable, "-m", "agent_comm", *words, env=env)


@pytest.fixture
def unpaired(make_node):
    made = laptop, desk = Host(make_node("laptop")), Host(make_node("desk"))
    if not IP or subprocess.run([IP, "netns", "add", laptop.namespace], capture_output=True).returncode:
        (pytest.fail if os.environ.get("CI") and os.geteuid() == 0 else pytest.skip)(
            "network namespaces need root and iproute2"
        )
    try:
        ip("netns", "add", desk.namespace)
        ip("link", "add", "wire", "netns", laptop.namespace, "type", "veth", "peer", "wire", "netns", desk.namespace)
        for host, address in ((laptop, "192.0.2.1"), (desk, "192.0.2.2")):
            host.ip("link", "set", "lo", "up")
            host.take_address(address)
            host.ip("link", "set", "wire", "up")
        wait_until(lambda: all(b"state UP" in host.ip("link", "show", "wire") for host in made))
        yield made
    finally:
        for host in made:
            host.node.kill()
            subprocess.run([IP, "netns", "delete", host.namespace], capture_output=True)


@pytest.fixture
def hosts(unpaired):
    """laptop has no open port, so it must find desk: desk cannot call to say where it is."""
    laptop, desk = unpaired
    desk.serve()
    assert desk.node.facts["urls"] == [f"http://192.0.2.2:{desk.node.port}"]
    token = desk.node.json("invite")["token"]
    subprocess.run([*laptop.inside, *laptop.node.command, "join", token], check=True, capture_output=True)
    return unpaired


@pytest.fixture
def newcomers(unpaired, monkeypatch):
    """Each host has service managers of its own, since the two services have the same name."""
    laptop, desk = unpaired
    with stand_ins(monkeypatch) as laptop.managers, stand_ins(monkeypatch) as desk.managers:
        yield unpaired


@pytest.mark.long
def test_a_link_is_cut_and_healed_and_a_node_that_moves_is_found_again_by_mdns(hosts):
    laptop, desk = hosts
    laptop.serve("--no-listen")
    ana, bob = laptop.node.client("ana"), desk.node.client("bob")
    laptop.node.await_online("desk")

    desk.ip("link", "set", "wire", "down")
    there, back = ana.send("bob@desk", "there"), bob.send("ana@laptop", "back")
    wait_until(lambda: not laptop.node.peer("desk")["online"], 60)
    assert "192.0.2.2" in laptop.node.peer("desk")["last_error"]
    assert (ana.status(there)["status"], bob.status(back)["status"]) == ("outbound", "outbound")
    desk.ip("link", "set", "wire", "up")
    assert [m.id for m in bob.poll(wait=90, lease_seconds=999) + ana.poll(wait=90)] == [there, back]

    desk.take_address("192.0.2.77")
    id = ana.send("bob@desk", "where are you?")
    assert [m.id for m in bob.poll(wait=90)] == [id]
    wait_until(lambda: laptop.node.peer("desk")["url"] == f"http://192.0.2.77:{desk.node.port}")


@pytest.mark.long
def test_without_mdns_a_node_that_moved_stays_lost_until_tailscale_gives_a_hint(hosts, tmp_path):
    laptop, desk = hosts
    desk.take_address("192.0.2.77")
    laptop.node.configure("[discovery]\nmdns = false\n")
    path = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    command = tmp_path / "tailscale"
    command.write_text(f"#!/bin/sh\n[ \"$*\" = 'status --json' ] && cat {tmp_path}/status.json\n")
    command.chmod(0o755)
    peers = {"nodekey:1": {"HostName": "desk", "TailscaleIPs": ["192.0.2.77"]}}
    for state in ("Stopped", "Running"):
        (tmp_path / "status.json").write_text(json.dumps({"BackendState": state, "Peer": peers}))
        laptop.serve("--no-listen", env=path)
        if state == "Stopped":
            assert "192.0.2.77" not in wait_until(lambda: laptop.node.peer("desk")["last_error"])
            laptop.node.stop()
    laptop.node.await_online("desk")
    assert laptop.node.peer("desk")["url"] == f"http://192.0.2.77:{desk.node.port}"


@pytest.mark.long
def test_two_newcomers_pair_by_setup_and_a_code_that_mdns_finds(newcomers):
    laptop, desk = newcomers
    with laptop.terminal("setup", "--name", "laptop") as first:
        for question, answer in (("1 or 2", "1"), ("Go ahead", ""), ("Your name", "")):
            first.answer(question, answer)
        code = first.expect(r"within 15 minutes:\n  agent-comm setup (\S+)\n")[1]
        first.expect(f"{code} --url 192.0.2.1\n")
        with desk.terminal("setup", *code.title().split("-"), "--name", "desk") as second:
            second.answer(r"mesh of the node at http://192.0.2.1:8420[\s\S]*Go ahead", "")
            second.answer(r"laptop is online[\s\S]*Your name", "")
            first.expect("desk has joined")
            assert (first.status(), second.status()) == (0, 0)
    with desk.terminal("setup", code, "--yes") as again:
        assert (again.status(), again.screen.splitlines()[0]) == (0, "Nothing to change.")


@pytest.mark.long
@pytest.mark.parametrize("way", ["--url", "tailnet"])
def test_without_mdns_setup_takes_a_code_with_a_url_or_finds_it_on_the_tailnet(newcomers, way):
    laptop, desk = newcomers
    laptop.node.configure("[discovery]\nmdns = false\n")
    with laptop.terminal("--home", laptop.node.home, "setup", "--yes") as first:
        words = first.expect(r"within 15 minutes:\n  agent-comm (setup \S+ --url 192.0.2.1)\n")[1].split()
        assert first.status() == 0
    if way == "tailnet":
        status = {"BackendState": "Running", "Peer": {"1": {"HostName": "any", "TailscaleIPs": ["192.0.2.1"]}}}
        script(desk.managers / "bin/tailscale", f"echo '{json.dumps(status)}'")
        del words[2:]
    with desk.terminal(*words, "--name", "desk", "--yes") as second:
        second.expect("laptop is online")
        assert second.status() == 0
