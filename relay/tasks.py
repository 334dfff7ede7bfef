"""Running loops side by side, and making sure that they end.

One cancellation is not enough for that. It is swallowed by a TaskGroup whose own task has just failed, by
`asyncio.wait_for` when the result has just come, and by the NATS client. A loop that outlives its errors then goes on.
"""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Any

from agent_comm.node.errors import AgentCommError
from agent_comm.node.spool.errors import TRANSIENT

Work = Coroutine[Any, Any, object]

# Longer than closing a connection may take
_AGAIN_SECONDS = 3.0


def dismiss(task: asyncio.Task[object]) -> None:
    """Cancels it, and again from time to time until it has ended."""
    task.cancel()
    _dismiss_later(task)


def _dismiss_later(task: asyncio.Task[object]) -> None:
    if not task.done():
        timer = task.get_loop().call_later(_AGAIN_SECONDS, dismiss, task)
        task.add_done_callback(lambda _: timer.cancel())


@contextlib.asynccontextmanager
async def running(*work: Work) -> AsyncIterator[Callable[[Work], asyncio.Task[object]]]:
    """Runs in the background during the block, which is given a way to start more. A failure ends the block too."""
    unfinished: set[asyncio.Task[object]] = set()

    def start(coroutine: Work) -> asyncio.Task[object]:
        unfinished.add(task := group.create_task(coroutine))
        task.add_done_callback(unfinished.discard)
        return task

    async with asyncio.TaskGroup() as group:
        for coroutine in work:
            start(coroutine)
        try:
            yield start
            # After an exception, the group does this itself.
            for task in unfinished:
                task.cancel()
        finally:
            for task in unfinished:
                _dismiss_later(task)


async def together(*work: Work) -> None:
    """Until one of them fails. If the caller is cancelled at that moment, it hears of that instead."""
    try:
        async with running(*work):
            await asyncio.Future()
    except ExceptionGroup as failures:
        if (caller := asyncio.current_task()) and caller.cancelling():
            # Python 3.13 repeats the cancellation at the next await, which must not be the caller's clean-up.
            await asyncio.sleep(0)
            raise asyncio.CancelledError from failures
        raise


log = logging.getLogger(__name__)

_RETRY_SECONDS = 1.0


async def retry_forever(work: Callable[[], Coroutine[Any, Any, object]]) -> None:
    """Starts a loop again after trouble with the disk, which can keep even a reader from the spool for a while."""
    while True:
        try:
            await work()
            return
        except* AgentCommError as group:
            if not all(getattr(error, "code", None) in TRANSIENT for error in group.exceptions):
                raise
            log.warning("%s", group.exceptions[0])
        await asyncio.sleep(_RETRY_SECONDS)
