"""`setup`, against stand-ins for systemctl that really start the relay."""

import json
import os
import re
import shlex
import socket
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from agent_comm import setup_plan
from agent_comm.cli import inviting
from agent_comm.cli.main import run
from agent_comm.crypto.invitations import Invitation
from agent_comm.node import liveness
from agent_comm.node.federation import housekeeping, protocol
from agent_comm.node.mesh import pairing
from support import wait_until
from support.nats import Servers
from support.nodes import cli
from support.services import files_in

LOCAL = ("--host", "127.0.0.1", "--port", "0")

pytestmark = pytest.mark.usefixtures("managers")


@pytest.fixture
def clients():
    for folder in (".cursor", ".codex"):
        (Path.home() / folder).mkdir()
    return Path.home() / ".cursor/mcp.json", Path.home() / ".codex/config.toml"


def setup(home, *words, **options):
    ran = cli("--home", home, "setup", *words, "--yes", "--json", **options)
    assert ran.code == 0, ran.err
    return ran.json


def at_a_terminal(monkeypatch, typed, *words):
    keyboard, terminal = os.openpty()
    with open(keyboard, "wb", 0) as keys, open(terminal) as stdin:
        keys.write(typed)
        monkeypatch.setattr(sys, "stdin", stdin)
        return run([str(word) for word in words])


def test_with_no_terminal_and_no_yes_it_shows_the_plan_and_changes_nothing(tmp_path, clients):
    before = files_in(tmp_path, Path.home())
    ran = cli("--home", tmp_path / "home", "setup", "--name", "Desk", "--hub", *LOCAL, stdin=b"y\ny\ny\n")
    assert (ran.code, "Nothing was changed" in ran.err, "--yes" in ran.err) == (1, True, True)
    for words in ("Create the node desk", ".service", "serve --host 127.0.0.1 --port 0 --hub", "invitation", *clients):
        assert str(words) in ran.out
    assert "gemini" not in ran.out
    assert files_in(tmp_path, Path.home()) == before


@pytest.mark.parametrize("typed", [b"n\n", b"what\nNo\n", b"\x04"])
def test_no_or_the_end_of_input_changes_nothing(tmp_path, monkeypatch, typed):
    assert at_a_terminal(monkeypatch, typed, "--home", tmp_path / "home", "setup", *LOCAL) == 1
    assert files_in(tmp_path, Path.home()) == {}


def test_it_asks_about_each_client_and_without_a_manager_says_how_to_run_the_relay(
    tmp_path, monkeypatch, managers, clients, capsys
):
    os.unlink(managers / "bin/systemctl")
    assert at_a_terminal(monkeypatch, b"\nn\ny\n\n", "--home", tmp_path, "setup", *LOCAL) == 0
    assert [path.exists() for path in clients] == [True, False]
    out, err = capsys.readouterr()
    assert "no service manager" in err
    assert f"\n  agent-comm --home {tmp_path} serve --host 127.0.0.1 --port 0\n" in out


def test_clients_that_are_set_up_broken_or_not_wanted_are_left_alone(tmp_path, managers, clients):
    (managers / "down").touch()
    assert setup(tmp_path / "home", *LOCAL, "--no-clients")["clients"] == []
    assert cli("--home", tmp_path / "other", "install", "cursor", "--agent", "ana").code == 0
    clients[1].write_text("[mcp_servers")
    before = files_in(Path.home())
    assert "cursor uses another node" in (warning := setup(tmp_path / "home", *LOCAL)["warning"])
    assert str(clients[1]) in warning
    assert files_in(Path.home()) == before


@pytest.mark.parametrize(
    ("words", "code"),
    [
        (["hunter2"], "invitation_mistyped"),
        (["-"], "invitation_mistyped"),
        (["--name", "my laptop"], "invalid_name"),
        (["--url", "desk"], "usage"),
        (["--hubb"], "usage"),
    ],
)
def test_bad_input_changes_nothing(tmp_path, words, code):
    assert cli("--home", tmp_path / "home", "setup", *LOCAL, *words, "--yes", "--json").json["error"] == code
    assert files_in(tmp_path, Path.home()) == {}


@pytest.mark.parametrize(
    ("slip", "hint"), [("--nmae", " Did you mean --name?"), ("--hubb", " Did you mean --hub?"), ("--token", "")]
)
def test_a_mistyped_option_is_looked_for_among_those_of_setup_and_of_serve(tmp_path, slip, hint):
    ran = cli("--home", tmp_path, "setup", *LOCAL, slip, "x")
    assert (ran.code, ran.err) == (2, f"Error: No such option: {slip}.{hint} See: agent-comm setup --help\n")


def test_an_inviter_that_cannot_be_reached_leaves_no_service_behind(node, tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        housekeeping.start(node.spool, [f"http://127.0.0.1:{closed.getsockname()[1]}"], is_hub=False)
        token = pairing.issue(node.spool, "member")["token"]
        ran = cli("--home", tmp_path / "home", "setup", token, *LOCAL, "--yes", "--json")
    assert (ran.json["error"], files_in(Path.home())) == ("unreachable", {})
    assert node.cli("setup", token, *LOCAL, "--yes", "--json").json["error"] == "invitation_own"


@pytest.mark.long
def test_one_command_on_each_device_joins_them_and_repeating_it_changes_nothing(tmp_path, clients):
    laptop, desk = tmp_path / "lap top 100%", tmp_path / "desk"
    first = cli("--home", laptop, "setup", "--name", "laptop", *LOCAL, "--hub", "--yes")
    assert (first.code, "loopback" in first.err) == (0, True)
    assert str(laptop) in json.loads(clients[0].read_text())["mcpServers"]["agent-comm"]["args"]
    program, *words = shlex.split(first.out.splitlines()[-1])
    assert (program, words[0]) == ("agent-comm", "setup")

    taken = cli("--home", desk, *words, "--name", "laptop", *LOCAL, "--yes", "--json")
    assert taken.json["error"] == "name_taken"
    second = setup(desk, "-", "--name", "desk", "--no-listen", stdin=words[1].encode())
    assert [(peer["name"], peer["online"], peer["hub"]) for peer in second["peers"]] == [("laptop", True, True)]
    assert cli("--home", desk, "send", "ana", "bob@laptop", "hello").code == 0
    assert "hello" in cli("--home", laptop, "poll", "bob", "--wait", "50").out
    # A relay notes who is online among its chores, which mail does not wait for.
    wait_until(lambda: cli("--home", laptop, "peers", "--json").json["peers"][0]["online"])

    before = files_in(Path.home())
    for home, again in ((laptop, ["setup"]), (desk, [*words, "--name", "desk"])):
        ran = cli("--home", home, *again)
        assert (ran.code, ran.out.splitlines()[0], " is online." in ran.out) == (0, "Nothing to change.", True)
        assert cli("--home", home, "doctor").code == 0
    assert setup(desk)["service"] == second["service"] | {"action": "unchanged"}
    assert files_in(Path.home()) == before
    assert cli("--home", desk, "setup", "--name", "attic", "--yes", "--json").json["error"] == "already_in_mesh"


@pytest.mark.long
def test_following_the_hints_of_restore_brings_the_service_back_with_its_options(tmp_path):
    home, file = tmp_path / "home", tmp_path / "file"
    before = setup(home, *LOCAL)["service"]
    assert cli("--home", home, "backup", file).code == 0
    stop = cli("--home", home, "restore", file, "--replace").err.partition("To stop its service: ")[2]
    subprocess.run(shlex.split(stop), check=True)
    start = re.search("with agent-comm (.*), or run", cli("--home", home, "restore", file, "--replace").out)[1]
    after = cli(*shlex.split(start), "--json").json
    assert (after["running"], after["command"]) == (True, before["command"])


@pytest.mark.long
def test_a_relay_that_was_started_by_hand_is_used_and_left_running(node):
    node.serve()
    assert node.cli("service", "install", *LOCAL, "--json").json["error"] == "relay_running"
    result = setup(node.home, *LOCAL)
    assert (result["service"], result["relay_running"], result["token"] in result["next"]) == (None, True, True)
    assert 0 < result["next"].index(result["code"]) < result["next"].index(result["token"])
    assert f"pid {node.relay.pid}" in result["warning"]
    assert (node.relay.poll(), files_in(Path.home())) == (None, {})


@pytest.mark.long
def test_a_link_that_does_not_come_up_is_an_error(node, make_node, monkeypatch):
    monkeypatch.setattr(setup_plan, "LINK_SECONDS", 0.2)
    token, desk = node.serve().json("invite")["token"], make_node("desk")
    # It passes for a running relay, and calls nobody.
    with liveness.RelayLock(desk.spool.home) as relay:
        relay.describe(None)
        ran = desk.cli("setup", token, *LOCAL, "--yes", "--json")
    assert (ran.json["error"], "does not reach laptop" in ran.err, "doctor" in ran.err) == ("unreachable", True, True)


def test_in_a_large_mesh_any_online_peer_will_do_since_the_inviter_is_not_called(network, monkeypatch):
    monkeypatch.setattr(setup_plan, "LINK_SECONDS", 0.2)
    monkeypatch.setattr(protocol, "SMALL_MESH", 1)
    inviter, neighbour, new = network.mesh("inviter", "neighbour", "new")
    invitation = Invitation.parse(pairing.invite(inviter.spool)["token"])
    new.stop()
    new.start()
    network.call(new, neighbour.id, "pull")
    new.tick()
    planned = setup_plan.SetupPlan(None, None, None, invitation, joins=True)
    peers = setup_plan._check_peers(new.spool, planned, lambda _: None)
    assert {peer["name"]: peer["online"] for peer in peers} == {"inviter": False, "neighbour": True}


@pytest.mark.long
def test_one_command_on_each_device_joins_them_through_nats_alone(tmp_path):
    with Servers(tmp_path) as running:
        url = running.single().url
        relay = "--no-listen", "--nats", url
        token = setup(tmp_path / "laptop", "--name", "laptop", *relay)["token"]
        words = "--home", tmp_path / "desk", "setup", token, "--yes", "--url", url.replace("//", "//me:hunter2@")
        assert "config.toml" in (said := cli(*words, *relay).err) and "hunter2" not in said
        peers = setup(tmp_path / "desk", token, "--name", "desk", "--url", url, *relay)["peers"]
        assert [(peer["name"], peer["via"]) for peer in peers] == [("laptop", "NATS")]


def test_it_offers_to_add_the_person_and_asks_again_after_a_bad_name(tmp_path, monkeypatch, managers, capsys):
    (managers / "down").touch()
    typed = b"\nyes\nAda Byron\nAda\n"
    assert at_a_terminal(monkeypatch, typed, "--home", tmp_path, "setup", *LOCAL) == 0
    out, err = capsys.readouterr()
    assert "Added the person Ada@" in out and 'cannot be "Ada Byron"' in err
    assert at_a_terminal(monkeypatch, b"", "--home", tmp_path, "setup", *LOCAL) == 0
    assert "Your name" not in capsys.readouterr().err


def test_without_questions_it_adds_a_person_only_by_name(tmp_path, managers):
    (managers / "down").touch()
    assert "person add NAME" in cli("--home", tmp_path, "setup", *LOCAL, "--yes", "--name", "desk").out
    assert setup(tmp_path, *LOCAL, "--person", "ada")["person"] == "ada@desk"
    assert "Nothing to change" in cli("--home", tmp_path, "setup", *LOCAL, "--person", "ADA").out
    assert cli("--home", tmp_path, "register", "bob").code == 0
    assert cli("--home", tmp_path, "setup", *LOCAL, "--person", "bob", "--yes", "--json").json["error"] == "name_taken"


@pytest.mark.parametrize(
    ("url", "typed"),
    [
        ("http://192.0.2.7:8420", "192.0.2.7"),
        ("http://[2001:db8::7]:8420", "2001:db8::7"),
        ("http://desk:9000", "desk:9000"),
        ("https://desk.example/comm", "https://desk.example/comm"),
    ],
)
def test_the_code_comes_first_with_the_shortest_address_and_the_token_stays_last(spool, url, typed):
    housekeeping.start(spool, [url, "http://100.64.0.7:8420"], is_hub=False)
    token = pairing.issue(spool, "member")["token"]
    lines = setup_plan.instructions(spool, token, "7-maple-otter").splitlines()
    assert [line.strip() for line in lines if line.startswith(" ")] == [
        f"agent-comm setup {words}" for words in ("7-maple-otter", f"7-maple-otter --url {typed}", token)
    ]
    assert (lines[-1].endswith(token), lines[-3].endswith(": 100.64.0.7")) == (True, True)


def test_setup_has_succeeded_though_no_device_joins_while_it_waits(node, monkeypatch, capsys):
    def expire(_):
        with node.spool.write() as tx:
            tx.execute("UPDATE invitations SET expires_at = expires_at - 900")

    monkeypatch.setattr(inviting, "is_watched", lambda: True)
    monkeypatch.setattr(inviting, "time", SimpleNamespace(sleep=expire))
    assert at_a_terminal(monkeypatch, b"y\n\n", "--home", node.serve().home, "setup", *LOCAL) == 0
    assert "No device joined" in capsys.readouterr().err
