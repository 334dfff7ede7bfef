"""The MCP clients' configs."""

import os
import shutil
from collections.abc import Iterator

from agent_comm.doctor.findings import Finding, explained, failure, note, ok, warning
from agent_comm.install import survey
from agent_comm.node.commandlines import typed
from agent_comm.node.home import Home


def configs(home: Home) -> Iterator[Finding]:
    for client in survey.found(home):
        yield _judged(home, client)


def _judged(home: Home, client: survey.Client) -> Finding:
    name = client.name
    if client.trouble:
        return explained("warning", client.trouble.code, client.trouble.message)
    if not client.entries:
        return note("client_not_installed", f"{name} does not have agent-comm.", f"Run: {typed(home, 'install', name)}")
    # Installing again must not lose what was chosen the first time.
    first = client.entries[0]
    chosen = [word for flag in ("--agent", "--toolsets") if (value := first.option(flag)) for word in (flag, value)]
    for entry in client.entries:
        if entry.words and not shutil.which(os.path.expanduser(entry.words[0])):
            message = f"{name} starts {entry.words[0]} ({entry.path}), which no longer exists or cannot be run."
            again = typed(entry.home or home, "install", name, *chosen)
            if entry.is_for(home):
                return failure("client_command_missing", message, f"Run: {again}")
            return warning("client_command_missing", message, f"Run: {again}")
    for entry in client.entries:
        if entry.home and not entry.is_for(home):
            message = (
                f"{name} uses another home, {entry.home.path} ({entry.path}), so it does not see this node's mail."
            )
            return warning("client_other_home", message, f"To change that: {typed(home, 'install', name, *chosen)}")
    return ok(f"{name} uses this node." if first.home else f"{name} reaches a relay over HTTP.")
