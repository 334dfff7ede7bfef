"""Every place in which a client may have agent-comm: its user's config, one that a variable moved, and projects."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from agent_comm.crypto.encoding import Json
from agent_comm.hooks import clients
from agent_comm.install import config_files, edit, write
from agent_comm.install.config_files import ConfigFile
from agent_comm.install.launch import Launch
from agent_comm.install.ledger import Ledger
from agent_comm.node.errors import AgentCommError
from agent_comm.node.home import Home

# A project's files, each with the position of the user's file that has the same form. `install` writes none of them,
# but people paste `install --print` into them.
_IN_PROJECT = {
    "claude-code": {".mcp.json": 0, ".claude/settings.json": 1, ".claude/settings.local.json": 1},
    "codex": {".codex/config.toml": 0, ".codex/hooks.json": 1},
    "gemini": {".gemini/settings.json": 0},
    "opencode": {"opencode.json": 0, "opencode.jsonc": 0},
    "cursor": {".cursor/mcp.json": 0, ".cursor/hooks.json": 1},
    "vscode": {".vscode/mcp.json": 0},
}


@dataclass(frozen=True)
class Scope:
    """Files that a client reads together."""

    client: str
    files: list[ConfigFile]
    project: Path | None = None


def find(home: Home, ledger: Ledger) -> list[Scope]:
    usual = {client: config_files.of(Launch(client, home, clients.AUTO)) for client in clients.CLIENTS}
    scopes = [Scope(client, files) for client, files in usual.items()]
    for client, paths in ledger.installs:
        recorded = {path.stem: path for path in paths}
        moved = [replace(f, path=recorded[f.path.stem]) for f in usual.get(client, ()) if f.path.stem in recorded]
        if moved and Scope(client, moved) not in scopes:
            scopes.append(Scope(client, moved))
    taken = {file.path for scope in scopes for file in scope.files}
    projects = dict.fromkeys([*_current_folder(), *(name for scope in scopes for name in _projects(scope))])
    local = [each for scope in scopes if scope.client == "claude-code" for each in _local_scopes(scope.files[0])]
    for project in map(Path, filter(os.path.isabs, projects)):
        for client, forms in _IN_PROJECT.items():
            files = [replace(usual[client][index], path=project / name) for name, index in forms.items()]
            if files := [file for file in files if file.path not in taken and os.path.isfile(file.path)]:
                scopes.append(Scope(client, files, project))
    return scopes + local


def _current_folder() -> Iterator[str]:
    with contextlib.suppress(OSError):
        yield os.getcwd()


def _projects(scope: Scope) -> list[str]:
    """The folders that a client remembers having been used in."""
    main = scope.files[0]
    if scope.client == "gemini":
        return list(_parsed(ConfigFile(main.path.with_name("trustedFolders.json"))))
    return list(_project_table(main)) if scope.client in ("claude-code", "codex") else []


def _local_scopes(main: ConfigFile) -> Iterator[Scope]:
    """`claude mcp add` keeps a project's servers in the user's file, under the project's folder."""
    for folder, settings in _project_table(main).items():
        servers = settings.get(main.servers) if isinstance(settings, dict) else None
        if isinstance(servers, dict) and config_files.SERVER in servers:
            yield Scope(main.client, [replace(main, within=("projects", folder))], Path(folder))


def _project_table(main: ConfigFile) -> Json:
    return table if isinstance(table := _parsed(main).get("projects"), dict) else {}


def _parsed(file: ConfigFile) -> Json:
    """A file that cannot be read names no projects."""
    try:
        with write.reading(file) as old:
            return edit.parsed(write.text_of(old), file)
    except AgentCommError:
        return {}
