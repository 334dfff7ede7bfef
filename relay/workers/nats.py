"""Mail, records and presence through a NATS cluster, if the relay was given one."""

import contextlib
from collections.abc import AsyncIterator

from agent_comm.node import settings
from agent_comm.node.nats import cluster, publisher
from agent_comm.relay.context import Relay
from agent_comm.relay.tasks import running


@contextlib.asynccontextmanager
async def service(relay: Relay) -> AsyncIterator[None]:
    configured = relay.spool.settings.table("nats", settings.NatsSettings()).servers
    servers = relay.options.nats or cluster.servers([configured])
    if not servers:
        publisher.announce(relay.spool, ())
        yield
        return
    from agent_comm.relay.workers.nats_connection import NatsWorker

    worker = NatsWorker(relay, servers)
    publisher.announce(relay.spool, servers)
    async with running(worker.run()):
        yield
