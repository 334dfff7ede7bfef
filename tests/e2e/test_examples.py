"""Each program in examples/, as a process of its own."""

import contextlib
import hashlib
import json
import os
import signal
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from support import wait_until

EXAMPLES = Path(__file__).parents[2] / "examples"

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="it sends Ctrl+C as a signal")


@pytest.fixture
def ana(node, monkeypatch):
    monkeypatch.setenv("AGENT_COMM_HOME", str(node.home))
    return node.client("ana")


@contextlib.contextmanager
def running(node, example, agent, *arguments, **variables):
    """The example must end quietly on Ctrl+C."""
    command = [sys.executable, EXAMPLES / example, *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, env=os.environ | variables) as run:
        try:
            wait_until(
                lambda: run.poll() is not None or (node.agent(f"{agent}@laptop") or {}).get("status") == "active"
            )
            yield
        finally:
            run.send_signal(signal.SIGINT)
            output = run.communicate(timeout=30)[0].decode()
    assert run.returncode == 0 and "Traceback" not in output, output


@pytest.fixture
def model():
    """A server that answers each request with the next of its `answers`, or with an error if there is none."""

    class Scripted(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.requests.append((self.path, self.headers["Authorization"], request))
            text = server.answers.pop(0) if server.answers else None
            self.send_response(200 if text else 503)
            self.end_headers()
            self.wfile.write(json.dumps({"choices": [{"message": {"role": "assistant", "content": text}}]}).encode())

    with HTTPServer(("127.0.0.1", 0), Scripted) as server:
        server.requests, server.answers, server.url = [], [], f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield server
        server.shutdown()


def test_the_readme_and_this_file_name_every_example():
    names = [path.name for path in EXAMPLES.glob("*.py")]
    texts = [path.read_text(encoding="utf-8") for path in (EXAMPLES / "README.md", Path(__file__))]
    assert names and [name for name in names for text in texts if name not in text] == []


def test_the_echo_peer_sends_a_message_back(node, ana):
    with running(node, "echo_peer.py", "echo"):
        reply = ana.ask("echo", "Grüße 🌊")
        wait_until(lambda: ana.status(reply.reply_to)["status"] == "acked")
    assert reply.body == "Grüße 🌊"


@pytest.mark.long
def test_the_model_loop_remembers_each_senders_own_exchanges_and_gives_back_what_fails(node, ana, model):
    model.answers += ["A hold.", "60 s.", "Nothing."]
    with running(node, "model_loop.py", "assistant", model.url, "tiny", MODEL_API_KEY="dummy"):
        talk = ana.ask("assistant", "What is a lease?").conversation_id
        assert ana.ask("assistant", "How long?", conversation_id=talk).body == "60 s."
        node.client("eve").ask("assistant", "What did ana say?", conversation_id=talk)
        id = ana.send("assistant", "Still there?")
        error = wait_until(lambda: ana.status(id)["deliveries"][0]["last_error"])
    assert {(path, key, body["model"]) for path, key, body in model.requests} == {
        ("/v1/chat/completions", "Bearer dummy", "tiny")
    }
    _, second, third, *_ = ([tuple(turn.values()) for turn in body["messages"][1:]] for *_, body in model.requests)
    assert second == [("user", "What is a lease?"), ("assistant", "A hold."), ("user", "How long?")]
    assert third == [("user", "What did ana say?")]
    assert (ana.status(id)["status"], error) == ("queued", "No answer from the model (HTTPStatusError).")


@pytest.mark.long
def test_the_pool_gives_a_result_or_a_cause_for_each_task(ana):
    command = [sys.executable, EXAMPLES / "worker_pool.py", "360", "1001", "97", "1"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    failed, *lines = sorted(done.stdout.splitlines())
    assert [line.partition(" (by factorer-")[0] for line in lines] == [
        "1001 = 7 x 11 x 13",
        "360 = 2 x 2 x 2 x 3 x 3 x 5",
        "97 = 97",
    ]
    assert failed.startswith("1 failed: ") and "Give a number from 2" in failed
    assert done.returncode == 1 and "Traceback" not in done.stderr


def test_the_bridge_answers_with_checksums_or_says_what_is_missing(node, ana, tmp_path):
    (file := tmp_path / "a.txt").write_bytes(b"hello")
    with running(node, "python_bridge.py", "checksums"):
        (sums,) = ana.ask("pool:checksum", "These, please", attachments=[file]).attachments
        id = ana.send("checksums", "No files")
        wait_until(lambda: ana.status(id)["status"] == "failed")
    assert Path(sums.path).read_text() == f"{hashlib.sha256(b'hello').hexdigest()}  a.txt\n"
    assert ana.status(id)["deliveries"][0]["last_error"] == "Attach some files."
