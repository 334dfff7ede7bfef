"""Giving an agent a new name.

Its first name stays its key, in the spool and on the wire, and each later name is an alias of that. So nothing has to
move, on this node or any other: its inbox, spaces, trust and secrets stay, and every name that it has had resolves.
"""

from agent_comm.crypto.encoding import Json
from agent_comm.node import names
from agent_comm.node.agents import registry, secrets
from agent_comm.node.agents.directory import Directory
from agent_comm.node.errors import AgentCommError, quote
from agent_comm.node.names import POSTMASTER
from agent_comm.node.spool.database import Snapshot, Spool

# They all travel on the node's card.
MAX_NAMES = 32

# Taking over a name that has a past would hand the agent another's mail, or hand that one's token this agent.
_USES = (
    "agents WHERE name = ?",
    "aliases WHERE node = '' AND alias = ?",
    "mcp_tokens WHERE agent = ?",
    "signal_sources WHERE name = ?",
    "messages WHERE origin = '' AND sender = ?",
    "deliveries WHERE node = '' AND agent = ?",
)


def rename(spool: Spool, agent: str, new_name: str) -> Json:
    spelling, alias = names.display_name(new_name), names.canonical(new_name)
    with spool.write() as tx:
        name = registry.heartbeat(tx, agent)
        was = Directory(tx).spelling("", name)
        if registry.local_name(tx, alias) != name:
            _check_free(tx, name, alias)
            tx.execute("INSERT INTO aliases VALUES (?, '', ?)", alias, name)
            # Only the conversation that chose the new name may get it back.
            tx.execute(
                """DELETE FROM window_history WHERE agent = ?1
                AND thread != (SELECT thread FROM window_history WHERE agent = ?1 ORDER BY id DESC LIMIT 1)""",
                name,
            )
        tx.execute("UPDATE agents SET spelling = ? WHERE name = ?", spelling, name)
        return {"success": True, "agent_id": spelling, "address": Directory(tx).full_address("", name), "was": was}


def _check_free(db: Snapshot, name: str, alias: str) -> None:
    if (
        alias == POSTMASTER
        or secrets.held(db, alias)
        or any(db.row(f"SELECT 1 FROM {use} LIMIT 1", alias) for use in _USES)
    ):
        raise AgentCommError(
            f"The name {quote(alias)} is or was another agent's on this node. Choose another.", code="name_taken"
        )
    if db.value("SELECT count(*) FROM aliases WHERE node = '' AND name = ?", name) >= MAX_NAMES:
        raise AgentCommError(
            f"An agent may have {MAX_NAMES} new names in its life. Go back to an earlier one.", code="limit_exceeded"
        )
