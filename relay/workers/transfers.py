"""The transfer worker: it keeps the table of transfers current, and delivers those that are whole.

The blocks themselves move in `move_blocks`, which each dialer runs for as long as it is connected.
"""

import asyncio
import contextlib
import logging
import math
from collections.abc import AsyncIterator
from functools import cache, partial

from agent_comm.node.errors import AgentCommError
from agent_comm.node.federation.driver import Post
from agent_comm.node.settings import MIB
from agent_comm.node.spool import doorbell
from agent_comm.node.transfers.link import Call, Link
from agent_comm.node.transfers.transfer import Incoming
from agent_comm.relay.context import Relay
from agent_comm.relay.tasks import retry_forever, running

log = logging.getLogger(__name__)

# Progress is written this often while a transfer is open.
_SAVE_SECONDS = 0.2
# A new transfer rings. One that a retry or a restore has reopened is found by looking.
_LOOK_SECONDS = 2.5
# More than one, so that a small transfer does not wait while a large one is opened
_DELIVERIES = 3


@contextlib.asynccontextmanager
async def service(relay: Relay) -> AsyncIterator[None]:
    with relay.spool.doorbell(doorbell.TRANSFERS) as bell:
        async with running(retry_forever(partial(_watch, relay, bell)), _deliver(relay)):
            try:
                yield
            finally:
                relay.transfers.stopping.set()


async def _watch(relay: Relay, bell: doorbell.Doorbell) -> None:
    table, timer, last_error = relay.transfers, relay.protocol.timer, ""
    looked_at, version, rung = -math.inf, -1, False
    while True:
        is_active = table.version != version
        try:
            await table.save()
            last_error = ""
        except AgentCommError as error:
            if error.message != last_error:
                log.warning("The progress of transfers cannot be stored. %s", error)
            last_error = error.message
        if table.open:
            _reuse_block_buffers()
        if rung or is_active or timer() - looked_at >= _LOOK_SECONDS:
            relay.protocol.refresh()
            table.refresh()
            looked_at, version = timer(), table.version
            relay.notify_waiters()
        rung = await bell.wait_async(_SAVE_SECONDS if table.open else _LOOK_SECONDS)


@cache
def _reuse_block_buffers() -> None:
    """Has glibc keep freed buffers of a block's size rather than map each anew, which takes an eighth of a transfer.

    It keeps as much as twice the largest buffer that it has freed. Elsewhere this does nothing.
    """
    bytes(8 * MIB)


async def _deliver(relay: Relay) -> None:
    table = relay.transfers

    async def deliver(transfer: Incoming) -> None:
        await table.deliver(transfer)
        relay.notify_waiters()

    async with running() as start:
        while True:
            while transfer := table.take_whole(_DELIVERIES) or table.take_arriving():
                start(deliver(transfer))
            await until_changed(relay, 1 if table.open else None)


async def move_blocks(relay: Relay, peer: str, post: Post) -> None:
    link = Link(relay.transfers, peer)

    async def run(call: Call) -> None:
        await link.run(call, post)
        relay.notify_waiters()

    try:
        async with running() as start:
            while True:
                while call := link.next_call():
                    start(run(call))
                await until_changed(relay, link.idle_seconds)
    finally:
        link.close()


async def until_changed(relay: Relay, seconds: float | None) -> None:
    """Returns once there may be something new to do for a transfer, or the time is up."""
    version = relay.transfers.version
    await relay.until(lambda: relay.transfers.version != version, seconds)
    await asyncio.sleep(0)
