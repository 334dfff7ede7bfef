"""The writing that a relay does besides storing what arrives. Outgoing mail waits for none of it."""

import json
import math
import threading

from agent_comm.node.agents.directory import ONLINE_SECONDS
from agent_comm.node.federation import store
from agent_comm.node.federation.presence import Presence
from agent_comm.node.federation.protocol import SyncProtocol
from agent_comm.node.federation.step_events import StepSender
from agent_comm.node.federation.throttle import TokenBucket
from agent_comm.node.mail import queries, retention, steps
from agent_comm.node.mail.store import expire_some
from agent_comm.node.mesh import cards, copies, feed_writer, identity, recovery, roster, rotation
from agent_comm.node.pools import upkeep
from agent_comm.node.settings import DAY
from agent_comm.node.spool.database import Spool, Transaction

# How often this node publishes changes: well below what its peers' throttles let through
_PUBLISH_PER_MINUTE, _PUBLISH_BURST = 60, 20
_THROTTLED_NOTE_SECONDS = 60.0
_RETENTION_SECONDS = 3600.0
# The rows of a table that one transaction drops. Held envelopes go a few at a time, since each may be large.
_MAX_ROWS = 2000
_MAX_HELD = 64


def start(spool: Spool, urls: list[str], *, is_hub: bool) -> None:
    """Tells the mesh that this relay has started, and where it is."""
    with spool.write() as tx:
        keys = identity.load_keys(tx)
        tx.set_meta("run", identity.nonce())
        tx.set_meta("hub", "1" if is_hub else "")
        tx.execute(store.CLEAR_PRESENCE)
        _set_urls(tx, urls)
        identity.ensure_mesh(tx, keys)
        roster.project_again(tx)
        identity.publish(tx, keys)


def _set_urls(tx: Transaction, urls: list[str]) -> None:
    tx.set_meta("urls", json.dumps(urls[: cards.MAX_URLS]))


def moved(spool: Spool, urls: list[str]) -> None:
    """Tells the mesh that this relay has new addresses."""
    with spool.write() as tx:
        _set_urls(tx, urls)
        identity.publish(tx, identity.load_keys(tx))


class Housekeeper:
    """Writes confirms, presence, card, feeds and steps, ends leases and TTLs, tends pools, and applies retention."""

    def __init__(self, protocol: SyncProtocol) -> None:
        self._protocol = protocol
        self._running = threading.Lock()
        self._presence: dict[str, Presence] = {}
        self._presence_at = self._published_at = self._throttled_at = -math.inf
        self._publishing = TokenBucket(_PUBLISH_PER_MINUTE, _PUBLISH_BURST)
        self._steps = StepSender(protocol.spool)
        self._pools = upkeep.Upkeep(protocol.spool)
        self._retention_at = protocol.timer() + 60

    def run(self, presence: dict[str, Presence]) -> None:
        """Does what is due, in any thread. It takes the write lock only if there is something to write."""
        spool = self._protocol.spool
        with self._running:
            now = self._protocol.timer()
            self._write_what_is_due(presence, now)
            self._keep_identity(now)
            self._note_throttled(now)
            self._steps.run(now)
            self._pools.run(now)
            if now > self._retention_at:
                # A failure waits for the next hour, and unfinished work only for the next run.
                self._retention_at = now + _RETENTION_SECONDS
                if _drop_old_rows(spool):
                    self._retention_at = -math.inf
            retention.step_in_relay(spool)

    def _write_what_is_due(self, presence: dict[str, Presence], now: float) -> None:
        spool, confirms = self._protocol.spool, self._protocol.confirms
        with spool.read() as db:
            is_stale = abs(db.now - self._presence_at) >= ONLINE_SECONDS / 3
            presence_due = presence != self._presence or (is_stale and any(p.online for p in presence.values()))
            due = confirms or presence_due or db.row(store.HAS_EXPIRED_OUTBOX, db.now)
            if not (due or queries.is_due(db) or recovery.asks_are_due(db)):
                return
        with confirms.commit(spool) as tx:
            expire_some(tx)
            recovery.queue_asks(tx)
            tx.execute(store.DROP_EXPIRED_OUTBOX, tx.now)
            if presence_due:
                self._write_presence(tx, presence)
        if presence_due:
            self._presence, self._presence_at = presence, tx.now

    def _keep_identity(self, now: float) -> None:
        """Answers a restore or a copy of this node, replaces an old key, and publishes what has changed."""
        protocol = self._protocol
        seen = [protocol.own_feeds_seen.pop() for _ in range(len(protocol.own_feeds_seen))]
        with protocol.spool.read() as db:
            lost = [at.generation for audience, at in seen if feed_writer.has_lost(db, db.meta("node"), audience, at)]
            is_due = lost or copies.is_due(db) or rotation.is_due(db, protocol.keys)
            delay = identity.publish_delay(db, protocol.roster, protocol.keys)
        has_news = delay < math.inf and now - self._published_at >= delay
        if is_due or (has_news and self._publishing.take(1, now)):
            with protocol.spool.write() as tx:
                rotation.step(tx)
                keys = identity.load_keys(tx)
                if lost:
                    copies.outrank(tx, keys, max(lost))
                copies.step(tx, keys)
                identity.publish(tx, keys)
            self._published_at = now

    def _note_throttled(self, now: float) -> None:
        held_back = self._protocol.throttle.held_back
        if held_back and now - self._throttled_at >= _THROTTLED_NOTE_SECONDS:
            with self._protocol.spool.write() as tx:
                while held_back:
                    tx.execute(store.SET_THROTTLED, tx.now, held_back.pop())
            self._throttled_at = now

    def _write_presence(self, tx: Transaction, presence: dict[str, Presence]) -> None:
        for node, p in presence.items():
            seen = p.online or (node in self._presence and self._presence[node].online)
            online_until, last_heard = tx.now + ONLINE_SECONDS if p.online else None, tx.now if seen else None
            tx.execute(store.SET_PRESENCE, online_until, last_heard, p.via, p.error, p.url, node)


def _drop_old_rows(spool: Spool) -> bool:
    """Applies retention in one short transaction. Returns whether it may have left something for another."""
    with spool.write() as tx:
        rotation.forget_retired(tx)
        steps.drop_lapsed(tx)
        upkeep.drop_old_counts(tx)
        tx.execute(store.DROP_OLD_INVITATIONS, tx.now - 30 * DAY)
        handled = tx.execute(store.DROP_OLD_HANDLED, tx.now, _MAX_ROWS).rowcount
        orphans = tx.execute(store.DROP_ORPHANED_OUTBOX, _MAX_ROWS).rowcount
        held = tx.execute(store.DROP_OLD_HELD, tx.now - tx.settings.limits.remote_ttl_days * DAY, _MAX_HELD).rowcount
        return held == _MAX_HELD or _MAX_ROWS in (handled, orphans)
