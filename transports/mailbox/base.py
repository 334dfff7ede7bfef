"""The Mailbox: all that the SDK, the command line, MCP and /api/v1 need of whatever holds an agent's mail."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import TYPE_CHECKING, TypeVar

from agent_comm.crypto.encoding import Json
from agent_comm.node import validation
from agent_comm.node.errors import AgentCommError
from agent_comm.node.mail import request_reply
from agent_comm.node.mail.messages import Draft, Message, Page
from agent_comm.node.mail.send import Sent
from agent_comm.node.mail.status import StatusReport
from agent_comm.node.spool.doorbell import Bell

if TYPE_CHECKING:
    from agent_comm.node.attachments.manifest import Attachment
    from agent_comm.node.mail.cancelling import CancelReport

T = TypeVar("T")

# Says whether one more message has room in a result
Fits = Callable[[Message], bool]


class Mailbox(ABC):
    """Each refusal has the same code in every implementation. One test suite holds all three to this contract."""

    @abstractmethod
    def send(self, sender: str, drafts: Sequence[Draft]) -> list[Sent]: ...

    @abstractmethod
    def take(
        self, agent: str, limit: int = 10, lease_seconds: float | None = None, fits: Fits | None = None
    ) -> list[Message]:
        """Leases waiting mail, most urgent first, and stops before the first message that does not fit."""

    @abstractmethod
    def take_reply(self, agent: str, id: str) -> Message | None:
        """Leases the reply to one message, and no other mail. Raises NoReply if none can come."""

    @abstractmethod
    def ack(self, agent: str, ids: Sequence[str]) -> None: ...

    def _ack_after(self, sent: Sent, agent: str, ids: Sequence[str]) -> Sent:
        """Acknowledges what a stored reply answers, where one commit cannot hold both. A failure is only a warning."""
        try:
            if ids:
                self.ack(agent, ids)
        except AgentCommError as error:
            return sent.warned(f"The reply was sent, but the ack failed: {error.message}")
        return sent

    @abstractmethod
    def nack(
        self, agent: str, id: str, error: str | None = None, attempt: int | None = None, delay_seconds: float = 0
    ) -> str | None:
        """Gives a message back. Returns a warning if it will not come again as the reader expects."""

    @abstractmethod
    def release(self, agent: str, held: Sequence[Message]) -> None:
        """Gives back leased messages that never reached their reader."""

    @abstractmethod
    def renew(self, agent: str, held: Sequence[Message]) -> list[Message]:
        """Extends the leases that are still the caller's, and returns their messages."""

    @abstractmethod
    def heartbeat(self, agent: str, id: str | None = None) -> None:
        """Notes the agent as seen, and renews its lease on one message."""

    @abstractmethod
    def cancel(self, agent: str | None, id: str, wait: float = 0) -> "CancelReport":
        """Cancels what `agent`, or any local agent, sent. It waits up to `wait` seconds for other nodes' answers."""

    @abstractmethod
    def status(self, id: str) -> StatusReport: ...

    @abstractmethod
    def conversation(self, id: str, limit: int | None = None, after: str | None = None) -> Page: ...

    @abstractmethod
    def attachments(self, agent: str, id: str) -> "list[Attachment]":
        """The files of a message that the agent sent or received. Raises `no_attachments` if it has none."""

    @abstractmethod
    def read_attachment(self, attachment: "Attachment") -> Iterator[bytes]:
        """A file's content, in chunks."""

    def should_stop(self, agent: str, id: str) -> bool:
        """Whether a message that the agent has polled was cancelled, or finished by another worker."""
        return any("cancel" in delivery for delivery in self.status(id)["deliveries"])

    def _bell(self, agent: str) -> Bell:
        """What to wait on between two looks at the agent's inbox."""
        return Bell()

    def poll(self, agent: str, limit: int = 10, lease_seconds: float | None = None, wait: float = 0) -> list[Message]:
        """As `take`, but waits up to `wait` seconds for mail to come."""
        return self._until(agent, lambda: self.take(agent, limit, lease_seconds), wait)

    def wait_for_reply(self, agent: str, id: str, seconds: float) -> Message:
        """As `take_reply`, but waits for it, and raises NoReply if it does not come."""
        if (reply := self._until(agent, lambda: self.take_reply(agent, id), seconds)) is None:
            raise self.timed_out(id, seconds)
        return reply

    def timed_out(self, id: str, seconds: float) -> request_reply.NoReply:
        """The error for a wait whose time is up. If the message has failed meanwhile, that error is raised instead."""
        # While this node's relay is stopped, only `status` asks a relay's URL whether the message has failed.
        self._check_answerable(id)
        return request_reply.timed_out(id, seconds)

    def _check_answerable(self, id: str) -> None:
        request_reply.check_answerable(id, [delivery["status"] for delivery in self.status(id)["deliveries"]])

    async def wait_for_mail(self, agent: str, take: Callable[[], Awaitable[T]], seconds: float) -> T:
        """The long poll for asyncio: awaits `take` whenever mail may have come, until it finds some or time is up.

        The caller's `take` runs `take` or `take_reply` in a thread, and releases what it leased if it is cancelled.
        """
        if (found := await take()) or seconds <= 0:
            return found
        with self._bell(agent) as bell:
            return await bell.until_async(take, seconds)

    def _until(self, agent: str, take: Callable[[], T], seconds: float) -> T:
        seconds = validation.wait_seconds(seconds)
        # Setting up a bell costs as much as a poll, so it is done only once the inbox is known to be empty.
        if (found := take()) or not seconds:
            return found
        with self._bell(agent) as bell:
            return bell.until(take, seconds)


class LocalMailbox(Mailbox):
    """A mailbox in this node's home."""

    @abstractmethod
    def count_waiting(self, agent: str) -> int: ...

    @abstractmethod
    def message(self, id: str) -> Message: ...

    def read_attachment(self, attachment: "Attachment") -> Iterator[bytes]:
        from agent_comm.node.attachments import saving

        return saving.read_local(attachment)

    def poll_result(self, agent: str, shown: list[Json]) -> Json:
        """A poll's result, as tools and `--json` give it."""
        return {"count": len(shown), "messages": shown, "remaining": self.count_waiting(agent)}

    def ack_result(self, ids: Sequence[str]) -> Json:
        """An ack's result, as tools and `--json` give it. `message_id` is the first."""
        acked = [id.strip() for id in ids]
        return {"success": True, "message_id": acked[0], **({"message_ids": acked} if acked[1:] else {})}

    def ask_result(self, sent: Sent, outcome: Message | request_reply.NoReply) -> Json:
        """The result of a send that waited for its reply, as tools and `--json` give it. No reply is only a warning."""
        result = sent.to_dict() | {"status": self.status(sent.id).get("status", sent.status)}
        if isinstance(outcome, Message):
            return result | {"reply": outcome.to_dict()}
        return result | {"warning": f"{sent.warning or ''} {outcome.message}".strip()}


def needs_a_node() -> AgentCommError:
    return AgentCommError(
        "A client of a relay cannot do this: it needs a node. Join the mesh with: agent-comm join", code="not_supported"
    )
