"""/a2a on a real relay, through the official client wherever that can say it."""

import asyncio
import contextlib
import itertools
import json
import logging
import os
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import httpx
import pytest

from agent_comm.bridges.a2a_wire import A2AClient
from agent_comm.bridges.target import Failed
from support import wait_until
from support.a2a_client import events, official_client, request, send, state
from support.bridging import eventually
from support.files import received
from support.nodes import Node

pytestmark = [pytest.mark.anyio, pytest.mark.long]
_NUMBERS = itertools.count()


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    with contextlib.closing(Node(tmp_path_factory.mktemp("hub") / "home", "hub")) as node:
        node.configure("[limits]\nrequest_bytes = 2000000\n")
        yield node.serve()


@dataclass
class Served:
    node: Node
    bob: object
    name: str
    caller: str
    token: str

    def client(self, **options):
        return official_client(self.node, self.token, **options)

    @property
    def headers(self):
        return {"authorization": f"Bearer {self.token}", "a2a-version": "1.0"}

    def post(self, method, **params):
        call = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        return httpx.post(f"{self.node.url}/a2a", json=call, headers=self.headers, timeout=60)

    def open_call(self, id):
        """A blocking SendMessage on a connection that the test can close."""
        params = {"message": message(id, {"text": "wait"})}
        body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": params})
        head = "".join(f"{name}: {value}\r\n" for name, value in self.headers.items())
        connection = socket.create_connection(("127.0.0.1", self.node.port), timeout=60)
        connection.sendall(f"POST /a2a HTTP/1.1\r\nhost: x\r\n{head}content-length: {len(body)}\r\n\r\n{body}".encode())
        return connection

    async def mail(self):
        return (await eventually(self.bob.poll))[0]


def message(id, *parts, **more):
    return {"messageId": id, "role": "ROLE_USER", "parts": list(parts), **more}


@pytest.fixture
def served(hub):
    name, caller = (f"{word}{next(_NUMBERS)}" for word in ("bob", "crm"))
    hub.json("register", name, "--capabilities", "code,review")
    return Served(hub, hub.client(name), name, caller, hub.json("token", "create", name, "--a2a", caller)["token"])


def test_the_card_names_the_agent_only_to_its_token_and_has_the_proxys_url(served):
    proxied = {"x-forwarded-host": "agents.example", "x-forwarded-proto": "https"}
    public = httpx.get(f"{served.node.url}/.well-known/agent-card.json", headers=proxied)
    assert public.json()["supportedInterfaces"][0]["url"] == public.json()["url"] == "https://agents.example/a2a"
    assert public.json()["securitySchemes"]["bearer"]["httpAuthSecurityScheme"] == {"scheme": "bearer"}
    assert [word for word in ("bob", "crm", "hub", "review") if word in public.text] == []
    own = httpx.get(f"{served.node.url}/a2a/.well-known/agent-card.json", headers=served.headers).json()
    for card in (own, served.post("GetExtendedAgentCard").json()["result"]):
        assert (card["name"], [skill["id"] for skill in card["skills"]]) == (f"{served.name}@hub", ["code", "review"])


def test_each_kind_of_token_opens_only_its_own_route(served):
    url, others = served.node.url, [served.node.json("token", "create", served.name)["token"], "wrong"]
    for token in others:
        headers = {"authorization": f"Bearer {token}"}
        assert httpx.post(f"{url}/a2a", content="{", headers=headers).status_code == 401
        for path in ("files/a/b", ".well-known/agent-card.json"):
            assert httpx.get(f"{url}/a2a/{path}", headers=headers).status_code == 401
    assert httpx.post(f"{url}/a2a", content="{").status_code == 401
    for path in ("mcp", "signal", "metrics"):
        assert httpx.get(f"{url}/{path}", headers=served.headers).status_code == 401


@pytest.mark.parametrize("version", ["1.0", "0.3"])
async def test_text_data_and_files_go_both_ways_in_a_blocking_call(served, tmp_path, version):
    from a2a import types
    from a2a.helpers.proto_helpers import new_data_part

    (tmp_path / "é.bin").write_bytes(result := os.urandom(2000))
    given = (
        new_data_part({"n": 3}),
        types.Part(raw=b"\0\1", filename="../up"),
        types.Part(raw=b"x", media_type="image/png"),
    )
    async with served.client(version=version) as client:
        call = asyncio.create_task(send(client, "look", *given))
        mail = await served.mail()
        assert (mail.from_agent, mail.body, json.dumps(mail.payload_data)) == (served.caller, "look", '{"n": 3}')
        assert received(mail) == {".._/up": b"\0\1", "file.png": b"x"}
        reply = served.bob.reply(mail, "seen", payload_data={"ok": True}, attachments=[tmp_path / "é.bin"])
        task = await call
    text, data, file = task.artifacts[0].parts
    assert (state(task), task.id, text.text, data.data.struct_value["ok"]) == ("completed", mail.id, "seen", True)
    assert (file.filename, file.raw, served.bob.status(reply)["status"]) == ("é.bin", result, "acked")


async def test_what_protobuf_or_an_answer_cannot_hold_comes_as_json_text_and_by_url(served, tmp_path):
    from a2a import types

    (tmp_path / "big").write_bytes(big := os.urandom(1_600_000))
    deep = json.loads('{"a":' * 60 + "1" + "}" * 60)
    async with served.client() as client:
        id = (await send(client, "go", at_once=True)).id
        mail = await served.mail()
        served.bob.reply(mail, "", payload_data={"id": 2**63 - 1}, attachments=[tmp_path / "big"])
        served.bob.reply(mail, "", payload_data=deep)
        first, second = (await client.get_task(types.GetTaskRequest(id=id))).artifacts
    assert [json.loads(each.parts[0].text) for each in (first, second)] == [{"id": 2**63 - 1}, deep]
    assert httpx.get(first.parts[1].url, headers=served.headers).content == big
    (tmp_path / "small").write_bytes(b"x")
    lost = served.bob.reply(mail, "kept", attachments=[tmp_path / "small"])
    os.unlink(served.node.json("status", lost)["attachments"][0]["path"])
    text, file = served.post("GetTask", id=id).json()["result"]["artifacts"][2]["parts"]
    assert (text["text"], httpx.get(file["url"], headers=served.headers).json()["error"]) == ("kept", "file_damaged")
    other = served.node.json("token", "create", served.name, "--a2a", f"{served.caller}b")["token"]
    assert httpx.get(first.parts[1].url, headers={"authorization": f"Bearer {other}"}).status_code == 404


@pytest.mark.parametrize("version", ["1.0", "0.3"])
async def test_a_stream_ends_at_a_question_and_the_answer_continues_the_task(served, version):
    async with served.client(streaming=True, version=version) as client:
        stream = client.send_message(request("book"))
        task = (await anext(stream)).task
        served.bob.reply(await served.mail(), "When?", choices=["Mon", "Tue"])
        asked = (await events(stream))[-1].status_update
        texts = [part.text for part in asked.status.message.parts]
        assert (state(asked), texts) == ("input_required", ["When?", "Choice 1: Mon\nChoice 2: Tue"])
        stream = client.send_message(request("Tue", task_id=task.id))
        assert [each.parts[0].text for each in (await anext(stream)).task.history] == ["book", "When?", "Tue"]
        served.bob.reply(await served.mail(), "booked")
        *_, result, end = await events(stream)
    assert (result.artifact_update.artifact.parts[0].text, state(end.status_update)) == ("booked", "completed")


async def test_tasks_are_listed_in_pages_and_cancelled(served):
    from a2a import types
    from a2a.utils import errors

    async with served.client() as client:
        ids = [(await send(client, "go", at_once=True, context_id=context)).id for context in "aab"]
        assert state(await client.cancel_task(types.CancelTaskRequest(id=ids[0]))) == "canceled"

        async def listed(**query):
            page = await client.list_tasks(types.ListTasksRequest(**query))
            return [task.id for task in page.tasks], page.total_size, page.next_page_token

        first, total, token = await listed(page_size=2)
        assert (first, total, await listed(page_token=token)) == ([ids[0], ids[2]], 3, ([ids[1]], 3, ""))
        assert await listed(context_id="a", status="TASK_STATE_SUBMITTED") == ([ids[1]], 1, "")
        assert await listed(status_timestamp_after={"seconds": 2**33}) == ([], 0, "")
        served.bob.reply(await served.mail(), "done")
        with pytest.raises(errors.TaskNotCancelableError):
            await client.cancel_task(types.CancelTaskRequest(id=ids[1]))
    assert served.post("SubscribeToTask", id=ids[1]).json()["error"]["code"] == -32004
    assert "history" not in served.post("GetTask", id=ids[1], historyLength=0).json()["result"]


def test_what_is_wrong_or_unsupported_gets_the_protocols_error_and_sends_nothing(served):
    text, push = {"text": "hi"}, {"taskPushNotificationConfig": {"url": served.node.url}}
    cases = [
        ("SendMessage", {"message": message("m", {"url": served.node.url})}, -32005),
        ("SendMessage", {"message": message("m", text), "configuration": push}, -32003),
        ("SendMessage", {"message": message("m", text, taskId="none")}, -32001),
        ("SendStreamingMessage", {"message": message("", text)}, -32602),
        ("SendMessage", {"message": message("m", text, contextId="c" * 300)}, -32602),
        ("SendMessage", {"message": message("m", text, role="ROLE_AGENT")}, -32602),
        ("SendMessage", {"message": message("m", {"text": "x" * 1_100_000})}, -32602),
        ("SendMessage", {"message": message("m", {"raw": "eA==", "filename": "n" * 300})}, -32602),
        ("SendMessage", {"message": message("m", {})}, -32602),
        ("SendMessage", {"message": message("m")}, -32602),
        ("SendMessage", {}, -32602),
        ("GetTask", {"id": "none"}, -32001),
        ("ListTasks", {"pageSize": 101}, -32602),
        ("ListTasks", {"pageToken": "?"}, -32602),
        ("ListTasks", {"status": 99}, -32602),
        ("ListTaskPushNotificationConfigs", {"taskId": "none"}, -32003),
        ("Dance", {}, -32601),
    ]
    with httpx.Client(headers=served.headers) as http:
        for method, params, code in cases:
            call = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
            assert http.post(f"{served.node.url}/a2a/", json=call).json()["error"]["code"] == code, str(call)[:200]
    with socket.create_connection(("127.0.0.1", served.node.port), timeout=60) as connection:
        head = f"authorization: Bearer {served.token}\r\ncontent-length: 2000001"
        connection.sendall(f"POST /a2a HTTP/1.1\r\nhost: x\r\n{head}\r\n\r\n".encode())
        assert connection.recv(12) == b"HTTP/1.1 413"
    assert served.bob.poll() == []


def test_waiting_calls_are_bounded_outlast_a_crowd_and_free_their_places(served):
    def count():
        return served.post("ListTasks", pageSize=1).json()["result"]["totalSize"]

    def subscribes():
        call = {"jsonrpc": "2.0", "id": 1, "method": "SubscribeToTask", "params": {"id": mail.id}}
        with httpx.stream("POST", f"{served.node.url}/a2a", json=call, headers=served.headers) as response:
            return response.status_code == 200

    with contextlib.ExitStack() as stack:
        calls = [stack.enter_context(served.open_call(str(number))) for number in range(32)]
        wait_until(lambda: count() == 32)
        assert (served.post("SendMessage", message=message("more", {"text": "hi"})).status_code, count()) == (429, 32)
        for _ in range(300):
            stack.enter_context(socket.create_connection(("127.0.0.1", served.node.port)))
        (mail,) = served.bob.poll(1)
        calls.pop().close()
        # The one free place is taken, and given back.
        wait_until(subscribes), wait_until(subscribes)
        served.node.json("token", "revoke", served.caller)
        assert {call.recv(12) for call in calls} == {b"HTTP/1.1 401"}


def test_our_bridge_repeats_a_send_that_never_arrived_since_the_card_allows_it(served, node, monkeypatch):
    async def cut(self, message):
        raise Failed("The call to the A2A agent broke off.")

    monkeypatch.setenv("AGENT_COMM_A2A_TOKEN", served.token)
    monkeypatch.setattr(logging.root, "handlers", [])
    node.client("bot"), (ana := node.client("ana")).send("bot", "hello")
    bridge = "bridge", "bot", "--a2a", served.node.url, "--once"
    with monkeypatch.context() as patch:
        patch.setattr(A2AClient, "send", cut)
        assert node.json(*bridge)["failed"] == 1
    with ThreadPoolExecutor(1) as threads:
        replied = threads.submit(lambda: served.bob.reply(wait_until(served.bob.poll)[0], "done"))
        node.json(*bridge), replied.result()
    assert ([mail.body for mail in ana.poll()], served.bob.poll()) == (["done"], [])


def test_a_relay_that_serves_no_a2a_never_loads_the_sdk(node):
    node.serve(env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert httpx.get(f"{node.url}/.well-known/agent-card.json").status_code == 404
    assert httpx.post(f"{node.url}/a2a", json={}).status_code == 401
    loaded = {line.rpartition("|")[2].strip().partition(".")[0] for line in node.log.read_text().splitlines()}
    assert "fastapi" in loaded and not loaded & {"a2a", "google"}


def test_without_the_extra_the_command_the_route_and_doctor_say_how_to_get_it(node, tmp_path):
    node.json("register", "bob")
    token = node.json("token", "create", "bob", "--a2a", "crm")["token"]
    (tmp_path / "sitecustomize.py").write_text("import sys\nsys.modules['a2a'] = None\n")
    without = {"PYTHONPATH": str(tmp_path)}
    answer = httpx.post(f"{node.serve(env=without).url}/a2a", json={}, headers={"authorization": f"Bearer {token}"})
    assert (answer.status_code, ".[a2a]" in answer.json()["message"]) == (503, True)
    for words in (["token", "create", "bob", "--a2a", "shop"], ["doctor"]):
        ran = subprocess.run([*node.command, *words], env=os.environ | without, capture_output=True, text=True)
        assert (ran.returncode, ".[a2a]" in ran.stdout + ran.stderr) == (1, True)
