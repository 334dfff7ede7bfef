# ruff: noqa: F811
"""Files into a command and out of it, and through the echo."""

import os
import shlex
import subprocess
import sys
import time
from pathlib import Path

import pytest

from agent_comm.bridges.runner import Runner
from agent_comm.bridges.target import Echo
from agent_comm.node.agents import registry
from agent_comm.node.attachments.finding import Upload
from agent_comm.node.attachments.staging import Staging
from agent_comm.node.mail import inbox, send
from agent_comm.node.mail.messages import Draft
from agent_comm.node.settings import DAY
from support import first_release
from support.bridging import ana, delivery  # noqa: F401
from support.files import received, write_tree

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the bots are sh scripts")


def once(node, script):
    """The script runs in the reply's folder, and notes each run."""
    line = f'echo run >>runs; cd "$AGENT_COMM_REPLY_DIR"; {script}'
    ran = node.cli("bridge", "bot", "--exec", shlex.join(["sh", "-c", line]), "--once")
    assert ran.code == 0, ran.err
    return ran.err


def left(node):
    return list((node.home / "replies").iterdir())


def test_a_command_reads_the_files_and_what_it_leaves_goes_back(node, ana, tmp_path):
    logs = write_tree(tmp_path / "logs", {"a b.txt": b"one", "deep/$(touch x)": b"two"})
    id = ana.send("bot", "shout", attachments=[logs])
    script = """ls -A; mkdir out; printf '%s\\n' "$AGENT_COMM_FILES" | while read -r name; do
        echo "$name"; tr a-z A-Z <"$AGENT_COMM_FILES_DIR/$name" >>out/all; done; : >run.sh; chmod +x run.sh"""
    once(node, script)
    (reply,) = ana.poll()
    assert (reply.body, reply.reply_to) == ("logs/a b.txt\nlogs/deep/$(touch x)", id)
    assert received(reply) == {"run.sh": b"", "out/all": b"ONETWO"}
    assert ([file.executable for file in reply.attachments], left(node)) == ([True, False], [])


def test_a_reply_may_be_files_alone_and_empty_folders_are_no_reply(node, ana):
    for body in ("file", "folder"):
        id = ana.send("bot", body)
    once(node, 'printf %s "$AGENT_COMM_FILES$AGENT_COMM_FILES_DIR"; mkdir d; [ "$(cat)" = folder ] || echo 1 >d/f')
    assert [(reply.body, received(reply)) for reply in ana.poll()] == [("", {"d/f": b"1\n"})]
    assert delivery(ana, id)["status"] == "acked"


def test_no_link_leads_out_of_the_replys_folder(node, ana, tmp_path):
    private = write_tree(tmp_path / "private", {"key": b"secret"})
    ana.send("bot", "links")
    log = once(node, f"echo 1 >own; ln -s own inner; ln -s {private} folder; ln -s {private}/key key; mkfifo pipe")
    assert received(ana.poll()[0]) == {"inner": b"1\n", "own": b"1\n"} and "Left out" in log
    ana.send("bot", "the folder itself")
    once(node, f'cd ..; rmdir "$AGENT_COMM_REPLY_DIR"; ln -s {private} "$AGENT_COMM_REPLY_DIR"; echo swapped')
    assert [(reply.body, reply.attachments) for reply in ana.poll()] == [("swapped", [])]
    assert (left(node), (private / "key").read_bytes()) == ([], b"secret")


def test_a_repository_around_the_home_takes_nothing_from_a_reply(node, ana, tmp_path):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    (tmp_path / ".gitignore").write_text("*.log\n")
    ana.send("bot", "build")
    once(node, "echo 1 >build.log")
    assert list(received(ana.poll()[0])) == ["build.log"]


def test_a_failed_attempt_sends_no_files_and_leaves_none_for_the_next(node, ana):
    ana.send("bot", "try")
    for _ in range(2):
        once(node, 'echo 1 >"attempt$AGENT_COMM_ATTEMPT"; [ "$AGENT_COMM_ATTEMPT" = 2 ]')
    assert ([list(received(reply)) for reply in ana.poll()], left(node)) == ([["attempt2"]], [])


def test_files_over_the_limit_are_kept_and_the_text_goes_once_and_says_so(node, ana):
    node.configure("[limits]\nattachment_bytes = 5\n")
    id = ana.send("bot", "build")
    log = once(node, "echo too long >result; echo built") + once(node, "")
    (reply,), (kept,) = ana.poll(), left(node)
    assert reply.body.startswith("built\n\n[This reply's files were not sent") and "attachment_bytes" in reply.body
    assert (reply.attachments, delivery(ana, id)["status"], Path("runs").read_text()) == ([], "acked", "run\n")
    assert (kept / "result").read_text() == "too long\n"
    assert str(kept) in log and str(node.home) not in reply.body
    os.utime(kept, (0, time.time() - 31 * DAY))
    ana.send("bot", "later")
    once(node, "")
    assert left(node) == []


@pytest.mark.anyio
async def test_a_sender_on_an_older_node_gets_the_text_and_the_reason(network):
    class Draws(Echo):
        async def answer(self, message, folder):
            (folder / "plot.png").write_bytes(b"plot")

    desk, old = network.mesh("desk", "old")
    registry.register(desk.spool, "bot")
    send.send(old.spool, "ana", Draft("bot@desk", "draw"))
    network.settle()
    first_release.downgrade(old, desk, agents=["ana"])
    runner = Runner(desk.spool, "bot", Draws())
    await runner.once()
    with desk.spool.read() as db:
        ((body, files),) = db.rows("SELECT body, attachments FROM messages WHERE sender = 'bot'")
    assert ("old runs a release that takes no files" in body, files, runner.counts.replied) == (True, None, 1)
    assert [path.read_bytes() for path in desk.spool.home.path.glob("replies/unsent-*/plot.png")] == [b"plot"]


@pytest.mark.anyio
async def test_the_lease_is_renewed_while_a_replys_files_are_copied(spool, clock, monkeypatch):
    object.__setattr__(spool.settings, "lease_seconds", 0.001)
    registry.register(spool, "bot")
    send.send(spool, "ana", Draft("bot", "", attachments=[Upload(name, b"x") for name in "abcd"]))
    add, taken = Staging.add, []

    def on_a_slow_disk(*arguments, **options):
        clock.advance(0.0006)
        time.sleep(0.001)
        taken.extend(inbox.poll(spool, "bot"))
        return add(*arguments, **options)

    monkeypatch.setattr(Staging, "add", on_a_slow_disk)
    await Runner(spool, "bot", Echo()).once()
    assert (taken, len(inbox.poll(spool, "ana")[0].attachments)) == ([], 4)


def test_the_echo_sends_the_files_back_under_their_names(node, ana, tmp_path):
    sent = {"a.txt": b"one", "deep/empty": b""}
    ana.send("bot", "", attachments=[write_tree(tmp_path / "logs", sent)])
    node.json("echo-peer", "--callsign", "bot", "--once")
    assert received(ana.poll()[0]) == {f"logs/{name}": data for name, data in sent.items()}
