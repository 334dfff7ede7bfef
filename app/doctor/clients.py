"""Checks of the MCP clients' configs."""

import os
import shutil
from collections.abc import Iterator

from agent_comm.doctor.findings import Finding, explained, failure, first_few, note, ok, warning
from agent_comm.hooks.clients import ASKING, AUTO
from agent_comm.install import detect, links
from agent_comm.install.launch import COMPACT, Launch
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


def asking(home: Home) -> Iterator[Finding]:
    """What keeps the permission prompts of Claude Code and Codex from reaching the person."""
    found = [client for client in detect.installed_clients(home) if client.name in ASKING]
    ours = [client for client in found if any(entry.is_for(home) for entry in client.entries)]
    if not ours:
        message = "Neither Claude Code nor Codex is set up for this node, and no other client's prompts can be sent."
        yield warning(
            "away_no_client", message, f"Run: {typed(home, 'install', found[0].name if found else ASKING[0])}"
        )
    for client in ours:
        review, stay = Review(Launch(client.name, home, AUTO)), "so its prompts stay at the keyboard"
        if not review.can_ask():
            message = f"{client.name} lacks the hook that asks the person, {stay}."
            yield warning("away_hook_missing", message, f"Run this, and restart it: {_reinstall(home, client)}")
        elif cause := review.hooks_off():
            yield warning("away_hooks_off", f"{client.name} {cause[0]}, {stay}.", cause[1])


def _reinstall(home: Home, client: detect.DetectedClient) -> str:
    """The command that installs in the client again, with the options that it was installed with."""
    first = client.entries[0]
    chosen = [word for flag in ("--agent", "--toolsets") if (value := first.option(flag)) for word in (flag, value)]
    return typed(home, "install", client.name, *chosen)


def _check_waking(home: Home, client: detect.DetectedClient) -> Iterator[Finding]:
    name, first = client.name, client.entries[0]
    toolsets, again = first.option("--toolsets"), f"Run: {_reinstall(home, client)}"
    review = Review(Launch(name, home, first.option("--agent") or AUTO, toolsets or "comm"))
    if conflict := links.conflict(Launch(name, home, AUTO)):
        # Installing again would be refused.
        yield warning("client_config_invalid", conflict, links.REMEDY)
        return
    missing = review.missing()
    if first.option("--client") not in (None, name):
        missing.append(f"an entry of its own (the one in {first.path} is {first.option('--client')}'s)")
    if toolsets is None and "the server" not in missing:
        missing.append("the team tools")
    if missing:
        yield warning("client_out_of_date", f"{name}'s config lacks {'; '.join(missing)}.", again)
    elif COMPACT not in first.words:
        yield note("client_not_compact", f"{name} uses this node without {COMPACT}, which saves it tokens.", again)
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
