"""Tokens for MCP over HTTP."""

import sys
from typing import Annotated

import typer

from agent_comm.cli import output
from agent_comm.cli.context import AgentName, JsonFlag, spool_of

app = typer.Typer()
token_app = typer.Typer(help="Bearer tokens for MCP over HTTP, at /mcp on the relay.", no_args_is_help=True)
app.add_typer(token_app, name="token", rich_help_panel="Agents")


@token_app.command()
def create(
    ctx: typer.Context,
    agent: AgentName,
    toolsets: Annotated[str, typer.Option(metavar="A,B", help="Which tools it may use.")] = "comm",
    as_json: JsonFlag = False,
) -> None:
    """Print a new token that acts as one agent. It is shown only this once."""
    from agent_comm.mcp import tools
    from agent_comm.node import tokens

    made = tokens.create(spool_of(ctx), agent, tools.toolset_names(toolsets))
    output.result(made, as_json, made["token"])
    if not as_json:
        print(
            f'Send it as "Authorization: Bearer TOKEN" to /mcp on this node\'s relay. It is not shown again.\n'
            f"To end it: agent-comm token revoke {made['id']}",
            file=sys.stderr,
        )


@token_app.command("list")
def list_tokens(ctx: typer.Context, as_json: JsonFlag = False) -> None:
    """List the tokens by id."""
    from agent_comm.node import tokens

    found = tokens.listed(spool_of(ctx))
    if as_json:
        output.json(found)
    elif not found["count"]:
        print("No tokens. Make one with: agent-comm token create AGENT")
    else:
        output.table(
            ("ID", "AGENT", "TOOLSETS", "CREATED", "LAST USED"),
            (
                (t["id"], t["agent_id"], ",".join(t["toolsets"]), t["created_at"], t["last_used"] or "never")
                for t in found["tokens"]
            ),
        )


@token_app.command()
def revoke(
    ctx: typer.Context,
    which: Annotated[str, typer.Argument(metavar="ID", help="A token's id, the token, or an agent for all of its.")],
    as_json: JsonFlag = False,
) -> None:
    """End a token. A running relay refuses it at once."""
    from agent_comm.node import tokens

    done = tokens.revoke(spool_of(ctx), which)
    output.result(done, as_json, "\n".join(f"Revoked: {t['id']} ({t['agent_id']})" for t in done["tokens"]))
