"""What a relay remembers about its peers. It is all in memory, and losing it only causes repeats."""

import math
from dataclasses import dataclass, field

from agent_comm.node.federation.auth import RequestSigner
from agent_comm.node.federation.backoff import EAGER_SECONDS, STABLE_SECONDS, backoff
from agent_comm.node.federation.feed_exchange import PeerFeeds
from agent_comm.node.federation.ordering import ArrivalOrder
from agent_comm.node.federation.wire import Acks
from agent_comm.node.mesh.cards import Card

# A peer that calls this node is between two pulls for no longer than this.
_GAP_SECONDS = 3.0


@dataclass(slots=True)
class PeerState:
    """Only SyncProtocol and its RecordExchange change it. Presence and peer selection are lent it to read."""

    signer: RequestSigner
    # From the spool: its card, the URL that the user gave for it, and the last URL that worked
    card: Card | None = None
    pinned_url: str | None = None
    saved_url: str | None = None
    # Membership records: those that it has (None until it has said), and those on their way to it
    have: frozenset[str] | None = None
    offered: set[str] = field(default_factory=set)
    feeds: PeerFeeds = field(default_factory=PeerFeeds)
    needs_introduction: bool = False
    reads_differences: bool = False
    # The urgent records and its `have`, when it was last found to have them all
    up_to_date_with: tuple[object, object] = (None, None)
    # What it said last: its limit on a request, its epoch, and (if it is a hub) who is online
    limit: int | None = None
    epoch: str = ""
    vouches_for: frozenset[str] = frozenset()
    # What this node's next pull will tell it, and whom this node (if it is a hub) last told it is online
    pending_acks: Acks = field(default_factory=Acks)
    told_online: frozenset[str] | None = None
    order: ArrivalOrder = field(default_factory=ArrivalOrder)
    # How often all connections with it were given up as silent, and whether the next handshake must tell it so
    resets: int = 0
    owed_reset: bool = False
    # When this node's own connection to it was last found silent
    silent_at: float = -math.inf
    # This node's calls to it
    url: str | None = None
    connected_at: float | None = None
    failures: int = 0
    failed_at: float = -math.inf
    dial_at: float = -math.inf
    dial_error: str | None = None
    # Its pulls from this node: how many wait now, how many there have been, and when the last began or ended
    waiting_pulls: int = 0
    pulls: int = 0
    pulled_at: float = -math.inf

    def urls(self) -> list[str]:
        """Its URLs in the order in which to try them: the pinned one, the last good one, then the card's."""
        ordered = (self.pinned_url, self.url or self.saved_url, *(self.card.urls if self.card else ()))
        return list(dict.fromkeys(filter(None, ordered)))

    def disconnect(self, now: float, error: str | None) -> None:
        """Ends this node's connection to it. After an error, the next call waits for the back-off."""
        if error is None or (self.connected_at is not None and now - self.connected_at > STABLE_SECONDS):
            self.failures = 0
        if error is not None:
            self.failures += 1
            self.failed_at, self.dial_error, self.dial_at = now, error, now + backoff(self.failures)
        self.connected_at = None
        self.forget_offers()
        # A hub says who is online only in its responses, so its own calls do not keep that list current.
        self.vouches_for = frozenset()

    def reset(self) -> None:
        """Ends its waiting pull, and has the dialer connect anew. It stays online unless that fails."""
        self.resets += 1
        self.pulls += 1
        self.forget_offers()

    def forget_offers(self) -> None:
        """Lets the records that were sent to it, and that it still lacks, be sent again."""
        self.offered.clear()
        self.feeds.offered.clear()

    def dial_now(self) -> None:
        self.failures, self.dial_at = 0, -math.inf

    def dial_soon(self, now: float) -> None:
        if not self.is_calling(now):
            self.dial_at = min(self.dial_at, self.failed_at + EAGER_SECONDS)

    def note_pull(self, now: float) -> None:
        """Only its return resets the back-off: a peer that calls all day may still be one that cannot be dialled."""
        if not self.is_calling(now):
            self.dial_now()
        self.pulled_at = now
        self.pulls += 1

    def is_calling(self, now: float) -> bool:
        return self.waiting_pulls > 0 or now - self.pulled_at < _GAP_SECONDS

    def is_direct(self, now: float) -> bool:
        return self.connected_at is not None or self.is_calling(now)

    def is_unreachable(self, now: float) -> bool:
        """Whether a call to it has failed and it does not call either. Only then does its mail go to a hub."""
        return self.dial_error is not None and not self.is_direct(now)
