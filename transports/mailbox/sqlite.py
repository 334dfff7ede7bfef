"""The node's own spool, from which its relay carries mail on."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from agent_comm.node import liveness, validation
from agent_comm.node.agentspool import forwarding
from agent_comm.node.mail import conversations, inbox, request_reply, send, status
from agent_comm.node.mail.messages import Draft, Message, Page
from agent_comm.node.mail.privacy import Reader
from agent_comm.node.mail.pulse import Pulse
from agent_comm.node.mail.send import Sent
from agent_comm.node.mail.status import StatusReport
from agent_comm.node.spool.database import Spool
from agent_comm.node.spool.doorbell import Bell
from agent_comm.transports.mailbox.base import Fits, LocalMailbox

if TYPE_CHECKING:
    from agent_comm.node.attachments.manifest import Attachment
    from agent_comm.node.mail.cancelling import CancelReport


class SqliteMailbox(LocalMailbox):
    """The usual mailbox. While this node's relay is stopped, `send` and `status` call a relay's URL themselves."""

    def __init__(self, spool: Spool, reader: Reader = None, pulse: Pulse | None = None) -> None:
        self._spool = spool
        self._reader = reader
        self._pulse = pulse

    def send(self, sender: str, drafts: Sequence[Draft]) -> list[Sent]:
        return self.dispatch(send.send_many(self._spool, sender, drafts))

    def dispatch(self, results: list[Sent]) -> list[Sent]:
        """Takes newly stored mail to relays' URLs if no relay will, and returns the updated results."""
        ids = [sent.id for sent in results if sent.for_relay]
        forwarded = bool(ids) and self._forward_now(ids)
        return [self._updated(sent) if forwarded and sent.for_relay else sent for sent in results]

    def _updated(self, sent: Sent) -> Sent:
        found = status.message_status(self._spool, sent.id)
        warnings = [sent.warning, *(d["last_error"] for d in found["deliveries"] if d["status"] != "queued")]
        if found["status"] == "outbound":
            hint = liveness.serve_hint(self._spool.home)
            warnings.append(f"It is stored, and is retried while this node's relay runs. {hint}")
        return replace(sent, status=found["status"], warning=" ".join(dict.fromkeys(filter(None, warnings))) or None)

    def _forward_now(self, ids: list[str]) -> bool:
        """Does the relay's forwarding for these messages, and returns True, unless the relay is running."""
        if liveness.relay_is_running(self._spool.home):
            return False
        from agent_comm.transports.http import api_forwarder

        api_forwarder.forward_now(self._spool, ids)
        return True

    def take(
        self, agent: str, limit: int = 10, lease_seconds: float | None = None, fits: Fits | None = None
    ) -> list[Message]:
        return inbox.poll(self._spool, agent, limit, lease_seconds, fits, pulse=self._pulse)

    def count_waiting(self, agent: str) -> int:
        return inbox.count_waiting(self._spool, agent)

    def message(self, id: str) -> Message:
        return status.find_message(self._spool, id, self._reader)

    def take_reply(self, agent: str, id: str) -> Message | None:
        return request_reply.take_reply(self._spool, agent, id)

    def ack(self, agent: str, ids: Sequence[str]) -> None:
        inbox.ack(self._spool, agent, ids)

    def nack(
        self, agent: str, id: str, error: str | None = None, attempt: int | None = None, delay_seconds: float = 0
    ) -> str | None:
        return inbox.nack(self._spool, agent, id, error, attempt, delay_seconds)

    def release(self, agent: str, held: Sequence[Message]) -> None:
        inbox.release(self._spool, agent, held)

    def renew(self, agent: str, held: Sequence[Message]) -> list[Message]:
        return inbox.renew(self._spool, agent, held)

    def heartbeat(self, agent: str, id: str | None = None) -> None:
        inbox.heartbeat(self._spool, agent, id)

    def should_stop(self, agent: str, id: str) -> bool:
        return inbox.should_stop(self._spool, agent, id)

    def cancel(self, agent: str | None, id: str, wait: float = 0) -> "CancelReport":
        from agent_comm.node.mail import cancelling

        seconds = validation.wait_seconds(wait)
        return cancelling.await_outcome(self._spool, cancelling.cancel(self._spool, id, agent), seconds)

    def conversation(self, id: str, limit: int | None = None, after: str | None = None) -> Page:
        return conversations.page(self._spool, id, limit, after, reader=self._reader)

    def attachments(self, agent: str, id: str) -> "list[Attachment]":
        from agent_comm.node.mail import attachments

        return attachments.of_message(self._spool, id, agent)

    def _bell(self, agent: str) -> Bell:
        return inbox.bell(self._spool, agent)

    def status(self, id: str) -> StatusReport:
        found = status.message_status(self._spool, id, reader=self._reader)
        id = found["message_id"]
        if forwarding.open_jobs(self._spool, id) and self._forward_now([id]):
            return status.message_status(self._spool, id, reader=self._reader)
        return found
