"""From the keys and node ids in the spool to the names that people read and can send to."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from agent_comm.node import liveness, names
from agent_comm.node.spool.cache import cached
from agent_comm.node.spool.database import Snapshot

# Wherever the spool expects a node, it holds a node id, or one of three other things: LOCAL, BROKER, or the URL of a
# relay (see `is_url`).
LOCAL = ""
# A relay vouches that a peer is online for this long at a time, so that its word lapses if it hangs or sleeps.
ONLINE_SECONDS = 60.0

# Stands for a NATS cluster where a hub's id would. No id or name of a node has capitals.
BROKER = "NATS"

# Stands in `last_error` for a peer that the relay has had no reason to call.
NOT_CALLED = "Not known: in a mesh this large, only a hub or NATS tells who is online."

_ID_PREFIX = 8


class AgentRef(NamedTuple):
    """An agent as the spool names it: its node's id, or LOCAL, and its canonical name."""

    node: str
    agent: str


def is_url(node: str) -> bool:
    """A delivery to an agent that was registered with a relay's URL has that URL in place of a node id."""
    return "://" in node


@cached
def agent_key(db: Snapshot, node: str, name: str) -> str:
    """An agent's key is its first name, whichever of its names is given."""
    first: str | None = db.value("SELECT name FROM aliases WHERE alias = ? AND node = ?", name, node)
    return first or name


@cached
def address(db: Snapshot, node: str, agent: str) -> str:
    """Bare for a local agent, unless the bare name could mean someone else."""
    directory, node = Directory(db), "" if is_url(node) else node
    spelling = directory.spelling(node, agent)
    bare = not node and directory.nodes_with(names.fold(spelling)) in ([], [""])
    return spelling if bare else directory.full_address(node, agent)


@dataclass(frozen=True, slots=True)
class Peer:
    id: str
    name: str
    role: str
    admitted: bool
    hub: bool
    online_until: float
    last_heard: float | None
    via: str | None
    last_error: str | None
    url: str | None

    @property
    def member(self) -> bool:
        return self.admitted and self.role == "member"


class Directory:
    """Good for one snapshot. It reads only what it is asked for, so local mail never loads the peers."""

    def __init__(self, db: Snapshot) -> None:
        self.db = db

    @cached_property
    def name(self) -> str:
        return self.db.meta("name")

    @cached_property
    def id(self) -> str:
        return self.db.meta("node")

    @cached_property
    def relay_running(self) -> bool:
        return liveness.relay_is_running(self.db.home)

    def is_online(self, peer: Peer) -> bool:
        return 0 < peer.online_until - self.db.now <= 2 * ONLINE_SECONDS and self.relay_running

    def is_unreachable(self, peer: Peer) -> bool:
        """True once a call has failed. After pairing, a restart or a sleep, a peer may not have been called yet."""
        return not self.is_online(peer) and peer.last_error not in (None, NOT_CALLED)

    @cached_property
    def peers(self) -> dict[str, Peer]:
        """Every node that this one has known, since old mail still names them."""
        return {
            row["id"]: Peer(
                *(row["id"], row["name"], row["role"], bool(row["admitted"]), bool(row["hub"])),
                online_until=row["online_until"] or 0,
                last_heard=row["last_heard"],
                via=row["via"],
                last_error=row["last_error"],
                url=row["pinned_url"] or row["good_url"],
            )
            for row in self.db.rows("SELECT * FROM peers ORDER BY name, id")
        }

    def nodes_named(self, text: str) -> list[str]:
        """The nodes in the mesh that `name` or `name~idprefix` could mean. This node is the empty string."""
        name, _, prefix = text.partition("~")
        own = [""] if name == self.name and self.id.startswith(prefix) else []
        return own + [p.id for p in self.peers.values() if p.admitted and p.name == name and p.id.startswith(prefix)]

    def node_name(self, node: str) -> str:
        if node and node not in self.peers:
            return node if node == BROKER else f"unknown~{node[:_ID_PREFIX]}"
        name, id = (self.peers[node].name, node) if node else (self.name, self.id)
        others = [other or self.id for other in self.nodes_named(name) if other != node]
        if not others:
            return name
        length = _ID_PREFIX
        while any(other.startswith(id[:length]) for other in others):
            length += _ID_PREFIX
        return f"{name}~{id[:length]}"

    def key(self, node: str, name: str) -> str:
        return agent_key(self.db, node, name)

    def profile(self, node: str, agent: str) -> str | None:
        """None for an agent that is not registered."""
        return self._column("profile", node, agent)

    def first_name(self, agent: str) -> str:
        """For places that know a local agent by name and do not hear of a new one: its folder, and other relays."""
        spelling = self.spelling("", agent)
        return spelling if names.fold(spelling) == agent else agent

    def spelling(self, node: str, agent: str) -> str:
        return self._column("spelling", node, agent) or agent

    def _column(self, column: str, node: str, agent: str) -> str | None:
        found: str | None = (
            self.db.value(f"SELECT {column} FROM remote_agents WHERE name = ? AND node = ?", agent, node)
            if node
            else self.db.value(f"SELECT {column} FROM agents WHERE name = ?", agent)
        )
        return found

    def full_address(self, node: str, agent: str) -> str:
        node = "" if is_url(node) else node
        return f"{self.spelling(node, agent)}@{self.node_name(node)}"

    def address(self, node: str, agent: str) -> str:
        return address(self.db, node, agent)

    def nodes_with(self, agent: str) -> list[str]:
        """The nodes that a bare name could mean. An agent that only ever sent does not hide a remote one."""
        implicit = self.db.value("SELECT implicit FROM agents WHERE name = ?", self.key("", agent))
        if implicit == 0:
            return [""]
        remote = self.db.rows(
            """SELECT node FROM remote_agents a JOIN peers p ON p.id = a.node
            WHERE (a.name, a.node) IN (SELECT ?1, id FROM peers UNION SELECT name, node FROM aliases WHERE alias = ?1)
            AND p.admitted AND p.role = 'member' ORDER BY p.name""",
            agent,
        )
        return ([""] if implicit else []) + [row[0] for row in remote]
