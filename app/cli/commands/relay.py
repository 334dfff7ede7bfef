"""The `relay` group, under agentspool's names. No command takes a secret as an argument, where others could see it."""

import sys
from typing import Annotated

import typer

from agent_comm.cli import durations, output
from agent_comm.cli.commands.serve import serve
from agent_comm.cli.context import AgentName, read_stdin, the_spool
from agent_comm.crypto.encoding import Json
from agent_comm.node.agents import secrets
from agent_comm.node.errors import InvalidInput

relay_app = typer.Typer(help="The relay, and the secrets of programs that have no node.", no_args_is_help=True)

relay_app.command("start", help="The same as serve.")(serve)

Grace = Annotated[float, durations.option("seconds", "How long the agent's earlier secret still works.")]


def _show_stored(result: Json, heading: str) -> None:
    lines = [heading, f"  {result['secret_hex']}"] if "secret_hex" in result else [heading]
    lines.append(f"  Saved to: {output.line(result['secrets_path'])}")
    if "previous_valid_until" in result:
        lines.append(f"  The earlier secret works until {result['previous_valid_until']}")
    output.result(result, "\n".join(lines))


@relay_app.command()
def gen_secret(agent: AgentName) -> None:
    """Make the secret with which a program acts as this agent. An earlier one works for another hour."""
    result = secrets.generate(the_spool(), agent)
    _show_stored(result, f"Generated secret for {result['agent_id']}:")


@relay_app.command()
def rotate_secret(agent: AgentName, grace: Grace = secrets.GRACE_SECONDS) -> None:
    """Replace an agent's secret. Both work during the grace period."""
    result = secrets.rotate(the_spool(), agent, grace)
    _show_stored(result, f"New secret for {result['agent_id']}:")


# Extra arguments are let in only to be refused: the usual error would print them.
@relay_app.command(context_settings={"allow_extra_args": True})
def import_secret(ctx: typer.Context, agent: AgentName, grace: Grace = secrets.GRACE_SECONDS) -> None:
    """Store a secret that was made elsewhere. It is read from stdin, or asked for."""
    if ctx.args:
        raise InvalidInput("A secret is never taken as an argument, which others can see. Pipe it in, or be prompted.")
    if sys.stdin and sys.stdin.isatty():
        secret = typer.prompt("Secret (64 hex digits, not shown)", hide_input=True, err=True)
    else:
        secret = read_stdin()
    result = secrets.adopt(the_spool(), agent, secret, grace)
    _show_stored(result, f"Imported secret for {result['agent_id']}")


@relay_app.command()
def revoke_secret(agent: AgentName) -> None:
    """End all of an agent's secrets at once. The agent and its mail stay."""
    result = secrets.revoke(the_spool(), agent)
    output.result(result, f"Revoked secret for {result['agent_id']}")


@relay_app.command()
def list_secrets() -> None:
    """List who has a secret, its age and its last use. It never shows a value."""
    found = secrets.describe(the_spool())
    rows = (
        (s["agent_id"], _age(s["age_seconds"]), s["last_used"] or "never", s["expires_at"] or "never", _earlier(s))
        for s in found["secrets"]
    )
    empty = "No relay secrets configured. Make one with: agent-comm relay gen-secret AGENT"
    output.listing(found, ("AGENT", "AGE", "LAST USED", "EXPIRES", "EARLIER SECRET"), rows, empty)


def _age(seconds: int) -> str:
    units = ((86400, "d"), (3600, "h"), (60, "min"))
    return next((f"{seconds // size} {unit}" for size, unit in units if seconds >= size), f"{seconds} s")


def _earlier(secret: Json) -> str:
    until = secret["previous_valid_until"]
    return f"works until {until}, last used {secret['previous_last_used'] or 'never'}" if until else ""
