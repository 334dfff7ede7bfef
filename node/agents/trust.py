"""How far this node trusts an agent, from what it has itself seen, and from what people have granted.

The rules:
- An agent starts with the points of its kind. Evidence adds or takes points, and the points give a tier up to 4.
- Evidence counts only from another agent, of tier 3 or more, that is not on a guest node. So nobody raises
  itself, and low tiers cannot raise each other.
- Acknowledged mail is cheap to come by, so it is worth one step at most: from tier 1 to 2.
- Bad evidence lapses. A tier that a person has granted overrides all evidence, and is the only way to tier 5.
- A grant on this node overrides one for the whole mesh. Of those, which only members make, the latest counts.
"""

import os
from dataclasses import dataclass

from agent_comm.node.agents import store
from agent_comm.node.agents.directory import LOCAL, AgentRef
from agent_comm.node.settings import DAY
from agent_comm.node.spool import doorbell
from agent_comm.node.spool.cache import cached
from agent_comm.node.spool.database import Snapshot, Transaction

TIERS = ("guest", "known", "member", "trusted", "operator")
GUEST, KNOWN, MEMBER, TRUSTED, OPERATOR = range(1, 6)

# The `meta` key whose value changes whenever this node's grants for the whole mesh do
GRANTS_VERSION = "grants"

STARTS = {"guest": 0, "source": 10, "member": 50}
THRESHOLDS = {KNOWN: 10, MEMBER: 30, TRUSTED: 80}
MAX_ACKED = 10
# The points for each kind of evidence, and the seconds for which it counts
EVIDENCE = {"approved": (10, float("inf")), "abandoned": (-10, 30 * DAY), "flooded": (-10, 7 * DAY)}


@dataclass(frozen=True, slots=True)
class Score:
    """What an agent's tier follows from. `kind` is a key of STARTS, and `events` counts each kind of EVIDENCE."""

    kind: str
    granted: int | None
    acked: int
    events: dict[str, int]
    granter: str | None = None
    """For a grant to the whole mesh, the id of the node on which it was made."""

    @property
    def points(self) -> int:
        return STARTS[self.kind] + self.acked + sum(EVIDENCE[what][0] * count for what, count in self.events.items())

    @property
    def tier(self) -> int:
        return self.granted or max((t for t, needed in THRESHOLDS.items() if self.points >= needed), default=GUEST)


def _kind(db: Snapshot, node: str, agent: str) -> str:
    if not node:
        return "source" if db.row(store.IS_SOURCE, agent) else "member"
    if not db.row(store.IS_MEMBER_NODE, node):
        return "guest"
    return "source" if (row := store.agent(db, node, agent)) and row["source"] else "member"


def score(db: Snapshot, node: str, agent: str, *, kind: str | None = None) -> Score:
    granted, acked = db.row(store.TRUST, node, agent) or (None, 0)
    granter = None
    if granted is None and (row := db.row(store.MESH_GRANT, node, agent)) and row["tier"]:
        granted, granter = row["tier"], row["granter"]
    events = dict.fromkeys(EVIDENCE, 0)
    for what, seen_at in db.rows(store.EVIDENCE, node, agent):
        events[what] += abs(db.now - seen_at) < EVIDENCE[what][1]
    return Score(kind or _kind(db, node, agent), granted, acked, events, granter)


def grants_changed(tx: Transaction) -> None:
    """Has the relay publish this node's grants for the whole mesh anew."""
    tx.set_meta(GRANTS_VERSION, os.urandom(8).hex())
    tx.ring(doorbell.RELAY)


def tier(db: Snapshot, node: str, agent: str) -> int:
    return score(db, node, agent).tier


def name(tier: int) -> str:
    return f"tier {tier} ({TIERS[tier - 1]})"


def counts_as_evidence(db: Snapshot, source: AgentRef, subject: AgentRef) -> bool:
    """Whether what `source` does, such as an ack or an approval, counts as evidence about `subject`."""
    its = score(db, *source)
    return source != subject and its.kind != "guest" and its.tier >= MEMBER


@cached
def _acked(db: Snapshot, node: str, agent: str) -> int:
    return row["acked"] if (row := db.row(store.TRUST, node, agent)) else 0


def note_ack(tx: Transaction, sender: AgentRef, reader: str) -> None:
    """Credits the sender of a message that a local agent has acknowledged."""
    source = AgentRef(LOCAL, reader)
    if source != sender and _acked(tx, *sender) < MAX_ACKED and counts_as_evidence(tx, source, sender):
        tx.execute(store.COUNT_ACK, *sender)
