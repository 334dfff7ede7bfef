"""Which folder holds an agent's state, and who may read it. Readers are kept by node id, since names are reused."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from agent_comm.crypto.encoding import Json, dumps
from agent_comm.node import names, validation
from agent_comm.node.agent_state.folder import Folder
from agent_comm.node.agent_state.queries import SOURCES
from agent_comm.node.agents import registry
from agent_comm.node.agents.directory import Directory
from agent_comm.node.errors import AgentCommError, InvalidInput, quote
from agent_comm.node.mail import routing
from agent_comm.node.spool.database import Row, Snapshot, Spool

ROOT_VARIABLE = "FORGE_WHISPER_REPO_ROOT"
NOT_SHARED = "not_shared"

_ANYONE = "*"


@dataclass(frozen=True, slots=True)
class Asker:
    node: str
    agent: str
    """Empty for a person, or a program that acts as no agent."""


def share(spool: Spool, agent: str, folder: str, readers: Sequence[str] = ()) -> Json:
    """Replaces any earlier share of that agent. Without `readers`, everyone on member nodes may read."""
    path = _absolute(validation.text(folder, "The folder"))
    if not folder.strip() or not os.path.isdir(path):
        raise InvalidInput(
            f"{quote(folder)} is not a folder. Name the one that holds the agent's forge-state.json.", code="no_folder"
        )
    warnings = []
    if not any(os.path.lexists(path / source.file) for source in SOURCES.values()):
        warnings.append(f"The folder has none of these yet: {', '.join(s.file for s in SOURCES.values())}.")
    with spool.write() as tx:
        name, directory = registry.ensure_registered(tx, agent, implicit=False), Directory(tx)
        named = sorted({_reader(directory, address) for given in readers for address in given.split(",")})
        for node in sorted({node for node, _ in named if node and not directory.peers[node].member}):
            warnings.append(f"{directory.node_name(node)} is a guest's machine.")
        tx.execute("INSERT OR REPLACE INTO state_shares VALUES (?, ?, ?)", name, str(path), dumps(named))
        shown = _shown(directory, tx.rows("SELECT * FROM state_shares WHERE agent = ?", name)[0])
    return {"success": True, **shown, **({"warning": " ".join(warnings)} if warnings else {})}


def _reader(directory: Directory, given: str) -> tuple[str, str]:
    # Here `@laptop` is a whole node, though anywhere else it would be an agent.
    whole_node = names.fold(given).rfind("@") == 0
    address = routing.normalise(_ANYONE + given if whole_node else given)
    if address.startswith(("#", "cap:", "*")) and not address.startswith("*@"):
        raise InvalidInput(
            f"A folder cannot be shared with the group {quote(given)}. Name agents, such as ana@laptop, or a whole "
            "node, such as @laptop. Without --with, every member node may read."
        )
    name, at, node = address.partition("@")
    if at and name == _ANYONE:
        return routing.resolve_node(directory, node), _ANYONE
    target = routing.resolve_one(directory, address)
    return target.node, target.agent


def unshare(spool: Spool, agent: str) -> Json:
    with spool.write() as tx:
        name = registry.local_name(tx, agent)
        removed = tx.execute("DELETE FROM state_shares WHERE agent = ?", name).rowcount > 0
        return {"success": True, "agent": Directory(tx).full_address("", name), "removed": removed}


def listing(spool: Spool) -> Json:
    with spool.read() as db:
        directory = Directory(db)
        found = [_shown(directory, row) for row in db.rows("SELECT * FROM state_shares ORDER BY agent")]
    return {"count": len(found), "shares": found}


def _shown(directory: Directory, row: Row) -> Json:
    readers = [directory.full_address(node, agent) for node, agent in json.loads(row["readers"])]
    return {"agent": directory.full_address("", row["agent"]), "folder": row["folder"], "with": readers}


def folder_of(db: Snapshot, agent: str, asker: Asker) -> Folder:
    """One refusal serves every case, so that it tells a stranger nothing about what is shared with others."""
    row = db.row("SELECT * FROM state_shares WHERE agent = ?", agent)
    if row is None or not _may_read(db, row, asker):
        node = db.meta("name")
        raise AgentCommError(
            f"The state of {agent}@{node} is not shared with this asker. Its owner can run, on {node}: "
            f"agent-comm state share {agent} DIR [--with ADDRESS]",
            code=NOT_SHARED,
        )
    return Folder(Path(row["folder"]), db.home)


def _may_read(db: Snapshot, row: Row, asker: Asker) -> bool:
    # Whoever acts as no agent here is this device's own user, who can open the files anyway.
    if not asker.node and asker.agent in ("", row["agent"]):
        return True
    peer = Directory(db).peers.get(asker.node)
    if asker.node and not (peer and peer.admitted):
        return False
    if readers := json.loads(row["readers"]):
        return [asker.node, asker.agent] in readers or [asker.node, _ANYONE] in readers
    return peer is None or peer.member


def own_folder(db: Snapshot, asker: Asker) -> Folder | None:
    """For a query that names no agent: the variable's folder, else the one that the asker itself shares."""
    if root := os.environ.get(ROOT_VARIABLE, "").strip():
        return Folder(_absolute(root), db.home)
    shared = db.value("SELECT folder FROM state_shares WHERE agent = ?", asker.agent)
    return Folder(Path(shared), db.home) if shared else None


def _absolute(text: str) -> Path:
    return Path(os.path.abspath(os.path.expanduser(text.strip().strip('"'))))
