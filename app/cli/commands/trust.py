"""Commands that show and set how far this node trusts each agent."""

from typing import Annotated

import typer

from agent_comm.cli import output
from agent_comm.cli.context import the_spool
from agent_comm.crypto.encoding import Json
from agent_comm.node.mail import trust_report

trust_app = typer.Typer(help="How far this node trusts each agent, and why.", no_args_is_help=True)

Address = Annotated[str, typer.Argument(metavar="ADDRESS", help="An agent on any node.")]
Mesh = Annotated[bool, typer.Option("--mesh", help="On every member node, and not only on this one.")]


def _explain(found: Json) -> None:
    rights = dict(found["may"])
    rate = rights.pop("messages_per_hour")
    may = [
        f"send {rate} messages an hour" if rate else "send freely",
        *(r.replace("_", " ") for r in rights if rights[r]),
    ]
    lines = [f"{found['address']}: tier {found['tier']} ({found['tier_name']})", *(f"  {r}" for r in found["reasons"])]
    output.result(found, "\n".join([*lines, f"It may: {', '.join(may)}"]))


@trust_app.command()
def show(address: Address) -> None:
    """Explain an agent's tier from its evidence."""
    _explain(trust_report.show(the_spool(), address))


@trust_app.command("list")
def list_agents() -> None:
    """List every agent's tier."""
    found = trust_report.listing(the_spool())
    rows = (
        (a["address"], f"{a['tier']} {a['tier_name']}", "granted" if a["granted"] else a["points"])
        for a in found["agents"]
    )
    output.listing(found, ("ADDRESS", "TIER", "POINTS"), rows, "No agents.")


@trust_app.command()
def grant(
    address: Address,
    tier: Annotated[str, typer.Argument(metavar="TIER", help="1 to 5, or guest, known, member, trusted, operator.")],
    mesh: Mesh = False,
) -> None:
    """Fix an agent's tier, whatever its evidence."""
    from agent_comm.node.mail import trust_admin

    _explain(trust_admin.grant(the_spool(), address, tier, mesh=mesh))


@trust_app.command()
def reset(address: Address, mesh: Mesh = False) -> None:
    """Take back a granted tier, and forgive floods and abandoned handoffs."""
    from agent_comm.node.mail import trust_admin

    _explain(trust_admin.reset(the_spool(), address, mesh=mesh))
