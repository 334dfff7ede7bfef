"""Commands that run the relay and bridges as services of the system."""

from typing import Annotated

import typer

from agent_comm.cli import output, service_args
from agent_comm.cli.context import the_home, the_spool
from agent_comm.node import validation
from agent_comm.node.home import shell_line, typed
from agent_comm.service import control, jobs

service_app = typer.Typer(help="Keep the relay or a bridge running, from log-in on.", no_args_is_help=True)


@service_app.command(context_settings={"ignore_unknown_options": True})
def install(
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="OPTIONS OF serve | bridge AGENT OPTIONS",
            help="Such as --port 9000 --hub, or: bridge bot --acp claude. With none, a service keeps those it has.",
        ),
    ] = None,
    show: Annotated[
        str | None, typer.Option("--print", metavar="systemd|launchd|windows", help="Only show the service's file.")
    ] = None,
) -> None:
    """Install the relay, or a bridge, as a service and start it. Run it again after an upgrade."""
    given = words or []
    command, *options = given if given[:1] in ([jobs.SERVE], [jobs.BRIDGE]) else [jobs.SERVE, *given]
    parsed = service_args.parse(command, options)
    if parsed.rest:
        raise typer.BadParameter("give options of serve, or: bridge AGENT and its options")
    job = control.job_for(the_home(), parsed.words, keep=not given or (command == jobs.BRIDGE and len(options) == 1))
    if show is not None:
        manager = control.MANAGERS[validation.choice(show, "--print", tuple(control.MANAGERS))]
        text = manager.render(job)
        if output.as_json():
            output.json({"success": True, "manager": manager.name, "name": job.name, "text": text})
        else:
            print(text, end="")
        return
    planned = control.plan(job)
    service_args.check_relay(planned)
    service_args.check_bridge(the_spool(), planned)
    done = control.apply(the_spool(), planned)
    heading = "Nothing to change in" if planned.action == "unchanged" else planned.action.title()
    lines = [f"{heading} {job.name}, the {job.title}.", f"File: {done['path']}", f"Log: {done['log']}"]
    warnings = *service_args.worker_warnings(job), control.native().caveat(), jobs.environment_warning()
    warning = " ".join(filter(None, warnings))
    result = {"success": True, "manager": control.native().name, **done} | ({"warning": warning} if warning else {})
    output.result(result, "\n".join(lines))


@service_app.command()
def uninstall(
    words: Annotated[list[str] | None, typer.Argument(metavar="bridge AGENT", help="Default: the relay.")] = None,
) -> None:
    """Stop a service and remove it. The node and its mail stay."""
    match words or [jobs.SERVE]:
        case [jobs.SERVE]:
            agent = None
        case [jobs.BRIDGE, named]:
            agent = named
        case _:
            raise typer.BadParameter("give nothing for the relay, or: bridge AGENT")
    home = the_home()
    name, removed = jobs.name(home, agent), control.uninstall(home, agent)
    summary = f"Stopped and removed {name}." if removed else f"Nothing to change: no {jobs.title(agent)} is installed."
    if others := control.native().installed(home):
        summary += f" Still installed: {', '.join(others)}"
    output.result({"success": True, "name": name, "changed": removed}, summary)


@service_app.command()
def status() -> None:
    """List this home's services, and whether they run."""
    home, manager = the_home(), control.native()
    found, why = control.status(home), manager.unavailable()
    warning = f"There is no service manager to use here: {why}" if why else manager.caveat() if found else None
    lines = [
        f"{s['name']}, the {jobs.title(s['agent_id'])}: "
        + (f"running (pid {s['pid']})" if s["running"] else "not running")
        + f"\n  Command: {shell_line(*s['command'])}\n  File: {s['path']}\n  Log: {s['log']}"
        for s in found
    ]
    none = "No service is installed." + ("" if why else f" For the relay: {typed(home, 'service', 'install')}")
    result = {"success": True, "manager": None if why else manager.name, "services": found}
    output.result(result | ({"warning": warning} if warning else {}), "\n".join(lines) or none)
