"""Giving undelivered mail another chance, and clearing away mail that has ended."""

import contextlib
from weakref import WeakKeyDictionary

from agent_comm.node import liveness
from agent_comm.node.agents import pruning
from agent_comm.node.errors import AgentCommError
from agent_comm.node.mail import search_index, store
from agent_comm.node.mail.delivery import ASK_FOR_SECONDS
from agent_comm.node.progress import Progress, unseen
from agent_comm.node.settings import DAY
from agent_comm.node.spool.database import Spool

# A step of clean-up reads at most so many windows of so many messages, and cleans one window or so many bytes.
_WINDOWS = 16
_WINDOW = 500
_BATCH_BYTES = 4 * 1024 * 1024


def cleanup(spool: Spool, keep_seconds: float = 0, progress: Progress = unseen) -> int:
    """Removes the text of messages that have ended and whose TTL is `keep_seconds` past.

    The rest of each record stays for good: it is what keeps a repeat from entering an inbox twice. Mail whose fate on
    another node is still open is kept for as long as that node is asked about it.
    """
    store.expire_due(spool)
    with spool.read() as db:
        oldest, newest = (db.value(f"SELECT ifnull({end}(seq), 0) FROM messages") for end in ("min", "max"))
    removed = 0
    after: int | None = 0
    while after is not None:
        progress("Cleaning", max(after - oldest, 0), newest - oldest)
        count, after = clean_some(spool, keep_seconds, after, newest + 1)
        removed += count
    return removed


def clean_some(spool: Spool, keep_seconds: float, after: int, before: int) -> tuple[int, int | None]:
    """One short step of `cleanup` between two `seq`s: how many it cleaned, and how far it came, or None at the end."""
    batch: list[int] = []
    reached: int | None = after
    for _ in range(_WINDOWS):
        # A relay's threads share one reader, so each snapshot is short however much old mail there is.
        with spool.read() as db:
            last = db.value("SELECT seq FROM messages WHERE seq > ? ORDER BY seq LIMIT 1 OFFSET ?", after, _WINDOW - 1)
            reached = last if last is not None and last < before else None
            found = db.rows(
                f"SELECT seq, size FROM messages WHERE seq > ?3 AND seq <= ?4 AND {_ENDED} ORDER BY seq",
                *(db.now - keep_seconds, db.now - ASK_FOR_SECONDS, after, reached or before - 1),
            )
        room = _BATCH_BYTES
        for seq, size in found:
            batch.append(seq)
            if (room := room - size) < 0:
                reached = seq
                break
        if batch or reached is None:
            break
        after = reached
    if not batch:
        return 0, reached
    with spool.write() as tx:
        # Setting `seq` makes SQLite delete the row and insert it anew. Only then does it join half-empty pages and free
        # the rest: a row that shrinks in place leaves room that no later message can use.
        removed = sum(
            tx.execute(
                f"""UPDATE messages SET seq = seq, cleaned = 1, subject = NULL, body = NULL, payload_data = NULL,
                metadata = NULL WHERE seq = ?3 AND {_ENDED}""",
                *(tx.now - keep_seconds, tx.now - ASK_FOR_SECONDS, seq),
            ).rowcount
            for seq in batch
        )
    search_index.forget(spool, batch)
    return removed, reached


_ENDED = """NOT cleaned AND NOT EXISTS (
    SELECT 1 FROM deliveries d WHERE d.message = seq AND (
        d.expires_at > ?1 OR d.due_at IS NOT NULL OR (d.status IN ('queued', 'unconfirmed') AND d.expires_at > ?2)
    ))"""

_PASS = "tidying"
_LOOK_SECONDS = 60.0
_looked: WeakKeyDictionary[Spool, float] = WeakKeyDictionary()


def step_when_idle(spool: Spool) -> None:
    """For a node without a relay. Call it when there is nothing else to do: it nearly always returns at once."""
    if _should_look(spool):
        # Tidying is never the reason that anything else fails, and it is tried again in a minute.
        with contextlib.suppress(AgentCommError):
            if not liveness.relay_is_running(spool.home):
                _step(spool, DAY)


def step_in_relay(spool: Spool) -> None:
    if _should_look(spool):
        _step(spool, 3600)


def _should_look(spool: Spool) -> bool:
    now = spool.clock()
    if abs(now - _looked.get(spool, 0)) < _LOOK_SECONDS:
        return False
    _looked[spool] = now
    return True


def _step(spool: Spool, seconds_between_passes: float) -> None:
    pruning.prune(spool)
    keep = spool.settings.keep_days * DAY
    with spool.read() as db:
        ended_at, after = map(int, (db.meta(_PASS) or "0 0").split())
        # A `seq` is a time in microseconds, so younger mail is ruled out without being read.
        before = int((db.now - keep) * 1e6)
        if abs(db.now - ended_at) < seconds_between_passes or not db.row(
            "SELECT 1 FROM messages WHERE seq < ? LIMIT 1", before
        ):
            return

    reached = clean_some(spool, keep, after, before)[1]
    with spool.write() as tx:
        tx.set_meta(_PASS, f"{int(tx.now)} 0" if reached is None else f"0 {reached}")
    if reached is not None:
        _looked.pop(spool, None)
