"""What one connection may cost, so that callers who never authenticate cannot crowd out those who do.

A connection is unauthenticated until a POST on it has succeeded, since every POST needs a signature or a token. While
the relay waits for their callers, such connections share a fixed number of places and of bytes. A request that is being
answered is never cut, however long it waits for mail. admission.py limits how often one starts.
"""

import asyncio
from collections import Counter
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from agent_comm.relay import descriptors
from agent_comm.relay.context import Relay
from agent_comm.relay.http.admission import Admission
from agent_comm.relay.http.requests import AUTHENTICATED

_MAX_HEAD_BYTES = 64 * 1024
_MAX_HEADERS = 100
_MAX_UNAUTHENTICATED = 256
# A request has this long to arrive, and a second more for each few kilobytes of it that have.
_REQUEST_SECONDS = 20.0
_BYTES_A_SECOND = 4096
# An /api/v1 request signs its body, so it is unauthenticated until all of it is there. This many may be held at once.
_MAX_FULL_BODIES = 8
_LARGE_HEAD = f"The request's head is more than {_MAX_HEAD_BYTES:,} bytes or {_MAX_HEADERS} headers.".encode()


class Unauthenticated:
    """The unauthenticated connections that the relay waits for, oldest first, with the bytes that each has sent."""

    def __init__(self, relay: Relay) -> None:
        self.counts = relay.counts
        self.admission = Admission()
        self._waiting: dict[LimitedConnection, int] = {}
        self._bytes = 0
        self._max_connections = descriptors.within_a_quarter(_MAX_UNAUTHENTICATED)
        self._max_bytes = _MAX_FULL_BODIES * relay.spool.settings.limits.request_bytes

    def add(self, connection: "LimitedConnection", received: int = 0) -> None:
        self._waiting[connection] = self._waiting.get(connection, 0) + received
        self._bytes += received
        if len(self._waiting) > self._max_connections:
            # From the busiest address, so that a flood does not push out a member who has only just connected.
            busiest = Counter(each.address for each in self._waiting).most_common(1)[0][0]
            next(each for each in self._waiting if each.address == busiest).drop("crowded")
        while self._bytes > self._max_bytes:
            max(self._waiting, key=self._waiting.__getitem__).drop("crowded")

    def remove(self, connection: "LimitedConnection") -> None:
        self._bytes -= self._waiting.pop(connection, 0)


class LimitedConnection(HttpToolsProtocol):
    """uvicorn's HTTP protocol, with limits on a request's head, its time to arrive and pipelining.

    uvicorn has no setting or hook for these: ASGI sees a request only once its head is whole, and `limit_concurrency`
    refuses members too. The base class is not public, so pyproject.toml caps uvicorn's version.
    """

    def __init__(self, unauthenticated: Unauthenticated, **given: Any) -> None:
        super().__init__(**given)
        self._unauthenticated = unauthenticated
        self._is_counted = True
        self._app, self.app = self.app, self._run_unauthenticated
        self._timer: asyncio.TimerHandle | None = None
        # When the request that is arriving began, or None if none is, and how many bytes of it have come
        self._since: float | None = None
        self._received = 0
        self._in_head = True
        # The turn that a request waits for, and how many before it on this connection have not authenticated
        self._turn: asyncio.Future[None] | None = None
        self._failures = 0

    @property
    def address(self) -> str:
        return self.client[0] if self.client else ""

    def drop(self, reason: str) -> None:
        self._unauthenticated.counts["connections_dropped", reason] += 1
        self._stop_counting()
        self.transport.abort()

    async def _run_unauthenticated(self, scope: Any, receive: Any, send: Any) -> None:
        async def watch(message: Any) -> None:
            if status := message.get("status"):
                if has_posted := scope["method"] == "POST" and 200 <= status < 300:
                    self.app = self._app
                    self._stop_counting()
                is_authenticated = has_posted or AUTHENTICATED in scope
                self._unauthenticated.admission.settle(self._received, is_authenticated=is_authenticated)
                self._failures += not is_authenticated
            await send(message)

        await self._await_turn()
        if self.transport.is_closing():
            # Unless the request's cycle knows that its caller has gone, uvicorn logs the lack of a response.
            send.__self__.disconnected = True
        else:
            await self._app(scope, receive, watch)

    async def _await_turn(self) -> None:
        """A request that waits takes one of the shared places. Its wait ends with its connection."""
        if self._is_counted and (turn := self._unauthenticated.admission.ask(self.address, self._failures)):
            self._unauthenticated.counts["requests_delayed", "unauthenticated"] += 1
            self._turn = turn
            self._await_caller()
            await asyncio.wait([turn])
            self._turn = None
            if self._since is None and not self.flow.write_paused:
                self._unauthenticated.remove(self)

    def _await_caller(self, received: int = 0) -> None:
        if self._is_counted:
            self._unauthenticated.add(self, received)

    def _stop_counting(self) -> None:
        self._is_counted = False
        self._unauthenticated.remove(self)
        if self._turn:
            self._turn.cancel()

    def _check_time(self) -> None:
        """Drops a request that is too slow. One timer serves all of a connection's requests, which is cheaper."""
        self._timer = None
        if self._since is None:
            return
        left = self._since + _REQUEST_SECONDS + self._received / _BYTES_A_SECOND - self.loop.time()
        if left > 0:
            self._timer = self.loop.call_later(min(left, _REQUEST_SECONDS), self._check_time)
        else:
            self.drop("slow")

    def _expect_request(self) -> None:
        if self._since is None:
            self._since, self._received = self.loop.time(), 0
            self._timer = self._timer or self.loop.call_later(_REQUEST_SECONDS, self._check_time)

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._expect_request()
        self._await_caller()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_counting()
        if self._timer is not None:
            self._timer.cancel()
        # After an error uvicorn leaves this timer running, and it would hold the connection's memory.
        self._unset_keepalive_if_required()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        # Even blank lines, which begin no request, start the clock.
        self._expect_request()
        super().data_received(data)
        if self._since is None:
            return
        self._received += len(data)
        if self._in_head and self._received > _MAX_HEAD_BYTES:
            self._refuse_head()
        self._await_caller(len(data))

    def _refuse_head(self) -> None:
        if not self.transport.is_closing():
            head = b"HTTP/1.1 431 Request Header Fields Too Large\r\nconnection: close\r\ncontent-length: %d\r\n\r\n"
            self.transport.write(head % len(_LARGE_HEAD) + _LARGE_HEAD)
            self.drop("large_head")

    def send_400_response(self, msg: str) -> None:
        if len(self.headers or ()) >= _MAX_HEADERS:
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
        if len(self.headers) >= _MAX_HEADERS:
            raise ValueError("Too many headers.")
        super().on_header(name, value)

    def on_headers_complete(self) -> None:
        self._in_head = False
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._since, self._in_head = None, True
        self._unauthenticated.remove(self)
        if self.cycle.response_complete or self.flow.write_paused or self._turn:
            self._await_caller()
        super().on_message_complete()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        self._await_caller()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._await_caller()
