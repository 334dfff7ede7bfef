"""State queries between nodes.

The asker calls `post`, waits for `outcome`, and falls back on `last_answer`. The owner's node stores each query that
it allows; its relay takes them from `waiting`, reads the files outside any transaction, and calls `answer`.
"""

import json
from typing import Annotated, NamedTuple

import msgspec
from msgspec import Meta, Struct

from agent_comm.crypto.encoding import Json, dumps, loads
from agent_comm.crypto.errors import Refused
from agent_comm.crypto.schema import UNICODE, Integer, Text, convert
from agent_comm.node import names, validation
from agent_comm.node.agent_state import access, store
from agent_comm.node.agent_state.folder import Folder
from agent_comm.node.agent_state.queries import Query, Unreadable
from agent_comm.node.agents.access import hidden_error, is_hidden
from agent_comm.node.agents.directory import LOCAL, AgentRef, Directory
from agent_comm.node.errors import AgentCommError
from agent_comm.node.mail.routing import Destination
from agent_comm.node.mesh import events
from agent_comm.node.settings import DAY, MIB
from agent_comm.node.spool.database import Snapshot, Spool, Transaction

QUERY = "state.query"
ANSWER = "state.answer"
QUERY_BELL = "state-query"
ANSWER_BELL = "state-answer"

# How long the owner's node keeps a query, and tries to send its answer
TTL_SECONDS = 30.0
# At four bytes each, an answer of this size still fits the 1 MiB of a batch.
MAX_CHARACTERS = 250_000
_MAX_WAITING = 32
# An answer that comes after its asker gave up still serves as the last answer.
_LATE_SECONDS = 120.0
_MAX_KEPT = 256
_MAX_DEPTH = 8


class _WireQuery(Struct, omit_defaults=True):
    agent: Text
    tool: Text
    asker: Text = msgspec.field(name="from", default="")
    n: Integer = 0
    path: Text = ""
    repo_root: Text = ""


class _WireAnswer(Struct):
    query: Text
    result: Json = {}
    error: Annotated[str, UNICODE, Meta(max_length=64)] = ""
    message: Annotated[str, UNICODE, Meta(max_length=4096)] = ""


class _WireResult(Struct):
    observed_at: Text


class IncomingQuery(NamedTuple):
    id: str
    agent: str
    asker: AgentRef
    query: Query

    @classmethod
    def of(cls, origin: str, id: str, wire: _WireQuery) -> "IncomingQuery":
        query = Query.of(wire.tool, wire.n, wire.path, wire.repo_root)
        return cls(id, names.canonical(wire.agent), AgentRef(origin, wire.asker and names.canonical(wire.asker)), query)

    def folder(self, db: Snapshot) -> Folder:
        return access.folder_of(db, self.agent, self.asker)


def post(spool: Spool, target: Destination, asker: str, query: Query, seconds: float) -> str:
    """Queues a query for another node, and returns its id."""
    data = msgspec.to_builtins(_WireQuery(target.agent, query.tool, asker, query.n, query.path, query.root))
    with spool.write() as tx:
        if asker and is_hidden(tx, AgentRef(LOCAL, asker), target.node):
            raise hidden_error(Directory(tx), AgentRef(LOCAL, asker), target.node)
        id = events.post(tx, target.node, QUERY, data, seconds=seconds)
        tx.execute(store.DROP_UNANSWERED, tx.now - seconds - _LATE_SECONDS)
        tx.execute(store.ADD_ASK, id, target.node, target.agent, asker, _question(query), query.n, tx.now)
        return id


def _question(query: Query) -> str:
    return dumps([query.tool, query.path, query.root])


def outcome(spool: Spool, id: str) -> Json | None:
    """The result of a query, or None while there is no answer. Raises the owner's refusal."""
    with spool.read() as db:
        row = db.row(store.ASK, id)
    if row is not None and row["error"]:
        raise AgentCommError(row["message"], code=row["error"])
    return loads(row["result"]) if row is not None and row["result"] else None


def last_answer(db: Snapshot, target: Destination, asker: str, query: Query, why: str) -> Json:
    """The result that this asker last got, preferably with as many entries as it wants now; else an error result."""
    since = db.now - db.settings.keep_days * DAY
    row = db.row(store.LAST_RESULT, target.node, target.agent, asker, _question(query), since, query.n)
    if row is None:
        return query.error_result(Unreadable("unreachable", f"There is no answer, nor an earlier one. {why}"), db.now)
    result = loads(row["result"])
    if row["n"] > query.n:
        result = query.keep(result, query.n) | {"requested": query.n}
    return result | {"stale": True, "age_seconds": max(round(db.now - row["asked_at"]), 0), "stale_reason": why}


def _receive_answer(tx: Transaction, origin: str, _: str, data: Json) -> None:
    """Stores an answer. Only the node that was asked can give one, and only once."""
    wire = convert(data, _WireAnswer)
    if (ask := tx.row(store.UNANSWERED_ASK, wire.query, origin)) is None:
        return
    if wire.error:
        tx.execute(store.SET_REFUSAL, wire.error, wire.message, wire.query)
        if wire.error == access.NOT_SHARED:
            tx.execute(store.INVALIDATE_RESULTS, origin, ask["agent"], ask["asker"])
    else:
        text = _checked_text(wire.result, Query.of(json.loads(ask["question"])[0]))
        tx.execute(store.SET_RESULT, text, "error" not in wire.result, wire.query)
    tx.ring(ANSWER_BELL)
    tx.execute(store.DROP_OLD_ASKS, tx.now - _LATE_SECONDS, tx.now - tx.settings.keep_days * DAY, _MAX_KEPT)


def _checked_text(result: Json, query: Query) -> str:
    convert(result, _WireResult)
    text = validation.json_object(result, "The result", _MAX_DEPTH)[1]
    entries = result.get(query.source.entries) if query.source.entries else []
    if len(text) > MIB or not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise Refused("The result is too large, or lacks its list.")
    return text


def _query_answered(tx: Transaction, receipt: events.EventReceipt) -> None:
    if receipt.status != events.DONE:
        code = "unsupported" if receipt.status == events.UNSUPPORTED else "refused"
        tx.execute(store.SET_REFUSAL, code, receipt.error or "The other node refused the query.", receipt.id)
        tx.ring(ANSWER_BELL)


def _receive_query(tx: Transaction, origin: str, id: str, data: Json) -> None:
    """Stores a query for the relay to answer, or refuses it at once."""
    incoming = IncomingQuery.of(origin, id, wire := convert(data, _WireQuery))
    tx.execute(store.DROP_EXPIRED_QUERIES, tx.now, TTL_SECONDS)
    refusal = _refusal(tx, incoming)
    if refusal is None and tx.value(store.COUNT_QUERIES, origin) >= _MAX_WAITING:
        refusal = AgentCommError(f"{_MAX_WAITING} queries are waiting already. Ask again later.", code="busy")
    if refusal is None:
        tx.execute(store.ADD_QUERY, origin, id, tx.now, dumps(msgspec.to_builtins(wire)))
        tx.ring(QUERY_BELL)
    else:
        _send_answer(tx, incoming, refusal)


def _refusal(db: Snapshot, incoming: IncomingQuery) -> AgentCommError | None:
    try:
        incoming.folder(db)
    except AgentCommError as refusal:
        return refusal
    return None


def waiting(spool: Spool) -> list[IncomingQuery]:
    with spool.read() as db:
        rows = db.rows(store.LIVE_QUERIES, db.now, TTL_SECONDS)
    return [IncomingQuery.of(row["origin"], row["id"], convert(loads(row["data"]), _WireQuery)) for row in rows]


def answer(spool: Spool, incoming: IncomingQuery, result: Json | AgentCommError) -> None:
    """Queues the answer to a waiting query, or a refusal if the share has ended while the files were read."""
    if isinstance(result, dict):
        result = incoming.query.fit(result, MAX_CHARACTERS)
    with spool.write() as tx:
        tx.execute(store.DELETE_QUERY, incoming.asker.node, incoming.id)
        _send_answer(tx, incoming, _refusal(tx, incoming) or result)


def _send_answer(tx: Transaction, incoming: IncomingQuery, result: Json | AgentCommError) -> None:
    fields = {"result": result} if isinstance(result, dict) else {"error": result.code, "message": result.message}
    events.post(tx, incoming.asker.node, ANSWER, {"query": incoming.id, **fields}, seconds=TTL_SECONDS)


HANDLERS = {QUERY: events.Handler(_receive_query, _query_answered), ANSWER: events.Handler(_receive_answer)}
