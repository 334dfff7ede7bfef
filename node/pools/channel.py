"""A member's query about another node's pools, which travels as node/mesh/peer_queries.py says."""

import msgspec
from msgspec import Struct

from agent_comm.crypto.encoding import Json, dumps, loads
from agent_comm.crypto.schema import Text, convert
from agent_comm.node.agents.store import IS_MEMBER_NODE
from agent_comm.node.errors import AgentCommError
from agent_comm.node.mail import pooling
from agent_comm.node.mail.store import expire_due
from agent_comm.node.mesh import peer_queries
from agent_comm.node.pools import report, store
from agent_comm.node.spool.database import Row, Snapshot, Spool, Transaction


class _Query(Struct):
    pool: Text = ""
    """Empty for all of them."""


def read(spool: Spool, pool: str) -> Json:
    """The report on one of this node's pools, or with an empty name on all."""
    expire_due(spool)
    with spool.read() as db:
        return dict(msgspec.to_builtins(report.read(db, pool)))


def answer(spool: Spool, query: peer_queries.Waiting) -> Json:
    return read(spool, loads(query.text)["pool"])


def post(spool: Spool, node: str, pool: str, seconds: float) -> str:
    with spool.write() as tx:
        return peer_queries.post(tx, CHANNEL, node, {"pool": pool}, seconds)


def _checked_query(data: Json) -> Json:
    pool = convert(data, _Query).pool
    return {"pool": pool and pooling.pool_name(pool)}


def _allow(db: Snapshot, origin: str, _: Json) -> None:
    if not db.row(IS_MEMBER_NODE, origin):
        raise AgentCommError("Only a member of the mesh may see a node's pools.", code="not_allowed")


def _keep(tx: Transaction, ask: Row, given: peer_queries.Answer) -> None:
    if not given.error:
        tx.execute(store.SET_RESULT, dumps(msgspec.to_builtins(convert(given.result, report.Report))), ask["id"])
    tx.execute(store.DROP_OLD_ASKS, tx.now, peer_queries.TTL_SECONDS)


# A query changes nothing and only its first answer counts, so neither needs a record against repeats.
CHANNEL = peer_queries.Channel("pool", _checked_query, _allow, _keep, repeatable=True)
