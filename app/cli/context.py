"""The node that the running command works on, and the arguments that many share."""

import contextlib
import sys
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import typer

from agent_comm.cli import output
from agent_comm.node import files, validation
from agent_comm.node.advice import ATTACH_INSTEAD
from agent_comm.node.bootstrap import open_spool
from agent_comm.node.errors import InvalidInput, LimitExceeded
from agent_comm.node.home import Home, shell_line
from agent_comm.node.mail.privacy import OWNER
from agent_comm.node.settings import Limits
from agent_comm.node.spool.database import Spool
from agent_comm.node.spool.errors import Older
from agent_comm.transports.mailbox.base import LocalMailbox
from agent_comm.transports.mailbox.choice import local_mailbox

AgentName = Annotated[str, typer.Argument(metavar="AGENT", help="An agent on this node.")]
MessageId = Annotated[str, typer.Argument(metavar="ID", help="A message's id.")]
Attach = Annotated[
    list[str] | None, typer.Option("--attach", "-a", metavar="PATH", help="A file or folder to send. Repeatable.")
]
Nodes = Annotated[
    list[str] | None,
    typer.Option("--node", metavar="NODE", help="Read this node: one that allows it, or this one. Repeatable."),
]
AllNodes = Annotated[bool, typer.Option("--all-nodes", help="Read this node and all that allow it. See: supervise.")]


def _open(home: Home) -> Spool:
    with contextlib.suppress(Older):
        return open_spool(home, migration=None)
    from agent_comm.cli import migration

    return migration.open_showing_progress(home)


@dataclass
class Invocation:
    """The home and the spool that the global options name, each opened on first use."""

    folder: str | None
    project_root: str | None
    transport: str | None
    open: Callable[[Home], Spool] = _open

    @cached_property
    def home(self) -> Home:
        return Home.locate(self.folder, self.project_root)

    @cached_property
    def spool(self) -> Spool:
        spool = self.open(self.home)
        if self.transport:
            spool.settings = spool.settings.with_transport(self.transport)
        return spool

    @property
    def program(self) -> str:
        """The start of a command line that opens the same mail, from any folder."""
        home = ["--home", str(self.home.path)] if self.folder or self.project_root else []
        return shell_line("agent-comm", *home, *(["--transport", self.transport] if self.transport else []))

    def close(self) -> None:
        if "spool" in self.__dict__:
            self.spool.close()


CURRENT: ContextVar[Invocation] = ContextVar("invocation")


def the_home() -> Home:
    return CURRENT.get().home


def the_spool() -> Spool:
    return CURRENT.get().spool


def the_mailbox() -> LocalMailbox:
    return local_mailbox(the_spool(), OWNER)


def spool_alone() -> Spool:
    """The spool, for a command that cannot read the file transport. Warns if that transport is in use."""
    spool = the_spool()
    if spool.settings.transport == "file":
        output.warn(f"This command covers the spool only, not the message files in {spool.home.path / 'inboxes'}.")
    return spool


def read_stdin(limits: Limits | None = None) -> str:
    """The exact text that was piped in, in any Unicode encoding. Pass `limits` if it is a message's body."""
    limit = (limits or Limits()).message_bytes
    # UTF-32 takes four bytes for each character, and four for its mark. A pipe may never end, so read no more.
    max_bytes, data = 4 * limit + 4, bytearray()
    while sys.stdin and len(data) <= max_bytes and (chunk := sys.stdin.buffer.read(65536)):
        data += chunk
    if len(data) > max_bytes:
        cause = f"Standard input is more than {limit:,} bytes."
        if limits is None:
            raise InvalidInput(f"{cause} Check what is piped in.")
        raise LimitExceeded(cause, "message_bytes", ATTACH_INSTEAD)
    try:
        return files.decode(bytes(data))
    except UnicodeDecodeError as error:
        remedy = "Convert it to UTF-8, or use base64 for binary data."
        raise validation.not_decodable(error, "Standard input", remedy) from None
