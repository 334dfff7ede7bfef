"""`doctor` names each cause, gives its remedy, and changes nothing."""

import contextlib
import json
import os
import shlex
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from agent_comm.doctor import storage
from agent_comm.node import liveness
from agent_comm.node.agents import secrets
from agent_comm.node.agents.directory import NOT_CALLED
from agent_comm.node.federation.presence import NOT_AT_BROKER
from agent_comm.node.settings import DAY, MIB
from agent_comm.node.spool import lock_holder
from agent_comm.service import control, restart_check
from support import stand_in_manager, wait_until
from support.nodes import cli
from support.services import files_in

pytestmark = pytest.mark.usefixtures("managers")


def doctor(home):
    """What is not ok, by code."""
    ran = cli("--home", home, "doctor", "--json")
    found = [finding for finding in ran.json["findings"] if finding["level"] != "ok"]
    assert all(finding["remedy"] for finding in found), found
    assert ran.code == (not ran.json["success"]) == any(finding["level"] == "failure" for finding in found)
    return {finding["code"]: SimpleNamespace(**finding) for finding in found}


def failures(home):
    """Of a node that nothing else is changing."""
    before = files_in(home.parent, Path.home())
    found = doctor(home)
    assert files_in(home.parent, Path.home()) == before
    return {code: finding for code, finding in found.items() if finding.level == "failure"}


def follow(finding):
    """Runs the command that a remedy gives."""
    ran = cli(*shlex.split(finding.remedy[finding.remedy.index("--home ") :]))
    assert ran.code == 0, ran.err


def sql(home, statement):
    with contextlib.closing(sqlite3.connect(home / "coordination.db")) as connection:
        connection.executescript(statement)


@contextlib.contextmanager
def days_ago(node, days):
    node.spool.clock = lambda: time.time() - days * DAY
    yield node.spool
    node.spool.clock = time.time


def test_a_new_node_has_no_failure(node):
    assert failures(node.home) == {}
    ran = node.cli("doctor")
    assert ran.code == 0
    assert "warning  relay    The relay is not running." in ran.out


def test_a_home_that_does_not_exist_is_named_and_not_created(tmp_path):
    assert "setup" in failures(tmp_path / "none")["no_node"].remedy
    (tmp_path / "file").touch()
    assert "home_unusable" in failures(tmp_path / "file")


@pytest.mark.parametrize(
    ("name", "mode", "code", "words"),
    [
        ("keys/identity.pem", 0o644, "key_exposed", "world-readable (mode 0644)"),
        ("keys/encryption.pem", 0o640, "key_exposed", "group-readable"),
        ("coordination.db", 0o666, "spool_exposed", "world-writable"),
        ("keys", 0o755, "permissions_loose", "world-readable"),
    ],
)
def test_a_file_that_others_can_read_is_named(node, name, mode, code, words):
    (node.home / name).chmod(mode)
    finding = doctor(node.home)[code]
    assert f"{node.home / name} is {words}" in finding.message
    _, _, better, path, *_ = shlex.split(finding.remedy)
    os.chmod(path, int(better, 8))
    assert code not in doctor(node.home)


@pytest.mark.skipif(os.name != "posix" or os.geteuid() != 0, reason="only root can give a file away")
def test_a_key_of_another_user_is_named(node):
    os.chown(node.home / "keys/identity.pem", 12345, -1)
    assert "identity.pem" in failures(node.home)["wrong_owner"].message


def overwrite(path, offset, data):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(data)


def spoil_an_index(path):
    with contextlib.closing(sqlite3.connect(path)) as connection:
        (page,) = connection.execute("SELECT rootpage FROM sqlite_master WHERE name = 'messages_id'").fetchone()
    overwrite(path, path.read_bytes().index(b"msg_", (page - 1) * 4096), b"MSG_")


@pytest.mark.parametrize(
    ("damage", "code"),
    [
        (lambda path: overwrite(path, 0, b"not a database" * 9), "spool_damaged"),
        (lambda path: overwrite(path, 4096 * 3, b"\xff" * 4096), "spool_damaged"),
        (lambda path: os.truncate(path, 20_000), "spool_damaged"),
        (lambda path: overwrite(path, path.read_bytes().index(b"TABLE meta"), b"\xff"), "spool_damaged"),
        (lambda path: sql(path.parent, "INSERT INTO records VALUES (1, 'admission', 2, 3, '{')"), "spool_damaged"),
        (spoil_an_index, "spool_damaged"),
        (lambda path: sql(path.parent, "DELETE FROM messages"), "spool_damaged"),
        (lambda path: sql(path.parent, "DROP TABLE held"), "spool_damaged"),
        (lambda path: sql(path.parent, "PRAGMA user_version = 9999"), "spool_newer"),
        (lambda path: os.truncate(path, 0), "spool_missing"),
        (Path.unlink, "spool_missing"),
    ],
)
def test_a_damaged_spool_is_named_and_left_as_it_is_and_the_rest_is_still_checked(node, damage, code):
    node.json("send", "ana", "ana", "hello")
    damage(node.home / "coordination.db")
    (node.home / "keys/identity.pem").chmod(0o644)
    before = {path: path.read_bytes() for path in node.home.iterdir() if path.is_file()}
    assert {found for found, finding in doctor(node.home).items() if finding.level == "failure"} == {
        code,
        "key_exposed",
    }
    assert {path: path.read_bytes() for path in node.home.iterdir() if path.is_file()} == before


def test_neither_an_earlier_format_nor_the_log_of_a_killed_process_is_touched(node, tmp_path):
    node.client("ana").send("ana", "hello")
    # Copied by another process, since closing the spool's file here would drop this one's locks.
    killed = tmp_path / "killed"
    subprocess.run(["/bin/cp", "-Rp", node.home, killed], check=True)
    before = {name: (killed / name).read_bytes() for name in ("coordination.db", "coordination.db-wal")}
    assert "spool_damaged" not in doctor(killed)
    assert {name: (killed / name).read_bytes() for name in before} == before
    sql(killed, "PRAGMA user_version = 1")
    assert "format 1" in doctor(killed)["spool_older"].message
    assert "spool_older" in doctor(killed)


def test_a_write_lock_that_is_never_given_up_is_named(node, monkeypatch):
    monkeypatch.setattr(storage, "LOCK_SECONDS", 0.2)
    with node.spool.write():
        if sys.platform == "linux":
            assert f"Process {os.getpid()} " in doctor(node.home)["spool_busy"].message
        monkeypatch.setattr(lock_holder, "LOCK_TABLE", node.home / "absent")
        assert "suspended" in doctor(node.home)["spool_busy"].remedy


def test_keys_that_are_gone_or_another_nodes_are_named(make_node):
    node, other = make_node("laptop"), make_node("desk")
    shutil.copy(other.home / "keys/identity.pem", node.home / "keys")
    assert "another node" in doctor(node.home)["wrong_spool"].message
    (node.home / "keys/identity.pem").unlink()
    assert "identity.pem" in doctor(node.home)["keys_unusable"].message


@pytest.mark.parametrize(
    ("kind", "options", "free", "code"),
    [
        ("nfs4", "rw", 9999, "disk_not_local"),
        ("fuse.sshfs", "rw", 9999, "disk_not_local"),
        ("9p", "rw,aname=drvfs;path=C:\\;uid=1000", 9999, "disk_not_local"),
        ("NTFS", "rw,remote", 9999, "disk_not_local"),
        ("tmpfs", "rw", 9999, "disk_in_memory"),
        ("ext4", "ro,relatime", 9999, "disk_read_only"),
        ("ext4", "rw", 100, "disk_low"),
        ("ext4", "rw,errors=remount-ro", 1, "disk_full"),
    ],
)
def test_an_unfit_disk_is_named_even_before_a_node_is_made_on_it(tmp_path, monkeypatch, kind, options, free, code):
    mounts = [("/", "nfs", "rw"), (tmp_path, kind, options), (tmp_path / "ho", "cifs", "rw")]
    listed = [SimpleNamespace(mountpoint=str(path), fstype=fstype, opts=opts) for path, fstype, opts in mounts]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: listed)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=free * MIB))
    assert set(doctor(tmp_path / "home")) == {"no_node", code}


@pytest.mark.parametrize("made", ["OneDrive - Work/x", "Library/Mobile Documents/x", "Sync/.stfolder"])
def test_a_synced_folder_is_named_also_behind_a_link(tmp_path, made):
    (tmp_path / made).mkdir(parents=True)
    (tmp_path / "link").symlink_to((tmp_path / made).parent)
    assert "disk_synced" in doctor(tmp_path / "link" / "home")


def test_every_mistake_in_config_toml_is_named_by_line(node, monkeypatch):
    node.configure("ttl_hours = -1\n[discovery]\nmdsn = true\n[secrets]\nwarn_days = 'soon'\n")
    found = [f for f in node.cli("doctor", "--json").json["findings"] if f["code"] == "bad_config"]
    assert [f["message"].partition(":")[0] for f in found] == [f"config.toml, line {line}" for line in (1, 3, 5)]
    assert list(failures(node.home)) == ["bad_config"]
    node.configure("")
    monkeypatch.setenv("AGENT_COMM_TTL_HOURS", "soon")
    assert "AGENT_COMM_TTL_HOURS" in failures(node.home)["bad_config"].message


def test_the_ages_of_secrets_are_judged_and_no_secret_is_shown(node):
    with days_ago(node, 400) as spool:
        secret = secrets.generate(spool, "bot")["secret_hex"]
    assert "bot is 400 days old" in doctor(node.home)["secret_old"].message
    node.configure("[secrets]\nmax_age_days = 403\n")
    assert "in 2 days" in doctor(node.home)["secret_expiring"].message
    node.configure("[secrets]\nmax_age_days = 90\n")
    assert secret not in node.cli("doctor").out
    follow(doctor(node.home)["secret_expired"])
    os.utime(node.home / "keys/encryption.pem", (0, 0))
    follow(doctor(node.home)["secret_old"])
    assert not any(code.startswith("secret") for code in doctor(node.home))


def test_mail_that_lies_unread_or_has_failed_is_named(node):
    node.configure("max_attempts = 1\n")
    ana = node.client("ana")
    ana.send("ana", "one")
    assert not any(code.startswith("mail") for code in doctor(node.home))
    sql(node.home, "UPDATE deliveries SET created_at = created_at - 7300")
    assert "1 message for ana unread, for up to 2 hours" in doctor(node.home)["mail_unread"].message
    ana.nack(ana.poll()[0].id)
    assert "1 failed" in doctor(node.home)["mail_failed"].message


@pytest.mark.parametrize(
    "client", ["claude-code", "codex", "gemini", "opencode", "copilot", "cursor", "vscode", "claude-desktop"]
)
def test_a_client_whose_python_is_gone_is_named_and_the_remedy_keeps_its_agent(node, monkeypatch, client):
    with monkeypatch.context() as earlier:
        earlier.setattr(sys, "executable", "/old venv/bin/python")
        config = Path(node.json("install", client, "--agent", "ana")["files"][0]["path"])
    finding = failures(node.home)["client_command_missing"]
    assert f"{client} starts /old venv/bin/python ({config})" in finding.message
    follow(finding)
    assert client_codes(node) == ["client_hooks_off"] * (client == "codex")
    assert '"ana"' in config.read_text()


def client_codes(node):
    return sorted(code for code in doctor(node.home) if code.startswith("client") and code != "client_not_installed")


def test_an_install_of_the_first_release_is_out_of_date_and_would_stall_until_the_remedy_is_followed(node):
    words, options = [sys.executable, *node.command[1:]], ["--client", "claude-code", "--agent", "auto"]
    server = {"command": words[0], "args": [*words[1:], "mcp", *options]}
    stop, idle = ({"command": shlex.join([*words, "hook", event, *options])} for event in ("stop", "idle"))
    (Path.home() / ".claude.json").write_text(json.dumps({"mcpServers": {"agent-comm": server}}))
    (settings := Path.home() / ".claude/settings.json").parent.mkdir()
    settings.write_text(json.dumps({"hooks": {"SessionStart": [{"hooks": [idle]}], "Stop": [{"hooks": [stop, idle]}]}}))
    assert client_codes(node) == ["client_out_of_date", "client_would_stall"]
    finding = doctor(node.home)["client_out_of_date"]
    assert all(words in finding.message for words in ("UserPromptSubmit", "the team tools"))
    follow(finding)
    assert client_codes(node) == []

    config = json.loads(settings.read_text())
    config["permissions"]["ask"] = ["mcp__agent-comm__comm_send"]
    settings.write_text(json.dumps(config | {"disableAllHooks": True}))
    assert client_codes(node) == ["client_hooks_off", "client_would_stall"]
    assert "approved comm_send, so" in doctor(node.home)["client_would_stall"].message


def test_an_entry_without_compact_gets_a_note_and_install_and_uninstall_both_know_it(node):
    path = Path(node.json("install", "claude-code")["files"][0]["path"])
    current = json.loads(path.read_text())
    older = json.loads(path.read_text())
    older["mcpServers"]["agent-comm"]["args"].remove("--compact")
    path.write_text(json.dumps(older))
    assert client_codes(node) == ["client_not_compact"]
    finding = doctor(node.home)["client_not_compact"]
    follow(finding)
    assert (finding.level, json.loads(path.read_text()), client_codes(node)) == ("note", current, [])
    path.write_text(json.dumps(older))
    node.json("uninstall", "--yes")
    assert not path.exists() or "agent-comm" not in path.read_text()


@pytest.mark.parametrize(
    ("client", "file", "change", "code"),
    [
        ("opencode", 0, lambda config: config["mcp"]["agent-comm"].update(enabled=False), "client_server_off"),
        ("opencode", 0, lambda config: config["permission"].update({"*": "ask"}), "client_would_stall"),
        ("gemini", 0, lambda config: config.update(mcp={"excluded": ["agent-comm"]}), "client_server_off"),
        ("gemini", 0, lambda config: config.update(hooksConfig={"enabled": False}), "client_hooks_off"),
        ("claude-code", 1, lambda config: config["permissions"].update(ask=["mcp__*"]), "client_would_stall"),
        ("claude-code", 0, lambda config: config.clear(), "client_out_of_date"),
    ],
)
def test_a_setting_of_the_users_that_undoes_the_install_is_found(node, client, file, change, code):
    path = Path(node.json("install", client)["files"][file]["path"])
    change(config := json.loads(path.read_text()))
    path.write_text(json.dumps(config))
    assert client_codes(node) == [code]


@pytest.mark.parametrize("client", ["opencode", "copilot"])
def test_a_plugin_of_another_release_is_out_of_date(node, client):
    written = [Path(file["path"]) for file in node.json("install", client)["files"]]
    plugin = next(path for path in written if path.suffix in (".js", ".mjs"))
    plugin.write_text(plugin.read_text().replace("idle", "nap"))
    assert plugin.name in doctor(node.home)["client_out_of_date"].message


def test_a_client_on_another_home_without_us_or_with_a_broken_config_is_named(node, tmp_path):
    config = Path.home() / ".cursor/mcp.json"
    config.parent.mkdir()
    assert "install cursor" in doctor(node.home)["client_not_installed"].remedy
    entry = {"command": sys.executable, "args": ["-m", "agent_comm_mcp"], "env": {"AGENT_COMM_HOME": str(tmp_path)}}
    config.write_text(json.dumps({"mcpServers": {"agent-comm": entry}}), encoding="utf-16")
    assert f"another home, {tmp_path} " in doctor(node.home)["client_other_home"].message
    config.write_text('{"mcpServers": [')
    assert str(config) in doctor(node.home)["client_config_invalid"].message


@pytest.mark.parametrize(
    ("online", "error", "hub_online", "code", "level", "remedy"),
    [
        (False, "http://desk: no answer within 5 s.", False, "peer_unreachable", "failure", "firewall"),
        (False, "http://desk: no answer within 5 s.", True, "peer_unreachable", "warning", "firewall"),
        (False, NOT_AT_BROKER, False, "peer_unreachable", "warning", "Start the relay on desk"),
        (False, NOT_CALLED, False, "not_checked", "note", "hub"),
        (True, "The inbox is full.", False, "peer_refuses_mail", "warning", "doctor on desk"),
    ],
)
def test_a_peer_that_is_away_is_a_failure_only_if_nothing_holds_its_mail(
    node, online, error, hub_online, code, level, remedy
):
    insert = """INSERT INTO peers (id, name, role, admitted, hub, online_until, last_error)
        VALUES (?1, ?1, 'member', 1, ?2, ?3, ?4)"""
    with node.spool.write() as tx:
        tx.execute(insert, "desk", False, online * (tx.now + 110), error)
        if hub_online:
            tx.execute(insert, "hub", True, tx.now + 110, None)
    with liveness.RelayLock(node.spool.home) as relay:
        relay.describe(None)
        finding = doctor(node.home)[code]
    assert (finding.level, error in finding.message, remedy in finding.remedy) == (level, True, True)


@pytest.mark.long
def test_an_unreachable_peer_stuck_mail_a_stopped_relay_and_a_revoked_node_are_named(pair):
    laptop, desk = pair
    assert [finding for finding in doctor(laptop.home).values() if finding.check != "disk"] == []
    desk.stop()
    assert doctor(desk.home)["relay_not_running"].level == "failure"
    assert "peer_unreachable" not in doctor(desk.home)

    wait_until(lambda: "Connection refused" in (laptop.peer("desk")["last_error"] or ""))
    laptop.json("send", "ana", "bob@desk", "hello")
    sql(laptop.home, "UPDATE deliveries SET created_at = created_at - 1000")
    found = doctor(laptop.home)
    unreachable = found["peer_unreachable"]
    assert (unreachable.level, f"{desk.url}: Connection refused" in unreachable.message) == ("failure", True)
    assert "Start the relay on desk" in unreachable.remedy
    assert "1 message for desk" in found["mail_stuck"].message

    laptop.json("peers", "revoke", "desk")
    assert doctor(laptop.home)["peer_revoked"].message == "desk was revoked by laptop."
    desk.serve()
    revoked = wait_until(lambda: doctor(desk.home).get("revoked"))
    assert (revoked.level, revoked.message) == ("failure", "This node was revoked from its mesh by laptop.")


@pytest.mark.long
def test_a_service_that_hangs_is_outdated_disabled_stopped_or_broken_is_named_and_mended(node, managers, monkeypatch):
    installed = node.json("service", "install", "--host", "127.0.0.1", "--port", "0")
    os.kill(installed["pid"], signal.SIGSTOP)
    wait_until(lambda: psutil.Process(installed["pid"]).status() == psutil.STATUS_STOPPED)
    assert "is suspended" in doctor(node.home)["relay_hung"].message
    with monkeypatch.context() as blind:
        blind.setattr(psutil.Process, "status", lambda _: psutil.STATUS_SLEEPING)
        blind.setattr(restart_check, "ANSWER_SECONDS", 0.2)
        hung = doctor(node.home)["relay_hung"]
    assert "gave no answer" in hung.message
    follow(hung)
    assert not any(code.startswith(("relay", "service_s")) for code in doctor(node.home))

    os.utime(node.home / "relay.json", (1, 1))
    assert "older than the installed agent-comm" in doctor(node.home)["relay_outdated"].message
    next(managers.glob("*.enabled")).unlink()
    assert "service_disabled" in doctor(node.home)
    stand_in_manager.stop(next(managers.glob("*.pid")))
    assert {"relay_not_running", "service_stopped"} <= set(failures(node.home))
    unit = control.native().path(installed["name"])
    unit.write_text(unit.read_text().replace(sys.executable, "/old/python"))
    follow(doctor(node.home)["service_broken"])
    assert node.cli("doctor").code == 0
    assert node.json("service", "status")["services"][0]["command"] == installed["command"]
