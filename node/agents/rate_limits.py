"""How many messages an hour an agent of a low trust tier may send."""

from agent_comm.node.agents import store, trust
from agent_comm.node.agents.trust import GUEST, KNOWN, MEMBER
from agent_comm.node.errors import AgentCommError
from agent_comm.node.settings import TrustSettings
from agent_comm.node.spool.cache import cached
from agent_comm.node.spool.database import Snapshot, Transaction

_HOUR = 3600.0
# A guest node can make up names, so its low-tier agents also share this many times the higher of the two rates.
_NODE_SHARE = 2
# Stands for the agent in the row that counts their mail.
_WHOLE_NODE = ""


def hourly_limit(db: Snapshot, tier: int) -> int | None:
    if tier >= MEMBER:
        return None
    rates = db.settings.table("trust", TrustSettings())
    return rates.guest_per_hour if tier == GUEST else rates.known_per_hour


@cached
def _was_unlimited(db: Snapshot, node: str, agent: str) -> bool:
    """Whether the agent's tier has no limit. This may be cached, since only bad evidence lapses with time."""
    return trust.tier(db, node, agent) >= MEMBER


def _hour(db: Snapshot, node: str, agent: str) -> tuple[float, int]:
    """When the agent's current hour began, and how much it has sent in it."""
    row = db.row(store.RATE, node, agent)
    return (row[0], row[1]) if row and abs(db.now - row[0]) < _HOUR else (db.now, 0)


def sent_this_hour(db: Snapshot, node: str, agent: str) -> int:
    return _hour(db, node, agent)[1]


def check(
    tx: Transaction, node: str, agent: str, *, urgent: bool, reply_to: str | None = None, counts: bool = True
) -> None:
    """Raises if the sender's tier does not allow a new message. Otherwise it `counts` against the sender's rate."""
    if _was_unlimited(tx, node, agent):
        return
    score = trust.score(tx, node, agent)
    limit = hourly_limit(tx, score.tier)
    if limit is None:
        return
    who = f"{tx.meta('name')} holds {agent} to {trust.name(score.tier)}"
    if urgent:
        raise AgentCommError(f"{who}, which may not send urgent mail. Send it as high.", code="not_allowed")
    # The first reply to a local agent's message was asked for, so it counts against no rate.
    if node and reply_to and tx.row(store.AWAITS_REPLY_FROM, reply_to, node, agent):
        return
    shared = _NODE_SHARE * max(limit, hourly_limit(tx, KNOWN) or 0)
    if score.kind == "guest" and _hour(tx, node, _WHOLE_NODE)[1] >= shared:
        cause = f"{who}, and such agents of one guest node may send {shared:,} messages an hour in all."
        raise AgentCommError(f"{cause} Retry later.", code="rate_limited")
    began, sent = _hour(tx, node, agent)
    if sent >= limit:
        # The refusal undoes the transaction of a local send, and must be remembered all the same.
        tx.execute_after_rollback(store.ADD_FLOOD, node, agent, began)
        remedy = f"Retry it in {(began + _HOUR - tx.now) / 60:.0f} minutes: sending faster lowers its tier."
        raise AgentCommError(f"{who}, which may send {limit:,} messages an hour. {remedy}", code="rate_limited")
    if not counts:
        return
    for counted in (agent, _WHOLE_NODE) if score.kind == "guest" else (agent,):
        began, sent = _hour(tx, node, counted)
        tx.execute(store.SET_RATE, node, counted, began, sent + 1)
