"""Remembering who is who between transactions, which spares a send a dozen queries.

Triggers draw a new stamp whenever one of TABLES changes, whichever process changes it. What was worked out under one
stamp is never used under another.
"""

from collections.abc import Callable, Hashable
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

from agent_comm.node.spool import Snapshot

TABLES = (
    *("agents", "aliases", "floods", "handoff_outcomes", "meta"),
    *("peers", "remote_agents", "signal_sources", "trust"),
)

# Other nodes can make up any number of names.
_MOST = 4096

P = ParamSpec("P")
T = TypeVar("T")


def remembered(work: Callable[Concatenate[Snapshot, P], T]) -> Callable[Concatenate[Snapshot, P], T]:
    """For a function whose result depends on its positional arguments and TABLES alone, and is never changed."""

    @wraps(work)
    def recall(db: Snapshot, /, *arguments: P.args, **keywords: P.kwargs) -> T:
        memo = _current(db) if db.memo is None else db.memo
        key = work, arguments
        if key not in memo:
            memo[key] = work(db, *arguments, **keywords)
        found: T = memo[key]
        return found

    return recall


def _current(db: Snapshot) -> dict[Hashable, Any]:
    stamp, (known, memo) = db.meta("stamp"), db.spool.memo
    if stamp != known or len(memo) > _MOST:
        memo = {}
        db.spool.memo = stamp, memo
    db.memo = memo
    return memo
