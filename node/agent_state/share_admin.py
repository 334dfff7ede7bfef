"""Sharing an agent's folder, ending a share, and listing shares. Readers are kept by node id, as names are reused."""

import json
import os
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from agent_comm.crypto.encoding import Json, dumps
from agent_comm.node import names, validation
from agent_comm.node.agent_state import named_files
from agent_comm.node.agent_state.access import ANYONE, absolute
from agent_comm.node.agent_state.folder import Folder
from agent_comm.node.agent_state.queries import MAX_PATH_CHARACTERS, SOURCES, file_name
from agent_comm.node.agents import registry
from agent_comm.node.agents.directory import LOCAL, AgentRef, Directory
from agent_comm.node.errors import InvalidInput, quote
from agent_comm.node.mail import routing
from agent_comm.node.spool import orm
from agent_comm.node.spool.database import Spool
from agent_comm.node.spool.models.agent_state import StateShareRow

_MAX_FILES = 100


def share(spool: Spool, agent: str, folder: str, readers: Sequence[str] = (), files: Sequence[str] = ()) -> Json:
    """Shares an agent's folder in place of any earlier one. Without `readers`, everyone on member nodes may read.

    Each of `files` is a further file in the folder, as NAME=PATH or as a path that gives its own name.
    """
    path = absolute(validation.text(folder, "The folder"))
    if not folder.strip() or not os.path.isdir(path):
        remedy = "Name the one that holds the agent's state files."
        raise InvalidInput(f"{quote(folder)} is not a folder. {remedy}", code="no_folder")
    paths = _named_paths(Folder(path, spool.home), files)
    warnings = [
        f"{quote(file)} is not in the folder yet." for file in paths.values() if not os.path.exists(path / file)
    ]
    if not paths and not any(os.path.lexists(path / source.file) for source in SOURCES.values()):
        warnings.append(f"The folder has none of these yet: {', '.join(s.file for s in SOURCES.values())}.")
        warnings.append("To share another file, name it with --file.")
    with spool.write() as tx:
        name, directory = registry.ensure_registered(tx, agent, implicit=False), Directory(tx)
        named = sorted({_reader(directory, address) for given in readers for address in given.split(",")})
        for node in sorted({node for node, _ in named if node != LOCAL and not directory.peers[node].member}):
            warnings.append(f"{directory.node_name(node)} is a guest's machine.")
        row = StateShareRow(agent=name, folder=str(path), readers=dumps(named), files=dumps(paths), whole_pulse=True)
        earlier = orm.first(tx, StateShareRow, StateShareRow.agent == name)
        if dropped := [file for file in json.loads(earlier.files if earlier else "{}") if file not in paths]:
            warnings.append(f"No longer shared: {', '.join(dropped)}.")
        orm.save(tx, row)
        return {"success": True, **_shown(directory, row), **({"warning": " ".join(warnings)} if warnings else {})}


def _named_paths(folder: Folder, files: Sequence[str]) -> dict[str, str]:
    """Each file's path in the folder, by its name. A link stays as it is written, and is followed at each read."""
    if len(files) > _MAX_FILES:
        raise InvalidInput(f"An agent can share {_MAX_FILES} files by name, not {len(files):,}.", code="limit_exceeded")
    paths: dict[str, str] = {}
    for given in files:
        name, equals, written = validation.text(given, "--file").partition("=")
        # In "day=3/log.txt", the folder may really be called so.
        if not equals or os.path.lexists(folder.top / given):
            name, written = "", given
        written = os.path.expanduser(validation.label(written, "A shared file's path", MAX_PATH_CHARACTERS).strip('"'))
        if os.path.isdir(folder.locate(written)):
            raise InvalidInput(f"{quote(written)} is a folder. Name each of its files with a --file of its own.")
        inside = Path(os.path.normpath(folder.top / written))
        path = (
            inside.relative_to(folder.top).as_posix() if inside.is_relative_to(folder.top) else folder.relative(written)
        )
        name = file_name(name or names.derive(PurePosixPath(path).stem, "file"))
        if paths.setdefault(name, path) != path:
            raise InvalidInput(f"Two files would be shared as {quote(name)}. Give one a name: --file NAME=PATH")
    return paths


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
    shown = {"agent": directory.full_address(LOCAL, row.agent), "folder": row.folder, "with": readers}
    paths = json.loads(row.files)
    files = [{"name": name, "path": path, "format": named_files.format_of(path)} for name, path in paths.items()]
    return shown | ({"files": files} if files else {})
