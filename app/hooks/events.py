"""What each hook does once there may be something to do. Each returns its exit status, or None if it said nothing."""

import contextlib
import json
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from agent_comm.hooks import clients, headless, idle, processes
from agent_comm.hooks.main import Hook, tell
from agent_comm.hooks.payload import Payload
from agent_comm.hooks.window import HookWindow
from agent_comm.node.agents import activity, registry
from agent_comm.node.agents.store import update_window
from agent_comm.node.errors import AgentCommError
from agent_comm.node.home import Home
from agent_comm.node.person import away
from agent_comm.node.spool.database import Transaction
from agent_comm.node.wake import policy
from agent_comm.upgrade import background

# A client waits for every hook but `idle`, so they give up on a busy spool well before it gives up on them.
_LOCK_SECONDS = 5.0
# What Gemini CLI reports as the answer of a turn that failed, and of one in which the model said nothing
_GEMINI_NO_ANSWER = "[no response text]"


def handle(hook: Hook, home: Home, payload: Payload) -> int | None:
    # Copilot CLI runs our extension, and that runs these hooks.
    ancestry = processes.Ancestry(skip=hook.client == "copilot" and hook.event in ("idle", "error", "interrupt"))
    if headless.is_headless(hook.client, ancestry):
        return None
    if hook.client == "codex" and hook.event in ("start", "idle") and not payload.thread:
        raise AgentCommError("Its input has no session_id. This hook is for Codex to run.")
    if hook.event == "idle":
        return _wait(hook, home, payload, ancestry)
    with contextlib.closing(background.open_migrated(home, _LOCK_SECONDS)) as spool:
        window = HookWindow(hook, spool, payload, ancestry)
        spool.settings = replace(spool.settings, lock_seconds=min(spool.settings.lock_seconds, _LOCK_SECONDS))
        agent = window.introduce() if hook.event == "start" else window.agent()
        if agent is None and (hook.client, hook.event) == ("codex", "prompt") and not payload.is_from_subagent:
            # A thread that lost its name while it had no window has been opened again.
            agent = window.introduce()
            with spool.write() as tx:
                update_window(tx, agent or "", needs_brief=True)
        if not agent:
            return None
        _withdraw_abandoned(window, agent)
        return _HANDLERS[hook.event](window, agent)


def _wait(hook: Hook, home: Home, payload: Payload, ancestry: processes.Ancestry) -> int | None:
    """Runs the `idle` hook. It restarts once a new version has migrated the spool, or its window would sleep on."""
    from agent_comm.upgrade.restarting import Successor

    successor = Successor()
    with successor.taking_over(), contextlib.closing(background.open_migrated(home)) as spool:
        return idle.wait(HookWindow(hook, spool, payload, ancestry))
    return successor.start(payload.data)


def _withdraw_abandoned(window: HookWindow, agent: str) -> None:
    """At Esc, Codex kills an `ask` hook outright. There may be no relay to withdraw its request."""
    with window.spool.read() as db:
        if not away.is_asking(db, agent):
            return
    from agent_comm.node.person import permissions

    permissions.withdraw_abandoned(window.spool)


def _start(window: HookWindow, agent: str) -> int | None:
    """Shows the brief to a conversation that starts, is resumed or has been compacted."""
    client = window.hook.client
    if window.payload.text("source") != "compact":
        window.report(agent, None if client in clients.LATE_STARTERS else "idle", opens=True)
        # Other clients start a server for a resumed conversation, and that has done this.
        if client == "codex":
            with window.spool.write() as tx:
                policy.start_afresh(tx, agent)
    return _show(window, _brief(window, agent))


def _prompt(window: HookWindow, agent: str) -> int | None:
    if window.payload.is_from_subagent:
        return None
    window.report(agent, "working", opens=True)
    row = window.own_row(agent)
    return _show(window, _brief(window, agent)) if row and row["needs_brief"] else None


def _tool(window: HookWindow, agent: str) -> int | None:
    """After a tool call, marks the window as working and announces high and urgent mail, but not to a subagent."""
    payload = window.payload
    with window.spool.write() as tx:
        row = window.check_in(tx, agent)
        running = row["subagents"] if row else 0
        if payload.ends_subagent:
            activity.count_subagents(tx, agent, -1)
        is_subagent = payload.is_from_subagent or running > payload.ends_subagent
        # Cursor does not mark a subagent's calls, so only the chat that was last given a prompt is told.
        if window.hook.client == "cursor" and row and row["thread"] and payload.thread:
            is_subagent = is_subagent or payload.thread != row["thread"]
        is_blocked = row and row["activity"] == "blocked"
        # Of several calls, one may end while another still waits for the person.
        if row and (not away.is_asking(tx, agent) if is_blocked else not is_subagent):
            update_window(tx, agent, activity="working")
    if is_subagent or not window.takes_wakes(agent):
        return None
    texts = [_brief(window, agent)] if row and row["needs_brief"] else []
    if wake := policy.claim(window.spool, agent, "tool"):
        texts.append(wake.text)
    return _show(window, "\n".join(texts)) if texts else None


def _stop(window: HookWindow, agent: str) -> int | None:
    """At the end of a turn, makes the agent go on if a wake is due."""
    payload, spool = window.payload, window.spool
    # Cursor also runs it for a turn that was cut off, which must stay cut off.
    if payload.text("status") in ("aborted", "error"):
        return _cut_off(window, agent, failed=payload.text("status") == "error")
    if payload.text("prompt_response") == _GEMINI_NO_ANSWER and payload.follows_wake:
        return _cut_off(window, agent, failed=False)
    if window.is_closed(agent) or (payload.is_from_subagent and window.hook.client == "copilot"):
        return None
    if not (window.takes_wakes(agent) and (wake := policy.claim(spool, agent, "stop"))):
        _end_turn(window, agent)
        return None
    if not tell("stdout", json.dumps(clients.continuation(window.hook.client, wake.text))):
        policy.withdraw(spool, wake)
    return 0


def _ask(window: HookWindow, agent: str) -> int | None:
    """At a permission prompt, marks the window as blocked and, if its user is away, asks the person."""
    _note_prompt(window, agent)
    with window.spool.read() as db:
        setting = away.current(db)
    if setting is None:
        return None
    from agent_comm.hooks import asking
    from agent_comm.upgrade import installation

    installation.pin()
    return asking.ask(window, agent, setting)


def _cut_off(window: HookWindow, agent: str, *, failed: bool) -> int | None:
    if not window.payload.is_from_subagent:
        with window.spool.write() as tx:
            policy.cut_off(tx, agent, failed=failed)
        _end_turn(window, agent)
    return None


def _end_turn(window: HookWindow, agent: str) -> None:
    """Marks the window as idle, unless its activity is unknown because its config has no `prompt` hook."""
    with window.spool.read() as db:
        is_known = activity.of(db, agent).activity is not None
    if is_known:
        window.report(agent, "idle")


def _brief(window: HookWindow, agent: str) -> str:
    from agent_comm.node.team import brief

    with window.spool.write() as tx:
        update_window(tx, agent, needs_brief=False)
        registry.ensure_registered(tx, window.hook.agent or agent, implicit=False)
    return brief.text(window.spool, agent)


def _show(window: HookWindow, text: str) -> int:
    tell("stdout", json.dumps(clients.context(window.hook.client, window.hook.event, text)))
    return 0


def _recording(change: Callable[[Transaction, str], object]) -> Callable[[HookWindow, str], None]:
    """A hook that only makes this change to the window's row."""

    def record(window: HookWindow, agent: str) -> None:
        with window.spool.write() as tx:
            window.check_in(tx, agent)
            change(tx, agent)

    return record


_note_prompt = _recording(lambda tx, agent: update_window(tx, agent, activity="blocked"))

_HANDLERS: dict[str, Callable[[HookWindow, str], int | None]] = {
    "start": _start,
    "prompt": _prompt,
    "tool": _tool,
    "stop": _stop,
    "interrupt": partial(_cut_off, failed=False),
    "error": partial(_cut_off, failed=True),
    "permission": _note_prompt,
    "ask": _ask,
    "unblock": _recording(lambda tx, agent: activity.change(tx, agent, "blocked", "working")),
    "compact": _recording(lambda tx, agent: update_window(tx, agent, needs_brief=True)),
    "subagent-start": _recording(lambda tx, agent: activity.count_subagents(tx, agent, 1)),
    "subagent-stop": _recording(lambda tx, agent: activity.count_subagents(tx, agent, -1)),
}
