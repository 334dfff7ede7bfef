"""Where a person's phone finds the dashboard.

A browser keeps a sign-in for one origin only. So the QR code that signs a phone in and the link in a notification must
name the same URL, and both get it from `phone_base`.
"""

import ipaddress
import json
from urllib.parse import urlsplit

from agent_comm.node import urls
from agent_comm.node.spool.database import Snapshot

_TAILNET = (ipaddress.ip_network("100.64.0.0/10"), ipaddress.ip_network("fd7a:115c:a1e0::/48"))


def advertised(db: Snapshot) -> list[str]:
    """The URLs that the relay gave as its own when it last started."""
    found: list[str] = json.loads(db.meta("urls") or "[]")
    return found


def phone_base(db: Snapshot) -> str | None:
    """The advertised URL that suits a phone best: HTTPS, then a tailnet's, then any other, and loopback last.

    None if the relay has no open port.
    """
    return min(advertised(db), key=_rank, default=None)


def link(base: str, fragment: str) -> str:
    """The page's URL at a view, such as `/inbox`, or with a token that signs in. No server is sent a fragment."""
    return f"{base}/dashboard/#{fragment}"


def is_loopback(base: str) -> bool:
    """Whether only this device can open the URL."""
    return urls.is_loopback(urlsplit(base).hostname or "")


def is_exposed(base: str) -> bool:
    """Whether the token and the mail would cross a network unencrypted."""
    return not (base.startswith("https:") or is_loopback(base) or _is_tailnet(base))


def _is_tailnet(base: str) -> bool:
    host = (urlsplit(base).hostname or "").rstrip(".")
    if urls.is_address(host):
        return any(ipaddress.ip_address(host) in network for network in _TAILNET)
    return host.endswith(".ts.net")


def _rank(base: str) -> tuple[bool, bool, bool]:
    return is_loopback(base), not base.startswith("https:"), is_exposed(base)
