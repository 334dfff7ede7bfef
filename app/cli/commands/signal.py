"""Commands for signal sources: tokens with which CI, a phone or home automation can tell an agent something."""

from typing import Annotated

import typer

from agent_comm.cli import output, signal_snippets
from agent_comm.cli.context import spool_alone
from agent_comm.node import urls
from agent_comm.node.team import spaces

signal_app = typer.Typer(
    help="Let CI, a phone shortcut or Home Assistant tell an agent something.", no_args_is_help=True
)

SourceName = Annotated[str, typer.Argument(metavar="SOURCE", help="The name that its signals come from.")]
_TITLES = {"curl": "curl", "powershell": "PowerShell", "python": "Python", "link": "A link that asks before it sends"}


@signal_app.command()
def add(
    source: SourceName,
    to: Annotated[str, typer.Option(metavar="ADDRESS", help="The only address that the token can write to.")],
    url: Annotated[str | None, typer.Option(help="The relay's URL in the snippets. Default: its first.")] = None,
) -> None:
    """Make a source's token, or replace it, and print snippets that send a signal."""
    from agent_comm.node.mail import signal_admin

    chosen = {"url": urls.base_url(url).removesuffix("/signal") + "/signal"} if url else {}
    spool = spool_alone()
    spaces.admit_source(spool, source, to)
    added = signal_snippets.with_snippets(signal_admin.add(spool, source, to) | chosen)
    parts = [f"Source: {added['source']}\nTo: {added['to']}\nToken: {added['token']}\nIt is shown only this once."]
    parts += [f"# {_TITLES[name]}\n{text}" for name, text in added["kit"].items()]
    output.result(added, "\n\n".join(parts))


@signal_app.command("list")
def list_sources() -> None:
    """List the sources, without their tokens."""
    from agent_comm.node.mail import signal_admin

    found = signal_admin.listing(spool_alone())
    rows = (list(source.values()) for source in found["sources"])
    empty = "No sources. Add one with: agent-comm signal add SOURCE --to ADDRESS"
    output.listing(found, ("SOURCE", "TO", "CREATED", "LAST USED"), rows, empty)


@signal_app.command()
def remove(source: SourceName) -> None:
    """End a source. Its token stops working at once."""
    from agent_comm.node.mail import signal_admin

    spool = spool_alone()
    removed = signal_admin.remove(spool, source)
    spaces.withdraw_source(spool, source)
    output.result(removed, f"Removed: {removed['source']}")
