"""The name under which an MCP server acts for a client's window, with `--agent auto`."""

import threading
from dataclasses import replace

from agent_comm.node.agents.store import window_row
from agent_comm.node.liveness import LivenessLock
from agent_comm.node.spool.database import Spool
from agent_comm.node.wake import auto_names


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
        self.name = auto_names.headless_name(window)

    def hold(self) -> str:
        self._liveness = self._liveness or auto_names.claim_headless(self._spool, self._window, self.name)
        return self.name

    def tend(self) -> str | None:
        return None

    def close(self) -> None:
        if self._liveness is not None:
            self._liveness.close()
