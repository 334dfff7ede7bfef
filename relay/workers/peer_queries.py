"""The loop that answers other nodes' queries of one kind."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from agent_comm.crypto.encoding import Json
from agent_comm.node.errors import AgentCommError
from agent_comm.node.mesh import peer_queries
from agent_comm.node.mesh.peer_queries import Channel, Waiting
from agent_comm.node.spool.database import Spool
from agent_comm.node.spool.doorbell import Doorbell
from agent_comm.relay.tasks import retry_forever, running

log = logging.getLogger(__name__)

Read = Callable[[Waiting], Awaitable[Json]]


async def serve(spool: Spool, channel: Channel, read: Read) -> None:
    """Answers each query with what `read` returns or raises. None waits for another."""
    with spool.doorbell(channel.query_bell) as bell:
        await retry_forever(lambda: _watch(spool, channel, read, bell))


async def _watch(spool: Spool, channel: Channel, read: Read, bell: Doorbell) -> None:
    started: set[Waiting] = set()
    async with running() as start:
        while True:
            waiting = peer_queries.waiting(spool, channel)
            for query in waiting:
                if query not in started:
                    start(_answer(spool, channel, read, query))
            started = set(waiting)
            await bell.wait_async()


async def _answer(spool: Spool, channel: Channel, read: Read, query: Waiting) -> None:
    result: Json | AgentCommError
    try:
        result = await read(query)
    except AgentCommError as refusal:
        result = refusal
    except Exception:
        # One query must not stop everyone's mail.
        log.exception("Could not answer a %s from %s", channel.query_kind, query.origin)
        result = AgentCommError("The owner's relay failed to read it. Its log has the cause.", code="internal")
    try:
        await asyncio.to_thread(peer_queries.answer, spool, channel, query, result)
    except AgentCommError as error:
        log.warning("%s", error)
