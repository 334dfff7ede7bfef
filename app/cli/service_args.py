"""Options that one command passes on to another. The other's own parser checks them, so its list exists only once."""

import difflib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import typer

from agent_comm.node import urls
from agent_comm.node.errors import InvalidInput
from agent_comm.service import jobs
from agent_comm.service.jobs import Job

_NOT_IN_A_SERVICE = {
    "--once": "A service keeps running. Leave out --once.",
    "--check": "A service keeps running. Leave out --check.",
    "--env": "Other users can read a service's arguments, so it takes no --env. Put the KEY=VALUE lines in a file "
    "that only you can read, and give --env-file FILE.",
}


@dataclass(frozen=True)
class Passed:
    words: list[str]
    """The command and what was given to it, in one order and spelling however it was typed."""
    values: dict[str, Any]
    rest: list[str]
    """The arguments that it has no place for."""


def to(name: str, given: list[str], caller: typer.Context | None = None) -> Passed:
    """An option that `name` does not know may be a slip for one of the `caller`'s own."""
    from agent_comm.cli.commands.bridge import bridge
    from agent_comm.cli.commands.serve import serve

    functions: dict[str, Callable[..., None]] = {jobs.SERVE: serve, jobs.BRIDGE: bridge}
    app = typer.Typer(add_completion=False)
    app.command()(functions[name])
    command = typer.main.get_command(app)
    try:
        parsed = command.make_context(f"agent-comm {name}", list(given), allow_extra_args=True)
    except typer.TyperException as error:
        # Of the parser's errors, only the one for an unknown option has these.
        if caller is None or not hasattr(error, "possibilities"):
            raise
        flags = {flag for parameter in (*command.params, *caller.command.params) for flag in parameter.opts}
        unknown = getattr(error, "option_name", "")
        hint = "".join(f" Did you mean {near}?" for near in difflib.get_close_matches(unknown, flags, 1, 0.7))
        caller.fail(f"No such option: {unknown}.{hint}")
    words = [name]
    for parameter in command.params:
        source = parsed.get_parameter_source(parameter.name or "")
        if source is None or source.name != "COMMANDLINE":
            continue
        flag, value = max(parameter.opts, key=len), parsed.params[parameter.name or ""]
        if flag in _NOT_IN_A_SERVICE:
            raise InvalidInput(_NOT_IN_A_SERVICE[flag])
        if isinstance(value, bool):
            words.append(flag if value else parameter.secondary_opts[0])
            continue
        for each in value if isinstance(value, list | tuple) else [value]:
            words += [flag, str(each)] if flag.startswith("-") else [str(each)]
    return Passed(words, parsed.params, parsed.args)


def check_port(job: Job) -> None:
    """The commonest reasons for which a relay would not start, found before anything is changed."""
    from agent_comm.node import liveness
    from agent_comm.node.nats import cluster
    from agent_comm.relay.context import Options
    from agent_comm.relay.http import listen

    values = to(jobs.SERVE, list(job.words[1:])).values
    for url in values["advertise"] or ():
        urls.base_url(url)
    cluster.servers(values["nats"] or ())
    # A running relay may itself hold the port.
    if not (values["no_listen"] or liveness.relay_is_running(job.home)):
        for listener in listen.bind(Options(values["host"], values["port"])):
            listener.close()
