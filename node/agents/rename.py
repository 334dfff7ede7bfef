"""Giving an agent a new name.

Its canonical name stays, in the spool and on the wire, and each later name is an alias of that. So nothing has to
move, on this node or any other: its inbox, spaces, trust and secrets stay, and every name that it has had resolves.
"""

from agent_comm.crypto.encoding import Json
from agent_comm.node import names
from agent_comm.node.agents import persons, registry, secrets, store
from agent_comm.node.agents.directory import LOCAL, Directory
from agent_comm.node.errors import AgentCommError, quote
from agent_comm.node.names import POSTMASTER
from agent_comm.node.spool.database import Spool

# Every node stores all of an agent's aliases.
MAX_NAMES = 32


def rename(spool: Spool, agent: str, new_name: str) -> Json:
    display_name, alias = names.display_name(new_name), names.canonical(new_name)
    with spool.write() as tx:
        name = registry.heartbeat(tx, agent)
        was = Directory(tx).display_name(LOCAL, name)
        if registry.local_name(tx, alias) != name:
            # A name with a past would hand this agent another's mail, or hand that one's token this agent.
            if alias == POSTMASTER or secrets.held(tx, alias) or tx.row(store.NAME_WAS_USED, alias):
                cause = f"The name {quote(alias)} is or was another agent's on this node."
                raise AgentCommError(f"{cause} Choose another.", code="name_taken")
            persons.check_not_human(Directory(tx), alias)
            # Rules go by an agent's first name, so those made for this one would no longer hold.
            if tx.row(store.IS_GOVERNED, alias):
                cause = (
                    f"The name {quote(alias)} has access rules, or is shared with a guest, for an agent yet to come."
                )
                raise AgentCommError(f"{cause} Choose another. See: agent-comm access show", code="name_taken")
            if tx.value(store.COUNT_ALIASES, name) >= MAX_NAMES:
                cause = f"An agent may have {MAX_NAMES} new names in its life."
                raise AgentCommError(f"{cause} Go back to an earlier one.", code="limit_exceeded")
            tx.execute(store.ADD_ALIAS, alias, name)
            # Only the conversation that chose the new name may get it back.
            tx.execute(store.DELETE_EARLIER_THREADS, name)
        store.update_agent(tx, name, spelling=display_name)
        address = Directory(tx).full_address(LOCAL, name)
        return {"success": True, "agent_id": display_name, "address": address, "was": was}
