"""What every command is given, and the arguments that many share."""

import sys
from functools import cached_property
from typing import Annotated

import typer

from agent_comm.cli import output
from agent_comm.node import files
from agent_comm.node.errors import InvalidInput
from agent_comm.node.home import Home
from agent_comm.node.opening import open_spool
from agent_comm.node.spool import Spool
from agent_comm.transports.base import LocalTransport, local

JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON value.")]
AgentName = Annotated[str, typer.Argument(metavar="AGENT", help="An agent on this node.")]
MessageId = Annotated[str, typer.Argument(metavar="ID", help="A message's id.")]


class Context:
    def __init__(self, home: str | None, project_root: str | None, transport: str | None) -> None:
        self._home = home
        self._project_root = project_root
        self.transport = transport

    @cached_property
    def home(self) -> Home:
        return Home.locate(self._home, self._project_root)

    @cached_property
    def spool(self) -> Spool:
        spool = open_spool(self.home)
        if self.transport:
            spool.settings = spool.settings.with_transport(self.transport)
        return spool

    def close(self) -> None:
        if "spool" in self.__dict__:
            self.spool.close()


def spool_of(ctx: typer.Context) -> Spool:
    context: Context = ctx.obj
    return context.spool


def transport_of(ctx: typer.Context) -> LocalTransport:
    return local(spool_of(ctx))


def spool_alone(ctx: typer.Context) -> Spool:
    """For a command about mail that knows nothing of message files."""
    spool = spool_of(ctx)
    if spool.settings.transport == "file":
        output.warn(f"This command covers the spool only, not the message files in {spool.home.path / 'inboxes'}.")
    return spool


def read_stdin() -> str:
    """Exactly the text that was piped in, in whichever Unicode encoding."""
    try:
        return files.decode(sys.stdin.buffer.read() if sys.stdin else b"")
    except UnicodeDecodeError as error:
        raise InvalidInput(
            f"Standard input is not UTF-8 or UTF-16 text (byte {error.start}). Convert it to UTF-8, or use base64 for "
            "binary data."
        ) from None
