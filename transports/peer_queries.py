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
    spool: Spool, bell: Bell, node: str, outcome: Callable[[], T | None], seconds: float, offline_seconds: float
) -> T | None:
    """The first outcome within `seconds`. An offline node gets only `offline_seconds` to show that it is back."""
    deadline, look = time.monotonic() + seconds, partial(asyncio.to_thread, outcome)
    while True:
        found = await bell.until_async(look, min(deadline - time.monotonic(), offline_seconds))
        if found or time.monotonic() >= deadline or not is_online(spool, node):
            return found
