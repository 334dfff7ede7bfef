"""Notifying systemd that a program is ready, and that it is still alive."""

import asyncio
import logging
import os
import socket
import sys

log = logging.getLogger(__name__)

READY = "READY=1"
_ALIVE = "WATCHDOG=1"
# A start may take ten minutes more. After a restart in place it is the watchdog that waits, and not the start.
STILL_STARTING = f"EXTEND_TIMEOUT_USEC=600000000\n{_ALIVE}"


async def feed_watchdog() -> None:
    """Notifies systemd's watchdog, if it has one on this process, so that an event loop that hangs is restarted."""
    microseconds, pid = os.environ.get("WATCHDOG_USEC", ""), str(os.getpid())
    if microseconds.isdecimal() and int(microseconds) and os.environ.get("WATCHDOG_PID", pid) == pid:
        while True:
            await asyncio.sleep(int(microseconds) / 1e6 / 4)
            notify(_ALIVE)


def notify(state: str) -> None:
    address = os.environ.get("NOTIFY_SOCKET", "")
    if sys.platform != "win32" and address.startswith(("/", "@")):
        try:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
                channel.settimeout(5)
                channel.sendto(state.encode(), "\0" + address[1:] if address[0] == "@" else address)
        except OSError as error:
            log.warning("Cannot notify the service manager of %s: %s", state, error)
