"""Commands that set and show who may write to this node's agents."""

from typing import Annotated

import typer

from agent_comm.cli import output
from agent_comm.cli.context import the_spool
from agent_comm.crypto.encoding import Json

access_app = typer.Typer(help="Who may write to this node's agents.", no_args_is_help=True)

_PATTERN_HELP = "eve@host, '*@host', members or guests."
_LISTS = ("deny", "shared_with", "guests")
Agent = Annotated[str, typer.Argument(metavar="AGENT", help="An agent on this node.")]
Patterns = Annotated[list[str], typer.Argument(metavar="PATTERN...", help=_PATTERN_HELP)]


def _takes(rules: Json) -> str:
    return ", ".join(rules["allow"]) or ("members" if "worker" in rules else "anyone")


def _report(rules: Json) -> None:
    lines = [f"{rules['agent_id']} takes mail from: {_takes(rules)}"]
    if rules["deny"]:
        lines.append(f"But never from: {', '.join(rules['deny'])}")
    lines.append(f"Guests that can reach it: {', '.join(rules['guests']) or 'none'}")
    if "worker" in rules:
        lines.append("It is a worker: a guest needs an allow rule, and a signal source one that names it.")
    output.result(rules, "\n".join(lines))


@access_app.command()
def allow(agent: Agent, patterns: Patterns) -> None:
    """Let these senders write to an agent. It then takes mail only from those that are allowed."""
    from agent_comm.node.mail import access_admin

    _report(access_admin.add(the_spool(), "allow", agent, patterns))


@access_app.command()
def deny(agent: Agent, patterns: Patterns) -> None:
    """Keep these senders from writing to an agent, whatever is allowed."""
    from agent_comm.node.mail import access_admin

    _report(access_admin.add(the_spool(), "deny", agent, patterns))


@access_app.command()
def show(agent: Annotated[str | None, typer.Argument(metavar="[AGENT]", help="Default: all.")] = None) -> None:
    """List the rules, and the guests that can reach each agent."""
    from agent_comm.node.mail import access_admin

    found = access_admin.show(the_spool(), agent)
    rows = (
        (each["agent_id"] + " (worker)" * ("worker" in each), _takes(each), *(", ".join(each[key]) for key in _LISTS))
        for each in found["agents"]
    )
    empty = "No rules: every agent takes mail from members, and from guests that were invited without --share."
    output.listing(found, ("AGENT", "ALLOW", "DENY", "SHARED WITH", "GUESTS THAT REACH IT"), rows, empty)


@access_app.command()
def clear(
    agent: Agent,
    patterns: Annotated[list[str] | None, typer.Argument(metavar="[PATTERN...]", help="Default: all.")] = None,
) -> None:
    """Remove an agent's rules."""
    from agent_comm.node.mail import access_admin

    _report(access_admin.clear(the_spool(), agent, patterns or ()))
