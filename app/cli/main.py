"""The top of the command line: its global options, and the one handler for its errors."""

import contextlib
import importlib
import io
import os
import sys
from typing import Annotated

import typer

from agent_comm import __version__
from agent_comm.cli import commands, output, usage
from agent_comm.cli.context import CURRENT, Invocation
from agent_comm.cli.top_level import TopLevel
from agent_comm.node.errors import AgentCommError, as_json
from agent_comm.node.settings import Settings


def _version(wanted: bool) -> None:
    if wanted:
        print(f"agent-comm {__version__}")
        raise typer.Exit


def _options(
    ctx: typer.Context,
    home: Annotated[
        str | None, typer.Option(metavar="DIR", help="The node's folder. Default: AGENT_COMM_HOME, else ~/.agent-comm.")
    ] = None,
    project_root: Annotated[str | None, typer.Option(metavar="DIR", help="Use DIR/data as the home.")] = None,
    transport: Annotated[str | None, typer.Option(metavar="sqlite|file", help="Where local mail is kept.")] = None,
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Durable, sealed mail between AI agents, on one device or many. To see it work: agent-comm demo"""
    if transport:
        # This refuses an unknown name, also for a command that opens no spool.
        Settings().with_transport(transport)
    CURRENT.set(invocation := Invocation(home, project_root, transport))
    output.PROGRAM.set(invocation.program)
    ctx.call_on_close(invocation.close)


def build(wanted: str | None = None) -> typer.Typer:
    """Builds the parser. Agents run commands in loops, so a known `wanted` command is built without the rest."""
    app = typer.Typer(
        name="agent-comm",
        cls=TopLevel,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_options)
    for name in [wanted] if wanted in commands.MODULE_OF else commands.MODULE_OF:
        module = vars(importlib.import_module(f"{commands.__name__}.{commands.MODULE_OF[name]}"))
        if group := module.get(f"{name}_app"):
            app.add_typer(group, name=name)
        else:
            function = module["import_" if name == "import" else name.replace("-", "_")]
            # `setup` passes the options that it does not know on to `serve`.
            app.command(name, context_settings={"ignore_unknown_options": name == "setup"})(function)
    return app


def _command_in(arguments: list[str]) -> str | None:
    """The command's name, or None if anything but global options with their values stands before it."""
    rest = iter(arguments)
    for argument in rest:
        if not argument.startswith("-"):
            return argument
        if argument.partition("=")[0] not in usage.GLOBAL_OPTIONS:
            break
        if "=" not in argument:
            next(rest, None)
    return None


def run(arguments: list[str]) -> int:
    """Runs a command line, and returns its exit status."""
    # Pipes carry UTF-8 on every system; a terminal keeps its own encoding.
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding=stream.encoding if stream.isatty() else "utf-8", errors="backslashreplace")
    wants_json = "--json" in arguments[: arguments.index("--") if "--" in arguments else None]
    output.PROGRAM.set("agent-comm")
    try:
        status = build(_command_in(arguments))(arguments, prog_name="agent-comm", standalone_mode=False)
        sys.stdout.flush()
    except AgentCommError as error:
        return _report(error, wants_json, 1)
    except typer.TyperException as error:
        if not (text := error.format_message()):
            return error.exit_code
        path = getattr(getattr(error, "ctx", None), "command_path", "agent-comm")
        return _report(AgentCommError(usage.explain(text, path), code="usage"), wants_json, error.exit_code)
    except (typer.Abort, KeyboardInterrupt):
        return 130
    except BrokenPipeError:
        with contextlib.suppress(OSError):
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except OSError as error:
        return _report(AgentCommError(f"{error}. Check the path and its permissions.", code="os_error"), wants_json, 1)
    return status if isinstance(status, int) else 0


def _report(error: AgentCommError, wants_json: bool, status: int) -> int:
    if error.code != "usage":
        error = AgentCommError(output.advised(error.message), code=error.code)
    if wants_json:
        output.json(as_json(error))
    print(f"Error: {output.text(error.message)}", file=sys.stderr)
    return status
