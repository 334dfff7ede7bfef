"""The name under which a server acts for a window, with `--agent auto`."""

import threading
from dataclasses import replace

from agent_comm.node.liveness import Session
from agent_comm.node.spool.database import Spool
from agent_comm.node.wake import auto_names


class WindowName:
    """It follows the window, whose hooks give it another name when an earlier conversation is resumed in it.

    Its methods block, and may be called from any thread.
    """

    def __init__(self, spool: Spool, window: auto_names.Window) -> None:
        self._spool = spool
        self._window = window
        self._presence: Session | None = None
        self._lock = threading.Lock()
        self._headless = HeadlessName(spool, window)
        self.name = ""

    def hold(self) -> str:
        """The window's name. A window that has closed may finish its turn, but no longer counts as live."""
        with self._lock:
            with self._spool.read() as db:
                row = auto_names.row_of(db, self.name) if self.name else auto_names.closed_row(db, self._window)
                is_displaced = self._window.shares_process and auto_names.is_displaced(db, self._window)
            if is_displaced:
                return self._headless.hold()
            if row is not None and auto_names.is_held_by(row, self._window) and (row["closed"] or self._presence):
                self.name = str(row["agent"])
                if row["closed"]:
                    self._let_go()
                return self.name
            self._let_go()
            self._presence = auto_names.claim(self._spool, self._window)
            self.name = self._presence.agent
            if not self._window.shares_process:
                # The thread that this server was told at its start is the first of many.
                self._window = replace(self._window, thread="")
            return self.name

    def tend(self) -> str | None:
        """Follows the window between tool calls, and gives its name. A thread of a shared process only lets go."""
        if not self._window.shares_process:
            return self.hold()
        with self._lock, self._spool.read() as db:
            row = auto_names.row_of(db, self.name)
            if row is None or row["closed"] or not auto_names.is_held_by(row, self._window):
                self._let_go()
        return None

    def _let_go(self) -> None:
        if self._presence is not None:
            self._presence.close()
            self._presence = None

    def close(self) -> None:
        self._let_go()
        self._headless.close()


class HeadlessName:
    """A headless run's name, which is registered only if the run calls a tool."""

    def __init__(self, spool: Spool, window: auto_names.Window) -> None:
        self._spool = spool
        self._window = window
        self._presence: Session | None = None
        self.name = auto_names.headless_name(window)

    def hold(self) -> str:
        self._presence = self._presence or auto_names.claim_headless(self._spool, self._window, self.name)
        return self.name

    def tend(self) -> str | None:
        return None

    def close(self) -> None:
        if self._presence is not None:
            self._presence.close()
