"""Agents at another relay's URL. respx stands in for an agentspool relay, which is not ours."""

import asyncio
import hashlib
import hmac
import json

import httpx
import pytest
import respx

from agent_comm import AsyncClient, Client
from agent_comm.node.agents import registry, secrets
from agent_comm.node.mail import dead_letters, inbox, status
from agent_comm.node.mail.messages import Draft
from agent_comm.transports.mailbox.sqlite import SqliteMailbox
from support import refused, wait_until
from support.api import Program

URL, SECRET = "http://127.0.0.1:9", "ab" * 32


class Agentspool:
    """Keeps one state for each id, takes TTLs in whole hours only, and knows one secret."""

    def __init__(self):
        self.documents, self.states, self.failure = {}, {}, None

    def __call__(self, request):
        if isinstance(self.failure, Exception):
            raise self.failure
        if self.failure is not None:
            return self.failure
        action, _, id = request.url.path.removeprefix("/api/v1/").partition("/")
        subject, headers = request.content.decode() or f"{action.upper()}:{id}", request.headers
        text = f"{subject}:{headers['x-timestamp']}:{headers['x-nonce']}".encode()
        if headers["x-signature"] != hmac.new(bytes.fromhex(SECRET), text, hashlib.sha256).hexdigest():
            return httpx.Response(401, json={"detail": "Invalid signature"})
        if action == "send":
            return self._store(json.loads(subject))
        if action == "status" and id in self.states:
            return httpx.Response(200, json={"ok": True, "status": {"deliveries": [self.states[id]]}})
        if action == "poll":
            return httpx.Response(200, json={"ok": True, "messages": list(self.documents.values())})
        if action in ("agents", "ack"):
            return httpx.Response(200, json={"ok": action == "agents"})
        return httpx.Response(404, json={"detail": "Message not found" if action == "status" else "Not Found"})

    def _store(self, document):
        id, duplicate = document["id"], document["id"] in self.states
        if not isinstance(document["routing"].get("ttl_hours", 24), int):
            return httpx.Response(400, json={"detail": "Invalid message"})
        if not duplicate:
            self.documents[id], self.states[id] = document, {"status": "queued", "attempt": 0, "max_attempts": 3}
        return httpx.Response(200, json={"ok": True, "message_id": id, "duplicate": duplicate})


@pytest.fixture
def far():
    with respx.mock(assert_all_called=False) as router:
        router.route(host="127.0.0.1").mock(side_effect=(relay := Agentspool()))
        yield relay


@pytest.fixture
def here(spool, far):
    registry.register(spool, "Scout", relay_url=URL)
    secrets.adopt(spool, "planner", SECRET)
    return SqliteMailbox(spool)


def send(here, to="scout", sender="planner", **options):
    return here.send(sender, [Draft(to, "Find tides", **options)])[0]


def state(here, id):
    (delivery,) = here.status(id)["deliveries"]
    return delivery["status"], delivery["last_error"]


def test_with_no_relay_running_send_delivers_and_status_asks(here, far):
    sent = send(here, ttl_hours=0.5, priority="high")
    assert (sent.to, sent.status, sent.warning) == ("Scout", "queued", None)
    document = far.documents[sent.id]
    assert (document["from"], document["to"], document["routing"]["ttl_hours"]) == ("planner", "Scout", 1)
    assert here.poll("scout") == []
    far.states[sent.id]["status"] = "acked"
    assert state(here, sent.id) == ("acked", None)


def test_with_no_relay_running_a_wait_for_a_reply_ends_by_asking_whether_the_question_failed(here, far):
    id = send(here).id
    with refused("timeout", "No reply"):
        here.wait_for_reply("planner", id, 0)
    far.states[id]["status"] = "failed"
    with refused("undelivered", "failed"):
        here.wait_for_reply("planner", id, 0)


def test_an_async_ask_ends_in_the_same_way(spool, here, far, monkeypatch):
    def fail_on_arrival(document, store=far._store):
        response = store(document)
        far.states[document["id"]]["status"] = "failed"
        return response

    async def ask():
        async with AsyncClient("planner", spool.home.path) as planner:
            await planner.ask("scout", "Find tides", timeout=0)

    monkeypatch.setattr(far, "_store", fail_on_arrival)
    with refused("undelivered", "failed"):
        asyncio.run(ask())


def test_a_send_without_a_secret_is_refused_and_stores_nothing(spool, here):
    with refused("no_secret", "relay import-secret coder"):
        send(here, sender="coder")
    assert status.spool_stats(spool)["total_messages"] == 0


def test_another_transport_ends_the_forwarding_for_good(spool, here, far):
    for transport in ("sqlite", "http"):
        registry.register(spool, "scout", transport=transport)
    id = send(here).id
    assert ([m.id for m in here.poll("scout")], far.documents) == ([id], {})


TRANSIENT = {
    "down": (httpx.ConnectError("refused"), "refused"),
    "connect time-out": (httpx.ConnectTimeout(""), "no answer"),
    "read time-out": (httpx.ReadTimeout(""), "no answer"),
    "cut off": (httpx.RemoteProtocolError("cut off"), "cut off"),
    **{str(code): (httpx.Response(code, json={"detail": "no\x1b"}), f"HTTP {code}") for code in (401, 403, 404, 429)},
    **{str(code): (httpx.Response(code, text="<h1>Oops"), f"HTTP {code}") for code in (302, 500, 502, 503)},
    "html": (httpx.Response(200, text="<html>"), "no sense"),
    "empty": (httpx.Response(200), "no sense"),
    "binary": (httpx.Response(200, content=b"\xff\x00\x80"), "no sense"),
    "list": (httpx.Response(200, json=[1]), "no sense"),
    "not ok": (httpx.Response(200, json={"ok": False}), "no sense"),
    "another id": (httpx.Response(200, json={"ok": True, "message_id": "x"}), "no sense"),
}


@pytest.mark.parametrize(("failure", "words"), TRANSIENT.values(), ids=TRANSIENT)
def test_mail_outlasts_a_failing_relay_and_then_goes_in_order(here, far, failure, words):
    far.failure = failure
    first = send(here)
    serve = f"agent-comm --home {here._spool.home.path} serve"
    assert (first.status, words in first.warning, serve in first.warning) == ("outbound", True, True)
    status, error = state(here, first.id)
    assert (status, words in error, error.isprintable()) == ("outbound", True, True)
    far.failure = None
    second = send(here)
    assert list(far.documents) == [first.id, second.id]
    assert state(here, first.id) == ("queued", None)


@pytest.mark.parametrize("code", [400, 409, 413, 422])
def test_a_message_that_the_relay_refuses_fails_with_a_notice(spool, here, far, code):
    far.failure = httpx.Response(code, json={"detail": "Not this one"})
    sent = send(here)
    assert (sent.status, "Not this one" in sent.warning) == ("failed", True)
    assert [m.payload_data["message_id"] for m in inbox.poll(spool, "planner")] == [sent.id]


@pytest.mark.parametrize(
    "status",
    [None, [], {"deliveries": []}, {"deliveries": [{"status": "done"}]}, {"deliveries": [{"status": []}]},
     {"deliveries": [{"status": "acked", "attempt": "many"}]}],
)  # fmt: skip
def test_a_garbled_status_changes_nothing(here, far, status):
    id = send(here).id
    far.failure = httpx.Response(200, json={"ok": True, "status": status})
    assert state(here, id) == ("queued", None)


def test_a_lost_answer_gives_one_copy_and_the_true_status(here, far):
    far.failure = httpx.ReadTimeout("")
    id = send(here).id
    far.failure, far.states[id] = None, {"status": "acked", "attempt": 1}
    assert (state(here, id), far.documents) == (("acked", None), {})


def test_silence_ends_in_unconfirmed_and_a_later_answer_corrects_it(here, far, clock):
    far.failure = httpx.ReadTimeout("")
    id = send(here).id
    clock.advance(25 * 3600)
    assert state(here, id)[0] == "unconfirmed"
    far.failure, far.states[id] = None, {"status": "acked", "attempt": 1}
    assert state(here, id)[0] == "acked"


def test_mail_that_agentspool_still_calls_queued_past_its_ttl_is_expired(here, clock):
    id = send(here).id
    clock.advance(26 * 3600)
    assert state(here, id)[0] == "expired"


def test_mail_that_the_relay_has_lost_goes_again(here, far):
    id = send(here).id
    far.states.clear()
    assert [state(here, id)[0] for _ in range(2)] == ["outbound", "queued"]
    assert id in far.states


def test_a_retry_sends_a_new_copy_only_if_the_first_has_failed(spool, here, far):
    id = send(here).id
    far.states[id] |= {"status": "failed", "attempt": 3, "last_error": "busy"}
    assert state(here, id) == ("failed", "busy")
    dead_letters.retry(spool, id)
    assert (state(here, id), list(far.states)) == (("queued", None), [id, f"{id}.r1"])
    far.states[f"{id}.r1"]["status"] = "acked"
    assert state(here, id)[0] == "acked"


def test_mail_to_everyone_reaches_each_agent_of_one_relay_or_says_that_it_did_not(spool, here, far):
    registry.register(spool, "ranger", relay_url=URL)
    send(here, "*")
    assert sorted(document["to"] for document in far.documents.values()) == ["Scout", "ranger"]
    assert "not sent to the agents at other relays" in send(here, "*", "coder").warning
    assert len(here.poll("planner")) == 1


def test_a_relay_that_has_only_the_old_secret_is_reached_during_the_grace(spool, here, clock):
    secrets.rotate(spool, "planner", 60)
    assert send(here).status == "queued"
    clock.advance(61)
    assert "HTTP 401" in send(here).warning


def test_a_client_works_with_an_agentspool_relay(far):
    with Client("planner", relay_url=f"{URL}/api/v1/", secret=bytes.fromhex(SECRET)) as planner:
        id = planner.send("planner", "note", idempotency_key="k")
        far.documents[id] |= {"body": None, "timestamp": "2026-01-30T14:30:22.5+00:00"}
        assert [(m.id, m.body, m.conversation_id) for m in planner.poll()] == [(id, "", id)]
        assert planner.status(id)["status"] == "queued"
        with refused("not_leased"):
            planner.ack("other")
        with refused("not_supported", "poll"):
            planner.ask("scout", "there?")


@pytest.mark.parametrize(
    ("failure", "code"),
    [
        (httpx.ReadTimeout(""), "unreachable"),
        (httpx.Response(401, json={"detail": "Unknown agent"}), "unauthorized"),
        (httpx.Response(422, json={"detail": [{"loc": []}]}), "relay_error"),
        (httpx.Response(500), "relay_error"),
        (httpx.Response(200, json={"ok": True, "messages": 3}), "bad_answer"),
        (httpx.Response(200, json={"ok": True, "messages": [{"id": 3}]}), "bad_answer"),
    ],
)
def test_a_client_names_the_failure_and_never_its_secret(far, failure, code):
    with Client("planner", relay_url=URL, secret=SECRET) as planner:
        far.failure = failure
        with refused(code, URL) as caught:
            planner.poll()
    assert SECRET not in caught.value.message


@pytest.mark.long
def test_a_running_relay_delivers_once_the_other_is_back_and_follows_the_status(make_node):
    laptop, workshop = make_node("laptop"), make_node("workshop").serve()
    scout, secret = Program(workshop, "scout"), Program(workshop, "planner").secret
    workshop.stop()
    laptop.json("register", "scout", "-t", "http", "--relay-url", workshop.url)
    laptop.json("relay", "import-secret", "planner", stdin=secret.encode())
    id = laptop.serve().json("send", "planner", "scout", "Find tides")["message_id"]
    wait_until(lambda: laptop.json("status", id)["deliveries"][0]["last_error"])
    workshop.serve()
    assert [(m["id"], m["from"]) for m in scout.poll(wait_seconds=50)] == [(id, "planner")]
    scout.post("/ack", {"message_id": id})
    wait_until(lambda: status.message_status(laptop.spool, id)["status"] == "acked")

    # An agent whose relay is this very one, as after an import on agentspool's relay machine
    laptop.json("register", "scout", "--relay-url", laptop.url)
    id = laptop.json("send", "planner", "scout", "Close by")["message_id"]
    assert [m["id"] for m in Program(laptop, "scout").poll(wait_seconds=50)] == [id]
    assert [d["status"] for d in laptop.json("status", id)["deliveries"]] == ["leased"]


def test_mail_from_another_node_to_such_an_agent_comes_with_a_warning(network):
    laptop, desk = network.mesh("laptop", "desk")
    registry.register(desk.spool, "scout", relay_url=URL)
    network.settle()
    assert "not forwarded" in send(SqliteMailbox(laptop.spool)).warning
