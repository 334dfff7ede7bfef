"""Files through /api/v1 on a real relay: with a client of the tests' own, with curl, and with the SDK."""

import base64
import contextlib
import hashlib
import json
import os
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import psutil
import pytest

from agent_comm import Client
from agent_comm.node.agents import secrets
from agent_comm.node.attachments.finding import Upload
from agent_comm.node.settings import MIB
from agent_comm.relay.routes import api_v1_schema
from support import refused
from support.api import Program, shared_relay, signed
from support.browser import mounted
from support.files import received, write_tree


@pytest.fixture(scope="module")
def relay(tmp_path_factory):
    with shared_relay(tmp_path_factory) as node:
        yield node


@pytest.fixture
def ana(relay):
    return Program(relay)


@pytest.fixture
def bob(relay):
    return Program(relay)


def upload(name, data):
    return {"name": name, "data": base64.b64encode(data).decode()}


def get(url, **headers):
    return httpx.get(url, headers=headers, trust_env=False, verify=False, timeout=60)


def sdk(program, url=None):
    return Client(program.name, relay_url=url or program.node.url, secret=program.secret)


def test_a_poll_a_reply_and_a_status_list_the_files_by_url_and_name_no_path(relay, ana, bob):
    question = bob.send(ana.name).json()["message_id"]
    sent = ana.send(bob.name, attachments=[upload("logs/a.txt", b"one")], routing={"reply_to": question}).json()
    answers = {"PollResult": bob.get("reply", question), "StatusResult": ana.get("status", sent["message_id"])}
    bob.post("/nack", {"message_id": sent["message_id"]})
    for schema, answer in (*answers.items(), ("PollResult", bob.get("poll", bob.name))):
        assert "attachments" in str(getattr(api_v1_schema, schema).model_validate_json(answer.text, strict=True))
        (file,) = (answer.json().get("status") or answer.json()["messages"][0])["attachments"]
        assert get(file.pop("url")).content == b"one"
        sha256 = hashlib.sha256(b"one").hexdigest()
        assert file == {"name": "logs/a.txt", "size": 3, "sha256": sha256, "media_type": "text/plain"}
        assert str(relay.home) not in answer.text
    assert "attachments" not in ana.poll()[0] | bob.get("status", question).json()["status"]


def test_curl_downloads_a_file_under_a_harmless_name_and_resumes(ana, bob, tmp_path):
    data = os.urandom(600_000)
    ana.send(bob.name, attachments=[upload("up/.é; x=%22.html", data)])
    url = bob.poll()[0]["attachments"][0]["url"]
    subprocess.run(["curl", "-fsSOJ", url], cwd=tmp_path, check=True)
    (saved,) = tmp_path.iterdir()
    assert (saved.name, saved.read_bytes()) == ("____x__22.html", data)
    os.truncate(saved, 1000)
    subprocess.run(["curl", "-fsS", "-C", "-", "-o", saved, url], check=True)
    assert saved.read_bytes() == data
    part = get(url, range="bytes=5-9")
    assert (part.status_code, part.content, part.headers["content-type"]) == (
        206,
        data[5:10],
        "application/octet-stream",
    )
    assert part.headers["content-disposition"].startswith("attachment; ")
    assert (part.headers["x-content-type-options"], part.headers["cache-control"]) == ("nosniff", "no-store")
    assert [get(url, range=asked).status_code for asked in ("bytes=600000-", "bytes=9-5")] == [416, 400]


def test_a_link_ends_with_its_holders_secret_and_a_lost_file_is_a_plain_error(relay, ana, bob):
    id = ana.send(bob.name, attachments=[upload("a", b"one")]).json()["message_id"]
    own, other = (who.get("status", id).json()["status"]["attachments"][0]["url"] for who in (bob, ana))
    assert Program(relay).get("status", id).status_code == 403
    secrets.revoke(relay.spool, bob.name)
    assert [get(url).status_code for url in (own, other, other[:-2])] == [401, 200, 401]
    os.unlink(relay.client(bob.name).poll()[0].attachments[0].path)
    lost = get(other)
    assert (lost.status_code, lost.json()["error"], str(relay.home) in lost.text) == (404, "file_damaged", False)


def test_a_url_is_the_one_by_which_the_caller_came(make_node):
    ana = Program(make_node("hall").serve("--advertise", "https://127.0.0.1:1/comm"))
    id = ana.send(ana.name, attachments=[upload("a", b"")]).json()["message_id"]

    def base(**headers):
        signature = signed(ana.name, ana.secret, f"STATUS:{id}".encode())
        answer = ana.request("GET", f"/api/v1/status/{id}", headers=signature | headers).json()
        return answer["status"]["attachments"][0]["url"].partition("/api/v1/")[0]

    assert base() == base(host="a b/c") == ana.node.url
    assert base(host="127.0.0.1:1") == "https://127.0.0.1:1/comm"
    assert base(**{"x-forwarded-host": "127.0.0.1:2", "x-forwarded-proto": "https"}) == "https://127.0.0.1:2"


def test_no_request_names_a_file_on_the_relays_device(relay, ana, bob, tmp_path):
    (path := tmp_path / "private").write_text("secret")
    wrong = [str(path), [str(path)], [{"path": str(path)}], [{"name": str(path), "url": path.as_uri()}], {}]
    wrong += [[{"name": "a", "data": data}] for data in (None, 1, "é", "a", "a*==")] + [[upload(" ", b"")]]
    for attachments in wrong:
        answer = ana.send(bob.name, attachments=attachments)
        assert (answer.status_code, answer.json()["error"]) == (400, "invalid_input"), attachments
    sent = ana.send(bob.name, attachments=[upload(name, b"mine") for name in ("/etc/x", "../x", ".git/config")]).json()
    (message,) = relay.client(bob.name).poll()
    assert received(message) == dict.fromkeys(("_/etc/x", ".._/x", "_.git/config"), b"mine")
    assert "safe on every system" in sent["warning"]


@pytest.mark.parametrize("data", ["+/+/+w==", "-_-_-w", "+/+/\r\n+w==\n"])
def test_base64_is_taken_in_every_common_form(ana, bob, data):
    ana.send(bob.name, attachments=[{"name": "a", "data": data}])
    assert get(bob.poll()[0]["attachments"][0]["url"]).content == b"\xfb\xff\xbf\xfb"


def test_a_repeat_is_one_copy_and_a_refused_send_leaves_no_files(make_node):
    node = make_node("hall")
    node.configure("[limits]\nrequest_bytes = 5000\nattachments = 2\n")
    ana = Program(node.serve())

    def send(*files, to=ana.name):
        return ana.send(to, id="once", attachments=[upload(f"f{n}", data) for n, data in enumerate(files)])

    assert [send(b"one").json()["duplicate"] for _ in range(2)] == [False, True]
    assert (send(b"other").status_code, send(b"", b"", b"").status_code) == (409, 413)
    large = send(bytes(4000))
    assert (large.status_code, "Files count too" in large.json()["detail"]) == (413, True)
    assert len(list((node.home / "files").iterdir())) == 1


def test_the_sdk_sends_paths_and_saves_files_through_a_proxy_with_a_path(relay, ana, bob, tmp_path, caplog):
    sent = {"a.txt": b"one", "deep/empty": b"", "run": os.urandom(300_000)}
    logs = write_tree(tmp_path / "logs", sent)
    (logs / "run").chmod(0o755)
    os.mkfifo(logs / "pipe")
    with mounted(relay, "/comm") as (url, _), sdk(ana, url) as sender, sdk(bob, url) as reader:
        id = sender.send(bob.name, "see", attachments=[logs])
        (message,) = reader.poll()
        assert all(file.url.startswith(f"{url}/api/v1/files/") and not file.path for file in message.attachments)
        assert [file["name"] for file in sender.status(id)["attachments"]] == [f.name for f in message.attachments]
        for client, which, to in ((reader, message, tmp_path / "got"), (sender, id, tmp_path / "own")):
            saved = client.save(which, to)
            assert {file.name: Path(file.path).read_bytes() for file in saved} == {
                f"logs/{n}": d for n, d in sent.items()
            }
            assert [os.access(to / "logs" / name, os.X_OK) for name in ("a.txt", "run")] == [False, True]
    assert "logs/pipe" in caplog.text


def test_the_sdk_refuses_too_much_before_it_sends_any_message(ana, bob, tmp_path):
    with sdk(ana) as sender:
        for size, code in ((6 * MIB, "too_large"), (500 * MIB, "too_large"), (2000 * MIB, "limit_exceeded")):
            with (tmp_path / "big").open("wb") as file:
                file.truncate(size)
            large = {"to": bob.name, "body": "", "attachments": [tmp_path / "big"]}
            with refused(code, "limits."):
                sender.send_many([{"to": bob.name, "body": "first"}, large])
    assert bob.poll() == []


@contextlib.contextmanager
def stand_in(answer):
    """A relay of another make. `answer` gives a request's status and body, and how long the body claims to be."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers["content-length"] or 0))
            status, body, *claimed = answer(self)
            body = body if isinstance(body, bytes) else json.dumps({"ok": True, **body}).encode()
            self.send_response_only(status)
            self.send_header("content-length", *(claimed or [len(body)]))
            self.end_headers()
            self.wfile.write(body)

        do_POST = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            with Client("ana", relay_url=f"http://127.0.0.1:{server.server_port}", secret="00" * 32) as client:
                yield client
        finally:
            server.shutdown()


def test_the_sdk_sends_nothing_to_a_relay_that_would_drop_the_files():
    paths = []
    older = stand_in(lambda request: paths.append(request.path) or (200, {"agent_id": "ana"}))
    with older as client, refused("unsupported", "would drop the files"):
        client.send("bob", "see", attachments=[__file__])
    assert paths == ["/api/v1/agents/register"]


DATA = bytes(range(100))


def serving(download, name="a"):
    file = {"name": name, "size": 100, "sha256": hashlib.sha256(DATA).hexdigest(), "media_type": "text/plain"}
    listed = [file | {"url": "http://127.0.0.1:1/api/v1/files/a.b"}]
    status = {"status": {"deliveries": [{"status": "queued"}], "attachments": listed}}
    return stand_in(lambda request: download(request) if "/files/" in request.path else (200, status))


@pytest.mark.parametrize("heeds_range", [True, False])
def test_a_download_that_breaks_off_is_resumed_and_only_at_the_relays_own_url(tmp_path, heeds_range):
    starts = []

    def download(request):
        starts.append(start := int((request.headers["range"] or "bytes=0-")[6:-1]))
        return (206, DATA[start : start + 40], 100 - start) if heeds_range else (200, DATA[: start + 40], 100)

    with serving(download) as client:
        client.save("id", tmp_path)
    assert ((tmp_path / "a").read_bytes(), starts) == (DATA, [0, 40, 80])


@pytest.mark.parametrize(
    ("name", "answer", "code"),
    [
        ("../a", (200, DATA), "bad_answer"),
        ("a", (200, DATA * 2), "bad_answer"),
        ("a", (200, DATA[:50]), "bad_answer"),
        ("a", (200, DATA[::-1]), "file_damaged"),
        ("a", (200, b"", 100), "unreachable"),
        ("a", (401, {"error": "unauthorized"}), "unauthorized"),
    ],
)
def test_a_wrong_download_saves_nothing(tmp_path, name, answer, code):
    with serving(lambda _: answer, name) as client, refused(code):
        client.save("id", tmp_path / "into")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.long
def test_a_large_download_takes_no_more_memory_than_a_small_one(make_node, tmp_path):
    node = make_node("hall").serve()
    bob = Program(node)
    with (tmp_path / "big").open("wb") as file:
        file.truncate(256 * MIB)
    node.client("ana").send(bob.name, "", attachments=[Upload("small", b"x"), tmp_path / "big"])
    small, big = (file["url"] for file in bob.poll()[0]["attachments"])
    get(small)
    relay = psutil.Process(node.relay.pid)
    before = relay.memory_info().rss
    with httpx.stream("GET", big, trust_env=False) as response:
        sizes = [relay.memory_info().rss for _ in response.iter_raw(MIB)]
    assert len(sizes) == 256 and max(sizes) - before < 32 * MIB
