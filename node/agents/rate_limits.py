"""How many messages an hour an agent of a low trust tier may send."""

from agent_comm.node.agents import trust
from agent_comm.node.agents.trust import GUEST, KNOWN, MEMBER
from agent_comm.node.errors import AgentCommError
from agent_comm.node.settings import TrustSettings
from agent_comm.node.spool.cache import cached
from agent_comm.node.spool.database import Snapshot, Transaction

_HOUR = 3600.0
# The first answer to what an agent here sent was asked for, so it counts against no rate.
_ASKED_FOR = """SELECT 1 FROM messages m JOIN deliveries d ON d.message = m.seq
    WHERE m.id = ?1 AND d.node = ?2 AND d.agent = ?3
    AND NOT EXISTS (SELECT 1 FROM messages WHERE reply_to = ?1 AND origin = ?2 AND sender = ?3)"""
# A guest node can make up names, so its low-tier agents also share this many times the higher of the two rates.
_NODE_SHARE = 2


def hourly_limit(db: Snapshot, tier: int) -> int | None:
    if tier >= MEMBER:
        return None
    rates = db.settings.table("trust", TrustSettings())
    return rates.guest_per_hour if tier == GUEST else rates.known_per_hour


@cached
def _was_unlimited(db: Snapshot, node: str, agent: str) -> bool:
    """Only bad evidence lapses, so time alone cannot make this untrue."""
    return trust.tier(db, node, agent) >= MEMBER


def _hour(db: Snapshot, node: str, agent: str) -> tuple[float, int]:
    """When its current hour began, and how much it has sent in it."""
    row = db.row("SELECT hour_began, sent FROM trust WHERE node = ? AND agent = ?", node, agent)
    return (row[0], row[1]) if row and abs(db.now - row[0]) < _HOUR else (db.now, 0)


def sent_this_hour(db: Snapshot, node: str, agent: str) -> int:
    return _hour(db, node, agent)[1]


def check(tx: Transaction, node: str, agent: str, *, urgent: bool, reply_to: str | None = None) -> None:
    """Holds new mail to its sender's tier, and counts it."""
    if _was_unlimited(tx, node, agent):
        return
    seen = trust.score(tx, node, agent)
    most = hourly_limit(tx, seen.tier)
    if most is None:
        return
    who = f"{tx.meta('name')} holds {agent} to {trust.name(seen.tier)}"
    if urgent:
        raise AgentCommError(f"{who}, which may not send urgent mail. Send it as high.", code="not_allowed")
    if node and reply_to and tx.row(_ASKED_FOR, reply_to, node, agent):
        return
    shared = _NODE_SHARE * max(most, hourly_limit(tx, KNOWN) or 0)
    if seen.kind == "guest" and _hour(tx, node, "")[1] >= shared:
        raise AgentCommError(
            f"{who}, and such agents of one guest node may send {shared:,} messages an hour in all. Retry later.",
            code="rate_limited",
        )
    began, sent = _hour(tx, node, agent)
    if sent >= most:
        # The refusal undoes the transaction of a local send, and must be remembered all the same.
        tx.execute_after_rollback("INSERT OR IGNORE INTO floods VALUES (?, ?, ?)", node, agent, began)
        raise AgentCommError(
            f"{who}, which may send {most:,} messages an hour. Retry it in {(began + _HOUR - tx.now) / 60:.0f} "
            "minutes: sending faster lowers its tier.",
            code="rate_limited",
        )
    for counted in (agent, "") if seen.kind == "guest" else (agent,):
        began, sent = _hour(tx, node, counted)
        tx.execute(
            """INSERT INTO trust (node, agent, hour_began, sent) VALUES (?1, ?2, ?3, ?4)
            ON CONFLICT DO UPDATE SET hour_began = ?3, sent = ?4""",
            *(node, counted, began, sent + 1),
        )
