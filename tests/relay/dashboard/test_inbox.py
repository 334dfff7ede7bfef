import contextlib
import json

import httpx
import pytest

from agent_comm.relay.dashboard.inbox import ACTIONS
from support.files import kept
from support.nodes import Node

FILES = [{"name": "a.txt", "size": 3}]


@pytest.fixture(scope="module")
def relay(tmp_path_factory):
    with contextlib.closing(Node(tmp_path_factory.mktemp("inbox") / "home", "desk")) as node:
        node.json("person", "add", "ada")
        headers = {"authorization": f"Bearer {node.json('token', 'create', '--scope', 'dashboard')['token']}"}
        base = f"{node.serve().url}/dashboard/"
        with httpx.Client(base_url=base, headers=headers, trust_env=False, timeout=60) as node.http:
            yield node
    assert "Traceback" not in node.log.read_text(), node.log.read_text()


def test_only_a_dashboard_token_writes_as_the_person_or_uploads(relay):
    upload = relay.http.post("api/inbox-begin-upload", json={"files": FILES}).json()["upload"]
    for token in (relay.json("token", "create", "ana")["token"], "acdash_00"):
        for path in (f"uploads/{upload}/0/0", *(f"api/{action}" for action in ACTIONS)):
            assert relay.http.post(path, json={}, headers={"authorization": f"Bearer {token}"}).status_code == 401
    assert relay.http.post("api/inbox-begin-upload", json={"files": FILES}).json()["received"] == [0]


def test_a_message_is_not_stored_until_all_of_its_upload_is_there(relay):
    relay.json("register", "bob")
    upload = relay.http.post("api/inbox-begin-upload", json={"files": FILES}).json()["upload"]
    for place, part, status in (("0/0", b"ab", 200), ("0/2", b"cd", 400), ("x/0", b"", 400), ("0/-1", b"c", 400)):
        assert relay.http.post(f"uploads/{upload}/{place}", content=part).status_code == status
    refused = relay.http.post("api/inbox-send", json={"to": "bob", "files": FILES}).json()
    relay.http.post("api/inbox-discard-upload", json={"files": FILES})
    assert (refused["error"], kept(relay.spool)) == ("upload_incomplete", (0, 0))


@pytest.mark.parametrize("value", [7, {"a": []}, [None], "\0", "\ud800"], ids=ascii)
def test_a_bad_field_is_refused_with_its_cause(relay, value):
    fields = {
        "inbox": ["person", "id", "after", "until", "known", "whole"],
        "inbox-addresses": ["person"],
        "inbox-read": ["person", "ids"],
        "inbox-dismiss": ["id"],
        "inbox-send": ["person", "to", "answers", "reply_to", "priority", "files"],
        "inbox-check-files": ["files"],
        "inbox-begin-upload": ["files"],
    }
    usual = {"id": "talk", "ids": ["one"], "to": "ada", "body": "text"}
    for action, key in ((name, field) for name in fields for field in fields[name]):
        answer = relay.http.post(f"api/{action}", content=json.dumps(usual | {key: value}))
        assert (answer.status_code, bool(answer.json().get("message"))) == (400, True), (action, key)
