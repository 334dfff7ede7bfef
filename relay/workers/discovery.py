"""Keeping addresses fresh: this node's own on its card, and hints for peers that are not where they were."""

import asyncio
import contextlib
import logging
import math
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from agent_comm.node import urls
from agent_comm.node.errors import AgentCommError
from agent_comm.node.federation import housekeeping
from agent_comm.node.settings import DiscoverySettings
from agent_comm.relay.context import Relay
from agent_comm.relay.http import listen
from agent_comm.relay.tasks import running
from agent_comm.transports.discovery import nearby, tailscale

if TYPE_CHECKING:
    from agent_comm.transports.discovery.mdns import Mdns

log = logging.getLogger(__name__)

_CHECK_SECONDS = 3.0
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
            here = relay.protocol.roster.me, listen.addresses(relay.options)
            if here != place:
                with contextlib.suppress(AgentCommError):
                    await self._moved(*here)
                    place = here
            now, missing = relay.protocol.timer(), relay.protocol.unreachable()
            if missing - missed or (missing and now - searched_at > _SEARCH_SECONDS):
                searched_at = now
                await self.search(missing)
            missed = missing
            await asyncio.sleep(_CHECK_SECONDS)

    async def _moved(self, node: str, addresses: list[str]) -> None:
        relay = self._relay
        await asyncio.to_thread(housekeeping.moved, relay.spool, listen.advertised(relay.options, relay.port))
        relay.protocol.redial(relay.protocol.roster.peers)
        await self.stop_mdns()
        if addresses and nearby.has_mdns(self._sources):
            from agent_comm.transports.discovery.mdns import UNAVAILABLE, Mdns

            try:
                self._mdns = Mdns(node, addresses, relay.port, lambda peer, found: self._hint(peer, "mdns", found))
            except UNAVAILABLE as error:
                log.warning("mDNS is not available: %s", error)

    async def stop_mdns(self) -> None:
        if self._mdns is not None:
            mdns, self._mdns = self._mdns, None
            await mdns.close()

    async def search(self, missing: set[str]) -> None:
        known = self._relay.protocol.roster
        if self._sources.tailscale:
            tailnet = await asyncio.to_thread(tailscale.machines)
            for node in missing & known.peers:
                given = known.cards[node].urls if node in known.cards else ()
                ports = sorted({urlsplit(url).port or urls.DEFAULT_PORT for url in given}) or [urls.DEFAULT_PORT]
                self._hint(node, "tailscale", tailscale.hints(tailnet, known.name(node), ports))
        if self._mdns is not None:
            await asyncio.gather(*map(self._mdns.look_up, missing))

    def _hint(self, node: str, source: str, found: list[str]) -> None:
        if node in self._relay.protocol.roster.peers and found != self._relay.hints[node].get(source, []):
            self._relay.hints[node][source] = found
            self._relay.protocol.redial([node])
            self._relay.notify_waiters()
