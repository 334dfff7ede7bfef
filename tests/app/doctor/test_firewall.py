"""What `doctor`, `setup` and `join` say of Windows' firewall."""

import contextlib
import os
import socket
import sys

import psutil
import pytest

from agent_comm.doctor import firewall
from agent_comm.node.liveness import RelayLock
from agent_comm.node.mesh import pairing
from agent_comm.transports import codes
from agent_comm.transports.http import peer
from support import windows_only

pytestmark = pytest.mark.platform

COMMAND = "netsh advfirewall firewall add rule name=agent-comm dir=in action=allow protocol=TCP localport="


@contextlib.contextmanager
def relay_at(node, url):
    """This process passes for the node's relay. It opens no port."""
    with RelayLock(node.spool.home) as lock:
        lock.describe(url)
        yield


@pytest.fixture
def add_rule(monkeypatch):
    """Rules go into a scratch key of the user's, so that the real firewall is neither read nor changed."""
    import winreg

    path = rf"Software\agent-comm-test-{os.urandom(4).hex()}"
    monkeypatch.setattr(winreg, "HKEY_LOCAL_MACHINE", winreg.HKEY_CURRENT_USER)
    monkeypatch.setattr(firewall, "RULE_KEYS", (f"{path}-absent", path))
    with winreg.CreateKey(winreg.HKEY_CURRENT_USER, path) as key:
        yield lambda rule: winreg.SetValueEx(key, rule, 0, winreg.REG_SZ, f"v2.30|Active=TRUE|Dir=In|{rule}|")
    winreg.DeleteKey(winreg.HKEY_CURRENT_USER, path)


@windows_only
def test_a_relay_that_windows_keeps_others_from_gets_the_command_that_opens_its_port(node, add_rule):
    home = node.spool.home
    with relay_at(node, "http://127.0.0.1:9000"):
        assert firewall.warnings(home) == []
    with relay_at(node, "http://0.0.0.0:9000"):
        (closed,) = firewall.check(home)
        assert (closed.code, f"{COMMAND}9000 " in closed.remedy) == ("firewall_closed", True)
        add_rule("Action=Allow|Protocol=6|LPort=9000")
        assert firewall.warnings(home) == []
        add_rule(f"Action=Block|App={psutil.Process().exe()}")
        assert [finding.code for finding in firewall.check(home)] == ["firewall_blocks"]


@pytest.mark.skipif(sys.platform == "win32", reason="WSL is Linux")
def test_doctor_says_that_a_relay_inside_wsl_cannot_be_called(node, monkeypatch):
    monkeypatch.setattr("agent_comm.service.restart_check.hung", lambda _: None)

    def found(kernel):
        monkeypatch.setattr("platform.release", lambda: kernel)
        return [each["code"] for each in node.cli("doctor", "--json").json["findings"] if each["check"] == "firewall"]

    with relay_at(node, "http://0.0.0.0:9000"):
        assert (found("6.6.87.2-microsoft-standard-WSL2"), found("6.1.0-37-amd64")) == (["inside_wsl"], [])


@pytest.mark.parametrize("kind", ["token", "code"])
def test_a_join_gets_the_firewalls_remedy_after_a_timeout_but_not_after_a_refusal(network, node, monkeypatch, kind):
    invitation = pairing.invite(network.add("desk").spool)["token"] if kind == "token" else "7-maple-otter"
    with socket.create_server(("127.0.0.1", 0)) as silent, monkeypatch.context() as patched:
        patched.setattr(peer, "_PROBE_SECONDS", 0.05)
        patched.setattr(codes, "_LOOK_UP_SECONDS", 0.05)
        join = ("join", invitation, "--url", f"127.0.0.1:{(port := silent.getsockname()[1])}")
        assert f"{COMMAND}{port} " in node.cli(*join).err
    refused = node.cli(*join).err
    assert "Connection refused" in refused and "netsh" not in refused
