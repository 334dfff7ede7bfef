"""The owner's side of a query from another node. It waits in the spool, since files are read outside transactions."""

from dataclasses import dataclass

from agent_comm.crypto.encoding import Fields, Json, dumps, loads
from agent_comm.node import names
from agent_comm.node.errors import AgentCommError
from agent_comm.node.mesh import events
from agent_comm.node.spool import Snapshot, Spool, Transaction
from agent_comm.node.state import shares
from agent_comm.node.state.asks import ANSWER
from agent_comm.node.state.folder import Folder
from agent_comm.node.state.queries import PATH_CHARACTERS, Query

BELL = "state-query"

WORTH_SECONDS = 30.0
# At four bytes each, this still fits the 1 MiB of a batch.
MOST_CHARACTERS = 250_000
_MOST_WAITING = 32


@dataclass(frozen=True, slots=True)
class Pending:
    id: str
    agent: str
    asker: shares.Asker
    query: Query

    @classmethod
    def parse(cls, origin: str, id: str, data: Fields) -> "Pending":
        path, root = (data.text(name, "", most=PATH_CHARACTERS) for name in ("path", "repo_root"))
        asker = data.text("from", "")
        query = Query.of(data.text("tool"), data.integer("n", 0), path, root)
        return cls(id, names.key(data.text("agent")), shares.Asker(origin, asker and names.key(asker)), query)

    def folder(self, db: Snapshot) -> Folder:
        return shares.folder_of(db, self.agent, self.asker)


def take_query(tx: Transaction, origin: str, id: str, data: Fields) -> None:
    pending = Pending.parse(origin, id, data)
    try:
        pending.folder(tx)
    except AgentCommError as refusal:
        _post(tx, pending, refusal)
        return
    tx.run("DELETE FROM state_queries WHERE abs(? - arrived_at) > ?", tx.now, WORTH_SECONDS)
    if tx.value("SELECT count(*) FROM state_queries WHERE origin = ?", origin) >= _MOST_WAITING:
        _post(
            tx, pending, AgentCommError(f"{_MOST_WAITING} queries are waiting already. Ask again later.", code="busy")
        )
        return
    known = {name: data.raw.get(name) for name in ("agent", "from", "tool", "n", "path", "repo_root")}
    tx.run("INSERT OR IGNORE INTO state_queries VALUES (?, ?, ?, ?)", origin, id, tx.now, dumps(known))
    tx.ring(BELL)


def waiting(spool: Spool) -> list[Pending]:
    with spool.read() as db:
        rows = db.rows(
            "SELECT * FROM state_queries WHERE abs(? - arrived_at) <= ? ORDER BY rowid", db.now, WORTH_SECONDS
        )
    return [Pending.parse(row["origin"], row["id"], Fields(loads(row["data"]))) for row in rows]


def answer(spool: Spool, pending: Pending, result: Json | AgentCommError) -> None:
    if isinstance(result, dict):
        result = pending.query.fit(result, MOST_CHARACTERS)
    with spool.write() as tx:
        tx.run("DELETE FROM state_queries WHERE origin = ? AND id = ?", pending.asker.node, pending.id)
        try:
            # The share may have ended while the files were read.
            pending.folder(tx)
        except AgentCommError as refusal:
            result = refusal
        _post(tx, pending, result)


def _post(tx: Transaction, pending: Pending, result: Json | AgentCommError) -> None:
    said = {"result": result} if isinstance(result, dict) else {"error": result.code, "message": result.message}
    events.post(tx, pending.asker.node, ANSWER, {"query": pending.id, **said}, seconds=WORTH_SECONDS)
