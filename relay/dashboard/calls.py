"""One call from the page, as an action is handed it.

An action is an async function of a `Call`. It returns JSON, or its text, and refuses by raising an AgentCommError. A
module offers its actions in a dict named ACTIONS, which api.py lists. No action runs without a dashboard token.
"""

import asyncio
import functools
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeVar

from starlette.requests import Request

from agent_comm.crypto.encoding import Json, dumps
from agent_comm.node import validation
from agent_comm.node.spool.database import Spool
from agent_comm.relay import slow_reads
from agent_comm.relay.context import Relay
from agent_comm.relay.http import requests

T = TypeVar("T")


@dataclass
class Shared:
    """What all of a relay's open pages share."""

    writes: int = 0
    """Counts the pages' own changes, so that a cache never hides one from the page that made it."""
    searches: int = 0


@functools.cache
def shared(relay: Relay) -> Shared:
    return Shared()


@dataclass(frozen=True)
class Call:
    request: Request
    given: Json

    @property
    def relay(self) -> Relay:
        return requests.relay_of(self.request)

    @property
    def spool(self) -> Spool:
        return self.relay.spool

    @property
    def token(self) -> str:
        return requests.token_of(self.request)

    def text(self, key: str) -> str:
        return validation.text(self.given.get(key), f"The field {key}")

    def optional(self, key: str) -> str | None:
        """A text field, or None if it is missing or empty."""
        return None if self.given.get(key) in (None, "") else self.text(key)

    def texts(self, key: str) -> list[str]:
        """A field that is a list of texts, one text, or missing."""
        given = self.given.get(key) or []
        return [validation.text(each, f"The field {key}") for each in (given if isinstance(given, list) else [given])]

    async def read(self, kind: str, read: Callable[[], Json]) -> str:
        """Runs a read on the relay's thread for that kind, so that a slow read holds up only its own kind."""
        return await slow_reads.run(self.relay, kind, lambda: dumps(read()))

    async def write(self, change: Callable[[], T]) -> T:
        try:
            return await asyncio.to_thread(change)
        finally:
            shared(self.relay).writes += 1


Action = Callable[[Call], Awaitable[Json | str]]
