"""Questions: mail with choices, which takes one answer.

The rules:
- An *answer* is a reply to a question, from one of its recipients to the agent that asked. It may be any text.
- The first answer closes the question. So does its asker's withdrawal, and a person's dismissal.
- The recipient's node refuses an answer after the question's TTL. One that was given in time counts whenever it comes.
- The asker's node has the last word on which answer was first, and tells the other recipients' nodes.
"""

from collections.abc import Sequence

from agent_comm.crypto.encoding import Json
from agent_comm.node import validation
from agent_comm.node.agents import registry
from agent_comm.node.agents.directory import LOCAL, AgentRef, Directory, is_url
from agent_comm.node.errors import AgentCommError, quote
from agent_comm.node.mail import messages, outbox, queries, store
from agent_comm.node.mail.delivery import DEAD, Delivery
from agent_comm.node.mail.routing import Destination
from agent_comm.node.spool import doorbell
from agent_comm.node.spool.database import Row, Snapshot, Spool, Transaction

# The kind of event that tells a recipient's node. node/person/closing.py applies it.
CLOSED = "question.closed"
MAX_REASON_CHARACTERS = 300
_SHOWN_ANSWER_CHARACTERS = 1000
# A question may have waited on its way, and then lasts a little longer there than here.
_LATE_SECONDS = 3600.0
_FOLLOW_UP = "Nothing was changed. To say more, write in its conversation without reply_to."
_ENDINGS = {"answered": "was answered", "withdrawn": "was withdrawn", "expired": "has expired"}


def answered_by(db: Snapshot, parent: Row | None, sender: AgentRef, to: Sequence[Destination]) -> Delivery | None:
    """The delivery of the question that a reply to `parent` answers, if it is an answer. Raises if it is too late."""
    if parent is None or not parent["is_question"]:
        return None
    if not any((target.node, target.agent) == (parent["origin"], parent["sender"]) for target in to):
        return None
    asked = next((d for d in queries.deliveries(db, parent["id"]) if d.is_for(*sender)), None)
    if asked is not None:
        check_open(db, asked)
    return asked


def check_open(db: Snapshot, asked: Delivery) -> None:
    """Raises unless the recipient of this delivery may still answer."""
    closed = queries.closed_question(db, asked.message)
    if closed and not closed["reason"]:
        raise AgentCommError(f"This question has been answered already. {_FOLLOW_UP}", code="already_answered")
    if closed:
        raise AgentCommError(f"This question is closed: {closed['reason']} {_FOLLOW_UP}", code="question_closed")
    if not asked.node and _is_over(db, asked):
        cause = f"This question expired at {validation.iso(min(asked.expires_at, db.now))}, so the answer is too late."
        raise AgentCommError(f"{cause} {_FOLLOW_UP}", code="question_closed")


def _is_over(db: Snapshot, delivery: Delivery) -> bool:
    return delivery.status in DEAD or delivery.expires_at <= db.now


def record_answer(tx: Transaction, asked: Delivery, answer: int) -> None:
    """Closes a question with the `seq` of its answer."""
    tx.execute(store.CLOSE_QUESTION, asked.message, answer, None)
    if not asked.origin:
        _tell_recipients(tx, asked.message, but=asked.node)
    # That answer is for the program that waits in node/person/permissions.py, and not for the agent's model.
    if tx.row(store.IS_PERMISSION_REQUEST, asked.message) and (
        delivery := queries.recorded_answer(tx, asked.message, asked.sender)
    ):
        store.change(tx, delivery, Delivery.read)


def withdraw(spool: Spool, agent: str, id: str, reason: str) -> bool:
    """Closes an agent's own question on every node. Returns False if it was closed already, as by an answer."""
    reason = validation.label(reason, "The reason", MAX_REASON_CHARACTERS)
    with spool.write() as tx:
        question, name = queries.header(tx, id := messages.checked_id(id)), registry.local_name(tx, agent)
        if question is None or not question["is_question"] or (question["origin"], question["sender"]) != (LOCAL, name):
            raise AgentCommError(f"{name} has asked no question {quote(id)}.", code="unknown_message")
        if queries.closed_question(tx, question["seq"]):
            return False
        close(tx, question, reason)
        _tell_recipients(tx, question["seq"])
        tx.ring(doorbell.inbox(name))
        return True


def close(tx: Transaction, question: Row, reason: str | None, answer: str | None = None) -> None:
    """Closes a question at its asker's word, which overrules an answer from here that has not reached the asker.

    Without a reason it has been answered, by the message with the id `answer`.
    """
    if answer and answer == tx.value(store.ANSWER_ID, question["seq"]):
        return
    tx.execute(store.CLOSE_QUESTION, question["seq"], None, reason)
    if reason:
        for delivery in queries.deliveries(tx, question["id"]):
            store.change(tx, delivery, lambda d: d.withdraw(reason))


def _tell_recipients(tx: Transaction, seq: int, but: str = LOCAL) -> None:
    id, peers = queries.header_by_seq(tx, seq)["id"], Directory(tx).peers
    deadlines = {d.node: d.expires_at for d in queries.deliveries(tx, id) if d.node not in (LOCAL, but)}
    for node, deadline in deadlines.items():
        if not is_url(node) and peers[node].admitted:
            _tell(tx, node, seq, max(deadline, tx.now))


def tell_again(tx: Transaction, node: str) -> None:
    """Tells a node that was restored which questions to it have been closed, since it may have them as open."""
    for (seq,) in tx.rows(store.CLOSED_BEFORE_DEADLINE, node, tx.now):
        _tell(tx, node, seq, tx.now)


def _tell(tx: Transaction, node: str, seq: int, until: float) -> None:
    (closed,) = tx.rows(store.CLOSING, seq)
    outbox.queue_event(tx, node, CLOSED, dict(closed), drop_at=until + _LATE_SECONDS)


def is_closed(db: Snapshot, seq: int) -> bool:
    return queries.closed_question(db, seq) is not None


def report(directory: Directory, id: str) -> Json | None:
    """A question's state as this node knows it, or None for any other message. `deadline` is on this node's clock.

    One that a recipient on another node answered first has no `answer` here, unless it was asked from here.
    """
    db = directory.db
    if (question := queries.header(db, id)) is None or not question["is_question"]:
        return None
    deliveries, closed = queries.deliveries(db, id), queries.closed_question(db, question["seq"])
    found: Json = {"deadline": max(d.expires_at for d in deliveries), "answer": None, "answered_by": None}
    if closed is None:
        return found | {"state": "expired" if all(_is_over(db, d) for d in deliveries) else "open", "reason": None}
    if closed["answer"]:
        origin, sender, text = db.rows(store.ANSWER, closed["answer"], _SHOWN_ANSWER_CHARACTERS)[0]
        found |= {"answer": text, "answered_by": directory.address(origin, sender)}
    return found | {"state": "withdrawn" if closed["reason"] else "answered", "reason": closed["reason"]}


def ending(report: Json) -> str:
    """How a question that is no longer open ended, in words for a person."""
    return f"The question {_ENDINGS[report['state']]}. {report['reason'] or ''}".rstrip()
