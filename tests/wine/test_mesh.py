"""A node on Windows and one on Linux. This runs on Linux, and reaches the other only through its command line."""

import json
import os
import random
import subprocess

import pytest

from support import wait_until
from support.files import received, write_tree

PYTHON = os.environ.get("WINDOWS_PYTHON")

pytestmark = pytest.mark.skipif(not PYTHON, reason="needs Windows' Python under wine: run `make test-windows`")


class WindowsNode:
    def __init__(self, folder):
        self._folder = folder
        self._command = ["wine", PYTHON, "-m", "agent_comm", "--home", "pc"]

    def json(self, *arguments):
        command = [*self._command, *arguments, "--json"]
        done = subprocess.run(command, cwd=self._folder, input=b"", capture_output=True, timeout=120)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def serve(self):
        command, pipe = [*self._command, "serve", "--host", "127.0.0.1", "--port", "0", "--json"], subprocess.PIPE
        return subprocess.Popen(command, cwd=self._folder, stdin=pipe, stdout=pipe, stderr=pipe)


@pytest.fixture
def pc(tmp_path):
    node = WindowsNode(tmp_path)
    node.json("init", "--name", "pc")
    with node.serve() as relay:
        try:
            assert b'"port"' in relay.stdout.readline(), relay.stderr.read()
            yield node
        finally:
            relay.kill()
        assert b"Traceback" not in relay.stderr.read()


@pytest.mark.timeout(400)
def test_linux_joins_windows_and_mail_files_and_receipts_cross_both_ways(pc, node, tmp_path):
    pc.json("register", "bob")
    node.json("join", pc.json("invite")["token"])
    ana, data = node.serve().client("ana"), random.Random(1).randbytes(3 << 20)
    wait_until(lambda: node.agent("bob@pc"), 120)

    # Windows can write neither of the last two names.
    folder = write_tree(tmp_path / "logs", {"é/dump.bin": data, "aux.txt": "a\r\nb\n", "what?": "\x1a"})
    id = ana.send("bob@pc", "Ćao 😀\r\nbob", attachments=[folder])
    (message,) = pc.json("poll", "bob", "--wait", "60")["messages"]
    assert (message["id"], message["from"], message["body"]) == (id, "ana@laptop", "Ćao 😀\r\nbob")
    pc.json("save", id, "bob", "--to", "saved")
    pc.json("ack", id, "bob")
    wait_until(lambda: ana.status(id)["status"] == "acked", 120)

    pc.json("send", "bob", "ana@laptop", "Voilà", "--attach", r"saved\logs", "--reply-to", id)
    (reply,) = wait_until(ana.poll, 120)
    assert (reply.body, reply.reply_to) == ("Voilà", id)
    assert received(reply) == {"logs/é/dump.bin": data, "logs/_aux.txt": b"a\r\nb\n", "logs/what_": b"\x1a"}
