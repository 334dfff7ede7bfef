"""Serving one client on stdin and stdout, for as long as that client lives."""

import asyncio
import contextlib
import itertools
import os
import signal
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import psutil
from mcp.server.context import CallNext, HandlerResult
from mcp.server.stdio import stdio_server

from agent_comm.mcp import server
from agent_comm.mcp.session import AgentSession
from agent_comm.mcp.tools import Tool
from agent_comm.node import names, registry
from agent_comm.node.errors import AgentCommError
from agent_comm.node.sessions import Session
from agent_comm.node.spool import Spool

AUTO = "auto"


def serve(spool: Spool, tools: Sequence[Tool], agent: str | None) -> None:
    asyncio.run(_Stdio(spool, tools, agent).run())


def auto_names(client: str, folder: Path) -> Iterator[str]:
    """CLIENT-FOLDER, CLIENT-FOLDER-2, ..."""
    base = names.derive(f"{names.derive(client, 'agent')[:24]}-{folder.name}", "agent")[: names.MOST - 5]
    return itertools.chain([base], (f"{base}-{number}" for number in itertools.count(2)))


def _client_name(params: Mapping[str, Any] | None) -> str:
    """Older protocol versions give it once, in `initialize`; newer ones with every request."""
    meta = (params or {}).get("_meta")
    info = (params or {}).get("clientInfo") or (
        isinstance(meta, dict) and meta.get("io.modelcontextprotocol/clientInfo")
    )
    return str(info.get("name", "")) if isinstance(info, dict) else ""


class _Stdio:
    def __init__(self, spool: Spool, tools: Sequence[Tool], agent: str | None) -> None:
        self._session = AgentSession(spool)
        self._server = server.build(tools, lambda ctx: self._session)
        self._server.middleware.append(self._observe)
        self._parent = psutil.Process().parent()
        self._presence: Session | None = None
        self._auto = agent is not None and names.fold(agent) == AUTO
        self._server.instructions = self._session.instructions()
        if agent is not None and not self._auto:
            self._bind(registry.attach(spool, [agent]))

    def _bind(self, presence: Session) -> None:
        self._presence = presence
        self._session.agent = presence.agent
        self._server.instructions = self._session.instructions()

    async def _observe(self, ctx: server.Context, call_next: CallNext) -> HandlerResult:
        if self._auto and self._presence is None:
            candidates = auto_names(_client_name(ctx.params), Path.cwd())
            self._bind(registry.attach(self._session.spool, candidates, exclusive=True))
        if ctx.method == "notifications/cancelled":
            await asyncio.to_thread(self._session.cancel, str((ctx.params or {}).get("requestId")))
        return await call_next(ctx)

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: loop.call_soon_threadsafe(self._quit))
        tending = asyncio.create_task(self._tend())
        try:
            async with stdio_server() as (reader, writer):
                await self._server.run(reader, writer, self._server.create_initialization_options())
        finally:
            tending.cancel()
            self._finish()

    async def _tend(self) -> None:
        while self._parent is None or (self._parent.is_running() and os.getppid() == self._parent.pid):
            await asyncio.sleep(min(0.5, self._session.spool.settings.lease_seconds / 4))
            await asyncio.to_thread(self._session.tend)
        self._quit()

    def _finish(self) -> None:
        with contextlib.suppress(AgentCommError):
            self._session.acknowledge_replies()
        if self._presence is not None:
            self._presence.close()

    def _quit(self) -> None:
        """A thread is blocked on stdin, which someone else may hold open, so an orderly exit would hang."""
        self._finish()
        self._session.spool.close()
        os._exit(0)
