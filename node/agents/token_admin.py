"""Creating, listing and revoking bearer tokens. This loads SQLModel, so only the `token` command imports it."""

from collections.abc import Sequence

from agent_comm.crypto.encoding import Json
from agent_comm.node import names, validation
from agent_comm.node.agents import registry, tokens
from agent_comm.node.agents.directory import LOCAL, Directory, canonical_name
from agent_comm.node.agents.tokens import Scope, Token
from agent_comm.node.errors import AgentCommError, quote
from agent_comm.node.spool import orm
from agent_comm.node.spool.database import Snapshot, Spool, SpoolReader, Transaction
from agent_comm.node.spool.models.a2a import A2aCallerRow
from agent_comm.node.spool.models.agents import McpTokenRow


def create(spool: Spool, agent: str, toolsets: Sequence[str]) -> Json:
    """Makes a token that acts as an agent, and registers the agent."""
    with spool.write() as tx:
        name = registry.ensure_registered(tx, agent, implicit=False)
        return save(tx, *tokens.generate(tx.now, None, name, ",".join(toolsets)))


def create_scoped(spool: Spool, scope: Scope) -> Json:
    with spool.write() as tx:
        return save(tx, *tokens.generate(tx.now, scope))


def save(tx: Transaction, text: str, token: Token) -> Json:
    """Stores a new token. The result is the only place where its text appears."""
    orm.save(tx, McpTokenRow(**token._asdict()))
    return {"success": True, "token": text, **_shown(tx, token)}


def listed(spool: SpoolReader) -> Json:
    with spool.read() as db:
        found = sorted(_select(db), key=lambda token: (token.agent, token.created_at))
        shown = [_shown(db, token) for token in found if not token.has_lapsed(db.now)]
    return {"count": len(shown), "tokens": shown}


def revoke(spool: Spool, which: str) -> Json:
    """Deletes the token that has this id or text, or else all the tokens of this agent or A2A caller.

    A caller and its tasks end with its token. Their mail stays.
    """
    text = validation.label(which, "The token's id")
    is_token = text.startswith(tuple(tokens.PREFIXES.values()))
    with spool.write() as tx:
        chosen = McpTokenRow.id == (tokens.id_of(text) if is_token else text.lower())
        if not _select(tx, chosen):
            agent = registry.local_name(tx, text) if "@" in text else canonical_name(tx, LOCAL, names.fold(text))
            caller = orm.first(tx, A2aCallerRow, A2aCallerRow.name == agent)
            chosen = McpTokenRow.id == caller.token if caller else McpTokenRow.agent == agent
        shown = [_shown(tx, token) for token in _select(tx, chosen)]
        for token in _select(tx, chosen):
            if caller := _caller(tx, token):
                orm.delete(tx, A2aCallerRow, A2aCallerRow.name == caller.name)
                registry.forget(tx, caller.name)
        if not orm.delete(tx, McpTokenRow, chosen):
            what = "That token is not known here" if is_token else f"No token has the id or agent {quote(text)}"
            raise AgentCommError(f"{what}. See: agent-comm token list", code="unknown_token")
    return {"success": True, "count": len(shown), "tokens": shown}


def _select(db: Snapshot, *where: object) -> list[Token]:
    return [Token(**row.model_dump()) for row in orm.select(db, McpTokenRow, *where)]


def _caller(db: Snapshot, token: Token) -> A2aCallerRow | None:
    return orm.first(db, A2aCallerRow, A2aCallerRow.token == token.id) if token.scope == "a2a" else None


def _shown(db: Snapshot, token: Token) -> Json:
    opens: Json = {"scope": token.scope, "agent_id": None, "toolsets": []}
    if token.device:
        opens["device"] = token.device
    if caller := _caller(db, token):
        opens["agent_id"] = Directory(db).display_name(LOCAL, caller.name)
        opens["to"] = Directory(db).full_address(caller.node, caller.agent)
    if not token.scope:
        opens = {"agent_id": Directory(db).display_name(LOCAL, token.agent), "toolsets": token.toolsets.split(",")}
    last_used = token.used_at and validation.iso(token.used_at)
    return {"id": token.id, **opens, "created_at": validation.iso(token.created_at), "last_used": last_used}
