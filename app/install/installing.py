"""Installing in one client, or removing from it: the changes to its files, and what its user is told."""

import os
from dataclasses import dataclass, replace

from agent_comm.hooks import clients
from agent_comm.install import config_files, ledger, write
from agent_comm.install.config_files import ConfigFile
from agent_comm.install.launch import Launch
from agent_comm.node.errors import AgentCommError

_NEXT = {
    "codex": "Restart Codex, and trust the new hooks when it asks (or under /hooks).",
    "gemini": "Restart Gemini CLI. It starts servers only in folders that you trust.",
    "copilot": "Restart Copilot CLI. Mail wakes an idle window only with its extensions on: /experimental on",
}


@dataclass(frozen=True)
class Installed:
    changes: list[write.FileChange]
    approved: list[str]
    notes: list[str]
    """What the user should know of the approvals, and of other clients that the change reaches."""


def run(launch: Launch, *, remove: bool = False) -> Installed:
    found, notes = config_files.of(launch), []
    other_clients = (replace(launch, client=name) for name in clients.CLIENTS if name != launch.client)
    others = [file for client in other_clients for file in config_files.of(client)]
    for index, file in enumerate(found):
        for other in (other for other in others if _is_shared(file, other)):
            if file.servers and not (file.hooks or other.hooks):
                # The entry can name neither client, since both start it.
                found[index] = replace(file, server=launch.server(names_client=False))
                verb = "removed" if remove else "set"
                notes.append(f"{file.path} is also {other.client}'s {other.path}, so the entry is {verb} for both.")
            elif not remove:
                both = f"{file.path} and {other.client}'s {other.path}"
                cause = f"{both} are one file, so each client would run the other's hooks. Nothing was changed."
                raise AgentCommError(f"{cause} Make them separate files.", code="client_config_invalid")
    changes = [write.plan(file, remove=remove) for file in found]
    missing = ledger.missing(file.path for file in found)
    write.apply(changes)
    if not remove:
        ledger.note_made(launch.home, missing)
        ledger.note_install(launch.home, launch.client, [file.path for file in found])
    approved = launch.approved if launch.client in config_files.APPROVING and not remove else []
    return Installed(changes, approved, notes if remove else [*notes, _approvals(launch, approved)])


def _is_shared(ours: ConfigFile, other: ConfigFile) -> bool:
    """Whether another client's file is ours under another name, and that client would read what we put in it."""
    if not ((ours.servers and ours.servers == other.servers) or ours.hooks.keys() & other.hooks.keys()):
        return False
    try:
        return os.path.samefile(ours.path, other.path)
    except OSError:
        # A link may lead to a file that is not there yet.
        return os.path.realpath(ours.path) == os.path.realpath(other.path)


def _approvals(launch: Launch, approved: list[str]) -> str:
    if launch.client not in config_files.APPROVING:
        return f"{launch.client} keeps approvals in its own settings. Allow the mail tools there when it first asks."
    if not approved:
        return f"No tool is approved ahead, so a woken agent waits until you answer {launch.client}'s prompt."
    rest = "Secrets, clean-up and deregistering are not. To be asked for every tool, install with --ask."
    return f"Approved ahead, so that an agent can answer its mail with nobody there: {', '.join(approved)}. {rest}"


def next_step(client: str) -> str:
    return _NEXT.get(client, f"Restart {client} for it to take effect.")
