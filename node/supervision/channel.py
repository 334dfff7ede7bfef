"""How a supervisor's queries travel: as node/mesh/peer_queries.py says, with results that only the asker can open."""

from agent_comm.crypto.encoding import Json, dumps
from agent_comm.crypto.errors import Refused
from agent_comm.crypto.schema import convert
from agent_comm.node.mesh import peer_queries
from agent_comm.node.spool.database import Row, Snapshot, Spool, Transaction
from agent_comm.node.supervision import grants, store, wire

# An asker takes its answer at once, so these only bound what is left lying.
_MAX_KEPT = 128
_KEEP_SECONDS = peer_queries.LATE_SECONDS


def _checked_query(data: Json) -> Json:
    if (request := convert(data, wire.Request)).key is None:
        raise Refused("The query names no key to seal its result to.")
    return dict(wire.to_json(request))


def _allow(db: Snapshot, origin: str, _: Json) -> None:
    grants.check_supervisor(db, origin)


def _keep(tx: Transaction, ask: Row, answer: peer_queries.Answer) -> None:
    if answer.error == grants.NOT_SUPERVISED:
        tx.execute(store.DELETE_SUPERVISED_BEFORE, ask["node"], ask["asked_at"])
    elif not answer.error:
        try:
            part = wire.to_json(convert(answer.result, wire.Part))
        except Refused:
            # The asker is told at once, by a result that does not fit either.
            part = {"total": 0}
        tx.execute(store.SET_RESULT, dumps(part), ask["id"])
    tx.execute(store.DROP_OLD_ASKS, tx.now, _KEEP_SECONDS)
    tx.execute(store.DROP_SURPLUS_ASKS, _MAX_KEPT)


def drop_old_answers(spool: Spool) -> None:
    """Drops the last answers once nobody asks any more. Until then each answer drops those before it."""
    with spool.read() as db:
        is_due = db.row(store.HAS_OLD_ASKS, db.now, 2 * _KEEP_SECONDS)
    if is_due:
        with spool.write() as tx:
            tx.execute(store.DROP_OLD_ASKS, tx.now, _KEEP_SECONDS)


# A query changes nothing and only its first answer counts, so neither needs a record against repeats.
CHANNEL = peer_queries.Channel("supervise", _checked_query, _allow, _keep, repeatable=True)
HANDLERS = peer_queries.handlers(CHANNEL) | grants.HANDLERS
