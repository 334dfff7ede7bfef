"""Checking bearer tokens, and the dashboard's links and visits. token_admin.py creates, lists and revokes tokens.

A token opens one thing: MCP over HTTP as one agent, or one scope. The spool keeps only its hash. node/a2a/ says
who holds a token of the scope `a2a`, and which agent it reaches.
"""

import contextlib
import hashlib
import hmac
import os
from typing import Literal, NamedTuple

from agent_comm.node.agents import store
from agent_comm.node.errors import AgentCommError
from agent_comm.node.settings import DAY
from agent_comm.node.spool.database import Snapshot, Spool, Transaction, stall_timeout

Scope = Literal["dashboard", "metrics", "a2a"]

# How a token's text starts, by its scope. An agent's token has no scope.
PREFIXES: dict[Scope | None, str] = {None: "acmcp_", "dashboard": "acdash_", "metrics": "acmetrics_", "a2a": "acagent_"}
# A scope is stored in place of an agent's name, after this mark, with which no name can start.
SCOPE_MARK = "/"
_DASHBOARD = SCOPE_MARK + "dashboard"
# Two kinds of dashboard token lapse, and store their kind in place of toolsets. A link's token can only be exchanged
# for a visit's, once, so a copy in a browser's history or a list of processes is worth nothing afterwards.
_LINK, _VISIT = "link", "visit"
LINK_SECONDS = 600.0
VISIT_IDLE_SECONDS = 90 * DAY
# Before spool format 13 a visit had no label, and lapsed this soon. One that has lapsed must not come back.
_UNLABELLED_IDLE_SECONDS = 7 * DAY
_ID_BYTES = 6
# Every request is a use, but need not cost a write.
_USED_SECONDS = 60.0
_STALL_SECONDS = 0.2


class Token(NamedTuple):
    """What the spool keeps of a token: a row of `mcp_tokens`."""

    id: str
    digest: bytes
    agent: str
    toolsets: str
    created_at: float
    used_at: float | None = None
    label: str | None = None

    @property
    def scope(self) -> str | None:
        return self.agent.removeprefix(SCOPE_MARK) if self.agent.startswith(SCOPE_MARK) else None

    @property
    def device(self) -> str | None:
        """What holds a dashboard's token, as far as that is known."""
        unlabelled = {_LINK: "An unused sign-in link", _VISIT: "A browser", "": "A token to paste"}
        return self.label or unlabelled[self.toolsets] if self.agent == _DASHBOARD else None

    def has_lapsed(self, now: float) -> bool:
        if (self.agent, self.toolsets) == (_DASHBOARD, _VISIT):
            idle = now - (self.used_at or self.created_at)
            return idle > (VISIT_IDLE_SECONDS if self.label else _UNLABELLED_IDLE_SECONDS)
        return (self.agent, self.toolsets) == (_DASHBOARD, _LINK) and abs(now - self.created_at) > LINK_SECONDS


class Grant(NamedTuple):
    id: str
    agent: str
    toolsets: tuple[str, ...]


def digest(token: str) -> bytes:
    """A token's SHA-256. A token is 256 random bits, so a slow hash would add nothing."""
    return hashlib.sha256(token.encode(errors="replace")).digest()


def id_of(token: str) -> str:
    return digest(token)[:_ID_BYTES].hex()


def generate(now: float, scope: Scope | None, agent: str = "", toolsets: str = "") -> tuple[str, Token]:
    """A new token for a scope, or else for an agent: its text, and the row to store."""
    text = PREFIXES[scope] + os.urandom(32).hex()
    return text, Token(id_of(text), digest(text), SCOPE_MARK + scope if scope else agent, toolsets, now)


def unlapsed(db: Snapshot) -> list[Token]:
    return [token for token in map(Token._make, db.rows(store.TOKENS)) if not token.has_lapsed(db.now)]


def admit(spool: Spool, token: str) -> Grant | None:
    """What an agent's token allows, if it is valid now."""
    found = _use(spool, token, None)
    return Grant(found.id, found.agent, tuple(found.toolsets.split(","))) if found else None


def opens(spool: Spool, token: str, scope: Scope) -> bool:
    found = _use(spool, token, scope)
    return found is not None and found.toolsets != _LINK


def _use(spool: Spool, token: str, scope: Scope | None) -> Token | None:
    """The stored token if it is valid now and has this scope. Records the use."""
    with spool.read() as db:
        row, now = db.row(store.TOKEN, id_of(token)), db.now
    if row is None or not hmac.compare_digest(row["digest"], digest(token)):
        return None
    if (found := Token(*row)).scope != scope or found.has_lapsed(now):
        return None
    if abs(now - (found.used_at or 0)) > _USED_SECONDS:
        # A full disk or a suspended writer must not keep anyone from reading.
        with contextlib.suppress(AgentCommError), stall_timeout(_STALL_SECONDS), spool.write() as tx:
            tx.execute(store.NOTE_TOKEN_USED, now, found.id)
    return found


def create_link(spool: Spool) -> tuple[str, float]:
    """A token for a link to the dashboard, and when it lapses. Deletes the links and visits that have lapsed."""
    with spool.write() as tx:
        for old in map(Token._make, tx.rows(store.TOKENS)):
            if old.has_lapsed(tx.now):
                tx.execute(store.DELETE_TOKEN, old.id, old.agent, old.toolsets)
        return _add_for_dashboard(tx, _LINK), tx.now + LINK_SECONDS


def redeem(spool: Spool, token: str, label: str = "A browser") -> str:
    """The token for a browser to keep: a new visit's in exchange for a link's, or else the one that it gave."""
    if found := _use(spool, token, "dashboard"):
        if found.toolsets != _LINK:
            return token
        with spool.write() as tx:
            if tx.execute(store.DELETE_TOKEN, found.id, _DASHBOARD, _LINK).rowcount:
                return _add_for_dashboard(tx, _VISIT, label)
    cause = "That link or token is not valid. A link works once, within 10 minutes."
    raise AgentCommError(f"{cause} Get a new one: agent-comm dashboard", code="unauthorized")


def end_visit(spool: Spool, token: str) -> None:
    """Deletes a visit's token. One that a person made stays, since it may be in use elsewhere."""
    with spool.write() as tx:
        tx.execute(store.DELETE_TOKEN, id_of(token), _DASHBOARD, _VISIT)


def _add_for_dashboard(tx: Transaction, kind: str, label: str | None = None) -> str:
    text, token = generate(tx.now, "dashboard", toolsets=kind)
    tx.execute(store.ADD_TOKEN, *token._replace(label=label))
    return text
