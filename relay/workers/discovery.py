"""Keeping addresses fresh: this node's own on its card, and hints for peers that are not where they were."""

import asyncio
import contextlib
import logging
import math
from collections.abc import AsyncIterator
from importlib.util import find_spec
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from agent_comm.node import urls
from agent_comm.node.errors import AgentCommError
from agent_comm.node.federation import housekeeping
from agent_comm.node.settings import DiscoverySettings
from agent_comm.relay.context import Relay
from agent_comm.relay.http import listen
from agent_comm.relay.tasks import running
from agent_comm.transports.discovery import tailscale

if TYPE_CHECKING:
    from agent_comm.transports.discovery.mdns import Mdns

log = logging.getLogger(__name__)

_LOOK_SECONDS = 3.0
_SEARCH_SECONDS = 30.0


@contextlib.asynccontextmanager
async def service(relay: Relay) -> AsyncIterator[None]:
    if listen.is_loopback(relay.options):
        yield
        return
    discovery = Discovery(relay, relay.spool.settings.table("discovery", DiscoverySettings()))
    try:
        async with running(discovery.run()):
            yield
    finally:
        await discovery.stop_mdns()


class Discovery:
    def __init__(self, relay: Relay, sources: DiscoverySettings) -> None:
        self._relay = relay
        self._sources = sources
        self._mdns: Mdns | None = None

    async def run(self) -> None:
        relay, place, missed, searched_at = self._relay, None, set[str](), -math.inf
        while True:
            here = relay.exchange.roster.me, listen.addresses(relay.options)
            if here != place:
                with contextlib.suppress(AgentCommError):
                    await self._moved(*here)
                    place = here
            now = relay.exchange.timer()
            missing = {node for node, link in relay.exchange.links.items() if link.needs_hub(now)}
            if missing - missed or (missing and now - searched_at > _SEARCH_SECONDS):
                searched_at = now
                await self.search(missing)
            missed = missing
            await asyncio.sleep(_LOOK_SECONDS)

    async def _moved(self, node: str, addresses: list[str]) -> None:
        relay = self._relay
        await asyncio.to_thread(housekeeping.moved, relay.spool, listen.advertised(relay.options, relay.port))
        for link in relay.exchange.links.values():
            link.dial_now()
        await self.stop_mdns()
        if self._sources.mdns and addresses and find_spec("zeroconf"):
            from agent_comm.transports.discovery.mdns import Mdns

            try:
                self._mdns = Mdns(node, addresses, relay.port, lambda peer, found: self._hint(peer, "mdns", found))
            except (OSError, RuntimeError, ValueError) as error:
                log.warning("mDNS is not available: %s", error)

    async def stop_mdns(self) -> None:
        if self._mdns is not None:
            mdns, self._mdns = self._mdns, None
            await mdns.close()

    async def search(self, missing: set[str]) -> None:
        known = self._relay.exchange.roster
        if self._sources.tailscale:
            tailnet = await asyncio.to_thread(tailscale.machines)
            for node in missing & known.peers:
                given = known.cards[node].urls if node in known.cards else ()
                ports = sorted({urlsplit(url).port or urls.DEFAULT_PORT for url in given}) or [urls.DEFAULT_PORT]
                self._hint(node, "tailscale", tailscale.hints(tailnet, known.name(node), ports))
        if self._mdns is not None:
            await asyncio.gather(*map(self._mdns.look_up, missing))

    def _hint(self, node: str, source: str, found: list[str]) -> None:
        link = self._relay.exchange.links.get(node)
        if link is not None and found != self._relay.hints[node].get(source, []):
            self._relay.hints[node][source] = found
            link.dial_now()
            self._relay.stir()
