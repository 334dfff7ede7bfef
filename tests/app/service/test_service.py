"""`service`, and the files in deploy/."""

import json
import os
import plistlib
import re
import shlex
import shutil
import socket
import subprocess
import sys
import tomllib
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest

from agent_comm.cli import service_args
from agent_comm.node import liveness
from agent_comm.node.home import Home
from agent_comm.service import control, jobs, windowless
from support import stand_in_manager, wait_until
from support.nodes import cli
from support.services import ODD, files_in, script

DEPLOY = Path(__file__).parents[3] / "deploy"
LOCAL = ("--host", "127.0.0.1", "--port", "0")
ANALYZE = shutil.which("systemd-analyze")
needs_systemd = pytest.mark.skipif(not ANALYZE, reason="systemd-analyze is not installed")

pytestmark = pytest.mark.usefixtures("managers")


def service(home, *words):
    ran = cli("--home", home, "service", *words, "--json")
    assert ran.code == 0, ran.err
    return ran.json


def printed(home, manager, *words):
    return service(home, "install", *words, "--print", manager)["text"]


def command(home, *words):
    return [sys.executable, "-P", "-m", "agent_comm", "--home", str(home), *words]


def verify(folder, text, **variables):
    (folder / "checked.service").write_text(text)
    words = [ANALYZE, "verify", "--recursive-errors=no", "--man=no", folder / "checked.service"]
    return subprocess.run(words, capture_output=True, text=True, env=variables)


@pytest.fixture
def odd_folder(tmp_path, monkeypatch):
    """The working folder, which is on the PATH too."""
    (folder := tmp_path / ODD).mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{folder}")
    return folder


@needs_systemd
@pytest.mark.parametrize("words", [("serve", *LOCAL), ("bridge", "zoë", "--exec", ";")])
def test_systemd_accepts_a_unit_and_reads_every_odd_character_as_meant(tmp_path, odd_folder, words):
    home = odd_folder / ODD
    unit = printed(home, "systemd", *words)
    quiet = verify(tmp_path, unit)
    assert (quiet.returncode, quiet.stderr) == (0, "")
    dump = verify(tmp_path, unit, SYSTEMD_LOG_LEVEL="debug").stdout
    # It shows the words in a shell's quotes, and before $$ has become $.
    (line,) = re.findall("Command Line: (.*)", dump)
    assert [word.replace("\\$\\$", "$") for word in shlex.split(line)] == command(home, *words)
    assert f"({home})\n" in dump
    if words[0] == "bridge":
        assert f"WorkingDirectory: {odd_folder}\n" in dump
        assert f"Environment: PATH={os.environ['PATH']}\n" in dump
    assert not home.exists()


@needs_systemd
def test_systemd_accepts_the_hubs_unit_and_would_refuse_a_misspelt_key(tmp_path):
    unit = (DEPLOY / "hub/agent-comm-hub.service").read_text().replace("/opt/agent-comm/bin/agent-comm", sys.executable)
    checked = verify(tmp_path, unit)
    assert (checked.returncode, checked.stderr) == (0, "")
    assert verify(tmp_path, unit.replace("RestartSec", "RestartSek")).returncode != 0


@needs_systemd
def test_a_python_whose_path_systemd_refuses_is_started_through_sh(tmp_path, odd_folder):
    script(odd_folder / "python", 'printf "%s\\n" "$@"')
    job = replace(jobs.new(Home(odd_folder), ["serve"]), python=str(odd_folder / "python"))
    unit = control.MANAGERS["systemd"].render(job)
    assert verify(tmp_path, unit).returncode == 0
    assert subprocess.check_output(stand_in_manager.read_unit(unit)[0], text=True).splitlines() == job.command[1:]
    assert control.MANAGERS["systemd"].parse(job.home, unit) == job


def test_the_hubs_files_give_serve_options_that_it_has_and_the_build_every_package():
    unit, image, compose, allowed = (
        (DEPLOY / "hub" / name).read_text()
        for name in ("agent-comm-hub.service", "Dockerfile", "compose.yaml", "Dockerfile.dockerignore")
    )
    for words in (
        stand_in_manager.read_unit(unit)[0][3:-1],
        json.loads(re.findall("^CMD (.*)", image, re.MULTILINE)[0]),
        re.findall("- (.*)", compose.partition("command:")[2].partition("ports:")[0]),
    ):
        passed = service_args.parse(words[0], words[1:])
        assert (passed.values["hub"], passed.rest) == (True, [])
    folders = tomllib.loads((DEPLOY.parent / "pyproject.toml").read_text())["tool"]["setuptools"]["package-dir"]
    assert {f"!{folder}" for folder in folders.values()} <= set(allowed.splitlines())


def test_plistlib_reads_the_plist(odd_folder):
    home, words = odd_folder / ODD, ("bridge", "zoë", "--exec", ODD)
    agent = plistlib.loads(printed(home, "launchd", *words).encode())
    assert agent["ProgramArguments"] == command(home, *words)
    assert (agent["WorkingDirectory"], agent["EnvironmentVariables"]["PATH"]) == (str(odd_folder), os.environ["PATH"])
    assert (agent["RunAtLoad"], agent["KeepAlive"]) == (True, {"SuccessfulExit": False})
    assert Path(agent["StandardErrorPath"]).parent == home


def test_a_windows_task_has_no_time_limit_no_battery_rule_and_nothing_to_expand(odd_folder):
    home, words = odd_folder / ODD, ("bridge", "zoë", "--exec", ODD)
    text = printed(home, "windows", *words)
    settings = ("ExecutionTimeLimit", "DisallowStartIfOnBatteries", "StopIfGoingOnBatteries")
    assert [ElementTree.fromstring(text).findtext(f".//{{*}}{key}") for key in settings] == ["PT0S", "false", "false"]
    arguments = stand_in_manager.read_task(text.encode("utf-16"))[0][5:]
    assert list(map(windowless.unpack, arguments)) == [str(odd_folder), "--home", str(home), *words]
    job = replace(jobs.new(Home(home), ["serve"]), python=r"C:\My Tools\python.exe")
    assert r'<Command>"C:\My Tools\pythonw.exe"<' in control.MANAGERS["windows"].render(job)


@pytest.mark.parametrize("manager", control.MANAGERS.values(), ids=control.MANAGERS)
def test_a_services_file_reads_back_as_what_was_written(odd_folder, manager):
    for words in (["serve", "--hub"], ["bridge", "zoë", "--exec", ODD, "--path-setup", ""]):
        job = jobs.new(Home(odd_folder / ODD), words)
        again = manager.parse(job.home, manager.render(job))
        assert (again.command, manager.render(again)) == (job.command, manager.render(job))


def test_the_units_own_command_line_says_when_it_is_ready_and_that_it_lives(tmp_path):
    home = tmp_path / ODD
    words, folder, variables = stand_in_manager.read_unit(printed(home, "systemd", *LOCAL))
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notices:
        notices.bind("")
        notices.settimeout(120)
        variables |= {"NOTIFY_SOCKET": "@" + notices.getsockname()[1:].decode(), "WATCHDOG_USEC": "200000"}
        with subprocess.Popen(words, cwd=folder, env=variables, stdout=subprocess.DEVNULL) as relay:
            try:
                wait_until(lambda: notices.recv(100) == b"READY=1")
                assert cli("--home", home, "invite").code == 0
                assert notices.recv(100) == b"WATCHDOG=1"
            finally:
                relay.terminate()
    assert relay.returncode == 0


def test_names_keep_homes_and_agents_apart_and_are_the_same_by_any_path(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "a" / "home")
    homes = [Home("~/.agent-comm"), Home(tmp_path / "a" / "home"), Home(tmp_path / "b" / "home")]
    names = [jobs.name(home, agent) for home in homes for agent in (None, "bot", "zoë", "zoé")]
    assert len(set(names)) == 12
    assert names[:2] == ["agent-comm", "agent-comm-bridge-bot"]
    assert all(re.fullmatch(r"[a-z0-9_.-]+", name) for name in names)
    assert jobs.name(Home(tmp_path / "link"), "BOT") == names[5]


def test_the_order_and_spelling_of_options_make_no_other_unit(tmp_path):
    first = printed(tmp_path, "systemd", "--hub", "--port=9", "--advertise", "a", "--advertise", "b")
    assert first == printed(tmp_path, "systemd", "serve", "--advertise=a", "--advertise=b", "--port", "9", "--hub")
    assert " serve --port 9 --advertise a --advertise b --hub\n" in first


@pytest.mark.parametrize(
    ("words", "code", "remedy"),
    [
        (["--prot", "9"], "usage", "--port"),
        (["--port", "many"], "usage", "serve --help"),
        (["relay"], "usage", "bridge AGENT"),
        (["bridge"], "usage", "AGENT"),
        (["--print", "upstart"], "invalid_input", "launchd"),
        ([*LOCAL, "--advertise", "ftp://x"], "invalid_input", "http://"),
        (["bridge", "a b", "--exec", "x"], "invalid_name", "letters"),
        (["bridge", "bot", "--exec", "x", "--once"], "invalid_input", "keeps running"),
        (["bridge", "bot", "--exec", "x\nExecStartPre=y"], "invalid_input", "control character"),
        (["bridge", "bot", "--exec", "x", "--env", "KEY=hunter2"], "invalid_input", "--env-file"),
        ([*LOCAL, "--advertise", "me:hunter2@127.0.0.1"], "invalid_input", "config.toml"),
        (["bridge", "bot", "--a2a", "http://me:hunter2@127.0.0.1"], "invalid_input", "--token-file"),
    ],
)
def test_bad_options_and_secrets_are_refused_before_anything_is_written(tmp_path, words, code, remedy):
    ran = cli("--home", tmp_path / "home", "service", "install", *words, "--json")
    assert (ran.json["error"], remedy in ran.err, "hunter2" in ran.err) == (code, True, False)
    assert files_in(tmp_path, Path.home()) == {}


def test_a_port_that_is_taken_is_named_before_anything_is_written(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        words = ("--host", "127.0.0.1", "--port", taken.getsockname()[1], "--json")
        assert cli("--home", tmp_path / "home", "service", "install", *words).json["error"] == "port_taken"
    assert files_in(tmp_path, Path.home()) == {}


def test_without_a_service_manager_it_gives_the_command_to_run(tmp_path, managers):
    (managers / "down").touch()
    ran = cli("--home", tmp_path, "service", "install", *LOCAL, "--json")
    assert ran.json["error"] == "no_service_manager"
    assert "Failed to connect to bus" in ran.err
    assert ran.err.endswith(f"agent-comm --home {tmp_path} serve --host 127.0.0.1 --port 0\n")
    assert (service(tmp_path, "status")["manager"], service(tmp_path, "uninstall")["changed"]) == (None, False)


@pytest.mark.long
@pytest.mark.parametrize("manager", control.MANAGERS)
def test_a_relay_and_a_bridge_are_installed_kept_changed_and_removed(odd_folder, monkeypatch, manager):
    monkeypatch.setattr(control, "NATIVE", manager)
    home = odd_folder / ODD
    first = service(home, "install", *LOCAL)
    assert (first["action"], first["pid"]) == ("installed", liveness.relay_note(Home(home)).pid)
    assert [service(home, "install", *words) for words in (LOCAL, ())] == [first | {"action": "unchanged"}] * 2

    (home / "config.toml").write_text("ttl_hours = 2\n")
    restarted = service(home, "install")
    assert (restarted["action"], restarted["command"]) == ("restarted", first["command"])
    assert first["pid"] != restarted["pid"] == liveness.relay_note(Home(home)).pid

    failed = cli("--home", home, "service", "install", "--no-listen", "--advertise", "desk")
    assert failed.code == 1
    assert "put back" in failed.err and "has no address to advertise" in failed.err
    wait_until(lambda: liveness.relay_note(Home(home)))

    script(odd_folder / "bot.sh", 'echo "$KEY"')
    (odd_folder / "bot.env").write_text("KEY=hunter2\n")
    bridge = service(home, "install", "bridge", "Zoë", "--exec", "./bot.sh", "--env-file", "bot.env")
    assert "Body: hunter2" in cli("--home", home, "send", "ana", "zoë", "hi", "--wait", "60").out
    assert service(home, "install", "bridge", "zoë")["action"] == "unchanged"
    listed = service(home, "status")["services"]
    assert [(s["command"], s["running"]) for s in listed] == [(first["command"], True), (bridge["command"], True)]
    assert service(odd_folder, "status")["services"] == []

    assert [service(home, "uninstall", *words)["changed"] for words in ((), (), ("bridge", "ZOË"))] == [1, 0, 1]
    assert (service(home, "status")["services"], liveness.relay_is_running(Home(home))) == ([], False)
    assert [a["status"] for a in cli("--home", home, "agents", "--json").json["agents"]][-1] == "offline"


@pytest.mark.long
def test_a_bridge_that_cannot_start_is_not_left_installed(tmp_path):
    ran = cli("--home", tmp_path, "service", "install", "bridge", "bot", "--exec", "no-such-program", "--json")
    assert (ran.json["error"], '"no-such-program" was not found' in ran.err) == ("service_failed", True)
    assert service(tmp_path, "status")["services"] == []
