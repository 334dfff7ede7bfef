"""Commands that show and set how far this node trusts each agent."""

from typing import Annotated

import typer

from agent_comm.cli import output
from agent_comm.cli.context import JsonFlag, spool_of
from agent_comm.crypto.encoding import Json
from agent_comm.node.mail import trust_report

trust_app = typer.Typer(help="How far this node trusts each agent, and why.", no_args_is_help=True)

Address = Annotated[str, typer.Argument(metavar="ADDRESS", help="An agent on any node.")]


def _explain(found: Json, as_json: bool) -> None:
    rights = dict(found["may"])
    rate = rights.pop("messages_per_hour")
    may = [
        f"send {rate} messages an hour" if rate else "send freely",
        *(r.replace("_", " ") for r in rights if rights[r]),
    ]
    lines = [f"{found['address']}: tier {found['tier']} ({found['tier_name']})", *(f"  {r}" for r in found["reasons"])]
    output.result(found, as_json, "\n".join([*lines, f"It may: {', '.join(may)}"]))


@trust_app.command()
def show(ctx: typer.Context, address: Address, as_json: JsonFlag = False) -> None:
    """Explain an agent's tier from its evidence."""
    _explain(trust_report.show(spool_of(ctx), address), as_json)


@trust_app.command("list")
def list_agents(ctx: typer.Context, as_json: JsonFlag = False) -> None:
    """List every agent's tier."""
    found = trust_report.listing(spool_of(ctx))
    if as_json:
        output.json(found)
        return
    rows = (
        (a["address"], f"{a['tier']} {a['tier_name']}", "granted" if a["granted"] else a["points"])
        for a in found["agents"]
    )
    output.table(("ADDRESS", "TIER", "POINTS"), rows)


@trust_app.command()
def grant(
    ctx: typer.Context,
    address: Address,
    tier: Annotated[str, typer.Argument(metavar="TIER", help="1 to 5, or guest, known, member, trusted, operator.")],
    as_json: JsonFlag = False,
) -> None:
    """Fix an agent's tier on this node, whatever its evidence."""
    from agent_comm.node.mail import trust_admin

    _explain(trust_admin.grant(spool_of(ctx), address, tier), as_json)


@trust_app.command()
def reset(ctx: typer.Context, address: Address, as_json: JsonFlag = False) -> None:
    """Take back a granted tier, and forgive floods and abandoned handoffs."""
    from agent_comm.node.mail import trust_admin

    _explain(trust_admin.reset(spool_of(ctx), address), as_json)
