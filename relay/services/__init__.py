"""What a relay runs. Each module here has `service(relay)`, an async context manager.

It is entered before the relay listens, so it may add routes to `relay.app`, and left when the relay stops.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Coroutine
from typing import Any


@contextlib.asynccontextmanager
async def running(*work: Coroutine[Any, Any, object]) -> AsyncIterator[None]:
    """Runs in the background during the block. A failure stops the relay, rather than leave it half alive."""
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(coroutine) for coroutine in work]
        try:
            yield
        finally:
            for task in tasks:
                task.cancel()
