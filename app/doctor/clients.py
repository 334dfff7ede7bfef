"""Checks of the MCP clients' configs."""

import os
import shutil
from collections.abc import Iterator

from agent_comm.doctor.findings import Finding, explained, failure, first_few, note, ok, warning
from agent_comm.hooks.clients import AUTO
from agent_comm.install import detect
from agent_comm.install.launch import Launch
from agent_comm.install.review import Review
from agent_comm.node.errors import AgentCommError
from agent_comm.node.home import Home, typed


def configs(home: Home) -> Iterator[Finding]:
    for client in detect.installed_clients(home):
        finding = _check_entries(home, client)
        is_ours = finding.level == "ok" and client.entries[0].home is not None
        try:
            yield from (is_ours and list(_check_waking(home, client))) or [finding]
        except AgentCommError as error:
            yield explained("warning", error.code, error.message)


def _reinstall(home: Home, client: detect.DetectedClient) -> str:
    """The command that installs in the client again, with the options that it was installed with."""
    first = client.entries[0]
    chosen = [word for flag in ("--agent", "--toolsets") if (value := first.option(flag)) for word in (flag, value)]
    return typed(home, "install", client.name, *chosen)


def _check_waking(home: Home, client: detect.DetectedClient) -> Iterator[Finding]:
    name, first = client.name, client.entries[0]
    toolsets, again = first.option("--toolsets"), f"Run: {_reinstall(home, client)}"
    review = Review(Launch(name, home, first.option("--agent") or AUTO, toolsets or "comm"))
    missing = review.missing()
    if first.option("--client") not in (None, name):
        missing.append(f"an entry of its own (the one in {first.path} is {first.option('--client')}'s)")
    if toolsets is None and "the server" not in missing:
        missing.append("the team tools")
    if missing:
        yield warning("client_out_of_date", f"{name}'s config lacks {'; '.join(missing)}.", again)
    if unapproved := review.unapproved():
        message = f"{name} has not approved {first_few(unapproved, 3)}, so a woken agent would wait at a prompt."
        yield warning("client_would_stall", message, f"Take out any rule of your own against them. {again}")
    if setting := review.server_off():
        yield warning("client_server_off", f"{name} is set not to start agent-comm.", f"Change {setting}.")
    if cause := review.hooks_off():
        yield warning("client_hooks_off", f"{name} {cause[0]}, so mail wakes nobody.", cause[1])


def _check_entries(home: Home, client: detect.DetectedClient) -> Finding:
    name = client.name
    if client.error:
        return explained("warning", client.error.code, client.error.message)
    if not client.entries:
        return note("client_not_installed", f"{name} does not have agent-comm.", f"Run: {typed(home, 'install', name)}")
    for entry in client.entries:
        if entry.words and not shutil.which(os.path.expanduser(entry.words[0])):
            message = f"{name} starts {entry.words[0]} ({entry.path}), which no longer exists or cannot be run."
            again = _reinstall(entry.home or home, client)
            return (failure if entry.is_for(home) else warning)("client_command_missing", message, f"Run: {again}")
    for entry in client.entries:
        if entry.home and not entry.is_for(home):
            message = (
                f"{name} uses another home, {entry.home.path} ({entry.path}), so it does not see this node's mail."
            )
            return warning("client_other_home", message, f"To change that: {_reinstall(home, client)}")
    return ok(f"{name} uses this node." if client.entries[0].home else f"{name} reaches a relay over HTTP.")
