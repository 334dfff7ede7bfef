"""Queries between nodes: an event that asks, and an event that answers with a result or a refusal.

The asker calls `post`, and waits for `outcome`. The other node stores each query that it allows; its relay takes them
from `waiting`, does the reading outside any transaction, and calls `answer`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Annotated, NamedTuple

from msgspec import Meta, Struct

from agent_comm.crypto.encoding import Json, dumps, loads
from agent_comm.crypto.schema import UNICODE, Text, convert
from agent_comm.node.errors import AgentCommError
from agent_comm.node.mesh import events, store
from agent_comm.node.spool.database import Row, Snapshot, Spool, Transaction

# How long the answering node keeps a query, and tries to send its answer
TTL_SECONDS = 30.0
# An answer is still taken this long after its asker gave up.
LATE_SECONDS = 120.0
# From one node, on one channel
MAX_WAITING = 32

_MAX_MESSAGE = 4096


class Answer(Struct):
    query: Text
    result: Json = {}
    error: Annotated[str, UNICODE, Meta(max_length=64)] = ""
    message: Annotated[str, UNICODE, Meta(max_length=_MAX_MESSAGE)] = ""


class Waiting(NamedTuple):
    """A query from another node that has not been answered yet."""

    origin: str
    id: str
    arrived_at: float
    text: str
    """Its data as JSON, as `Channel.check` returned it."""


@dataclass(frozen=True)
class Channel:
    """One kind of query, whose events are `NAME.query` and `NAME.answer`."""

    name: str
    check: Callable[[Json], Json]
    """Returns what to store of a query's data. If it raises, the query gets a receipt that says why, and no answer."""
    allow: Callable[[Snapshot, str, Json], object]
    """Raises unless a node may have the answer. It is asked when the query arrives, and before the answer leaves."""
    keep: Callable[[Transaction, Row, Answer], None]
    """Given this node's record of a query and its answer, checks and stores the result. A refusal is stored already."""
    repeatable: bool = False
    """As in `events.Handler`."""

    @property
    def query_kind(self) -> str:
        return f"{self.name}.query"

    @property
    def answer_kind(self) -> str:
        return f"{self.name}.answer"

    @property
    def query_bell(self) -> str:
        return f"{self.name}-query"

    @property
    def answer_bell(self) -> str:
        return f"{self.name}-answer"


def handlers(channel: Channel) -> dict[str, events.Handler]:
    handler = partial(events.Handler, repeatable=channel.repeatable)
    return {
        channel.query_kind: handler(partial(_receive_query, channel), partial(_receive_receipt, channel)),
        channel.answer_kind: handler(partial(_receive_answer, channel)),
    }


# The asking node


def post(tx: Transaction, channel: Channel, node: str, data: Json, seconds: float, since: float | None = None) -> str:
    """Queues a query that is worth answering for so many seconds, and returns its id. `since` is as for any event."""
    id = events.post(tx, node, channel.query_kind, data, seconds=seconds, since=since)
    tx.execute(store.DROP_UNANSWERED_ASKS, channel.name, tx.now - seconds - LATE_SECONDS)
    tx.execute(store.ADD_ASK, id, channel.name, node, tx.now)
    return id


def outcome(spool: Spool, id: str) -> Json | None:
    """The result of a query, or None while there is no answer. Raises the other node's refusal."""
    with spool.read() as db:
        row = db.row(store.ASK, id)
    if row is not None and row["error"]:
        raise AgentCommError(row["message"], code=row["error"])
    return loads(row["result"]) if row is not None and row["result"] else None


def _receive_answer(channel: Channel, tx: Transaction, origin: str, _: str, data: Json) -> None:
    """Stores an answer. Only the node that was asked can give one, and only once."""
    given = convert(data, Answer)
    if (ask := tx.row(store.UNANSWERED_ASK, given.query, channel.name, origin)) is None:
        return
    if given.error:
        tx.execute(store.SET_REFUSAL, given.error, given.message, given.query)
    channel.keep(tx, ask, given)
    tx.ring(channel.answer_bell)


def _receive_receipt(channel: Channel, tx: Transaction, receipt: events.EventReceipt) -> None:
    if receipt.status != events.DONE:
        code = "unsupported" if receipt.status == events.UNSUPPORTED else "refused"
        tx.execute(store.SET_REFUSAL, code, receipt.error or "The other node refused the query.", receipt.id)
        tx.ring(channel.answer_bell)


# The answering node


def _receive_query(channel: Channel, tx: Transaction, origin: str, id: str, data: Json) -> None:
    """Stores a query for the relay to answer, or refuses it at once."""
    checked = channel.check(data)
    tx.execute(store.DROP_EXPIRED_QUERIES, tx.now, TTL_SECONDS)
    refusal = _refusal(tx, channel, origin, checked)
    if refusal is None and tx.value(store.COUNT_QUERIES, channel.name, origin) >= MAX_WAITING:
        refusal = AgentCommError(f"{MAX_WAITING} queries are waiting already. Ask again later.", code="busy")
    if refusal is None:
        tx.execute(store.ADD_QUERY, channel.name, origin, id, tx.now, dumps(checked))
        tx.ring(channel.query_bell)
    else:
        _send_answer(tx, channel, origin, id, refusal)


def _refusal(db: Snapshot, channel: Channel, origin: str, data: Json) -> AgentCommError | None:
    try:
        channel.allow(db, origin, data)
    except AgentCommError as refusal:
        return refusal
    return None


def waiting(spool: Spool, channel: Channel) -> list[Waiting]:
    with spool.read() as db:
        return [Waiting(*row) for row in db.rows(store.LIVE_QUERIES, channel.name, db.now, TTL_SECONDS)]


def answer(spool: Spool, channel: Channel, query: Waiting, result: Json | AgentCommError) -> None:
    """Queues the answer to a waiting query, or a refusal if its asker has lost its right during the reading."""
    with spool.write() as tx:
        tx.execute(store.DELETE_QUERY, query.origin, query.id)
        if tx.row(store.IS_ADMITTED, query.origin):
            refusal = _refusal(tx, channel, query.origin, loads(query.text))
            _send_answer(tx, channel, query.origin, query.id, refusal or result)


def refuse_all(tx: Transaction, channel: Channel, node: str, refusal: AgentCommError) -> None:
    """Refuses a node's waiting queries, and takes back the answers to it that are still in the outbox."""
    waited = tx.take(store.TAKE_QUERIES, channel.name, node)
    answered = tx.take(store.TAKE_ANSWERS, node, channel.answer_kind)
    for (id,) in (*waited, *answered):
        _send_answer(tx, channel, node, id, refusal)


def _send_answer(tx: Transaction, channel: Channel, node: str, id: str, result: Json | AgentCommError) -> None:
    fields: Json = (
        {"result": result}
        if isinstance(result, dict)
        else {"error": result.code, "message": result.message[:_MAX_MESSAGE]}
    )
    events.post(tx, node, channel.answer_kind, {"query": id, **fields}, seconds=TTL_SECONDS)
