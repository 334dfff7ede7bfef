"""Whom a relay keeps a connection to. In a small mesh that is everyone; in a large one, a bounded few:

- the hubs, which carry mail for nodes that cannot be called, and say who is online;
- some neighbours on the ring of node ids, over which records spread to everyone in a few hops;
- the nodes that it has mail for, for as long as there is some;
- unless a member's hub answers, one more in turn, since mail from a node that cannot call this one waits for its call.

Two nodes that share a NATS cluster need each other for none of this but mail.
"""

import bisect
import math
from collections.abc import Mapping, Set

from agent_comm.node.federation.peer import PeerState
from agent_comm.node.mesh.membership import GUEST
from agent_comm.node.mesh.roster import Roster

_HUBS = 3
_NEIGHBOURS = 4
_ON_DEMAND = 16
MAX_CONNECTIONS = _HUBS + _NEIGHBOURS + _ON_DEMAND + 1

_IDLE_SECONDS = 60.0
# While others wait for a place, a busy connection keeps its own for this long, and an idle one not at all.
_TURN_SECONDS = 10.0
_VISIT_SECONDS = 6.0
# A node that some can call, or that a guest's hub serves, is less likely to be missing mail.
_RARE_VISIT_SECONDS = 30.0


class PeerSelector:
    def __init__(self, peers: Mapping[str, PeerState]) -> None:
        self.deferred: set[str] = set()
        """The nodes that are to be called, but must wait for a place."""
        self._peers = peers
        self._roster: Roster | None = None
        self._ring: list[str] = []
        self._hubs: list[str] = []
        self._placed_at: dict[str, float] = {}
        self._wanted_at: dict[str, float] = {}
        self._last_turn: dict[str, float] = {}
        self._visits, self._visit_at = 0, -math.inf

    def choose(self, roster: Roster, pending: set[str], at_broker: Set[str], now: float, *, is_large: bool) -> set[str]:
        """The peers to call. In a large mesh, ask once a second, and whenever `pending` (those with mail) grows."""
        peers = self._peers
        if not is_large:
            self.deferred = set()
            return set(peers)

        def is_guest(node: str) -> bool:
            return roster.membership.role(node) == GUEST

        if self._roster is not roster:
            ring = sorted(node for node, peer in peers.items() if peer.urls())
            start = bisect.bisect(ring, roster.me)
            self._roster, self._ring = roster, ring[start:] + ring[:start]
            # Any node can say that it is a hub, so guests take no place from a member.
            self._hubs = sorted(filter(roster.is_hub, peers), key=lambda hub: (is_guest(hub), hub))
        hubs, to_retry = self._first_good(self._hubs, _HUBS)
        chosen = set(hubs)
        for start in self._starts():
            found, failed = self._first_good(self._ring[start:] + self._ring[:start], 1)
            chosen.update(node for node in found if node not in at_broker)
            to_retry += [node for node in failed if node not in at_broker]
        answering_hubs = [hub for hub in hubs if peers[hub].is_direct(now)]
        if all(map(is_guest, answering_hubs)):
            chosen.update(self._visit(bool(answering_hubs), at_broker, now))
        needed = [n for n in pending if not peers[n].is_calling(now) and (n not in at_broker or peers[n].urls())]
        return chosen | self._on_demand(chosen, needed + to_retry, now)

    def _starts(self) -> set[int]:
        """Where on the ring to look for neighbours. Distances that grow geometrically keep nodes few hops apart."""
        size = len(self._ring)
        return {int(size ** (step / _NEIGHBOURS)) - 1 for step in range(_NEIGHBOURS)} if size else set()

    def _first_good(self, nodes: list[str], count: int) -> tuple[list[str], list[str]]:
        """The first nodes whose last call did not fail, and a few before them whose call did, to be tried again."""
        good: list[str] = []
        failed: list[str] = []
        for node in nodes:
            (good if self._peers[node].dial_error is None else failed).append(node)
            if len(good) == count:
                break
        return good, failed[:_NEIGHBOURS]

    def _visit(self, has_hub: bool, at_broker: Set[str], now: float) -> list[str]:
        """The node whose turn it is to be called in case it has mail for this one, if any."""
        apart = [node for node in self._ring if node not in at_broker]
        reached = has_hub or any(peer.is_calling(now) for peer in self._peers.values())
        if now - self._visit_at >= (_RARE_VISIT_SECONDS if reached else _VISIT_SECONDS):
            self._visits, self._visit_at = self._visits + 1, now
        return [apart[self._visits % len(apart)]] if apart and now - self._visit_at < _VISIT_SECONDS else []

    def _on_demand(self, chosen: set[str], needed: list[str], now: float) -> set[str]:
        """Shares out the remaining places among the needed nodes, in turn."""

        def can_be_called(node: str) -> bool:
            peer = self._peers.get(node)
            return peer is not None and node not in chosen and (peer.connected_at is not None or peer.dial_at <= now)

        wanted = set(filter(can_be_called, needed))
        self._wanted_at.update(dict.fromkeys(wanted, now))
        waiting = sorted(wanted - self._placed_at.keys(), key=lambda node: self._last_turn.get(node, -math.inf))
        # The idle go first, then those that have had their place longest.
        for node in sorted(self._placed_at, key=lambda node: (node in wanted, self._placed_at[node])):
            crowded = len(self._placed_at) + len(waiting) > _ON_DEMAND
            had_its_turn = node not in wanted or now - self._placed_at[node] >= _TURN_SECONDS
            if not can_be_called(node) or now - self._wanted_at[node] > _IDLE_SECONDS or (crowded and had_its_turn):
                del self._placed_at[node]
                self._last_turn[node] = now
        self._placed_at.update(dict.fromkeys(waiting[: _ON_DEMAND - len(self._placed_at)], now))
        self.deferred = wanted - self._placed_at.keys()
        return set(self._placed_at)
