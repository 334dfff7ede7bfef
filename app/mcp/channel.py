"""Claude Code's channel: a notification that starts a turn, if the user launched it with channels on."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from functools import partial

from mcp import types
from mcp.shared.message import SessionMessage

from agent_comm.mcp.session import AgentSession
from agent_comm.node.errors import AgentCommError
from agent_comm.node.mail import inbox
from agent_comm.node.wake import policy

log = logging.getLogger(__name__)

CAPABILITY = "claude/channel"


async def push(session: AgentSession, send: Callable[[SessionMessage], Awaitable[None]]) -> None:
    """Sends each wake that is due to whichever agent the session acts as, until it is cancelled."""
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


async def _next_wake(session: AgentSession, agent: str) -> policy.Wake | None:
    spool = session.spool
    with inbox.bell(spool, agent) as bell:
        check = partial(asyncio.to_thread, lambda: session.agent != agent or policy.is_due(spool, agent, "push"))
        await bell.until_async(check, float("inf"))
    await asyncio.sleep(policy.LINGER_SECONDS)
    return await asyncio.to_thread(policy.claim, spool, agent, "push") if session.agent == agent else None
