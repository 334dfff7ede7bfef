"""Sharing an agent's folder, ending a share, and listing shares. Readers are kept by node id, as names are reused."""

import json
import os
from collections.abc import Sequence

from agent_comm.crypto.encoding import Json, dumps
from agent_comm.node import names, validation
from agent_comm.node.agent_state.access import ANYONE, absolute
from agent_comm.node.agent_state.queries import SOURCES
from agent_comm.node.agents import registry
from agent_comm.node.agents.directory import LOCAL, AgentRef, Directory
from agent_comm.node.errors import InvalidInput, quote
from agent_comm.node.mail import routing
from agent_comm.node.spool import orm
from agent_comm.node.spool.database import Spool
from agent_comm.node.spool.models.agent_state import StateShareRow


def share(spool: Spool, agent: str, folder: str, readers: Sequence[str] = ()) -> Json:
    """Shares an agent's folder in place of any earlier one. Without `readers`, everyone on member nodes may read."""
    path = absolute(validation.text(folder, "The folder"))
    if not folder.strip() or not os.path.isdir(path):
        remedy = "Name the one that holds the agent's forge-state.json."
        raise InvalidInput(f"{quote(folder)} is not a folder. {remedy}", code="no_folder")
    warnings = []
    if not any(os.path.lexists(path / source.file) for source in SOURCES.values()):
        warnings.append(f"The folder has none of these yet: {', '.join(s.file for s in SOURCES.values())}.")
    with spool.write() as tx:
        name, directory = registry.ensure_registered(tx, agent, implicit=False), Directory(tx)
        named = sorted({_reader(directory, address) for given in readers for address in given.split(",")})
        for node in sorted({node for node, _ in named if node != LOCAL and not directory.peers[node].member}):
            warnings.append(f"{directory.node_name(node)} is a guest's machine.")
        row = StateShareRow(agent=name, folder=str(path), readers=dumps(named))
        orm.save(tx, row)
        return {"success": True, **_shown(directory, row), **({"warning": " ".join(warnings)} if warnings else {})}


def _reader(directory: Directory, given: str) -> AgentRef:
    # Here `@laptop` is a whole node, though anywhere else it would be an agent.
    whole_node = names.fold(given).rfind("@") == 0
    address = routing.normalise(ANYONE + given if whole_node else given)
    if address.startswith(("#", "cap:", "*")) and not address.startswith("*@"):
        raise InvalidInput(
            f"A folder cannot be shared with the group {quote(given)}. Name agents, such as ana@laptop, or a whole "
            "node, such as @laptop. Without --with, every member node may read."
        )
    name, at, node = address.partition("@")
    if at and name == ANYONE:
        return AgentRef(routing.resolve_node(directory, node), ANYONE)
    target = routing.resolve_one(directory, address)
    return AgentRef(target.node, target.agent)


def unshare(spool: Spool, agent: str) -> Json:
    with spool.write() as tx:
        name = registry.local_name(tx, agent)
        removed = orm.delete(tx, StateShareRow, StateShareRow.agent == name) > 0
        return {"success": True, "agent": Directory(tx).full_address(LOCAL, name), "removed": removed}


def listing(spool: Spool) -> Json:
    with spool.read() as db:
        directory = Directory(db)
        found = [_shown(directory, row) for row in orm.select(db, StateShareRow, order_by=StateShareRow.agent)]
    return {"count": len(found), "shares": found}


def _shown(directory: Directory, row: StateShareRow) -> Json:
    readers = [directory.full_address(node, agent) for node, agent in json.loads(row.readers)]
    return {"agent": directory.full_address(LOCAL, row.agent), "folder": row.folder, "with": readers}
