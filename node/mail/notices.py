"""Notices: the mail that a node itself writes to one of its agents, such as word that a message was not delivered."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from agent_comm.crypto.encoding import Json, dumps
from agent_comm.node import names, validation
from agent_comm.node.agents import access, trust
from agent_comm.node.agents.directory import Directory
from agent_comm.node.mail import messages, queries
from agent_comm.node.mail.delivery import DEAD, Delivery
from agent_comm.node.mail.messages import Content, Message
from agent_comm.node.spool.database import Row, Snapshot

TTL_HOURS = 30 * 24.0
_MAX_NAMED = 5

_YOUR_MESSAGE = "Your message "
_WHAT_HAPPENED = {
    "failed": "failed",
    "expired": "expired before it was acknowledged",
    "unconfirmed": "is unconfirmed: its fate is not known",
}


@dataclass(frozen=True, slots=True)
class Notice:
    agent: str
    subject: str
    body: str
    data: Json
    conversation_id: str | None = None
    reply_to: str | None = None
    guest: bool = False
    """Whether it quotes a guest's words, or a guest caused it."""
    priority: str = "normal"

    def content(self, now: float) -> Content:
        id = messages.new_id(now)
        return Content(
            id=id,
            sender=names.POSTMASTER,
            address=self.agent,
            priority=messages.priority_rank(self.priority),
            timestamp=validation.iso(now),
            conversation_id=self.conversation_id or id,
            reply_to=self.reply_to,
            depth=0,
            ttl_hours=TTL_HOURS,
            payload_type="status_response",
            subject=self.subject,
            metadata=None,
            payload_data=dumps(self.data),
            body=self.body,
        )


def about_undelivered(db: Snapshot, d: Delivery) -> Notice | None:
    """The notice for the sender of a delivery that failed, expired or is unconfirmed.

    A notice itself gets none, nor does a question that another of its recipients has answered.
    """
    message, directory = queries.header_by_seq(db, d.message), Directory(db)
    if message["notice"] or message["sender"] == names.POSTMASTER or _answer_of(db, message):
        return None
    id, to, peer = message["id"], directory.address(d.node, d.agent), d.node and directory.peers.get(d.node)
    reason = f" Last error: {dumps(d.last_error)}" if d.last_error else ""
    advice = f"\nTo try again, send it anew, or run: agent-comm retry {id}"
    if d.last_error == access.REFUSAL:
        advice = f"\nOnce its rules allow it, send it anew, or run: agent-comm retry {id}"
    parent = queries.header(db, message["reply_to"]) if message["reply_to"] else None
    if message["is_question"] and d.status in DEAD:
        advice = "\nIt has no answer, which is not a yes." + advice * (d.status == "expired")
    elif parent and parent["is_question"] and d.status == "failed" and not d.attempt:
        # If the asker's node closed the question, its word has replaced this answer in the record.
        advice = "\nThe answer did not count." + advice * (_answer_of(db, parent) == d.message)
    elif peer and not peer.admitted:
        advice = (
            f"\nIf another node takes its place, a person can send it on: agent-comm peers replace {peer.name} NODE"
        )
    return Notice(
        message["sender"],
        f"Delivery {d.status}: {id}",
        f"{_YOUR_MESSAGE}{id} to {to} {_WHAT_HAPPENED[d.status]}.{reason}{advice}",
        {"message_id": id, "to": to, "status": d.status, "error": d.last_error},
        conversation_id=message["conversation_id"],
        reply_to=id,
        guest=bool(peer and peer.role != "member" and d.last_error and d.status != "unconfirmed"),
    )


def cause(message: Message) -> Hashable:
    """A value that is equal for notices from `about_undelivered` that differ only in message and recipient, or None."""
    if not (message.notice and (message.payload_data or {}).get("status") in _WHAT_HAPPENED):
        return None
    return _readdressed(message, "").replace(str(message.reply_to), "")


def merged_text(alike: Sequence[Message]) -> str:
    """The text of one notice for several that have one `cause`. It names every message, and a few of its recipients."""
    recipients: dict[str, list[str]] = {}
    for notice in alike:
        recipients.setdefault(str(notice.reply_to), []).append(_recipient(notice))
    text = _readdressed(alike[-1], _first_few(recipients.pop(str(alike[-1].reply_to))))
    others: dict[str, list[str]] = {}
    for id, addresses in recipients.items():
        others.setdefault(_first_few(addresses), []).append(id)
    return text + "".join(f"\nThe same goes for your mail to {to}: {', '.join(ids)}" for to, ids in others.items())


def _first_few(addresses: list[str]) -> str:
    named = list(dict.fromkeys(addresses))
    return ", ".join(named[:_MAX_NAMED]) + f" and {len(named) - _MAX_NAMED:,} more" * (len(named) > _MAX_NAMED)


def _recipient(notice: Message) -> str:
    return str((notice.payload_data or {})["to"])


def _readdressed(notice: Message, recipients: str) -> str:
    return notice.body.replace(f" to {_recipient(notice)} ", f" to {recipients} ", 1)


def has_remedy(body: str) -> bool:
    """Whether a notice is from `about_undelivered`, which may name a command. Others hold agents' words unquoted."""
    return body.startswith(_YOUR_MESSAGE)


def about_cancel(db: Snapshot, d: Delivery, *, is_done: bool) -> Notice:
    """The notice that tells a reader to stop. With `is_done`, another worker has finished the task."""
    message = queries.header_by_seq(db, d.message)
    id, sender = message["id"], Directory(db).address(d.origin, d.sender)
    cause = "Another worker has finished it" if is_done else f"Its sender, {sender}, has cancelled it"
    return Notice(
        d.agent,
        f"Stop work on {id}",
        f"Stop work on the message {id}. {cause}. It needs no ack and no result.",
        {"message_id": id, "event": "finished_elsewhere" if is_done else "cancelled"},
        conversation_id=message["conversation_id"],
        reply_to=id,
        # Its sender chose the moment, so it wakes only a reader whom that sender's own mail would.
        guest=bool(d.origin) and trust.tier(db, d.origin, d.sender) == trust.GUEST,
        priority="high",
    )


def is_stop(message: Message) -> bool:
    """Whether it is a notice from `about_cancel`."""
    data = message.payload_data or {}
    return message.notice and "message_id" in data and data.get("event") in ("finished_elsewhere", "cancelled")


def _answer_of(db: Snapshot, message: Row) -> int | None:
    """The `seq` of the answer that closed a question, if this node has it."""
    closed = message["is_question"] and queries.closed_question(db, message["seq"])
    return closed["answer"] if closed else None
