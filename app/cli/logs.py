"""Logging for the commands that keep running: on stderr, one harmless line for each record, without mail or secrets."""

import logging
import os
import re
import sqlite3
import sys
import threading
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass

from agent_comm.cli import output
from agent_comm.node.errors import AgentCommError

_OURS = "agent_comm"
_MAX_CHARACTERS = 4000
_MAX_FRAMES = 12
_MAX_CAUSES = 4
LINES_A_MINUTE = 20

# A last defence: tokens, invitations, secrets in hex, and the user and password in a URL.
_SECRET = re.compile(r"\bac[a-z]+_[0-9a-f]{16,}|\bacinv1\w+|\b[0-9a-f]{64}\b|(?<=://)[^/\s]+(?=@)", re.IGNORECASE)
# Any other exception's text may quote the value that it choked on.
_SAFE_TO_QUOTE = (AgentCommError, OSError, sqlite3.Error)


def _is_ours(record: logging.LogRecord) -> bool:
    return record.name.partition(".")[0] == _OURS


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        if _is_ours(record):
            text = record.getMessage()
        else:
            # Libraries quote requests. Their opening words, before any value, say enough.
            text = f"{record.name}: " + re.split(r"""[:\n'"<({\[]|%\S""", str(record.msg), maxsplit=1)[0].strip()
        text = _SECRET.sub("[hidden]", text)
        if len(text) > _MAX_CHARACTERS:
            text = text[:_MAX_CHARACTERS] + "..."
        if record.exc_info and record.exc_info[1]:
            text += " Traceback: " + _SECRET.sub("[hidden]", _traceback(record.exc_info[1]))
        when = self.formatTime(record, "%Y-%m-%d %H:%M:%S")
        return output.line(f"{when} {record.levelname} {text}{getattr(record, 'note', '')}")


def _traceback(error: BaseException) -> str:
    """A traceback on one line, innermost call first, followed by its causes."""
    parts: list[str] = []
    next_error: BaseException | None = error
    while next_error is not None and len(parts) < _MAX_CAUSES:
        error = next_error
        if isinstance(error, BaseExceptionGroup):
            next_error = error.exceptions[0]
            continue
        frames = [(frame.f_globals.get("__name__"), line) for frame, line in traceback.walk_tb(error.__traceback__)]
        places = " < ".join(f"{module}:{line}" for module, line in frames[::-1][:_MAX_FRAMES])
        words = f" ({str(error)[:300]})" if isinstance(error, _SAFE_TO_QUOTE) else ""
        parts.append(f"{type(error).__name__}{words} at {places}")
        next_error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    return "; after ".join(parts)


@dataclass(slots=True)
class _Minute:
    began: float
    count: int = 0


class Limiter(logging.Filter):
    """Rate-limits log lines, so that nobody can fill the disk. Our INFO lines report members' work, and all pass.

    Lines are counted by their place in the code, so an unauthenticated caller cannot grow the table either.
    """

    def __init__(self, timer: Callable[[], float] = time.monotonic) -> None:
        super().__init__()
        self._timer = timer
        self._lock = threading.Lock()
        self._minutes: dict[tuple[str, int, int], _Minute] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        if record.levelno == logging.INFO and _is_ours(record):
            return True
        now, place = self._timer(), (record.pathname, record.lineno, record.levelno)
        with self._lock:
            minute = self._minutes.setdefault(place, _Minute(now))
            if now - minute.began >= 60:
                if minute.count > LINES_A_MINUTE:
                    record.note = f" ({minute.count - LINES_A_MINUTE:,} lines like this were left out.)"
                minute.began, minute.count = now, 0
            minute.count += 1
            if minute.count == LINES_A_MINUTE:
                record.note = " (More lines like this are left out for up to a minute.)"
            return minute.count <= LINES_A_MINUTE


def start() -> None:
    """Sends all logging and uncaught errors to stderr. AGENT_COMM_LOG_LEVEL=debug shows more."""
    level = logging.getLevelNamesMapping().get(os.environ.get("AGENT_COMM_LOG_LEVEL", "").strip().upper(), logging.INFO)
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter())
    handler.addFilter(Limiter())
    logging.basicConfig(handlers=[handler], level=max(level, logging.WARNING), force=True)
    # logging's own report of a line that it cannot format would print the line's values.
    logging.raiseExceptions = False
    log = logging.getLogger(_OURS)
    log.setLevel(level)
    sys.excepthook = lambda _, error, __: log.critical("Stopped by an unexpected failure.", exc_info=error)
    threading.excepthook = lambda crash: log.error("A thread failed.", exc_info=crash.exc_value)
