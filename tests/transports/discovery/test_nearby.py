import asyncio
import json

from agent_comm.node.settings import DiscoverySettings
from agent_comm.transports.discovery import nearby, tailscale


def test_a_search_covers_a_bounded_number_of_online_machines_unless_it_is_turned_off(monkeypatch):
    peers = {n: {"TailscaleIPs": [f"100.64.{n // 250}.{n % 250}"], "Online": n > 0} for n in range(300)}
    tailnet = tailscale.parse(json.dumps({"BackendState": "Running", "Peer": peers}).encode())
    monkeypatch.setattr(tailscale, "machines", lambda: tailnet)
    found = asyncio.run(nearby.relay_urls(DiscoverySettings(mdns=False)))
    assert (len(found), found[0]) == (256, "http://100.64.0.1:8420")
    assert asyncio.run(nearby.relay_urls(DiscoverySettings(mdns=False, tailscale=False))) == []
