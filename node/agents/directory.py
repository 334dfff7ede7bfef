"""Translating between the spool's canonical names and node ids, and the addresses that people read and send to.

An agent's *canonical name* is the first name that it had, folded by `names.canonical`. It never changes, and every
table uses it. Its *display name* is its current name, as its owner wrote it (the column `spelling`).
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from agent_comm.node import liveness, names
from agent_comm.node.agents import presence_file, store
from agent_comm.node.spool.cache import cached
from agent_comm.node.spool.database import Snapshot

# Wherever the spool expects a node, it holds a node id, or one of three other things: LOCAL, BROKER, or the URL of a
# relay (see `is_url`).
LOCAL = ""
# Stands for a NATS cluster where a hub's id would. No id or name of a node has capitals.
BROKER = "NATS"

# A relay marks a peer as online for this long at a time, so that the mark lapses if the relay hangs or sleeps.
ONLINE_SECONDS = 60.0
# Stands in `last_error` for a peer that the relay has had no reason to call.
NOT_CALLED = "Not known: in a mesh this large, only a hub or NATS tells who is online."
_RELAY_SUSPENDED = "This node's relay is suspended. See: agent-comm doctor"
_ID_PREFIX = 8


class AgentRef(NamedTuple):
    """An agent as the spool names it: its node's id, or LOCAL, and its canonical name."""

    node: str
    agent: str


def is_url(node: str) -> bool:
    """Whether a delivery's node is a relay's URL, as it is for an agent that was registered with one."""
    return "://" in node


@cached
def canonical_name(db: Snapshot, node: str, name: str) -> str:
    """An agent's canonical name, given any name that it has had, folded."""
    return db.value(store.NAME_OF_ALIAS, name, node) or name


@cached
def address(db: Snapshot, node: str, agent: str) -> str:
    """An agent's shortest address: the bare name for a local agent, unless that could mean someone else."""
    directory, node = Directory(db), LOCAL if is_url(node) else node
    name = directory.display_name(node, agent)
    bare = not node and directory.nodes_with(names.fold(name)) in ([], [LOCAL])
    return name if bare else directory.full_address(node, agent)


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
    release: str | None
    """None until its card has come."""
    features: str
    restricted: int
    copied: int
    unlisted: int | None
    throttled_at: float | None

    def supports(self, feature: str) -> bool:
        """Whether its card names one of the features in node/release.py."""
        return feature in self.features.split()

    @property
    def member(self) -> bool:
        return self.admitted and self.role == "member"


class Directory:
    """Names and peers as one snapshot has them. It reads only what is asked, so local mail never loads the peers."""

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

    def may_be_online(self, peer: Peer) -> bool:
        """In a large mesh without a hub, only a call shows whether a node is online."""
        return self.is_online(peer) or (peer.last_error == NOT_CALLED and self.relay_running)

    def is_unreachable(self, peer: Peer) -> bool:
        """Whether a call to the peer has failed. After pairing, a restart or a sleep, none may have been made yet."""
        return not self.is_online(peer) and peer.last_error not in (None, NOT_CALLED)

    def last_error(self, peer: Peer) -> str | None:
        """What keeps mail from reaching a peer while the relay runs."""
        return _RELAY_SUSPENDED if not self.is_online(peer) and self._relay_suspended else peer.last_error

    @cached_property
    def _relay_suspended(self) -> bool:
        note = liveness.relay_note(self.db.home)
        return note is not None and note.is_suspended()

    @cached_property
    def peers(self) -> dict[str, Peer]:
        """Every node that this one has known, since old mail still names them."""
        peers = {
            id: Peer(id, name, role, bool(admitted), bool(hub), *rest)
            for id, name, role, admitted, hub, *rest in self.db.rows(store.PEERS)
        }
        for id, (until, heard, via, error) in presence_file.read(self.db.home).items() if peers else ():
            if peer := peers.get(id):
                heard = heard or peer.last_heard
                peers[id] = replace(peer, online_until=until, last_heard=heard, via=via, last_error=error)
        return peers

    def nodes_named(self, text: str) -> list[str]:
        """The nodes in the mesh that `name` or `name~idprefix` could mean. This node is LOCAL."""
        name, _, prefix = text.partition("~")
        own = [LOCAL] if name == self.name and self.id.startswith(prefix) else []
        return own + [p.id for p in self.peers.values() if p.admitted and p.name == name and p.id.startswith(prefix)]

    def node_name(self, node: str) -> str:
        """A node's name, followed by `~` and the start of its id if another node has that name too."""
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

    def canonical_name(self, node: str, name: str) -> str:
        return canonical_name(self.db, node, name)

    def profile(self, node: str, agent: str) -> str | None:
        """The agent's stored profile, or None if it is not registered."""
        return row["profile"] if (row := store.agent(self.db, node, agent)) else None

    def canonical_display_name(self, agent: str) -> str:
        """A local agent's name for what never hears of a rename: its mail folder, and other relays."""
        name = self.display_name(LOCAL, agent)
        return name if names.fold(name) == agent else agent

    def display_name(self, node: str, agent: str) -> str:
        return row["spelling"] if (row := store.agent(self.db, node, agent)) else agent

    def full_address(self, node: str, agent: str) -> str:
        node = LOCAL if is_url(node) else node
        return f"{self.display_name(node, agent)}@{self.node_name(node)}"

    def address(self, node: str, agent: str) -> str:
        return address(self.db, node, agent)

    def nodes_with(self, agent: str) -> list[str]:
        """The nodes that a bare name could mean. An agent that only ever sent does not hide a remote one."""
        local = store.agent(self.db, LOCAL, self.canonical_name(LOCAL, agent))
        if local and not local["implicit"]:
            return [LOCAL]
        return ([LOCAL] if local else []) + [row[0] for row in self.db.rows(store.MEMBER_NODES_WITH, agent)]
