import asyncio
import contextlib

import pytest

from agent_comm import AgentCommError
from agent_comm.transports.nats import connection as nats_connection
from support.bridging import eventually

pytestmark = pytest.mark.anyio


@contextlib.asynccontextmanager
async def stalled():
    """A connection to a server that has stopped reading, and the server's end of it."""
    accepted = []

    async def stall(reader, writer):
        accepted.append(writer)
        writer.write(b'INFO {"server_id": "x", "version": "2.10.0", "max_payload": 67108864, "headers": true}\r\n')
        await reader.readuntil(b"PING\r\n")
        writer.write(b"PONG\r\n")
        writer.transport.pause_reading()

    async with await asyncio.start_server(stall, "127.0.0.1", 0) as server:
        connection = nats_connection.NatsClient("m" * 16)
        await connection._connect(f"nats://127.0.0.1:{server.sockets[0].getsockname()[1]}", {"pending_size": 0})
        try:
            yield connection, accepted[0].transport
        finally:
            accepted[0].transport.abort()


async def test_closing_leaves_nothing_behind_when_the_server_has_stopped_reading(monkeypatch):
    monkeypatch.setattr(nats_connection, "_PING_SECONDS", 0.3)
    before = asyncio.all_tasks()
    async with stalled() as (connection, _):
        client = connection._client
        socket = client._transport._io_writer.get_extra_info("socket")
        await connection.on_ring("topic", print)
        await client.publish("large", bytes(32 << 20))
        await eventually(lambda: client.is_closed)
        await connection.close()
        await eventually(lambda: socket.fileno() == -1 and asyncio.all_tasks() <= before)


async def test_a_connection_that_breaks_with_bytes_still_to_write_counts_as_lost_at_once():
    async with stalled() as (connection, server_end):
        # The first blocks the client's writer, so the second stays in the client.
        await connection._client.publish("large", bytes(32 << 20))
        await eventually(lambda: not connection._client.pending_data_size)
        await connection._client.publish("small", b"x")
        server_end.abort()
        with pytest.raises(AgentCommError, match="was lost"):
            await asyncio.wait_for(connection.fail_when_closed(), 10)
        await connection.close()
