"""Joining and leaving through a NATS cluster. A command does these itself, with or without a running relay."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Sequence

from agent_comm.crypto.encoding import MAX_INTEGER, Fields, loads
from agent_comm.crypto.errors import Refused
from agent_comm.crypto.records import Record
from agent_comm.node.errors import AgentCommError
from agent_comm.node.federation.peer import backoff
from agent_comm.node.federation.protocol import Exchange
from agent_comm.node.mesh.pairing import Application
from agent_comm.node.nats import cluster, record_sync, wire
from agent_comm.node.nats.consumer import JOIN_SECONDS
from agent_comm.node.nats.wire import Draft, Posting
from agent_comm.node.spool.database import Spool
from agent_comm.transports.nats.connection import NO_STREAM, Connection
from agent_comm.transports.nats.options import Access


@contextlib.asynccontextmanager
async def _visit(access: Access, servers: Sequence[str], mesh: str) -> AsyncIterator[Connection]:
    connection = await Connection.open(access, servers, mesh)
    try:
        await connection.ensure_stream(access.cluster, settle_for_fewer=False)
        yield connection
    finally:
        await connection.close()


async def join(spool: Spool, application: Application, servers: Sequence[str], *, chosen: bool) -> bytes:
    """The inviter's answer. `chosen` says that the user named the servers, and not the invitation."""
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
                    async with _visit(access, servers, application.invitation.mesh) as connection:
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


async def _apply(connection: Connection, application: Application) -> bytes:
    invitation, identity = application.invitation, application.keys.identity
    inbox, there = wire.mailbox(identity.id), wire.mailbox(invitation.inviter)
    rung = asyncio.Event()
    await connection.on_ring(inbox, lambda _: rung.set())
    _, cursor, data = await connection.post(identity, Draft(there, wire.JOIN, application.body))
    request = Posting.read(data, invitation.mesh, there).head.id
    while True:
        rung.clear()
        entry = await connection.entry(cursor + 1, inbox)
        if entry is None:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(rung.wait(), 2)
            continue
        cursor = entry.seq
        try:
            posting = Posting.read(entry.data, invitation.mesh, inbox)
            if (posting.signer, posting.head.fields.text("answers", "")) != (invitation.inviter, request):
                continue
            body = posting.body(await connection.parts(posting))
        except Refused:
            continue
        answer = Fields(loads(body))
        if code := answer.text("error", "", maximum=64):
            raise Refused(answer.text("message", code, maximum=MAX_INTEGER)[:1000], code=code)
        return body


async def say_goodbye(exchange: Exchange, servers: Sequence[str], farewell: Record) -> None:
    known = exchange.roster
    async with _visit(Access(exchange.spool), servers, known.mesh) as connection:
        for draft in record_sync.drafts(known, [farewell]):
            await connection.post(exchange.keys.identity, draft)
