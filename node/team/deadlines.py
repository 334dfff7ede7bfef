"""A handoff's deadline: how it is given, and how it is shown. overdue.py tells agents when it has passed.

Each node keeps it as a time on its own clock, and it travels as the time remaining. Its passing changes no state, so
nodes need not agree on the moment.
"""

from dataclasses import replace
from datetime import datetime, timedelta

from agent_comm.crypto.encoding import Json
from agent_comm.node import times, validation
from agent_comm.node.team.events import Event
from agent_comm.node.team.handoff_state import UNDER_WAY

# Text as people type it, or what a program has: seconds, a length of time or a moment
Given = str | float | timedelta | datetime
_REMOVES = ("none", "never", "off")


def attach(command: Event, given: Given | None, now: float) -> Event:
    """The command, setting or removing the deadline if one is given."""
    if given is None:
        return command
    if isinstance(given, str) and given.strip().lower() in _REMOVES:
        return replace(command, no_deadline=True)
    if isinstance(given, datetime):
        given = given.isoformat()
    elif isinstance(given, timedelta):
        given = given.total_seconds()
    return replace(command, due_at=now + times.seconds_ahead(given, now, "The deadline"))


def is_overdue(state: str, due_at: float | None, now: float) -> bool:
    return due_at is not None and due_at <= now and state in UNDER_WAY


def keys(state: str, due_at: float | None, now: float) -> Json:
    """What a result says of a deadline, if there is one."""
    return {} if due_at is None else {"deadline": validation.iso(due_at), "overdue": is_overdue(state, due_at, now)}


def in_words(state: str, due_at: float | None, now: float) -> str:
    """How far off the deadline of unfinished work is, for a model, which has no clock. Else empty."""
    if due_at is None or state not in UNDER_WAY:
        return ""
    return f"in {times.span(due_at - now)}" if due_at > now else f"{times.span(now - due_at)} ago"
