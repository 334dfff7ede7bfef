"""An agent's trust tier, explained from its evidence. It takes addresses, so it stands above agents/trust.py."""

from agent_comm.crypto.encoding import Json
from agent_comm.node.agents import rate_limits, registry, trust
from agent_comm.node.agents.directory import LOCAL, AgentRef, Directory
from agent_comm.node.agents.trust import EVIDENCE, MAX_ACKED, MEMBER, STARTS, THRESHOLDS, TIERS, TRUSTED
from agent_comm.node.mail import routing
from agent_comm.node.spool.database import Snapshot, Spool

_STARTED = {
    "guest": "an agent on a guest node",
    "source": "a signal source or A2A caller",
    "member": "an agent on a member node",
}
_SEEN = {
    "approved": "handoffs approved",
    "abandoned": "handoffs abandoned in the last 30 days",
    "flooded": "hours with a broken rate limit in the last 7 days",
}


def find_agent(db: Snapshot, address: str) -> AgentRef:
    target = routing.resolve_one(Directory(db), routing.normalise(address))
    return AgentRef(target.node, target.agent)


def explain(directory: Directory, node: str, agent: str) -> Json:
    seen = trust.score(directory.db, node, agent)
    reasons = [
        f"{STARTS[seen.kind]:+} as {_STARTED[seen.kind]}",
        f"{seen.acked:+} for messages acknowledged, of at most {MAX_ACKED}",
        *(f"{EVIDENCE[what][0] * count:+} for {_SEEN[what]}: {count}" for what, count in seen.events.items() if count),
    ]
    if seen.granted:
        where = LOCAL if seen.granter == directory.id else seen.granter
        scope = "" if where is None else f" for the whole mesh, on {directory.node_name(where)}"
        reasons.append(f"A person fixed it at {trust.name(seen.granted)}{scope}, whatever its points")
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
        return explain(Directory(db), *find_agent(db, address))


def listing(spool: Spool) -> Json:
    with spool.read() as db:
        directory = Directory(db)
        found = [explain(directory, agent.node, agent.name) for agent in registry.all_agents(directory)]
    return {"count": len(found), "agents": found}
