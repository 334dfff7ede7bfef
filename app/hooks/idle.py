"""The `idle` hook, which runs beside a window and starts a turn in it when mail comes."""

import contextlib
import json
import os
import re
import time
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from agent_comm.hooks import clients, codex
from agent_comm.hooks.main import tell
from agent_comm.hooks.payload import Payload
from agent_comm.hooks.window import HookWindow
from agent_comm.node import liveness
from agent_comm.node.agents import activity, registry
from agent_comm.node.errors import AgentCommError
from agent_comm.node.mail import inbox
from agent_comm.node.person import away
from agent_comm.node.spool.errors import TRANSIENT
from agent_comm.node.wake import auto_names, policy

# How long a turn must look ended before it counts as cut off. Its own hooks report a normal end sooner.
_CUT_OFF_SECONDS = 1.5
# The pause after `codex queue` has failed. It doubles with each further failure.
FIRST_RETRY_SECONDS = 0.5
_MAX_RETRY_SECONDS = 60.0
_MAX_USAGE_ERRORS = 3
# A window's server may start after its first hook, or be restarted under it.
_SERVER_SECONDS = 60.0
# Our plugins for these report the end of every turn. A report can be lost, so a wake waits for one only so long.
_REPORT_EVERY_END = ("opencode", "copilot")
# Claude Code starts a turn when the hook ends with this status, and shows the agent its stderr.
_REWAKE = 2

Turn = Literal["working", "blocked", "ended", "interrupted", "failed"]
_CLAUDE_STATUSES: dict[str, Turn] = {"busy": "working", "waiting": "blocked", "idle": "ended", "shell": "ended"}
_CODEX_EVENT = re.compile(rb'"type":"event_msg","payload":\{"type":"(task_started|task_complete|turn_aborted)"(.*)')
_TAIL_BYTES = 1 << 18


def wait(window: HookWindow) -> int | None:
    # Only a conversation's start has a source. The `start` hook runs beside this one, if the config has it at all.
    agent = window.introduce() if window.payload.text("source") else None
    if window.hook.client == "codex":
        if agent:
            window.report(agent, None, opens=True)
        _queue_wakes(window)
        return None
    with contextlib.closing(_Watcher(window).wakes()) as wakes:
        if wake := next(wakes, None):
            if window.hook.client == "claude-code":
                told, status = tell("stderr", wake.text), _REWAKE
            else:
                told, status = tell("stdout", json.dumps(clients.continuation(window.hook.client, wake.text))), 0
            if told:
                return status
            policy.withdraw(window.spool, wake)
    return None


def _queue_wakes(window: HookWindow) -> None:
    """Queues each wake in a Codex thread, and keeps its agent live: the server learns of it only at a tool call."""
    spool, known, failures = window.spool, window.agent(), 0
    if window.payload.text("hook_event_name") == "Stop" and (known is None or window.is_closed(known)):
        return
    lock = registry.attach(spool, window.hook.agent) if window.hook.agent else auto_names.claim(spool, window.window)
    with contextlib.closing(lock):
        for wake in _Watcher(window).wakes():
            try:
                codex.queue(window.ancestry, window.payload.thread, wake.text)
                failures = 0
                if observe_turn("codex", 0, window.payload) == "interrupted":
                    codex.restart_queue(window.payload.thread)
            except BaseException as error:
                policy.withdraw(spool, wake)
                failures += 1
                is_hopeless = isinstance(error, codex.CannotQueue) and failures >= _MAX_USAGE_ERRORS
                if is_hopeless or not isinstance(error, AgentCommError):
                    raise
                time.sleep(min(FIRST_RETRY_SECONDS * 2 ** min(failures - 1, 11), _MAX_RETRY_SECONDS))


class _Watcher:
    def __init__(self, window: HookWindow) -> None:
        self._window = window
        self._spool = window.spool
        self._ended_at: float | None = None
        self._turn_began_at: float | None = None

    def wakes(self) -> Generator[policy.Wake, None, None]:
        """Yields each wake that is due, until the window has gone or has started this hook anew."""
        key = f"{self._window.window.key}:{self._window.hook.name}"
        with contextlib.closing(policy.watch_window(self._spool, key)) as own:
            while (agent := self._await_agent(own)) and not self._window.is_closed(agent):
                yield from self._wakes_of(agent, own)

    def _is_wanted(self, own: liveness.LivenessLock) -> bool:
        return self._window.ancestry.is_intact() and not own.is_superseded()

    def _await_agent(self, own: liveness.LivenessLock) -> str | None:
        deadline = time.monotonic() + (0 if self._window.hook.client == "codex" else _SERVER_SECONDS)
        while self._is_wanted(own):
            if (agent := self._window.agent()) or time.monotonic() >= deadline:
                return agent
            time.sleep(0.5)
        return None

    def _wakes_of(self, agent: str, own: liveness.LivenessLock) -> Iterator[policy.Wake]:
        """Yields wakes while the window has this name. Of several under one name, the latest to watch gets them."""
        spool, window, has_lingered = self._spool, self._window, False
        if window.hook.client in _REPORT_EVERY_END and not ((row := window.own_row(agent)) and row["activity"]):
            window.report(agent, "idle")
        with contextlib.closing(policy.watch(spool, agent)) as watch, inbox.bell(spool, agent) as bell:
            while self._is_wanted(own) and window.agent() == agent:
                try:
                    if window.is_closed(agent):
                        return
                    is_ready = self._is_between_turns(agent) and window.takes_wakes(agent) and not watch.is_superseded()
                    if is_ready and has_lingered and (wake := policy.claim(spool, agent, "idle")):
                        yield wake
                    has_lingered = is_ready and policy.is_due(spool, agent, "idle")
                except AgentCommError as error:
                    # Only a turn starts this hook again, and it is this hook that would start one.
                    if error.code not in TRANSIENT:
                        raise
                    has_lingered = False
                if has_lingered:
                    time.sleep(policy.LINGER_SECONDS)
                else:
                    bell.wait()

    def _is_between_turns(self, agent: str) -> bool:
        """False while a turn is known to run, since its end will announce the mail."""
        row, now = self._window.own_row(agent), time.monotonic()
        if row is None or row["activity"] not in ("working", "blocked"):
            self._turn_began_at = self._ended_at = None
            return True
        if self._window.hook.client in _REPORT_EVERY_END:
            self._turn_began_at = self._turn_began_at or now
            return now - self._turn_began_at > policy.BURST_SECONDS
        turn = observe_turn(self._window.hook.client, row["pid"], self._window.payload)
        if turn is not None:
            self._correct(agent, row["activity"], turn, now)
        return turn is None

    def _correct(self, agent: str, reported: activity.Activity, turn: Turn, now: float) -> None:
        """Records what the client's own record shows, and none of its hooks has reported."""
        with self._spool.read() as db:
            # That record knows nothing of a subagent's prompt that is with the person.
            turn = "blocked" if reported == "blocked" and away.is_asking(db, agent) else turn
        if turn == "working" or turn == "blocked":
            self._ended_at = None
            # Only Claude Code's record knows of prompts.
            if turn != reported and self._window.hook.client == "claude-code":
                with self._spool.write() as tx:
                    activity.change(tx, agent, reported, turn)
            return
        self._ended_at = self._ended_at or now
        if now - self._ended_at >= _CUT_OFF_SECONDS:
            self._ended_at = None
            with self._spool.write() as tx:
                if activity.change(tx, agent, reported, "idle"):
                    policy.cut_off(tx, agent, failed=turn == "failed")


def observe_turn(client: str, pid: int, payload: Payload) -> Turn | None:
    """Reads a client's own record of a turn, as Claude Code runs no hook after Esc and Codex none after an API error.

    Neither record is a documented interface. One that is missing or has changed gives None, and the hooks' word stands.
    """
    if client == "claude-code" and (record := claude_record(pid)):
        return record.turn
    with contextlib.suppress(OSError, ValueError):
        if client == "codex":
            return _of_transcript(payload.text("transcript_path"))
    return None


class ClaudeRecord(NamedTuple):
    turn: Turn
    since: float | None
    """When that last changed."""


def claude_record(pid: int) -> ClaudeRecord | None:
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
        settings = Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude")
        record = json.loads((settings / "sessions" / f"{pid}.json").read_bytes())
        turn, since = _CLAUDE_STATUSES[record["status"]], record.get("statusUpdatedAt")
        return ClaudeRecord(turn, since / 1000 if isinstance(since, int | float) else None)
    return None


def _of_transcript(path: str) -> Turn | None:
    with open(path, "rb") as file:
        skipped = file.seek(max(0, os.fstat(file.fileno()).st_size - _TAIL_BYTES))
        events = _CODEX_EVENT.findall(file.read())
    if not events:
        # A long turn has pushed its own start out of the tail.
        return "working" if skipped else None
    name, rest = events[-1]
    if name != b"task_complete":
        return "working" if name == b"task_started" else "interrupted"
    return "failed" if b'"error":{' in rest else "ended"
