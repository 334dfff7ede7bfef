"""The clean-up that nobody asks for: passes over the mail, in steps so short that any idle process can take one.

The spool remembers where a pass stands, so short-lived processes finish one between them.
"""

import contextlib
from weakref import WeakKeyDictionary

from agent_comm.node import sessions
from agent_comm.node.errors import AgentCommError
from agent_comm.node.settings import DAY
from agent_comm.node.spool import Spool
from agent_comm.node.windows import pruning

_PASS = "tidying"
_LOOK_SECONDS = 60.0
_looked: WeakKeyDictionary[Spool, float] = WeakKeyDictionary()


def when_idle(spool: Spool) -> None:
    """For a node without a relay. Call it when there is nothing else to do: it nearly always returns at once."""
    if _should_look(spool):
        # Tidying is never the reason that anything else fails, and it is tried again in a minute.
        with contextlib.suppress(AgentCommError):
            if not sessions.relay_is_running(spool.home):
                _step(spool, DAY)


def in_relay(spool: Spool) -> None:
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
    from agent_comm.node import upkeep

    reached = upkeep.clean_some(spool, keep, after, before)[1]
    with spool.write() as tx:
        tx.set_meta(_PASS, f"{int(tx.now)} 0" if reached is None else f"0 {reached}")
    if reached is not None:
        _looked.pop(spool, None)
