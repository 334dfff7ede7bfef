"""Getting the report on pools from the node that holds them."""

import asyncio
from functools import partial

from agent_comm.crypto.encoding import Json
from agent_comm.node.agents.directory import LOCAL, Directory
from agent_comm.node.errors import AgentCommError
from agent_comm.node.mail import pooling, routing
from agent_comm.node.mesh.peer_queries import outcome
from agent_comm.node.names import POOL
from agent_comm.node.pools import channel, report
from agent_comm.node.spool.database import Spool
from agent_comm.transports.peer_queries import is_online, wait, why_silent

_WAIT_SECONDS = 10.0
# A node that is known to be offline gets only long enough to show that it is back.
_OFFLINE_SECONDS = 3.0


async def show(spool: Spool, given: str | None = None) -> Json:
    """The report on a pool such as `work` or `work@hub`, on all of a node's as `@hub`, or else on all of this one's."""
    address = routing.normalise(pooling.as_address(given or ""))
    with spool.read() as db:
        directory = Directory(db)
        node = routing.pool_node(directory, address)
        pool = "" if address.partition("@")[0] == POOL else pooling.pool_name(address)
        name = directory.node_name(node)
    if node != LOCAL:
        return {"node": name, **await _ask(spool, node, pool), "elsewhere": []}
    return {"node": name, **await asyncio.to_thread(_read_here, spool, pool)}


def _read_here(spool: Spool, pool: str) -> Json:
    found = channel.read(spool, pool)
    with spool.read() as db:
        return found | {"elsewhere": [each for each in report.elsewhere(db) if pool in ("", each.partition("@")[0])]}


async def _ask(spool: Spool, node: str, pool: str) -> Json:
    with spool.read() as db:
        is_running, why = Directory(db).relay_running, why_silent(db, node)
    if is_running:
        with spool.doorbell(channel.CHANNEL.answer_bell) as bell:
            id = await asyncio.to_thread(channel.post, spool, node, pool, _WAIT_SECONDS)
            is_likely = partial(is_online, spool, node)
            if found := await wait(bell, partial(outcome, spool, id), _WAIT_SECONDS, is_likely, _OFFLINE_SECONDS):
                return found
    raise AgentCommError(f"Only the node that holds a pool can show it. {why}", code="unreachable")
