"""A worker as a service, under the stand-ins for the service managers."""

import shutil
from pathlib import Path

import pytest

from agent_comm.cli import service_args
from agent_comm.node.home import Home
from agent_comm.service import control, worker_check
from support import wait_until
from support.marked_worker import working
from support.workers import Coder

pytestmark = pytest.mark.usefixtures("managers")

GIT = shutil.which("git")
FLAGS = ("--worktree", "--permissions", "edits", "--person", "ada", "--max-sessions", "3", "--max-turns", "9")
DURATIONS = ("--permission-timeout", "1h30m", "--idle-timeout", "0", "--timeout", "2h")


@pytest.mark.parametrize("manager", control.MANAGERS)
@pytest.mark.parametrize("cwd", ["my shop", "~/shop"])
def test_a_workers_options_survive_the_services_file(node, tmp_path, monkeypatch, manager, cwd):
    monkeypatch.chdir(tmp_path)
    given = ["coder", "--acp", "npx 'an agent' --acp", "--cwd", cwd, *FLAGS, *DURATIONS]
    text = node.json("service", "install", "bridge", *given, "--print", manager)["text"]
    job = control.MANAGERS[manager].parse(Home(node.home), text)
    stored, meant = (service_args.parse("bridge", list(words)).values for words in (job.words[1:], given))
    assert job.is_worker
    assert stored == meant | {"cwd": str(Path(cwd).expanduser().absolute())}
    assert (stored["permission_timeout"], stored["idle_timeout"], stored["max_sessions"]) == (5400, 0, 3)


def test_a_worker_that_runs_by_hand_is_named_before_anything_is_installed(node):
    with working(node.spool):
        ran = node.cli("service", "install", "bridge", "coder", "--acp", "claude", "--json")
    assert (ran.json["error"], node.json("service", "status")["services"]) == ("bridge_running", [])


def test_the_warning_names_the_keys_that_only_this_shell_has(monkeypatch):
    shell = {"ANTHROPIC_API_KEY": "hunter2", "CODEX_HOME": "/c", "GEMINI_API_KEY": "x", "OPENAI_API_KEY": "", "TZ": "Z"}
    monkeypatch.setattr(worker_check.os, "environ", shell)
    warning = worker_check.keys_warning(["GEMINI_API_KEY"])
    assert warning.startswith("The worker does not get this shell's ANTHROPIC_API_KEY, CODEX_HOME. ")
    assert "--env-file" in warning and "hunter2" not in warning
    assert worker_check.keys_warning(shell) is None


@pytest.mark.long
@pytest.mark.skipif(not GIT, reason="git is not installed")
def test_a_worker_that_cannot_start_is_not_left_installed(node, tmp_path, managers):
    (managers / "bin" / "git").symlink_to(GIT)
    coder = Coder(node, tmp_path)
    for words, cause in (
        (["bridge", "coder", "--acp", "claude"], "npm install"),
        (coder.arguments("--worktree"), "repository"),
    ):
        ran = node.cli("service", "install", *words, "--json")
        assert ran.json["error"] == "service_failed"
        assert cause in ran.json["message"].partition("Its log ends")[2]
        assert node.json("service", "status")["services"] == []


@pytest.mark.long
def test_a_worker_without_a_log_in_is_installed_with_a_warning_and_works_once_it_has_one(node, tmp_path, monkeypatch):
    coder = Coder(node, tmp_path)
    coder.switch("login")
    monkeypatch.setenv("ANTHROPIC_API_KEY", "hunter2")
    done = node.json("service", "install", *coder.arguments("--permissions", "deny", "--poll-interval", "0.1"))
    assert done["running"] and "its mail will wait" in done["warning"] and "ANTHROPIC_API_KEY" in done["warning"]

    ana = node.client("ana")
    id = ana.send("coder", "[[say Done]]")
    wait_until(lambda: "worker_unavailable" in node.cli("doctor", "--json").out)
    assert "log" in ana.status(id)["deliveries"][0]["step"].lower()
    coder.switch("login", False)
    assert [message.body for message in ana.poll(wait=60)] == ["Done"]
    assert not any("ANTHROPIC_API_KEY" in start["environment"] for start in coder.starts)

    node.json("service", "uninstall", "bridge", "coder")
    wait_until(lambda: not coder.alive)
