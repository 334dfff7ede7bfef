"""Installing in one client, or removing from it: the changes to its files, and what its user is told."""

from dataclasses import dataclass, replace

from agent_comm.install import config_files, ledger, links, write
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
    if not remove and (cause := links.conflict(launch)):
        raise AgentCommError(f"{cause} Nothing was changed. {links.REMEDY}", code="client_config_invalid")
    found, notes, aliases = config_files.of(launch), [], list(links.aliases(launch))
    for file, other in aliases:
        if links.share_server(file, other):
            # The entry can name neither client, since both start it.
            shared = replace(file, server=launch.server(names_client=False))
            found = [shared if each.path == file.path else each for each in found]
            verb = "removed" if remove else "set"
            notes.append(f"{file.path} is also {other.client}'s {other.path}, so the entry is {verb} for both.")
    changes = write.plan(found, [other.path for _, other in aliases], remove=remove)
    missing = ledger.missing(file.path for file in found)
    write.apply(changes)
    if not remove:
        ledger.note_made(launch.home, missing)
        ledger.note_install(launch.home, launch.client, [file.path for file in found])
    approved = launch.approved if launch.client in config_files.APPROVING and not remove else []
    return Installed(changes, approved, notes if remove else [*notes, _approvals(launch, approved)])


def _approvals(launch: Launch, approved: list[str]) -> str:
    if launch.client not in config_files.APPROVING:
        return f"{launch.client} keeps approvals in its own settings. Allow the mail tools there when it first asks."
    if not approved:
        return f"No tool is approved ahead, so a woken agent waits until you answer {launch.client}'s prompt."
    rest = "Secrets, clean-up and deregistering are not. To be asked for every tool, install with --ask."
    return f"Approved ahead, so that an agent can answer its mail with nobody there: {', '.join(approved)}. {rest}"


def next_step(client: str) -> str:
    return _NEXT.get(client, f"Restart {client} for it to take effect.")
