"""The part of a sync that spreads records: each side lists what it has, and sends what the other lacks."""

from collections.abc import Callable, Mapping

from agent_comm.crypto.encoding import dumps
from agent_comm.node.federation import feed_exchange
from agent_comm.node.federation.feed_exchange import FeedExchange
from agent_comm.node.federation.peer import PeerState
from agent_comm.node.federation.wire import RecordDigests, Sync
from agent_comm.node.mesh.feeds import Feed
from agent_comm.node.mesh.roster import Roster
from agent_comm.node.spool.database import Spool

_MAX_BYTES = 512 * 1024


class RecordExchange:
    """Only SyncProtocol uses it, which lends it the peers."""

    def __init__(self, spool: Spool, peers: Mapping[str, PeerState], timer: Callable[[], float]) -> None:
        self._spool, self._peers, self._timer = spool, peers, timer
        self._digests = RecordDigests()
        self.feeds = FeedExchange()

    def read_list(self, roster: Roster, node: str, sync: Sync) -> None:
        peer = self._peers[node]
        if sync.epoch != peer.epoch or not (sync.have or sync.base):
            peer.forget_offers()
        peer.have, peer.reads_differences = self._digests.read(sync, self._listed(roster, peer)), sync.base is not None

    def write_list(self, roster: Roster, node: str, sync: Sync) -> None:
        peer = self._peers[node]
        self._digests.write(sync, self._listed(roster, peer), peer.have if peer.reads_differences else None)

    def _listed(self, roster: Roster, peer: PeerState) -> frozenset[str]:
        if not (peer.card and peer.card.has_feeds):
            return roster.ids
        if roster.is_large:
            return self.feeds.listed(roster, [])
        now = self._timer()
        direct = [node for node, each in self._peers.items() if each.is_direct(now)]
        # With its own id among them, nodes that are all in touch have equal lists.
        return self.feeds.listed(roster, [roster.me, *direct])

    def add_roster_records(self, roster: Roster, node: str, sync: Sync, room: int) -> int | None:
        """Adds the admissions, revocations and cards that a peer lacks. Returns their size, or None if more remain."""
        used = 0
        for id in self._lacking(roster, node):
            record = roster.records[id].to_wire()
            size = len(dumps(record).encode())
            if used and used + size > min(_MAX_BYTES, room):
                return None
            used += size
            self._peers[node].offered.add(id)
            sync.records.append(record)
        return used

    def add_feed_records(self, roster: Roster, node: str, sync: Sync, room: int) -> None:
        if lacking := self._lacking_feeds(roster, node):
            with self._spool.read() as db:
                alone = not (sync.records or sync.envelopes)
                sync.records += feed_exchange.take(db, lacking, self._peers[node].feeds, room, alone=alone)

    def _lacking(self, roster: Roster, node: str) -> list[str]:
        """The ids of the roster's records that a peer lacks, and that are not on their way to it."""
        peer = self._peers[node]
        if peer.have is None or not (lacking := roster.ids - peer.have):
            return []
        lacking = lacking - peer.offered - roster.withheld_from(node)
        return [id for id in roster.records if id in lacking]

    def _lacking_feeds(self, roster: Roster, node: str) -> list[tuple[Feed, int]]:
        peer = self._peers[node]
        return [] if peer.have is None else self.feeds.lacking(roster, node, peer.have, peer.feeds)

    def is_behind(self, roster: Roster, node: str) -> bool:
        """Whether a peer lacks more than lazy records, so that a pull should not wait."""
        return bool(self._lacking(roster, node)) or any(at < f.urgent for f, at in self._lacking_feeds(roster, node))

    def has_news(self, roster: Roster, node: str) -> bool:
        """Whether a peer lacks records that are worth a call by this node."""
        peer, urgent = self._peers[node], roster.urgent
        if peer.have is not None and (
            peer.up_to_date_with[0] is not urgent or peer.up_to_date_with[1] is not peer.have
        ):
            if not (lacking := urgent - peer.have - roster.withheld_from(node)):
                peer.up_to_date_with = urgent, peer.have
            elif lacking - peer.offered:
                return True
        lacking_feeds = self._lacking_feeds(roster, node)
        return any(at < f.urgent and (roster.spreads_all or f.origin == roster.me) for f, at in lacking_feeds)
