"""Options that take a duration."""

from typing import Any

import typer

from agent_comm.node import times
from agent_comm.node.errors import InvalidInput


def option(unit: str, help: str, panel: str | None = None) -> Any:
    """An option whose value is a number of `unit`, such as "seconds". The user may give it in another unit."""

    def parse(given: str | float) -> float:
        try:
            return times.duration(str(given), "It", unit)
        except InvalidInput as error:
            raise typer.BadParameter(error.message) from None

    help = f"{help} Takes a unit too: 90s, 10m, 2h, 7d."
    return typer.Option(metavar=unit.upper(), parser=parse, help=help, rich_help_panel=panel)
