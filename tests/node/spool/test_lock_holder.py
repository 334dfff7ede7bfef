"""A process that keeps the write lock is named, and only by what is safe to show."""

import contextlib
import signal
import subprocess
import sys
import threading
import time

import pytest

from agent_comm.doctor import storage
from agent_comm.node.spool import lock_holder
from agent_comm.node.spool.database import stall_timeout
from support import refused, wait_until
from support.writers import FOREIGN, OURS, holding, suspend, suspended_in_its_turn

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells who holds a lock"),
    pytest.mark.usefixtures("managers"),
]


@pytest.fixture(autouse=True)
def short_wait(node):
    node.configure("lock_seconds = 0.1")


def send_error(node):
    ran = node.cli("send", "ana", "ana", "hello", "--json")
    assert ran.json["error"] == "spool_busy"
    return ran.json["message"]


def findings(node):
    return {finding["code"]: finding for finding in node.cli("doctor", "--json").json["findings"]}


@pytest.mark.parametrize("code", [OURS, FOREIGN], ids=["ours", "foreign"])
def test_a_suspended_writer_is_named_with_its_remedy_and_without_its_arguments(node, code):
    with holding(node, code, "--token", "hunter2") as writer:
        found = findings(node)["spool_busy"]
        for text in (send_error(node), f"{found['message']} {found['remedy']}"):
            assert f"Process {writer.pid} (python" in text and " writer.py)" in text and "and is suspended" in text
            assert text.endswith(f"kill -CONT {writer.pid}") and "hunter2" not in text
    assert "spool_busy" not in findings(node)
    node.json("send", "ana", "ana", "hello")


def test_a_writer_that_is_not_suspended_is_not_said_to_be(node, monkeypatch):
    monkeypatch.setattr(storage, "LOCK_SECONDS", 0.2)
    with holding(node, FOREIGN, suspended=False) as writer:
        for text in (send_error(node), findings(node)["spool_busy"]["message"]):
            assert f"Process {writer.pid} " in text and "is not suspended" in text and "-CONT" not in text


def test_a_command_is_named_by_its_subcommand_alone(node):
    node.configure("lock_seconds = 60")
    command = [*node.command, "send", "ana", "ana", "hunter2"]
    with suspended_in_its_turn(node, lambda: subprocess.Popen(command, stdout=subprocess.DEVNULL)) as sender:
        node.configure("lock_seconds = 0.1")
        assert f"Process {sender.pid} (agent-comm send) holds" in send_error(node)
    assert sender.wait(30) == 0


@pytest.mark.long
def test_a_relay_that_is_suspended_with_the_lock_is_named(node):
    node.configure("lock_seconds = 60")
    node.serve().json("register", "ana")
    # The relay must not expire the message before it can be caught at that.
    with node.spool.write():
        suspend(node.relay)
    node.client("ana").send("ana", "falls due", ttl_hours=0.1 / 3600)
    with suspended_in_its_turn(node, lambda: node.relay.send_signal(signal.SIGCONT) or node.relay):
        found = findings(node)
        assert f"Process {node.relay.pid} (agent-comm serve) holds" in found["spool_busy"]["message"]
        assert found["relay_hung"]["remedy"] == found["spool_busy"]["remedy"]


def test_a_scripts_name_cannot_drive_a_terminal(node):
    with holding(node, script="\x1b[2J\nrun $(this).py"):
        assert " ??2J?run???this?.py)" in send_error(node)


def test_doctor_does_not_wait_for_a_holder_that_keeps_readers_out(node):
    node.configure("lock_seconds = 3600")
    code = FOREIGN.replace("connection.execute(", 'connection.execute("PRAGMA locking_mode = EXCLUSIVE").execute(')
    with holding(node, code) as writer:
        found = findings(node)
    assert f"Process {writer.pid} " in found["spool_busy"]["message"] and "not_checked" in found


def test_without_a_lock_table_a_suspended_user_of_the_spool_is_named_as_a_suspect(node, monkeypatch):
    monkeypatch.setattr(lock_holder, "LOCK_TABLE", node.home / "absent")
    with holding(node) as writer:
        for text in (send_error(node), findings(node)["spool_busy"]["message"]):
            assert f"Process {writer.pid} " in text and "may hold" in text
    with holding(
        node, OURS.replace("with open_spool(Home(sys.argv[1])).write()", "if s := open_spool(Home(sys.argv[1]))")
    ):
        assert "spool_busy" not in findings(node)


def test_a_stall_timeout_ends_the_wait_only_if_nothing_is_written(node):
    node.configure("lock_seconds = 3600")
    with holding(node), refused("spool_busy", "0.05 s"), stall_timeout(0.05), node.spool.write():
        pass
    began = threading.Event()

    def write_for_long():
        with node.spool.write():
            began.set()
            end = time.monotonic() + 1.2
            wait_until(lambda: (node.home / "coordination.db-wal").touch() or time.monotonic() > end)

    with contextlib.ExitStack() as stack:
        (writer := threading.Thread(target=write_for_long)).start()
        stack.callback(writer.join)
        assert began.wait(30)
        with stall_timeout(0.5), node.spool.write():
            pass
