"""POST /signal, on a real relay."""

import contextlib
import json
import re
import shutil
import subprocess
import sys

import httpx
import pytest

from support.nodes import Node

FORM, TEXT = "application/x-www-form-urlencoded", "Grüße & 100% = a+b"


@pytest.fixture(scope="module")
def relay(tmp_path_factory):
    with contextlib.closing(Node(tmp_path_factory.mktemp("signals") / "home", "laptop")) as node:
        node.json("register", "ana")
        yield node.serve()


@pytest.fixture
def added(relay):
    yield relay.json("signal", "add", "ci", "--to", "ana")
    assert relay.json("poll", "ana")["count"] == 0
    relay.cli("signal", "remove", "ci")


@pytest.fixture(scope="module")
def http():
    with httpx.Client(trust_env=False, timeout=60) as client:
        yield client


def post(http, added, content, kind="application/json", token=None):
    headers = {"authorization": f"Bearer {token or added['token']}", "content-type": kind}
    return http.post(added["url"], content=content, headers=headers)


def heard(relay):
    return relay.json("poll", "ana", "--lease", "9999")["messages"]


def test_the_kit_runs_as_pasted(relay, added):
    commands = [[sys.executable, "-c", added["kit"]["python"]]]
    if shutil.which("curl"):
        commands.append(["sh", "-c", added["kit"]["curl"]])
    ids = [
        json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["message_id"]
        for command in commands
    ]
    assert [(m["id"], m["from"], m["body"]) for m in heard(relay)] == [(id, "ci", "The build passed") for id in ids]
    assert added["token"] not in relay.cli("signal", "list").out + relay.log.read_text()
    assert not [path for path in relay.home.glob("*.db*-wal") if added["token"].encode() in path.read_bytes()]


@pytest.mark.parametrize(
    ("content", "kind"),
    [
        (TEXT.encode(), "text/plain"),
        (TEXT.encode(), FORM),
        (TEXT.encode("latin-1"), 'text/plain; charset="ISO-8859-1"'),
        (str(httpx.QueryParams(message=TEXT, title="")).encode(), FORM),
        (json.dumps({"text": TEXT, "priority": None}).encode(), FORM),
        (json.dumps({"body": TEXT, "priority": "NORMAL"}, indent=1).encode("utf-16"), "application/json"),
        (json.dumps({"message": TEXT}).encode("utf-8-sig"), ""),
    ],
)
def test_a_signal_reads_the_same_however_it_is_sent(relay, http, added, content, kind):
    assert post(http, added, content, kind).status_code == 200
    assert [m["body"] for m in heard(relay)] == [TEXT]


def test_a_webhooks_own_keys_are_named_and_its_fillers_and_numbers_understood(relay, http, added):
    given = {"message": "old", "body": 42, "text": "", "key": 7001, "username": "ci", "icon_emoji": ":x:", "to": None}
    given |= {"priority": 0, "type": "None", "status": "undefined", "data": "null"}
    first, again = (post(http, added, json.dumps(given)).json() for _ in range(2))
    assert first["warning"] == 'Ignored what a signal does not take: "username", "icon_emoji", "message".'
    assert [(m["id"], m["body"], m["payload_data"]) for m in heard(relay)] == [(again["message_id"], "42", None)]


def test_a_token_can_do_nothing_else_and_each_refusal_names_its_cause(relay, http, added):
    for content, status, word in (
        ('{"body": "x", "to": "bob"}', 400, "fixes the sender"),
        ('{"body": "x", "priority": "urgent"}', 403, "tier 2"),
        ('{"body": [5]}', 400, "text"),
        ('{"body": "x", "priorty": "high"}', 400, "Did you mean priority?"),
        ('{"body": "x", "reply_to": "m1"}', 400, "no field"),
        ('{"summary": "x"}', 400, 'does not take: "summary"'),
        ('{"body": "Done \\ud83d"}', 400, "half an emoji"),
        ("Done 🎉".encode()[:-1], 400, "middle of a character"),
        ('{"body": " "}', 400, "empty"),
        ("{", 400, "not valid JSON"),
        (b"\xe9", 400, "UTF-8"),
        (json.dumps({"body": "x" * 2**21}), 413, "in several parts, or raise limits.message_bytes"),
    ):
        response = post(http, added, content)
        assert (response.status_code, word in response.json()["message"]) == (status, True), response.text
    unknown = http.post(added["url"], json={"body": "x"})
    assert (unknown.status_code, "(Ask the relay's owner to run that command.)" in unknown.text) == (401, True)
    assert (
        http.post(f"{relay.url}/mcp", json={}, headers={"authorization": f"Bearer {added['token']}"}).status_code == 401
    )
    assert "another agent" in relay.cli("signal", "add", "ana", "--to", "ana").err
    assert "Did you mean ana" in relay.cli("signal", "add", "new", "--to", "anna").err
    assert "reads no mail" in relay.json("send", "ana", "ci", "thanks")["warning"]

    replaced = relay.json("signal", "add", "ci", "--to", "ana")
    assert post(http, added, '{"body": "old"}').status_code == 401
    relay.json("signal", "remove", "ci")
    assert post(http, replaced, '{"body": "removed"}').status_code == 401


def test_opening_the_link_sends_nothing_and_the_page_holds_nobodys_text(relay, http, added):
    link = added["kit"]["link"]
    assert re.fullmatch(f"{relay.url}/signal/browser#token={added['token']}&.*", link)
    page = http.get(link.replace("#", "?") + "&subject=<img+src=x>")
    assert page.text == http.get(link).text
    assert "default-src 'none'" in page.headers["content-security-policy"]
    about = http.get(added["url"] + "?body=x", headers={"authorization": f"bearer {added['token']}"})
    assert about.json() == {"success": True, "source": "ci", "to": "ana@laptop"}
