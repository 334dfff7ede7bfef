"""A cache of who is who that lasts between transactions, which spares a send a dozen queries.

Whenever one of TABLES changes, in any process, a trigger sets a new cache version (`stamp` in the `meta` table). A
result that was computed under one version is never used under another.
"""

from collections.abc import Callable, Hashable
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

from agent_comm.node.spool.transaction import Snapshot

TABLES = (
    *("access_rules", "agents", "aliases", "floods", "guest_shares", "handoff_outcomes", "mesh_grants", "meta"),
    *("a2a_callers", "peers", "persons", "remote_agents", "remote_details", "signal_sources", "trust"),
)

# Other nodes can make up any number of names.
_MAX_RESULTS = 4096

P = ParamSpec("P")
T = TypeVar("T")


def cached(work: Callable[Concatenate[Snapshot, P], T]) -> Callable[Concatenate[Snapshot, P], T]:
    """Caches a function that depends only on its positional arguments and TABLES. Never mutate what it returns."""

    @wraps(work)
    def recall(db: Snapshot, /, *arguments: P.args, **keywords: P.kwargs) -> T:
        results = _valid_results(db) if db.results is None else db.results
        key = work, arguments
        if key not in results:
            results[key] = work(db, *arguments, **keywords)
        found: T = results[key]
        return found

    return recall


def _valid_results(db: Snapshot) -> dict[Hashable, Any]:
    version, (known, results) = db.meta("stamp"), db.caches.results
    if version != known or len(results) > _MAX_RESULTS:
        results = {}
        db.caches.results = version, results
    db.results = results
    return results
