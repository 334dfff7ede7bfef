"""Bearer tokens for MCP over HTTP. Each stands for one agent, and the spool keeps only its hash."""

import contextlib
import hashlib
import hmac
import os
from collections.abc import Sequence
from dataclasses import dataclass

from agent_comm.crypto.encoding import Json
from agent_comm.node import names, registry, values
from agent_comm.node.directory import Directory
from agent_comm.node.errors import AgentCommError, quote
from agent_comm.node.spool import Row, Snapshot, Spool

_PREFIX = "acmcp_"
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
    return {
        "id": row["id"],
        "agent_id": Directory(db).spelling("", row["agent"]),
        "toolsets": row["toolsets"].split(","),
        "created_at": values.iso(row["created_at"]),
        "last_used": row["used_at"] and values.iso(row["used_at"]),
    }


def create(spool: Spool, agent: str, toolsets: Sequence[str]) -> Json:
    """Registers the agent too. The result is the only place where the token appears."""
    token = _PREFIX + os.urandom(32).hex()
    with spool.write() as tx:
        name = registry.enrol(tx, agent, implicit=False)
        row = tx.rows(
            "INSERT INTO mcp_tokens VALUES (?, ?, ?, ?, ?, NULL) RETURNING *",
            *(_id(token), digest(token), name, ",".join(toolsets), tx.now),
        )[0]
        return {"success": True, "token": token, **_shown(tx, row)}


def listed(spool: Spool) -> Json:
    with spool.read() as db:
        found = [_shown(db, row) for row in db.rows("SELECT * FROM mcp_tokens ORDER BY agent, created_at")]
    return {"count": len(found), "tokens": found}


def revoke(spool: Spool, which: str) -> Json:
    """`which` is a token's id, the token itself, or an agent, which loses all of its tokens."""
    text = values.label(which, "The token's id")
    is_token = text.startswith(_PREFIX)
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
    """What the token allows, if it is good now."""
    with spool.read() as db:
        row, now = db.row("SELECT * FROM mcp_tokens WHERE id = ?", _id(token)), db.now
    if row is None or not hmac.compare_digest(row["digest"], digest(token)):
        return None
    if abs(now - (row["used_at"] or 0)) > _USED_SECONDS:
        # A full disk must not keep anyone from reading.
        with contextlib.suppress(AgentCommError), spool.write() as tx:
            tx.run("UPDATE mcp_tokens SET used_at = ? WHERE id = ?", now, row["id"])
    return Grant(row["id"], row["agent"], tuple(row["toolsets"].split(",")))
