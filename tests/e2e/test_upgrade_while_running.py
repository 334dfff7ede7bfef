"""A later version is installed under this one's running programs."""

import contextlib
import json
import shlex
import subprocess
import sys
from functools import partial

import pytest

from agent_comm.node.spool import migrations
from support import acp_agent, wait_until
from support.installations import Environment, InstalledNode, stored_format

pytestmark = [pytest.mark.long, pytest.mark.skipif(sys.platform == "win32", reason="no process is replaced there")]


@pytest.fixture
def desk(make_node, tmp_path):
    return make_node("desk", partial(InstalledNode, Environment(tmp_path / "venv").lay_out()))


def format_of(node):
    return stored_format(node.home / "coordination.db")


def start_worker(node, state):
    state.mkdir()
    worker = node.start("bridge", "coder", "--acp", shlex.join(acp_agent.command(state)), "--cwd", str(state))
    assert "Answering" in worker.stdout.readline()
    return worker


def bodies(client, count):
    return [message.body for _ in range(count) for message in client.poll(limit=1, wait=60)]


def test_a_workers_turn_is_finished_before_anything_restarts_and_migrates(desk, make_node, tmp_path):
    laptop = make_node("laptop").serve()
    desk.join(laptop).serve()
    ana, worker = laptop.client("ana"), start_worker(desk, state := tmp_path / "agent")
    first = ana.send("coder@desk", "[[touch began]] [[wait go]] [[say first]]")
    wait_until((state / "began").exists, 90)

    desk.environment.lay_out_next(new_format=True)
    wait_until(lambda: "waits for a bridge" in (log := desk.log.read_text()) and "finished first" in log, 90)
    second = ana.send("coder@desk", "[[say second]]")
    wait_until(lambda: ana.status(second)["status"] == "queued")
    assert (format_of(desk), len(acp_agent.prompts(state))) == (migrations.VERSION, 1)
    (state / "go").touch()

    assert bodies(ana, 2) == ["first", "second"]
    assert (ana.status(first)["status"], len(acp_agent.prompts(state))) == ("acked", 2)
    assert json.loads(desk.relay.stdout.readline())["port"] == desk.port
    wait_until(lambda: laptop.peer("desk")["release"] == "99.0.0")
    assert (format_of(desk), worker.poll()) == (migrations.VERSION + 1, None)
    assert [each for each in desk.cli("doctor", "--json").json["findings"] if "outdated" in each["code"]] == []
    desk.stop()


def test_a_bridge_that_read_its_variables_from_a_pipe_does_not_restart_without_them(desk):
    bridge = desk.start("bridge", "bot", "--exec", "cat", "--env-file", "/dev/stdin")
    bridge.stdin.write("KEY=secret\n")
    bridge.stdin.close()
    assert "Answering" in bridge.stdout.readline()
    desk.environment.lay_out_next(new_format=True)
    desk.json("upgrade")
    assert (bridge.wait(60), bridge.stdout.read()) == (1, "")


def test_after_a_migration_under_them_programs_restart_and_a_server_says_what_to_do(desk, tmp_path):
    desk.serve()
    worker, echo = start_worker(desk, state := tmp_path / "agent"), desk.start("echo-peer")
    tools = desk.start_mcp("--agent", "ana", "--client", "claude-code")
    desk.json("register", "bob")
    hook = desk.start("hook", "idle", "--client", "claude-code", "--agent", "bob")
    hook.stdin.close()
    assert "Answering" in echo.stdout.readline()
    assert tools("comm_send", to_agent="coder", body="[[touch began]] [[wait go]] [[say done]]")["success"]
    wait_until((state / "began").exists, 90)

    desk.environment.lay_out_next(new_format=True)
    assert desk.json("upgrade")["format"] == migrations.VERSION + 1
    refusal = tools("comm_send", to_agent="bob", body="not stored")
    assert refusal["error"] == "spool_newer"
    assert "was upgraded" in refusal["message"] and "Ask your user to type /mcp" in refusal["message"]

    assert json.loads(desk.relay.stdout.readline())["port"] == desk.port
    assert "Answering" in worker.stdout.readline() and "Answering" in echo.stdout.readline()
    (state / "go").touch()
    assert desk.json("poll", "ana", "--wait", "60")["messages"][0]["body"].endswith("done")
    assert len(acp_agent.calls(state, "session/new")) == 1
    desk.json("send", "bob", "echo", "wake up")
    assert hook.wait(60) == 2
    assert [message["body"] for message in desk.json("poll", "bob")["messages"]] == ["wake up"]


def test_programs_carry_on_with_their_own_modules_while_the_installed_ones_are_broken(desk, tmp_path):
    desk.serve()
    tools = desk.start_mcp("--agent", "ana", "--toolsets", "comm,team")
    desk.environment.lay_out_next(new_format=False, every_module="raise SystemExit('of another version')\n")
    wait_until(lambda: "has changed" in desk.log.read_text())
    assert tools("comm_send", to_agent="ana", body="still works")["success"]
    assert [message["body"] for message in tools("comm_poll")["messages"]] == ["still works"]
    assert (desk.relay.poll(), "Restarting" in desk.log.read_text()) == (None, False)

    desk.environment.lay_out_next(new_format=False)
    assert json.loads(desk.relay.stdout.readline())["port"] == desk.port
    assert tools("comm_send", to_agent="ana", body="and afterwards")["success"]


def test_a_pinned_process_imports_its_own_version_of_a_module_that_was_replaced_or_removed(desk):
    script = """
from agent_comm.upgrade import installation
installation.pin()
print(flush=True)
input()
from agent_comm.node.backup import archive
from agent_comm.node.team import brief
print(archive.SPOOL, callable(brief.text))
"""
    command, pipe = [desk.environment.python, "-c", script], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as process, contextlib.closing(process.stdin):
        process.stdout.readline()
        (desk.environment.package / "node" / "backup" / "archive.py").write_text("SPOOL = 'of another version'\n")
        (desk.environment.package / "node" / "team").rename(desk.environment.package / "node" / "renamed")
        assert process.communicate("\n")[0] == "coordination.db True\n"


def test_a_version_that_lacks_a_library_of_the_relay_is_not_restarted_on(tmp_path):
    environment = Environment(tmp_path / "venv").lay_out()
    with (environment.package / "transports" / "http" / "client.py").open("a") as module:
        module.write("import a_library_that_git_pull_does_not_install\n")
    script = "from agent_comm.upgrade import installation; print(installation._starts())"
    assert subprocess.check_output([environment.python, "-c", script], text=True) == "False\n"
