"""Sealing a result for the supervisor that asked, and handing it out a part at a time."""

from collections.abc import Callable
from typing import NamedTuple

from agent_comm.crypto import keys
from agent_comm.crypto.encoding import Json, loads
from agent_comm.crypto.schema import convert
from agent_comm.node.errors import AgentCommError
from agent_comm.node.mesh.peer_queries import TTL_SECONDS, Waiting
from agent_comm.node.supervision import wire
from agent_comm.node.supervision.wire import PART_BYTES, Request

_MAX_KEPT_BYTES = 2 * wire.MAX_RESULT_BYTES


def request_of(query: Waiting) -> Request:
    return convert(loads(query.text), Request)


def seal(request: Request, result: bytes) -> bytes:
    assert request.key is not None
    sealed = keys.seal(request.key, result)
    if len(sealed) > wire.MAX_RESULT_BYTES:
        cause = f"The result is more than {wire.MAX_RESULT_BYTES:,} bytes."
        raise AgentCommError(f"{cause} Read it on that node itself.", code="too_large")
    return sealed


class _Kept(NamedTuple):
    sealed: bytes
    used_at: float


class LongResults:
    """The sealed results whose further parts may be asked for. Use it from one thread."""

    def __init__(self, timer: Callable[[], float]) -> None:
        self._timer = timer
        # By the asking node and its first query, the least recently used first
        self._kept: dict[tuple[str, str], _Kept] = {}

    def first_part(self, query: Waiting, sealed: bytes) -> Json:
        # A query that is repeated is answered again, but its asker goes on from the first answer.
        return self._part((query.origin, query.id), sealed, 0)

    def further_part(self, query: Waiting, request: Request) -> Json:
        kept = self._kept.get(key := (query.origin, request.id))
        if kept is None or request.offset >= len(kept.sealed):
            raise AgentCommError("The rest of a long answer is no longer at hand. Ask again.", code="cut_short")
        return self._part(key, kept.sealed, request.offset)

    def _part(self, key: tuple[str, str], sealed: bytes, offset: int) -> Json:
        if earlier := self._kept.pop(key, None):
            sealed = earlier.sealed
        if len(sealed) > PART_BYTES:
            self._kept[key] = _Kept(sealed, self._timer())
            self.drop_old()
        return dict(wire.to_json(wire.Part(sealed[offset : offset + PART_BYTES], len(sealed))))

    def drop_old(self) -> None:
        size, too_old = sum(len(kept.sealed) for kept in self._kept.values()), self._timer() - 2 * TTL_SECONDS
        for key, kept in list(self._kept.items()):
            if size > _MAX_KEPT_BYTES or kept.used_at < too_old:
                size -= len(self._kept.pop(key).sealed)
