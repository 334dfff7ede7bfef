"""What an agent needs of whatever carries its mail. One test suite holds all three implementations to it."""

from collections.abc import Sequence
from typing import Protocol

from agent_comm.crypto.encoding import Json
from agent_comm.node.mail.messages import Draft, Message
from agent_comm.node.mail.send import Sent
from agent_comm.node.spool.database import Spool


class Mailbox(Protocol):
    """Every refusal is an AgentCommError, with the same code whichever transport it comes from."""

    def send(self, sender: str, drafts: Sequence[Draft]) -> list[Sent]: ...

    def poll(self, agent: str, limit: int = 10, lease_seconds: float | None = None, wait: float = 0) -> list[Message]:
        """Leases waiting mail, most urgent first."""

    def await_reply(self, agent: str, id: str, seconds: float) -> Message | None:
        """Leases the answer to one message, and no other mail."""

    def ack(self, agent: str, ids: Sequence[str]) -> None: ...

    def nack(
        self, agent: str, id: str, error: str | None = None, attempt: int | None = None, delay_seconds: float = 0
    ) -> None: ...

    def status(self, id: str) -> Json:
        """`found`, `message_id`, `deliveries` and, if it was found, `status`."""


class LocalMailbox(Mailbox, Protocol):
    def count_waiting(self, agent: str) -> int: ...

    def message(self, id: str) -> Message: ...


def local(spool: Spool) -> LocalMailbox:
    """The one that the node's settings choose."""
    if spool.settings.transport == "file":
        from agent_comm.transports.mailbox.file import FileMailbox

        return FileMailbox(spool)
    from agent_comm.transports.mailbox.sqlite import SqliteMailbox

    return SqliteMailbox(spool)
