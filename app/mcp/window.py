"""The name under which an MCP server acts for a client's window: a fixed one, or one that `--agent auto` picks."""

import contextlib
import threading
from dataclasses import replace

from agent_comm.hooks import clients
from agent_comm.mcp.session import AgentSession
from agent_comm.node.agents import registry
from agent_comm.node.agents.store import window_row
from agent_comm.node.errors import AgentCommError
from agent_comm.node.liveness import LivenessLock
from agent_comm.node.spool.database import Spool, stall_timeout
from agent_comm.node.spool.errors import Busy
from agent_comm.node.wake import auto_names, policy

_STALL_SECONDS = 0.2


class FixedName:
    """The name given with `--agent NAME`."""

    def __init__(self, spool: Spool, given: str) -> None:
        self._spool = spool
        self._given = given
        self._liveness: LivenessLock | None = None
        self._lock = threading.Lock()
        self.starts_afresh = False
        """Set for a new window, so that the next `hold` has waiting mail announced again."""
        with spool.read() as db:
            self.name = registry.local_name(db, given)

    def hold(self) -> str:
        with self._lock:
            self._liveness = self._liveness or registry.attach(self._spool, self._given)
            self.name = self._liveness.agent
            if self.starts_afresh:
                with self._spool.write() as tx:
                    policy.start_afresh(tx, self.name)
                self.starts_afresh = False
            return self.name

    def tend(self) -> str | None:
        return None

    def close(self) -> None:
        if self._liveness is not None:
            self._liveness.close()


class WindowName:
    """A window's name. The window's hooks change it when an earlier conversation is resumed there.

    Its methods block, and may be called from any thread.
    """

    def __init__(self, spool: Spool, window: auto_names.Window) -> None:
        self._spool = spool
        self._window = window
        self._liveness: LivenessLock | None = None
        self._lock = threading.Lock()
        self._headless = HeadlessName(spool, window)
        self.name = ""

    def hold(self) -> str:
        """The window's name. A window that has closed may finish its turn, but no longer counts as live."""
        with self._lock:
            with self._spool.read() as db:
                row = window_row(db, self.name) if self.name else auto_names.closed_row(db, self._window)
                is_displaced = self._window.shares_process and auto_names.is_displaced(db, self._window)
            if is_displaced:
                return self._headless.hold()
            if row is not None and auto_names.is_held_by(row, self._window) and (row["closed"] or self._liveness):
                self.name = str(row["agent"])
                if row["closed"]:
                    self._release()
                return self.name
            self._release()
            self._liveness = auto_names.claim(self._spool, self._window)
            self.name = self._liveness.agent
            if not self._window.shares_process:
                # The thread that this server was told at its start is the first of many.
                self._window = replace(self._window, thread="")
            return self.name

    def tend(self) -> str | None:
        """The window's name, checked between tool calls. A thread of a shared process may only release its name."""
        if not self._window.shares_process:
            return self.hold()
        with self._lock, self._spool.read() as db:
            row = window_row(db, self.name)
            if row is None or row["closed"] or not auto_names.is_held_by(row, self._window):
                self._release()
        return None

    def _release(self) -> None:
        if self._liveness is not None:
            self._liveness.close()
            self._liveness = None

    def close(self) -> None:
        self._release()
        self._headless.close()


class HeadlessName:
    """A headless run's name, which is registered only if the run calls a tool."""

    def __init__(self, spool: Spool, window: auto_names.Window) -> None:
        self._spool = spool
        self._window = window
        self._liveness: LivenessLock | None = None
        self._lock = threading.Lock()
        self.name = auto_names.headless_name(window)

    def hold(self) -> str:
        with self._lock:
            self._liveness = self._liveness or auto_names.claim_headless(self._spool, self._window, self.name)
        return self.name

    def tend(self) -> str | None:
        return None

    def close(self) -> None:
        if self._liveness is not None:
            self._liveness.close()


class Registration:
    """Keeps a session acting under a name, whose registration is put off while a writer keeps the spool's lock.

    Its methods block, and may be called from any thread.
    """

    def __init__(self, name: FixedName | WindowName | HeadlessName, session: AgentSession) -> None:
        self.name = name
        self.session = session
        self.is_pending = False
        # Until an automatic name has been picked, this tells the tools that they are bound to one.
        session.agent = name.name or clients.AUTO
        session.await_name = self.require

    def attempt(self, seconds: float = _STALL_SECONDS) -> None:
        """Registers the name, or leaves that to `tend` if the spool is stalled for this long."""
        try:
            with stall_timeout(seconds):
                self._hold()
        except Busy:
            self.is_pending = True

    def require(self) -> None:
        """Registers the name, and waits for the spool as any writer does."""
        self.attempt()
        if self.is_pending:
            # Waiting inside `hold` would keep the tools that only read from the name meanwhile.
            with self.session.spool.write():
                pass
            self._hold()

    def tend(self) -> None:
        """Call it between tool calls. If it fails, the next one tries again."""
        with contextlib.suppress(AgentCommError), stall_timeout(_STALL_SECONDS):
            if self.is_pending:
                self._hold()
            else:
                self.session.agent = self.name.tend() or self.session.agent

    def _hold(self) -> None:
        self.session.agent = self.name.hold()
        self.is_pending = False
