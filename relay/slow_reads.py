"""Threads for reads that can take seconds, so that however many are asked for, mail keeps asyncio's own threads."""

import asyncio
import functools
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from agent_comm.node.errors import AgentCommError
from agent_comm.relay.context import Relay
from agent_comm.relay.tasks import first_of

T = TypeVar("T")


@functools.cache
def threads(relay: Relay) -> dict[str, ThreadPoolExecutor]:
    """The relay's one thread for each kind of read, started at its first use. Reads of one kind take turns."""
    return defaultdict(lambda: ThreadPoolExecutor(1, "slow-read"))


async def run(relay: Relay, kind: str, read: Callable[[], T]) -> T:
    """Returns the result of `read`, or raises `stopping` as soon as the relay stops."""
    reading = asyncio.wrap_future(threads(relay)[kind].submit(read))
    async with first_of(reading, relay.stopping.wait()):
        if not reading.done():
            raise stopping()
        return reading.result()


def stopping() -> AgentCommError:
    return AgentCommError("The relay is stopping. Try again once it is back.", code="stopping")


async def interrupt(relay: Relay) -> None:
    """Ends the queries under way in any thread, and returns once every slow read has ended."""
    ends = [asyncio.wrap_future(thread.submit(lambda: None)) for thread in threads(relay).values()]
    relay.spool.interrupt_reads()
    # SQLite forgets an interrupt that comes between two queries of a read.
    while ends and (await asyncio.wait(ends, timeout=0.01))[1]:
        relay.spool.interrupt_reads()
