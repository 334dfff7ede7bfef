"""Claude Code's channel: a notification that starts a turn, if the user launched it with channels on."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from mcp import types
from mcp.shared.message import SessionMessage

from agent_comm.mcp.session import AgentSession
from agent_comm.node import inbox, waking
from agent_comm.node.errors import AgentCommError

log = logging.getLogger(__name__)


CAPABILITY = "claude/channel"


async def push(session: AgentSession, send: Callable[[SessionMessage], Awaitable[None]]) -> None:
    """Runs until it is cancelled, for whichever agent the session acts as."""
    while agent := session.agent:
        try:
            wake = await _next_wake(session, agent)
        except AgentCommError as error:
            log.warning("%s", error)
            await asyncio.sleep(60)
            continue
        if wake is not None:
            params = {"content": wake.text, "meta": {"count": str(wake.count)}}
            method = "notifications/claude/channel"
            await send(SessionMessage(types.JSONRPCNotification(jsonrpc="2.0", method=method, params=params)))


async def _next_wake(session: AgentSession, agent: str) -> waking.Wake | None:
    spool = session.spool
    with inbox.bell(spool, agent) as bell:
        await bell.until_async(lambda: session.agent != agent or waking.is_due(spool, agent, "push"), float("inf"))
    await asyncio.sleep(waking.GATHER_SECONDS)
    return await asyncio.to_thread(waking.claim, spool, agent, "push") if session.agent == agent else None
