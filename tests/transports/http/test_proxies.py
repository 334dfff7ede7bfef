"""Proxy variables. The hosts here are made up: only the test's own proxy, on loopback, is ever called."""

import pytest

from agent_comm.node.home import Home
from agent_comm.service import jobs
from agent_comm.transports.discovery import interfaces
from agent_comm.transports.http import proxies
from support.socks import Socks

LOCAL, OFFICE = "socks5://localhost:1055", "http://proxy.example:3128"
HUB, TAILNET = "https://hub.example", "http://100.64.0.2:8420"


@pytest.fixture(autouse=True)
def no_tailnet_interface(monkeypatch):
    monkeypatch.setattr(interfaces, "addresses", lambda: ["192.0.2.1"])


@pytest.mark.parametrize(
    ("variables", "url", "expected"),
    [
        ({"ALL_PROXY": LOCAL}, HUB, LOCAL),
        ({"all_proxy": " SOCKS://localhost:1055/ "}, HUB, "socks5h://localhost:1055/"),
        ({"HTTPS_PROXY": "proxy.example:3128", "ALL_PROXY": "socks4://old"}, HUB, OFFICE),
        ({"HTTP_PROXY": OFFICE}, HUB, None),
        ({"ALL_PROXY": OFFICE, "NO_PROXY": "::1/128, [::1], 10.0.0.0/8"}, HUB, OFFICE),
        ({"ALL_PROXY": OFFICE, "NO_PROXY": "localhost, .example"}, HUB, None),
        ({"ALL_PROXY": OFFICE, "NO_PROXY": "localhost,*"}, HUB, None),
        ({"ALL_PROXY": LOCAL}, "http://127.0.0.1:8420", None),
        ({"ALL_PROXY": "socks4://old"}, "http://192.168.1.7:8420", None),
        ({"ALL_PROXY": LOCAL}, TAILNET, LOCAL),
        ({"ALL_PROXY": LOCAL}, "http://[fd7a:115c:a1e0::2]:8420", LOCAL),
        ({"ALL_PROXY": LOCAL}, "https://desk.tail0.ts.net", LOCAL),
        ({"ALL_PROXY": LOCAL, "NO_PROXY": "100.64.0.0/10"}, TAILNET, None),
        ({"ALL_PROXY": OFFICE}, TAILNET, None),
        ({"HTTP_PROXY": "http://127.0.0.1:3128"}, TAILNET, None),
        ({"ALL_PROXY": "socks5://localhost:9050"}, TAILNET, None),
    ],
)
def test_a_proxy_carries_only_what_it_can_reach(monkeypatch, variables, url, expected):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert proxies.for_url(url) == expected


def test_a_device_with_a_tailnet_interface_calls_the_tailnet_directly(monkeypatch):
    monkeypatch.setenv("ALL_PROXY", LOCAL)
    monkeypatch.setattr(interfaces, "addresses", lambda: ["192.0.2.1", "100.64.0.1"])
    assert (proxies.for_url(TAILNET), proxies.for_url(HUB)) == (None, LOCAL)


@pytest.mark.long
def test_a_node_joins_and_sends_through_a_socks_proxy_and_each_failure_names_it(make_node, monkeypatch):
    desk, laptop = make_node("desk").serve("--advertise", "http://desk.example"), make_node("laptop")
    token = desk.json("invite")["token"]
    with Socks({"desk.example": desk.port, "100.64.0.2": desk.port}) as socks:

        def refusal(proxy, url="http://desk.example"):
            monkeypatch.setenv("ALL_PROXY", proxy)
            ran = laptop.cli("join", token, "--url", url, "--json")
            assert ran.json["error"] == "unreachable"
            assert "hunter2" not in ran.out + ran.err
            return ran.err

        assert "ALL_PROXY must be a URL that starts with" in refusal(f"socks4://ana:hunter2@{socks.address}")
        assert "host or port is not valid" in refusal("socks5://ana:hunter2@127.0.0.1:port")
        assert f"(through the proxy {socks.address})" in refusal(f"socks5://{socks.address}", "http://gone.example")
        socks.hangs_up = True
        assert "does not answer as a SOCKS5 proxy" in refusal(f"socks5://ana:hunter2@{socks.address}")
        socks.hangs_up = False

        monkeypatch.setenv("ALL_PROXY", f"socks://{socks.address}")
        monkeypatch.setattr(proxies, "_TAILSCALE_PORT", socks.server_address[1])
        laptop.json("join", token, "--url", TAILNET)
        assert set(socks.asked) == {"gone.example", "100.64.0.2"}
        laptop.json("peers", "set-url", "desk", "http://desk.example")
        laptop.serve("--no-listen")
        bob = desk.client("bob")
        laptop.client("ana").send("bob@desk", "through")
        assert [message.body for message in bob.poll(wait=60)] == ["through"]
        assert "desk.example" in socks.asked


def test_a_service_gets_the_proxy_variables_that_hold_no_password(monkeypatch, tmp_path):
    monkeypatch.setattr(jobs, "_CAN_SET_VARIABLES", True)
    for name, value in {"ALL_PROXY": LOCAL, "NO_PROXY": ".lan", "HTTPS_PROXY": "ana:hunter2@proxy.example"}.items():
        monkeypatch.setenv(name, value)
    variables = jobs.new(Home(tmp_path), [jobs.SERVE]).variables
    assert {name: variables[name] for name in variables if "PROXY" in name} == {"ALL_PROXY": LOCAL, "NO_PROXY": ".lan"}
    assert jobs.environment_warning().startswith("A service does not get this shell's HTTPS_PROXY. ")
