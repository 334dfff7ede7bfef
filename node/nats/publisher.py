"""Publishing mail while keeping it: what goes to the cluster, what counts as `relayed`, and what goes again.

Use it from the protocol's thread. Only `save`, `release` and `recover` wait for the write lock, and may run in another.
"""

import math
import threading

import msgspec

from agent_comm.crypto.encoding import unframe
from agent_comm.crypto.envelopes import envelope_id
from agent_comm.node import urls
from agent_comm.node.agents.directory import BROKER
from agent_comm.node.federation.backoff import MAX_RESEND_SECONDS, RESEND_SECONDS
from agent_comm.node.federation.confirms import Confirm, ConfirmQueue
from agent_comm.node.federation.presence import Broker
from agent_comm.node.federation.protocol import SyncProtocol
from agent_comm.node.federation.wire import HEAD_BYTES, Acks
from agent_comm.node.mesh import identity, recovery
from agent_comm.node.nats import checkpoint, feed_sync, record_sync, store, wire
from agent_comm.node.nats.checkpoint import Checkpoint, Extent
from agent_comm.node.nats.feed_sync import FeedReplicator
from agent_comm.node.nats.record_sync import RecordReplicator
from agent_comm.node.nats.wire import StreamEntry, UnsignedMessage
from agent_comm.node.spool.database import Spool, Transaction


def announce(spool: Spool, servers: tuple[str, ...]) -> None:
    """Puts a starting relay's servers on its card. Without any, what an earlier relay left there counts as lost."""
    with spool.read() as db:
        if db.meta(urls.NATS_SERVERS) == " ".join(servers):
            return
    with spool.write() as tx:
        tx.set_meta(urls.NATS_SERVERS, " ".join(servers))
        if not servers:
            recovery.hub_emptied(tx, BROKER)
        identity.publish(tx, identity.load_keys(tx))


class Publisher:
    """It also keeps the checkpoint and the state of record replication, since these commit with its confirms."""

    def __init__(self, protocol: SyncProtocol, broker: Broker) -> None:
        self._protocol, self._spool, self._timer = protocol, protocol.spool, protocol.timer
        self.broker, self._sender = broker, broker.sender
        self._confirms = ConfirmQueue()
        self._writing = threading.Lock()
        self._floor = threading.Lock()
        with self._spool.read() as db:
            self.checkpoint = Checkpoint.load(db)
            self._saved = {key: db.meta(key) for key in (checkpoint.KEY, record_sync.KEY, feed_sync.KEY)}
            self.records = RecordReplicator(self._saved[record_sync.KEY] if self.checkpoint.cursors else "")
            self.feeds = FeedReplicator(self._saved[feed_sync.KEY] if self.checkpoint.cursors else "")
        self._mailbox = wire.mailbox(protocol.roster.me)
        self._clock_offset = 0.0
        # By node: its oldest unanswered row, since when that has waited, and how long it may
        self._stalls: dict[str, tuple[int, float, float]] = {}
        self._overrun_at, self._pause = -math.inf, 0.0

    def set_clock(self, own: StreamEntry) -> None:
        """Learns the cluster's clock from an entry that this node has just published."""
        self._clock_offset = own.time - self._timer()

    def held(self, entry: StreamEntry) -> float:
        """For how many seconds the stream has held an entry."""
        return max(self._timer() + self._clock_offset - entry.time, 0)

    # Sending

    def destinations(self) -> list[str]:
        """The nodes whose mail is published now."""
        paused = self._timer() < self._overrun_at + self._pause
        return [node for node in self._protocol.broker_destinations() if not paused or node in self.broker.online]

    def has_mail(self) -> bool:
        return bool(self._sender.ready(self._protocol.roster, BROKER, self.destinations(), self._timer()))

    def next_batch(self) -> list[UnsignedMessage]:
        """The envelopes to publish. Call `stored` for each before the next batch, or else `start_over`."""
        keys, roster, room = self._protocol.keys, self._protocol.roster, self._spool.settings.limits.request_bytes
        with self._spool.read() as db:
            batch = self._sender.next_batch(
                db, keys, roster, BROKER, self.destinations(), self._timer(), room - HEAD_BYTES
            )
        self._take_confirms(read_at_once=False)
        return [UnsignedMessage(wire.mailbox(_destination(each.data)), wire.ENVELOPE, each.data) for each in batch]

    def stored(self, message: UnsignedMessage, first: int) -> None:
        """Notes that the cluster has confirmed an envelope, in entries from `first` on."""
        self._sender.acknowledge(BROKER, "", Acks([envelope_id(message.body)]), self._timer())
        with self._floor:
            self.checkpoint.floor = min(first, self.checkpoint.floor or first)
            self._take_confirms(read_at_once=_destination(message.body) in self.broker.online)

    def _take_confirms(self, *, read_at_once: bool) -> None:
        while self._sender.confirms:
            confirm = self._sender.confirms.popleft()
            if read_at_once:
                # Receipts need not stay for other ways. If these are lost, their reader notices and asks.
                self._confirms.append(Confirm("delivered", confirm.rows))
            self._confirms.append(confirm)

    def start_over(self) -> None:
        self._sender.forget(BROKER)

    def rewind(self, nodes: list[str]) -> None:
        for node in nodes:
            self._sender.restart(node)

    def stalled(self) -> list[str]:
        """The online nodes that leave mail unanswered. It may have come too early, or been sealed to a lost key."""
        now, found = self._timer(), []
        before, self._stalls = self._stalls, {}
        with self._spool.read() as db:
            if not self._confirms:
                self._sender.resend_unanswered(db, now)
            for node in self._protocol.pending() & self.broker.online:
                if (oldest := db.value(store.OLDEST_RELAYED, node, BROKER)) is None:
                    continue
                _, since, wait = before[node] if before.get(node, (0,))[0] == oldest else (oldest, now, RESEND_SECONDS)
                if now - since >= wait:
                    found.append(node)
                    since, wait = now, min(2 * wait, MAX_RESEND_SECONDS)
                self._stalls[node] = oldest, since, wait
        return found

    def release(self, nodes: list[str]) -> None:
        """Makes the rows that were published for these nodes due again. They go after `rewind`."""
        with self._spool.write() as tx:
            tx.execute_many(store.RESEND_NOW, [(BROKER, node) for node in nodes])

    # What the cluster has lost

    def accept_extent(self, extent: Extent) -> bool:
        """After a fencing check has passed: returns False if the stream has dropped entries that are still needed."""
        self.records.starts_at(extent.first)
        self.feeds.starts_at(extent.first)
        mine = self.checkpoint
        if (mine.floor or math.inf) < extent.first or mine.cursors.get(self._mailbox, math.inf) + 1 < extent.first:
            return False
        mine.top, mine.top_time = extent.last, extent.last_time
        return True

    def recover(self, extent: Extent, *, wiped: bool) -> None:
        """Has mail sent again, and asks for receipts that may be lost. Call it while nothing is read or sent."""
        with self._writing:
            after, records, feeds = Checkpoint(self.checkpoint.owner), RecordReplicator(), FeedReplicator()
            if not wiped:
                cursors = {topic: max(seq, extent.first - 1) for topic, seq in self.checkpoint.cursors.items()}
                after = msgspec.structs.replace(self.checkpoint, cursors=cursors, floor=None)
                records, feeds = self.records, self.feeds
            with self._spool.write() as tx:
                recovery.hub_emptied(tx, BROKER)
                texts = self._write(tx, _texts(after, records, feeds))
            self._confirms.clear()
            self.checkpoint, self.records, self.feeds, self._saved = after, records, feeds, texts
        if not wiped:
            # A backlog that is larger than the stream pushes itself out, and must not do so without end.
            now = self._timer()
            again = now - self._overrun_at < self._pause + MAX_RESEND_SECONDS / 6
            self._overrun_at, self._pause = now, min(max(2 * self._pause, RESEND_SECONDS), MAX_RESEND_SECONDS) * again

    # Saving

    def has_confirms(self) -> bool:
        return bool(self._confirms)

    def save(self) -> None:
        """Commits the confirms with the checkpoint, so that whatever says `relayed` can be checked after a restart."""
        with self._writing:
            if not self._confirms:
                with self._spool.read() as db:
                    answered = not db.row(store.ANY_RELAYED, BROKER)
                with self._floor:
                    if answered and not self._confirms:
                        self.checkpoint.floor = None
                if _texts(self.checkpoint, self.records, self.feeds) == self._saved:
                    return
            with self._confirms.commit(self._spool) as tx:
                texts = self._write(tx, _texts(self.checkpoint, self.records, self.feeds))
            self._saved = texts

    def _write(self, tx: Transaction, texts: dict[str, str]) -> dict[str, str]:
        for key, text in texts.items() - self._saved.items():
            tx.set_meta(key, text)
        return texts


def _texts(mine: Checkpoint, records: RecordReplicator, feeds: FeedReplicator) -> dict[str, str]:
    encoded = msgspec.json.encode(mine).decode()
    return {checkpoint.KEY: encoded, record_sync.KEY: records.text(), feed_sync.KEY: feeds.text()}


def _destination(envelope: bytes) -> str:
    """The node that one of this node's own envelopes is for."""
    return str(unframe(envelope)[0]["to"])
