"""Reading a client's messages from stdin, one a line, without holding a line that is over the size limit."""

import json
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import IO, Any

import anyio
from mcp import types
from mcp.shared.message import SessionMessage

from agent_comm.mcp import unicode
from agent_comm.node.advice import ATTACH_INSTEAD
from agent_comm.node.errors import LimitExceeded

_CHUNK_BYTES = 64 * 1024
# How much of each end of a discarded line is searched for the request's id
_EDGE_BYTES = 1024

# Clients write the id either before `params` or after it. With only scalar members between the id and one of the
# line's outer braces, it is the request's own id and not a key in the arguments.
_STRING = rb'"(?:[^"\\]|\\.)*"'
_MEMBER = rb"\s*%s\s*:\s*(?:%s|[\w.+-]+)\s*" % (_STRING, _STRING)
_ID = rb'\s*"id"\s*:\s*(-?\d+|%s)\s*' % _STRING
_LEADING_ID = re.compile(rb"\s*\{(?:%s,)*%s," % (_MEMBER, _ID))
_TRAILING_ID = re.compile(rb",%s(?:,%s)*\}\s*\Z" % (_ID, _MEMBER))


@dataclass(frozen=True)
class _Discarded:
    request_id: int | str | None


class Lines(anyio.AsyncFile[str]):
    """The input of the SDK's stdio transport. A line over `max_bytes` is answered through `send`, and skipped."""

    def __init__(self, source: IO[Any], max_bytes: int, send: Callable[[SessionMessage], Awaitable[None]]) -> None:
        super().__init__(source)
        self._source: IO[bytes] = source
        self._max_bytes = max_bytes
        self._send = send

    async def readline(self) -> str:
        while isinstance(line := await anyio.to_thread.run_sync(self._read), _Discarded):
            refusal = LimitExceeded(
                f"The request is more than {self._max_bytes:,} bytes, so it was discarded.",
                "request_bytes",
                ATTACH_INSTEAD,
            )
            error = types.ErrorData(code=types.INVALID_REQUEST, message=refusal.message)
            await self._send(SessionMessage(types.JSONRPCError(jsonrpc="2.0", id=line.request_id, error=error)))
        return line

    def _read(self) -> str | _Discarded:
        part = self._source.readline(self._max_bytes + 1)
        if len(part) <= self._max_bytes or part.endswith(b"\n"):
            return unicode.repaired(part).decode()
        head, tail = part[:_EDGE_BYTES], part[-_EDGE_BYTES:]
        while not part.endswith(b"\n") and (part := self._source.readline(_CHUNK_BYTES)):
            tail = (tail + part)[-_EDGE_BYTES:]
        return _Discarded(_request_id(head, tail))


def _request_id(head: bytes, tail: bytes) -> int | str | None:
    found = _LEADING_ID.match(head) or _TRAILING_ID.search(tail)
    try:
        id: int | str | None = json.loads(unicode.repaired(found[1])) if found else None
    except ValueError:
        return None
    return id
