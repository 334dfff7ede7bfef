"""Signs of life for systemd. They come from the event loop, so a relay whose loop hangs is restarted."""

import asyncio
import contextlib
import logging
import os
import socket
import sys
from collections.abc import AsyncIterator

from agent_comm.relay.context import Relay
from agent_comm.relay.tasks import running


@contextlib.asynccontextmanager
async def service(relay: Relay) -> AsyncIterator[None]:
    seconds = watchdog_seconds()
    async with running(*([_beat(seconds / 4)] if seconds else [])):
        yield


async def _beat(seconds: float) -> None:
    while True:
        await asyncio.sleep(seconds)
        tell(ALIVE)


log = logging.getLogger(__name__)

READY = "READY=1"
ALIVE = "WATCHDOG=1"


def tell(state: str) -> None:
    address = os.environ.get("NOTIFY_SOCKET", "")
    if sys.platform != "win32" and address.startswith(("/", "@")):
        try:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
                channel.settimeout(5)
                channel.sendto(state.encode(), "\0" + address[1:] if address[0] == "@" else address)
        except OSError as error:
            log.warning("Cannot tell the service manager %s: %s", state, error)


def watchdog_seconds() -> float | None:
    """How long systemd waits for ALIVE before it restarts this process, if it watches at all."""
    microseconds, ours = os.environ.get("WATCHDOG_USEC", ""), str(os.getpid())
    if microseconds.isdecimal() and int(microseconds) and os.environ.get("WATCHDOG_PID", ours) == ours:
        return int(microseconds) / 1e6
    return None
