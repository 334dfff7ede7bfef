"""Calls to a peer over a slow network."""

import asyncio

import pytest

from agent_comm.crypto import signatures
from agent_comm.crypto.keys import Identity
from agent_comm.node.federation.auth import RequestSigner
from agent_comm.node.federation.wire import SYNC_PATH, answer_timeout
from agent_comm.transports.http import peer
from agent_comm.transports.http.peer import PeerConnection


@pytest.mark.anyio
async def test_an_answer_that_keeps_coming_may_outlast_the_time_allowed_for_it_to_begin(monkeypatch):
    laptop, desk, answer = Identity(), Identity(), bytes(30000)
    loop, begun, allowed = asyncio.get_running_loop(), asyncio.Event(), answer_timeout(0) / 2
    monkeypatch.setattr(peer, "answer_timeout", lambda size: begun.set() or answer_timeout(size))

    async def outlast():
        """The loop's clock jumps, so that the times can be long enough for a process that is held up."""
        await begun.wait()
        monkeypatch.setattr(loop, "time", lambda real=loop.time: real() + allowed)
        await asyncio.sleep(0.05)

    async def trickle(reader, writer):
        lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().splitlines()[1:]
        headers = {name.lower(): value for name, value in (line.split(": ", 1) for line in lines)}
        asked = await reader.readexactly(int(headers["content-length"]))
        status, body = (200, answer) if asked else (401, b'{"error": "unknown_challenge"}')
        signed = signatures.sign_response(
            desk, signatures.verify_request("POST", SYNC_PATH, headers), status, body, "c", 0
        )
        head = "".join(f"{name}: {value}\r\n" for name, value in signed.items())
        writer.write(f"HTTP/1.1 {status} -\r\nconnection: close\r\n{head}\r\n".encode() + body[:10000])
        if asked:
            await outlast()
        writer.write(body[10000:])
        writer.close()

    async with await asyncio.start_server(trickle, "127.0.0.1", 0) as server:
        connection = PeerConnection(
            RequestSigner(laptop, desk.id), f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", 10**6
        )
        try:
            assert await connection.call(SYNC_PATH, b"take", allowed) == answer
        finally:
            await connection.close()
