"""Real relays, and one real NATS server."""

import base64
import json
import os
import socket
import subprocess

import pytest

from agent_comm.crypto.invitations import Invitation
from agent_comm.crypto.keys import Identity
from agent_comm.node.mesh.roster import Roster
from agent_comm.node.nats import wire
from agent_comm.node.team import spaces
from agent_comm.transports.nats import options
from support import wait_until
from support.forge import Forge
from support.nats import JETSTREAM, Servers, creds, fleet, request, serve, servers
from support.network import seal

long = pytest.mark.long
MIB = 1024 * 1024


@pytest.fixture
def running(tmp_path):
    with Servers(tmp_path) as started:
        yield started


def received(client, seconds=90):
    found = wait_until(lambda: client.poll(wait=1), seconds)
    client.ack(*(message.id for message in found))
    return found


def await_status(node, id, status):
    wait_until(lambda: node.json("status", id)["status"] == status, 90)


@long
def test_nodes_with_nothing_but_a_default_server_do_all_that_a_mesh_does(running, make_node, tmp_path):
    server = running.single()
    assert server.report("varz")["max_payload"] == MIB
    laptop, desk, pi = serve(make_node("laptop"), server), make_node("desk"), serve(make_node("pi"), server)
    token = laptop.json("invite")["token"]
    assert Invitation.parse(token).urls == (server.url,)
    assert desk.cli("join", token, "--name", "laptop", "--json").json["error"] == "name_taken"
    assert "begins with nats://" in desk.cli("join", token, "--url", server.url.removeprefix("nats://")).err
    joined = desk.json("join", token)
    assert joined["peers"] == ["laptop"] and f"--nats {server.url}" in joined["warning"]
    assert pi.cli("join", token, "--json").json["error"] == "invitation_used"
    serve(desk, server)
    pi.join(desk)
    ana, bob = laptop.client("ana"), desk.client("bob")
    for node, others in ((laptop, ("desk", "pi")), (pi, ("laptop", "desk"))):
        node.await_online(*others)
    assert "online via NATS" in laptop.cli("peers").out
    wait_until(lambda: (laptop.agent("bob@desk") or {}).get("status") == "active")

    # Each of these characters takes six bytes in an envelope.
    for body in (base64.b64encode(os.urandom(MIB)).decode()[:MIB], "\x01" * MIB):
        id = ana.send("bob@desk", body)
        assert [message.body for message in received(bob)] == [body]
        await_status(laptop, id, "acked")

    with laptop.spool.read() as db:
        known = Roster(db)
    stranger, inbox = Identity(), wire.mailbox(desk.id)
    forged = seal(stranger, known.mesh, desk.id, known.cards[desk.id].key, []).to_bytes()
    signed = wire.UnsignedMessage(inbox, wire.ENVELOPE, forged).sign(stranger, known.mesh, [])
    junk = b"", os.urandom(MIB), forged, signed, signed.replace(stranger.id.encode(), laptop.id.encode())
    request(server, f"agentcomm.kept.{known.mesh[:16]}.{inbox}", *junk)
    with socket.create_connection(("127.0.0.1", server.port)) as raw, raw.makefile("rb") as replies:
        live = f"agentcomm.live.{known.mesh[:16]}.all".encode()
        raw.sendall(b'CONNECT {"headers":true,"verbose":false}\r\n')
        raw.sendall(b"HPUB %b 8 8\r\nNATS/1.0\r\nPUB %b \xff 0\r\n\r\nPING\r\n" % (live, live))
        assert b"PONG\r\n" in replies
    ana.send("bob@desk", "after the junk")
    assert [message.body for message in received(bob)] == ["after the junk"]
    wait_until(lambda: "1 bad_signature, 3 malformed" in desk.log.read_text())

    laptop.json("space", "create", "build", "ana")
    laptop.json("space", "invite", "build", "ana", "bob@desk")
    desk.json("space", "join", received(bob)[0].payload_data["space"], "bob")
    wait_until(lambda: spaces.members(laptop.spool, "build")["count"] == 2)
    ana.send("#build", "in the space")
    wait_until(lambda: "in the space" in [message.body for message in received(bob)])

    desk.json("state", "share", "forge", Forge(tmp_path / "forge").path)
    laptop.configure("[state]\nwait_seconds = 60")
    wait_until(lambda: laptop.agent("forge@desk"))
    assert laptop.json("state", "forge", "forge@desk", "--as", "ana")["tick_count"] == 412

    # Deleted under running relays, while the only copy of a message and of a card is there
    desk.stop()
    wait_until(lambda: laptop.agent("bob@desk")["status"] == "offline")
    assert laptop.peer("desk")["last_error"] == "It is not connected to NATS."
    id = ana.send("bob@desk", "twice relayed")
    pi.json("register", "cy")
    await_status(laptop, id, "relayed")
    wait_until(lambda: laptop.agent("cy@pi"))
    assert pi.json("leave")["told"] == ["NATS"]
    wait_until(lambda: laptop.peer("pi") is None)
    pi.stop()
    assert json.loads(request(server, "$JS.API.STREAM.DELETE.AGENT_COMM", b"")[0])["success"]
    wait_until(lambda: "wiped" in laptop.log.read_text(), 90)
    serve(desk, server)
    assert [message.body for message in received(bob)] == ["twice relayed"]
    wait_until(lambda: desk.peer("pi") is None)


@long
def test_a_direct_link_comes_first_and_a_small_max_payload_and_an_outage_only_delay(running, make_node):
    server = running.single(JETSTREAM + "max_payload: 16384")
    server.kill()
    laptop = make_node("laptop").serve("--nats", server.url)
    desk = make_node("desk").join(laptop).serve("--nats", server.url)
    ana, bob = laptop.client("ana"), desk.client("bob")
    wait_until(lambda: "Connection refused" in laptop.log.read_text())
    server.start()
    wait_until(lambda: all("Using NATS" in node.log.read_text() for node in (laptop, desk)), 90)
    desk.await_online("laptop")
    # NATS alone makes a peer online, and the direct link may come later.
    wait_until(lambda: (peer := laptop.peer("desk"))["online"] and peer["via"] is None)
    body = "x" * 300_000
    await_status(laptop, ana.send("bob@desk", body), "queued")
    assert received(bob)[0].body == body
    assert laptop.peer("desk")["via"] is None and server.stream()["state"]["bytes"] < len(body)

    for node in (laptop, desk):
        node.stop()
    server.kill()
    serve(laptop, server), serve(desk, server)
    id = ana.send("bob@desk", body)
    wait_until(lambda: "Cannot connect to NATS" in (laptop.peer("desk")["last_error"] or ""))
    assert (laptop.json("status", id)["status"], laptop.peer("desk")["online"]) == ("outbound", False)
    server.start()
    assert received(bob)[0].body == body
    assert "wiped" not in laptop.log.read_text()


def certificates(folder):
    def openssl(name, *arguments):
        key = ("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", f"{name}.key")
        command = ["openssl", "req", "-x509", *key, "-subj", f"/CN={name}", "-out", f"{name}.pem", *arguments]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)

    openssl("ca", "-addext", "keyUsage=keyCertSign")
    for name in ("server", "client"):
        leaf = ("-addext", "basicConstraints=CA:FALSE", "-addext", "subjectAltName=IP:127.0.0.1")
        openssl(name, "-CA", "ca.pem", "-CAkey", "ca.key", *leaf)


def join_error(node, url, config=""):
    """Of a join that goes no further than the cluster's door."""
    node.configure(f"[nats]\n{config}")
    ran = node.cli("join", Invitation(Identity().id, "0" * 64, bytes(32), ()).token, "--url", url, "--json")
    assert ran.code == 1
    return f"{ran.json['error']}: {ran.json['message']}"


@long
def test_tls_with_a_private_authority_a_client_certificate_and_a_creds_file(running, make_node, tmp_path):
    certificates(tmp_path)
    operator, text = creds()
    # As saved on Windows
    (tmp_path / "node.creds").write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    (tmp_path / "other.creds").write_text(creds()[1])
    files = f'cert_file: "{tmp_path}/server.pem", key_file: "{tmp_path}/server.key", ca_file: "{tmp_path}/ca.pem"'
    server = running.single(f"{JETSTREAM}{operator}\ntls {{ {files}, verify: true, timeout: 30 }}")
    server.url = server.url.replace("nats:", "tls:")
    authority, client = 'ca_file = "../ca.pem"\n', 'cert_file = "../client.pem"\nkey_file = "../client.key"\n'

    other = make_node("other")
    assert "nats_tls: " in join_error(other, server.url, client)
    assert "cert_file" in join_error(other, server.url, authority)
    assert "nats_credentials: " in join_error(other, server.url, f'{authority}{client}creds_file = "../other.creds"')
    assert "does not offer TLS" in join_error(other, running.single().url, authority)

    config = f'[nats]\n{authority}{client}creds_file = "../node.creds"'
    laptop, desk = fleet(make_node, [server], "laptop", "desk", config=config)
    laptop.client("ana").send("bob@desk", "sealed twice")
    assert received(desk.client("bob"))[0].body == "sealed twice"


@long
def test_a_token_from_config_toml_shows_nowhere_and_goes_only_to_servers_that_the_user_names(running, make_node):
    secret = "quite-a-secret-token"
    server = running.single(f'{JETSTREAM}authorization {{ token: "{secret}" }}')
    laptop, desk = make_node("laptop"), make_node("desk")
    config = f'[nats]\nservers = ["{server.url}"]\ntoken = "{secret}"'
    laptop.configure(config.replace(secret, f"not-{secret}"))
    laptop.serve("--no-listen")
    wait_until(lambda: "refused this node's credentials" in laptop.log.read_text())
    laptop.stop()
    laptop.configure(config)
    token = laptop.serve("--no-listen", env={"AGENT_COMM_LOG_LEVEL": "debug"}).json("invite")["token"]

    desk.configure(f'[nats]\ntoken = "{secret}"')
    assert "only to servers that you name" in desk.cli("join", token).err
    desk.configure(config)
    desk.json("join", token)
    stored = b"".join(file.read_bytes() for file in server.store.rglob("*") if file.is_file())
    with laptop.spool.read() as db:
        records = " ".join(row[0] for row in db.rows("SELECT text FROM records"))
    assert secret not in laptop.log.read_text() + records + str(Invitation.parse(token)) + str(stored)


def test_a_cluster_that_cannot_be_used_is_refused_with_the_cause(running, node):
    assert "nats_no_jetstream: " in join_error(node, running.single("").url)
    assert "max_payload" in join_error(node, running.single(JETSTREAM + "max_payload: 4096").url)
    assert "nats.stream_bytes" in join_error(node, running.single(JETSTREAM.replace("8GB", "10MB")).url)
    guarded = running.single(JETSTREAM + 'authorization { user: "node", password: "right" }')
    assert "nats_credentials: " in join_error(node, guarded.url, 'user = "node"\npassword = "wrong"')
    guarded.kill()
    assert "nats_unreachable: " in join_error(node, guarded.url)


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ('user = "node"', "go together"),
        ('token = "t"\ncreds_file = "config.toml"', "only one of"),
        ('creds_file = "missing.creds"', "No such file"),
        ('creds_file = "config.toml"', "not a NATS creds file"),
        ('ca_file = "config.toml"', "no certificate"),
        ('cert_file = "config.toml"', "matching pair"),
    ],
)
def test_a_mistake_in_the_nats_table_is_named(node, config, cause):
    assert cause in join_error(node, f"nats://127.0.0.1:{servers.free_ports(1)[0]}", config)


def test_without_the_extra_the_error_says_how_to_get_it(node, monkeypatch):
    monkeypatch.setattr(options, "find_spec", lambda name: None)
    assert "nats_missing: " in (error := join_error(node, "nats://127.0.0.1:1")) and "[nats]" in error
