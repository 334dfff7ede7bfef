"""Whether a running relay or bridge needs a restart."""

import contextlib
import http.client
import math
import os
import sys
import time
from urllib.parse import urlsplit

import psutil

from agent_comm.node.home import Home, StrPath
from agent_comm.node.liveness import RelayNote
from agent_comm.upgrade.installation import RESTARTED_AT, sources

ANSWER_SECONDS = 10.0
# Linux gives a process's start by way of the boot time, which it rounds down to a second.
_ROUNDING_SECONDS = 1.0 if sys.platform == "linux" else 0.0


def started_at(pid: int) -> float:
    """When a process loaded its code: at its start, or when it last restarted in place."""
    try:
        process = psutil.Process(pid)
        times = [word.removeprefix(RESTARTED_AT) for word in process.cmdline()[:3] if word.startswith(RESTARTED_AT)]
        return float(times[0]) if times else process.create_time() + _ROUNDING_SECONDS
    except (psutil.Error, ValueError):
        return math.inf


def outdated(home: Home, started: float) -> str | None:
    """What has changed since a process started, if anything: its settings or its code."""
    if started < _changed_at(home.config):
        return "config.toml"
    return "the installed agent-comm" if started < installed_at() else None


def installed_at() -> float:
    return max(map(_changed_at, sources().values()))


def _changed_at(path: StrPath) -> float:
    """When a file last changed, or 0. A date in the future does not count: no restart would cure it."""
    try:
        changed = os.stat(path).st_mtime
    except OSError:
        return 0
    return changed if changed <= time.time() else 0


def hung(note: RelayNote) -> str | None:
    """The sign that the relay hangs, if any. With no open port, the only sign is that it is suspended."""
    if note.is_suspended():
        return "is suspended"
    if note.url is None:
        return None
    parts = urlsplit(note.url)
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(parts.hostname or "", parts.hostname or "")
    with contextlib.closing(http.client.HTTPConnection(host, parts.port, timeout=ANSWER_SECONDS)) as connection:
        try:
            connection.request("GET", "/api/v1/health")
            connection.getresponse()
        except TimeoutError:
            return f"gave no answer within {ANSWER_SECONDS:g} s"
        except (OSError, http.client.HTTPException) as error:
            return f"cannot be reached at its own address ({getattr(error, 'strerror', None) or error})"
    return None
