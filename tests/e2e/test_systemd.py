"""`service` and `uninstall` under a real `systemd --user`."""

import json
from functools import partial
from pathlib import Path

import pytest

from agent_comm.node import liveness
from agent_comm.node.home import Home
from agent_comm.node.spool import migrations
from support import wait_until
from support.installations import Environment, InstalledNode, stored_format
from support.systemd import Unavailable, UserManager

pytestmark = [pytest.mark.long, pytest.mark.timeout(400)]


@pytest.fixture
def systemd(tmp_path):
    try:
        manager = UserManager(Path.home(), tmp_path / "systemd.log")
    except Unavailable as cause:
        pytest.skip(f"cannot start a systemd of the test's own: {cause}")
    with manager:
        manager.await_start()
        yield manager
        started = manager.processes()
    assert (manager.cgroup.exists(), [process for process in started if process.is_running()]) == (False, [])


def test_systemd_starts_the_relay_and_a_bridge_restarts_them_after_a_kill_and_forgets_them(systemd, node):
    def done(*words):
        ran = systemd.run(*node.command, *words, "--json")
        assert ran.returncode == 0, ran.stderr
        return json.loads(ran.stdout)

    def has_restarted(service):
        state = [systemd.show(service["name"], name) for name in ("NRestarts", "SubState")]
        return state == ["1", "running"]

    home = Home(node.home)
    relay = done("service", "install", "--host", "127.0.0.1")
    bridge = done("service", "install", "bridge", "bot", "--exec", "echo pong")
    assert (relay["manager"], liveness.relay_note(home).pid) == ("systemd", relay["pid"])
    for service in (relay, bridge):
        assert (service["action"], systemd.show(service["name"], "UnitFileState")) == ("installed", "enabled")
        assert systemd.run("sh", "-c", f"kill -KILL {service['pid']}").returncode == 0
    wait_until(lambda: has_restarted(relay) and has_restarted(bridge), 120)

    listed = done("service", "status")["services"]
    assert [(each["name"], each["running"]) for each in listed] == [(relay["name"], True), (bridge["name"], True)]
    assert liveness.relay_note(home).pid == listed[0]["pid"] != relay["pid"]
    ana = node.client("ana")
    ana.send("bot", "ping")
    assert [message.body.strip() for message in ana.poll(wait=60)] == ["pong"]

    assert done("service", "uninstall", "bridge", "bot")["changed"]
    assert (liveness.is_live(home, "bot"), liveness.relay_is_running(home)) == (False, True)
    node.close()
    assert done("uninstall", "--purge", "--yes")["services"] == [relay["name"]]
    assert [systemd.show(service["name"], "LoadState") for service in (relay, bridge)] == ["not-found"] * 2
    assert [process.name() for process in systemd.processes()] == ["systemd"]
    assert (node.home.exists(), list(Path.home().iterdir())) == (False, [])


def test_services_follow_an_upgrade_without_an_exit(make_node, systemd, tmp_path):
    node = make_node("desk", partial(InstalledNode, Environment(tmp_path / "venv").lay_out()))
    services = [
        json.loads(systemd.run(*node.command, "service", "install", *words, "--json").stdout)
        for words in (("--host", "127.0.0.1"), ("bridge", "bot", "--exec", "echo pong"))
    ]
    started = liveness.relay_note(home := Home(node.home))
    node.environment.lay_out_next(new_format=True)
    wait_until(lambda: stored_format(home.spool) == migrations.VERSION + 1, 120)
    wait_until(lambda: liveness.relay_note(home) not in (None, started), 120)
    node.json("send", "ana", "bot", "ping")
    assert node.json("poll", "ana", "--wait", "60")["messages"][0]["body"].strip() == "pong"
    for service in services:
        state = [systemd.show(service["name"], name) for name in ("MainPID", "NRestarts", "SubState")]
        assert state == [str(service["pid"]), "0", "running"]
