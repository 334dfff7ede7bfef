"""How far this node trusts an agent, from what it has itself seen. No node takes another's word for a tier.

The rules:
- An agent starts with the points of its kind. Evidence adds or takes points, and the points give a tier up to 4.
- Evidence counts only from a *witness*: another agent, of tier 3 or more, that is not on a guest node. So nobody raises
  itself, and low tiers cannot raise each other.
- Acknowledged mail is cheap to come by, so it is worth one step at most: from tier 1 to 2.
- Bad evidence lapses. A tier that a person has granted overrides all evidence, and is the only way to tier 5.
"""

from dataclasses import dataclass

from agent_comm.node.settings import DAY
from agent_comm.node.spool.cache import cached
from agent_comm.node.spool.database import Snapshot, Transaction

TIERS = ("guest", "known", "member", "trusted", "operator")
GUEST, KNOWN, MEMBER, TRUSTED, OPERATOR = range(1, 6)

STARTS = {"guest": 0, "source": 10, "member": 50}
THRESHOLDS = {KNOWN: 10, MEMBER: 30, TRUSTED: 80}
MAX_ACKED = 10
# What each is worth, and for how long
EVIDENCE = {"approved": (10, float("inf")), "abandoned": (-10, 30 * DAY), "flooded": (-10, 7 * DAY)}
_EVENTS = """SELECT outcome, seen_at FROM handoff_outcomes WHERE node = ?1 AND agent = ?2 AND counts
    UNION ALL SELECT 'flooded', hour_began FROM floods WHERE node = ?1 AND agent = ?2"""


@dataclass(frozen=True, slots=True)
class Score:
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


def score(db: Snapshot, node: str, agent: str, *, kind: str | None = None) -> Score:
    granted, acked = db.row("SELECT granted, acked FROM trust WHERE node = ? AND agent = ?", node, agent) or (None, 0)
    events = dict.fromkeys(EVIDENCE, 0)
    for what, seen_at in db.rows(_EVENTS, node, agent):
        events[what] += abs(db.now - seen_at) < EVIDENCE[what][1]
    return Score(kind or _kind(db, node, agent), granted, acked, events)


def tier(db: Snapshot, node: str, agent: str) -> int:
    return score(db, node, agent).tier


def name(tier: int) -> str:
    return f"tier {tier} ({TIERS[tier - 1]})"


def is_witness(db: Snapshot, witness: tuple[str, str], subject: tuple[str, str]) -> bool:
    seen = score(db, *witness)
    return witness != subject and seen.kind != "guest" and seen.tier >= MEMBER


@cached
def _acked(db: Snapshot, node: str, agent: str) -> int:
    return db.value("SELECT acked FROM trust WHERE node = ? AND agent = ?", node, agent) or 0


def note_ack(tx: Transaction, sender: tuple[str, str], reader: str) -> None:
    if sender != ("", reader) and _acked(tx, *sender) < MAX_ACKED and is_witness(tx, ("", reader), sender):
        tx.execute(
            "INSERT INTO trust (node, agent, acked) VALUES (?, ?, 1) ON CONFLICT DO UPDATE SET acked = acked + 1",
            *sender,
        )
