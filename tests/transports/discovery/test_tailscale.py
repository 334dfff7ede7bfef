import json
import os

import pytest

from agent_comm.transports.discovery import tailscale
from support.services import script

PEERS = {
    "nodekey:1": {"HostName": "Desk.local", "DNSName": "desk.tail0.ts.net.", "TailscaleIPs": ["100.64.0.2", "fd7a::2"]},
    "nodekey:2": {"HostName": "desk", "DNSName": "desk-1.tail0.ts.net.", "TailscaleIPs": None, "Online": False},
    "nodekey:3": {"HostName": "pi", "DNSName": "", "TailscaleIPs": ["100.64.0.3"]},
    "nodekey:4": None,
    "nodekey:5": {"HostName": "desk", "TailscaleIPs": ["not/an?address"]},
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_every_machine_of_the_nodes_name_is_a_hint(encoding):
    tailnet = tailscale.parse(json.dumps({"BackendState": "Running", "Self": None, "Peer": PEERS}).encode(encoding))
    assert tailscale.hints(tailnet, "desk", [8420]) == [
        "http://100.64.0.2:8420",
        "http://[fd7a::2]:8420",
        "https://desk.tail0.ts.net",
        "https://desk-1.tail0.ts.net",
    ]
    assert tailscale.hints(tailnet, "pi", [1, 2]) == ["http://100.64.0.3:1", "http://100.64.0.3:2"]


@pytest.mark.parametrize(
    "output",
    [
        json.dumps({"BackendState": "Stopped", "Peer": PEERS}),
        '{"BackendState": "Running", "Peer": null}',
        "",
        "[]",
        "no",
    ],
)
def test_a_tailscale_that_is_stopped_alone_or_broken_gives_no_hints(output):
    assert tailscale.parse(output.encode()) == []


@pytest.mark.skipif(os.name == "nt", reason="the stand-in is a shell script")
def test_the_macos_app_is_told_to_act_as_the_command(monkeypatch, tmp_path):
    status = json.dumps({"BackendState": "Running", "Peer": {"nodekey:3": PEERS["nodekey:3"]}})
    script(tmp_path / "tailscale", f"""[ "$TAILSCALE_BE_CLI" = 1 ] && echo '{status}'""")
    monkeypatch.setenv("PATH", str(tmp_path))
    assert [machine.addresses for machine in tailscale.machines()] == [("100.64.0.3",)]
