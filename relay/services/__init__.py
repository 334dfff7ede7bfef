"""What a relay runs. Each module here has `service(relay)`, an async context manager.

It is entered before the relay listens, so it may add routes to `relay.app`, and left when the relay stops.
A failure of one of its loops stops the relay, rather than leave it half alive.
"""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from typing import Any

from agent_comm.node.errors import AgentCommError
from agent_comm.node.troubles import PASSING

log = logging.getLogger(__name__)

_RETRY_SECONDS = 1.0


async def persisting(work: Callable[[], Coroutine[Any, Any, object]]) -> None:
    """Starts a loop again after trouble with the disk, which can keep even a reader from the spool for a while."""
    while True:
        try:
            await work()
            return
        except* AgentCommError as group:
            if not all(getattr(error, "code", None) in PASSING for error in group.exceptions):
                raise
            log.warning("%s", group.exceptions[0])
        await asyncio.sleep(_RETRY_SECONDS)
