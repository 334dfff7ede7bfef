"""State queries between nodes, which travel as node/mesh/peer_queries.py says.

The asker calls `post`, waits for the outcome, and falls back on `last_answer`.
"""

import json
from typing import NamedTuple

import msgspec
from msgspec import Struct

from agent_comm.crypto.encoding import Json, dumps, loads
from agent_comm.crypto.errors import Refused
from agent_comm.crypto.schema import Integer, Text, convert
from agent_comm.node import names, release, validation
from agent_comm.node.agent_state import access, store
from agent_comm.node.agent_state.folder import Folder, UnknownFile
from agent_comm.node.agent_state.queries import FILE, MAX_CHARACTERS, Query, Unreadable
from agent_comm.node.agents.access import hidden_error, is_hidden
from agent_comm.node.agents.directory import LOCAL, AgentRef, Directory
from agent_comm.node.errors import AgentCommError
from agent_comm.node.mail.routing import Destination
from agent_comm.node.mesh import peer_queries
from agent_comm.node.settings import DAY, MIB
from agent_comm.node.spool.database import Row, Snapshot, Spool, Transaction

_MAX_KEPT = 256


class _WireQuery(Struct, omit_defaults=True):
    agent: Text
    tool: Text
    asker: Text = msgspec.field(name="from", default="")
    n: Integer = 0
    path: Text = ""
    repo_root: Text = ""
    name: Text = ""

    @property
    def query(self) -> Query:
        if self.tool == FILE:
            return Query.of_file(self.name, self.n)
        return Query.of(self.tool, self.n, self.path, self.repo_root)


class _WireResult(Struct):
    observed_at: Text


class IncomingQuery(NamedTuple):
    agent: str
    asker: AgentRef
    query: Query

    @classmethod
    def of(cls, origin: str, data: Json) -> "IncomingQuery":
        wire = convert(data, _WireQuery)
        asker = AgentRef(origin, wire.asker and names.canonical(wire.asker))
        return cls(names.canonical(wire.agent), asker, wire.query)

    @classmethod
    def stored(cls, waiting: peer_queries.Waiting) -> "IncomingQuery":
        return cls.of(waiting.origin, loads(waiting.text))

    def folder(self, db: Snapshot) -> Folder:
        """The folder to read. Raises unless it is shared with the asker, and with it the file that is named."""
        folder = access.folder_of(db, self.agent, self.asker)
        if self.query.name:
            folder.path_named(self.query.name)
        return folder

    def fit(self, result: Json) -> Json:
        """The result, cut to what an answer may hold."""
        return self.query.fit(result, MAX_CHARACTERS)


def check_release(db: Snapshot, node: str, query: Query) -> None:
    """Raises if a node's card shows that it would not understand the query."""
    directory = Directory(db)
    peer = directory.peers.get(node)
    if query.tool == FILE and peer and peer.release is not None and not peer.supports(release.STATE_FILES):
        cause = f"{directory.node_name(node)} runs an agent-comm that shares no files by name."
        raise AgentCommError(f"{cause} Upgrade it there.", code="unsupported")


def post(spool: Spool, target: Destination, asker: str, query: Query, seconds: float) -> str:
    """Queues a query for another node, and returns its id."""
    data = msgspec.to_builtins(_WireQuery(target.agent, query.tool, asker, query.n, query.path, query.root, query.name))
    with spool.write() as tx:
        if asker and is_hidden(tx, AgentRef(LOCAL, asker), target.node):
            raise hidden_error(Directory(tx), AgentRef(LOCAL, asker), target.node)
        id = peer_queries.post(tx, CHANNEL, target.node, data, seconds)
        tx.execute(store.DESCRIBE_ASK, target.agent, asker, _question(query), query.n, id)
        return id


def _question(query: Query) -> str:
    return dumps([query.tool, query.path, query.root, *filter(None, [query.name])])


def last_answer(db: Snapshot, target: Destination, asker: str, query: Query, why: str) -> Json:
    """The result that this asker last got, preferably with as many entries as it wants now; else an error result."""
    since = db.now - db.settings.keep_days * DAY
    row = db.row(store.LAST_RESULT, target.node, target.agent, asker, _question(query), since, query.n)
    if row is None:
        return query.error_result(Unreadable("unreachable", f"There is no answer, nor an earlier one. {why}"), db.now)
    result = loads(row["result"])
    if row["n"] > query.n and "requested" in result:
        result = query.keep(result, query.n) | {"requested": query.n}
    return result | {"stale": True, "age_seconds": max(round(db.now - row["asked_at"]), 0), "stale_reason": why}


def _keep(tx: Transaction, ask: Row, answer: peer_queries.Answer) -> None:
    """Stores a result. One that comes after its asker gave up still serves as the last answer."""
    if not answer.error:
        tool, *arguments = json.loads(ask["question"])
        text = _checked_text(answer.result, Query(tool, ask["n"], *arguments))
        tx.execute(store.SET_RESULT, text, "error" not in answer.result, ask["id"])
    elif answer.error == access.NOT_SHARED:
        tx.execute(store.INVALIDATE_RESULTS, ask["node"], ask["agent"], ask["asker"])
    elif answer.error == UnknownFile.code:
        tx.execute(store.INVALIDATE_QUESTION, ask["node"], ask["agent"], ask["asker"], ask["question"])
    late, old = tx.now - peer_queries.LATE_SECONDS, tx.now - tx.settings.keep_days * DAY
    tx.execute(store.DROP_OLD_ASKS, late, old, _MAX_KEPT)


def _checked_text(result: Json, query: Query) -> str:
    convert(result, _WireResult)
    text = validation.json_object(result, "The result", query.source.depth)[1]
    key = None if query.name and "lines" not in result and "value" in result else query.source.entries
    entries = result.get(key) if key else []
    # A named file's lines may be anything.
    is_list = isinstance(entries, list) and (query.name or all(isinstance(entry, dict) for entry in entries))
    if len(text) > MIB or not is_list:
        raise Refused("The result is too large, or lacks its list.")
    return text


def _checked_query(data: Json) -> Json:
    IncomingQuery.of(LOCAL, data)
    return dict(msgspec.to_builtins(convert(data, _WireQuery)))


def _allow(db: Snapshot, origin: str, data: Json) -> None:
    IncomingQuery.of(origin, data).folder(db)


CHANNEL = peer_queries.Channel("state", _checked_query, _allow, _keep)
HANDLERS = peer_queries.handlers(CHANNEL)
