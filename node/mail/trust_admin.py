"""Trust as people see it: a tier explained from its evidence, and a person's power to fix one."""

from agent_comm.crypto.encoding import Json
from agent_comm.node import validation
from agent_comm.node.agents import rate_limits, registry, trust
from agent_comm.node.agents.directory import Directory
from agent_comm.node.agents.trust import EVIDENCE, MAX_ACKED, MEMBER, STARTS, THRESHOLDS, TIERS, TRUSTED
from agent_comm.node.mail import routing
from agent_comm.node.spool.database import Snapshot, Spool

_STARTED = {"guest": "an agent on a guest node", "source": "a signal source", "member": "an agent on a member node"}
_SEEN = {
    "approved": "handoffs approved",
    "abandoned": "handoffs abandoned in the last 30 days",
    "flooded": "hours with a broken rate limit in the last 7 days",
}


def _find(db: Snapshot, address: str) -> tuple[str, str]:
    target = routing.resolve_one(Directory(db), routing.normalise(address))
    return target.node, target.agent


def _explained(directory: Directory, node: str, agent: str) -> Json:
    seen = trust.score(directory.db, node, agent)
    reasons = [
        f"{STARTS[seen.kind]:+} as {_STARTED[seen.kind]}",
        f"{seen.acked:+} for messages acknowledged, of at most {MAX_ACKED}",
        *(f"{EVIDENCE[what][0] * count:+} for {_SEEN[what]}: {count}" for what, count in seen.events.items() if count),
    ]
    if seen.granted:
        reasons.append(f"A person fixed it at {trust.name(seen.granted)}, whatever its points")
    elif seen.tier + 1 in THRESHOLDS:
        reasons.append(f"{seen.points} points; {trust.name(seen.tier + 1)} begins at {THRESHOLDS[seen.tier + 1]}")
    else:
        reasons.append(f"{seen.points} points; only a person grants {trust.name(trust.OPERATOR)}")
    return {
        "address": directory.full_address(node, agent),
        "tier": seen.tier,
        "tier_name": TIERS[seen.tier - 1],
        "granted": seen.granted is not None,
        "points": seen.points,
        "evidence": {"acked": seen.acked, **seen.events},
        "reasons": reasons,
        "may": {
            "messages_per_hour": rate_limits.hourly_limit(directory.db, seen.tier),
            "wake": seen.tier > trust.GUEST,
            "send_urgent": seen.tier >= MEMBER,
            "start_teamwork": seen.tier >= MEMBER,
            "interrupt": seen.tier >= TRUSTED,
        },
    }


def show(spool: Spool, address: str) -> Json:
    with spool.read() as db:
        return _explained(Directory(db), *_find(db, address))


def listing(spool: Spool) -> Json:
    with spool.read() as db:
        directory = Directory(db)
        found = [_explained(directory, agent.node, agent.name) for agent in registry.all_agents(directory)]
    return {"count": len(found), "agents": found}


def grant(spool: Spool, address: str, tier: str) -> Json:
    """Only the command line calls this: no tool, route or SDK method does."""
    numbers = tuple(str(number) for number in range(1, len(TIERS) + 1))
    word = validation.choice(tier, "The tier", (*TIERS, *numbers))
    with spool.write() as tx:
        party = _find(tx, address)
        tx.execute(
            "INSERT INTO trust (node, agent, granted) VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET granted = ?3",
            *(*party, int(word) if word in numbers else TIERS.index(word) + 1),
        )
        return {"success": True, **_explained(Directory(tx), *party)}


def reset(spool: Spool, address: str) -> Json:
    """Takes back a granted tier, and forgives the bad evidence."""
    with spool.write() as tx:
        party = _find(tx, address)
        tx.execute("UPDATE trust SET granted = NULL, sent = 0 WHERE node = ? AND agent = ?", *party)
        tx.execute("DELETE FROM floods WHERE node = ? AND agent = ?", *party)
        tx.execute(
            "UPDATE handoff_outcomes SET counts = 0 WHERE node = ? AND agent = ? AND outcome = 'abandoned'", *party
        )
        return {"success": True, **_explained(Directory(tx), *party)}
