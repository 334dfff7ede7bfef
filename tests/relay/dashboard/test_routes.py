import contextlib
import fnmatch
import tomllib
from pathlib import Path

import httpx
import pytest

from agent_comm.node.liveness import RelayLock
from agent_comm.relay.dashboard import api
from support.nodes import Node

ROOT = Path(__file__).parents[3]
ACTIONS = ["sign-in", *api.ACTIONS, "unknown"]


@pytest.fixture(scope="module")
def relay(tmp_path_factory):
    with contextlib.closing(Node(tmp_path_factory.mktemp("dashboard") / "home", "desk")) as node:
        node.serve(env={"PYTHONPROFILEIMPORTTIME": "1"})
        lazy = ("relay.dashboard", "api_v1_schema", "pydantic.v1", "prometheus_client", " mcp.server", "sqlmodel")
        assert [module for module in lazy if module in node.log.read_text()] == []
        node.token = node.json("token", "create", "--scope", "dashboard")["token"]
        with httpx.Client(base_url=f"{node.url}/dashboard/", trust_env=False, timeout=60) as node.http:
            yield node
        node.stop()
    assert "Traceback" not in node.log.read_text(), node.log.read_text()


def call(relay, action, token=None, **body):
    return relay.http.post(f"api/{action}", headers={"authorization": f"Bearer {token or relay.token}"}, **body)


def test_only_a_dashboard_token_in_the_header_opens_any_call(relay):
    others = [relay.json("token", "create", *what)["token"] for what in (["ana"], ["--scope", "metrics"])]
    for action in ACTIONS:
        answers = [call(relay, action, token, json={}) for token in (*others, "acdash_00")]
        answers.append(relay.http.post(f"api/{action}?token={relay.token}", json={"token": relay.token}))
        assert [answer.status_code for answer in answers] == [401] * 4
    assert relay.http.post(f"{relay.url}/mcp", headers={"authorization": f"Bearer {relay.token}"}).status_code == 401
    first = call(relay, "overview", json={}).json()
    assert first["view"]["node"]["name"] == "desk"


def test_the_page_may_not_be_framed_cached_or_read_by_other_sites(relay):
    for answer in (relay.http.get(""), relay.http.get("static/older/main.js"), call(relay, "overview", json={})):
        policy = answer.headers["content-security-policy"]
        assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy
        assert (answer.status_code, answer.headers["cache-control"]) == (200, "no-store")
        assert not {"set-cookie", "access-control-allow-origin"} & set(answer.headers)
    assert call(relay, "unknown").headers["content-security-policy"] == policy
    assert [relay.http.get(name).status_code for name in ("__init__.py", "..%2Fapi.py")] == [404, 404]


@pytest.mark.parametrize("action", ["detail", "search", "send", "retry", "mark-read", "move", "unknown"])
def test_a_bad_request_is_refused_with_its_cause(relay, action):
    fields = ("id", "until", "text", "from", "to", "body", "reader", "move", "whole")
    bodies = [{"content": b"\xff"}, {"json": []}, {"json": {}}] + [
        {"json": {"kind": kind, **dict.fromkeys(fields, value)}}
        for kind in ("conversation", "space", "handoff")
        for value in (None, 7, {"a": []}, "\0")
    ]
    answers = [call(relay, action, **body) for body in bodies]
    assert [(a.status_code, a.json()["success"]) for a in answers] == [(400, False)] * len(bodies)


@pytest.mark.parametrize("value", [-1, 2**70, "9" * 5000, "٣x", {"a": []}, "\0"])
def test_a_bad_place_in_a_list_is_refused(relay, value):
    asked = {"queue": {"first": value}, "conversations": {"before": value}, "search": {"text": "a", "before": value}}
    assert {call(relay, action, json=body).status_code for action, body in asked.items()} <= {400, 404}


def test_every_file_of_the_page_goes_into_the_wheel():
    data = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["tool"]["setuptools"]["package-data"]
    names = {file.name for file in (ROOT / "relay/dashboard/page").glob("[!_]*")}
    assert {name for kind in data["agent_comm.relay.dashboard.page"] for name in fnmatch.filter(names, kind)} == names


def test_the_command_says_what_to_do_without_a_relay_or_a_port(node):
    assert f"agent-comm --home {node.home} serve" in node.cli("dashboard").err
    with RelayLock(node.spool.home) as lock:
        lock.describe(None)
        assert "--host 127.0.0.1" in node.cli("dashboard").err
    assert node.json("token", "list")["count"] == 0


def test_the_command_opens_a_browser_only_where_there_is_a_screen(node, monkeypatch):
    opened = []
    monkeypatch.setattr("webbrowser.open", lambda url: opened.append(url) or True)
    monkeypatch.setattr("sys.platform", "linux")
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER"):
        monkeypatch.delenv(name, raising=False)
    with node.spool.write() as tx:
        tx.set_meta("urls", '["http://192.0.2.7:8420"]')
    with RelayLock(node.spool.home) as lock:
        lock.describe("http://0.0.0.0:8420")
        printed = node.cli("dashboard")
        assert printed.out.startswith("http://127.0.0.1:8420/dashboard/#acdash_")
        assert "http://192.0.2.7:8420/dashboard/#acdash_" in printed.err and "Plain HTTP" in printed.err
        monkeypatch.setenv("DISPLAY", ":0")
        assert (node.cli("dashboard", "--print").code, node.cli("dashboard", "--json").code, opened) == (0, 0, [])
        assert [node.cli("dashboard").out.strip()] == opened
