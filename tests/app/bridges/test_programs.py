# ruff: noqa: F811
"""A bridge's programs, written in Python so that every system can run them."""

import asyncio
import json
import os
import shlex
import subprocess
import sys

import pytest

from agent_comm.bridges import command, subprocesses
from agent_comm.service import windowless
from support import wait_until, windows_only
from support.bridging import AWKWARD, ana, bodies, delivery  # noqa: F401
from support.files import contents, write_tree
from support.workers import Coder, is_gone

pytestmark = pytest.mark.platform

# It leaves a process whose parent has gone, and whose id it writes to the file `pid`.
ORPHANING = """
import pathlib, subprocess, sys, time
if len(sys.argv) == 1:
    subprocess.run([sys.executable, __file__, "parent"])
    pathlib.Path("started").rename("pid")
    time.sleep(120)
else:
    orphan = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(120)"])
    pathlib.Path("started").write_text(str(orphan.pid))
"""


def python(folder, source):
    (folder / "the bot.py").write_text(source, encoding="utf-8")
    return shlex.join([sys.executable, str(folder / "the bot.py")])


def orphan_in(folder):
    wait_until((folder / "pid").exists, 60)
    return int((folder / "pid").read_text())


def test_a_python_bot_reads_and_prints_any_text(node, ana, tmp_path):
    source = "import os, sys; print(sys.stdin.read().upper(), 'é', os.environ['AGENT_COMM_SUBJECT'])"
    ana.send("bot", "ćao 😀", subject=f"Ω {AWKWARD} & %PATH%")
    node.json("bridge", "bot", "--exec", python(tmp_path, source), "--once")
    assert bodies(ana) == [f"ĆAO 😀 é Ω {AWKWARD} & %PATH%"]


def test_a_python_bot_reads_the_messages_file_and_answers_with_files(node, ana, tmp_path):
    source = """
import json, os, shutil
shutil.copytree(os.environ["AGENT_COMM_FILES_DIR"], os.environ["AGENT_COMM_REPLY_DIR"], dirs_exist_ok=True)
print(json.dumps(json.load(open(os.environ["AGENT_COMM_MESSAGE_FILE"]))["body"]))
"""
    ana.send("bot", "ćao 😀", attachments=[write_tree(tmp_path / "logs", {"a/é.txt": "one"})])
    node.json("bridge", "bot", "--exec", python(tmp_path, source), "--once")
    (reply,) = ana.poll()
    assert (json.loads(reply.body), contents(reply.attachments)) == ("ćao 😀", {"logs/a/é.txt": "one"})


@pytest.mark.anyio
async def test_a_cancelled_program_leaves_no_orphan(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    running = asyncio.create_task(subprocesses.run(command.split(python(tmp_path, ORPHANING)), b"", os.environ, 100))
    orphan = await asyncio.to_thread(orphan_in, tmp_path)
    running.cancel()
    await asyncio.wait([running])
    wait_until(lambda: is_gone(orphan))


@pytest.mark.long
@pytest.mark.skipif(sys.platform == "darwin", reason="there, a child that is orphaned at once is not found")
def test_a_killed_worker_leaves_no_orphan(node, ana, tmp_path):
    coder = Coder(node, tmp_path)
    coder.command = python(tmp_path, ORPHANING)
    ana.send("coder", "Begin")
    with coder.process() as bridge:
        orphan = orphan_in(tmp_path / "work")
        bridge.kill()
    wait_until(lambda: is_gone(orphan))


@pytest.mark.long
def test_a_worker_answers_in_a_conversation_and_ends_its_agent(node, ana, tmp_path):
    coder = Coder(node, tmp_path)
    id = ana.send("coder", "[[say Ćao 😀]]")
    assert node.json(*coder.arguments("--once"))["replied"] == 1
    assert (bodies(ana), delivery(ana, id)["status"], coder.alive) == (["Ćao 😀"], "acked", [])


@windows_only
def test_a_batch_file_is_found_on_the_path_as_npm_installs_one(node, ana, tmp_path):
    (tmp_path / "greet.cmd").write_text("@echo hello %AGENT_COMM_FROM%\n")
    ana.send("bot", "hi")
    node.json("bridge", "bot", "--exec", "greet", "--env", f"PATH={tmp_path}", "--once")
    assert bodies(ana) == ["hello ana"]


@windows_only
def test_a_bridge_answers_as_a_task_starts_it_without_a_console(node, ana, tmp_path):
    ana.send("bot", "é")
    log, bot = tmp_path / "bot.log", python(tmp_path, "print(input() * 2)")
    words = [str(log), str(tmp_path), "--home", str(node.home), "bridge", "bot", "--exec", bot, "--once"]
    pythonw = sys.executable.replace("python.exe", "pythonw.exe")
    done = subprocess.run([pythonw, "-P", "-m", windowless.__name__, *map(windowless.pack, words)], timeout=120)
    assert (done.returncode, bodies(ana)) == (0, ["éé"]), log.read_text()
