"""httpx clients that reach nearby hosts directly, and the rest as the user's proxy variables say."""

import os
import ssl
from functools import cache
from typing import Any
from urllib.parse import urlsplit

import httpx
import socksio

from agent_comm.node.errors import AgentCommError
from agent_comm.transports.http import proxies

# Below the 75 s after which a relay closes an idle connection, so that one is not reused just as it is closed.
IDLE_SECONDS = 50.0
# What a request can fail with. httpx lets the last through when a SOCKS proxy hangs up, or is none.
REQUEST_ERRORS = (httpx.HTTPError, httpx.InvalidURL, socksio.SOCKSError)


@cache
def _tls() -> ssl.SSLContext:
    return httpx.create_ssl_context()


def client_options(url: str) -> dict[str, Any]:
    """The arguments of an httpx client for a URL. Raises ValueError for a proxy variable that cannot be used."""
    try:
        proxy = httpx.Proxy(address) if (address := proxies.for_url(url)) else None
    except httpx.InvalidURL:
        raise ValueError("the proxy's host or port is not valid") from None
    # Loading the certificates takes 27 ms, and plain HTTP without redirects or a proxy never looks at one.
    plain = proxy is None and url.startswith("http:")
    return {"verify": ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT) if plain else _tls(), "proxy": proxy, "trust_env": False}


def http_client(url: str) -> httpx.AsyncClient:
    limits, headers = httpx.Limits(keepalive_expiry=IDLE_SECONDS), {"accept-encoding": "identity"}
    return httpx.AsyncClient(**client_options(url), timeout=None, limits=limits, headers=headers)


def through_proxy(url: str) -> str:
    """Words to add to the cause of a failed call, which may be the proxy's doing. Empty for a direct call."""
    proxy = proxies.for_url(url)
    return f" (through the proxy {urlsplit(proxy).netloc.rpartition('@')[2]})" if proxy else ""


def bad_environment(url: str, error: Exception) -> AgentCommError:
    """The error for a client that httpx could not make."""
    return AgentCommError(f"{url}: check the proxy and certificate variables: {error}", code="unreachable")


def explain(error: BaseException) -> str:
    """The root cause of a failed request, in the system's words."""
    cause: BaseException | None = error
    # A chain of causes can be a cycle.
    for _ in range(32):
        if cause is None:
            break
        if isinstance(cause, socksio.SOCKSError):
            return "the proxy does not answer as a SOCKS5 proxy"
        if isinstance(cause, ssl.SSLError):
            return f"TLS failed: {getattr(cause, 'verify_message', None) or cause.reason}"
        if isinstance(cause, OSError) and cause.errno:
            return _reason(cause, cause.errno)
        cause = cause.exceptions[0] if isinstance(cause, BaseExceptionGroup) else cause.__cause__ or cause.__context__
    return str(error).rstrip(".") or "the connection was closed"


def _reason(error: OSError, number: int) -> str:
    # Windows has other words for it, in its user's language, and `doctor` finds its remedy by these.
    if isinstance(error, ConnectionRefusedError):
        return "Connection refused"
    # asyncio puts its own text in `strerror`. But the C library knows neither Windows' numbers nor the resolver's.
    return str(error.strerror).rstrip(".") if number < 0 or os.name == "nt" else os.strerror(number)
