"""Installing in one client, or removing from it: the changes to its files, and what its user is told."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

from agent_comm.hooks import clients
from agent_comm.install import targets, write
from agent_comm.install.launch import Launch
from agent_comm.install.targets import Target
from agent_comm.node.errors import AgentCommError

_NEXT = {
    "codex": "Restart Codex, and trust the new hooks when it asks (or under /hooks).",
    "gemini": "Restart Gemini CLI. It starts servers only in folders that you trust.",
    "copilot": "Restart Copilot CLI. Mail wakes an idle window only with its extensions on: /experimental on",
}


@dataclass(frozen=True)
class Installed:
    changes: list[write.Change]
    approved: list[str]
    notes: list[str]
    """What the user should know of the approvals, and of other clients that the change reaches."""


def run(launch: Launch, *, remove: bool = False) -> Installed:
    found, notes = targets.of(launch), []
    for index, target in enumerate(found):
        for client, other in _linked(launch, target):
            if target.servers and not (target.hooks or other.hooks):
                # The entry can name neither client, since both start it.
                found[index] = replace(target, server=launch.server(names_client=False))
                notes.append(
                    f"{target.path} is also {client}'s {other.path}, so the entry is {_verb(remove)} for both."
                )
            elif not remove:
                raise AgentCommError(
                    f"{target.path} and {client}'s {other.path} are one file, so each client would run the other's "
                    "hooks. Nothing was changed. Make them separate files.",
                    code="client_config_invalid",
                )
    changes = [write.plan(target, launch.client, remove=remove) for target in found]
    write.apply(changes)
    approved = launch.approved if launch.client in targets.APPROVING and not remove else []
    return Installed(changes, approved, notes if remove else [*notes, _approvals(launch, approved)])


def _verb(remove: bool) -> str:
    return "removed" if remove else "set"


def _linked(launch: Launch, target: Target) -> list[tuple[str, Target]]:
    """Other clients' files that are this one under another name, and would read what we put in it."""
    return [
        (client, other)
        for client in clients.CLIENTS
        if client != launch.client
        for other in targets.of(replace(launch, client=client))
        if _is_same_file(target.path, other.path)
        and ((target.servers and target.servers == other.servers) or target.hooks.keys() & other.hooks.keys())
    ]


def _is_same_file(one: Path, other: Path) -> bool:
    try:
        return os.path.samefile(one, other)
    except OSError:
        # A link may lead to a file that is not there yet.
        return os.path.realpath(one) == os.path.realpath(other)


def _approvals(launch: Launch, approved: list[str]) -> str:
    if launch.client not in targets.APPROVING:
        return f"{launch.client} keeps approvals in its own settings. Allow the mail tools there when it first asks."
    if not approved:
        return f"No tool is approved ahead, so a woken agent waits until you answer {launch.client}'s prompt."
    return (
        f"Approved ahead, so that an agent can answer its mail with nobody there: {', '.join(approved)}. "
        "Secrets, clean-up and deregistering are not. To be asked for every tool, install with --ask."
    )


def next_step(client: str) -> str:
    return _NEXT.get(client, f"Restart {client} for it to take effect.")
