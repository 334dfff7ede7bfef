"""Joining and leaving through a NATS cluster. A command does these itself, with or without a running relay."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Sequence

from agent_comm.crypto.encoding import loads
from agent_comm.crypto.errors import Refused
from agent_comm.crypto.records import Record
from agent_comm.crypto.schema import convert
from agent_comm.node.errors import AgentCommError
from agent_comm.node.federation.auth import ErrorBody
from agent_comm.node.federation.backoff import backoff
from agent_comm.node.federation.protocol import SyncProtocol
from agent_comm.node.mesh.pairing import Application
from agent_comm.node.nats import cluster, record_sync, wire
from agent_comm.node.nats.consumer import JOIN_SECONDS
from agent_comm.node.nats.wire import StreamMessage, UnsignedMessage
from agent_comm.node.spool.database import Spool
from agent_comm.transports.nats.connection import NO_STREAM, NatsClient
from agent_comm.transports.nats.options import Access


@contextlib.asynccontextmanager
async def _connected(access: Access, servers: Sequence[str], mesh: str) -> AsyncIterator[NatsClient]:
    connection = await NatsClient.open(access, servers, mesh)
    try:
        await connection.ensure_stream(access.cluster, allow_fewer=False)
        yield connection
    finally:
        await connection.close()


async def join(spool: Spool, application: Application, servers: Sequence[str], *, chosen: bool) -> bytes:
    """Returns the inviter's answer. `chosen` says that the user named the servers, and not the invitation."""
    access = Access(spool)
    if not chosen and access.cluster.servers:
        servers = cluster.servers([access.cluster.servers])
    elif not chosen and access.cluster.has_secret:
        raise AgentCommError(
            f"The invitation names NATS at {','.join(servers)}, but credentials go only to servers that you name. If "
            "those are yours, give them with --url, or as servers in the [nats] table of config.toml.",
            code="bad_config",
        )
    try:
        async with asyncio.timeout(JOIN_SECONDS + 5):
            for failures in range(8):
                try:
                    async with _connected(access, servers, application.invitation.mesh) as connection:
                        return await _apply(connection, application)
                except AgentCommError as error:
                    # The stream may be only moments old, and a repeated request is harmless.
                    if error.code != NO_STREAM:
                        raise
                await asyncio.sleep(backoff(failures))
    except TimeoutError:
        pass
    raise AgentCommError(
        "The inviting node did not answer through NATS. Check that its relay runs, with the same cluster and account.",
        code="unreachable",
    )


async def _apply(connection: NatsClient, application: Application) -> bytes:
    """Publishes the join request, and reads this node's mailbox until the inviter's answer to it comes."""
    invitation, identity = application.invitation, application.keys.identity
    inbox, there = wire.mailbox(identity.id), wire.mailbox(invitation.inviter)
    rung = asyncio.Event()
    await connection.on_ring(inbox, lambda _: rung.set())
    _, cursor, data = await connection.post(identity, UnsignedMessage(there, wire.JOIN, application.body))
    request = StreamMessage.read(data, invitation.mesh, there).id
    while True:
        rung.clear()
        entry = await connection.entry(cursor + 1, inbox)
        if entry is None:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(rung.wait(), 2)
            continue
        cursor = entry.seq
        try:
            message = StreamMessage.read(entry.data, invitation.mesh, inbox)
            if (message.signer, message.head.answers) != (invitation.inviter, request):
                continue
            body = message.body(await connection.parts(message))
        except Refused:
            continue
        if (answer := loads(body)).get("error"):
            raise convert(answer, ErrorBody).declined()
        return body


async def say_goodbye(protocol: SyncProtocol, servers: Sequence[str], farewell: Record) -> None:
    roster = protocol.roster
    async with _connected(Access(protocol.spool), servers, roster.mesh) as connection:
        for message in record_sync.messages(roster, [farewell]):
            await connection.post(protocol.keys.identity, message)
