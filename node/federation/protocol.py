"""One node's side of the protocol, without a network: what to say to a peer, and what to make of what it says.

A relay drives this with HTTP, and the simulation with a list of packets. Use it from one thread; only `take_in`, which
may wait for the write lock, may run in another.
"""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from agent_comm.crypto.encoding import dumps
from agent_comm.node.agents.directory import BROKER, NOT_CALLED
from agent_comm.node.federation import receiver
from agent_comm.node.federation.auth import UNKNOWN_CALLER, Caller, Declined, Gate
from agent_comm.node.federation.peer import Link
from agent_comm.node.federation.sender import Courier
from agent_comm.node.federation.wire import HEAD_BYTES, Holdings, Sync, Verdicts
from agent_comm.node.mesh import identity
from agent_comm.node.mesh.cards import Card
from agent_comm.node.mesh.roster import SMALL_MESH, Roster
from agent_comm.node.spool.database import Snapshot, Spool

_RECORD_BYTES = 512 * 1024
_OFFER_AGAIN_SECONDS = 60.0
_CHECK_SECONDS = 4.0
# A large mesh's hub tells of comings and goings this often at most, since each telling goes to everyone.
_TELL_SECONDS = 2.0
_ANY_FOR = "SELECT 1 FROM outbox WHERE node = ?1 UNION ALL SELECT 1 FROM held WHERE destination = ?1 LIMIT 1"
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
    """What the rest of a relay knows of its NATS cluster. node/fleet keeps it up to date."""

    courier: Courier = field(default_factory=Courier)
    online: frozenset[str] = frozenset()
    error: str | None = None


class Exchange:
    def __init__(self, spool: Spool, timer: Callable[[], float] = time.monotonic) -> None:
        self.spool = spool
        self.timer = timer
        self.links: dict[str, Link] = {}
        self.courier = Courier()
        self.broker: Broker | None = None
        # The nodes that there may be something for, own or held, and those of them that must wait to be called
        self.owed: set[str] = set()
        self.passed_over: set[str] = set()
        self._holdings = Holdings()
        self._in_touch: tuple[float, frozenset[str]] = (-math.inf, frozenset())
        self._offers_cleared = self._repeats_checked = timer()
        self._known_urls: dict[str, tuple[str | None, str | None]] = {}
        with spool.read() as db:
            self.keys, self._keys_stamp = identity.load_keys(db), db.meta("keys")
            self.gate = Gate(self.keys.identity)
            self.roster = Roster(db)
            self._reload(db)

    def refresh(self) -> None:
        """Notices what this and other processes have committed."""
        now = self.timer()
        with self.spool.read() as db:
            if db.meta("roster") != self.roster.stamp:
                self._reload(db)
            for node in self.courier.look(db, now):
                if node in self.links:
                    self.links[node].dial_soon(now)
                    self.owed.add(node)
            if self.broker:
                self.broker.courier.look(db, now)

    @property
    def _couriers(self) -> list[Courier]:
        return [self.courier, self.broker.courier] if self.broker else [self.courier]

    def next_look(self) -> float:
        """In how many seconds rows that wait for company are due, and so a `refresh`."""
        return min(courier.next_look() for courier in self._couriers) - self.timer()

    def pace(self) -> float:
        """For how many seconds a flood's further rows are not worth a `refresh`."""
        return max(courier.pace(self.timer()) for courier in self._couriers)

    def hurry(self) -> None:
        """Mail has come that is no part of a flood, so the next `refresh` lets everything leave."""
        for courier in self._couriers:
            courier.hurry()

    @property
    def is_large(self) -> bool:
        return len(self.links) > SMALL_MESH

    def shares_broker(self, node: str) -> bool:
        """Its card is not enough: it may be unable to connect, or be in another cluster."""
        return self.broker is not None and self.broker.error is None and node in self.broker.online

    def tick(self) -> None:
        """Call it about once a second."""
        now = self.timer()
        if now - self._repeats_checked >= _CHECK_SECONDS:
            self._repeats_checked = now
            with self.spool.read() as db:
                self.courier.repeat_unanswered(db, now)
                self.owed = {n for n in self.owed if n in self.links and db.row(_ANY_FOR, n)}
        if now - self._offers_cleared > _OFFER_AGAIN_SECONDS:
            self._offers_cleared = now
            for link in self.links.values():
                link.offered.clear()

    def _reload(self, db: Snapshot) -> None:
        before, after = self.roster, Roster(db)
        if (after.me, db.meta("keys")) != (before.me, self._keys_stamp):
            self.keys, self._keys_stamp = identity.load_keys(db), db.meta("keys")
        if after.me != before.me:
            self.gate = Gate(self.keys.identity)
        self.roster = after
        for node in [node for node in self.links if node not in after.peers or after.me != before.me]:
            del self.links[node]
            self.courier.forget(node)
        pinned = {node: urls[0] for node, urls in self._known_urls.items()}
        self._known_urls = {row[0]: (row[1], row[2]) for row in db.rows("SELECT id, pinned_url, good_url FROM peers")}
        shaken = before.peers != after.peers or before.epoch != after.epoch
        for node in after.peers:
            link = self.links.get(node) or self.links.setdefault(node, Link(Caller(self.keys.identity, node)))
            old, new = before.cards.get(node), after.cards.get(node)
            moved = old is not new and _vitals(old) != _vitals(new)
            if moved or shaken:
                for courier in self._couriers:
                    courier.restart(node)
            if moved or pinned.get(node) != self._known_urls[node][0]:
                link.dial_now()

    def urls(self, peer: str) -> list[str]:
        """In the order in which to try them: the pinned one, the last good one, then the card's."""
        card = self.roster.cards.get(peer)
        pinned, good = self._known_urls.get(peer, (None, None))
        ordered = (pinned, self.links[peer].url or good, *(card.urls if card else ()))
        return list(dict.fromkeys(url for url in ordered if url))

    def _absent(self, hub: str) -> list[str]:
        if not self.roster.is_hub(hub):
            return []
        now = self.timer()
        return [
            node for node in sorted(self.owed & self.links.keys()) if node != hub and self.links[node].needs_hub(now)
        ]

    def _lacking(self, link: Link) -> list[str]:
        if link.have is None or link.have is self.roster.ids:
            return []
        return [id for id in self.roster.records if id not in link.have and id not in link.offered]

    def _direct(self) -> frozenset[str]:
        now = self.timer()
        return frozenset(node for node, link in self.links.items() if link.is_direct(now))

    def _to_tell(self) -> frozenset[str]:
        """Who a hub says is online."""
        now = self.timer()
        if not self.is_large or now - self._in_touch[0] >= _TELL_SECONDS:
            direct = self._direct()
            self._in_touch = now, self._in_touch[1] if direct == self._in_touch[1] else direct
        return self._in_touch[1]

    def has_news(self, peer: str) -> bool:
        """Whether something is worth an exchange with this peer now."""
        link = self.links.get(peer)
        if link is None or link.have is None:
            return False
        urgent = self.roster.urgent
        if link.content_with[0] is not urgent or link.content_with[1] is not link.have:
            if not (lacking := urgent - link.have):
                link.content_with = urgent, link.have
            elif lacking - link.offered:
                return True
        return self.courier.has_work(self.roster, peer, self._absent(peer), self.timer())

    def should_answer(self, peer: str) -> bool:
        """Whether a request that waits for mail should end now."""
        link = self.links.get(peer)
        if link is None or link.have is None or self.has_news(peer):
            return True
        return self.roster.is_hub(self.roster.me) and link.told_online is not self._to_tell()

    def lacks_records(self, peer: str) -> bool:
        return peer in self.links and bool(self._lacking(self.links[peer]))

    def _say(self, peer: str, *, give: bool, in_response: bool) -> Sync:
        link, limit = self.links[peer], self.spool.settings.limits.request_bytes
        sync = Sync(self.roster.epoch, limit, [])
        if link.unknown_to_it and not in_response:
            sync.records = [record.to_wire() for record in self.roster.membership.chain(self.roster.me)]
            return sync
        self._holdings.say(sync, self.roster.ids, link.have if link.reads_differences else None)
        room = (link.limit or limit) - HEAD_BYTES
        used = 0
        for id in self._lacking(link):
            wire = self.roster.records[id].to_wire()
            size = len(dumps(wire).encode())
            if used and used + size > min(_RECORD_BYTES, room):
                # Envelopes wait until the peer has every record, since one may admit their origin or change a key.
                return sync
            used += size
            link.offered.add(id)
            sync.records.append(wire)
        if give and link.have is not None and used < HEAD_BYTES // 2:
            with self.spool.read() as db:
                sync.carried = self.courier.load(
                    db, self.keys, self.roster, peer, self._absent(peer), self.timer(), room, in_response=in_response
                )
        return sync

    # Calling a peer. Giving and taking are separate requests, so that storing what comes in never delays what goes out.

    def greeting(self, peer: str) -> Sync:
        """Small enough for a node that does not know this one yet."""
        self.links[peer].have = None
        return self._say(peer, give=False, in_response=False)

    def giving(self, peer: str) -> Sync:
        return self._say(peer, give=True, in_response=False)

    def taking(self, peer: str, wait: float) -> Sync:
        link, sync = self.links[peer], self._say(peer, give=False, in_response=False)
        sync.take, sync.wait, sync.verdicts, link.owed = True, 0 if sync.records else wait, link.owed, Verdicts()
        return sync

    def got_response(self, peer: str, request: Sync, response: Sync) -> None:
        """Then `take_in`, then `owe`."""
        if link := self._hear(peer, response):
            link.unknown_to_it = False
            closes = False if request.carried else None
            self.courier.answered(peer, response.epoch, response.verdicts, self.timer(), closes=closes)

    def owe(self, peer: str, verdicts: Verdicts) -> None:
        if peer in self.links:
            self.links[peer].owed.confirmed += verdicts.confirmed
            self.links[peer].owed.refused += verdicts.refused

    def got_refusal(self, peer: str, refusal: Declined) -> bool:
        """Whether another greeting may succeed. Pass its records to `take_records` in any case."""
        link = self.links.get(peer)
        if link is None or refusal.code != UNKNOWN_CALLER or link.unknown_to_it:
            return False
        link.unknown_to_it = True
        return True

    def call_failed(self, peer: str, error: str) -> None:
        if peer in self.links:
            self.links[peer].fail(self.timer(), error)
            self.courier.lose(peer, in_response=False)

    def hung_up(self, peer: str) -> None:
        if peer in self.links and self.links[peer].connected_at is not None:
            self.links[peer].hang_up()
            self.courier.lose(peer, in_response=False)

    # Being called: `take_in`, then `got_request`, then perhaps a wait, then `response`.

    def got_request(self, peer: str, request: Sync) -> None:
        if link := self._hear(peer, request):
            now = self.timer()
            if request.take:
                link.called(now)
            self.courier.answered(peer, request.epoch, request.verdicts, now, closes=True if request.take else None)
            if not request.take and not request.carried:
                link.told_online = None

    def response(self, peer: str, request: Sync, verdicts: Verdicts) -> Sync:
        receiver.check_standing(self.roster, peer)
        sync = self._say(peer, give=request.take, in_response=True)
        sync.verdicts = verdicts
        if request.take:
            link = self.links[peer]
            link.called_at = self.timer()
            if self.roster.is_hub(self.roster.me):
                told, link.told_online = link.told_online, self._to_tell()
                if told is not link.told_online or not self.is_large:
                    sync.online = sorted(link.told_online)
        return sync

    def _hear(self, peer: str, sync: Sync) -> Link | None:
        link = self.links.get(peer)
        if link is None:
            return None
        if sync.epoch != link.epoch or not (sync.have or sync.base):
            link.offered.clear()
        link.have, link.limit, link.epoch = self._holdings.hear(sync, self.roster.ids), sync.limit, sync.epoch
        link.reads_differences = sync.base is not None
        if sync.online is not None:
            for node in self.links.keys() & (set(sync.online) - link.vouches_for):
                self.links[node].dial_now()
            link.vouches_for = frozenset(sync.online)
        return link

    def take_in(self, peer: str, sync: Sync) -> Verdicts:
        return receiver.take_in(self.spool, self.keys, self.roster, peer, sync)

    def take_records(self, peer: str, records: list[Any]) -> None:
        receiver.take_records(self.spool, self.keys, self.roster, peer, records)

    def presence(self) -> dict[str, Presence]:
        """A peer is online if it is in touch with this node, with a hub that is, or with the same NATS cluster."""
        direct, found = self._direct(), {}
        hubs = sorted(node for node in direct if self.roster.is_hub(node))
        for node, link in self.links.items():
            via = None if node in direct else next((hub for hub in hubs if node in self.links[hub].vouches_for), None)
            if self.broker and via is None and node not in direct and node in self.broker.online:
                via = BROKER
            online = node in direct or via is not None
            found[node] = Presence(online, via, self._trouble(node, online, via, bool(hubs)), link.url)
        return found

    def _trouble(self, node: str, online: bool, via: str | None, has_hub: bool) -> str | None:
        if online and via != BROKER:
            return self.courier.error(node)
        card, error = self.roster.cards.get(node), self.links[node].dial_error
        if self.broker and card and card.nats:
            if online:
                return self.broker.error or self.broker.courier.error(BROKER, node)
            return " ".join(filter(None, (error if card.urls else None, self.broker.error or NOT_AT_BROKER)))
        if card and card.nats and not card.urls and not has_hub:
            return WITHOUT_BROKER
        return error or (NOT_CALLED if self.is_large and not has_hub else None)


def _vitals(card: Card | None) -> object:
    """The parts of a card whose change is a reason to try again at once."""
    return card and (card.epoch, card.run, card.key, card.urls, card.hub, card.nats)
