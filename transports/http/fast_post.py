"""Two ways to post bytes to a relay and read its answer: httpx for anywhere, and a short cut for the next room."""

import asyncio
import time
from collections.abc import Callable, Mapping
from typing import Protocol, cast
from urllib.parse import urlsplit

import httptools
import httpx

from agent_comm.crypto.errors import Refused
from agent_comm.node import urls
from agent_comm.node.federation.auth import Response
from agent_comm.transports.http.client import IDLE_SECONDS, http_client

_HEAD_BYTES = 64 * 1024

Progress = Callable[[int], None]


class Poster(Protocol):
    async def post(self, path: str, headers: Mapping[str, str], body: bytes, progress: Progress) -> Response:
        """Tells `progress` how much of the answer's body has come, and stops if that raises. Failures are OSErrors."""

    async def close(self) -> None: ...


def poster(url: str) -> Poster:
    """httpx costs 1.5 ms a call, which is most of a message's way across a LAN. The short cut serves only where
    there is no TLS, no proxy and no choice among a name's addresses."""
    parts = urlsplit(url)
    if parts.scheme == "http" and urls.is_address(parts.hostname or "") and urls.is_nearby(url):
        return _Direct(url)
    return _General(url)


class _General:
    def __init__(self, url: str) -> None:
        self._url = url
        self._client = http_client(url)

    async def post(self, path: str, headers: Mapping[str, str], body: bytes, progress: Progress) -> Response:
        try:
            async with self._client.stream("POST", self._url + path, headers=headers, content=body) as reply:
                answer = bytearray()
                async for chunk in reply.aiter_raw():
                    answer += chunk
                    progress(len(answer))
                return Response(reply.status_code, dict(reply.headers), bytes(answer))
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise ConnectionError(str(error)) from error

    async def close(self) -> None:
        await self._client.aclose()


class _Direct:
    def __init__(self, url: str) -> None:
        self._url = urlsplit(url)
        self._lines: set[_Line] = set()
        self._idle: list[tuple[_Line, float]] = []

    async def post(self, path: str, headers: Mapping[str, str], body: bytes, progress: Progress) -> Response:
        line = await self._line()
        fields = "".join([f"{name}: {value}\r\n" for name, value in headers.items()])
        head = f"POST {self._url.path}{path} HTTP/1.1\r\nhost: {self._url.netloc}\r\ncontent-length: {len(body)}\r\n"
        try:
            response = await line.ask(f"{head}{fields}\r\n".encode() + body, progress)
        except BaseException:
            line.close()
            raise
        self._idle.append((line, time.monotonic()))
        return response

    async def _line(self) -> "_Line":
        while self._idle:
            line, since = self._idle.pop()
            if line in self._lines and time.monotonic() - since < IDLE_SECONDS:
                return line
            line.close()
        host, port = self._url.hostname or "", self._url.port or 80
        return (await asyncio.get_running_loop().create_connection(lambda: _Line(self._lines), host, port))[1]

    async def close(self) -> None:
        for line in list(self._lines):
            line.close()


class _Line(asyncio.Protocol):
    """One connection, with one request at a time. It is in `open_lines` for as long as it can take another."""

    def __init__(self, open_lines: set["_Line"]) -> None:
        self._open_lines = open_lines
        self._answer: asyncio.Future[Response] | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._open_lines.add(self)

    def ask(self, request: bytes, progress: Progress) -> asyncio.Future[Response]:
        self._answer = asyncio.get_running_loop().create_future()
        self._reading = _Reading(progress)
        if self in self._open_lines:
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
        self._open_lines.discard(self)
        if self._answer is None or self._answer.done():
            return
        if error is None and self._reading.ends_with_connection:
            self._answer.set_result(self._reading.response())
        else:
            self._answer.set_exception(error if isinstance(error, OSError) else ConnectionError())

    def close(self) -> None:
        self._open_lines.discard(self)
        self._transport.abort()


class _Reading:
    """One response, as httptools hands it over."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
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
        if self._fed > _HEAD_BYTES + 2 * self._size:
            raise ConnectionError("the answer's headers do not end")
        if self._size:
            self._progress(self._size)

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
