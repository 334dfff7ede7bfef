"""The asker's side of a query to another node: sending it, taking the answer, and the last answer when none comes."""

import json
from dataclasses import dataclass

from agent_comm.crypto.encoding import Fields, Json, dumps, loads
from agent_comm.crypto.errors import Refused
from agent_comm.node import names, validation
from agent_comm.node.agent_state import shares
from agent_comm.node.agent_state.folder import Folder
from agent_comm.node.agent_state.queries import PATH_CHARACTERS, Query, Unreadable
from agent_comm.node.agent_state.shares import NOT_SHARED
from agent_comm.node.agents.directory import Directory
from agent_comm.node.errors import AgentCommError
from agent_comm.node.mail.routing import Destination
from agent_comm.node.mesh import events
from agent_comm.node.mesh.events import Handler
from agent_comm.node.settings import DAY, MIB
from agent_comm.node.spool.database import Snapshot, Spool, Transaction

QUERY = "state.query"
ANSWER = "state.answer"
ANSWER_BELL = "state-answer"

# An answer that comes after its asker gave up still serves as the last answer.
_LATE_SECONDS = 120.0
_MAX_KEPT = 256
_DEPTH = 8


def post(spool: Spool, target: Destination, asker: str, query: Query, seconds: float) -> str:
    fields = {"from": asker, "n": query.n, "path": query.path, "repo_root": query.root}
    data = {"agent": target.agent, "tool": query.tool} | {name: value for name, value in fields.items() if value}
    with spool.write() as tx:
        id = events.post(tx, target.node, QUERY, data, seconds=seconds)
        tx.execute("DELETE FROM state_asks WHERE result IS NULL AND asked_at < ?", tx.now - seconds - _LATE_SECONDS)
        tx.execute(
            "INSERT INTO state_asks (id, node, agent, asker, question, n, asked_at) VALUES (?, ?, ?, ?, ?, ?, ?)",
            *(id, target.node, target.agent, asker, _question(query), query.n, tx.now),
        )
        return id


def _question(query: Query) -> str:
    return dumps([query.tool, query.path, query.root])


def outcome(spool: Spool, id: str) -> Json | None:
    """None while there is no answer. Raises the owner's refusal."""
    with spool.read() as db:
        row = db.row("SELECT result, error, message FROM state_asks WHERE id = ?", id)
    if row is not None and row["error"]:
        raise AgentCommError(row["message"], code=row["error"])
    return dict(json.loads(row["result"])) if row is not None and row["result"] else None


def take_answer(tx: Transaction, origin: str, _: str, raw: Json) -> None:
    """Only the node that was asked can answer, and only once."""
    data = Fields(raw)
    id = data.text("query")
    ask = tx.row("SELECT * FROM state_asks WHERE id = ? AND node = ? AND result IS NULL AND error IS NULL", id, origin)
    if ask is None:
        return
    if code := data.text("error", "", maximum=64):
        _refuse(tx, id, code, data.text("message", "", maximum=4096))
        if code == NOT_SHARED:
            tx.execute(
                "UPDATE state_asks SET good = 0 WHERE node = ? AND agent = ? AND asker = ?",
                *(origin, ask["agent"], ask["asker"]),
            )
    else:
        result = data.object("result")
        text = _checked(result, Query.of(json.loads(ask["question"])[0]))
        tx.execute("UPDATE state_asks SET result = ?, good = ? WHERE id = ?", text, "error" not in result.raw, id)
        tx.ring(ANSWER_BELL)
    _forget(tx)


def _checked(result: Fields, query: Query) -> str:
    result.text("observed_at")
    text = validation.json_object(result.raw, "The result", _DEPTH)[1]
    entries = result.raw.get(query.source.entries) if query.source.entries else []
    if len(text) > MIB or not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise Refused("The result is too large, or lacks its list.")
    return text


def _forget(tx: Transaction) -> None:
    """Keeps the newest good answer to each question, and whatever an asker may still be waiting for."""
    tx.execute(
        """DELETE FROM state_asks WHERE asked_at < ?1 AND (asked_at < ?2 OR rowid NOT IN (
            SELECT max(rowid) AS newest FROM state_asks WHERE good GROUP BY node, agent, asker, question, n
            ORDER BY newest DESC LIMIT ?3))""",
        *(tx.now - _LATE_SECONDS, tx.now - tx.settings.keep_days * DAY, _MAX_KEPT),
    )


def take_receipt(tx: Transaction, receipt: events.Outcome) -> None:
    if receipt.status != events.DONE:
        code = "unsupported" if receipt.status == events.UNSUPPORTED else "refused"
        _refuse(tx, receipt.id, code, receipt.error or "The other node refused the query.")


def _refuse(tx: Transaction, id: str, code: str, message: str) -> None:
    tx.execute("UPDATE state_asks SET error = ?, message = ? WHERE id = ?", code, message, id)
    tx.ring(ANSWER_BELL)


def is_online(spool: Spool, node: str) -> bool:
    with spool.read() as db:
        directory = Directory(db)
        return node in directory.peers and directory.is_online(directory.peers[node])


def last_answer(db: Snapshot, target: Destination, asker: str, query: Query, why: str) -> Json:
    """What this same asker last got, by choice with as many entries as it wants now; else the error envelope."""
    row = db.row(
        """SELECT result, asked_at, n FROM state_asks WHERE good AND node = ? AND agent = ? AND asker = ?
        AND question = ? AND asked_at >= ? ORDER BY n >= ? DESC, rowid DESC LIMIT 1""",
        *(target.node, target.agent, asker, _question(query), db.now - db.settings.keep_days * DAY, query.n),
    )
    if row is None:
        return query.envelope(Unreadable("unreachable", f"There is no answer, nor an earlier one. {why}"), db.now)
    result: Json = json.loads(row["result"])
    if row["n"] > query.n:
        result = query.keep(result, query.n) | {"requested": query.n}
    return result | {"stale": True, "age_seconds": max(round(db.now - row["asked_at"]), 0), "stale_reason": why}


QUERY_BELL = "state-query"

WORTH_SECONDS = 30.0
# At four bytes each, this still fits the 1 MiB of a batch.
MAX_CHARACTERS = 250_000
_MAX_WAITING = 32


@dataclass(frozen=True, slots=True)
class Pending:
    id: str
    agent: str
    asker: shares.Asker
    query: Query

    @classmethod
    def parse(cls, origin: str, id: str, data: Fields) -> "Pending":
        path, root = (data.text(name, "", maximum=PATH_CHARACTERS) for name in ("path", "repo_root"))
        asker = data.text("from", "")
        query = Query.of(data.text("tool"), data.integer("n", 0), path, root)
        return cls(
            id, names.canonical(data.text("agent")), shares.Asker(origin, asker and names.canonical(asker)), query
        )

    def folder(self, db: Snapshot) -> Folder:
        return shares.folder_of(db, self.agent, self.asker)


def take_query(tx: Transaction, origin: str, id: str, raw: Json) -> None:
    data = Fields(raw)
    pending = Pending.parse(origin, id, data)
    try:
        pending.folder(tx)
    except AgentCommError as refusal:
        _post(tx, pending, refusal)
        return
    tx.execute("DELETE FROM state_queries WHERE abs(? - arrived_at) > ?", tx.now, WORTH_SECONDS)
    if tx.value("SELECT count(*) FROM state_queries WHERE origin = ?", origin) >= _MAX_WAITING:
        _post(tx, pending, AgentCommError(f"{_MAX_WAITING} queries are waiting already. Ask again later.", code="busy"))
        return
    known = {name: data.raw.get(name) for name in ("agent", "from", "tool", "n", "path", "repo_root")}
    tx.execute("INSERT OR IGNORE INTO state_queries VALUES (?, ?, ?, ?)", origin, id, tx.now, dumps(known))
    tx.ring(QUERY_BELL)


def waiting(spool: Spool) -> list[Pending]:
    with spool.read() as db:
        rows = db.rows(
            "SELECT * FROM state_queries WHERE abs(? - arrived_at) <= ? ORDER BY rowid", db.now, WORTH_SECONDS
        )
    return [Pending.parse(row["origin"], row["id"], Fields(loads(row["data"]))) for row in rows]


def answer(spool: Spool, pending: Pending, result: Json | AgentCommError) -> None:
    if isinstance(result, dict):
        result = pending.query.fit(result, MAX_CHARACTERS)
    with spool.write() as tx:
        tx.execute("DELETE FROM state_queries WHERE origin = ? AND id = ?", pending.asker.node, pending.id)
        try:
            # The share may have ended while the files were read.
            pending.folder(tx)
        except AgentCommError as refusal:
            result = refusal
        _post(tx, pending, result)


def _post(tx: Transaction, pending: Pending, result: Json | AgentCommError) -> None:
    said = {"result": result} if isinstance(result, dict) else {"error": result.code, "message": result.message}
    events.post(tx, pending.asker.node, ANSWER, {"query": pending.id, **said}, seconds=WORTH_SECONDS)


HANDLERS = {QUERY: Handler(take_query, take_receipt), ANSWER: Handler(take_answer)}
