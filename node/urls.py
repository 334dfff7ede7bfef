"""The URLs at which relays are reached."""

import ipaddress
import re
from urllib.parse import urlsplit

from agent_comm.node import validation
from agent_comm.node.errors import InvalidInput, quote

DEFAULT_PORT = 8420
# The `meta` key of the NATS servers that the relay was last started with. Cards say only that there are some.
NATS_SERVERS = "nats"

_HOST = re.compile(r"[a-z0-9_]([a-z0-9_.-]*[a-z0-9.])?")
_PATH = re.compile(r"[\w/.~%+-]*", re.ASCII)
_NEARBY_DOMAINS = (".localhost", ".local", ".lan", ".home", ".internal", ".home.arpa", ".localdomain", ".ts.net")
_TAILNET = ipaddress.ip_network("100.64.0.0/10"), ipaddress.ip_network("fd7a:115c:a1e0::/48")


def build(host: str, port: int) -> str:
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def base_url(given: object) -> str:
    """A relay's URL without a final slash. `desk` and `desk:9000` mean plain HTTP, by default on the usual port."""
    text = validation.text(given, "The URL").strip()
    bare = "://" not in text
    try:
        if bare and ":" in text and _address(text):
            text = f"[{text}]"
        parts = urlsplit(f"http://{text}" if bare else text)
        host = parts.hostname or ""
        host = host if _address(host) else host.encode("idna").decode()
        port = parts.port or (DEFAULT_PORT if bare else None)
        valid = (
            parts.scheme in ("http", "https")
            and len(text) <= 512
            and (_address(host) or _HOST.fullmatch(host))
            and _PATH.fullmatch(parts.path)
            and not (parts.query or parts.fragment or "@" in parts.netloc or "%" in host)
        )
    except ValueError:
        valid = False
    if not valid:
        remedy = "Give one like http://192.0.2.7:8420 or https://host/path."
        raise InvalidInput(f"{quote(text)} is not a relay's URL. {remedy}")
    host = f"[{host}]" if ":" in host else host
    return f"{parts.scheme}://{host}{f':{port}' if port else ''}{parts.path.rstrip('/')}"


def shortest(url: str) -> str:
    """The least that a person must type for `base_url` to give this URL."""
    parts = urlsplit(url)
    return next((form for form in (parts.hostname, parts.netloc) if form and base_url(form) == url), url)


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def is_address(host: str) -> bool:
    return _address(host) is not None


def is_loopback(host: str) -> bool:
    address = _address(host)
    return address.is_loopback if address else host.lower() == "localhost"


def is_tailnet(host: str) -> bool:
    address = _address(host)
    return any(address in network for network in _TAILNET) if address else host.rstrip(".").endswith(".ts.net")


def is_nearby(url: str) -> bool:
    """Whether a URL is on loopback, a LAN or a tailnet, which a web proxy cannot reach and should not see."""
    host = (urlsplit(url).hostname or "").rstrip(".")
    if address := _address(host):
        return not address.is_global
    return "." not in host or host.endswith(_NEARBY_DOMAINS)
