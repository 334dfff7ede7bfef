"""Retention: removing the text and files of mail that has ended, on request or by itself.

The automatic clean-up passes over the mail in steps so short that any idle process can take one. The spool remembers
where a pass stands, so short-lived processes finish one between them.
"""

import contextlib
import itertools
from weakref import WeakKeyDictionary

from agent_comm.node import liveness
from agent_comm.node.agents import persons, pruning
from agent_comm.node.errors import AgentCommError
from agent_comm.node.mail import store
from agent_comm.node.mail.delivery import ASK_FOR_SECONDS
from agent_comm.node.progress import Progress, no_progress
from agent_comm.node.settings import DAY
from agent_comm.node.spool import way_back
from agent_comm.node.spool.database import Spool

# A step of clean-up reads at most _MAX_CHUNKS chunks of _CHUNK messages, and cleans one chunk or _BATCH_BYTES.
_MAX_CHUNKS = 16
_CHUNK = 500
_BATCH_BYTES = 4 * 1024 * 1024

# The key in `meta` for when the last pass ended, and how far the present one has come
_PASS = "tidying"
_CHECK_SECONDS = 60.0
_checked_at: WeakKeyDictionary[Spool, float] = WeakKeyDictionary()


def cleanup(spool: Spool, keep_seconds: float = 0, progress: Progress = no_progress) -> int:
    """Removes the text of messages that have ended and whose TTL is `keep_seconds` past.

    The rest of each record stays for good: it is what keeps a repeat from entering an inbox twice. Mail whose fate on
    another node is still open is kept for as long as that node is asked about it.
    """
    store.expire_due(spool)
    with spool.read() as db:
        oldest, newest = db.rows(store.SEQ_RANGE)[0]
    removed = 0
    after: int | None = 0
    while after is not None:
        progress("Cleaning", max(after - oldest, 0), newest - oldest)
        count, after = clean_some(spool, keep_seconds, after, newest + 1)
        removed += count
    with spool.write() as tx:
        tx.execute(store.DELETE_EARLIER_POSTS, tx.now - keep_seconds)
    _remove_files(spool)
    return removed


def _remove_files(spool: Spool, seqs: list[int] | None = None) -> None:
    """Removes the files of these cleaned messages, or else all that no message has."""
    # Imported here, since every poll loads this module and few ever clean anything.
    from agent_comm.node.attachments import folders
    from agent_comm.node.mail import attachments

    if seqs is None:
        attachments.sweep(spool)
    else:
        attachments.remove_unused(spool, [seq for seq in seqs if folders.of_message(spool.home, seq).exists()])


def clean_some(spool: Spool, keep_seconds: float, after: int, before: int) -> tuple[int, int | None]:
    """One short step of `cleanup` between two `seq`s: how many it cleaned, and how far it came, or None at the end."""
    batch: list[int] = []
    reached: int | None = after
    for _ in range(_MAX_CHUNKS):
        # Each snapshot is short however much old mail there is, so that none holds up a checkpoint.
        with spool.read() as db:
            last = db.value(store.NTH_SEQ_AFTER, after, _CHUNK - 1)
            reached = last if last is not None and last < before else None
            ended_by = db.now - keep_seconds, db.now - ASK_FOR_SECONDS
            found = db.rows(store.ENDED_BETWEEN, *ended_by, after, reached or before - 1)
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
        ended_by = tx.now - keep_seconds, tx.now - ASK_FOR_SECONDS
        removed = sum(tx.execute(store.CLEAN_IF_ENDED, *ended_by, seq).rowcount for seq in batch)
        for person, seq in itertools.product(persons.reserved(tx), batch):
            store.trim_thread(tx, person, seq)
    # Imported here, since every poll loads this module and few ever clean anything.
    from agent_comm.node.mail import search_index

    search_index.forget(spool, batch)
    _remove_files(spool, batch)
    return removed, reached


def step_when_idle(spool: Spool) -> None:
    """Takes a step of the automatic clean-up if one is due and no relay runs. It nearly always returns at once."""
    if _is_time_to_check(spool):
        # A failed step must not fail the caller. It is tried again in a minute.
        with contextlib.suppress(AgentCommError):
            if not liveness.relay_is_running(spool.home):
                _step(spool, DAY)


def step_in_relay(spool: Spool) -> None:
    if _is_time_to_check(spool):
        _step(spool, 3600)


def _is_time_to_check(spool: Spool) -> bool:
    now = spool.clock()
    if abs(now - _checked_at.get(spool, 0)) < _CHECK_SECONDS:
        return False
    _checked_at[spool] = now
    return True


def _step(spool: Spool, seconds_between_passes: float) -> None:
    pruning.prune(spool)
    way_back.remove_if_old(spool.home, spool.clock())
    keep = spool.settings.keep_days * DAY
    with spool.read() as db:
        ended_at, after = map(int, (db.meta(_PASS) or "0 0").split())
        # A `seq` is a time in microseconds, so younger mail is ruled out without being read.
        before = int((db.now - keep) * 1e6)
        if abs(db.now - ended_at) < seconds_between_passes or not 0 < db.value(store.SEQ_RANGE) < before:
            return

    reached = clean_some(spool, keep, after, before)[1]
    with spool.write() as tx:
        tx.execute(store.DELETE_EARLIER_POSTS, tx.now - keep)
        tx.set_meta(_PASS, f"{int(tx.now)} 0" if reached is None else f"0 {reached}")
    if reached is not None:
        _checked_at.pop(spool, None)
    else:
        _remove_files(spool)
