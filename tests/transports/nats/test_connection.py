import asyncio

import pytest

from agent_comm.transports.nats import connection as nats_connection
from support.bridging import eventually


@pytest.mark.anyio
async def test_closing_leaves_nothing_behind_when_the_server_has_stopped_reading(monkeypatch):
    accepted = []

    async def stall(reader, writer):
        accepted.append(writer)
        writer.write(b'INFO {"server_id": "x", "version": "2.10.0", "max_payload": 67108864, "headers": true}\r\n')
        await reader.readuntil(b"PING\r\n")
        writer.write(b"PONG\r\n")
        writer.transport.pause_reading()

    monkeypatch.setattr(nats_connection, "_PING_SECONDS", 0.3)
    before = asyncio.all_tasks()
    async with await asyncio.start_server(stall, "127.0.0.1", 0) as server:
        connection = nats_connection.NatsClient("m" * 16)
        await connection._connect(f"nats://127.0.0.1:{server.sockets[0].getsockname()[1]}", {"pending_size": 0})
        client = connection._client
        socket = client._transport._io_writer.get_extra_info("socket")
        try:
            await connection.on_ring("topic", print)
            await client.publish("large", bytes(32 << 20))
            await eventually(lambda: client.is_closed)
            await connection.close()
            await eventually(lambda: socket.fileno() == -1 and asyncio.all_tasks() <= before)
        finally:
            accepted[0].transport.abort()
