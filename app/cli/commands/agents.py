"""Commands that register, list, rename and remove agents."""

import json
import os
from typing import Annotated

import typer

from agent_comm.cli import output
from agent_comm.cli.context import AgentName, the_mailbox, the_spool
from agent_comm.crypto.encoding import Json
from agent_comm.node.agents import profiles, registry
from agent_comm.node.team.brief import facts, render

# Shown only when some agent has a value for them
_OPTIONAL_COLUMNS = ("ACTIVITY", "BRANCH", "FOLDER")


def register(
    agent: AgentName,
    capabilities: Annotated[
        str | None, typer.Option("--capabilities", "-c", metavar="A,B", help="What it can do.")
    ] = None,
    device: Annotated[str | None, typer.Option("--device", "-d", help="A label, not a route.")] = None,
    transport: Annotated[
        str | None, typer.Option("--transport", "--transport-type", "-t", help="sqlite, file or http.")
    ] = None,
    relay_url: Annotated[
        str | None, typer.Option(metavar="URL", help="The relay at which it collects its mail, with -t http.")
    ] = None,
    profile: Annotated[str | None, typer.Option(help=f"How it is reached: {', '.join(profiles.PROFILES)}.")] = None,
    slots: Annotated[int | None, typer.Option(metavar="N", help="Tasks of pools at a time. Default: 1.")] = None,
    show_minna: Annotated[bool, typer.Option("--show-minna", help="Print its Minna Memory calls.")] = False,
) -> None:
    """Give an agent a mailbox, or change its details. What is left out stays as it was."""
    registered = registry.register(the_spool(), agent, capabilities, transport, device, None, relay_url, profile, slots)
    result = {"success": True, "agent": registered.to_dict()}
    lines = [f"Registered: {registered.display_name}", f"Address: {registered.address}"]
    if relay_url:
        lines.append(f"Relay URL: {registered.metadata['relay_url']}")
    if show_minna:
        result["minna_calls"] = calls = registered.minna_calls()
        lines += ["", "Minna Memory calls:", *(f"  {call['tool']}({json.dumps(call['args'])})" for call in calls)]
    output.result(result, "\n".join(lines))


def agents(
    capability: Annotated[str | None, typer.Option("--capability", "-c", help="Only those that have it.")] = None,
    status: Annotated[
        list[str] | None,
        typer.Option("--status", "-s", metavar="active|idle|offline|live", help="Only these. live is active or idle."),
    ] = None,
) -> None:
    """List the agents of the whole mesh, live ones first."""
    found = registry.list_agents(the_spool(), capability, status)
    rows = [_cells(agent) for agent in found["agents"]]
    headings = [name for name in (rows or [{}])[0] if name not in _OPTIONAL_COLUMNS or any(row[name] for row in rows)]
    empty = "No agents found. Add one with: agent-comm register NAME"
    if capability or status:
        empty = "No agents found that match. To list them all: agent-comm agents"
    output.listing(found, headings, ([row[name] for name in headings] for row in rows), empty)


def _cells(agent: Json) -> Json:
    return {
        "ADDRESS": agent["address"],
        "STATUS": agent["status"] + " (guest)" * ("guest" in agent),
        "ACTIVITY": agent["activity"],
        "LAST SEEN": agent["last_seen"],
        "DEVICE": agent["device"],
        "CAPABILITIES": ", ".join(agent["capabilities"]),
        "BRANCH": agent["branch"],
        "FOLDER": agent["folder"] and _with_tilde(agent["folder"]),
    }


def _with_tilde(folder: str) -> str:
    home = os.path.expanduser("~")
    return "~" + folder[len(home) :] if (folder + os.sep).startswith(home + os.sep) else folder


def brief(agent: AgentName) -> None:
    """Count an agent's waiting mail, open questions, spaces and handoffs. It leases nothing."""
    found = facts(the_spool(), agent)
    output.result(found, render(found))


def heartbeat(
    agent: AgentName,
    message: Annotated[str | None, typer.Option(metavar="ID", help="Also renew the lease on this message.")] = None,
) -> None:
    """Show an agent as active."""
    the_mailbox().heartbeat(agent, message)
    output.result({"success": True, "agent_id": agent.strip()}, f"Heartbeat: {agent.strip()}")


def deregister(agent: AgentName) -> None:
    """Take an agent out of the registry. Its mail stays."""
    registry.deregister(the_spool(), agent)
    output.result({"success": True, "agent_id": agent.strip()}, f"Deregistered: {agent.strip()}")


def rename(
    agent: AgentName,
    new_name: Annotated[str, typer.Argument(metavar="NEW_NAME", help="One that no other agent here has had.")],
) -> None:
    """Give an agent a new name. Its inbox, spaces and trust stay, and its old name still works."""
    from agent_comm.node.agents import rename

    renamed = rename.rename(the_spool(), agent, new_name)
    output.result(renamed, f"Renamed: {renamed['was']} is now {renamed['address']}")
