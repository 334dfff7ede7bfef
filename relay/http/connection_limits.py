"""What one connection may cost, so that callers who never authenticate cannot crowd out those who do.

A connection is a stranger's until a POST on it has succeeded, since every POST needs a signature or a token. Strangers
whom the relay is waiting for share a fixed number of connections and of bytes. A request that is being answered is
never cut, however long it waits for mail.
"""

import asyncio
import sys
from collections import Counter
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from agent_comm.relay.context import Relay

HEAD_BYTES = 64 * 1024
MAX_HEADERS = 100
MAX_STRANGERS = 256
# A request has this long to arrive, and a second more for each few kilobytes of it that have.
REQUEST_SECONDS = 20.0
_BYTES_A_SECOND = 4096
# An /api/v1 request signs its body, so it is a stranger's until all of it is there.
_STRANGER_REQUESTS = 8
_LARGE_HEAD = f"The request's head is more than {HEAD_BYTES:,} bytes or {MAX_HEADERS} headers.".encode()


def _most_strangers() -> int:
    """They leave most of the descriptors to members, calls and files."""
    if sys.platform == "win32":
        return MAX_STRANGERS
    import resource

    descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return MAX_STRANGERS if descriptors < 0 else min(MAX_STRANGERS, descriptors // 4)


class Strangers:
    """Those whom the relay is waiting for, oldest first, with the bytes of each one's unfinished request."""

    def __init__(self, relay: Relay) -> None:
        self.counts = relay.counts
        self._waiting: dict[Connection, int] = {}
        self._bytes = 0
        self._most = _most_strangers()
        self._most_bytes = _STRANGER_REQUESTS * relay.spool.settings.limits.request_bytes

    def add(self, connection: "Connection", received: int = 0) -> None:
        self._waiting[connection] = self._waiting.get(connection, 0) + received
        self._bytes += received
        if len(self._waiting) > self._most:
            # From the busiest address, so that a flood does not push out a member who has only just connected.
            busiest = Counter(each.address for each in self._waiting).most_common(1)[0][0]
            next(each for each in self._waiting if each.address == busiest).drop("crowded")
        while self._bytes > self._most_bytes:
            max(self._waiting, key=self._waiting.__getitem__).drop("crowded")

    def remove(self, connection: "Connection") -> None:
        self._bytes -= self._waiting.pop(connection, 0)


class Connection(HttpToolsProtocol):
    def __init__(self, strangers: Strangers, **given: Any) -> None:
        super().__init__(**given)
        self._strangers = strangers
        self._is_stranger = True
        self._app, self.app = self.app, self._as_stranger
        self._timer: asyncio.TimerHandle | None = None
        # Of the request that is on its way, if one is
        self._since: float | None = None
        self._received = 0
        self._in_head = True

    @property
    def address(self) -> str:
        return self.client[0] if self.client else ""

    def drop(self, reason: str) -> None:
        self._strangers.counts["connections_dropped", reason] += 1
        self._stop_counting()
        self.transport.abort()

    async def _as_stranger(self, scope: Any, receive: Any, send: Any) -> None:
        async def watch(message: Any) -> None:
            if scope["method"] == "POST" and 200 <= message.get("status", 0) < 300:
                self.app = self._app
                self._stop_counting()
            await send(message)

        await self._app(scope, receive, watch)

    def _await_caller(self, received: int = 0) -> None:
        if self._is_stranger:
            self._strangers.add(self, received)

    def _stop_counting(self) -> None:
        self._is_stranger = False
        self._strangers.remove(self)

    def _check_time(self) -> None:
        """One timer serves all the requests of a connection, so that a request sets none of its own."""
        self._timer = None
        if self._since is None:
            return
        left = self._since + REQUEST_SECONDS + self._received / _BYTES_A_SECOND - self.loop.time()
        if left > 0:
            self._timer = self.loop.call_later(min(left, REQUEST_SECONDS), self._check_time)
        else:
            self.drop("slow")

    def _expect_request(self) -> None:
        if self._since is None:
            self._since, self._received = self.loop.time(), 0
            self._timer = self._timer or self.loop.call_later(REQUEST_SECONDS, self._check_time)

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._expect_request()
        self._await_caller()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_counting()
        if self._timer is not None:
            self._timer.cancel()
        self._unset_keepalive_if_required()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        # Even blank lines, which begin no request, start the clock.
        self._expect_request()
        super().data_received(data)
        if self._since is None:
            return
        self._received += len(data)
        if self._in_head and self._received > HEAD_BYTES:
            self._refuse_head()
        self._await_caller(len(data))

    def _refuse_head(self) -> None:
        if not self.transport.is_closing():
            head = b"HTTP/1.1 431 Request Header Fields Too Large\r\nconnection: close\r\ncontent-length: %d\r\n\r\n"
            self.transport.write(head % len(_LARGE_HEAD) + _LARGE_HEAD)
            self.drop("large_head")

    def send_400_response(self, msg: str) -> None:
        if len(self.headers or ()) >= MAX_HEADERS:
            self._refuse_head()
        else:
            super().send_400_response(msg)

    # The parser calls these. An exception in one ends the connection through `send_400_response`.

    def on_message_begin(self) -> None:
        self._expect_request()
        if self.pipeline:
            raise ValueError("Each request that waits behind another costs a hundred times its size.")
        super().on_message_begin()

    def on_header(self, name: bytes, value: bytes) -> None:
        if len(self.headers) >= MAX_HEADERS:
            raise ValueError("Too many headers.")
        super().on_header(name, value)

    def on_headers_complete(self) -> None:
        self._in_head = False
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._since, self._in_head = None, True
        self._strangers.remove(self)
        if self.cycle.response_complete or self.flow.write_paused:
            self._await_caller()
        super().on_message_complete()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        self._await_caller()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._await_caller()
