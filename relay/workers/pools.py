"""Answering other nodes' queries about this node's pools."""

from functools import partial

from agent_comm.crypto.encoding import Json
from agent_comm.node.mesh.peer_queries import Waiting
from agent_comm.node.pools import channel
from agent_comm.relay import slow_reads
from agent_comm.relay.context import Relay
from agent_comm.relay.workers import peer_queries


async def run(relay: Relay) -> None:
    async def read(query: Waiting) -> Json:
        return await slow_reads.run(relay, "overview", partial(channel.answer, relay.spool, query))

    await peer_queries.serve(relay.spool, channel.CHANNEL, read)
