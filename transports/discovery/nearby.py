"""Where to look for a node that this one does not know yet: whatever mDNS announces, and the tailnet's machines."""

import asyncio
import contextlib
from importlib.util import find_spec

from agent_comm.node import urls
from agent_comm.node.settings import DiscoverySettings
from agent_comm.transports.discovery import interfaces, tailscale

# A browser asks at once and again after a second, and a responder may hold its answer back for up to a second.
_BROWSE_SECONDS = 2.5
# From each source, so that neither can crowd out the other
_MAX_URLS = 256


def has_mdns(sources: DiscoverySettings) -> bool:
    return sources.mdns and find_spec("zeroconf") is not None


async def relay_urls(sources: DiscoverySettings) -> list[str]:
    announced, tailnet = await asyncio.gather(_announced(sources), _on_tailnet(sources))
    return list(dict.fromkeys(announced[:_MAX_URLS] + tailnet[:_MAX_URLS]))


async def _announced(sources: DiscoverySettings) -> list[str]:
    found: dict[str, list[str]] = {}
    if has_mdns(sources) and (addresses := interfaces.addresses()):
        from agent_comm.transports.discovery.mdns import UNAVAILABLE, Mdns

        with contextlib.suppress(*UNAVAILABLE):
            mdns = Mdns("", addresses, None, found.__setitem__)
            try:
                await asyncio.sleep(_BROWSE_SECONDS)
            finally:
                await mdns.close()
    return [url for listed in found.values() for url in listed]


async def _on_tailnet(sources: DiscoverySettings) -> list[str]:
    tailnet = await asyncio.to_thread(tailscale.machines) if sources.tailscale else []
    return [url for machine in tailnet if machine.is_online for url in machine.urls([urls.DEFAULT_PORT])]
