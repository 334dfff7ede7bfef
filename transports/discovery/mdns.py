"""Address hints from mDNS, with the `mdns` extra. They are only places to try: a node still has to prove who it is."""

import asyncio
import ipaddress
import logging
from collections.abc import Awaitable, Callable

from zeroconf import IPVersion, ServiceStateChange, Zeroconf
from zeroconf.asyncio import AsyncServiceBrowser, AsyncServiceInfo, AsyncZeroconf

from agent_comm.node import urls

SERVICE = "_agent-comm._tcp.local."
# What zeroconf raises where it cannot work, as when another program keeps its port to itself
UNAVAILABLE = (OSError, RuntimeError, ValueError)

# zeroconf warns, with a traceback, whenever an interface goes down, which for a laptop is ordinary.
logging.getLogger("zeroconf").setLevel(logging.ERROR)


class Mdns:
    """Announces this node, if it has a port, and reports the others. It serves one set of addresses."""

    def __init__(
        self, node: str, addresses: list[str], port: int | None, found: Callable[[str, list[str]], None]
    ) -> None:
        self._found = found
        self._tasks: set[asyncio.Future[object]] = set()
        versions = {ipaddress.ip_address(address).version for address in addresses}
        family = IPVersion.All if len(versions) > 1 else IPVersion.V6Only if 6 in versions else IPVersion.V4Only
        self._zeroconf = AsyncZeroconf(interfaces=addresses, ip_version=family)
        self._browser = AsyncServiceBrowser(self._zeroconf.zeroconf, SERVICE, handlers=[self._changed])
        if port is not None:
            own = AsyncServiceInfo(
                SERVICE, f"{node}.{SERVICE}", port=port, parsed_addresses=addresses, server=f"{node}.local."
            )
            # The name is a public key, so there is no need to probe for a rival.
            self._spawn(self._zeroconf.async_register_service(own, cooperating_responders=True))

    def _spawn(self, work: Awaitable[object]) -> None:
        self._tasks.add(task := asyncio.ensure_future(work))
        task.add_done_callback(self._tasks.discard)

    def _changed(self, zeroconf: Zeroconf, service_type: str, name: str, state_change: ServiceStateChange) -> None:
        if state_change is not ServiceStateChange.Removed:
            self._spawn(self.look_up(name.partition(".")[0]))

    async def look_up(self, node: str) -> None:
        info = AsyncServiceInfo(SERVICE, f"{node}.{SERVICE}")
        if await info.async_request(self._zeroconf.zeroconf, 3000) and info.port:
            parsed = map(ipaddress.ip_address, info.parsed_addresses())
            usable = [address for address in parsed if not (address.is_loopback or address.is_link_local)]
            self._found(node, [urls.build(str(address), info.port) for address in usable])

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await self._browser.async_cancel()
        await self._zeroconf.async_close()
