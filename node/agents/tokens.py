"""Bearer tokens. Each opens one thing: MCP over HTTP as one agent, or one scope. The spool keeps only its hash."""

import contextlib
import hashlib
import hmac
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from agent_comm.crypto.encoding import Json
from agent_comm.node import names, validation
from agent_comm.node.agents import registry
from agent_comm.node.agents.directory import Directory
from agent_comm.node.errors import AgentCommError, quote
from agent_comm.node.settings import DAY
from agent_comm.node.spool.database import Row, Snapshot, Spool, SpoolReader, Transaction

Scope = Literal["dashboard", "metrics"]

_PREFIX = "acmcp_"
_PREFIXES: dict[Scope, str] = {"dashboard": "acdash_", "metrics": "acmetrics_"}
# A scope stands where an agent's name would, behind a mark that no name can start with.
_SCOPED = "/"
_DASHBOARD = _SCOPED + "dashboard"
# Two kinds of dashboard token lapse, and say so where an agent's would name its toolsets. A link's is only good for
# getting a visit's, once, so a copy in a browser's history or a list of processes is worth nothing afterwards.
_LINK, _VISIT = "link", "visit"
LINK_SECONDS = 600.0
VISIT_IDLE_SECONDS = 7 * DAY
_LAPSED = f"""agent = '{_DASHBOARD}' AND (toolsets = '{_LINK}' AND abs(?1 - created_at) > {LINK_SECONDS}
    OR toolsets = '{_VISIT}' AND ?1 - ifnull(used_at, created_at) > {VISIT_IDLE_SECONDS})"""
_ID_BYTES = 6
# Every request is a use, but need not cost a write.
_USED_SECONDS = 60.0


@dataclass(frozen=True, slots=True)
class Grant:
    id: str
    agent: str
    toolsets: tuple[str, ...]


def digest(token: str) -> bytes:
    """A token is 256 random bits, so a slow hash would add nothing."""
    return hashlib.sha256(token.encode(errors="replace")).digest()


def _id(token: str) -> str:
    return digest(token)[:_ID_BYTES].hex()


def _shown(db: Snapshot, row: Row) -> Json:
    holder = row["agent"]
    opens: Json = (
        {"scope": holder.removeprefix(_SCOPED), "agent_id": None, "toolsets": []}
        if holder.startswith(_SCOPED)
        else {"agent_id": Directory(db).spelling("", holder), "toolsets": row["toolsets"].split(",")}
    )
    return {
        "id": row["id"],
        **opens,
        "created_at": validation.iso(row["created_at"]),
        "last_used": row["used_at"] and validation.iso(row["used_at"]),
    }


def _issue(tx: Transaction, prefix: str, holder: str, toolsets: Sequence[str] = ()) -> Json:
    """The result is the only place where the token appears."""
    token = prefix + os.urandom(32).hex()
    row = tx.rows(
        "INSERT INTO mcp_tokens VALUES (?, ?, ?, ?, ?, NULL) RETURNING *",
        *(_id(token), digest(token), holder, ",".join(toolsets), tx.now),
    )[0]
    return {"success": True, "token": token, **_shown(tx, row)}


def create(spool: Spool, agent: str, toolsets: Sequence[str]) -> Json:
    """Registers the agent too."""
    with spool.write() as tx:
        return _issue(tx, _PREFIX, registry.ensure_registered(tx, agent, implicit=False), toolsets)


def create_scoped(spool: Spool, scope: Scope) -> Json:
    with spool.write() as tx:
        return _issue(tx, _PREFIXES[scope], _SCOPED + scope)


def create_link(spool: Spool) -> tuple[str, float]:
    """The secret of a link to the dashboard, and when it lapses."""
    with spool.write() as tx:
        tx.execute(f"DELETE FROM mcp_tokens WHERE {_LAPSED}", tx.now)
        return _issue(tx, _PREFIXES["dashboard"], _DASHBOARD, [_LINK])["token"], tx.now + LINK_SECONDS


def redeem(spool: Spool, token: str) -> str:
    """The token for a browser to keep: a new one for a link's secret, or else the dashboard token that it gave."""
    if (row := _use(spool, token, "dashboard")) is not None:
        if row["toolsets"] != _LINK:
            return token
        with spool.write() as tx:
            if tx.execute("DELETE FROM mcp_tokens WHERE id = ?", row["id"]).rowcount:
                return str(_issue(tx, _PREFIXES["dashboard"], _DASHBOARD, [_VISIT])["token"])
    raise AgentCommError(
        "That link or token is not valid. A link works once, within 10 minutes. Get a new one: agent-comm dashboard",
        code="unauthorized",
    )


def end_visit(spool: Spool, token: str) -> None:
    """A token that a person made stays, since it may be in use elsewhere."""
    with spool.write() as tx:
        tx.execute("DELETE FROM mcp_tokens WHERE id = ? AND agent = ? AND toolsets = ?", _id(token), _DASHBOARD, _VISIT)


def listed(spool: SpoolReader) -> Json:
    with spool.read() as db:
        rows = db.rows(f"SELECT * FROM mcp_tokens WHERE NOT ({_LAPSED}) ORDER BY agent, created_at", db.now)
        found = [_shown(db, row) for row in rows]
    return {"count": len(found), "tokens": found}


def revoke(spool: Spool, which: str) -> Json:
    """`which` is a token's id, the token itself, or an agent, which loses all of its tokens."""
    text = validation.label(which, "The token's id")
    is_token = text.startswith((_PREFIX, *_PREFIXES.values()))
    with spool.write() as tx:
        rows = tx.rows("DELETE FROM mcp_tokens WHERE id = ? RETURNING *", _id(text) if is_token else text.lower())
        if not rows:
            agent = registry.local_name(tx, text) if "@" in text else Directory(tx).key("", names.fold(text))
            rows = tx.rows("DELETE FROM mcp_tokens WHERE agent = ? RETURNING *", agent)
        if not rows:
            what = "That token is not known here" if is_token else f"No token has the id or agent {quote(text)}"
            raise AgentCommError(f"{what}. See: agent-comm token list", code="unknown_token")
        return {"success": True, "count": len(rows), "tokens": [_shown(tx, row) for row in rows]}


def admit(spool: Spool, token: str) -> Grant | None:
    """What an agent's token allows, if it is good now."""
    row = _use(spool, token, None)
    return None if row is None else Grant(row["id"], row["agent"], tuple(row["toolsets"].split(",")))


def opens(spool: Spool, token: str, scope: Scope) -> bool:
    row = _use(spool, token, scope)
    return row is not None and row["toolsets"] != _LINK


def _use(spool: Spool, token: str, scope: Scope | None) -> Row | None:
    with spool.read() as db:
        row, now = db.row(f"SELECT * FROM mcp_tokens WHERE NOT ({_LAPSED}) AND id = ?2", db.now, _id(token)), db.now
    if row is None or not hmac.compare_digest(row["digest"], digest(token)):
        return None
    if row["agent"] != _SCOPED + scope if scope else row["agent"].startswith(_SCOPED):
        return None
    if abs(now - (row["used_at"] or 0)) > _USED_SECONDS:
        # A full disk must not keep anyone from reading.
        with contextlib.suppress(AgentCommError), spool.write() as tx:
            tx.execute("UPDATE mcp_tokens SET used_at = ? WHERE id = ?", now, row["id"])
    return row
