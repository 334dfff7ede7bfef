"""The event by which an asker's node says that its question takes no more answers."""

from typing import Annotated

from msgspec import Meta, Struct

from agent_comm.crypto.encoding import Json
from agent_comm.crypto.schema import UNICODE, Text, convert
from agent_comm.node.errors import AgentCommError
from agent_comm.node.mail import queries, questions
from agent_comm.node.mesh import events
from agent_comm.node.spool.database import Transaction


class _Closed(Struct):
    question: Text
    reason: Annotated[str, UNICODE, Meta(min_length=1, max_length=questions.MAX_REASON_CHARACTERS)] | None = None
    answer: Text | None = None


def _receive(tx: Transaction, origin: str, _: str, data: Json) -> None:
    closed = convert(data, _Closed)
    if (question := queries.header(tx, closed.question)) is None:
        raise events.NotYet("The question has not arrived.")
    if question["origin"] != origin or not question["is_question"]:
        raise AgentCommError("Only the node that asked a question can close it.", code="not_allowed")
    reason = closed.reason and (" ".join(closed.reason.split()) or "It was withdrawn.")
    questions.close(tx, question, reason, closed.answer)


def _peer_changed(tx: Transaction, node: str, news: events.PeerNews) -> None:
    if news == "restored":
        questions.tell_again(tx, node)


HANDLERS = {questions.CLOSED: events.Handler(_receive, peer_changed=_peer_changed)}
