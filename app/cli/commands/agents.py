"""The registry."""

from typing import Annotated

import typer

from agent_comm.cli import output
from agent_comm.cli.context import AgentName, JsonFlag, spool_of
from agent_comm.node import inbox, registry, reports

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
    transport: Annotated[str | None, typer.Option("--transport", "-t", metavar="sqlite|file|http")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Give an agent a mailbox, or change its details. What is left out stays as it was."""
    registered = registry.register(spool_of(ctx), agent, capabilities, transport, device)
    summary = f"Registered: {registered.spelling}\nAddress: {registered.address}"
    output.result({"success": True, "agent": registered.to_dict()}, as_json, summary)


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
