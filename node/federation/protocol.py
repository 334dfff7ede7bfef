"""One node's side of the sync protocol: a state machine that reads the spool, and never touches a network.

Two nodes talk in signed calls whose request and response are both a `Sync`. The dialling node starts with a
*handshake*, then keeps one *pull* (a long poll) open and makes a *push* whenever it has something, so that storing what
comes in never delays what goes out. Each sync lists the membership records that its sender has, carries those that the
other side lacks, and only then carries envelopes and feeds. Envelopes are acked once they are committed: a push's in
its response, and a pull's in the next pull. An ack only moves a cursor. A row leaves the outbox when its receipt comes,
so all the state here may be lost at any time, at the price of repeats.

    dialling:  next_request -> (send) -> receive_response -> (store) -> acknowledge
    called:    (store) -> receive_request -> (wait in long_poll) -> next_response

driver.py makes these calls, for the relay and the simulation alike. Besides, the owner calls `refresh` after any
commit, and `tick` about once a second. Use it from one thread, though any may read `keys`, `roster` and `confirms`.
"""

import contextlib
import math
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Final, Literal

from agent_comm.node.federation import presence, receiver, store
from agent_comm.node.federation.auth import RequestSigner
from agent_comm.node.federation.ordering import ArrivalOrder
from agent_comm.node.federation.peer import PeerState
from agent_comm.node.federation.peer_selection import PeerSelector
from agent_comm.node.federation.presence import Broker, Presence
from agent_comm.node.federation.record_exchange import RecordExchange
from agent_comm.node.federation.sender import Sender
from agent_comm.node.federation.throttle import Throttle
from agent_comm.node.federation.wire import HEAD_BYTES, WAIT_SECONDS, Acks, Sync
from agent_comm.node.mesh import identity
from agent_comm.node.mesh.cards import Card
from agent_comm.node.mesh.feeds import Feed, is_feed
from agent_comm.node.mesh.keyring import Keyring
from agent_comm.node.mesh.roster import SMALL_MESH, Roster
from agent_comm.node.release import TRANSFERS
from agent_comm.node.spool.database import Snapshot, Spool

RequestKind = Literal["handshake", "push", "pull"]

_OFFER_AGAIN_SECONDS = 60.0
_RESEND_CHECK_SECONDS = 4.0
# A large mesh's hub announces who is online this often at most, since each announcement goes to everyone.
_ANNOUNCE_SECONDS = 2.0
# A silent link shows only when a pull is overdue, so some pulls are short. With more connections than this, one is.
_SHORT_PULL_SECONDS, _MAX_SHORT_PULLS = 6.0, 4
_SILENT_AGAIN_SECONDS = 60.0


class SyncProtocol:
    def __init__(self, spool: Spool, timer: Callable[[], float] = time.monotonic) -> None:
        self.spool: Final = spool
        self.timer: Final = timer
        self._sender = Sender()
        self._senders = [self._sender]
        self.confirms: Final = self._sender.confirms
        self._broker: Broker | None = None
        self._peers: dict[str, PeerState] = {}
        # The destinations that there may be rows for, in the outbox or held
        self._pending: set[str] = set()
        self._awaited: set[str] = set()
        self._selector = PeerSelector(self._peers)
        self._records = RecordExchange(spool, self._peers, timer)
        self.own_feeds_seen: Final = self._records.feeds.own_seen
        self.throttle: Final = Throttle(spool.settings.limits.changes_per_minute)
        self._announced_at, self._announced = -math.inf, frozenset[str]()
        self._offers_cleared_at = self._resends_checked_at = timer()
        with spool.read() as db:
            self._keys, self._keys_version = identity.load_keys(db), db.meta("keys")
            self._roster = Roster(db)
            self._reload(db)
            self._records.feeds.refresh(db)

    @property
    def keys(self) -> Keyring:
        return self._keys

    @property
    def roster(self) -> Roster:
        return self._roster

    @property
    def feeds(self) -> dict[str, Feed]:
        return self._records.feeds.held

    @property
    def is_large(self) -> bool:
        return len(self._peers) > SMALL_MESH

    # Dialling a peer

    def next_request(self, node: str, kind: RequestKind, wait: float = 0) -> Sync | None:
        """The next request to a peer, or None for a push that would carry nothing. `wait` is for a pull."""
        peer = self._peers[node]
        if kind == "handshake":
            # Nothing is sent until the peer has said what it has, so even a node that does not know this one takes it.
            peer.have = None
        if peer.needs_introduction:
            chain = [record.to_wire() for record in self._roster.membership.chain(self._roster.me)]
            request = Sync(self._roster.epoch, self.spool.settings.limits.request_bytes, [], chain)
        else:
            request = self._compose(node, with_envelopes=kind == "push", in_response=False)
        request.reset = kind == "handshake" and peer.owed_reset
        if kind == "pull":
            has_more = not all(map(is_feed, request.records)) or self._records.is_behind(self._roster, node)
            request.pull, request.wait = True, 0 if has_more else wait
            request.confirmed, request.refused = peer.pending_acks.confirmed, peer.pending_acks.refused
            peer.pending_acks = Acks()
        return request if kind != "push" or request.records or request.envelopes else None

    def receive_response(self, node: str, request: Sync, body: bytes) -> Sync:
        """Parses a peer's response and applies its acks. Its records and envelopes are for the caller to store."""
        response = Sync.decode(body)
        if peer := self._receive(node, response):
            peer.needs_introduction = False
            self._sender.window(node).end(lambda flight: flight.number == request.batch, self.timer())
        return response

    def acknowledge(self, node: str, acks: Acks) -> None:
        """Keeps the outcome of storing a response for the next pull to report."""
        if peer := self._peers.get(node):
            peer.pending_acks.confirmed += acks.confirmed
            peer.pending_acks.refused += acks.refused

    def introduce(self, node: str) -> bool:
        """Has requests to a peer carry this node's admissions until one succeeds. Returns False if they already did."""
        if (peer := self._peers.get(node)) is None or peer.needs_introduction:
            return False
        peer.needs_introduction = True
        return True

    def connected(self, node: str, url: str) -> None:
        if peer := self._peers.get(node):
            peer.url, peer.connected_at, peer.dial_error, peer.owed_reset = url, self.timer(), None, False

    def disconnected(self, node: str, error: str | None = None) -> None:
        """Notes that a call failed or, without an error, that the connection is no longer needed."""
        if (peer := self._peers.get(node)) and (error is not None or peer.connected_at is not None):
            peer.disconnect(self.timer(), error)
            self.abandon_pushes(node)

    def abandon_pushes(self, node: str) -> None:
        """Has the rows go again that are in flight in requests, whose responses nobody waits for any more."""
        if node in self._peers:
            self._sender.window(node).give_up(lambda flight: not flight.in_response)

    def pull_seconds(self, node: str) -> float:
        """How long a pull may wait. A change of network silences every link at once, so one short pull shows it."""
        if self.is_large:
            return WAIT_SECONDS
        connected = sorted(each for each, peer in self._peers.items() if peer.connected_at is not None)
        # The next id after this node's own, so that no peer gets the short pulls of all.
        watched = next((each for each in connected if each > self._roster.me), min(connected, default=node))
        return _SHORT_PULL_SECONDS if len(connected) <= _MAX_SHORT_PULLS or node == watched else WAIT_SECONDS

    def went_silent(self, silent: str) -> None:
        """Gives up every connection, since one has stayed silent while a new one worked. The peers are told.

        If the same peer's keeps falling silent, the fault is not this node's network, and the others stay.
        """
        now, culprit = self.timer(), self._peers[silent]
        is_repeat, culprit.silent_at = now - culprit.silent_at < _SILENT_AGAIN_SECONDS, now
        for node, peer in self._peers.items():
            if peer is culprit or (peer.is_direct(now) and not is_repeat):
                self._reset(node, peer)
                peer.owed_reset = True

    def _reset(self, node: str, peer: PeerState) -> None:
        peer.reset()
        self._sender.window(node).give_up()

    def resets(self, node: str) -> int:
        """A number that changes when the dialer must connect anew."""
        return self._peers[node].resets if node in self._peers else 0

    def answer_timeout(self, node: str, size: int) -> float:
        """How long a request of so many bytes may take."""
        return self._sender.window(node).timeout(size)

    def refused_by_proxy(self, node: str, request: Sync) -> None:
        """Notes that a proxy has refused the envelopes of a push for their size."""
        self._sender.window(node).refused_by_proxy(request.batch, self.timer())

    # Being called

    def receive_request(self, node: str, request: Sync) -> bool:
        """Applies a request that has been stored. Returns whether the response should wait for news."""
        peer = self._receive(node, request)
        if peer and request.reset:
            self._reset(node, peer)
        if peer and request.pull:
            self._sender.window(node).end(lambda flight: flight.in_response, self.timer())
            peer.note_pull(self.timer())
        elif peer and not request.envelopes:
            # It may be a handshake, after which the peer no longer knows who is online.
            peer.told_online = None
        is_long_poll = peer and request.pull and request.wait and not request.envelopes
        return bool(is_long_poll and not self._records.is_behind(self._roster, node))

    @contextlib.contextmanager
    def long_poll(self, node: str) -> Iterator[Callable[[], bool]]:
        """Counts a peer's pull as waiting. Gives a test of whether a newer pull has superseded it."""
        peer = self._peers[node]
        pulls = peer.pulls
        peer.waiting_pulls += 1
        try:
            yield lambda: peer.pulls != pulls
        finally:
            peer.waiting_pulls -= 1

    def next_response(self, node: str, acks: Acks, *, to_pull: bool) -> bytes:
        """The response to a peer's request. Raises if the peer is no longer in the mesh."""
        receiver.check_membership(self._roster, node)
        response, peer = self._compose(node, with_envelopes=to_pull, in_response=True), self._peers[node]
        response.confirmed, response.refused = acks.confirmed, acks.refused
        if to_pull:
            peer.pulled_at = self.timer()
            if self._roster.is_hub(self._roster.me):
                told, peer.told_online = peer.told_online, self._online()
                if told is not peer.told_online or not self.is_large:
                    response.online = sorted(peer.told_online)
        return response.encode()

    # Both roles

    def arrival_order(self, node: str) -> ArrivalOrder:
        return self._peers[node].order if node in self._peers else ArrivalOrder()

    def _compose(self, node: str, *, with_envelopes: bool, in_response: bool) -> Sync:
        peer, roster, limit = self._peers[node], self._roster, self.spool.settings.limits.request_bytes
        sync = Sync(roster.epoch, limit, [])
        room = (peer.limit or limit) - HEAD_BYTES
        self._records.write_list(roster, node, sync)
        if (used := self._records.add_roster_records(roster, node, sync, room)) is None:
            # Envelopes wait until the peer has every such record, since one may admit their origin or change a key.
            return sync
        if with_envelopes and peer.have is not None and used < HEAD_BYTES // 2:
            with self.spool.read() as db:
                batch = node, self._through(node), self.timer(), room, in_response, self.holds_transfers(node)
                sync.envelopes = self._sender.next_batch(db, self._keys, roster, *batch)
            if sync.envelopes:
                flight = self._sender.window(node).flights[-1]
                sync.batch, sync.follows = flight.number, flight.follows
        used += sum(len(envelope.data) for envelope in sync.envelopes)
        self._records.add_feed_records(roster, node, sync, room - used)
        return sync

    def _receive(self, node: str, sync: Sync) -> PeerState | None:
        if (peer := self._peers.get(node)) is None:
            return None
        self._records.read_list(self._roster, node, sync)
        peer.limit, peer.epoch = sync.limit, sync.epoch
        if sync.online is not None:
            self.redial(set(sync.online) - peer.vouches_for)
            peer.vouches_for = frozenset(sync.online)
        acks = Acks(sync.confirmed, sync.refused)
        self._sender.acknowledge(node, sync.epoch, acks, self.timer())
        return peer

    def _through(self, hub: str) -> list[str]:
        """The destinations whose mail goes through this peer."""
        if not self._roster.is_hub(hub):
            return []
        return [node for node in sorted(self.pending()) if self.goes_through(hub, node)]

    def _online(self) -> frozenset[str]:
        """Who this node, as a hub, says is online. It is the same object for as long as that does not change."""
        now = self.timer()
        if not self.is_large or now - self._announced_at >= _ANNOUNCE_SECONDS:
            direct = frozenset(node for node, peer in self._peers.items() if peer.is_direct(now))
            self._announced_at, self._announced = now, self._announced if direct == self._announced else direct
        return self._announced

    # For transfers

    def note_transfers(self, awaited: set[str], errors: dict[str, str]) -> None:
        """Notes the origins that may have to be called for their blocks, and why each of some peers takes no more."""
        self._awaited, self._sender.transfer_errors = awaited, errors

    def goes_through(self, hub: str, node: str) -> bool:
        """Whether mail for a node is given to this peer."""
        peer = self._peers.get(node)
        return peer is not None and node != hub and peer.is_unreachable(self.timer()) and self._roster.is_hub(hub)

    def takes_transfers(self, node: str) -> bool:
        return node in self._roster.cards and TRANSFERS in self._roster.cards[node].features

    def holds_transfers(self, hub: str) -> bool:
        """Whether a hub can be given transfers. Only a node that has dialled it can upload to it."""
        return self.takes_transfers(hub) and self._peers[hub].dial_error is None

    def is_calling(self, node: str) -> bool:
        return node in self._peers and self._peers[node].is_calling(self.timer())

    def is_direct(self, node: str) -> bool:
        return node in self._peers and self._peers[node].is_direct(self.timer())

    def epoch(self, node: str) -> str | None:
        return self._roster.cards[node].epoch if node in self._roster.cards else None

    def request_limit(self, node: str) -> int:
        """The most bytes that a peer, or else this node, accepts in a request or a response."""
        return (node in self._peers and self._peers[node].limit) or self.spool.settings.limits.request_bytes

    # When to speak

    def has_news(self, node: str) -> bool:
        """Whether there are envelopes or urgent records for a peer now."""
        if node not in self._peers or self._peers[node].have is None:
            return False
        if self._records.has_news(self._roster, node):
            return True
        return bool(self._sender.ready(self._roster, node, self._through(node), self.timer()))

    def should_push(self, node: str) -> bool:
        """Whether to push now. A pull of the peer's that is already waiting carries the news sooner."""
        return node in self._peers and not self._peers[node].waiting_pulls and self.has_news(node)

    def is_in_flight(self, node: str) -> bool:
        return node in self._peers and bool(self._sender.window(node).flights)

    def should_respond(self, node: str) -> bool:
        """Whether a peer's waiting pull should end now."""
        peer = self._peers.get(node)
        if peer is None or peer.have is None or self.has_news(node):
            return True
        return self._roster.is_hub(self._roster.me) and peer.told_online is not self._online()

    def linger_seconds(self) -> float:
        """How long until lingering rows are due, and with them a `refresh`."""
        return min(sender.batcher.next_release() for sender in self._senders) - self.timer()

    def throttle_seconds(self) -> float:
        """For how long a flood's further rows are not worth a `refresh`."""
        return max(max(sender.batcher.throttled_until() for sender in self._senders) - self.timer(), 0)

    def flush(self) -> None:
        """Lets all mail leave at the next `refresh`, since some has come that is no part of a flood."""
        for sender in self._senders:
            sender.batcher.flush()

    # Whom to call, and where

    def choose_peers(self) -> dict[str, RequestSigner]:
        """The peers to stay connected to. A peer's signer is replaced only when all that is known of it is dropped."""
        at_broker = self._broker.reachable() if self._broker else frozenset()
        needed = self.pending() | (self._awaited & self._peers.keys())
        chosen = self._selector.choose(self._roster, needed, at_broker, self.timer(), is_large=self.is_large)
        return {node: self._peers[node].signer for node in chosen}

    def signer(self, node: str) -> RequestSigner | None:
        return self._peers[node].signer if node in self._peers else None

    def urls(self, node: str) -> list[str]:
        return self._peers[node].urls()

    def dial_seconds(self, node: str) -> float:
        """How much of a peer's back-off is left."""
        return max(self._peers[node].dial_at - self.timer(), 0) if node in self._peers else 0

    def redial(self, nodes: Iterable[str]) -> None:
        """Ends the back-off of these peers."""
        for node in self._peers.keys() & nodes:
            self._peers[node].dial_now()

    def pending(self) -> set[str]:
        """The peers that there may be rows for."""
        return self._pending & self._peers.keys()

    def unreachable(self) -> set[str]:
        now = self.timer()
        return {node for node, peer in self._peers.items() if peer.is_unreachable(now)}

    def presence(self) -> dict[str, Presence]:
        return presence.report(self._peers, self._sender, self._broker, self.timer(), is_large=self.is_large)

    def use_broker(self, broker: Broker) -> None:
        self._broker, self._senders = broker, [self._sender, broker.sender]

    def broker_destinations(self) -> list[str]:
        """The peers whose mail goes to NATS. A direct call comes first, unless it has failed or must wait its turn."""
        now, found = self.timer(), []
        for node in sorted(self.pending()):
            peer = self._peers[node]
            if not peer.card or not peer.card.nats or peer.is_direct(now):
                continue
            if peer.dial_error is not None or not peer.card.urls or node in self._selector.deferred:
                found.append(node)
        return found

    # The spool and the clock

    def refresh(self) -> None:
        """Notices what this and other processes have committed."""
        now = self.timer()
        with self.spool.read() as db:
            if db.meta("roster") != self._roster.version:
                self._reload(db)
            self._records.feeds.refresh(db)
            for node in self._sender.scan(db, now):
                if node in self._peers:
                    self._peers[node].dial_soon(now)
                    self._pending.add(node)
            if self._broker:
                self._broker.sender.scan(db, now)

    def tick(self) -> None:
        """Arranges for rows and records that have gone unanswered to be sent again."""
        now = self.timer()
        if now - self._resends_checked_at >= _RESEND_CHECK_SECONDS:
            self._resends_checked_at = now
            with self.spool.read() as db:
                self._sender.resend_unanswered(db, now)
                self._pending = {node for node in self.pending() if db.row(store.HAS_ROWS_FOR, node)}
        if now - self._offers_cleared_at > _OFFER_AGAIN_SECONDS:
            self._offers_cleared_at = now
            for peer in self._peers.values():
                peer.forget_offers()

    def _reload(self, db: Snapshot) -> None:
        before, after = self._roster, Roster(db)
        if (after.me, db.meta("keys")) != (before.me, self._keys_version):
            self._keys, self._keys_version = identity.load_keys(db), db.meta("keys")
        self._roster = after
        for node in [node for node in self._peers if node not in after.peers or after.me != before.me]:
            del self._peers[node]
            self._sender.forget(node)
            self.throttle.forget(node)
        urls = {node: (pinned, saved) for node, pinned, saved in db.rows(store.PEER_URLS)}
        mesh_changed = before.peers != after.peers or before.epoch != after.epoch
        for node in after.peers:
            if node not in self._peers:
                self._peers[node] = PeerState(RequestSigner(self._keys.identity, node))
            peer, card = self._peers[node], after.cards.get(node)
            moved = card is not peer.card and _reasons_to_retry(card) != _reasons_to_retry(peer.card)
            if moved or mesh_changed:
                for sender in self._senders:
                    sender.restart(node)
            if moved or peer.pinned_url != urls[node][0]:
                peer.dial_now()
            peer.card, (peer.pinned_url, peer.saved_url) = card, urls[node]


def _reasons_to_retry(card: Card | None) -> object:
    """The parts of a card whose change is a reason to try again at once."""
    return card and (card.epoch, card.run, card.key, card.urls, card.hub, card.nats)
