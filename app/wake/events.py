"""What each hook does once there may be something to do."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from agent_comm.node import files, inbox, registry, sessions, waking
from agent_comm.node.directory import Directory
from agent_comm.node.errors import AgentCommError, quote
from agent_comm.node.home import Home
from agent_comm.node.opening import open_spool
from agent_comm.node.spool import Spool
from agent_comm.node.troubles import PASSING
from agent_comm.node.windows import claims
from agent_comm.wake import clients, processes
from agent_comm.wake.hook import Hook, tell

# A client waits for `stop` and `start`, so they give up on a busy spool well before it gives up on them.
_LOCK_SECONDS = 5.0
# A window's server may start after its first hook, or be restarted under it.
_SERVER_SECONDS = 60.0
_QUEUE_SECONDS = 60.0
_REWAKE = 2


def handle(hook: Hook, home: Home, given: bytes) -> int | None:
    """The exit status if the hook answered, or None if it had nothing to say."""
    payload = _parse(given)
    if hook.event == "idle" and hook.client == "claude-code" and not _runs_in_background(payload):
        return None
    with contextlib.closing(open_spool(home)) as spool:
        if hook.event != "idle":
            spool.settings = replace(spool.settings, lock_seconds=min(spool.settings.lock_seconds, _LOCK_SECONDS))
        run = _Run(hook, spool, payload)
        idle = run.queue if hook.client == "codex" else run.rewake
        return {"stop": run.stop, "start": run.start, "idle": idle}[hook.event]()


def _parse(given: bytes) -> dict[str, Any]:
    try:
        payload = json.loads(files.decode(given))
    except (ValueError, RecursionError):
        return {}
    return payload if isinstance(payload, dict) else {}


def _runs_in_background(payload: dict[str, Any]) -> bool:
    """`claude -p` waits for an asyncRewake hook to end, and so do editors that borrow Claude Code's hooks."""
    entry = os.environ.get("CLAUDE_CODE_ENTRYPOINT", "sdk")
    borrowed = "cursor_version" in payload or "timestamp" in payload
    return not (entry.startswith("sdk") or os.environ.get("CLAUDE_CODE_SESSION_ATTENDED") == "0" or borrowed)


class _Run:
    def __init__(self, hook: Hook, spool: Spool, payload: dict[str, Any]) -> None:
        self._hook = hook
        self._spool = spool
        self._payload = payload
        self._ancestry = processes.Ancestry()
        thread, roots = payload.get("session_id"), payload.get("workspace_roots")
        self._thread = thread if isinstance(thread, str) and re.fullmatch(r"\w[\w.-]{0,127}", thread) else ""
        paths = [*(roots if isinstance(roots, list) else []), payload.get("cwd"), "."]
        self._folders = [processes.folder(path) for path in paths if isinstance(path, str) and "\0" not in path]

    def stop(self) -> int | None:
        # Cursor also runs it for a turn that the user has cut off, which must stay cut off.
        if self._payload.get("status") in ("aborted", "error"):
            return None
        agent = self._agent()
        wake = waking.claim(self._spool, agent, "stop") if agent else None
        if wake is None:
            return None
        if not tell("stdout", json.dumps(clients.continuation(self._hook.client, wake.text))):
            waking.withdraw(self._spool, wake)
        return 0

    def start(self) -> int | None:
        """Codex shows all its threads the instructions of one server, so a thread hears its address from here."""
        with contextlib.closing(self._stand_for_thread()) as presence, self._spool.read() as db:
            address = Directory(db).full_address("", presence.agent)
        context = {"hookEventName": "SessionStart", "additionalContext": f"Your agent-comm address is {address}."}
        tell("stdout", json.dumps({"hookSpecificOutput": context}))
        return 0

    def rewake(self) -> int | None:
        """Claude Code starts a turn when this ends with status 2, and shows the agent its stderr."""
        while agent := self._await_agent():
            for wake in self._wakes(agent, lambda: self._agent() == agent):
                if tell("stderr", wake.text):
                    return _REWAKE
                waking.withdraw(self._spool, wake)
                return None
            if self._agent() == agent:
                break
        return None

    def _await_agent(self) -> str | None:
        deadline = time.monotonic() + _SERVER_SECONDS
        while (agent := self._agent()) is None and time.monotonic() < deadline and self._ancestry.is_intact():
            time.sleep(0.5)
        return agent

    def queue(self) -> int | None:
        """Codex starts a thread's server only when a tool is called, so this process stands for the agent."""
        with contextlib.closing(self._stand_for_thread()) as presence:
            for wake in self._wakes(presence.agent, lambda: True):
                try:
                    self._codex("queue", "--thread", self._thread, "--message", wake.text)
                except BaseException:
                    waking.withdraw(self._spool, wake)
                    raise
        return None

    def _agent(self) -> str | None:
        client = self._hook.client
        return self._hook.agent or claims.find(
            self._spool, client, self._ancestry.processes, self._folders, self._thread, by_folder=client == "cursor"
        )

    def _stand_for_thread(self) -> sessions.Session:
        if not self._thread:
            raise AgentCommError("Its input has no session_id. This hook is for Codex to run.")
        if self._hook.agent:
            return registry.attach(self._spool, self._hook.agent)
        window = claims.Window(self._hook.client, self._folders[0], self._ancestry.client, self._thread)
        return claims.claim(self._spool, window)

    def _wakes(self, agent: str, still_ours: Callable[[], bool]) -> Iterator[waking.Wake]:
        """Until the client has gone, or has started this hook anew after a later turn."""
        with contextlib.closing(waking.watch(self._spool, agent)) as watch, inbox.bell(self._spool, agent) as bell:
            gathered = False
            while self._ancestry.is_intact() and not watch.is_superseded() and still_ours():
                try:
                    if gathered and (wake := waking.claim(self._spool, agent, "idle")):
                        yield wake
                    gathered = waking.is_due(self._spool, agent, "idle")
                except AgentCommError as error:
                    # Only a turn starts this hook again, and it is this hook that would start one.
                    if error.code not in PASSING:
                        raise
                    gathered = False
                if gathered:
                    time.sleep(waking.GATHER_SECONDS)
                else:
                    bell.wait()

    def _codex(self, *arguments: str) -> None:
        """The Codex that runs the thread, if it can be told: another on the PATH may be older."""
        running = self._ancestry.client_executable() or ""
        is_codex = os.path.basename(running).lower() in ("codex", "codex.exe") and os.path.exists(running)
        program = running if is_codex else shutil.which("codex")
        if program is None:
            raise AgentCommError("There is no codex on the PATH, so an idle thread cannot be woken.")
        done = subprocess.run(
            [program, *arguments], stdin=subprocess.DEVNULL, capture_output=True, timeout=_QUEUE_SECONDS
        )
        if done.returncode:
            said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise AgentCommError(f"codex queue failed with {quote(said)}. It needs Codex 0.149 or later.")
