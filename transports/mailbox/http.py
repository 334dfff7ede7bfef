"""One agent's mailbox at a relay, for a program that has no node. Nothing is kept on this side."""

import json
import math
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import cast

from agent_comm.crypto.encoding import Json
from agent_comm.node import names, validation
from agent_comm.node.agents import registry, secrets
from agent_comm.node.attachments.manifest import Attachment
from agent_comm.node.errors import AgentCommError, InvalidInput, quote
from agent_comm.node.mail import choices, delays, inbox, message_v2, messages, pooling, request_reply, send
from agent_comm.node.mail.cancelling import CancelReport
from agent_comm.node.mail.delivery import STATUSES, Status
from agent_comm.node.mail.messages import Draft, Message, Page
from agent_comm.node.mail.routing import as_written, normalise
from agent_comm.node.mail.send import Sent
from agent_comm.node.mail.status import DeliveryReport, StatusReport, status_report
from agent_comm.node.settings import Limits, Settings
from agent_comm.node.spool.doorbell import Bell
from agent_comm.transports.http import api_client
from agent_comm.transports.mailbox import http_files
from agent_comm.transports.mailbox.base import Fits, Mailbox, needs_a_node

_WAIT_SECONDS = 25.0
# Sizes are the relay's to judge.
_UNLIMITED = Settings(limits=Limits(message_bytes=2**62, metadata_bytes=2**62, subject_characters=2**62))


class HttpMailbox(Mailbox):
    def __init__(self, url: str, agent: str, secret: str | bytes) -> None:
        raw = isinstance(secret, bytes) and len(secret) == 32
        text = secret if not isinstance(secret, bytes) else secret.hex() if raw else secret.decode("latin-1")
        self.agent = names.display_name(agent)
        self._relay = api_client.ApiClient(registry.checked_url(url), self.agent, [bytes.fromhex(secrets.parse(text))])
        self._stated_limits: object = None

    def close(self) -> None:
        self._relay.close()

    def register(self, capabilities: Iterable[str] | None = None, device: str | None = None) -> str:
        """Returns the agent's address."""
        details: Json = {} if capabilities is None else {"capabilities": registry.capability_list(capabilities)}
        details |= {"device": validation.label(device, "The device")} if device else {}
        answer = self._relay.post("/agents/register", details)
        self._stated_limits = answer.get("limits")
        return str(answer.get("address") or self.agent)

    def send(self, sender: str, drafts: Sequence[Draft]) -> list[Sent]:
        """Checks every draft first, and then sends each in a request of its own."""
        checked = [(self._packed(sender, draft), draft.acknowledged()) for draft in drafts]
        return [self._ack_after(self._send(*packed), self.agent, answered) for packed, answered in checked]

    def _packed(self, sender: str, draft: Draft) -> tuple[Json, list[str]]:
        document = self._document(sender, draft)
        if "choices" in document:
            self._check_stated("choices", "would drop the choices", "send without them")
        if "delay_seconds" in document:
            self._check_stated("delay_seconds", "would deliver it at once", "send it when it is due")
        if pooling.is_pool(normalise(draft.to)):
            self._check_stated("pools", "holds no pools", "name one agent")
        if not draft.attachments:
            return document, []
        return http_files.pack(self._relay, self._stated_limits, document, draft.attachments)

    def _check_stated(self, limit: str, otherwise: str, remedy: str) -> None:
        """Raises unless the relay has stated a limit, which shows that it has the feature."""
        if not (isinstance(self._stated_limits, dict) and limit in self._stated_limits):
            cause = f"{self._relay.url} is an agentspool or an older relay, and {otherwise}."
            raise AgentCommError(f"{cause} Upgrade it and open a new client, or {remedy}.", code="unsupported")

    @staticmethod
    def _document(sender: str, draft: Draft) -> Json:
        if draft.idempotency_key:
            draft = replace(draft, id=message_v2.keyed_id(names.canonical(sender), draft.idempotency_key))
        c = send.compose(sender, draft, _UNLIMITED, time.time())
        # What is left out, the relay fills in: a reply's conversation, and its own default TTL.
        routing = {"reply_to": c.reply_to, "conversation_id": c.conversation_id if draft.conversation_id else None}
        return {
            "id": c.id,
            "version": "2.0",
            "from": sender,
            "to": as_written(draft.to),
            "subject": c.subject,
            "body": c.body,
            "timestamp": c.timestamp,
            "priority": messages.PRIORITIES[c.priority],
            "routing": routing | ({} if draft.ttl_hours is None else {"ttl_hours": c.ttl_hours}),
            "payload": c.payload_data and {"type": c.payload_type, "data": json.loads(c.payload_data)},
            "metadata": json.loads(c.metadata or "{}"),
            **({"choices": choices.read(c.choices)} if c.choices else {}),
            **({"delay_seconds": delay} if (delay := delays.checked(draft.delay_seconds)) else {}),
        }

    def _send(self, document: Json, warnings: list[str]) -> Sent:
        answer = self._relay.send(document)
        status: Status = next((known for known in STATUSES if known == answer.get("status")), "queued")
        warning = " ".join([*warnings, api_client.printable(answer.get("warning") or "")]).strip() or None
        to = str(answer.get("to") or document["to"])
        return Sent(document["id"], to, status, warning, answer.get("duplicate") is True)

    def take(
        self, agent: str, limit: int = 10, lease_seconds: float | None = None, fits: Fits | None = None
    ) -> list[Message]:
        """The relay decides what fits."""
        return self.poll(agent, limit, lease_seconds)

    def poll(self, agent: str, limit: int = 10, lease_seconds: float | None = None, wait: float = 0) -> list[Message]:
        query: dict[str, float] = {"limit": validation.integer(limit, "The limit", minimum=1)}
        if lease_seconds is not None:
            seconds = validation.positive(lease_seconds, "The lease in seconds")
            # agentspool takes whole seconds only.
            query["lease_seconds"] = math.ceil(seconds) if seconds >= 1 else seconds
        return self._long_poll("poll", agent, query, validation.wait_seconds(wait))

    def take_reply(self, agent: str, id: str, seconds: float = 0) -> Message | None:
        try:
            return next(iter(self._long_poll("reply", id, {}, seconds)), None)
        except api_client.RelayRefusal as refusal:
            if refusal.code == "undelivered":
                self._check_answerable(id)
            if refusal.status != 404:
                raise
        cause = f"{self._relay.url} cannot wait for one reply. The message {id} stands: use poll for its answer."
        raise AgentCommError(cause, code="not_supported")

    def wait_for_reply(self, agent: str, id: str, seconds: float) -> Message:
        if (reply := self.take_reply(agent, id, seconds)) is None:
            raise request_reply.timed_out(id, seconds)
        return reply

    def _long_poll(self, action: str, name: str, query: dict[str, float], seconds: float) -> list[Message]:
        """Has the relay do the waiting. agentspool answers at once instead, and is asked again after a pause."""
        deadline = time.monotonic() + seconds

        def ask() -> list[Message]:
            wait = round(min(deadline - time.monotonic(), _WAIT_SECONDS), 3)
            waiting = {"wait_seconds": wait} if wait > 0 else {}
            return self._messages(self._relay.get(action, name, **query, **waiting))

        return Bell().until(ask, seconds)

    def _messages(self, answer: Json) -> list[Message]:
        listed = answer.get("messages")
        if not (isinstance(listed, list) and all(isinstance(document, dict) for document in listed)):
            raise self._relay.garbled("it has no list of messages")
        try:
            return [self._message(document) for document in listed]
        except InvalidInput as error:
            raise self._relay.garbled(error.message.rstrip(".")) from None

    def _message(self, document: Json) -> Message:
        message, entries = message_v2.read(document), document.get("attachments")
        offered, from_person = (
            choices.read(choices.stored(document.get("choices"))),
            document.get("from_person") is True,
        )
        files = http_files.listed(self._relay, entries) if entries else []
        return replace(message, attachments=files, choices=offered, from_person=from_person)

    def ack(self, agent: str, ids: Sequence[str]) -> None:
        for id in ids:
            self._finish("/ack", id, {})

    def nack(
        self, agent: str, id: str, error: str | None = None, attempt: int | None = None, delay_seconds: float = 0
    ) -> str | None:
        inbox.nack_event(error, attempt, delay_seconds)
        answer = self._finish("/nack", id, {"error": error, "attempt": attempt, "delay_seconds": delay_seconds})
        return api_client.printable(answer.get("warning") or "") or None

    def _finish(self, path: str, id: str, options: Json) -> Json:
        answer = self._relay.post(path, {"message_id": messages.checked_id(id), **options})
        if not answer["ok"]:
            why = {"detail": f"{self.agent} holds no lease on {quote(id)}. Poll first."}
            raise self._relay.refusal(200, why | answer, "not_leased")
        return answer

    def release(self, agent: str, held: Sequence[Message]) -> None:
        """/api/v1 cannot undo a lease, so this costs an attempt."""
        for message in held:
            self.nack(agent, message.id, "Its reader's wait was cancelled.", message.attempt or None)

    def renew(self, agent: str, held: Sequence[Message]) -> list[Message]:
        raise needs_a_node()

    def heartbeat(self, agent: str, id: str | None = None) -> None:
        raise needs_a_node()

    def cancel(self, agent: str | None, id: str, wait: float = 0) -> CancelReport:
        raise needs_a_node()

    def conversation(self, id: str, limit: int | None = None, after: str | None = None) -> Page:
        raise needs_a_node()

    def status(self, id: str) -> StatusReport:
        id = messages.checked_id(id)
        found = self._relay.status(id) or {}
        report = status_report(id, cast(list[DeliveryReport], found.get("deliveries", [])))
        if entries := found.get("attachments"):
            report["attachments"] = [file.to_dict() for file in http_files.listed(self._relay, entries)]
        return report

    def attachments(self, agent: str, id: str) -> list[Attachment]:
        try:
            found = self._relay.status(id := messages.checked_id(id))
        except api_client.RelayRefusal as refusal:
            if refusal.code != "not_your_message":
                raise
            raise AgentCommError(refusal.message, code="wrong_agent") from None
        if found is None:
            raise messages.unknown_message(id)
        if not found.get("attachments"):
            cause = f"The message {quote(id)} has no files. None was sent, or a clean-up has removed them."
            raise AgentCommError(cause, code="no_attachments")
        return http_files.listed(self._relay, found["attachments"])

    def read_attachment(self, attachment: Attachment) -> Iterator[bytes]:
        return self._relay.download(http_files.own_url(self._relay, attachment.url), attachment.size)
