"""Which folder holds an agent's state, and whether an asker may read it."""

import json
import os
from pathlib import Path

from agent_comm.node.agent_state import store
from agent_comm.node.agent_state.folder import Folder
from agent_comm.node.agent_state.queries import FILE, Query
from agent_comm.node.agents import access
from agent_comm.node.agents.directory import LOCAL, AgentRef, Directory
from agent_comm.node.errors import AgentCommError
from agent_comm.node.spool.database import Row, Snapshot

ROOT_VARIABLE = "FORGE_WHISPER_REPO_ROOT"
NOT_SHARED = "not_shared"

# Among a share's readers, it stands for every agent of a node.
ANYONE = "*"


def folder_of(db: Snapshot, agent: str, asker: AgentRef) -> Folder:
    """The folder that an agent shares with the asker, whose `agent` is empty for a person or a plain program."""
    row = db.row(store.SHARE, agent)
    if row is None or not _may_read(db, row, asker):
        # One refusal serves every case, so that it reveals nothing about what is shared with others.
        node = db.meta("name")
        remedy = f"Its owner can run, on {node}: agent-comm state share {agent} DIR [--with ADDRESS]"
        raise AgentCommError(f"The state of {agent}@{node} is not shared with this asker. {remedy}", code=NOT_SHARED)
    return _folder(db, row)


def _folder(db: Snapshot, share: Row) -> Folder:
    return Folder(Path(share["folder"]), db.home, named=json.loads(share["files"]), whole_pulse=share["whole_pulse"])


def _may_read(db: Snapshot, row: Row, asker: AgentRef) -> bool:
    # Whoever acts as no agent here is this device's own user, who can open the files anyway.
    if asker.node == LOCAL and asker.agent in ("", row["agent"]):
        return True
    peer = Directory(db).peers.get(asker.node)
    if asker.node != LOCAL and not (peer and peer.admitted):
        return False
    if access.is_denied(db, row["agent"], asker):
        return False
    if readers := json.loads(row["readers"]):
        return [asker.node, asker.agent] in readers or [asker.node, ANYONE] in readers
    return peer is None or peer.member


def own_folder(db: Snapshot, asker: AgentRef, query: Query) -> Folder | None:
    """The folder for a query that names no agent: that of ROOT_VARIABLE, else the one that the asker shares."""
    # Only a share gives files their names.
    if query.tool != FILE and (root := os.environ.get(ROOT_VARIABLE, "").strip()):
        return Folder(absolute(root), db.home)
    row = db.row(store.SHARE, asker.agent)
    return _folder(db, row) if row else None


def absolute(text: str) -> Path:
    return Path(os.path.abspath(os.path.expanduser(text.strip().strip('"'))))
