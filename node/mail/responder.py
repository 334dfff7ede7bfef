"""What a program that answers mail by itself does with a message that it has leased."""

import json
from dataclasses import dataclass

from agent_comm.crypto.encoding import Json, dumps
from agent_comm.node.agents import rate_limits, registry, trust
from agent_comm.node.errors import LimitExceeded
from agent_comm.node.mail import inbox, store
from agent_comm.node.mail.delivery import Delivery
from agent_comm.node.mail.messages import Draft, Message
from agent_comm.node.mail.send import Post, Sent
from agent_comm.node.settings import DAY
from agent_comm.node.spool.database import Snapshot, Spool


@dataclass(frozen=True, slots=True)
class Reply:
    body: str
    payload_type: str | None = None
    payload_data: Json | None = None


def _delivery(db: Snapshot, name: str, message: Message) -> Delivery:
    return store.find(db, "m.id = ? AND d.node = '' AND d.agent = ?", message.id, name)[0]


def check_chain(spool: Spool, agent: str, message: Message) -> None:
    """Refuses, before any work is spent on it, a message whose answer would keep agents talking forever.

    Depth alone halts a single chain. One that forks doubles at every step and never gets deep, so the answers to
    answers that an agent takes in one conversation are counted against the same limit.
    """
    with spool.read() as db:
        most, depth = db.settings.limits.reply_depth, db.value("SELECT depth FROM messages WHERE id = ?", message.id)
        if depth >= most:
            cause = f"This chain of replies is already {most} deep"
        elif depth >= 2 and _answers_taken(db, registry.local_name(db, agent), message.conversation_id) >= most:
            cause = f"This conversation has already brought {agent} {most} replies to replies"
        else:
            return
    raise LimitExceeded(
        f"{cause}, so it was halted: agents may be answering each other forever.",
        "reply_depth",
        "If there is more to say, start a new conversation",
    )


def held_back(spool: Spool, agent: str) -> str | None:
    """Why a reply would be refused now, if the agent has sent all that its tier allows in this hour."""
    with spool.read() as db:
        name = registry.local_name(db, agent)
        tier = trust.tier(db, "", name)
        most = rate_limits.hourly_limit(db, tier)
        if most is None or rate_limits.sent_this_hour(db, "", name) < most:
            return None
    return f"{name} has sent the {most:,} messages an hour of {trust.name(tier)}. See: agent-comm trust show {name}"


def author(spool: Spool, message: Message) -> tuple[str, str]:
    """The sender's node and key, which outlast a change of its name or of its node's."""
    with spool.read() as db:
        origin, sender = db.rows("SELECT origin, sender FROM messages WHERE id = ?", message.id)[0]
    return origin, sender


def _answers_taken(db: Snapshot, name: str, conversation: str) -> int:
    return int(
        db.value(
            """SELECT count(*) FROM messages m JOIN deliveries d ON d.message = m.seq
            WHERE m.seq IN (SELECT seq FROM conversations WHERE conversation = ?)
            AND m.depth >= 2 AND d.node = '' AND d.agent = ? AND d.status = 'acked'""",
            *(conversation, name),
        )
    )


def answer(spool: Spool, agent: str, message: Message, reply: Reply) -> Sent | None:
    """Acknowledges and replies in one commit, so a crash cannot do one without the other.

    Nothing is sent if another reader has acknowledged the message meanwhile.
    """
    subject = message.subject
    if subject and not subject.lower().startswith("re:"):
        subject = f"Re: {subject}"
    subject = subject and subject[: spool.settings.limits.subject_characters]
    draft = Draft(message.from_agent, reply.body, subject, None, reply.payload_type, reply.payload_data, message.id)
    with spool.write() as tx:
        name = registry.ensure_registered(tx, agent, implicit=True)
        first = store.change(tx, _delivery(tx, name, message), Delivery.ack)
        return Post(tx).accept(name, draft) if first else None


def give_up(spool: Spool, agent: str, message: Message, reason: str) -> None:
    """A nack that is the last, for when trying again is useless or could do the work twice. `retry` still works."""

    def make_last(delivery: Delivery) -> bool:
        if delivery.status != "leased" or delivery.attempt != message.attempt:
            return False
        delivery.max_attempts = delivery.attempt
        return True

    with spool.write() as tx:
        store.change(tx, _delivery(tx, registry.local_name(tx, agent), message), make_last)
    inbox.nack(spool, agent, message.id, reason, message.attempt)


def recall(spool: Spool, key: str) -> Json:
    with spool.read() as db:
        return dict(json.loads(db.value("SELECT note FROM bridge_notes WHERE key = ?", key) or "{}"))


def remember(spool: Spool, key: str, note: Json) -> None:
    """A note lasts for `keep_days` from its last change."""
    with spool.write() as tx:
        tx.execute("DELETE FROM bridge_notes WHERE drop_at < ?", tx.now)
        drop_at = tx.now + tx.settings.keep_days * DAY
        tx.execute("INSERT OR REPLACE INTO bridge_notes VALUES (?, ?, ?)", key, dumps(note), drop_at)
