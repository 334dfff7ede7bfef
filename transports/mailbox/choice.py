"""Which mailbox holds a node's local mail."""

from agent_comm.node.mail.privacy import Reader
from agent_comm.node.mail.pulse import Pulse
from agent_comm.node.spool.database import Spool
from agent_comm.transports.mailbox.base import LocalMailbox
from agent_comm.transports.mailbox.sqlite import SqliteMailbox


def local_mailbox(spool: Spool, reader: Reader = None, pulse: Pulse | None = None) -> LocalMailbox:
    """The one that the `transport` setting names. `reader` decides how much of a person's mail it shows.

    A process that stays while it works on what it polls passes its `pulse`.
    """
    if spool.settings.transport == "file":
        from agent_comm.transports.mailbox.file import FileMailbox

        return FileMailbox(spool, reader)
    return SqliteMailbox(spool, reader, pulse)
