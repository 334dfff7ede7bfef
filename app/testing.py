"""For testing your own agents against the real thing."""

import contextlib
import tempfile
from pathlib import Path
from typing import Any, Self

from agent_comm.async_client import AsyncClient
from agent_comm.client import Client

__all__ = ["Harness"]


class Harness:
    """A node in a throw-away home. Closing it closes its clients and removes the home."""

    def __init__(self) -> None:
        self._open = contextlib.ExitStack()
        self.home = Path(self._open.enter_context(tempfile.TemporaryDirectory(prefix="agent-comm-")))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._open.close()

    def make_client(self, name: str, **options: Any) -> Client:
        """Registers an agent, with Client's options."""
        return self._open.enter_context(Client(name, self.home, **options))

    def make_async_client(self, name: str, **options: Any) -> AsyncClient:
        """Its agent is registered at once, so that others can write to it before its first call."""
        client = AsyncClient(name, self.home, **options)
        self._open.callback(client._close)
        client._opened()
        return client
