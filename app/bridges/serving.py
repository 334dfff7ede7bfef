"""What surrounds a runner, whether the `bridge` command or a program starts it."""

import asyncio
import contextlib
from collections.abc import Coroutine, Iterator
from typing import Any

from agent_comm.bridges.runner import end_all
from agent_comm.bridges.target import Target
from agent_comm.node.agents import bridged, registry
from agent_comm.node.mail import responder
from agent_comm.node.spool.database import Spool


@contextlib.contextmanager
def registered(
    spool: Spool, agent: str, target: Target, capabilities: list[str] | None, slots: int | None
) -> Iterator[registry.Agent]:
    """Has the agent live, as a bridge, for the block. Its pools then get back the tasks that it has not started."""
    try:
        with bridged.answering_for(spool, agent, worker=target.is_worker):
            yield registry.register(spool, agent, capabilities, slots=slots)
    finally:
        # Last, when the agent is offline and so is given no further task
        responder.give_back_tasks(spool, agent)


async def until(end: Coroutine[Any, Any, None], work: Coroutine[Any, Any, None]) -> None:
    """Runs the work until it is done, or `end` returns."""
    tasks = asyncio.create_task(work), asyncio.create_task(end)
    try:
        ended, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        await end_all(tasks)
    for task in ended:
        task.result()
