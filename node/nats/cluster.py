"""Checking the URLs of a NATS cluster's servers."""

from collections.abc import Iterable
from urllib.parse import urlsplit

from agent_comm.node import urls
from agent_comm.node.errors import InvalidInput, quote

DEFAULT_PORT = 4222

_SCHEMES = ("nats", "tls")
_MAX_SERVERS = 16


def is_server(url: str) -> bool:
    return url.strip().lower().startswith(tuple(f"{scheme}://" for scheme in _SCHEMES))


def servers(given: Iterable[str]) -> tuple[str, ...]:
    """The server URLs in texts that each hold one or more, separated by commas or spaces."""
    texts = list(given)
    # Looked for before splitting, so that no error repeats a part of a password.
    if any("@" in text or "?" in text for text in texts):
        raise InvalidInput(
            "A NATS URL may not hold credentials, which would show in process lists and invitations. Put user and "
            "password, or token, in the [nats] table of config.toml."
        )
    found = tuple(dict.fromkeys(_server(word) for text in texts for word in text.replace(",", " ").split()))
    if len(found) > _MAX_SERVERS:
        raise InvalidInput(f"Give at most {_MAX_SERVERS} NATS servers.")
    return found


def _server(text: str) -> str:
    scheme, _, place = text.rpartition("://")
    scheme = scheme.lower() or "nats"
    try:
        parts = urlsplit(urls.base_url(f"http://{place}"))
    except InvalidInput:
        parts = None
    if parts is None or parts.path or scheme not in _SCHEMES:
        raise InvalidInput(
            f"{quote(text)} is not a NATS server's URL. Give one like nats://192.0.2.7:4222 or tls://host:4222."
        )
    return f"{scheme}://{parts.netloc}{'' if parts.port else f':{DEFAULT_PORT}'}"
