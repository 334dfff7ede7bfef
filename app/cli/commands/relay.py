"""The `relay` group, under agentspool's names. No command takes a secret as an argument, where others could see it."""

import sys
from typing import Annotated

import typer

from agent_comm.cli import durations, output
from agent_comm.cli.commands.serve import serve
from agent_comm.cli.context import AgentName, JsonFlag, read_stdin, spool_of
from agent_comm.crypto.encoding import Json
from agent_comm.node.agents import secrets
from agent_comm.node.errors import InvalidInput

relay_app = typer.Typer(help="The relay, and the secrets of programs that have no node.", no_args_is_help=True)

relay_app.command("start", help="The same as serve.")(serve)

Grace = Annotated[float, durations.option("seconds", "How long the agent's earlier secret still works.")]


def _show_stored(result: Json, as_json: bool, heading: str) -> None:
    lines = [heading, f"  {result['secret_hex']}"] if "secret_hex" in result else [heading]
    lines.append(f"  Saved to: {output.line(result['secrets_path'])}")
    if "previous_valid_until" in result:
        lines.append(f"  The earlier secret works until {result['previous_valid_until']}")
    output.result(result, as_json, "\n".join(lines))


@relay_app.command()
def gen_secret(ctx: typer.Context, agent: AgentName, as_json: JsonFlag = False) -> None:
    """Make the secret with which a program acts as this agent. An earlier one works for another hour."""
    result = secrets.generate(spool_of(ctx), agent)
    _show_stored(result, as_json, f"Generated secret for {result['agent_id']}:")


@relay_app.command()
def rotate_secret(
    ctx: typer.Context, agent: AgentName, grace: Grace = secrets.GRACE_SECONDS, as_json: JsonFlag = False
) -> None:
    """Replace an agent's secret. Both work during the grace period."""
    result = secrets.rotate(spool_of(ctx), agent, grace)
    _show_stored(result, as_json, f"New secret for {result['agent_id']}:")


# Extra arguments are let in only to be refused: the usual error would print them.
@relay_app.command(context_settings={"allow_extra_args": True})
def import_secret(
    ctx: typer.Context, agent: AgentName, grace: Grace = secrets.GRACE_SECONDS, as_json: JsonFlag = False
) -> None:
    """Store a secret that was made elsewhere. It is read from stdin, or asked for."""
    if ctx.args:
        raise InvalidInput("A secret is never taken as an argument, which others can see. Pipe it in, or be prompted.")
    if sys.stdin and sys.stdin.isatty():
        secret = typer.prompt("Secret (64 hex digits, not shown)", hide_input=True, err=True)
    else:
        secret = read_stdin()
    result = secrets.adopt(spool_of(ctx), agent, secret, grace)
    _show_stored(result, as_json, f"Imported secret for {result['agent_id']}")


@relay_app.command()
def revoke_secret(ctx: typer.Context, agent: AgentName, as_json: JsonFlag = False) -> None:
    """End all of an agent's secrets at once. The agent and its mail stay."""
    result = secrets.revoke(spool_of(ctx), agent)
    output.result(result, as_json, f"Revoked secret for {result['agent_id']}")


@relay_app.command()
def list_secrets(ctx: typer.Context, as_json: JsonFlag = False) -> None:
    """List who has a secret, its age and its last use. It never shows a value."""
    found = secrets.describe(spool_of(ctx))
    if as_json or not found["count"]:
        output.result(found, as_json, "No relay secrets configured. Make one with: agent-comm relay gen-secret AGENT")
        return
    output.table(
        ("AGENT", "AGE", "LAST USED", "EXPIRES", "EARLIER SECRET"),
        (
            (s["agent_id"], _age(s["age_seconds"]), s["last_used"] or "never", s["expires_at"] or "never", _earlier(s))
            for s in found["secrets"]
        ),
    )
    output.warn(found.get("warning"))


def _age(seconds: int) -> str:
    units = ((86400, "d"), (3600, "h"), (60, "min"))
    return next((f"{seconds // size} {unit}" for size, unit in units if seconds >= size), f"{seconds} s")


def _earlier(secret: Json) -> str:
    until = secret["previous_valid_until"]
    return f"works until {until}, last used {secret['previous_last_used'] or 'never'}" if until else ""
