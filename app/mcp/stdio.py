"""Serving one client on stdin and stdout, for as long as that client lives."""

import asyncio
import contextlib
import os
import signal
import sys
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

from mcp.server.context import CallNext, HandlerResult
from mcp.server.stdio import stdio_server
from mcp.shared.message import SessionMessage

from agent_comm.mcp import channel, server
from agent_comm.mcp.lines import Lines
from agent_comm.mcp.session import AgentSession
from agent_comm.mcp.tools import Tool
from agent_comm.node import registry, tidying, waking
from agent_comm.node.errors import AgentCommError
from agent_comm.node.sessions import Session
from agent_comm.node.spool import Spool
from agent_comm.node.windows import claims
from agent_comm.wake import clients, processes

_GREETINGS = ("initialize", "server/discover")


def serve(spool: Spool, tools: Sequence[Tool], agent: str | None, client: str | None = None) -> None:
    asyncio.run(_Stdio(spool, tools, agent, client).run())


def _meta(params: Mapping[str, Any] | None, key: str) -> object:
    meta = (params or {}).get("_meta")
    return meta.get(key) if isinstance(meta, dict) else None


def _client_name(params: Mapping[str, Any] | None) -> str:
    """Older protocol versions give it once, in `initialize`; newer ones with every request."""
    info = (params or {}).get("clientInfo") or _meta(params, "io.modelcontextprotocol/clientInfo")
    return str(info.get("name", "")) if isinstance(info, dict) else ""


def _folder() -> str:
    """Cursor starts its servers outside the project, and names that in a variable."""
    return processes.folder(os.environ.get("WORKSPACE_FOLDER_PATHS", "").partition(",")[0] or ".")


class _Stdio:
    _send: Callable[[SessionMessage], Awaitable[None]]

    def __init__(self, spool: Spool, tools: Sequence[Tool], agent: str | None, client: str | None) -> None:
        self._spool = spool
        self._session = AgentSession(spool)
        # Under Codex, `auto` gives a name to each thread that calls a tool, and none to the server itself.
        self._threads: dict[str, AgentSession] | None = None
        self._server = server.build(tools, self._session_of)
        self._server.middleware.append(self._observe)
        self._ancestry = processes.Ancestry()
        self._presences: list[Session] = []
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._auto = clients.is_auto(agent)
        self._client = client or ""
        self._met = False
        self._server.instructions = self._session.instructions()
        if agent is not None and not self._auto:
            self._bind(registry.attach(spool, agent))

    def _bind(self, presence: Session) -> None:
        self._presences.append(presence)
        self._session.agent = presence.agent
        self._server.instructions = self._session.instructions()

    def _claim(self, thread: str = "") -> Session:
        return claims.claim(self._spool, claims.Window(self._client, _folder(), self._ancestry.client, thread))

    def _meet(self, name: str) -> None:
        known = clients.introduced_as(name)
        self._client = self._client or known or name
        if self._auto and known == "codex":
            # Codex shows all its threads the tools and instructions of the first server, so they name nobody.
            self._threads = {}
            self._server.instructions = f"Leave out from_agent and agent_id. {self._session.instructions()}"
            self._session.agent = clients.AUTO
        elif self._auto:
            self._bind(self._claim())
        elif self._session.agent is not None and known != "codex":
            with self._spool.write() as tx:
                waking.start_afresh(tx, self._session.agent)
        self._met = True

    def _session_of(self, ctx: server.Context) -> AgentSession:
        if self._threads is None or ctx.method != "tools/call":
            return self._session
        thread = str(_meta(ctx.params, "threadId") or "")
        if thread not in self._threads:
            self._presences.append(presence := self._claim(thread))
            self._threads[thread] = AgentSession(self._spool, presence.agent)
        return self._threads[thread]

    def _sessions(self) -> list[AgentSession]:
        return [self._session, *(self._threads or {}).values()]

    async def _observe(self, ctx: server.Context, call_next: CallNext) -> HandlerResult:
        if not self._met:
            self._meet(_client_name(ctx.params))
        if ctx.method == "notifications/cancelled":
            for session in self._sessions():
                await asyncio.to_thread(session.cancel, str((ctx.params or {}).get("requestId")))
        result = await call_next(ctx)
        pushed_to = self._session.agent if self._client == "claude-code" else None
        if ctx.method in _GREETINGS and isinstance(result, dict):
            # The library answers `initialize` with what it was given at the start, before there was a name.
            result["instructions"] = self._server.instructions
            if pushed_to:
                result["capabilities"].setdefault("experimental", {})[channel.CAPABILITY] = {}
        elif pushed_to and "push" not in self._tasks:
            self._tasks["push"] = asyncio.create_task(channel.push(self._spool, pushed_to, self._send))
        return result

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: loop.call_soon_threadsafe(self._quit))
        self._tasks["tend"] = asyncio.create_task(self._tend())
        try:
            async with stdio_server(self._stdin()) as (reader, writer):
                self._send = writer.send
                await self._server.run(reader, writer, self._server.create_initialization_options())
        finally:
            for task in self._tasks.values():
                task.cancel()
            self._finish()

    def _stdin(self) -> Lines:
        return Lines(sys.stdin.buffer, self._spool.settings.limits.request_bytes, lambda error: self._send(error))

    async def _tend(self) -> None:
        while self._ancestry.is_intact():
            await asyncio.sleep(min(0.5, self._spool.settings.lease_seconds / 4))
            for session in self._sessions():
                await asyncio.to_thread(session.tend)
            await asyncio.to_thread(tidying.when_idle, self._spool)
        self._quit()

    def _finish(self) -> None:
        for session in self._sessions():
            with contextlib.suppress(AgentCommError):
                session.acknowledge_replies()
        for presence in self._presences:
            presence.close()

    def _quit(self) -> None:
        """A thread is blocked on stdin, which someone else may hold open, so an orderly exit would hang."""
        self._finish()
        self._spool.close()
        os._exit(0)
