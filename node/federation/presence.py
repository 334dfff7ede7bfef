"""Which peers are online, by what way, and what keeps mail from reaching the others."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from agent_comm.node.agents import presence_file
from agent_comm.node.agents.directory import BROKER, NOT_CALLED, ONLINE_SECONDS
from agent_comm.node.federation.peer import PeerState
from agent_comm.node.federation.sender import Sender
from agent_comm.node.spool.database import Spool

NOT_AT_BROKER = "It is not connected to NATS."
WITHOUT_BROKER = "It uses NATS and has no open port, and this relay was started without --nats."


@dataclass(frozen=True, slots=True)
class Presence:
    online: bool
    via: str | None
    error: str | None
    url: str | None


@dataclass(slots=True)
class Broker:
    """A relay's NATS cluster. The NATS worker owns it and keeps it current, and the protocol consults it."""

    sender: Sender = field(default_factory=Sender)
    online: frozenset[str] = frozenset()
    error: str | None = None

    def reachable(self) -> frozenset[str]:
        """The nodes that mail can reach through it. A card is not enough: its node may be in another cluster."""
        return self.online if self.error is None else frozenset()


def report(
    peers: Mapping[str, PeerState], sender: Sender, broker: Broker | None, now: float, *, is_large: bool
) -> dict[str, Presence]:
    """A peer is online if it is in touch with this node, with a hub that is, or with the same NATS cluster."""
    hubs = sorted(node for node, peer in peers.items() if peer.card and peer.card.hub and peer.is_direct(now))

    def of(node: str, peer: PeerState) -> Presence:
        if peer.is_direct(now):
            return Presence(True, None, sender.error(node), peer.url)
        if hub := next((hub for hub in hubs if node in peers[hub].vouches_for), None):
            return Presence(True, hub, sender.error(node), peer.url)
        card, error, at_broker = peer.card, peer.dial_error, broker is not None and node in broker.online
        if broker and card and card.nats and at_broker:
            error = broker.error or broker.sender.error(BROKER, node)
        elif broker and card and card.nats:
            error = " ".join(filter(None, (error if card.urls else None, broker.error or NOT_AT_BROKER)))
        elif card and card.nats and not card.urls and not hubs:
            error = WITHOUT_BROKER
        elif is_large and not hubs:
            error = error or NOT_CALLED
        return Presence(at_broker, BROKER if at_broker else None, error, peer.url)

    return {node: of(node, peer) for node, peer in peers.items()}


def write_to_file(spool: Spool, presence: Mapping[str, Presence]) -> None:
    """Publishes presence without the spool's write lock."""
    now = spool.clock()
    heard = {node: entry.last_heard for node, entry in presence_file.read(spool.home).items()}

    def entry(node: str, p: Presence) -> presence_file.Entry:
        online_until, last_heard = (now + ONLINE_SECONDS, now) if p.online else (0, heard.get(node))
        return presence_file.Entry(online_until, last_heard, p.via, p.error)

    presence_file.write(spool.home, {node: entry(node, p) for node, p in presence.items()})
