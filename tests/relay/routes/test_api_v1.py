"""/api/v1 on a real relay, through a client of the tests' own."""

import asyncio
import contextlib
import http.client
import json
import re
import shutil
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from pathlib import Path

import pytest

from agent_comm import Client
from agent_comm.node.agents import secrets
from agent_comm.node.spool import doorbell
from agent_comm.relay.context import Options, Relay
from agent_comm.relay.routes import api_v1
from agent_comm.relay.routes import api_v1_schema as schema
from agent_comm.transports.mailbox.sqlite import SqliteMailbox
from support import refused, wait_until
from support.api import Program, shared_relay, signed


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


def is_waiting(program):
    return any(program.node.spool.bells.glob(f"{doorbell.inbox(program.name)}.*"))


def test_health_needs_no_signature(ana):
    assert ana.request("GET", "/api/v1/health").json() == {"ok": True}
    assert ana.request("HEAD", "/api/v1/health").status_code == 200


def test_a_full_document_comes_back_as_it_was_sent_and_a_repeat_is_one_copy(ana, bob):
    document = {
        "id": "msg_20260130_143022_9f2c41",
        "version": "2.0",
        "from": ana.name,
        "to": bob.name,
        "subject": "Review",
        "body": "Grüße 🌊",
        "timestamp": "2026-01-30T14:30:22.123456Z",
        "priority": "high",
        "routing": {"conversation_id": "conv_001", "reply_to": None, "ttl_hours": 2},
        "payload": {"type": "task_assignment", "data": {"a": [1]}},
        "metadata": {"spine_trace_id": "t1", "source_project": None, "extra": {"k": 1}},
    }
    first, again = (ana.post("/send", document).json() for _ in range(2))
    assert (first["ok"], first["message_id"], first["duplicate"]) == (True, document["id"], False)
    assert again["duplicate"] is True
    assert bob.poll() == [document | {"attempt": 1}]
    assert bob.post("/ack", {"message_id": document["id"], "agent_id": ana.name}).json() == {"ok": True}
    status = ana.get("status", document["id"]).json()["status"]
    assert (status["message_id"], [d["status"] for d in status["deliveries"]]) == (document["id"], ["acked"])


def test_every_message_has_a_conversation_and_a_ttl_in_whole_hours(ana, bob):
    id = ana.send(bob.name, None, routing={"conversation_id": None, "ttl_hours": 0.5}).json()["message_id"]
    assert bob.poll()[0]["routing"] == {"conversation_id": id, "reply_to": None, "ttl_hours": 1}


def test_a_mistyped_recipient_is_refused_except_on_the_api(relay, ana):
    assert relay.cli("send", ana.name, "nobody-yet", "x", "--json").json["error"] == "unknown_agent"
    assert ana.send("Nobody-Yet", "kept").status_code == 200
    assert [m["body"] for m in relay.json("poll", "nobody-yet")["messages"]] == ["kept"]


def test_the_api_and_the_command_line_share_one_spool(relay, ana, bob):
    ana.send(bob.name, "over http")
    relay.json("send", bob.name, ana.name, "from the shell")
    assert [m["body"] for m in relay.json("poll", bob.name)["messages"]] == ["over http"]
    assert [m["body"] for m in ana.poll()] == ["from the shell"]
    assert not (relay.home / "relay.db").exists()


def test_a_second_ack_succeeds_and_acked_is_final(ana, bob):
    held = {"message_id": ana.send(bob.name).json()["message_id"]}
    assert bob.post("/ack", held).json()["ok"] is False
    bob.poll()
    assert ana.post("/ack", held).json()["ok"] is False
    assert [bob.post(path, held).json()["ok"] for path in ("/ack", "/ack", "/nack")] == [True] * 3
    assert bob.poll() == []
    assert bob.post("/nack", {"message_id": "unknown"}).json()["ok"] is False


def test_register_describes_the_caller_alone(relay, ana, bob):
    answer = ana.post("/agents/register", {"agent_id": bob.name, "capabilities": ["tides"], "device": "pi"}).json()
    assert (answer["ok"], answer["agent_id"]) == (True, ana.name)
    agent = relay.agent(answer["address"])
    assert (agent["capabilities"], agent["device"], agent["transport"]) == (["tides"], "pi", "http")
    assert relay.agent(f"{bob.name}@hall")["capabilities"] == []


def test_names_and_nonces_may_be_in_any_script(relay):
    program = Program(relay, "Åsa-潮")
    assert program.post("/send", {"to": "åsa-潮", "body": "x"}, nonce="a b:ü").status_code == 200
    assert program.poll()[0]["from"] == "Åsa-潮"


@pytest.mark.parametrize(
    "body",
    [
        *(b"", b"{", b"[]", b"\xff\xfe\xfd", b"{}", b"[" * 100_000, b'{"to": "x", "body": "\\ud800"}'),
        *({"to": 5}, {"to": "a b"}, {"to": "x@nowhere"}, {"to": "x", "body": [5]}, {"to": "x", "priority": "soon"}),
        *({"to": "x", "routing": [1]}, {"to": "x", "timestamp": "today"}, {"to": "x", "routing": {"ttl_hours": -1}}),
    ],
    ids=lambda body: repr(body)[:40],
)
def test_a_bad_body_is_400_or_413_with_the_cause(ana, body):
    answer = ana.post("/send", body)
    assert answer.status_code == (413 if body == b"[" * 100_000 else 400)
    assert isinstance(answer.json()["detail"], str)


def test_a_bad_parameter_is_400(ana):
    assert ana.post("/ack", {}).status_code == 400
    for query in ({"limit": "-1"}, {"lease_seconds": "nan"}, {"wait_seconds": "soon"}):
        answer = ana.get("poll", ana.name, **query)
        assert (answer.status_code, answer.json()["error"]) == (400, "invalid_input")
        assert ana.request("GET", f"/api/v1/poll/{ana.name}", params=query).status_code == 401


@pytest.mark.parametrize("filler", [None, "", 0, False, "null", "None", "undefined"])
def test_every_optional_field_that_holds_a_filler_counts_as_left_out(ana, bob, filler):
    def filled(model, *kept):
        return {field.alias or name: filler for name, field in model.model_fields.items() if name not in kept}

    document = filled(schema.SendRequest, "sender", "subject", "routing", "payload", "metadata")
    document |= {"routing": filled(schema.Routing), "payload": filled(schema.Payload), "to": bob.name, "body": "null"}
    sent = ana.post("/send", document).json()
    assert (sent["status"], sent.get("warning")) == ("queued", None), sent
    query = dict.fromkeys(("limit", "lease_seconds", "wait_seconds"), filler or 0)
    (message,) = bob.poll(**query)
    assert (message["body"], message["priority"], message["payload"]) == ("null", "normal", None)
    assert message["routing"] == {"conversation_id": sent["message_id"], "reply_to": None, "ttl_hours": 24}
    nacked = bob.post("/nack", filled(schema.NackRequest, "error") | {"message_id": message["id"]})
    assert (nacked.json(), bob.poll()[0]["attempt"]) == ({"ok": True}, 2)
    assert bob.post("/agents/register", filled(schema.RegisterRequest)).json()["ok"]


def test_values_of_a_neighbouring_type_are_understood(ana, bob):
    routing = {"ttl_hours": "2d", "conversation_id": 17}
    assert ana.send([f"@{bob.name}"], 42, subject=1.5, routing=routing).json()["to"] == bob.name
    (message,) = bob.poll(lease_seconds="10m")
    assert (message["body"], message["subject"]) == ("42", "1.5")
    assert message["routing"] == {"conversation_id": "17", "reply_to": None, "ttl_hours": 48}
    assert "Only one address" in ana.send([ana.name, bob.name]).json()["detail"]


@pytest.mark.parametrize("key", ["text", "message", "content"])
def test_a_body_and_a_thread_arrive_under_the_keys_that_people_give_them(ana, bob, key):
    first = bob.send(ana.name).json()["message_id"]
    assert "warning" not in ana.post("/send", {"to": bob.name, key: "Please look", "reply_to": first}).json()
    (message,) = bob.poll()
    assert message["body"] == "Please look"
    assert message["routing"] == {"conversation_id": first, "reply_to": first, "ttl_hours": 24}


def test_whatever_a_request_holds_in_vain_is_named(ana, bob):
    for fields, words in (
        ({"body": "", "note": "hi"}, "is empty, and the message was sent so. Ignored what a message"),
        ({"text": "other"}, 'take: "text".'),
        ({"reply_to": "a", "routing": {"reply_to": "b"}}, 'take: "reply_to". Did you mean routing.reply_to?'),
        ({"reply_to": {"id": 1}}, 'take: "reply_to".'),
        ({"ttl_hours": 2}, "Did you mean routing.ttl_hours?"),
        ({"payload_data": {"a": 1}}, "Did you mean payload.data?"),
        ({"payload": {"rows": 3}}, 'take: "payload.rows".'),
        ({"subjet": "Hi"}, "Did you mean subject?"),
    ):
        assert words in ana.send(bob.name, **fields).json()["warning"]
    id = bob.poll()[0]["id"]
    for path, body in (("/nack", {"message_id": id}), ("/ack", {"message_id": id}), ("/agents/register", {})):
        answer = bob.post(path, body | {"agent_id": bob.name, "delay": 5}).json()
        assert (answer["ok"], answer["warning"]) == (True, 'Ignored what this route does not take: "delay".')


def test_half_an_emoji_is_named_as_the_cause(ana):
    assert "half an emoji" in ana.send(ana.name, "Done \ud83d").json()["detail"]


def test_a_parameter_may_be_empty_large_or_written_as_a_fraction(ana):
    for query in ({"limit": "", "lease_seconds": "", "wait_seconds": ""}, {"limit": "1e6"}, {"limit": " 2.0"}):
        assert ana.poll(**query) == []


def test_missing_or_wrong_credentials_are_401(relay, ana, bob):
    body = json.dumps({"to": bob.name}).encode()
    good = signed(ana.name, ana.secret, body)
    cases = [{key: value for key, value in good.items() if key != left_out} for left_out in good]
    cases += [signed(ana.name, bob.secret, body), signed(ana.name, ana.secret, body + b" ")]
    cases += [signed(name, ana.secret, body) for name in ("stranger", "not a name")]
    cases += [signed(ana.name, ana.secret, body, timestamp) for timestamp in ("nan", "inf", "noon")]
    cases += [good | {"X-Signature": "é".encode()}]
    for headers in cases:
        answer = ana.request("POST", "/api/v1/send", content=body, headers=headers)
        assert (answer.status_code, type(answer.json()["detail"])) == (401, str), headers
    assert bob.poll() == []
    assert ana.request("POST", "/api/v1/send", content=body, headers=good).status_code == 200


def test_a_used_nonce_or_a_distant_timestamp_is_403(ana, bob):
    message = {"to": bob.name}
    assert [ana.post("/send", message, nonce="once").status_code for _ in range(2)] == [200, 403]
    for off, status in ((-360, 403), (360, 403), (-240, 200), (240, 200)):
        assert ana.post("/send", message, timestamp=int(time.time() + off)).status_code == status
    assert len(bob.poll()) == 3


def test_a_secret_acts_only_as_its_agent_and_only_on_its_mail(relay, ana, bob):
    eve, id = Program(relay), ana.send(bob.name).json()["message_id"]
    assert eve.get("poll", bob.name).status_code == 403
    assert eve.post("/send", {"from": ana.name, "to": bob.name}).status_code == 403
    assert eve.post("/send", {"from": f"{eve.name}@elsewhere", "to": bob.name}).status_code == 403
    assert [eve.get(action, id).status_code for action in ("status", "reply")] == [403, 403]
    assert bob.get("status", id).status_code == 200
    assert [m["id"] for m in bob.poll()] == [id]


def test_an_unknown_id_is_404_and_a_reused_one_409(ana, bob):
    assert ana.get("status", "no/such").status_code == 404
    assert [ana.send(bob.name, body, id=ana.name).status_code for body in ("one", "two")] == [200, 409]


def test_a_message_or_a_request_past_its_limit_is_413(ana, bob):
    assert ana.send(bob.name, "x" * (2**20 + 1)).status_code == 413
    streamed = iter([b" " * 2**20] * 8 + [b" "])
    answer = ana.request("POST", "/api/v1/send", content=streamed, headers=signed(ana.name, ana.secret, b""))
    assert (answer.status_code, "request_bytes" in answer.json()["detail"]) == (413, True)


def test_head_leases_nothing(ana, bob):
    ana.send(bob.name)
    headers = signed(bob.name, bob.secret, f"POLL:{bob.name}".encode())
    assert bob.request("HEAD", f"/api/v1/poll/{bob.name}", headers=headers).status_code == 405
    assert len(bob.poll()) == 1


def test_a_damaged_secrets_file_is_503_and_names_no_path(relay, ana):
    path = secrets.path(relay.spool.home)
    good = path.read_bytes()
    path.write_text("{")
    try:
        answer = ana.send(ana.name)
    finally:
        path.write_bytes(good)
    assert (answer.status_code, str(relay.home) in answer.text) == (503, False)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("timestamp", ["2026-01-30T15:30:22+01:00", "2026-01-30 14:30:22"])
def test_a_body_as_people_save_it_is_the_same_message(ana, bob, encoding, timestamp):
    clean = {"id": ana.name, "to": bob.name, "body": "é", "priority": "high", "timestamp": "2026-01-30T14:30:22Z"}
    saved = json.dumps(clean | {"priority": "HIGH", "timestamp": timestamp}, indent=2, ensure_ascii=False)
    assert ana.post("/send", saved.replace("\n", "\r\n").encode(encoding)).json()["duplicate"] is False
    assert ana.post("/send", clean).json()["duplicate"] is True
    assert clean.items() <= bob.poll()[0].items()


def test_a_waiting_poll_returns_the_mail_that_comes(ana, bob):
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(bob.poll, wait_seconds=50)
        wait_until(lambda: is_waiting(bob))
        ana.send(bob.name, "now")
        assert [m["body"] for m in waiting.result()] == ["now"]


def test_a_waiting_poll_whose_caller_left_leases_nothing(ana, bob):
    headers = signed(bob.name, bob.secret, f"POLL:{bob.name}".encode())
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", bob.node.port, timeout=60)) as caller:
        caller.request("GET", f"/api/v1/poll/{bob.name}?wait_seconds=50", headers=headers)
        wait_until(lambda: is_waiting(bob))
    assert any(s["last_used"] for s in secrets.describe(bob.node.spool)["secrets"] if s["agent_id"] == bob.name)
    wait_until(lambda: not is_waiting(bob))
    ana.send(bob.name)
    assert [m["attempt"] for m in bob.poll()] == [1]


@pytest.mark.anyio
@pytest.mark.parametrize("ending", ["hang up", "stop"])
async def test_mail_that_is_being_leased_as_a_poll_ends_is_given_back_or_handed_over(node, monkeypatch, ending):
    bob, relay = Program(node), Relay(node.spool, Options("127.0.0.1", 0), None)
    relay.app.include_router(api_v1.router)
    id = node.client("ana").send(bob.name, "x")
    take, leased, gate = SqliteMailbox.take, threading.Event(), threading.Event()
    headers = [(k.lower().encode(), v) for k, v in signed(bob.name, bob.secret, f"POLL:{bob.name}".encode()).items()]
    scope = {
        "type": "http",
        "method": "GET",
        "path": f"/api/v1/poll/{bob.name}",
        "query_string": b"",
        "headers": headers,
    }
    incoming, outgoing = asyncio.Queue(), asyncio.Queue()
    incoming.put_nowait({"type": "http.request"})

    def held_take(*given):
        taken = take(*given)
        leased.set()
        gate.wait(30)
        return taken

    with monkeypatch.context() as patch:
        patch.setattr(SqliteMailbox, "take", held_take)
        polling = asyncio.create_task(relay.app(scope, incoming.get, outgoing.put))
        assert await asyncio.to_thread(leased.wait, 30)
        relay.stopping.set() if ending == "stop" else incoming.put_nowait({"type": "http.disconnect"})
        for _ in range(10):
            await asyncio.sleep(0)
        gate.set()
        await polling
    left = [(message.id, message.attempt) for message in node.client(bob.name).poll()]
    if ending == "stop":
        _, body = outgoing.get_nowait(), outgoing.get_nowait()["body"]
        assert ([message["id"] for message in json.loads(body)["messages"]], left) == ([id], [])
    else:
        assert left == [(id, 1)]


def test_revoking_a_secret_counts_at_once_even_for_a_waiting_poll(relay, ana, bob):
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(bob.poll, wait_seconds=50)
        wait_until(lambda: is_waiting(bob))
        relay.json("relay", "revoke-secret", bob.name)
        ana.send(bob.name)
        assert waiting.result() == []
    assert bob.send(ana.name).status_code == 401


def test_no_request_fails_during_a_rotation_and_the_old_secret_stops_after_the_grace(relay, ana, bob):
    old, codes, stop = Program(relay, ana.name, ana.secret), [], threading.Event()

    def keep_sending():
        while not stop.is_set() and len(codes) < 5000:
            codes.append(ana.send(bob.name).status_code)

    def let_some_pass():
        count = len(codes)
        wait_until(lambda: len(codes) >= count + 5)

    with ThreadPoolExecutor() as pool:
        sending = pool.submit(keep_sending)
        try:
            let_some_pass()
            rotated = relay.json("relay", "rotate-secret", ana.name)
            let_some_pass()
            assert "has been replaced" in old.send(ana.name).json()["warning"]
            ana.secret = rotated["secret_hex"]
            let_some_pass()
            # Importing the current secret changes only the grace.
            ends = relay.json("relay", "import-secret", ana.name, "--grace", "1", stdin=ana.secret.encode())
            wait_until(lambda: old.get("status", "none").status_code == 401)
            assert time.time() >= datetime.fromisoformat(ends["previous_valid_until"]).timestamp()
            let_some_pass()
        finally:
            stop.set()
        sending.result()
    assert set(codes) == {200}
    assert relay.json("poll", bob.name, "--limit", "5000")["count"] == len(codes)
    assert not any(secret in relay.log.read_text() for secret in (old.secret, ana.secret))


@pytest.mark.long
def test_a_signed_request_is_refused_again_after_a_restart(node):
    ana, now = Program(node.serve()), time.time()
    assert ana.post("/send", {"to": "bob"}, timestamp=now, nonce="n").status_code == 200
    node.kill()
    node.serve()
    assert ana.post("/send", {"to": "bob"}, timestamp=now, nonce="n").status_code == 403
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(ana.poll, wait_seconds=50)
        wait_until(lambda: is_waiting(ana))
        node.stop()
        assert waiting.result() == []


@pytest.mark.long
def test_a_client_without_a_node_reaches_another_node_and_is_reached(pair):
    laptop, desk = pair
    bob, secret = desk.client("bob"), laptop.json("relay", "gen-secret", "sensor")["secret_hex"]
    wait_until(lambda: laptop.agent("bob@desk") and desk.agent("sensor@laptop"))
    with Client("sensor", relay_url=laptop.url, secret=secret, capabilities=["tides"]) as sensor:
        assert sensor.address == "sensor@laptop"
        id = sensor.send("bob", "High water")
        (got,) = bob.poll(wait=30)
        bob.ack(id)
        bob.send("sensor", "Thanks")
        assert (got.from_agent, sensor.poll(wait=30)[0].from_agent) == ("sensor@laptop", "bob@desk")
        wait_until(lambda: sensor.status(id)["status"] == "acked")
        with refused("not_supported"):
            sensor.discover()


def test_the_openapi_page_names_every_route_and_no_other_host(ana):
    page, paths = ana.request("GET", "/docs").text, ana.request("GET", "/openapi.json").json()["paths"]
    assert len(paths) == 9
    assert all(path in page for path in paths)
    assert "://" not in page


@pytest.mark.skipif(not all(map(shutil.which, ("sh", "curl", "openssl"))), reason="needs sh, curl and openssl")
def test_the_curl_example_in_the_docs_sends_and_polls(relay):
    page = (Path(__file__).parents[3] / "docs/reference/http-api.md").read_text(encoding="utf-8")
    (script,) = [block for block in re.findall(r"```sh\n(.*?)```", page, re.S) if "openssl" in block]
    settings = f"RELAY={relay.url} AGENT=sensor SECRET={Program(relay, 'sensor').secret}\n"
    ran = subprocess.run(["sh", "-eu"], input=settings + script, capture_output=True, text=True, check=True)
    sent, polled = map(json.loads, ran.stdout.splitlines())
    assert [(m["id"], m["body"]) for m in polled["messages"]] == [(sent["message_id"], "High water at 14:05")]
