"""Real relays of this code and of the first release, in one mesh.

The release is taken from the git history. A checkout without that has only the replay of what the release said, in
tests/node/federation/test_released_wire.py.
"""

import contextlib
import os
from functools import partial
from pathlib import Path

import pytest

from agent_comm import Client, __version__
from agent_comm.node.agents import registry
from agent_comm.node.settings import MIB
from support import refused, wait_until
from support.installations import first_release_source
from support.links import random_text
from support.nginx import Nginx
from support.nodes import Node, process

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    """A folder for PYTHONPATH in which the release is laid out as it installs. It uses this code's dependencies."""
    source, site = first_release_source(tmp_path_factory.mktemp("source")), tmp_path_factory.mktemp("site")
    (source / "app").rename(site / "agent_comm")
    for package in ("crypto", "deploy", "node", "relay", "transports"):
        (source / package).rename(site / "agent_comm" / package)
    assert process("--version", env=os.environ | {"PYTHONPATH": str(site)}).out == "agent-comm 0.1.0\n"
    return site


class OldNode(Node):
    """Only the release's own processes open its home, until `env` is emptied."""

    def __init__(self, site, home, name):
        self.env = {"PYTHONPATH": str(site)}
        super().__init__(home, name)

    def create(self):
        self.json("init", "--name", self.name)

    def cli(self, *arguments, stdin=b""):
        return process("--home", self.home, *arguments, stdin=stdin, env=os.environ | self.env)

    def serve(self, *flags):
        return super().serve(*flags, env=self.env)


@pytest.fixture
def make_old(make_node, release):
    return partial(make_node, kind=partial(OldNode, release))


def await_agents(nodes, *addresses):
    for node in nodes:
        wait_until(lambda node=node: {a["address"] for a in node.json("agents")["agents"]} == set(addresses), 90)


def exchange(one, other):
    """A question from one agent to another, and its answer. Each is given as its node and its name."""
    id = None
    for (node, sender), (there, reader) in ((one, other), (other, one)):
        reply = ("--reply-to", id) if id else ()
        id = node.json("send", sender, f"{reader}@{there.name}", "hello", *reply)["message_id"]
        (message,) = wait_until(
            partial(lambda n, name: n.json("poll", name, "--wait", "5")["messages"], there, reader), 90
        )
        assert (message["id"], message["from"]) == (id, f"{sender}@{node.name}")
        there.json("ack", id, reader)
        wait_until(partial(lambda n, id: n.json("status", id)["status"] == "acked", node, id), 90)


def test_the_first_release_takes_no_code_and_says_so_but_joins_by_its_token(make_old, node):
    hall, issued = make_old("hall").serve(), node.serve().json("invite", "--code")
    ran = node.cli("join", "7-maple-otter", "--url", hall.url, "--json")
    assert (ran.json["error"], "older release" in ran.err) == ("unsupported", True)
    assert "acinv1" in hall.cli("join", issued["code"]).err
    assert hall.json("join", issued["token"])["peers"] == ["laptop"]


def test_a_client_without_a_node_sends_no_files_to_the_first_releases_relay(make_old):
    hall = make_old("hall").serve()
    with Client("ana", relay_url=hall.url, secret=hall.json("relay", "gen-secret", "ana")["secret_hex"]) as ana:
        with refused("unsupported", "would drop the files"):
            ana.send("ana", "with a file", attachments=[__file__])
        ana.send("ana", "plain")
        assert [message.body for message in ana.poll()] == ["plain"]


@pytest.mark.parametrize("way", ["directly", "through NATS"])
def test_each_release_joins_the_other_and_they_share_agents_and_mail(make_node, make_old, request, way):
    flags = ("--no-listen", "--nats", request.getfixturevalue("nats_server").url) if way == "through NATS" else ()
    laptop, desk, pi = make_node("laptop"), make_old("desk"), make_node("pi")
    for node, agent in ((laptop, "ana"), (desk, "bob"), (pi, "cy")):
        node.json("register", agent, "--capabilities", f"skill-of-{agent}")
    laptop.serve(*flags)
    desk.join(laptop).serve(*flags)
    pi.join(desk).serve(*flags)
    await_agents([laptop, desk, pi], "ana@laptop", "bob@desk", "cy@pi")
    assert [a["address"] for a in desk.json("agents", "--capability", "skill-of-cy")["agents"]] == ["cy@pi"]
    assert {peer["name"]: peer["release"] for peer in laptop.json("peers")["peers"]} == {
        "desk": "0.1.0",
        "pi": __version__,
    }
    exchange((laptop, "ana"), (desk, "bob"))
    exchange((desk, "bob"), (pi, "cy"))

    for node, gone, new in ((laptop, "ana", "dee"), (desk, "bob", "ed")):
        node.json("deregister", gone)
        node.json("register", new)
        node.json("keys", "rotate")
    await_agents([laptop, desk, pi], "dee@laptop", "ed@desk", "cy@pi")
    exchange((desk, "ed"), (laptop, "dee"))

    invite = "invite", "--guest", "--share", "ed@desk", "--json"
    refusal = laptop.cli(*invite).json
    assert refusal["error"] == "unsupported" and refusal["message"].startswith("desk would show")
    desk.stop()
    desk.env = {}
    desk.serve(*flags)
    guest = make_node("guest")
    guest.json("join", wait_until(lambda: laptop.cli(*invite).json.get("token"), 90))
    guest.serve(*flags).json("register", "eve")
    await_agents([guest], "ed@desk", "eve@guest")
    await_agents([laptop, desk, pi], "dee@laptop", "ed@desk", "cy@pi", "eve@guest")
    exchange((guest, "eve"), (desk, "ed"))


def test_long_mail_for_an_old_node_behind_nginx_names_the_proxys_limit_and_small_mail_flows(
    make_node, make_old, links, tmp_path
):
    laptop, desk = make_node("laptop"), make_old("desk")
    nginx = links.enter_context(contextlib.closing(Nginx(tmp_path / "nginx", desk)))
    links.connect(laptop, links.listen(desk), front=nginx)
    links.start(laptop).await_online("desk")
    id = laptop.client("ana").send("cy@desk", random_text(MIB))
    wait_until(lambda: "HTTP 413" in (laptop.peer("desk")["last_error"] or ""))
    for _ in range(2):
        exchange((laptop, "ana"), (desk, "bob"))
    (peer,) = laptop.json("peers")["peers"]
    assert peer["online"] and "proxy" in peer["last_error"]
    (finding,) = [f for f in laptop.cli("doctor", "--json").json["findings"] if f["check"] == "peers"]
    assert "HTTP 413" in finding["message"] and "firewall" not in str(finding)
    assert laptop.json("status", id)["status"] == "outbound"
    assert "desk is offline" not in laptop.log.read_text().partition("desk is online")[2]


def test_two_new_nodes_share_agents_and_mail_through_an_old_hub_alone(make_node, make_old):
    hub = make_old("hub").serve("--hub")
    laptop, desk = (make_node(name).join(hub).serve("--no-listen") for name in ("laptop", "desk"))
    laptop.json("register", "ana")
    desk.json("register", "bob")
    await_agents([hub, laptop, desk], "ana@laptop", "bob@desk")
    exchange((laptop, "ana"), (desk, "bob"))

    # More than a card holds. Nobody is told that this is all.
    with desk.spool.write() as tx:
        for number in range(100):
            registry.update(tx, f"agent-{number}", metadata={"notes": "x" * 8000})
    wait_until(lambda: "left out" in laptop.json("agents").get("warning", ""))
    findings = desk.cli("doctor", "--json").json["findings"]
    assert [f["message"].split(",")[0] for f in findings if f["code"] == "agents_left_out"] == [
        "hub has an older release"
    ]


def test_an_old_member_of_a_space_with_notes_is_named_goes_on_and_gets_them_once_upgraded(make_node, make_old):
    laptop = make_node("laptop").serve()
    desk, ana = make_old("desk").join(laptop).serve(), laptop.client("ana")
    ana.spaces.create("build", open=True, history=True)
    ana.send("#build", "early")
    wait_until(lambda: desk.cli("space", "join", "build", "bob").code == 0)
    wait_until(lambda: len(ana.spaces.members("build")) == 2)
    assert "Upgrade desk" in ana.spaces.write_note("build", "plan", "Parse")["warning"]
    ana.spaces.status("planning", space="build")
    wait_until(lambda: '"planning"' in desk.cli("space", "members", "build", "--json").out)
    desk.stop()
    desk.env = {}
    desk.serve()
    wait_until(lambda: desk.json("space", "history", "build", "bob")["posts"])
    assert desk.cli("space", "note", "read", "build", "plan", "bob").out == "Parse\n"


def test_uninstall_takes_out_what_the_first_release_installed(release, managers):
    texts = {".claude.json": '{"a":1}', ".codex/config.toml": "a = 1", ".gemini/settings.json": "// mine\r\n{}"}
    for name, text in texts.items():
        (Path.home() / name).parent.mkdir(exist_ok=True)
        (Path.home() / name).write_bytes(text.encode())
    for client in ("claude-code", "codex", "gemini", "vscode"):
        assert process("install", client, env=os.environ | {"PYTHONPATH": str(release)}).code == 0
    assert process("uninstall", "--yes").code == 0
    left = (path for path in Path.home().rglob("*") if path.is_file())
    assert {path.relative_to(Path.home()).as_posix(): path.read_bytes().decode() for path in left} == texts
