"""Answering other nodes' queries about an agent's state. The agent itself is not involved."""

import asyncio
import logging
import os

from agent_comm.crypto.encoding import Json
from agent_comm.node.agent_state import access, remote
from agent_comm.node.errors import AgentCommError
from agent_comm.node.spool.database import Spool
from agent_comm.node.spool.doorbell import Doorbell
from agent_comm.relay.context import Relay
from agent_comm.relay.tasks import retry_forever, running
from agent_comm.transports import agent_state

log = logging.getLogger(__name__)


async def run(relay: Relay) -> None:
    # ROOT_VARIABLE is for the local user. A client of this process's tools, over HTTP, may read only what is shared.
    os.environ.pop(access.ROOT_VARIABLE, None)
    with relay.spool.doorbell(remote.QUERY_BELL) as bell:
        await retry_forever(lambda: _watch(relay.spool, bell))


async def _watch(spool: Spool, bell: Doorbell) -> None:
    started: set[remote.IncomingQuery] = set()
    async with running() as start:
        while True:
            waiting = remote.waiting(spool)
            for incoming in waiting:
                if incoming not in started:
                    start(_answer(spool, incoming))
            started = set(waiting)
            await bell.wait_async()


async def _answer(spool: Spool, incoming: remote.IncomingQuery) -> None:
    result: Json | AgentCommError
    try:
        with spool.read() as db:
            folder = incoming.folder(db)
        result = await agent_state.read(spool, folder, incoming.query)
    except AgentCommError as refusal:
        result = refusal
    except Exception:
        # One agent's files must not stop everyone's mail.
        log.exception("Could not read the state of %s", incoming.agent)
        result = AgentCommError("The owner's relay failed to read it. Its log has the cause.", code="internal")
    try:
        await asyncio.to_thread(remote.answer, spool, incoming, result)
    except AgentCommError as error:
        log.warning("%s", error)
