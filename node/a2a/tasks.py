"""How an A2A task stands. A task is a caller's message, and its answers to the agent's questions.

No state is stored: each look works it out from the mail. The first of these that holds counts.
- A reply since the caller's last message makes it `completed`, as the first reply does for `ask`.
- An open question since that message makes it `input_required`.
- A reply whose text was cleaned is not shown. Unless the caller had it, it counts as an unanswered question does.
- It is `canceled` once it is known that the mail was withdrawn, or that its reader was told to stop.
- While its mail is open it is `submitted`, or `working` if a reader is known to have had it.
- Mail that failed, expired or is unconfirmed makes it `failed`, or `rejected` if access rules refused it.
- Acknowledged mail without a reply is `working` for as long as one can be expected, and then `completed`.
"""

import json
from dataclasses import dataclass
from typing import Literal, NamedTuple

from agent_comm.node.a2a import store
from agent_comm.node.a2a.callers import Caller
from agent_comm.node.agents import access, persons
from agent_comm.node.agents.directory import AgentRef, Directory
from agent_comm.node.errors import AgentCommError, quote
from agent_comm.node.mail import frames, queries, questions, steps
from agent_comm.node.mail.delivery import OPEN, UNDELIVERED, Delivery
from agent_comm.node.pools.results import GRACE_SECONDS
from agent_comm.node.spool.database import Row, Snapshot

State = Literal["submitted", "working", "input_required", "completed", "canceled", "failed", "rejected"]

RUNNING: tuple[State, ...] = ("submitted", "working")
MAX_REPLIES = 200
# The `last_error` of a question whose task was cancelled
DISMISSED = "The A2A caller cancelled its task."

_CLEANED = "The agent's reply is past its TTL, and its text is no longer kept."
_UNDELIVERED = {
    "failed": "The message failed.",
    "expired": "The message expired before the agent acknowledged it.",
    "unconfirmed": "It is not known whether the agent got the message.",
}
_STOPPED = {
    None: "The agent never had the message.",
    "reader_told": "The agent had the message already, and was told to stop.",
    "uncertain": "The message is withdrawn, but may have been read before.",
}


class Sent(NamedTuple):
    """One of the caller's messages. `id` is the mail's, and `message_id` the caller's."""

    id: str
    message_id: str
    delivery: Delivery


class Reply(NamedTuple):
    """One of the agent's messages."""

    id: str
    delivery: Delivery
    is_question: bool
    is_threaded: bool
    was_shown: bool
    is_cleaned: bool
    """Its text is gone, and with it whatever marked it as a question."""


class Standing(NamedTuple):
    state: State
    since: float
    detail: str | None = None
    question: Reply | None = None


@dataclass(frozen=True, slots=True)
class Task:
    seq: int
    context_id: str
    sent: list[Sent]
    replies: list[Reply]
    standing: Standing

    @property
    def id(self) -> str:
        """The id of its first mail."""
        return self.sent[0].id

    @property
    def is_running(self) -> bool:
        return self.standing.state in RUNNING

    @property
    def has_ended(self) -> bool:
        return not self.is_running and self.standing.state != "input_required"

    @property
    def results(self) -> list[Reply]:
        return [reply for reply in self.replies if not reply.is_question]

    @property
    def is_being_cancelled(self) -> bool:
        return self.is_running and any(each.delivery.cancel == "requested" for each in self.sent)

    def differs_from(self, earlier: "Task") -> bool:
        """Whether there is news for the caller. A lease that was renewed is none."""
        now, before = ((t.standing.state, t.standing.detail, [r.id for r in t.replies]) for t in (self, earlier))
        return now != before


def find(db: Snapshot, caller: Caller, id: str) -> Task:
    if (seq := db.value(store.TASK_BY_ID, caller.name, id.strip())) is None:
        raise AgentCommError(f"This token has no task {quote(id)}. Check the id with ListTasks.", code="unknown_task")
    return load(db, caller, seq)


def load(db: Snapshot, caller: Caller, seq: int) -> Task:
    rows = db.rows(store.MESSAGES_OF_TASK, caller.name, seq)
    sent = [Sent(row["id"], row["message_id"], queries.deliveries_by_seq(db, row["seq"])[0]) for row in rows]
    last, conversation = sent[-1].delivery, rows[0]["conversation_id"]
    # The node of an agent that collects its mail at a URL is that URL.
    author = (last.node if last.node in Directory(db).peers else caller.node), last.agent
    replies = [_reply(db, row) for row in db.rows(store.REPLIES, caller.name, seq, *author, conversation, MAX_REPLIES)]
    fresh = [reply for reply in replies if reply.delivery.message > last.message]
    standing = _by_replies(db, fresh) or _by_deliveries(db, sent, replies)
    standing = standing or _when_acknowledged(db, last, fresh, conversation)
    return Task(seq, rows[0]["context_id"], sent, [reply for reply in replies if not reply.is_cleaned], standing)


def _reply(db: Snapshot, row: Row) -> Reply:
    is_request = frames.stated_type(json.loads(row["metadata"] or "{}")) == "request"
    delivery, is_question = queries.delivery(db, row["delivery"]), bool(row["choices"]) or is_request
    return Reply(row["id"], delivery, is_question, bool(row["reply_to"]), bool(row["peeked"]), bool(row["cleaned"]))


def _by_replies(db: Snapshot, fresh: list[Reply]) -> Standing | None:
    """The standing that follows from the agent's messages since the caller's last, if any does."""
    results = [reply for reply in fresh if reply.is_threaded and not reply.is_question]
    if standing := _completed_by(results):
        return standing
    for reply in reversed(fresh):
        d = reply.delivery
        if d.last_error == DISMISSED:
            return Standing("canceled", d.updated_at, "The agent was told that its question gets no answer.")
        if reply.is_question and d.status in OPEN and not questions.is_closed(db, d.message):
            return Standing("input_required", d.created_at, question=reply)
    return None


def _completed_by(results: list[Reply]) -> Standing | None:
    """`completed` as of the first of these that the caller has had, or can still get."""
    if first := next((reply for reply in results if not reply.is_cleaned or reply.delivery.status == "acked"), None):
        return Standing("completed", first.delivery.created_at, _CLEANED if first.is_cleaned else None)
    return None


def _by_deliveries(db: Snapshot, sent: list[Sent], replies: list[Reply]) -> Standing | None:
    """The standing that follows from the caller's mail, unless all of that is acknowledged."""
    for _, _, d in reversed(sent):
        if d.cancel == "requested" and d.status in OPEN:
            return Standing("working", d.updated_at, "The agent's node has yet to answer the cancellation.")
        if d.is_cancelled and d.cancel != "requested":
            return Standing("canceled", d.updated_at, _STOPPED[d.cancel])
    for id, _, d in reversed(sent):
        if d.status in OPEN:
            was_read = d.attempt or replies or steps.of_message(db, AgentRef(d.node, d.agent), id)
            return Standing("working", d.updated_at) if was_read else Standing("submitted", d.created_at)
        if d.status in UNDELIVERED:
            if d.last_error == access.REFUSAL:
                return Standing("rejected", d.updated_at, d.last_error)
            return Standing("failed", d.updated_at, f"{_UNDELIVERED[d.status]} {d.last_error or ''}".strip())
    return None


def _when_acknowledged(db: Snapshot, last: Delivery, fresh: list[Reply], conversation: str) -> Standing:
    if standing := _completed_by([reply for reply in fresh if not reply.is_question]):
        return standing._replace(since=max(last.updated_at, fresh[-1].delivery.created_at))
    if fresh:
        why = _CLEANED if fresh[-1].is_cleaned else "The agent's question ended without an answer."
        return Standing("failed", fresh[-1].delivery.updated_at, why)
    # Reading acknowledges a person's mail, and the reply may come much later.
    until = max(last.updated_at + GRACE_SECONDS, last.expires_at * persons.is_at(db, last.node, last.agent))
    # Silence means nothing while the agent's node has not been heard.
    peer = Directory(db).peers.get(last.node)
    heard_at = (peer.last_heard or 0) if peer and db.now < last.expires_at else db.now
    if heard_at < until or db.row(store.IS_ARRIVING, last.sender, conversation, until):
        return Standing("working", last.updated_at, "The agent has acknowledged the message, and may still reply.")
    return Standing("completed", until, "The agent acknowledged the message, and sent no reply.")
