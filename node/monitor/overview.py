"""A summary of the whole node, for the dashboard. Nothing here writes."""

from collections import Counter, defaultdict

from agent_comm.crypto.encoding import Json
from agent_comm.node.agents import peer_list, registry
from agent_comm.node.agents.directory import LOCAL, Directory, is_url
from agent_comm.node.agents.status import AgentStatus, of
from agent_comm.node.mail import status
from agent_comm.node.mail.delivery import IN_TRANSIT, UNDELIVERED
from agent_comm.node.monitor import previews, store
from agent_comm.node.monitor.queue_stats import Queues, QueueStats
from agent_comm.node.spool.database import Spool
from agent_comm.node.team import handoffs, posts
from agent_comm.node.team.events import has_local
from agent_comm.node.team.space_state import Space
from agent_comm.node.team.store import Log, recent_spaces

MAX_LISTED = 50


class Overview:
    """Keeps counts between looks, so only one thread at a time may use it. A look can take seconds."""

    def __init__(self, spool: Spool) -> None:
        self._spool = spool
        self._stats = QueueStats()

    def look(self) -> Json:
        spool, stats = self._spool, self._stats
        with spool.read() as db:
            stats.update(db)
            directory = Directory(db)
            joined = [log for log in recent_spaces(db, MAX_LISTED) if has_local(log.state.members)]
            totals: Counter[str] = Counter()
            for (node, _, state), count in stats.queues.items():
                totals[_kind(node, state)] += count
            return {
                "node": {"name": directory.node_name(LOCAL), "id": directory.id, "hub": bool(db.meta("hub"))},
                **peer_list.list_peers(spool),
                "agents": [_agent(directory, agent) for agent in registry.all_agents(directory)],
                "totals": {kind: totals[kind] for kind in ("waiting", "leased", "transit", "unread", "failed")},
                "held": db.value(store.HELD_COUNT),
                "queues": _queues(directory, stats.queues),
                "traffic": stats.traffic(db),
                "conversations": previews.latest(directory, MAX_LISTED),
                "failed": [
                    previews.heading(directory, d.message) | {"delivery": status.delivery_report(directory, "", d)}
                    for d in stats.undelivered(db, MAX_LISTED)
                ],
                "spaces": [_space(directory, log) for log in joined],
                "handoffs": handoffs.listing(spool, latest=MAX_LISTED)["handoffs"],
            }


def _kind(node: str, state: str) -> str:
    """The page's word for the open deliveries that have this destination and status."""
    if state in UNDELIVERED:
        return "failed"
    if state in IN_TRANSIT:
        return "transit"
    return "unread" if node else "leased" if state == "leased" else "waiting"


def _queues(directory: Directory, queues: Queues) -> list[Json]:
    """Each local inbox and each destination that has mail open, deepest first."""
    depths: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for (node, agent, state), count in queues.items():
        if state not in UNDELIVERED:
            depths[node, "" if node else agent][_kind(node, state)] += count
    found = []
    for (node, agent), depth in sorted(depths.items(), key=lambda entry: (-entry[1].total(), entry[0])):
        name = node if is_url(node) else directory.node_name(node) if node else directory.display_name(LOCAL, agent)
        found.append({"name": name, "inbox": not node, **depth})
    return found[: 10 * MAX_LISTED]


def _agent(directory: Directory, agent: registry.Agent) -> Json:
    reported = AgentStatus() if agent.node else of(directory.db, agent.name)
    return {
        "name": agent.display_name,
        "node": agent.address.partition("@")[2],
        "status": agent.status,
        "last_seen": agent.last_seen,
        "capabilities": agent.capabilities[:8],
        "doing": ": ".join(filter(None, (reported.state, reported.current_task))),
        "guest": agent.guest,
        **agent.window_facts(),
    }


def _space(directory: Directory, log: Log[Space]) -> Json:
    title, home = posts.title(directory, log, None), directory.node_name(log.leader)
    return {"space": title, "home": home, "members": len(log.state.members), "ended": log.ended}
