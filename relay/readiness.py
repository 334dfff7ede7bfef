"""Telling systemd how this process is doing, as sd_notify does. Under anything else it does nothing."""

import logging
import os
import socket
import sys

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
