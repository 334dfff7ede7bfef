"""Signs of life for systemd. They come from the event loop, so a relay whose loop hangs is restarted."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from agent_comm.relay import readiness
from agent_comm.relay.state import Relay
from agent_comm.relay.tasks import running


@contextlib.asynccontextmanager
async def service(relay: Relay) -> AsyncIterator[None]:
    seconds = readiness.watchdog_seconds()
    async with running(*([_beat(seconds / 4)] if seconds else [])):
        yield


async def _beat(seconds: float) -> None:
    while True:
        await asyncio.sleep(seconds)
        readiness.tell(readiness.ALIVE)
