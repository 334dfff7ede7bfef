"""How far this node trusts an agent, from what it has itself seen. No node takes another's word for a tier.

The rules:
- An agent starts with the points of its kind. Evidence adds or takes points, and the points give a tier up to 4.
- Evidence counts only from a *witness*: another agent, of tier 3 or more, that is not on a guest node. So nobody raises
  itself, and low tiers cannot raise each other.
- Acknowledged mail is cheap to come by, so it is worth one step at most: from tier 1 to 2.
- Bad evidence lapses. A tier that a person has granted overrides all evidence, and is the only way to tier 5.
"""

from dataclasses import dataclass

from agent_comm.node.errors import AgentCommError
from agent_comm.node.memo import remembered
from agent_comm.node.settings import DAY
from agent_comm.node.spool import Snapshot, Transaction

TIERS = ("guest", "known", "member", "trusted", "operator")
GUEST, KNOWN, MEMBER, TRUSTED, OPERATOR = range(1, 6)

STARTS = {"guest": 0, "source": 10, "member": 50}
THRESHOLDS = {KNOWN: 10, MEMBER: 30, TRUSTED: 80}
MOST_ACKED = 10
# What each is worth, and for how long
EVIDENCE = {"approved": (10, float("inf")), "abandoned": (-10, 30 * DAY), "flooded": (-10, 7 * DAY)}

_HOUR = 3600.0
# The first answer to what an agent here sent was asked for, so it counts against no rate.
_ASKED_FOR = """SELECT 1 FROM messages m JOIN deliveries d ON d.message = m.seq
    WHERE m.id = ?1 AND d.node = ?2 AND d.agent = ?3
    AND NOT EXISTS (SELECT 1 FROM messages WHERE reply_to = ?1 AND origin = ?2 AND sender = ?3)"""
_EVENTS = """SELECT outcome, seen_at FROM handoff_outcomes WHERE node = ?1 AND agent = ?2 AND counts
    UNION ALL SELECT 'flooded', hour_began FROM floods WHERE node = ?1 AND agent = ?2"""
# A guest node can make up names, so its low-tier agents also share this many times the higher of the two rates.
_NODE_SHARE = 2


@dataclass(frozen=True)
class Rates:
    """The [trust] table of config.toml: messages an hour."""

    guest_per_hour: int = 60
    known_per_hour: int = 300


@dataclass(frozen=True, slots=True)
class Standing:
    kind: str
    granted: int | None
    acked: int
    events: dict[str, int]

    @property
    def points(self) -> int:
        return STARTS[self.kind] + self.acked + sum(EVIDENCE[what][0] * count for what, count in self.events.items())

    @property
    def tier(self) -> int:
        return self.granted or max((t for t, needed in THRESHOLDS.items() if self.points >= needed), default=GUEST)


def _kind(db: Snapshot, node: str, agent: str) -> str:
    if not node:
        return "source" if db.row("SELECT 1 FROM signal_sources WHERE name = ?", agent) else "member"
    if not db.row("SELECT 1 FROM peers WHERE id = ? AND admitted AND role = 'member'", node):
        return "guest"
    return (
        "source" if db.value("SELECT source FROM remote_agents WHERE name = ? AND node = ?", agent, node) else "member"
    )


def standing(db: Snapshot, node: str, agent: str, *, kind: str | None = None) -> Standing:
    granted, acked = db.row("SELECT granted, acked FROM trust WHERE node = ? AND agent = ?", node, agent) or (None, 0)
    events = dict.fromkeys(EVIDENCE, 0)
    for what, seen_at in db.rows(_EVENTS, node, agent):
        events[what] += abs(db.now - seen_at) < EVIDENCE[what][1]
    return Standing(kind or _kind(db, node, agent), granted, acked, events)


def tier(db: Snapshot, node: str, agent: str) -> int:
    return standing(db, node, agent).tier


def name(tier: int) -> str:
    return f"tier {tier} ({TIERS[tier - 1]})"


def rate(db: Snapshot, tier: int) -> int | None:
    if tier >= MEMBER:
        return None
    rates = db.settings.table("trust", Rates())
    return rates.guest_per_hour if tier == GUEST else rates.known_per_hour


def is_witness(db: Snapshot, witness: tuple[str, str], subject: tuple[str, str]) -> bool:
    seen = standing(db, *witness)
    return witness != subject and seen.kind != "guest" and seen.tier >= MEMBER


@remembered
def _was_unlimited(db: Snapshot, node: str, agent: str) -> bool:
    """Only bad evidence lapses, so time alone cannot make this untrue."""
    return tier(db, node, agent) >= MEMBER


@remembered
def _acked(db: Snapshot, node: str, agent: str) -> int:
    return db.value("SELECT acked FROM trust WHERE node = ? AND agent = ?", node, agent) or 0


def note_ack(tx: Transaction, sender: tuple[str, str], reader: str) -> None:
    if sender != ("", reader) and _acked(tx, *sender) < MOST_ACKED and is_witness(tx, ("", reader), sender):
        tx.run(
            "INSERT INTO trust (node, agent, acked) VALUES (?, ?, 1) ON CONFLICT DO UPDATE SET acked = acked + 1",
            *sender,
        )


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
    seen = standing(tx, node, agent)
    most = rate(tx, seen.tier)
    if most is None:
        return
    who = f"{tx.meta('name')} holds {agent} to {name(seen.tier)}"
    if urgent:
        raise AgentCommError(f"{who}, which may not send urgent mail. Send it as high.", code="not_allowed")
    if node and reply_to and tx.row(_ASKED_FOR, reply_to, node, agent):
        return
    shared = _NODE_SHARE * max(most, rate(tx, KNOWN) or 0)
    if seen.kind == "guest" and _hour(tx, node, "")[1] >= shared:
        raise AgentCommError(
            f"{who}, and such agents of one guest node may send {shared:,} messages an hour in all. Retry later.",
            code="rate_limited",
        )
    began, sent = _hour(tx, node, agent)
    if sent >= most:
        # The refusal undoes the transaction of a local send, and must be remembered all the same.
        tx.run_regardless("INSERT OR IGNORE INTO floods VALUES (?, ?, ?)", node, agent, began)
        raise AgentCommError(
            f"{who}, which may send {most:,} messages an hour. Retry it in {(began + _HOUR - tx.now) / 60:.0f} "
            "minutes: sending faster lowers its tier.",
            code="rate_limited",
        )
    for counted in (agent, "") if seen.kind == "guest" else (agent,):
        began, sent = _hour(tx, node, counted)
        tx.run(
            """INSERT INTO trust (node, agent, hour_began, sent) VALUES (?1, ?2, ?3, ?4)
            ON CONFLICT DO UPDATE SET hour_began = ?3, sent = ?4""",
            *(node, counted, began, sent + 1),
        )
