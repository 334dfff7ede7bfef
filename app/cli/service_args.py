"""The options that `setup` and `service install` pass on to `serve` or `bridge`, checked by that command's parser."""

import difflib
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import typer

from agent_comm.cli.top_level import json_option
from agent_comm.node import liveness, urls
from agent_comm.node.agents import bridged, registry
from agent_comm.node.errors import InvalidInput
from agent_comm.node.spool.database import Spool
from agent_comm.service import control, jobs, worker_check
from agent_comm.service.control import ServicePlan

_NOT_IN_A_SERVICE = {
    "--once": "A service keeps running. Leave out --once.",
    "--check": "A service keeps running. Leave out --check.",
    "--env": "Other users can read a service's arguments, so it takes no --env. Put the KEY=VALUE lines in a file "
    "that only you can read, and give --env-file FILE.",
}


@dataclass(frozen=True)
class ParsedArguments:
    words: list[str]
    """The command and its arguments, in a canonical order and form."""
    values: dict[str, Any]
    rest: list[str]
    """The arguments that the command has no place for."""


def parse(name: str, given: list[str], caller: typer.Context | None = None) -> ParsedArguments:
    """Parses arguments as the command `name` does. For an unknown option, the `caller`'s own are suggested too."""
    from agent_comm.cli.commands.bridge import bridge
    from agent_comm.cli.commands.serve import serve

    app = typer.Typer(add_completion=False)
    app.command()(serve if name == jobs.SERVE else bridge)
    command = typer.main.get_command(app)
    command.params.append(json_option())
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
        if flag == "--cwd" and value:
            # So that `service status` says where the agent works
            value = Path(os.path.expanduser(value)).absolute()
        if isinstance(value, bool):
            words.append(flag if value else parameter.secondary_opts[0])
            continue
        for each in value if isinstance(value, list | tuple) else [value]:
            words += [flag, str(each)] if flag.startswith("-") else [str(each)]
    return ParsedArguments(words, parsed.params, parsed.args)


def check_relay(plan: ServicePlan | None) -> None:
    """Raises if the plan would start a relay with a bad URL or a port that is taken, before anything is changed."""
    if plan is None or plan.action == "unchanged" or (job := plan.job).agent is not None:
        return
    from agent_comm.node.nats import cluster
    from agent_comm.relay.context import Options
    from agent_comm.relay.http import listen

    values = parse(jobs.SERVE, list(job.words[1:])).values
    for url in values["advertise"] or ():
        urls.base_url(url)
    cluster.servers(values["nats"] or ())
    # A running relay may itself hold the port.
    if not (values["no_listen"] or liveness.relay_is_running(job.home)):
        for listener in listen.bind(Options(values["host"], values["port"])):
            listener.close()


def check_bridge(spool: Spool, plan: ServicePlan) -> None:
    """Raises if the plan would start a bridge that is refused because of one that runs by hand."""
    if (job := plan.job).agent is not None and (plan.before is None or control.native().pid(job.name) is None):
        with spool.read() as db:
            bridged.check_alone(db, registry.local_name(db, job.agent), worker=job.is_worker)


def worker_warnings(job: jobs.ServiceJob) -> list[str | None]:
    """What a worker that has just been installed will lack."""
    if not job.is_worker:
        return []
    from agent_comm.bridges import environment

    file = parse(jobs.BRIDGE, list(job.words[1:])).values["env_file"]
    given = environment.from_file(file and os.path.join(job.folder, os.path.expanduser(file)))
    return [worker_check.availability_warning(job), worker_check.keys_warning(given)]
