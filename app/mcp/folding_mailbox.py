"""The spool as a compact server reads it. node/team/folding.py says which notices become one."""

from collections.abc import Sequence
from dataclasses import replace

from agent_comm.node.mail import inbox
from agent_comm.node.mail.messages import Draft, Message
from agent_comm.node.mail.send import Sent
from agent_comm.node.team import folding
from agent_comm.transports.mailbox.base import Fits
from agent_comm.transports.mailbox.sqlite import SqliteMailbox


class FoldingMailbox(SqliteMailbox):
    """Each method treats the notices that were folded into a message as it treats that message."""

    def _folded(self, agent: str, ids: Sequence[str]) -> list[str]:
        return [message.id for message in folding.folded_into(self._spool, agent, dict.fromkeys(ids))]

    def _with_folded(self, agent: str, held: Sequence[Message]) -> list[Message]:
        return [*held, *folding.folded_into(self._spool, agent, {m.id: m.attempt for m in held if m.notice})]

    def take(
        self, agent: str, limit: int = 10, lease_seconds: float | None = None, fits: Fits | None = None
    ) -> list[Message]:
        return inbox.poll(self._spool, agent, limit, lease_seconds, fits, pulse=self._pulse, fold=folding.fold)

    def send(self, sender: str, drafts: Sequence[Draft]) -> list[Sent]:
        return super().send(
            sender, [replace(d, folded=self._folded(sender, d.acknowledged())) if d.ack else d for d in drafts]
        )

    def ack(self, agent: str, ids: Sequence[str]) -> None:
        super().ack(agent, [*ids, *self._folded(agent, ids)])

    def nack(
        self, agent: str, id: str, error: str | None = None, attempt: int | None = None, delay_seconds: float = 0
    ) -> str | None:
        return inbox.nack(self._spool, agent, id, error, attempt, delay_seconds, self._folded(agent, [id]))

    def release(self, agent: str, held: Sequence[Message]) -> None:
        super().release(agent, self._with_folded(agent, held))

    def renew(self, agent: str, held: Sequence[Message]) -> list[Message]:
        return [message for message in super().renew(agent, self._with_folded(agent, held)) if message in held]

    def heartbeat(self, agent: str, id: str | None = None) -> None:
        folded = folding.folded_into(self._spool, agent, {id: None}) if id else []
        super().heartbeat(agent, id)
        if id and folded:
            super().renew(agent, [self.message(id), *folded])
