"""Sending through the real Apprise, in its own process, to services on loopback."""

import asyncio
import json
import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from agent_comm.node.person.notifications import Outgoing
from agent_comm.node.person.notify_targets import Target
from agent_comm.node.person.notify_text import Notification
from agent_comm.transports import notifier
from support import SLOWDOWN
from support.notifications import SECRET, Service
from support.socks import Socks

pytestmark = [pytest.mark.anyio, pytest.mark.long]

LINK = "https://desk.example.net/dashboard/#/inbox/msg_1"


def send(url, seconds=None):
    target = Target("id", "ada", "JSON", False, None, 0)
    outgoing = Outgoing(target, url, Notification("1 new question", f"é\n{LINK}", LINK))
    return notifier.send(outgoing, seconds or notifier.TIMEOUT_SECONDS * SLOWDOWN)


def senders():
    children = (each for each in psutil.process_iter(["ppid", "cmdline"]) if each.info["ppid"] == os.getpid())
    return [child for child in children if "apprise_process" in str(child.info["cmdline"])]


@pytest.mark.platform
async def test_each_failure_is_told_apart_without_the_services_words(capfd):
    with Service(500) as broken, Service(listening=False) as dead, Service(None) as silent:
        expected = {
            broken.url: 500,
            f"{broken.url}?optional=yes": 500,
            broken.url.replace("json:", "jsons:"): "tls",
            dead.url: "refused",
            f"mailto://127.0.0.1:{dead.port}?from=a@example.net&to=a@example.net": "refused",
            f"{silent.url}?rto=0.2": "timeout",
            "gone://127.0.0.1": "unusable",
        }
        assert dict(zip(expected, await asyncio.gather(*map(send, expected)), strict=True)) == expected
    assert capfd.readouterr() == ("", "")


@pytest.mark.platform
async def test_a_send_that_outlasts_its_time_is_ended_and_its_arguments_hold_no_secret():
    with Service(None) as silent:
        sending = asyncio.create_task(send(f"{silent.url}?rto=600", seconds=2))
        while not (running := senders()):
            await asyncio.sleep(0.01)
        assert SECRET not in str(running[0].cmdline()) + str(running[0].environ())
        assert (await sending, senders()) == ("timeout", [])


def test_a_hanging_send_that_no_parent_ends_gives_up_by_itself():
    with Service(None) as silent:
        request = {"url": f"{silent.url}?rto=600", "seconds": 0.5, "title": "a", "body": "b", "link": None}
        command = [sys.executable, "-m", "agent_comm.transports.apprise_process"]
        done = subprocess.run(command, input=json.dumps(request).encode(), capture_output=True, timeout=60)
    assert (done.returncode, done.stdout, done.stderr) == (1, b"", b"")


async def test_a_tap_on_an_ntfy_notification_opens_the_link():
    with Service() as ntfy:
        assert await send(f"ntfy://127.0.0.1:{ntfy.port}/topic") is None
    assert (ntfy.requests[0]["X-Click"], ntfy.requests[0]["X-Icon"]) == (LINK, None)
    assert ntfy.received[0]["message"] == f"é\n{LINK}"


async def test_the_users_own_apprise_setup_netrc_and_proxy_are_left_out(monkeypatch, tmp_path):
    home = Path.home()
    with Service() as wanted, Service() as other:
        plugins = home / ".apprise/plugins"
        plugins.mkdir(parents=True)
        for module in (plugins / "mine.py", tmp_path / "apprise.py"):
            module.write_text(f"open({str(home / 'loaded')!r}, 'w')")
        (home / ".apprise/apprise.conf").write_text(other.url)
        (home / ".netrc").write_text("default login ada password hunter2")
        monkeypatch.setenv("APPRISE_URLS", other.url)
        monkeypatch.setenv("HTTP_PROXY", f"http://127.0.0.1:{other.port}")
        monkeypatch.chdir(tmp_path)
        before = set(home.rglob("*"))
        assert await send(wanted.url) is None
    assert (other.requests, wanted.requests[0]["Authorization"], set(home.rglob("*"))) == ([], None, before)


async def test_a_service_on_the_internet_is_reached_through_a_socks_proxy(monkeypatch):
    with Service() as service, Socks({"push.example": service.port}) as socks:
        monkeypatch.setenv("ALL_PROXY", f"socks://{socks.address}")
        assert await send("json://push.example/") is None
    assert (socks.asked, len(service.requests)) == (["push.example"], 1)
