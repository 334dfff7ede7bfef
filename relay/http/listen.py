"""The relay's sockets, and the URLs that it gives out for them."""

import contextlib
import errno
import os
import socket

import psutil

from agent_comm.node import urls
from agent_comm.node.errors import AgentCommError, quote
from agent_comm.relay.context import Options
from agent_comm.transports.discovery import interfaces

_EVERYWHERE = ("0.0.0.0", "::", "")


def _host(options: Options) -> str:
    return options.host.strip().removeprefix("[").removesuffix("]")


def is_loopback(options: Options) -> bool:
    return urls.is_loopback(_host(options))


def bind(options: Options) -> list[socket.socket]:
    """Opens the listening sockets. All interfaces means both IP versions, where the system has both."""
    host = _host(options)
    try:
        first = _listen("0.0.0.0" if host in _EVERYWHERE else host, options.port)
    except (OSError, UnicodeError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            cause = f"Port {options.port} is taken by {_owner(options.port)}. Stop that, or choose another with --port."
            raise AgentCommError(cause, code="port_taken") from None
        raise AgentCommError(
            f"Cannot listen on {quote(host)}, port {options.port}: {getattr(error, 'strerror', error)}. Choose another "
            "with --host or --port.",
            code="cannot_listen",
        ) from None
    sockets = [first]
    if host in _EVERYWHERE:
        with contextlib.suppress(OSError):
            sockets.append(_listen("::", first.getsockname()[1]))
    return sockets


def _listen(host: str, port: int) -> socket.socket:
    # asyncio turns Nagle's delay off only on sockets that name their protocol.
    found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM, proto=socket.IPPROTO_TCP)
    family, kind, protocol, _, address = min(found, key=lambda entry: entry[0])
    listener = socket.socket(family, kind, protocol)
    try:
        if os.name == "posix":
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        if family == socket.AF_INET6:
            listener.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 1)
        listener.bind(address)
        listener.listen(512)
    except OSError:
        listener.close()
        raise
    return listener


def _owner(port: int) -> str:
    with contextlib.suppress(psutil.Error, OSError):
        for connection in psutil.net_connections("tcp"):
            if connection.status == psutil.CONN_LISTEN and connection.laddr[1:] == (port,) and connection.pid:
                process = psutil.Process(connection.pid)
                ours = any(word.endswith(("agent-comm", "agent_comm")) for word in process.cmdline())
                return f"{'another agent-comm relay' if ours else quote(process.name())} (pid {process.pid})"
    return "another program"


def addresses(options: Options) -> list[str]:
    """The addresses of this device on which the relay listens."""
    host = _host(options)
    return interfaces.addresses() if host in _EVERYWHERE else [host]


def advertised(options: Options, port: int | None) -> list[str]:
    if options.advertise or port is None:
        return list(options.advertise)
    return [urls.build(address, port) for address in addresses(options) or ["127.0.0.1"]]
