"""Requests that never authenticate, sent to a relay on loopback as fast as it answers them."""

import asyncio
import contextlib
import multiprocessing
from collections.abc import Iterator
from multiprocessing.synchronize import Event

import uvloop

from agent_comm.crypto.keys import Identity
from agent_comm.crypto.signatures import sign_request
from agent_comm.node.federation.wire import SYNC_PATH
from agent_comm.relay.http.admission import BURST

_MAX_REQUESTS, _MAX_SECONDS = 200_000, 120


def _request() -> bytes:
    """The dearest kind: it is signed by a stranger, so the relay checks it and signs its refusal."""
    stranger = Identity()
    headers = sign_request(stranger, stranger.id, SYNC_PATH, b"", "0", 0) | {"host": "relay", "content-length": "0"}
    lines = [f"POST {SYNC_PATH} HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items()), "", ""]
    return "\r\n".join(lines).encode()


async def _flood(port: int, connections: int, keep_alive: bool, under_way: Event) -> None:
    request, numbers = _request(), iter(range(_MAX_REQUESTS))

    async def caller() -> None:
        writer = None
        for number in numbers:
            if writer is None:
                reader, writer = await asyncio.open_connection("127.0.0.1", port)
            writer.write(request)
            await reader.readuntil(b"}")
            if not keep_alive:
                writer.close()
                writer = None
            if number == 1.2 * BURST:
                under_way.set()

    await asyncio.wait_for(asyncio.gather(*(caller() for _ in range(connections))), _MAX_SECONDS)


def _run(port: int, connections: int, keep_alive: bool, under_way: Event) -> None:
    uvloop.run(_flood(port, connections, keep_alive, under_way))


@contextlib.contextmanager
def running(port: int, connections: int, *, keep_alive: bool) -> Iterator[None]:
    under_way = multiprocessing.Event()
    process = multiprocessing.Process(target=_run, args=(port, connections, keep_alive, under_way), daemon=True)
    process.start()
    try:
        has_begun = under_way.wait(_MAX_SECONDS)
        yield
        if not (has_begun and process.is_alive()):
            raise SystemExit("The flood did not last as long as the measurement.")
    finally:
        process.kill()
        process.join()
