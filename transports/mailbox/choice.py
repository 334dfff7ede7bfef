"""Which mailbox holds a node's local mail."""

from agent_comm.node.spool.database import Spool
from agent_comm.transports.mailbox.base import LocalMailbox
from agent_comm.transports.mailbox.sqlite import SqliteMailbox


def local_mailbox(spool: Spool) -> LocalMailbox:
    """The one that the `transport` setting names."""
    if spool.settings.transport == "file":
        from agent_comm.transports.mailbox.file import FileMailbox

        return FileMailbox(spool)
    return SqliteMailbox(spool)
