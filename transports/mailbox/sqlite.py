"""The node's own spool, from which its relay carries mail on."""

from collections.abc import Sequence
from dataclasses import replace

from agent_comm.crypto.encoding import Json
from agent_comm.node import liveness
from agent_comm.node.agentspool import forwarding
from agent_comm.node.mail import inbox, request_reply, send, status
from agent_comm.node.mail.messages import Draft, Message
from agent_comm.node.mail.send import Sent
from agent_comm.node.spool.database import Spool


class SqliteMailbox:
    """While no relay runs, a send to a relay's URL and a look at its status make the call themselves."""

    def __init__(self, spool: Spool) -> None:
        self._spool = spool

    def send(self, sender: str, drafts: Sequence[Draft]) -> list[Sent]:
        return self.dispatch(send.send_many(self._spool, sender, drafts))

    def dispatch(self, results: list[Sent]) -> list[Sent]:
        """The results of mail that has just been stored, after any call that it needs."""
        ids = [sent.id for sent in results if sent.for_relay]
        if not ids or not self._attend(ids):
            return results
        return [self._updated(sent) if sent.for_relay else sent for sent in results]

    def _updated(self, sent: Sent) -> Sent:
        found = status.message_status(self._spool, sent.id)
        warnings = [sent.warning, *(d["last_error"] for d in found["deliveries"] if d["status"] != "queued")]
        if found["status"] == "outbound":
            hint = liveness.serve_hint(self._spool.home)
            warnings.append(f"It is stored, and is retried while this node's relay runs. {hint}")
        return replace(sent, status=found["status"], warning=" ".join(dict.fromkeys(filter(None, warnings))) or None)

    def _attend(self, ids: list[str]) -> bool:
        if liveness.relay_is_running(self._spool.home):
            return False
        from agent_comm.transports.http import api_forwarder

        api_forwarder.attend(self._spool, ids)
        return True

    def poll(self, agent: str, limit: int = 10, lease_seconds: float | None = None, wait: float = 0) -> list[Message]:
        return inbox.poll(self._spool, agent, limit, lease_seconds, wait)

    def count_waiting(self, agent: str) -> int:
        return inbox.count_waiting(self._spool, agent)

    def message(self, id: str) -> Message:
        return status.find_message(self._spool, id)

    def await_reply(self, agent: str, id: str, seconds: float) -> Message | None:
        return request_reply.await_reply(self._spool, agent, id, seconds)

    def ack(self, agent: str, ids: Sequence[str]) -> None:
        inbox.ack(self._spool, agent, ids)

    def nack(
        self, agent: str, id: str, error: str | None = None, attempt: int | None = None, delay_seconds: float = 0
    ) -> None:
        inbox.nack(self._spool, agent, id, error, attempt, delay_seconds)

    def status(self, id: str) -> Json:
        found = status.message_status(self._spool, id)
        id = found["message_id"]
        if forwarding.open_errands(self._spool, id) and self._attend([id]):
            return status.message_status(self._spool, id)
        return found
