"""Whom a relay keeps a connection to. In a small mesh that is everyone; in a large one, a bounded few:

- the hubs, which carry mail for nodes that cannot be called, and say who is online;
- some neighbours on the ring of node ids, over which records spread to everyone in a few hops;
- the nodes that it has mail for, for as long as there is some;
- unless a member's hub answers, one more in turn, since mail from a node that cannot call this one waits for its call.

Two nodes that share a NATS cluster need each other for none of this but mail.
"""

import bisect
import math
from collections.abc import Iterator

from agent_comm.node.federation.protocol import Exchange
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


class Circle:
    def __init__(self, exchange: Exchange) -> None:
        self._exchange = exchange
        self._known: Roster | None = None
        self._ring: list[str] = []
        self._hubs: list[str] = []
        self._placed_at: dict[str, float] = {}
        self._wanted_at: dict[str, float] = {}
        self._last_turn: dict[str, float] = {}
        self._visits, self._visit_at = 0, -math.inf

    def choose(self) -> set[str]:
        """In a large mesh, call it about once a second and whenever there is mail for another node."""
        exchange, now = self._exchange, self._exchange.timer()
        if not exchange.is_large:
            exchange.passed_over = set()
            return set(exchange.links)
        if self._known is not exchange.roster:
            self._known = known = exchange.roster
            ring = sorted(node for node in exchange.links if exchange.urls(node))
            start = bisect.bisect(ring, known.me)
            self._ring = ring[start:] + ring[:start]
            # Any node can say that it is a hub, so guests take no place from a member.
            self._hubs = sorted(filter(known.is_hub, exchange.links), key=lambda hub: (self._is_guest(hub), hub))
        hubs, doubtful = self._first_good(iter(self._hubs), _HUBS)
        standing = set(hubs)
        for start in self._starts():
            found, failed = self._first_good(self._around(start), 1)
            standing.update(node for node in found if not exchange.shares_broker(node))
            doubtful += [node for node in failed if not exchange.shares_broker(node)]
        standing.update(self._visit([hub for hub in hubs if exchange.links[hub].is_direct(now)], now))
        return standing | self._on_demand(standing, doubtful, now)

    def _is_guest(self, node: str) -> bool:
        return self._exchange.roster.membership.role(node) == GUEST

    def _starts(self) -> set[int]:
        """Distances that grow geometrically keep any two nodes few hops apart."""
        size = len(self._ring)
        return {int(size ** (step / _NEIGHBOURS)) - 1 for step in range(_NEIGHBOURS)} if size else set()

    def _around(self, start: int) -> Iterator[str]:
        return (self._ring[(start + step) % len(self._ring)] for step in range(len(self._ring)))

    def _first_good(self, nodes: Iterator[str], count: int) -> tuple[list[str], list[str]]:
        """Also the first few before them whose last call failed. Those are tried again as places allow."""
        good: list[str] = []
        failed: list[str] = []
        for node in nodes:
            (good if self._exchange.links[node].dial_error is None else failed).append(node)
            if len(good) == count:
                break
        return good, failed[:_NEIGHBOURS]

    def _visit(self, answering_hubs: list[str], now: float) -> list[str]:
        exchange = self._exchange
        if not all(map(self._is_guest, answering_hubs)):
            return []
        apart = [node for node in self._ring if not exchange.shares_broker(node)]
        reached = answering_hubs or any(link.is_calling(now) for link in exchange.links.values())
        if now - self._visit_at >= (_RARE_VISIT_SECONDS if reached else _VISIT_SECONDS):
            self._visits, self._visit_at = self._visits + 1, now
        return [apart[self._visits % len(apart)]] if apart and now - self._visit_at < _VISIT_SECONDS else []

    def _on_demand(self, standing: set[str], doubtful: list[str], now: float) -> set[str]:
        links = self._exchange.links

        def can_be_called(node: str) -> bool:
            link = links.get(node)
            return link is not None and node not in standing and (link.connected_at is not None or link.dial_at <= now)

        needed = {node for node in self._exchange.owed if node in links and not links[node].is_calling(now)}
        needed -= {node for node in needed if self._exchange.shares_broker(node) and not self._exchange.urls(node)}
        wanted = set(filter(can_be_called, needed.union(doubtful)))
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
        self._exchange.passed_over = wanted - self._placed_at.keys()
        return set(self._placed_at)
