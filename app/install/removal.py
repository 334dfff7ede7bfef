"""Which parts of the clients' configs belong to one home, and taking them out so that no trace is left."""

import contextlib
import json
import os
import re
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from agent_comm.install import codex_trust, detect, edit, links, scopes, write
from agent_comm.install.config_files import ConfigFile
from agent_comm.install.detect import ConfigEntry
from agent_comm.install.ledger import Ledger
from agent_comm.install.scopes import Scope
from agent_comm.node.errors import AgentCommError
from agent_comm.node.home import Home

_OUR_NAME = re.compile(r"agent[_-]comm|agentspool")
_PLUGIN_PROGRAM = re.compile(r"^const PROGRAM = (\[.*\]);$", re.MULTILINE)


@dataclass
class FileRemoval:
    """What leaves one file. Several clients and scopes may share it, under several names."""

    names: list[Path] = field(default_factory=list)
    parts: list[ConfigFile] = field(default_factory=list)
    is_made_by_us: bool = False
    keeps_backups: bool = False
    """Whether another home still has entries in it, and will need them to be taken out as cleanly."""

    @property
    def path(self) -> Path:
        return self.parts[0].path if self.parts else self.names[0]

    @property
    def clients(self) -> list[str]:
        return list(dict.fromkeys(part.client for part in self.parts))

    def backups(self) -> list[Path]:
        return [backup for path in dict.fromkeys(self.names) for backup in write.backups(path)]

    def change(self) -> write.FileChange:
        """Worked out from the file as it is now, since a running client rewrites its config at any time."""
        with write.reading(self.parts[0]) as old:
            new = write.without(old, self.parts, self.names, is_made_by_us=self.is_made_by_us, is_final=True)
            return write.FileChange(self.path, old, new)


@dataclass
class Removal:
    files: list[FileRemoval] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)
    """A sentence for each entry that is not this home's."""
    problems: list[AgentCommError] = field(default_factory=list)


@dataclass
class _Owners:
    """Whose entries a scope has."""

    scope: Scope
    ours: list[ConfigEntry]
    others: list[ConfigEntry]

    @property
    def serves_another(self) -> bool:
        """Whether the server is another's, and with it the approvals, which go by its name."""
        servers = [entry in self.others for entry in (*self.ours, *self.others) if entry.hook is None]
        return servers[0] and all(servers) if servers else bool(self.others) and not self.ours


def plan(home: Home, ledger: Ledger) -> Removal:
    removal, found = Removal(), []
    for scope in scopes.find(home, ledger):
        try:
            found.append(_owners(home, scope))
        except AgentCommError as error:
            removal.problems.append(error)
    installed = {each.scope.client for each in found if each.ours} | {client for client, _ in ledger.installs}
    shared = {each.scope.client for each in found if each.serves_another}
    by_file: dict[Hashable, FileRemoval] = {}
    for each in found:
        client = each.scope.client
        # With no entry beside them, approvals may be the user's own, or serve another scope's server.
        has_approvals = not each.serves_another and (bool(each.ours) or client in installed - shared)
        for file in each.scope.files:
            target = by_file.setdefault(links.identity(file.path), FileRemoval())
            target.names.append(file.path)
            target.parts += filter(None, [_our_part(file, each, has_approvals)])
            target.is_made_by_us |= Path(os.path.realpath(file.path)) in ledger.made
            target.keeps_backups |= each.scope.project is None and bool(each.others)
        removal.kept += [_why_kept(client, entry) for entry in each.others]
    removal.kept = list(dict.fromkeys(removal.kept))
    removal.files = list(by_file.values())
    _add_codex_trust(removal.files)
    return removal


def _owners(home: Home, scope: Scope) -> _Owners:
    owners = _Owners(scope, [], [])
    entries = [entry for file in scope.files if _mentions_us(file) for entry in _entries(file)]
    for entry in entries:
        is_ours = False
        # A client starts a project's server in the project's folder, where a relative home begins.
        with contextlib.suppress(OSError), _inside(scope.project):
            is_ours = bool(_OUR_NAME.search(" ".join(entry.words))) and entry.is_for(home)
        (owners.ours if is_ours else owners.others).append(entry)
    return owners


def _inside(folder: Path | None) -> contextlib.AbstractContextManager[object]:
    return contextlib.chdir(folder) if folder and os.path.isdir(folder) else contextlib.nullcontext()


def _mentions_us(file: ConfigFile) -> bool:
    """A file that does not is left unparsed, so that a mistake in it holds nothing up."""
    if not os.path.isfile(file.path):
        return False
    with write.reading(file) as old:
        # Without its zeros, UTF-16 reads as ASCII.
        return bool(_OUR_NAME.search(f"{file.path.name} {(old or b'').decode('latin-1').replace(chr(0), '')}"))


def _entries(file: ConfigFile) -> Iterator[ConfigEntry]:
    if file.whole is None:
        yield from detect.entries(file)
        return
    with write.reading(file) as old:
        if program := _PLUGIN_PROGRAM.search(write.text_of(old)):
            yield ConfigEntry(file.path, list(map(str, json.loads(program[1]))), hook=program[1])


def _our_part(file: ConfigFile, owners: _Owners, has_approvals: bool) -> ConfigFile | None:
    """The file with only those of its parts that are to go, or None if it has none."""
    others = [entry for entry in owners.others if entry.path == file.path]
    has_ours = any(entry.path == file.path for entry in owners.ours)
    if not _mentions_us(file):
        return None
    if file.whole is not None:
        return file if has_ours or not (others or owners.serves_another) else None
    if any(entry.hook is None for entry in others):
        file = replace(file, servers=None, permissions={})
    if not has_approvals:
        file = replace(file, items=None, permissions={})
    return replace(file, kept_hooks=frozenset(entry.hook for entry in others if entry.hook))


def _why_kept(client: str, entry: ConfigEntry) -> str:
    if entry.home is None:
        return f"{client}'s entry in {entry.path} stays: it reaches a relay over HTTP."
    if not _OUR_NAME.search(" ".join(entry.words)):
        return f"{client}'s entry in {entry.path} stays: it starts another program."
    return f"What {client} has in {entry.path} for another home stays."


def _add_codex_trust(files: list[FileRemoval]) -> None:
    """Has each config.toml of Codex forget that our hooks were trusted."""
    parts = [(target, part) for target in files for part in target.parts if part.client == "codex"]
    for _, hooks in (pair for pair in parts if pair[1].hooks):
        with write.reading(hooks) as old:
            before = write.text_of(old)
            if (after := edit.removed(before, hooks)) == before:
                continue
            moved = codex_trust.moves(edit.parsed(before, hooks), edit.parsed(after, hooks))
        for target, config in (pair for pair in parts if pair[1].is_toml):
            # First, so that the server's entry is again the last in the file when it is taken out.
            target.parts.insert(0, ConfigFile(config.path, client="codex", trust=(hooks.path, moved)))
