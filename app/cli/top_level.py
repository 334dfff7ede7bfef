"""Where the parser differs from Typer's: the layout of `--help`, and `--json` on every command."""

import copy
from typing import Any

import typer
from typer.core import TyperCommand, TyperGroup, TyperOption

from agent_comm.cli import output
from agent_comm.cli.commands import PANEL_OF


class TopLevel(TyperGroup):
    """The `agent-comm` group. Its help lists the commands as `commands.PANELS` does, and then the global options."""

    def __init__(self, **attributes: Any) -> None:
        super().__init__(**attributes)
        option = json_option()
        option.expose_value, option.callback = False, lambda ctx, option, given: output.JSON_FLAG.set(given)
        _add_to_all(self, option)

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _label_values(self, ctx)
        return super().parse_args(ctx, args)

    def format_help(self, ctx: Any, formatter: Any) -> None:
        # Typer prints options before commands, so the two are printed as if they were separate commands.
        listing = copy.copy(self)
        listing.params, listing.add_help_option = [], False
        listing.commands = {name: self.commands[name] for name in PANEL_OF}
        for name, command in listing.commands.items():
            vars(command)["rich_help_panel"] = PANEL_OF[name]
        TyperGroup.format_help(listing, ctx, formatter)
        _GlobalOptions(None, params=self.get_params(ctx), add_help_option=False).format_help(ctx, formatter)


class _GlobalOptions(TyperCommand):
    def get_usage(self, ctx: Any) -> str:
        return "For one command: agent-comm COMMAND --help. These options go before it."


def json_option() -> Any:
    """A new --json option. Typer has no public way to make one but from a function's signature."""

    def model(json: bool = typer.Option(False, "--json", help="Print JSON.")) -> None: ...

    app = typer.Typer(add_completion=False)
    app.command()(model)
    return typer.main.get_command(app).params[0]


def _add_to_all(group: Any, option: Any) -> None:
    """Gives the option to every command that can be run."""
    for command in getattr(group, "commands", {}).values():
        _add_to_all(command, option)
        if getattr(command, "invoke_without_command", True):
            command.params.append(option)


def _label_values(command: Any, ctx: Any) -> None:
    """Labels a value after its option, as in `--port PORT`. Without a metavar, Typer would show its Python type."""
    for parameter in command.get_params(ctx):
        takes_value = isinstance(parameter, TyperOption) and not parameter.is_flag
        label = max(parameter.opts, key=len).rpartition("-")[2].upper() if takes_value else ""
        parameter.display_type = lambda ctx, label=label: label
    for subcommand in getattr(command, "commands", {}).values():
        _label_values(subcommand, ctx)
