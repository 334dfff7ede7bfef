"""The `ask` hook while the user is away: it puts a permission prompt to the person, and prints their decision.

When it prints nothing, the prompt stays as it was. Claude Code shows the prompt while the hook runs. Codex shows it
only once the hook has ended, and so does Claude Code for a subagent.
"""

import contextlib
import json
import signal
import time

from agent_comm.crypto.encoding import Json
from agent_comm.hooks import idle, tool_calls
from agent_comm.hooks.main import tell
from agent_comm.hooks.window import HookWindow
from agent_comm.node.agents import activity
from agent_comm.node.errors import AgentCommError
from agent_comm.node.person import actions, away, permissions

_AT_KEYBOARD = "It was answered at the keyboard."
# Claude Code writes its record a moment after it has started the hook.
_RECORD_SECONDS = 1.0


def ask(window: HookWindow, agent: str, setting: away.Away) -> int | None:
    spool, tool, given = window.spool, window.payload.text("tool_name"), window.payload.tool_input
    if not tool or given is None:
        raise AgentCommError("Its input names no tool call, so the person was not asked.")
    if tool == tool_calls.FORM_TOOL:
        permissions.tell_stuck(spool, agent, setting.person, "It is a form with questions of its own.")
        return None
    # Claude Code sends SIGTERM after Esc or No, and as its window closes. The request is withdrawn on the way out.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    prompt = _Prompt(window, agent, setting)
    try:
        action = tool_calls.action(tool, given, window.window.folder)
        outcome = permissions.ask(spool, agent, setting.person, action, setting.timeout_seconds, prompt.why_ended)
    except actions.TooLarge as error:
        permissions.tell_stuck(spool, agent, setting.person, error.message)
        return None
    if outcome.decision or outcome.reason == _AT_KEYBOARD:
        # A busy spool must not cost the decision.
        with contextlib.suppress(AgentCommError), spool.write() as tx:
            if not away.is_asking(tx, agent):
                activity.change(tx, agent, "blocked", "working")
    if outcome.decision is None:
        return None
    output = {"hookEventName": "PermissionRequest", "decision": _decision(outcome, tool, given)}
    tell("stdout", json.dumps({"hookSpecificOutput": output}))
    return 0


def _decision(outcome: permissions.Outcome, tool: str, given: Json) -> Json:
    """Codex ignores a decision that has any further key, and Claude Code a plan's approval that lacks its input."""
    if outcome.decision != "allow":
        return {"behavior": "deny", "message": outcome.reason}
    return {"behavior": "allow", **({"updatedInput": given} if tool == tool_calls.PLAN_TOOL else {})}


class _Prompt:
    """Watches for what makes the person's answer needless, and keeps the window marked as blocked until then."""

    def __init__(self, window: HookWindow, agent: str, setting: away.Away) -> None:
        self._window, self._agent, self._person = window, agent, setting.person
        self._began_at = time.time()
        self._shown_at: float | None = None

    def why_ended(self) -> str | None:
        window = self._window
        with window.spool.read() as db:
            setting, is_idle = away.current(db), activity.of(db, self._agent).activity == "idle"
        if setting is None:
            return "Away was turned off, so the prompt is back at the keyboard."
        if setting.person != self._person:
            return "Another person is asked now, so the prompt is back at the keyboard."
        if not window.ancestry.is_intact() or window.is_closed(self._agent):
            return "The agent's window was closed."
        if not window.payload.is_from_subagent:
            return _AT_KEYBOARD if window.hook.client == "claude-code" and self._is_answered_at_keyboard() else None
        # A subagent runs beside its parent, whose turn may have ended since.
        if is_idle:
            with contextlib.suppress(AgentCommError), window.spool.write() as tx:
                activity.change(tx, self._agent, "idle", "blocked")
        return None

    def _is_answered_at_keyboard(self) -> bool:
        """Reads Claude Code's own record, since it leaves the hook running after Yes. In doubt this is False."""
        record = idle.claude_record(self._window.ancestry.client.pid)
        if record is None or record.since is None or time.time() < self._began_at + _RECORD_SECONDS:
            return False
        if self._shown_at is None and record.turn == "blocked":
            self._shown_at = record.since
        # The next prompt may be up already, so it is the time that tells.
        return record.since > self._began_at if self._shown_at is None else record.since != self._shown_at
