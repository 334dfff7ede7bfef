"""Which proxy, if any, carries a call: the user's proxy variables, less what a proxy cannot reach or should not see."""

import contextlib
import ipaddress
import urllib.request
from urllib.parse import SplitResult, urlsplit

from agent_comm.node import urls

_SCHEMES = ("http", "https", "socks5", "socks5h")
# The port that Tailscale's guides give its proxy. Any other proxy on loopback leads to the web, and while Tailscale
# is off it would be handed the tokens and mail that were meant for the tailnet.
_TAILSCALE_PORT = 1055


def for_url(url: str) -> str | None:
    """The URL of the proxy to use, or None for a direct call. Raises ValueError if that proxy cannot be used."""
    parts = urlsplit(url)
    host = parts.hostname or ""
    if urls.is_nearby(url) and not urls.is_tailnet(host):
        return None
    variables = urllib.request.getproxies()
    scheme = parts.scheme if variables.get(parts.scheme, "").strip() else "all"
    given = variables.get(scheme, "").strip()
    if not given or urllib.request.proxy_bypass(parts.netloc) or _is_exempt(host, variables.get("no", "")):
        return None
    proxy = urlsplit(normalized(given))
    if urls.is_tailnet(host) and not _is_userspace_tailscale(proxy):
        return None
    # The value may hold a password, so the error does not quote it.
    if proxy.scheme not in _SCHEMES or not proxy.hostname:
        raise ValueError(f"{scheme.upper()}_PROXY must be a URL that starts with http://, https:// or socks5://")
    return proxy.geturl()


def normalized(proxy: str) -> str:
    """A proxy variable's value as HTTP libraries take it. GNOME and others write `socks://` for SOCKS5."""
    proxy = proxy.strip().strip('"')
    scheme, _, rest = proxy.rpartition("://")
    return f"{ {'': 'http', 'socks': 'socks5h'}.get(scheme.lower(), scheme.lower()) }://{rest}"


def _is_exempt(host: str, no_proxy: str) -> bool:
    """Whether NO_PROXY has the host in a form that urllib does not read: a network, an IPv6 address, or a listed *."""
    for entry in map(str.strip, no_proxy.split(",")):
        with contextlib.suppress(ValueError):
            if entry == "*" or ipaddress.ip_address(host) in ipaddress.ip_network(entry, strict=False):
                return True
    return False


def _is_userspace_tailscale(proxy: SplitResult) -> bool:
    """In its userspace mode Tailscale has no interface, and calls out only through its proxy on loopback."""
    # Imported here so that a client without a proxy loads no psutil.
    from agent_comm.transports.discovery import interfaces

    is_its_address = urls.is_loopback(proxy.hostname or "") and proxy.netloc.endswith(f":{_TAILSCALE_PORT}")
    return is_its_address and not any(map(urls.is_tailnet, interfaces.addresses()))
