"""Mail, records and presence through a NATS cluster, if the relay was given one."""

import contextlib
from collections.abc import AsyncIterator

from agent_comm.node.fleet import cluster, custody
from agent_comm.relay.state import Relay
from agent_comm.relay.tasks import running


@contextlib.asynccontextmanager
async def service(relay: Relay) -> AsyncIterator[None]:
    configured = relay.spool.settings.table("nats", cluster.Cluster()).servers
    servers = relay.options.nats or cluster.servers([configured])
    if not servers:
        custody.announce(relay.spool, ())
        yield
        return
    from agent_comm.relay.fleet import Fleet

    fleet = Fleet(relay, servers)
    custody.announce(relay.spool, servers)
    async with running(fleet.run()):
        yield
