"""The command that runs the MCP server on stdio."""

from typing import Annotated

import typer

from agent_comm.cli.context import CURRENT, the_spool
from agent_comm.node.errors import InvalidInput


def mcp(
    agent: Annotated[
        str | None, typer.Option(metavar="NAME", help="Act only as this agent; auto picks a free CLIENT-FOLDER name.")
    ] = None,
    toolsets: Annotated[str, typer.Option(metavar="A,B", help="Which tools to offer.")] = "comm",
    client: Annotated[str | None, typer.Option(help="The client that runs it. Default: the name it gives.")] = None,
    compact: Annotated[bool, typer.Option("--compact", help="Leave out empty and default keys; fold notices.")] = False,
    worker_session: Annotated[str | None, typer.Option(hidden=True)] = None,
) -> None:
    """Serve the MCP tools on stdin and stdout."""
    from agent_comm.cli import logs
    from agent_comm.hooks import clients
    from agent_comm.mcp import stdio, tools
    from agent_comm.upgrade import background, installation

    logs.start()
    installation.pin()
    CURRENT.get().open = background.open_migrated
    if worker_session is None:
        stdio.serve(
            the_spool(), tools.load(toolsets), agent, clients.named(client) if client else None, is_compact=compact
        )
        return
    try:
        conversation = bytes.fromhex(worker_session).decode()
    except ValueError:
        conversation = ""
    if not (agent and conversation):
        raise InvalidInput("--worker-session is for a worker to give its own server. See: agent-comm bridge --help")
    stdio.serve_worker(the_spool(), tools.load(toolsets), agent, conversation, is_compact=compact)
