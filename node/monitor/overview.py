"""A summary of the whole node, for the dashboard. Nothing here writes."""

import itertools
from collections import Counter, defaultdict

from agent_comm.crypto.encoding import Json
from agent_comm.node import validation
from agent_comm.node.agents import peer_list, registry
from agent_comm.node.agents.directory import LOCAL, Directory, is_url
from agent_comm.node.agents.status import AgentStatus, of
from agent_comm.node.mail import pooling, queries
from agent_comm.node.mail.delivery import IN_TRANSIT, UNDELIVERED, Delivery
from agent_comm.node.monitor import listings, previews, store
from agent_comm.node.monitor.listings import MAX_LISTED
from agent_comm.node.monitor.queue_stats import Queues, QueueStats
from agent_comm.node.spool.database import Spool
from agent_comm.node.team import handoffs, posts
from agent_comm.node.team.events import has_local
from agent_comm.node.team.space_state import Space
from agent_comm.node.team.store import Log, recent_spaces

# How far a queue can be paged
MAX_QUEUED = 10_000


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
            for (node, agent, state), count in stats.queues.items():
                totals[_kind(node, agent, state)] += count
            waiting = [agent for node, agent, state in stats.queues if _kind(node, agent, state) == "waiting"]
            urgent = {agent: listings.urgent_mail(db, agent) for agent in waiting}
            return {
                "node": {"name": directory.node_name(LOCAL), "id": directory.id, "hub": bool(db.meta("hub"))},
                **peer_list.list_peers(spool),
                "agents": [_agent(directory, agent) for agent in registry.all_agents(directory)],
                "totals": {kind: totals[kind] for kind in ("waiting", "leased", "transit", "unread", "failed")},
                "held": db.value(store.HELD_COUNT),
                "queues": _queues(directory, stats.queues, urgent),
                "traffic": stats.traffic(db),
                **listings.latest(directory, itertools.chain(*urgent.values())),
                "failed": [_with_delivery(directory, d) for d in stats.undelivered(db, MAX_LISTED)],
                "spaces": [_space(directory, log) for log in joined],
                "handoffs": handoffs.listing(spool, latest=MAX_LISTED)["handoffs"],
            }

    def queue(self, name: str | None, first: object = 0) -> Json:
        """A page of the mail that one of a look's `queues` counts, from the place `first`.

        The name is a local agent's, or `@` and a node's, or None for all that waits here. Leased mail comes first,
        and then waiting mail in the order of a poll.
        """
        start = min(validation.integer(first, "The place in the queue"), MAX_QUEUED - MAX_LISTED)
        end, stats = start + MAX_LISTED, self._stats
        with self._spool.read() as db:
            stats.update(db)
            directory = Directory(db)
            keys = {key for key in stats.queues if _is_in_queue(directory, *key, name)}
            waiting = {key for key in keys if _kind(*key) == "waiting"}
            rows = [row for _, agent, _ in sorted(waiting) for row in db.rows(store.WAITING, agent, end + 1)]
            rows.sort(key=lambda row: -row["priority"])
            ids = itertools.chain(stats.deliveries(db, keys - waiting), (row["id"] for row in rows))
            found = [queries.delivery(db, id) for id in itertools.islice(ids, start, end + 1)]
            return {
                "mail": [_with_delivery(directory, d) for d in found[:MAX_LISTED]],
                "count": sum(stats.queues[key] for key in keys),
                "first": start,
                "previous": max(start - MAX_LISTED, 0) if start else None,
                "next": end if found[MAX_LISTED:] and end < MAX_QUEUED else None,
            }


def _with_delivery(directory: Directory, d: Delivery) -> Json:
    return previews.heading(directory, d.message) | {"delivery": previews.delivery(directory, "", d)}


def _queue_name(directory: Directory, node: str, agent: str) -> str:
    return node if is_url(node) else directory.node_name(node) if node else directory.display_name(LOCAL, agent)


def _is_in_queue(directory: Directory, node: str, agent: str, state: str, name: str | None) -> bool:
    if name is None:
        return _kind(node, agent, state) == "waiting"
    return state not in UNDELIVERED and name == "@" * bool(node) + _queue_name(directory, node, agent)


def _kind(node: str, agent: str, state: str) -> str:
    """The page's word for the open deliveries that have this destination and status."""
    if state in UNDELIVERED:
        return "failed"
    if state in IN_TRANSIT:
        return "transit"
    if node or state == "leased":
        return "unread" if node else "leased"
    return "later" if state == "held" else "tasks" if pooling.is_pool(agent) else "waiting"


def _queues(directory: Directory, queues: Queues, urgent: dict[str, list[int]]) -> list[Json]:
    """Each local inbox and each destination that has mail open: those with urgent mail, then the deepest."""
    depths: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for (node, agent, state), count in queues.items():
        if state not in UNDELIVERED:
            depths[node, "" if node else agent][_kind(node, agent, state)] += count
    found = []
    for node, agent in sorted(depths, key=lambda key: (not urgent.get(key[1]), -depths[key].total(), key)):
        mark = {"urgent": True} if urgent.get(agent) else {}
        found.append({"name": _queue_name(directory, node, agent), "inbox": not node, **depths[node, agent], **mark})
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
