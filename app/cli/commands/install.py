"""The command that adds agent-comm to an MCP client's config, and the hook that the client then runs."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from agent_comm.cli import output
from agent_comm.cli.context import the_home
from agent_comm.hooks import clients
from agent_comm.node import names, validation
from agent_comm.node.errors import InvalidInput
from agent_comm.node.names import POSTMASTER

if TYPE_CHECKING:
    from agent_comm.install.config_files import ConfigFile


def install(
    client: Annotated[str, typer.Argument(metavar="CLIENT", help=f"One of: {', '.join(clients.CLIENTS)}.")],
    agent: Annotated[
        str, typer.Option(metavar="NAME", help="The agent that it acts as; auto gives each window its own.")
    ] = clients.AUTO,
    toolsets: Annotated[str | None, typer.Option(metavar="A,B", help="Tools to offer. Default: comm,team.")] = None,
    ask: Annotated[bool, typer.Option("--ask", help="Approve no tool ahead, so that the client asks you.")] = False,
    show: Annotated[bool, typer.Option("--print", help="Only show what would be added.")] = False,
    remove: Annotated[bool, typer.Option("--remove", help="Take agent-comm out again.")] = False,
    url: Annotated[str | None, typer.Option(help="With --print: reach this relay over HTTP instead.")] = None,
    token: Annotated[str | None, typer.Option(help="With --url: from `agent-comm token create AGENT`.")] = None,
) -> None:
    """Add the MCP server, approvals for its mail tools, and the hooks that wake an agent to a client's config."""
    from agent_comm.install import config_files, installing
    from agent_comm.install.launch import DEFAULT_TOOLSETS, Launch, check_home

    if (show and remove) or (url is not None and not show) or (token is not None and url is None):
        raise typer.BadParameter("--url goes with --print, --token with --url, and --remove with none of them")
    client, home = clients.named(client), the_home()
    agent = clients.AUTO if clients.is_auto(agent) else names.display_name(names.without_mention(agent))
    if not remove and url is None:
        # Either would otherwise fail only later, inside the client.
        if names.canonical(agent) == POSTMASTER:
            raise InvalidInput(f"The name {POSTMASTER} is kept for notices. Choose another.", code="invalid_name")
        check_home(home)
    launch = Launch(client, home, agent, DEFAULT_TOOLSETS if remove else toolsets or DEFAULT_TOOLSETS, ask)
    found = config_files.of(launch)
    if url is not None:
        bearer = validation.label(token or "TOKEN", "The token", 1024)
        _show(client, [config_files.over_http(found[0], url, bearer)])
        if not token:
            print("For TOKEN, run on the relay's device: agent-comm token create AGENT", file=sys.stderr)
        return
    if show:
        _show(client, found)
        return
    done = installing.run(launch, remove=remove)
    changes = done.changes
    changed = [change for change in changes if change.action != "unchanged"]
    lines = [f"{c.action.title()} {c.path}" + (f" (backup: {c.backup.name})" if c.backup else "") for c in changed]
    lines += done.notes
    if not changed:
        lines.append(f"Nothing to change: agent-comm is {'not' if remove else 'already'} installed in {client}.")
    else:
        lines.append(f"Restart {client} for it to take effect." if remove else installing.next_step(client))
    listed = [{"path": str(c.path), "action": c.action, "backup": c.backup and str(c.backup)} for c in changes]
    result = {"success": True, "client": client, "changed": bool(changed), "files": listed}
    result |= {"approved": done.approved, "notes": done.notes}
    output.result(result, "\n".join(lines))


def _show(client: str, found: "list[ConfigFile]") -> None:
    from agent_comm.install import edit

    shown = [{"path": str(file.path), "snippet": edit.snippet(file)} for file in found]
    shown = [file for file in shown if file["snippet"]]
    if output.as_json():
        output.json({"success": True, "client": client, "files": shown})
        return
    for file in shown:
        print(f"For {output.line(file['path'])}:", file=sys.stderr, flush=True)
        print(file["snippet"], end="", flush=True)


# Started as a program, a hook skips the command line: see hooks/main.py. Nothing here may exit with status 2.
def hook(
    event: Annotated[
        str | None,
        typer.Argument(metavar="EVENT", help="What has happened in the client, such as start, tool or stop."),
    ] = None,
    client: Annotated[str | None, typer.Option(help="The client that runs it.")] = None,
    agent: Annotated[
        str, typer.Option(metavar="NAME", help="Whose mail; auto is the agent of the window that runs it.")
    ] = clients.AUTO,
) -> None:
    """Tell a client's agent that mail waits, and note what it is doing. `install` sets the client up to run this."""
    from agent_comm.hooks.main import Hook, run

    raise typer.Exit(run(Hook(event, client, agent, output.as_json()), the_home()))
