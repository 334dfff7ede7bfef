"""The registry."""

import json
from typing import Annotated

import typer

from agent_comm.cli import output
from agent_comm.cli.context import AgentName, JsonFlag, spool_of
from agent_comm.node import inbox, profiles, registry, reports

app = typer.Typer()
_PANEL = "Agents"


@app.command(rich_help_panel=_PANEL)
def register(
    ctx: typer.Context,
    agent: AgentName,
    capabilities: Annotated[
        str | None, typer.Option("--capabilities", "-c", metavar="A,B", help="What it can do.")
    ] = None,
    device: Annotated[str | None, typer.Option("--device", "-d", help="A label, not a route.")] = None,
    transport: Annotated[
        str | None, typer.Option("--transport", "--transport-type", "-t", metavar="sqlite|file|http")
    ] = None,
    relay_url: Annotated[
        str | None, typer.Option(metavar="URL", help="The relay at which it collects its mail, with -t http.")
    ] = None,
    profile: Annotated[str | None, typer.Option(help=f"How it is reached: {', '.join(profiles.PROFILES)}.")] = None,
    show_minna: Annotated[bool, typer.Option("--show-minna", help="Print its Minna Memory calls.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Give an agent a mailbox, or change its details. What is left out stays as it was."""
    registered = registry.register(spool_of(ctx), agent, capabilities, transport, device, None, relay_url, profile)
    result = {"success": True, "agent": registered.to_dict()}
    lines = [f"Registered: {registered.spelling}", f"Address: {registered.address}"]
    if relay_url:
        lines.append(f"Relay URL: {registered.metadata['relay_url']}")
    if show_minna:
        result["minna_calls"] = calls = registered.minna_calls()
        lines += ["", "Minna Memory calls:", *(f"  {call['tool']}({json.dumps(call['args'])})" for call in calls)]
    output.result(result, as_json, "\n".join(lines))


@app.command(rich_help_panel=_PANEL)
def agents(
    ctx: typer.Context,
    capability: Annotated[str | None, typer.Option("--capability", "-c", help="Only those that have it.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """List the agents of the whole mesh."""
    found = reports.agents(spool_of(ctx), capability)
    if as_json:
        output.json(found)
    elif not found["count"]:
        print("No agents found. Add one with: agent-comm register NAME")
    else:
        output.table(
            ("ADDRESS", "STATUS", "LAST SEEN", "DEVICE", "CAPABILITIES"),
            (
                (
                    a["address"],
                    a["status"] + " (guest)" * ("guest" in a),
                    a["last_seen"],
                    a["device"],
                    ", ".join(a["capabilities"]),
                )
                for a in found["agents"]
            ),
        )


@app.command(rich_help_panel=_PANEL)
def brief(ctx: typer.Context, agent: AgentName, as_json: JsonFlag = False) -> None:
    """Count an agent's waiting mail, open questions, spaces and handoffs. It leases nothing."""
    from agent_comm.node.windows import brief

    found = brief.facts(spool_of(ctx), agent)
    output.result(found, as_json, brief.render(found))


@app.command(rich_help_panel=_PANEL)
def heartbeat(
    ctx: typer.Context,
    agent: AgentName,
    message: Annotated[str | None, typer.Option(metavar="ID", help="Also renew the lease on this message.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Show an agent as active."""
    inbox.heartbeat(spool_of(ctx), agent, message)
    output.result({"success": True, "agent_id": agent.strip()}, as_json, f"Heartbeat: {agent.strip()}")


@app.command(rich_help_panel=_PANEL)
def deregister(ctx: typer.Context, agent: AgentName, as_json: JsonFlag = False) -> None:
    """Take an agent out of the registry. Its mail stays."""
    registry.deregister(spool_of(ctx), agent)
    output.result({"success": True, "agent_id": agent.strip()}, as_json, f"Deregistered: {agent.strip()}")


@app.command(rich_help_panel=_PANEL)
def rename(
    ctx: typer.Context,
    agent: AgentName,
    new_name: Annotated[str, typer.Argument(metavar="NEW_NAME", help="One that no other agent here has had.")],
    as_json: JsonFlag = False,
) -> None:
    """Give an agent a new name. Its inbox, spaces and trust stay, and its old name still works."""
    from agent_comm.node import renaming

    renamed = renaming.rename(spool_of(ctx), agent, new_name)
    output.result(renamed, as_json, f"Renamed: {renamed['was']} is now {renamed['address']}")
