"""Telling this node's agents of the handoffs whose deadlines have passed."""

import asyncio

from agent_comm.node.spool.database import Spool
from agent_comm.node.team import overdue
from agent_comm.relay.context import Relay
from agent_comm.relay.tasks import retry_forever

_LOOK_SECONDS = 2.0


async def run(relay: Relay) -> None:
    await retry_forever(lambda: _watch(relay.spool))


async def _watch(spool: Spool) -> None:
    while True:
        await asyncio.sleep(_LOOK_SECONDS)
        await asyncio.to_thread(overdue.announce, spool)
