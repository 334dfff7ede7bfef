"""The writing that a relay does besides storing what arrives. None of it is on the way of outgoing mail."""

import json
import math
import threading

from agent_comm.node.agents.directory import ONLINE_SECONDS
from agent_comm.node.federation import confirms, hub
from agent_comm.node.federation.protocol import Exchange, Presence
from agent_comm.node.mail import queries, retention, store
from agent_comm.node.mesh import cards, identity, recovery
from agent_comm.node.mesh.roster import SMALL_MESH
from agent_comm.node.settings import DAY
from agent_comm.node.spool.database import Snapshot, Spool, Transaction

# A card whose only news is that its agents are still there waits this long for the next.
_HEARTBEAT_CARD_SECONDS = 5.0
_TIDY_SECONDS = 3600.0
_TIDY_ROWS = 2000


def start(spool: Spool, urls: list[str], *, is_hub: bool) -> None:
    """Tells the mesh that this relay has started, and where it is."""
    with spool.write() as tx:
        keys = identity.load_keys(tx)
        tx.set_meta("run", identity.nonce())
        tx.set_meta("hub", "1" if is_hub else "")
        tx.execute("UPDATE peers SET online_until = NULL, via = NULL, last_error = NULL")
        _set_urls(tx, urls)
        identity.ensure_mesh(tx, keys)
        identity.publish_card(tx, keys)


def _set_urls(tx: Transaction, urls: list[str]) -> None:
    tx.set_meta("urls", json.dumps(urls[: cards.MAX_URLS]))


def moved(spool: Spool, urls: list[str]) -> None:
    with spool.write() as tx:
        _set_urls(tx, urls)
        identity.publish_card(tx, identity.load_keys(tx))


class Chores:
    def __init__(self, exchange: Exchange) -> None:
        self._exchange = exchange
        self._running = threading.Lock()
        self._presence: dict[str, Presence] = {}
        self._presence_at = self._card_at = -math.inf
        self._tidied_at = exchange.timer() - _TIDY_SECONDS + 60

    def run(self, presence: dict[str, Presence]) -> None:
        """Takes the write lock only if there is something to write. It may run beside the exchange, in a thread."""
        with self._running:
            self._run(presence)

    def _run(self, presence: dict[str, Presence]) -> None:
        spool, pending, now = self._exchange.spool, self._exchange.courier.marks, self._exchange.timer()
        with spool.read() as db:
            card_due = self._card_is_due(db, now)
            vouched = abs(db.now - self._presence_at) < ONLINE_SECONDS / 3 or not any(
                p.online for p in presence.values()
            )
            presence_due = presence != self._presence or not vouched
            dropping = db.row("SELECT 1 FROM outbox WHERE drop_at <= ? LIMIT 1", db.now)
            due = pending or card_due or presence_due or dropping or queries.is_due(db) or recovery.asks_are_due(db)
        if due:
            written = pending.copy()
            with spool.write() as tx:
                for mark in written:
                    confirms.write(tx, mark)
                store.expire_some(tx)
                recovery.queue_asks(tx)
                tx.execute("DELETE FROM outbox WHERE drop_at <= ?", tx.now)
                if card_due:
                    identity.publish_card(tx, identity.load_keys(tx))
                    self._card_at = now
                if presence_due:
                    self._write_presence(tx, presence)
            for _ in written:
                pending.popleft()
            if presence_due:
                self._presence, self._presence_at = presence, tx.now
        if now - self._tidied_at > _TIDY_SECONDS:
            # A failure waits for the next hour, and unfinished work only for the next run.
            self._tidied_at = now
            if _tidy(spool):
                self._tidied_at = -math.inf
        retention.step_in_relay(spool)

    def _card_is_due(self, db: Snapshot, now: float) -> bool:
        known = self._exchange.roster
        if not known.inside:
            return False
        # Every node stores every card, so in a large mesh these come less often.
        crowd = max(len(known.peers) / SMALL_MESH, 1) ** 2
        recent = now - self._card_at < _HEARTBEAT_CARD_SECONDS * crowd
        description = cards.describe(db, self._exchange.keys)
        return not cards.says(known.cards.get(known.me), description, ignoring_last_seen=recent)

    def _write_presence(self, tx: Transaction, presence: dict[str, Presence]) -> None:
        for node, p in presence.items():
            seen = p.online or (node in self._presence and self._presence[node].online)
            tx.execute(
                """UPDATE peers SET online_until = ?, last_heard = ifnull(?, last_heard), via = ?, last_error = ?,
                good_url = ifnull(?, good_url) WHERE id = ? AND admitted""",
                *(tx.now + ONLINE_SECONDS if p.online else None, tx.now if seen else None, p.via, p.error, p.url, node),
            )


def _tidy(spool: Spool) -> bool:
    """One short transaction. Returns whether it may have left something for another."""
    with spool.write() as tx:
        identity.tidy(tx)
        tx.execute("DELETE FROM invitations WHERE expires_at <= ?", tx.now - 30 * DAY)
        handled = tx.execute(
            "DELETE FROM handled WHERE (origin, id) IN (SELECT origin, id FROM handled WHERE drop_at <= ? LIMIT ?)",
            *(tx.now, _TIDY_ROWS),
        )
        orphans = tx.execute(
            """DELETE FROM outbox WHERE seq IN (
                SELECT seq FROM outbox WHERE node IN (SELECT id FROM peers WHERE NOT admitted) LIMIT ?)""",
            _TIDY_ROWS,
        )
        return hub.drop_old(tx) or _TIDY_ROWS in (handled.rowcount, orphans.rowcount)
