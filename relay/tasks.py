"""Running tasks side by side, and making sure that they end.

One cancellation is not enough for that. It is swallowed by a TaskGroup whose own task has just failed, by
`asyncio.wait_for` when the result has just come, and by the NATS client. A loop that outlives its errors then goes on.
"""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from typing import Any, TypeVar

from agent_comm.node.errors import AgentCommError
from agent_comm.node.spool.errors import TRANSIENT

log = logging.getLogger(__name__)

Work = Coroutine[Any, Any, object]
E = TypeVar("E", bound=BaseException)

# Longer than closing a connection may take
_CANCEL_AGAIN_SECONDS = 3.0
_RETRY_SECONDS = 1.0


def first_error(group: BaseExceptionGroup[E]) -> E:
    """The first exception in a group, however deeply groups are nested."""
    first = group.exceptions[0]
    return first_error(first) if isinstance(first, BaseExceptionGroup) else first


def cancel_until_done(task: asyncio.Task[object]) -> None:
    """Cancels the task, and again from time to time until it has ended."""
    task.cancel()
    _cancel_again_later(task)


def _cancel_again_later(task: asyncio.Task[object]) -> None:
    if not task.done():
        timer = task.get_loop().call_later(_CANCEL_AGAIN_SECONDS, cancel_until_done, task)
        task.add_done_callback(lambda _: timer.cancel())


@contextlib.asynccontextmanager
async def running(*work: Work) -> AsyncIterator[Callable[[Work], asyncio.Task[object]]]:
    """Runs the coroutines during the block, which gets a function to start more. A failure of one ends the block."""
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
                _cancel_again_later(task)


async def together(*work: Work) -> None:
    """Runs the coroutines until one fails. A cancellation of the caller at that moment is raised instead."""
    try:
        async with running(*work):
            await asyncio.Future()
    except ExceptionGroup as failures:
        if (caller := asyncio.current_task()) and caller.cancelling():
            # Python 3.13 repeats the cancellation at the next await, which must not be the caller's clean-up.
            await asyncio.sleep(0)
            raise asyncio.CancelledError from failures
        raise


@contextlib.asynccontextmanager
async def first_of(*awaitables: Awaitable[Any]) -> AsyncIterator[list[asyncio.Future[Any]]]:
    """Enters the block, with a future for each awaitable, once any is done. The rest are cancelled after the block."""
    futures: list[asyncio.Future[Any]] = [asyncio.ensure_future(awaitable) for awaitable in awaitables]
    try:
        await asyncio.wait(futures, return_when=asyncio.FIRST_COMPLETED)
        yield futures
    finally:
        for future in futures:
            future.cancel()


async def retry_forever(work: Callable[[], Work]) -> None:
    """Runs a loop, and starts it again after each transient storage error, which even a read can meet."""
    while True:
        try:
            await work()
            return
        except* AgentCommError as group:
            if not all(getattr(error, "code", None) in TRANSIENT for error in group.exceptions):
                raise
            log.warning("%s", group.exceptions[0])
        await asyncio.sleep(_RETRY_SECONDS)


async def repeat_in_thread(work: Callable[[], object], seconds: float) -> None:
    """Calls blocking work after each pause of so many seconds, for ever."""

    async def loop() -> None:
        while True:
            await asyncio.sleep(seconds)
            await asyncio.to_thread(work)

    await retry_forever(loop)
