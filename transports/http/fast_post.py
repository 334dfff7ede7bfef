"""Posting bytes to a peer's relay: through httpx, or to a nearby address through a small client of our own.

Each library costs over a tenth on that path. One call takes 0.13 ms of CPU here, 0.40 ms with aiohttp, 0.76 ms with
httpcore and 1.1 ms with httpx, which is built on httpcore. With messages sent one after another, httpcore adds a fifth
to the one-way time. aiohttp adds a tenth to it, and an eighth (9 MiB) to an idle relay's memory.
"""

import asyncio
import time
from collections.abc import Callable, Mapping
from typing import cast
from urllib.parse import urlsplit

import httptools

from agent_comm.crypto.errors import Refused
from agent_comm.node import urls
from agent_comm.node.federation.auth import Response
from agent_comm.transports.http import proxies
from agent_comm.transports.http.client import IDLE_SECONDS, REQUEST_ERRORS, http_client

_MAX_HEAD_BYTES = 64 * 1024

# Is told how many bytes of the answer's body have come. If it raises, the call ends.
OnProgress = Callable[[int], None]


def poster(url: str) -> "_HttpxPoster | _DirectPoster":
    """A client whose `post` fails with OSError. Ours is used only with no TLS, no proxy and no name to resolve."""
    parts = urlsplit(url)
    is_plain = parts.scheme == "http" and urls.is_address(parts.hostname or "")
    if is_plain and urls.is_nearby(url) and not proxies.for_url(url):
        return _DirectPoster(url)
    return _HttpxPoster(url)


class _HttpxPoster:
    def __init__(self, url: str) -> None:
        self._url = url
        self._client = http_client(url)

    async def post(self, path: str, headers: Mapping[str, str], body: bytes, on_progress: OnProgress) -> Response:
        try:
            async with self._client.stream("POST", self._url + path, headers=headers, content=body) as reply:
                answer = bytearray()
                async for chunk in reply.aiter_raw():
                    answer += chunk
                    on_progress(len(answer))
                return Response(reply.status_code, dict(reply.headers), bytes(answer))
        except REQUEST_ERRORS as error:
            raise ConnectionError(str(error)) from error

    async def close(self) -> None:
        await self._client.aclose()


class _DirectPoster:
    def __init__(self, url: str) -> None:
        self._url = urlsplit(url)
        self._usable: set[_KeepAlive] = set()
        self._idle: list[tuple[_KeepAlive, float]] = []

    async def post(self, path: str, headers: Mapping[str, str], body: bytes, on_progress: OnProgress) -> Response:
        connection = await self._connection()
        fields = "".join([f"{name}: {value}\r\n" for name, value in headers.items()])
        head = f"POST {self._url.path}{path} HTTP/1.1\r\nhost: {self._url.netloc}\r\ncontent-length: {len(body)}\r\n"
        try:
            response = await connection.send(f"{head}{fields}\r\n".encode() + body, on_progress)
        except BaseException:
            connection.close()
            raise
        self._idle.append((connection, time.monotonic()))
        return response

    async def _connection(self) -> "_KeepAlive":
        while self._idle:
            connection, since = self._idle.pop()
            if connection in self._usable and time.monotonic() - since < IDLE_SECONDS:
                return connection
            connection.close()
        host, port = self._url.hostname or "", self._url.port or 80
        return (await asyncio.get_running_loop().create_connection(lambda: _KeepAlive(self._usable), host, port))[1]

    async def close(self) -> None:
        for connection in list(self._usable):
            connection.close()


class _KeepAlive(asyncio.Protocol):
    """One connection, with one request at a time. It is in `usable` for as long as it can take another."""

    def __init__(self, usable: set["_KeepAlive"]) -> None:
        self._usable = usable
        self._answer: asyncio.Future[Response] | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._usable.add(self)

    def send(self, request: bytes, on_progress: OnProgress) -> asyncio.Future[Response]:
        self._answer = asyncio.get_running_loop().create_future()
        self._reading = _Reading(on_progress)
        if self in self._usable:
            self._transport.write(request)
        else:
            self._answer.set_exception(ConnectionError())
        return self._answer

    def data_received(self, data: bytes) -> None:
        if self._answer is None or self._answer.done():
            self.close()
            return
        try:
            self._reading.feed(data)
        except (OSError, Refused) as error:
            self._answer.set_exception(error)
            return
        if self._reading.is_whole:
            self._answer.set_result(self._reading.response())
            if not self._reading.keeps_alive:
                self.close()

    def connection_lost(self, error: Exception | None) -> None:
        self._usable.discard(self)
        if self._answer is None or self._answer.done():
            return
        if error is None and self._reading.ends_with_connection:
            self._answer.set_result(self._reading.response())
        else:
            self._answer.set_exception(error if isinstance(error, OSError) else ConnectionError())

    def close(self) -> None:
        self._usable.discard(self)
        self._transport.abort()


class _Reading:
    """One response, as httptools hands it over."""

    def __init__(self, on_progress: OnProgress) -> None:
        self._on_progress = on_progress
        self._parser = httptools.HttpResponseParser(self)
        self._fed = self._size = self._status = 0
        self._headers: dict[str, str] = {}
        self._body: list[bytes] = []
        self.is_whole = self.keeps_alive = False

    def feed(self, data: bytes) -> None:
        self._fed += len(data)
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            raise ConnectionError("the answer is not HTTP") from None
        if self._fed > _MAX_HEAD_BYTES + 2 * self._size:
            raise ConnectionError("the answer's headers do not end")
        if self._size:
            self._on_progress(self._size)

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self._status:
            self._headers[name.decode("latin-1").lower()] = value.decode("latin-1")

    def on_headers_complete(self) -> None:
        if not self._status and (status := self._parser.get_status_code()) >= 200:
            self._status = status
        elif not self._status:
            self._headers.clear()

    def on_body(self, data: bytes) -> None:
        if not self.is_whole:
            self._body.append(data)
            self._size += len(data)

    def on_message_complete(self) -> None:
        self.keeps_alive = not self.is_whole and self._parser.should_keep_alive()
        self.is_whole = self._status > 0

    @property
    def ends_with_connection(self) -> bool:
        return self._status > 0 and not self._headers.keys() & {"content-length", "transfer-encoding"}

    def response(self) -> Response:
        # The parser and this refer to each other, and the garbage collector may not come for hundreds of megabytes.
        del self._parser
        pieces, self._body = self._body, []
        return Response(self._status, self._headers, b"".join(pieces))
