"""Answering other nodes' queries about an agent's state. The agent itself is not involved."""

import asyncio
import os
from functools import partial

from agent_comm.crypto.encoding import Json
from agent_comm.node.agent_state import access, remote
from agent_comm.node.mesh.peer_queries import Waiting
from agent_comm.node.spool.database import Spool
from agent_comm.relay.context import Relay
from agent_comm.relay.workers import peer_queries
from agent_comm.transports import agent_state


async def run(relay: Relay) -> None:
    # ROOT_VARIABLE is for the local user. A client of this process's tools, over HTTP, may read only what is shared.
    os.environ.pop(access.ROOT_VARIABLE, None)
    await peer_queries.serve(relay.spool, remote.CHANNEL, partial(_read, relay.spool))


async def _read(spool: Spool, waiting: Waiting) -> Json:
    incoming = remote.IncomingQuery.stored(waiting)
    with spool.read() as db:
        folder = incoming.folder(db)
    return await asyncio.to_thread(incoming.fit, await agent_state.read(spool, folder, incoming.query))
