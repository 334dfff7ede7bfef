"""The `relay` group, under agentspool's names."""

import typer

from agent_comm.cli.commands.serve import serve

app = typer.Typer()
relay_app = typer.Typer(help="The relay, and the secrets of programs that have no node.", no_args_is_help=True)
app.add_typer(relay_app, name="relay", rich_help_panel="Mesh")

relay_app.command("start", help="The same as serve.")(serve)
