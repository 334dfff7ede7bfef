"""An invitation as it is typed, and any content under a checksum that holds, as far as `join` reads it."""

import contextlib
import hashlib

from agent_comm.crypto.encoding import b32
from agent_comm.crypto.invitations import Invitation
from agent_comm.crypto.keys import Identity
from agent_comm.node import urls, validation
from agent_comm.node.errors import AgentCommError

WORDS = (
    "acinv1",
    " http://",
    " https://",
    "[",
    "]",
    "[::1]",
    ":",
    ":0",
    "@",
    "%",
    "%25",
    "/",
    "?",
    "#",
    "xn--",
    "\u2100",
)


def _read(token):
    try:
        invitation = Invitation.parse(validation.text(token, "The invitation"))
    except AgentCommError:
        return
    assert Invitation.parse(invitation.token) == invitation
    for url in invitation.urls:
        try:
            base = urls.base_url(url)
        except AgentCommError:
            continue
        assert urls.base_url(base) == base
        urls.is_nearby(base)


def check(data):
    _read(data.decode(errors="surrogateescape"))
    content = bytes(96) + data
    _read("acinv1" + b32(content + hashlib.sha256(content).digest()[:4]))


@contextlib.contextmanager
def target(_):
    places = ("http://desk.invalid:8420", "https://[fd00::1]:443/relay", "http://192.0.2.1", "bücher.invalid")
    token = Invitation(Identity(b"i" * 32).id, "ab" * 32, b"s" * 32, places).token
    yield [token.encode(), f'"{token[:70].upper()}-\n  {token[70:]}"'.encode(), " ".join(places).encode()], check
