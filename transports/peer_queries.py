"""Waiting for another node's answer to a query."""

import asyncio
import time
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from agent_comm.node.agents.directory import Directory
from agent_comm.node.liveness import serve_hint
from agent_comm.node.spool.database import Snapshot, Spool
from agent_comm.node.spool.doorbell import Bell

T = TypeVar("T")


def why_silent(db: Snapshot, node: str) -> str:
    """The likely cause, and the remedy, when a node gives no answer."""
    directory = Directory(db)
    if not directory.relay_running:
        return f"No relay is running on this node. {serve_hint(db.home)}"
    return f"{directory.node_name(node)} did not answer: it may be asleep, or its relay stopped. See: agent-comm peers"


def is_online(spool: Spool, node: str) -> bool:
    with spool.read() as db:
        directory = Directory(db)
        return node in directory.peers and directory.is_online(directory.peers[node])


async def wait(
    bell: Bell, outcome: Callable[[], T], seconds: float, is_likely: Callable[[], bool], check_seconds: float
) -> T:
    """The first true outcome within `seconds`, or else the last. It gives up at a check if no answer `is_likely`."""
    deadline, look = time.monotonic() + seconds, partial(asyncio.to_thread, outcome)
    while True:
        found = await bell.until_async(look, min(deadline - time.monotonic(), check_seconds))
        if found or time.monotonic() >= deadline or not is_likely():
            return found
