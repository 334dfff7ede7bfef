"""What a program that answers mail by itself does with a message that it has leased."""

import contextlib
import json
import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from agent_comm.crypto.encoding import Json, dumps
from agent_comm.node import liveness, names
from agent_comm.node.agents import rate_limits, registry, trust
from agent_comm.node.agents.directory import LOCAL, AgentRef
from agent_comm.node.agents.store import BRIDGE_NOTE, SAVE_BRIDGE_NOTE
from agent_comm.node.attachments.finding import Contents
from agent_comm.node.errors import AgentCommError
from agent_comm.node.mail import attachments, inbox, messages, queries, questions, store
from agent_comm.node.mail.delivery import Delivery
from agent_comm.node.mail.messages import Draft, Message
from agent_comm.node.mail.pulse import Pulse
from agent_comm.node.mail.send import Sent, Submission, send
from agent_comm.node.progress import Progress, no_progress
from agent_comm.node.settings import DAY
from agent_comm.node.spool.database import Snapshot, Spool


@dataclass(frozen=True, slots=True)
class Reply:
    body: str
    payload_type: str | None = None
    payload_data: Json | None = None
    folder: Path | None = None
    """Its files go with the reply, under their names relative to it. The path has no link in it."""
    to: Message | None = None
    """The message that it answers, if the target chooses. If that is a closed question, it goes as plain mail."""
    ttl_hours: float | None = None


class News(NamedTuple):
    """What has become of the messages that a reader is working on."""

    stopped: list[str]
    """The ids of those that were cancelled, or that another worker has finished."""
    given_again: bool
    """Whether a pool has taken back one of them, and given it to the same agent anew."""


def _delivery(db: Snapshot, name: str, message: Message) -> Delivery:
    if (delivery := queries.inbox_delivery(db, message.id, name)) is None:
        raise messages.unknown_message(message.id)
    return delivery


def author(spool: Spool, message: Message) -> AgentRef:
    """The sender, in a form that outlasts a change of its name or of its node's."""
    with spool.read() as db:
        first = queries.deliveries(db, message.id)[0]
    return AgentRef(first.origin, first.sender)


def waiting_for(spool: Spool, agent: str, message: Message) -> list[AgentRef]:
    """Who follows the work on a message: its sender and, for a task, its pool."""
    with spool.read() as db:
        d = _delivery(db, registry.local_name(db, agent), message)
    return [AgentRef(d.origin, d.sender), *([] if d.pool is None else [AgentRef(d.pool, names.POOL)])]


def check_chain(spool: Spool, agent: str, message: Message) -> None:
    """Refuses, before any work is spent on it, a message whose answer would keep agents talking forever.

    Depth alone halts a single chain. One that forks doubles at every step and never gets deep, so the answers to
    answers that an agent takes in one conversation are counted against the same limit.
    """
    with spool.read() as db:
        limit, name = db.settings.limits.reply_depth, registry.local_name(db, agent)
        seq = _delivery(db, name, message).message
        if queries.header_by_seq(db, seq)["depth"] >= limit:
            cause = f"This chain of replies is already {limit} deep"
        elif queries.is_deep_reply(db, seq) and queries.count_deep_replies(db, message.conversation_id, name) >= limit:
            cause = f"This conversation has already brought {agent} {limit} replies to replies"
        else:
            return
    raise messages.halted(cause)


def is_closed_question(spool: Spool, agent: str, message: Message) -> bool:
    """Whether it is a question that takes no answer any more, so that work on it would be wasted."""
    if not message.choices:
        return False
    with spool.read() as db:
        return questions.is_closed(db, _delivery(db, registry.local_name(db, agent), message).message)


def rate_limit_reason(spool: Spool, agent: str) -> str | None:
    """Why a reply would be refused now, if the agent has sent all that its tier allows in this hour."""
    with spool.read() as db:
        name = registry.local_name(db, agent)
        tier = trust.tier(db, LOCAL, name)
        limit = rate_limits.hourly_limit(db, tier)
        if limit is None or rate_limits.sent_this_hour(db, LOCAL, name) < limit:
            return None
    return f"{name} has sent the {limit:,} messages an hour of {trust.name(tier)}. See: agent-comm trust show {name}"


def answer(spool: Spool, agent: str, message: Message, reply: Reply, progress: Progress = no_progress) -> Sent | None:
    """Acknowledges and replies in one commit, so a crash cannot do one without the other.

    Nothing is sent if another reader has acknowledged the message meanwhile, or if it is no longer wanted.
    """
    draft = _draft(spool, agent, reply.to or message, reply)
    with attachments.staged(spool, [draft], progress=progress) as (ready,), spool.write() as tx:
        name = registry.ensure_registered(tx, agent, implicit=True)
        if (delivery := _delivery(tx, name, message)).cancel:
            store.change(tx, delivery, lambda d: d.end_lease(tx.now))
            return None
        return Submission(tx).accept(name, ready) if store.change(tx, delivery, Delivery.ack) else None


def follow_up(spool: Spool, agent: str, message: Message, reply: Reply) -> None:
    """Replies to a message that has been acknowledged already."""
    send(spool, agent, _draft(spool, agent, message, reply))


def _draft(spool: Spool, agent: str, answered: Message, reply: Reply) -> Draft:
    subject = answered.subject
    if subject and not subject.lower().startswith("re:"):
        subject = f"Re: {subject}"
    subject = subject and subject[: spool.settings.limits.subject_characters]
    draft = Draft(answered.from_agent, reply.body, subject, None, reply.payload_type, reply.payload_data, answered.id)
    draft.ttl_hours = reply.ttl_hours
    draft.attachments = [Contents(reply.folder)] if reply.folder else None
    if reply.to and answered.choices:
        with spool.read() as db:
            try:
                questions.check_open(db, _delivery(db, registry.local_name(db, agent), answered))
            except AgentCommError:
                draft.reply_to, draft.conversation_id = None, answered.conversation_id
    return draft


def news_of(spool: Spool, agent: str, ids: Collection[str]) -> News:
    with spool.read() as db:
        found = queries.of_messages(db, LOCAL, ids, registry.local_name(db, agent))
    return News([id for (id, _), d in found.items() if d.cancel], any(map(_is_given_again, found.values())))


def _is_given_again(held: Delivery) -> bool:
    return held.pool is not None and held.status == "queued"


def keep_leases(spool: Spool, agent: str, held: Iterable[Message], pulse: Pulse) -> list[Message]:
    """Renews leases, and returns the messages, each with the attempt of its lease.

    One that has lapsed, as in a sleep, is taken again unless another reader has had the message. A task is taken
    again once its pool has given it anew. This keeps the agent shown as active, but asks no pool for more work.
    """
    with spool.write() as tx:
        name, seconds = registry.local_name(tx, agent), tx.settings.lease_seconds
        if registry.needs_touch(tx, name):
            registry.touch(tx, name)

        def kept(message: Message) -> Message:
            delivery = queries.inbox_delivery(tx, message.id, name)
            if delivery and _is_given_again(delivery):
                store.change(tx, delivery, lambda d: inbox.lease(d, tx.now, seconds, pulse))
                return replace(message, attempt=delivery.attempt)
            if delivery and delivery.attempt == message.attempt:
                store.change(tx, delivery, lambda d: d.renew(tx.now, seconds) or d.lease_again(tx.now, seconds))
            return message

        return [kept(message) for message in held]


def give_back_tasks(spool: Spool, agent: str) -> None:
    """Returns to their pools the tasks that wait for an agent whose last reader has ended."""
    # After a failure they go back when the time for a poll is over.
    with contextlib.suppress(AgentCommError), spool.write() as tx:
        if not liveness.is_live(tx.home, name := registry.local_name(tx, agent)):
            for assignment in queries.open_assignments(tx):
                if (assignment.node, assignment.agent) == (LOCAL, name):
                    store.change(tx, assignment, Delivery.decline)


def give_up(spool: Spool, agent: str, message: Message, reason: str) -> None:
    """Fails a message at once, where trying again is useless or could do the work twice. `retry` still works."""
    with spool.write() as tx:
        delivery, error = _delivery(tx, registry.local_name(tx, agent), message), reason[: inbox.ERROR_CHARACTERS]
        store.change(tx, delivery, lambda d: d.abandon(error, message.attempt))


def take_back_all(spool: Spool, agent: str) -> None:
    """Ends the leases that a killed reader held, so that later mail of their conversations cannot overtake them."""
    with spool.write() as tx:
        store.end_leases(tx, agent)


def load_note(spool: Spool, key: str) -> Json:
    with spool.read() as db:
        return dict(json.loads(db.value(BRIDGE_NOTE, key) or "{}"))


def lasting_notes(spool: Spool, prefix: str) -> list[str]:
    """The keys, less their prefix, of the notes that were saved as `lasting`."""
    with spool.read() as db:
        return [key.removeprefix(prefix) for (key,) in db.rows(store.LASTING_BRIDGE_NOTES, prefix, math.inf)]


def save_note(spool: Spool, key: str, note: Json, *, lasting: bool = False) -> None:
    """Keeps a bridge's own state, such as a remote session's id, for `keep_days` from now unless it is `lasting`."""
    with spool.write() as tx:
        tx.execute(store.DROP_OLD_BRIDGE_NOTES, tx.now)
        drop_at = math.inf if lasting else tx.now + tx.settings.keep_days * DAY
        tx.execute(SAVE_BRIDGE_NOTE, key, dumps(note), drop_at)
