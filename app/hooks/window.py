"""The window that ran a hook: which agent it is, where it works, and whether it is still open."""

import json
import subprocess
from pathlib import Path

from agent_comm.hooks import clients, codex, processes
from agent_comm.hooks.main import Hook
from agent_comm.hooks.payload import Payload
from agent_comm.node import programs
from agent_comm.node.agents import activity, registry
from agent_comm.node.agents.store import update_window, window_row
from agent_comm.node.spool.database import Row, Spool, Transaction
from agent_comm.node.wake import auto_names

_GIT_SECONDS = 2.0


class HookWindow:
    def __init__(self, hook: Hook, spool: Spool, payload: Payload, ancestry: processes.Ancestry) -> None:
        self.hook = hook
        self.spool = spool
        self.payload = payload
        self.ancestry = ancestry
        self._folders = [processes.folder(path) for path in payload.folders]
        self.window = auto_names.Window(hook.client, self._folders[0], ancestry.client, payload.thread)

    def agent(self) -> str | None:
        """The window's agent, or None if it has no name yet or the window cannot be identified.

        It is None too while a worker answers for the name, whose mail and activity are then not the window's.
        """
        if self.hook.agent:
            with self.spool.read() as db:
                name = registry.local_name(db, self.hook.agent)
                return None if activity.has_worker(db, name) else name
        client, thread, ancestors = self.hook.client, self.payload.thread, self.ancestry.processes
        return auto_names.find(self.spool, client, ancestors, self._folders, thread, by_folder=client == "cursor")

    def introduce(self) -> str | None:
        """The agent of the conversation that is starting. The window takes a name now if it has none."""
        if self.hook.agent or self.hook.client in clients.EDITORS or not self.payload.thread:
            return self.agent()
        if self.payload.text("source") == "compact" and (agent := self.agent()):
            return agent
        return auto_names.introduce(self.spool, self.window, self.ancestry.processes)

    def own_row(self, agent: str) -> Row | None:
        """The window's row, or None if another window under the same `--agent NAME` has reported since."""
        with self.spool.read() as db:
            row = window_row(db, agent)
        return row if not self.hook.agent or auto_names.is_held_by(row, self.window) else None

    def check_in(self, tx: Transaction, agent: str) -> Row | None:
        """Records a sign of life, and returns the row of the agent's window."""
        row = window_row(tx, agent)
        # An automatic name stays with a window that still runs.
        is_available = row is None or row["kind"] == "named" or not processes.is_running(row["pid"])
        reopens = self.hook.event in ("start", "prompt")
        if self.hook.agent and is_available and (reopens or not auto_names.is_held_by(row, self.window)):
            auto_names.record(tx, agent, self.window, "named")
            row = window_row(tx, agent)
        if registry.needs_touch(tx, agent):
            registry.touch(tx, agent)
        return row

    def report(self, agent: str, doing: activity.Activity | None, *, opens: bool = False) -> None:
        """Records the start or end of a turn. `opens` is for a moment at which the window is certainly open."""
        client, folder = self.hook.client, self.window.folder
        repo, branch = checkout(folder)
        terminals = self._terminals() if opens and client == "codex" else None
        with self.spool.write() as tx:
            self.check_in(tx, agent)
            activity.report(tx, agent, doing or activity.of(tx, agent).activity, repo, branch)
            if terminals is not None:
                activity.set_terminals(tx, agent, terminals)
            # An editor's chats share one name, so its thread is the chat that was last given a prompt.
            if opens and self.payload.thread and client in clients.EDITORS:
                update_window(tx, agent, thread=self.payload.thread)

    def _terminals(self) -> list[int] | None:
        """The pids of the window's terminals. None keeps the known ones: a queued wake is a prompt without any."""
        if not codex.runs_in_daemon(self.ancestry):
            return []
        return codex.terminals(self.window.folder) or (None if self.hook.event == "prompt" else [])

    def is_closed(self, agent: str) -> bool:
        """Whether the window has closed though its hooks run on. If one of several terminals ended, pauses wakes."""
        row = self.own_row(agent)
        if row is None or row["closed"]:
            return row is not None
        known = json.loads(row["terminals"] or "[]")
        left = list(filter(processes.is_running, known))
        if left == known:
            return False
        with self.spool.write() as tx:
            # Unless a prompt has just shown the window to be open
            if (now := window_row(tx, agent)) and now["terminals"] == row["terminals"]:
                activity.set_terminals(tx, agent, left, codex.CLOSING_SECONDS if left else 0)
                if not left:
                    activity.close(tx, agent)
        return self.is_closed(agent)

    def takes_wakes(self, agent: str) -> bool:
        if self.is_closed(agent):
            return False
        row = self.own_row(agent)
        return row is None or not 0 < (row["paused_until"] or 0) - self.spool.clock() <= codex.CLOSING_SECONDS


def checkout(folder: str) -> tuple[str | None, str | None]:
    """A folder's git repository, named after its main working tree, and its branch. Either may be None."""
    # Without this check, macOS would offer to install git to someone who has no use for it.
    if not any((place / ".git").exists() for place in (Path(folder), *Path(folder).parents)):
        return None, None
    if (shared := _git(folder, "rev-parse", "--git-common-dir")) is None:
        return None, None
    path = Path(folder, shared).resolve()
    name = path.parent.name if path.name.startswith(".") else path.name.removesuffix(".git")
    return processes.printable(name), _git(folder, "branch", "--show-current")


def _git(folder: str, *arguments: str) -> str | None:
    try:
        command = [programs.git(), "-C", folder, *arguments]
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_GIT_SECONDS,
            creationflags=programs.NO_WINDOW,
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    return done.stdout.decode(errors="replace").strip() or None
