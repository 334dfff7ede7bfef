"""The `token` group: bearer tokens for MCP over HTTP, A2A, the dashboard and metrics."""

import sys
from typing import Annotated, Literal

import typer

from agent_comm.cli import output
from agent_comm.cli.context import the_spool
from agent_comm.crypto.encoding import Json

token_app = typer.Typer(help="Bearer tokens for the relay's /mcp, /a2a, /dashboard and /metrics.", no_args_is_help=True)


@token_app.command()
def create(
    agent: Annotated[
        str | None, typer.Argument(metavar="AGENT", help="The agent that it acts as at /mcp, or calls at /a2a.")
    ] = None,
    toolsets: Annotated[str | None, typer.Option(metavar="A,B", help="Which tools it may use. Default: comm.")] = None,
    scope: Annotated[
        Literal["dashboard", "metrics"] | None, typer.Option(help="What it opens, in place of an agent.")
    ] = None,
    a2a: Annotated[
        str | None,
        typer.Option("--a2a", metavar="CALLER", help="Serve AGENT over A2A to a program, which gets this name."),
    ] = None,
) -> None:
    """Print a new token that acts as one agent, calls one, or opens one scope. It is shown only this once."""
    from agent_comm.mcp import tools
    from agent_comm.node.a2a import caller_admin
    from agent_comm.node.agents import token_admin

    if scope and agent is None and toolsets is None and a2a is None:
        made = token_admin.create_scoped(the_spool(), scope)
    elif agent is not None and a2a is not None and not scope and toolsets is None:
        made = caller_admin.create(the_spool(), agent, a2a)
    elif agent is not None and a2a is None and not scope:
        made = token_admin.create(the_spool(), agent, tools.toolset_names("comm" if toolsets is None else toolsets))
    else:
        raise typer.BadParameter("Give either an AGENT, with any --toolsets or with --a2a, or a --scope.")
    output.result(made, made["token"])
    if not output.as_json():
        use = "Paste it into" if scope == "dashboard" else 'Send it as "Authorization: Bearer TOKEN" to'
        where = made.get("url") or f"/{scope or 'mcp'} on this node's relay"
        print(
            output.advised(f"{use} {where}. It is not shown again.\nTo end it: agent-comm token revoke {made['id']}"),
            file=sys.stderr,
        )


@token_app.command("list")
def list_tokens() -> None:
    """List the tokens by id, with the devices that are signed in to the dashboard."""
    from agent_comm.node.agents import token_admin

    found = token_admin.listed(the_spool())
    empty = "No tokens. Make one with: agent-comm token create AGENT"
    headings = ("ID", "AGENT", "TOOLSETS", "CREATED", "LAST USED", "DEVICE")
    output.listing(found, headings, map(_row, found["tokens"]), empty)


def _row(token: Json) -> tuple[str, ...]:
    times = token["created_at"], token["last_used"] or "never"
    opens = f"A2A to {token['to']}" if "to" in token else ",".join(token["toolsets"])
    return token["id"], _holder(token), opens, *times, token.get("device", "")


@token_app.command()
def revoke(
    which: Annotated[str, typer.Argument(metavar="ID", help="A token's id, the token, or an agent (all its tokens).")],
) -> None:
    """End a token. A running relay refuses it at once."""
    from agent_comm.node.agents import token_admin

    done = token_admin.revoke(the_spool(), which)
    output.result(done, "\n".join(f"Revoked: {t['id']} ({_holder(t)})" for t in done["tokens"]))


def _holder(token: Json) -> str:
    return token["agent_id"] or f"/{token['scope']}"
