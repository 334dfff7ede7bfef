"""Opening a node, which makes its home, keys and spool on first use, and wiring its packages together."""

import time
from collections.abc import Callable
from functools import cache

from agent_comm.node.home import Home
from agent_comm.node.mail import groups, pooling
from agent_comm.node.mesh import events
from agent_comm.node.settings import Settings
from agent_comm.node.spool import library
from agent_comm.node.spool.database import UNWATCHED, Spool
from agent_comm.node.spool.migrating import Migration


@cache
def _event_handlers() -> dict[str, events.Handler]:
    from agent_comm.node.agent_state import remote
    from agent_comm.node.federation import step_events
    from agent_comm.node.person import closing, handoffs
    from agent_comm.node.pools import handlers as pools
    from agent_comm.node.supervision import channel
    from agent_comm.node.team import handlers
    from agent_comm.node.transfers import progress

    modules = handlers, remote, channel, progress, closing, handoffs, step_events, pools
    return {kind: handler for module in modules for kind, handler in module.HANDLERS.items()}


def _group_addressing() -> groups.GroupAddressing:
    from agent_comm.node.team import posts

    return posts


@cache
def _pool_rules() -> pooling.PoolRules:
    from agent_comm.node.pools import tasks

    return tasks


# The lower packages call these without importing them. They load on first use, so local mail starts quickly.
events.handlers = _event_handlers
groups.addressing = _group_addressing
pooling.rules = _pool_rules


def open_spool(home: Home, clock: Callable[[], float] = time.time, migration: Migration | None = UNWATCHED) -> Spool:
    library.check()
    home.create()
    spool = Spool(home, Settings.load(home.config), clock, migration)
    try:
        with spool.read() as db:
            known = db.meta("node")
        if not known:
            # Imported here so that sending and reading load no cryptography.
            from agent_comm.node.mesh import identity

            identity.adopt(spool)
    except BaseException:
        spool.close()
        raise
    return spool
