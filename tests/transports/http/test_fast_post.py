"""Both ways of posting read the same answers, however a server or a proxy words them."""

import asyncio
import contextlib
import gc
import tracemalloc

import pytest

from agent_comm.crypto.errors import Refused
from agent_comm.transports.http import fast_post

pytestmark = pytest.mark.anyio

OK = b"HTTP/1.1 200 OK\r\nX-Said: yes\r\n"
WHOLE = OK + b"Content-Length: 5\r\n\r\nhello"
CLOSE = None


@contextlib.asynccontextmanager
async def answering(host, *answers):
    """A poster, and the requests by connection of a server that gives these answers in turn."""
    left, connections = list(answers), []

    async def serve(reader, writer):
        connections.append(requests := [])
        with contextlib.closing(writer), contextlib.suppress(OSError, asyncio.IncompleteReadError):
            while True:
                requests.append(await reader.readuntil(b"\r\n\r\nbody"))
                writer.write(left.pop(0))
                await writer.drain()
                if left[:1] == [CLOSE]:
                    return left.pop(0)

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        poster = fast_post.poster(f"http://{host}:{server.sockets[0].getsockname()[1]}/prefix")
        try:
            yield poster, connections
        finally:
            await poster.close()


async def post(poster, on_progress=lambda size: None):
    return await poster.post("/sync", {"x-asked": "this"}, b"body", on_progress)


@pytest.fixture(params=["127.0.0.1", "localhost"], ids=["direct", "httpx"])
def host(request):
    return request.param


@pytest.mark.parametrize(
    "answer",
    [
        [WHOLE],
        [OK + b"Transfer-Encoding: chunked\r\n\r\n2\r\nhe\r\n3\r\nllo\r\n0\r\nX-Said: trailer\r\n\r\n"],
        [OK + b"\r\nhello", CLOSE],
        [b"HTTP/1.1 103 Early Hints\r\nX-Early: yes\r\n\r\n" + WHOLE],
    ],
    ids=["length", "chunks", "until-closed", "interim"],
)
async def test_each_way_of_ending_an_answer_is_read(host, answer):
    async with answering(host, *answer) as (poster, connections):
        response = await post(poster)
    assert (response.status, response.headers["x-said"], response.body) == (200, "yes", b"hello")
    assert "x-early" not in response.headers
    request = connections[0][0].lower()
    assert request.startswith(b"post /prefix/sync http/1.1\r\n") and b"\r\nx-asked: this\r\n" in request


async def test_a_connection_is_used_again_until_the_server_says_to_close_it(host):
    closing = OK + b"Connection: close\r\nContent-Length: 5\r\n\r\nhello"
    async with answering(host, WHOLE, closing, WHOLE) as (poster, connections):
        assert [(await post(poster)).body for _ in range(3)] == [b"hello"] * 3
    assert [len(requests) for requests in connections] == [2, 1]


@pytest.mark.parametrize(
    "answer",
    [[b"", CLOSE], [WHOLE[:-1], CLOSE], [b"SSH-2.0-OpenSSH\r\n\r\n"], [OK + b"X-Long: " + b"x" * 300_000]],
    ids=["none", "cut-short", "not-http", "endless-header"],
)
async def test_a_broken_answer_is_an_error_and_the_next_call_starts_afresh(host, answer):
    async with answering(host, *answer, WHOLE) as (poster, _):
        with pytest.raises(OSError):
            await post(poster)
        assert (await post(poster)).body == b"hello"


async def test_the_caller_can_stop_an_answer_that_grows_too_large(host):
    def on_progress(size):
        if size > 1000:
            raise Refused("Too large.")

    async with answering(host, OK + b"Content-Length: 999999999\r\n\r\n" + bytes(5000), WHOLE) as (poster, _):
        with pytest.raises(Refused):
            await post(poster, on_progress)
        assert (await post(poster)).body == b"hello"


async def test_answers_are_freed_without_the_garbage_collector():
    large = OK + b"Content-Length: 1000000\r\n\r\n" + bytes(1_000_000)
    async with answering("127.0.0.1", *[large] * 20) as (poster, _):
        gc.disable()
        tracemalloc.start()
        try:
            for _ in range(20):
                request = bytes(1_000_000)
                await post(poster, lambda size, request=request: None)
            assert tracemalloc.get_traced_memory()[0] < 6_000_000
        finally:
            tracemalloc.stop()
            gc.enable()
