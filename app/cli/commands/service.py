"""The relay and bridges as services of the system."""

from typing import TYPE_CHECKING, Annotated

import typer

from agent_comm.cli import output
from agent_comm.cli.context import JsonFlag, spool_of
from agent_comm.node.home import Home, shell_line, typed

if TYPE_CHECKING:
    from agent_comm.service.jobs import Job

app = typer.Typer()
service_app = typer.Typer(help="Keep the relay or a bridge running, from log-in on.", no_args_is_help=True)
app.add_typer(service_app, name="service", rich_help_panel="Mesh")


def _job(home: Home, given: list[str]) -> "Job":
    from agent_comm.cli import service_args
    from agent_comm.service import control, jobs

    name, *options = given if given[:1] in ([jobs.SERVE], [jobs.BRIDGE]) else [jobs.SERVE, *given]
    passed = service_args.to(name, options)
    if passed.rest:
        raise typer.BadParameter("give options of serve, or: bridge AGENT and its options")
    return control.job_for(home, passed.words, keep=not given or (name == jobs.BRIDGE and len(options) == 1))


@service_app.command(context_settings={"ignore_unknown_options": True})
def install(
    ctx: typer.Context,
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[OPTIONS OF serve | bridge AGENT OPTIONS]",
            help="Such as --port 9000 --hub, or: bridge bot --exec CMD. With none, a service keeps those it has.",
        ),
    ] = None,
    show: Annotated[
        str | None, typer.Option("--print", metavar="systemd|launchd|windows", help="Only show the service's file.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Install the relay, or a bridge, as a service and start it. Run it again after an upgrade."""
    from agent_comm.cli import service_args
    from agent_comm.service import control, jobs

    job = _job(ctx.obj.home, words or [])
    if show is not None:
        manager = control.manager_named(show)
        text = manager.render(job)
        if as_json:
            output.json({"success": True, "manager": manager.name, "name": job.name, "text": text})
        else:
            print(text, end="")
        return
    planned = control.plan(job)
    if job.agent is None and planned.action != "unchanged":
        service_args.check_port(job)
    done = control.apply(spool_of(ctx), planned)
    heading = "Nothing to change in" if planned.action == "unchanged" else planned.action.title()
    lines = [f"{heading} {job.name}, the {job.title}.", f"File: {done['path']}", f"Log: {done['log']}"]
    warning = " ".join(filter(None, (control.native().caveat(), jobs.left_behind())))
    result = {"success": True, "manager": control.native().name, **done} | ({"warning": warning} if warning else {})
    output.result(result, as_json, "\n".join(lines))


@service_app.command()
def uninstall(
    ctx: typer.Context,
    words: Annotated[list[str] | None, typer.Argument(metavar="[bridge AGENT]", help="Default: the relay.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Stop a service and remove it. The node and its mail stay."""
    from agent_comm.service import control, jobs

    match words or [jobs.SERVE]:
        case [jobs.SERVE]:
            agent = None
        case [jobs.BRIDGE, named]:
            agent = named
        case _:
            raise typer.BadParameter("give nothing for the relay, or: bridge AGENT")
    home = ctx.obj.home
    name, removed = jobs.name(home, agent), control.uninstall(home, agent)
    summary = f"Stopped and removed {name}." if removed else f"Nothing to change: no {jobs.title(agent)} is installed."
    if others := control.native().installed(home):
        summary += f" Still installed: {', '.join(others)}"
    output.result({"success": True, "name": name, "changed": removed}, as_json, summary)


@service_app.command()
def status(ctx: typer.Context, as_json: JsonFlag = False) -> None:
    """List this home's services, and whether they run."""
    from agent_comm.service import control, jobs

    home, manager = ctx.obj.home, control.native()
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
    output.result(result | ({"warning": warning} if warning else {}), as_json, "\n".join(lines) or none)
