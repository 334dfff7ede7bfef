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

from agent_comm.hooks import clients, headless, processes
from agent_comm.hooks.payload import checked_thread
from agent_comm.mcp import channel, server
from agent_comm.mcp.lines import Lines
from agent_comm.mcp.session import AgentSession
from agent_comm.mcp.tools import Tool
from agent_comm.mcp.window import HeadlessName, WindowName
from agent_comm.node.agents import registry
from agent_comm.node.errors import AgentCommError
from agent_comm.node.mail import retention
from agent_comm.node.spool.database import Spool
from agent_comm.node.wake import auto_names, policy

_HANDSHAKES = ("initialize", "server/discover")
# These clients show one server's instructions to other conversations too, so the instructions name nobody.
_REUSE_INSTRUCTIONS = ("codex", "copilot")
_THREAD_VARIABLES = {"claude-code": "CLAUDE_CODE_SESSION_ID", "copilot": "COPILOT_AGENT_SESSION_ID"}


def serve(spool: Spool, tools: Sequence[Tool], agent: str | None, client: str | None = None) -> None:
    asyncio.run(_Stdio(spool, tools, agent, client).run())


def _meta(params: Mapping[str, Any] | None, key: str) -> object:
    meta = (params or {}).get("_meta")
    return meta.get(key) if isinstance(meta, dict) else None


def _client_name(params: Mapping[str, Any] | None) -> str:
    """The client's name. Older protocol versions give it once, in `initialize`; newer ones with every request."""
    info = (params or {}).get("clientInfo") or _meta(params, "io.modelcontextprotocol/clientInfo")
    return str(info.get("name", "")) if isinstance(info, dict) else ""


def _folder() -> str:
    """The window's folder. Cursor starts its servers outside the project, and names that in a variable."""
    return processes.folder(os.environ.get("WORKSPACE_FOLDER_PATHS", "").partition(",")[0] or ".")


class _Stdio:
    _send: Callable[[SessionMessage], Awaitable[None]]

    def __init__(self, spool: Spool, tools: Sequence[Tool], agent: str | None, client: str | None) -> None:
        self._spool = spool
        self._session = AgentSession(spool)
        # Under `auto`, by thread for Codex, and otherwise the server's one window under the empty key
        self._windows: dict[str, tuple[WindowName | HeadlessName, AgentSession]] = {}
        self._name_per_thread = False
        self._server = server.build(tools, self._session_of)
        self._server.middleware.append(self._observe)
        self._ancestry = processes.Ancestry()
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._auto = clients.is_auto(agent)
        self._client = client or ""
        self._identified = self._is_headless = False
        self._presence = None if agent is None or self._auto else registry.attach(spool, agent)
        self._session.agent = self._presence.agent if self._presence else None
        self._server.instructions = self._session.instructions()

    def _name(self, thread: str) -> WindowName | HeadlessName:
        window = auto_names.Window(self._client, _folder(), self._ancestry.client, thread)
        return (HeadlessName if self._is_headless else WindowName)(self._spool, window)

    def _take_name(self) -> str:
        own = self._name(checked_thread(os.environ.get(_THREAD_VARIABLES.get(self._client, ""))))
        self._windows[""] = own, self._session
        return own.name if self._is_headless else own.hold()

    def _identify(self, name: str) -> None:
        known = clients.introduced_as(name)
        self._client = self._client or known or name
        self._is_headless = headless.is_headless(self._client, self._ancestry)
        self._name_per_thread = self._auto and known == "codex"
        if self._auto:
            nameless = f"Leave out from_agent and agent_id. {self._session.instructions()}"
            self._session.agent = clients.AUTO if self._name_per_thread else self._take_name()
            self._server.instructions = nameless if known in _REUSE_INSTRUCTIONS else self._session.instructions()
        elif self._session.agent is not None and known != "codex" and not self._is_headless:
            with self._spool.write() as tx:
                policy.start_afresh(tx, self._session.agent)
        self._identified = True

    def _session_of(self, ctx: server.Context) -> AgentSession:
        if not self._auto or ctx.method != "tools/call":
            return self._session
        # A Codex subagent has a thread of its own, in the session of its window.
        given = _meta(ctx.params, "sessionId") or _meta(ctx.params, "threadId")
        thread = checked_thread(given) if self._name_per_thread else ""
        if thread not in self._windows:
            self._windows[thread] = self._name(thread), AgentSession(self._spool)
        name, session = self._windows[thread]
        session.agent = name.hold()
        return session

    def _sessions(self) -> list[AgentSession]:
        return [session for _, session in self._windows.values()] or [self._session]

    async def _observe(self, ctx: server.Context, call_next: CallNext) -> HandlerResult:
        if not self._identified:
            self._identify(_client_name(ctx.params))
        if ctx.method == "notifications/cancelled":
            # OpenCode cancels every call once it has read the result.
            request, believed = str((ctx.params or {}).get("requestId")), self._client != "opencode"
            for session in self._sessions():
                await asyncio.to_thread(session.cancel, request, even_if_answered=believed)
        result = await call_next(ctx)
        pushes = self._client == "claude-code" and self._session.agent is not None and not self._is_headless
        if ctx.method in _HANDSHAKES and isinstance(result, dict):
            # The library answers `initialize` with what it was given at the start, before there was a name.
            result["instructions"] = self._server.instructions
            if pushes:
                result["capabilities"].setdefault("experimental", {})[channel.CAPABILITY] = {}
        elif pushes and "push" not in self._tasks:
            self._tasks["push"] = asyncio.create_task(channel.push(self._session, self._send))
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
            await asyncio.to_thread(self._follow_windows)
            await asyncio.to_thread(retention.step_when_idle, self._spool)
        self._quit()

    def _follow_windows(self) -> None:
        for name, session in list(self._windows.values()):
            # If the spool is busy, the next round tries again.
            with contextlib.suppress(AgentCommError):
                session.agent = name.tend() or session.agent

    def _finish(self) -> None:
        for session in self._sessions():
            with contextlib.suppress(AgentCommError):
                session.acknowledge_replies()
        for name, _ in self._windows.values():
            name.close()
        if self._presence:
            self._presence.close()

    def _quit(self) -> None:
        """Exits at once. An orderly exit would wait for the thread that reads stdin, which may never end."""
        self._finish()
        self._spool.close()
        os._exit(0)
