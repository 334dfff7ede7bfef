"""Serving one client on stdin and stdout, for as long as that client lives."""

import asyncio
import contextlib
import os
import signal
import sys
from collections.abc import Awaitable, Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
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
from agent_comm.mcp.window import FixedName, HeadlessName, Registration, WindowName
from agent_comm.node.errors import AgentCommError
from agent_comm.node.mail import retention
from agent_comm.node.mail.pulse import Pulse
from agent_comm.node.spool.database import Spool
from agent_comm.node.spool.errors import NEWER
from agent_comm.node.wake import auto_names
from agent_comm.upgrade import installation

_HANDSHAKES = ("initialize", "server/discover")
# These clients show one server's instructions to other conversations too, so the instructions name nobody.
_REUSE_INSTRUCTIONS = ("codex", "copilot")
_THREAD_VARIABLES = {"claude-code": "CLAUDE_CODE_SESSION_ID", "copilot": "COPILOT_AGENT_SESSION_ID"}
_HOW_TO_RESTART = {
    "claude-code": "type /mcp, choose agent-comm, and choose Reconnect",
    "codex": "quit Codex, and go on with: codex resume",
}
# How long the start waits for a writer that has stalled. It is worth some wait, for the instructions to give the name.
_START_SECONDS = 1.0
# Each call that waits for the write lock takes a thread, and the tools that only read must still find one.
_THREADS = 64


def serve(spool: Spool, tools: Sequence[Tool], agent: str | None, client: str | None, *, is_compact: bool) -> None:
    asyncio.run(_Stdio(spool, tools, agent, client, is_compact=is_compact).run())


def serve_worker(spool: Spool, tools: Sequence[Tool], agent: str, conversation: str, *, is_compact: bool) -> None:
    """Serves one session of a worker. The bridge holds the name, so this server takes none and wakes nobody."""
    from agent_comm.mcp import worker_tools
    from agent_comm.mcp.worker_session import WorkerSession

    session = WorkerSession(spool, agent, conversation, _folder(), is_compact=is_compact)
    asyncio.run(_Stdio(spool, worker_tools.narrowed(tools, session), None, None, session).run())


def _meta(params: Mapping[str, Any] | None, key: str) -> object:
    meta = (params or {}).get("_meta")
    return meta.get(key) if isinstance(meta, dict) else None


def _client_name(params: Mapping[str, Any] | None) -> str:
    """The client's name. Older protocol versions give it once, in `initialize`; newer ones with every request."""
    info = (params or {}).get("clientInfo") or _meta(params, "io.modelcontextprotocol/clientInfo")
    return str(info.get("name", "")) if isinstance(info, dict) else ""


def _folder() -> str:
    """The window's folder. Cursor starts its servers outside the project, and names that in a variable."""
    try:
        return processes.folder(os.environ.get("WORKSPACE_FOLDER_PATHS", "").partition(",")[0] or ".")
    except FileNotFoundError:
        # The working folder has been deleted.
        return ""


class _Stdio:
    _send: Callable[[SessionMessage], Awaitable[None]]

    def __init__(
        self,
        spool: Spool,
        tools: Sequence[Tool],
        agent: str | None,
        client: str | None,
        worker: AgentSession | None = None,
        *,
        is_compact: bool = False,
    ) -> None:
        self._spool = spool
        self._is_compact = is_compact
        self._pulse = Pulse(spool)
        self._session = worker or self._new_session()
        # By thread for Codex under `auto`, and otherwise the server's one window under the empty key
        self._windows: dict[str, Registration] = {}
        self._name_per_thread = False
        self._server = server.build(tools, self._session_of, self._shown, self._before_call)
        self._server.middleware.append(self._observe)
        self._ancestry = processes.Ancestry()
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._auto = clients.is_auto(agent)
        self._client = client or ""
        self._identified = False
        self._is_headless = worker is not None
        self._fixed = None if agent is None or self._auto else FixedName(spool, agent)
        if self._fixed:
            self._windows[""] = Registration(self._fixed, self._session)
            self._windows[""].attempt(_START_SECONDS)
        self._server.instructions = self._session.instructions()

    def _new_session(self) -> AgentSession:
        return AgentSession(self._spool, folder=_folder(), pulse=self._pulse, is_compact=self._is_compact)

    def _shown(self, error: AgentCommError) -> AgentCommError:
        """A model cannot restart its own server, so after an upgrade it is told what to ask of its user."""
        if error.code != NEWER:
            return error
        if installation.pin().is_replaced():
            cause = "agent-comm was upgraded while this MCP server ran, and the server must be restarted."
            first = ""
        else:
            cause = "A newer agent-comm than this MCP server's has upgraded the spool."
            first = f"upgrade the agent-comm of {sys.executable}, and then to "
        how = _HOW_TO_RESTART.get(
            self._client, "restart the agent-comm MCP server in this client, or the client itself"
        )
        return AgentCommError(
            f"{cause} This call did not complete, and no mail is lost. Every agent-comm tool fails until then, so do "
            f"not retry. Ask your user to {first}{how}.",
            code=NEWER,
        )

    def _name(self, thread: str) -> WindowName | HeadlessName:
        window = auto_names.Window(self._client, _folder(), self._ancestry.client, thread)
        return (HeadlessName if self._is_headless else WindowName)(self._spool, window)

    def _take_name(self) -> None:
        own = self._name(checked_thread(os.environ.get(_THREAD_VARIABLES.get(self._client, ""))))
        self._windows[""] = Registration(own, self._session)
        if not self._is_headless:
            self._windows[""].attempt(_START_SECONDS)

    def _identify(self, name: str) -> None:
        known = clients.introduced_as(name)
        self._client = self._client or known or name
        self._is_headless = self._is_headless or headless.is_headless(self._client, self._ancestry)
        self._name_per_thread = self._auto and known == "codex"
        if self._auto:
            nameless = f"Leave out from_agent and agent_id. {self._session.instructions()}"
            if self._name_per_thread:
                self._session.agent = clients.AUTO
            else:
                self._take_name()
            is_named = known not in _REUSE_INSTRUCTIONS and self._session.agent != clients.AUTO
            self._server.instructions = self._session.instructions() if is_named else nameless
        elif self._fixed and known != "codex" and not self._is_headless:
            self._fixed.starts_afresh = True
            self._windows[""].attempt()
        self._identified = True

    def _window_of(self, ctx: server.Context) -> Registration:
        # A Codex subagent has a thread of its own, in the session of its window.
        given = _meta(ctx.params, "sessionId") or _meta(ctx.params, "threadId")
        thread = checked_thread(given) if self._name_per_thread else ""
        if thread not in self._windows:
            self._windows[thread] = Registration(self._name(thread), self._new_session())
        return self._windows[thread]

    def _session_of(self, ctx: server.Context) -> AgentSession:
        return self._window_of(ctx).session if self._auto and ctx.method == "tools/call" else self._session

    async def _before_call(self, ctx: server.Context, tool: Tool) -> None:
        """Brings the caller's name up to date. A tool that only reads waits for that only if it needs the name."""
        if not (self._auto or (self._fixed and self._windows[""].is_pending)):
            return
        window = self._window_of(ctx)
        lacks_name = window.session.agent == clients.AUTO and tool.actor is not None
        await asyncio.to_thread(
            window.attempt if (tool.read_only or tool.spool_read_only) and not lacks_name else window.require
        )

    def _sessions(self) -> list[AgentSession]:
        return [window.session for window in self._windows.values()] or [self._session]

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
        loop.set_default_executor(ThreadPoolExecutor(_THREADS))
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
            for window in list(self._windows.values()):
                await asyncio.to_thread(window.tend)
            await asyncio.to_thread(retention.step_when_idle, self._spool)
        self._quit()

    def _finish(self) -> None:
        self._pulse.close()
        for session in self._sessions():
            with contextlib.suppress(AgentCommError):
                session.acknowledge_replies()
        for window in self._windows.values():
            window.name.close()

    def _quit(self) -> None:
        """Exits at once. An orderly exit would wait for the thread that reads stdin, which may never end."""
        self._finish()
        self._spool.close()
        os._exit(0)
