"""Links that download one file of a message, for readers that are not on this device.

A link ends in a *ticket*: its claims, and their HMAC under a key made of the holder's own credentials. So nothing is
stored, and revoking a credential ends the links that were made with it.
"""

import base64
import contextlib
import hmac
import json
from typing import NamedTuple

from agent_comm.crypto.encoding import Json, dumps
from agent_comm.node.agents import registry, secrets, tokens
from agent_comm.node.attachments.manifest import Attachment
from agent_comm.node.errors import AgentCommError, quote
from agent_comm.node.mail import attachments, privacy
from agent_comm.node.settings import DAY
from agent_comm.node.spool.database import Snapshot, Spool

PATH = "/api/v1/files/"
SECONDS = DAY
# A dashboard's ticket lasts between one and two of these. Within one it stays the same, so that images load once.
DASHBOARD_SECONDS = 300

_MAX_TICKET_CHARACTERS = 4096


class _Claims(NamedTuple):
    holder: str
    """An agent's canonical name, or SCOPE_MARK and the id of a dashboard's token."""
    tokens: int
    """How many of the holder's tokens, oldest first, are part of the key. A later one must not change the key."""
    until: int
    message_id: str
    file: int


class Signer:
    """Makes one holder's tickets."""

    def __init__(self, holder: str, secret: bytes, digests: list[bytes], until: float) -> None:
        self._claims, self._key = (holder, len(digests), int(until)), secret + b"".join(digests)

    def ticket(self, message_id: str, index: int) -> str:
        claims = _encoded(dumps([*self._claims, message_id, index]).encode())
        return f"{claims}.{_signature(self._key, claims)}"

    def listed(self, relay_url: str, message_id: str, files: list[Json]) -> list[Json]:
        """All of a message's files as a reader elsewhere gets them: each with its `url`, and none with its `path`."""
        return [
            {key: value for key, value in file.items() if key != "path"}
            | {"url": f"{relay_url}{PATH}{self.ticket(message_id, index)}"}
            for index, file in enumerate(files)
        ]


def for_agent(db: Snapshot, agent: str) -> Signer:
    """Its links end with the agent's current secret, or with any token that the agent has now."""
    name = registry.local_name(db, agent)
    return Signer(name, _secrets(db, name)[0], _digests(db, name), db.now + SECONDS)


def for_dashboard(db: Snapshot, token: str) -> Signer:
    """Its tickets end within minutes, or with the page's token."""
    until = (db.now // DASHBOARD_SECONDS + 2) * DASHBOARD_SECONDS
    return Signer(tokens.SCOPE_MARK + tokens.id_of(token), b"", [tokens.digest(token)], until)


def url(db: Snapshot, agent: str, message_id: str, index: int) -> str:
    """The path, below the relay's URL, at which an agent downloads a file. For many files, use `for_agent`."""
    return PATH + for_agent(db, agent).ticket(message_id, index)


def find(spool: Spool, ticket: str) -> Attachment:
    """The file that a ticket opens. An agent's opens only mail that it sent or received."""
    with spool.read() as db:
        claims = _verified(db, ticket)
    agent = privacy.OWNER if claims.holder.startswith(tokens.SCOPE_MARK) else claims.holder
    files = attachments.of_message(spool, claims.message_id, agent)
    if claims.file not in range(len(files)):
        raise AgentCommError(f"The message {quote(claims.message_id)} has no such file.", code="no_attachments")
    return files[claims.file]


def _verified(db: Snapshot, ticket: str) -> _Claims:
    text, _, signature = ticket.partition(".")
    if (claims := _parse(text)) is None or not any(
        hmac.compare_digest(_signature(key, text).encode(), signature.encode(errors="replace"))
        for key in _keys(db, claims)
    ):
        cause = "This link is not valid, or its secret or token has been revoked."
        raise AgentCommError(f"{cause} The message's status gives a new one.", code="unauthorized")
    if db.now >= claims.until:
        raise AgentCommError("This link has expired. The message's status gives a new one.", code="stale")
    return claims


def _parse(text: str) -> _Claims | None:
    with contextlib.suppress(ValueError, TypeError, RecursionError):
        if len(text) <= _MAX_TICKET_CHARACTERS:
            claims = _Claims(*json.loads(base64.urlsafe_b64decode(f"{text}==")))
            if list(map(type, claims)) == [str, int, int, str, int]:
                return claims
    return None


def _keys(db: Snapshot, claims: _Claims) -> list[bytes]:
    """The keys with which a ticket may have been signed. An empty one, which anyone knows, is never among them."""
    digests = b"".join(_digests(db, claims.holder)[: claims.tokens])
    return [key for secret in _secrets(db, claims.holder) if (key := secret + digests)]


def _secrets(db: Snapshot, holder: str) -> list[bytes]:
    """The holder's valid secrets, the current one first, and last an empty one for the time when it had none."""
    return [*(secret.key for secret in secrets.valid(db, holder)), b""]


def _digests(db: Snapshot, holder: str) -> list[bytes]:
    if holder.startswith(tokens.SCOPE_MARK):
        found = (token for token in tokens.unlapsed(db) if token.scope == "dashboard")
        return [token.digest for token in found if tokens.SCOPE_MARK + token.id == holder]
    return [token.digest for token in tokens.unlapsed(db) if token.agent == holder]


def _signature(key: bytes, claims: str) -> str:
    # A key of its own keeps a ticket's signature from ever serving as a request's.
    return _encoded(hmac.digest(hmac.digest(key, b"agent-comm download 1", "sha256"), claims.encode(), "sha256"))


def _encoded(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")
